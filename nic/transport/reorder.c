// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The receiver's side of ordered delivery: see sequence.c. A frame that arrives before the operation
 * that it follows has finished waits in the reorder buffer. ACKs report it as TRANSPORT_BUFFERED, so
 * that it neither counts against the flow's window nor is sent again. The frames of one operation
 * are placed in any order.
 */
#include <stdlib.h>

#include "nic/transport/rx_flow.h"

/*
 * The limits for one rx_flow and for all together. A frame beyond them is NAKed, because dropping it
 * would look like congestion, and slow the flow's other QPs.
 */
#define MAX_FLOW_BUFFERED (8 * MIB)
#define MAX_BUFFERED (64 * MIB)

struct buffered_frame {
	struct list entry;
	struct rx_frame frame;
	uint8_t payload[];
};

static bool must_wait(const struct rx_frame *frame)
{
	const struct rx_context *context = frame->context;

	return frame->wire.first_psn > context->begun_psn && frame->wire.after_psn &&
	       frame->wire.after_psn != context->finished_psn;
}

static size_t buffered_size(const struct rx_frame *frame)
{
	return sizeof(struct buffered_frame) + frame->wire.length;
}

/* Frames mostly arrive in order, so the search for the place starts at the end. */
static void insert(struct list *queue, struct buffered_frame *buffered)
{
	struct list *before = queue->prev;

	while (before != queue &&
	       container_of(before, struct buffered_frame, entry)->frame.wire.first_psn >
		       buffered->frame.wire.first_psn)
		before = before->prev;
	list_prepend(before, &buffered->entry);
}

static void nak_too_early(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	/* Recording the result frees a frame that was buffered, so this needs a copy. */
	const struct wire_frame wire = frame->wire;

	reassembly_nak(rx_flow, frame, TRANSPORT_TOO_EARLY);
	scoreboard_record(rx_flow, &wire, TRANSPORT_TOO_EARLY);
}

/* Returns false if there is no room. */
static bool buffer(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	struct braid_transport *transport = rx_flow->transport;
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	size_t size = buffered_size(frame);
	struct buffered_frame *buffered;

	if (scoreboard->buffered_bytes + size > MAX_FLOW_BUFFERED ||
	    transport->buffered_bytes + size > MAX_BUFFERED)
		return false;
	if (!scoreboard->buffered)
		scoreboard->buffered = calloc(WIRE_SACK_WINDOW, sizeof(struct buffered_frame *));
	buffered = scoreboard->buffered ? malloc(size) : NULL;
	if (!buffered)
		return false;
	buffered->frame = *frame;
	buffered->frame.looped_from = NULL;
	buffered->frame.payload = memcpy(buffered->payload, frame->payload, frame->wire.length);
	insert(&frame->context->buffered, buffered);
	scoreboard->buffered[frame->wire.psn % WIRE_SACK_WINDOW] = buffered;
	scoreboard->buffered_bytes += size;
	transport->buffered_bytes += size;
	scoreboard_record(rx_flow, &frame->wire, TRANSPORT_BUFFERED);
	return true;
}

void reorder_free(struct rx_flow *rx_flow, uint64_t psn)
{
	struct buffered_frame *buffered = rx_flow->scoreboard->buffered[psn % WIRE_SACK_WINDOW];

	rx_flow->scoreboard->buffered_bytes -= buffered_size(&buffered->frame);
	rx_flow->transport->buffered_bytes -= buffered_size(&buffered->frame);
	list_remove(&buffered->entry);
	free(buffered);
}

void reorder_nak_all(struct rx_flow *rx_flow)
{
	const struct scoreboard *scoreboard = rx_flow->scoreboard;

	for (uint64_t psn = rx_flow->cumulative; scoreboard && scoreboard->buffered_bytes; psn++)
		if (scoreboard->nak_status[psn % WIRE_SACK_WINDOW] == TRANSPORT_BUFFERED)
			nak_too_early(rx_flow,
				      &scoreboard->buffered[psn % WIRE_SACK_WINDOW]->frame);
}

static void execute(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	const struct wire_frame wire = frame->wire; /* as in nak_too_early() */
	struct rx_context *context = frame->context;
	enum transport_status status = TRANSPORT_ABORTED;

	/* A later operation begins first only if the sender has given this one up. */
	if (wire.first_psn >= context->begun_psn) {
		context->begun_psn = wire.first_psn;
		status = reassembly_receive(rx_flow, frame);
	}
	if (status == TRANSPORT_OK && reassembly_finished(rx_flow, frame))
		context->finished_psn = wire.first_psn;
	scoreboard_record(rx_flow, &wire, status);
}

void reorder_receive(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	struct list *queue = &frame->context->buffered;
	struct buffered_frame *next;

	if (must_wait(frame)) {
		if (!rx_flow->validated && !reassembly_validate(rx_flow, frame))
			scoreboard_record(rx_flow, &frame->wire, TRANSPORT_NO_QP);
		else if (!buffer(rx_flow, frame))
			nak_too_early(rx_flow, frame);
		return;
	}
	execute(rx_flow, frame);
	while ((next = list_first(queue, struct buffered_frame, entry)) &&
	       !must_wait(&next->frame)) {
		execute(rx_flow, &next->frame);
		rx_flow_ack_now(rx_flow);
	}
}

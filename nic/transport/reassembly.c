// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Passes received frames to the layer above, which admits or rejects each operation as a whole.
 * Frames arrive in any order, so whichever frame arrives first asks for admission. For a
 * multi-frame operation, the reassembly slot that the sender chose records the decision and counts
 * the missing bytes. Payload is placed directly, and never buffered here.
 */
#include "nic/transport/rx_flow.h"

#include <stdlib.h>

#include "nic/transport/crc32c.h"

/* The limit on slots, of 40 bytes each, for all rx_flows together. */
#define MAX_SLOTS (512UL * 1024)
static_assert(WIRE_SLOTS <= UINT16_MAX, "rx_flow.slots holds their number");

/* An operation this long overflows a core's share of the caches, so its payload bypasses them. */
#define MIN_STREAMED_OPERATION (8 * MIB)

struct reassembly {
	uint64_t first_psn; /* identifies the latest operation to use the slot */
	uint64_t total;
	uint64_t missing; /* how many bytes have yet to arrive */
	void *rx_op; /* the handle from admit() */
	uint8_t status; /* enum transport_status */
	bool reported; /* a frame was NAKed, so the sender will learn of the failure */
};

static bool is_open(const struct reassembly *op)
{
	return op->missing && op->status == TRANSPORT_OK;
}

static bool is_whole(const struct rx_frame *frame)
{
	return !(frame->wire.flags & WIRE_ADMITTED) && frame->wire.length == frame->operation.total;
}

bool reassembly_grow(struct rx_flow *rx_flow, uint16_t slot)
{
	struct braid_transport *transport = rx_flow->transport;
	uint32_t slots = rx_flow->slots ? rx_flow->slots : 1;
	struct reassembly *reassembly;

	if (slot < rx_flow->slots)
		return true;
	while (slots <= slot)
		slots *= 2;
	while (transport->reassembly_slots + slots - rx_flow->slots > MAX_SLOTS)
		if (!rx_flow_evict(transport))
			return false;
	reassembly = realloc(rx_flow->reassembly, slots * sizeof(*reassembly));
	if (!reassembly)
		return false;
	memset(reassembly + rx_flow->slots, 0, (slots - rx_flow->slots) * sizeof(*reassembly));
	transport->reassembly_slots += slots - rx_flow->slots;
	rx_flow->reassembly = reassembly;
	rx_flow->slots = slots;
	return true;
}

static void reassembly_fail(struct rx_flow *rx_flow, struct reassembly *op,
			    enum transport_status status)
{
	struct braid_transport *transport = rx_flow->transport;

	if (!is_open(op))
		return;
	op->status = (uint8_t)status;
	transport->callbacks->finish(transport->user, op->rx_op, false);
}

static void reassembly_admit(struct rx_flow *rx_flow, struct reassembly *op,
			     const struct rx_frame *frame)
{
	const struct braid_sender sender = rx_context_sender(rx_flow, frame->context);
	const struct braid_operation *operation = &frame->operation;
	struct braid_transport *transport = rx_flow->transport;

	op->total = operation->total;
	op->missing = operation->total;
	op->reported = false;
	op->status = (uint8_t)transport->callbacks->admit(transport->user, &sender, operation,
							  &op->rx_op);
	rx_flow->validated |= op->status != TRANSPORT_NO_QP;
}

static enum transport_status reassembly_place(struct rx_flow *rx_flow, struct reassembly *op,
					      const struct rx_frame *frame)
{
	struct braid_transport *transport = rx_flow->transport;
	const struct wire_frame *fragment = &frame->wire;
	enum transport_status status = op->status;

	if (status != TRANSPORT_OK)
		return status;
	if (fragment->length > op->missing ||
	    !range_fits(fragment->offset, fragment->length, op->total))
		status = TRANSPORT_INVALID;
	else if (fragment->length && frame->looped_from)
		status = loopback_place(transport, op->rx_op, frame);
	else if (fragment->length && !frame->placed)
		status = transport->callbacks->place(transport->user, op->rx_op, fragment->offset,
						     frame->payload, fragment->length);
	if (status != TRANSPORT_OK) {
		reassembly_fail(rx_flow, op, status);
		return status;
	}
	op->missing -= fragment->length;
	if (!op->missing && !transport->callbacks->finish(transport->user, op->rx_op, true))
		return TRANSPORT_NO_QP;
	return TRANSPORT_OK;
}

bool reassembly_place_unchecked(struct rx_flow *rx_flow, const struct rx_frame *frame,
				uint32_t *crc)
{
	const struct braid_transport *transport = rx_flow->transport;
	const struct wire_frame *fragment = &frame->wire;
	const struct reassembly *op;

	if (!(fragment->flags & WIRE_FRAGMENT) || fragment->slot >= rx_flow->slots ||
	    !transport->callbacks->map_target)
		return false;
	op = &rx_flow->reassembly[fragment->slot];
	if (!is_open(op) || op->first_psn != fragment->first_psn || is_whole(frame) ||
	    !range_fits(fragment->offset, fragment->length, op->total))
		return false;
	*crc = 0;
	for (size_t at = 0, step; at < fragment->length; at += step) {
		void *to;

		step = fragment->length - at;
		to = transport->callbacks->map_target(transport->user, op->rx_op,
						      fragment->offset + at, &step);
		if (!to)
			return false;
		if (op->total >= MIN_STREAMED_OPERATION)
			*crc = braid_crc32c_stream(*crc, to, frame->payload + at, step);
		else
			*crc = braid_crc32c_copy(*crc, to, frame->payload + at, step);
	}
	return true;
}

bool reassembly_validate(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	struct rx_frame keepalive = { .operation = frame->operation, .context = frame->context };
	struct reassembly single = { 0 };

	keepalive.operation.type = WIRE_KEEPALIVE;
	keepalive.operation.total = keepalive.operation.argument[0] = 0;
	reassembly_admit(rx_flow, &single, &keepalive);
	reassembly_place(rx_flow, &single, &keepalive);
	return single.status != TRANSPORT_NO_QP;
}

bool reassembly_finished(const struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	return is_whole(frame) || !rx_flow->reassembly[frame->wire.slot].missing;
}

enum transport_status reassembly_receive(struct rx_flow *rx_flow, const struct rx_frame *frame)
{
	struct reassembly *op = &rx_flow->reassembly[frame->wire.slot];
	const struct braid_operation *operation = &frame->operation;
	uint64_t first_psn = frame->wire.first_psn;
	enum transport_status status;

	/* An abort may overtake all of its operation's frames, so the slot always records it. */
	if (operation->type == WIRE_ABORT) {
		if (first_psn >= op->first_psn) {
			reassembly_fail(rx_flow, op, TRANSPORT_ABORTED);
			*op = (struct reassembly){ .first_psn = first_psn };
		}
		return TRANSPORT_OK;
	}

	/* A new rx_flow could accept the withdrawn frame as well as the frames that replace it. */
	if (operation->type == WIRE_WITHDRAW)
		return reassembly_validate(rx_flow, frame) ? TRANSPORT_WITHDRAWN : TRANSPORT_NO_QP;

	if (is_whole(frame)) {
		struct reassembly single = { 0 };

		reassembly_admit(rx_flow, &single, frame);
		return reassembly_place(rx_flow, &single, frame);
	}

	/* A sender reuses a slot only after it has finished with the slot's previous operation. */
	if (first_psn > op->first_psn) {
		/* An earlier rx_flow admitted the operation, so the sender must start it again. */
		if (frame->wire.flags & WIRE_ADMITTED)
			return TRANSPORT_RNR;
		reassembly_fail(rx_flow, op, TRANSPORT_ABORTED);
		op->first_psn = first_psn;
		reassembly_admit(rx_flow, op, frame);
	} else if (first_psn < op->first_psn || !op->missing) {
		return TRANSPORT_ABORTED;
	}
	status = reassembly_place(rx_flow, op, frame);
	op->reported |= status != TRANSPORT_OK;
	return status;
}

void reassembly_nak(struct rx_flow *rx_flow, const struct rx_frame *frame,
		    enum transport_status status)
{
	struct reassembly *op = &rx_flow->reassembly[frame->wire.slot];

	if (is_whole(frame) || frame->wire.first_psn < op->first_psn)
		return;
	reassembly_fail(rx_flow, op, status);
	*op = (struct reassembly){ .first_psn = frame->wire.first_psn,
				   .missing = 1,
				   .status = (uint8_t)status,
				   .reported = true };
}

void reassembly_abort_all(struct rx_flow *rx_flow)
{
	for (uint32_t slot = 0; slot < rx_flow->slots; slot++)
		reassembly_fail(rx_flow, &rx_flow->reassembly[slot], TRANSPORT_RNR);
}

bool reassembly_pending(const struct rx_flow *rx_flow)
{
	for (uint32_t slot = 0; slot < rx_flow->slots; slot++)
		if (rx_flow->reassembly[slot].missing && !rx_flow->reassembly[slot].reported)
			return true;
	return false;
}

/* With no gap, the sender has seen every NAK, and so has ended the operations that failed. */
void reassembly_trim(struct rx_flow *rx_flow)
{
	if (rx_flow->cumulative == rx_flow->sack_end && !reassembly_pending(rx_flow))
		reassembly_free(rx_flow);
}

void reassembly_free(struct rx_flow *rx_flow)
{
	rx_flow->transport->reassembly_slots -= rx_flow->slots;
	free(rx_flow->reassembly);
	rx_flow->reassembly = NULL;
	rx_flow->slots = 0;
}

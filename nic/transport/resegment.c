// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Splits a lost frame that no longer fits a packet, because the path MTU has shrunk or the frame
 * must now define its context. The original frame may still arrive, so its bytes cannot simply be
 * sent again under new PSNs. The sender first sends an empty WIRE_WITHDRAW frame under the
 * original's PSN. The receiver takes only one frame for each PSN, so the ACK shows which of the two
 * arrived first. If the withdrawal did, the bytes are sent in new frames.
 */
#include <stdlib.h>

#include "nic/transport/flow.h"

void resegment_frame(struct flow *flow, struct sent_frame *frame)
{
	struct braid_message *message = frame->message;
	struct segment *segment;

	/* A single-frame message has no reassembly slot, so it starts again from the beginning. */
	if (!message->has_slot) {
		sequence_go_back(message);
		message_rewind(message);
		flow_enqueue(flow, message);
		return;
	}
	segment = malloc(sizeof(*segment));
	if (!segment)
		return;
	*segment = (struct segment){ .message = message,
				     .offset = frame->offset,
				     .length = frame->length };
	/*
	 * The successors' buffered frames could hold every PSN, so they go back. The message must not
	 * finish until the UNA has voided those frames, or the receiver would execute them as well.
	 */
	if (message->sequence) {
		sequence_go_back(message);
		segment->min_una = flow->next_psn;
	}
	list_append(&flow->tx->segments, &segment->entry);
	frame_complete(flow, frame);
	message->outstanding++;
}

static void segment_free(struct segment *segment)
{
	segment->message->outstanding--;
	list_remove(&segment->entry);
	free(segment);
}

void resegment_advance(struct segment *segment, uint16_t length)
{
	segment->offset += length;
	segment->length -= length;
	if (!segment->length)
		segment_free(segment);
}

void resegment_remove(struct flow *flow, const struct braid_message *message)
{
	list_for_each(struct segment, segment, &flow->tx->segments, entry)
		if (segment->message == message)
			segment_free(segment);
}

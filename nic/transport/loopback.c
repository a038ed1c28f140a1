// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Moves the payload of a frame that this NIC sends to itself from the sender's memory to the
 * receiver's, in one copy. The frame's packet is received before packet_send() returns, and has only
 * a gap where that payload would be.
 */
#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

/* An ordered frame may have to wait in the reorder buffer, which needs the payload. */
bool loopback_can_place_directly(const struct sent_frame *frame)
{
	return frame->length > BRAID_MAX_UNDIVIDED && !frame->message->sequence;
}

enum transport_status loopback_place(struct braid_transport *transport, void *rx_op,
				     const struct rx_frame *frame)
{
	/* The two ends of a flow agree on the low half of a PSN, which is all that this uses. */
	const struct sent_frame *sent = flow_frame(frame->looped_from, frame->wire.psn);
	const struct wire_frame *fragment = &frame->wire;
	enum transport_status status = TRANSPORT_OK;

	if (!sent->direct)
		return transport->callbacks->place(transport->user, rx_op, fragment->offset,
						   frame->payload, fragment->length);
	for (size_t at = 0, step; status == TRANSPORT_OK && at < fragment->length; at += step) {
		/* The message may have ended, or lost its memory, since the packet was built. */
		const void *from = sent->state == FRAME_DONE ?
					   NULL :
					   frame_map(transport, sent, at, &step);

		if (!from)
			return TRANSPORT_ABORTED;
		status = transport->callbacks->place(transport->user, rx_op, fragment->offset + at,
						     from, step);
	}
	return status;
}

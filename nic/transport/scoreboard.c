// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The SACK scoreboard. It records one result for each PSN, which makes delivery exactly-once. Every
 * packet carries the sender's oldest unacknowledged PSN (UNA), below which the receiver need
 * remember nothing.
 */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/rx_flow.h"

void scoreboard_clear(struct rx_flow *rx_flow, uint64_t psn)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	uint8_t *status = &scoreboard->nak_status[psn % WIRE_SACK_WINDOW];

	if (likely(!*status))
		return;
	if (*status == TRANSPORT_BUFFERED)
		reorder_free(rx_flow, psn);
	*status = 0;
	scoreboard->nak_count--;
}

/*
 * A NAKed frame holds the cumulative ACK back until the UNA passes it. Otherwise, if the NAK were
 * lost, the next ACK would report the frame as accepted.
 */
void scoreboard_advance(struct rx_flow *rx_flow)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;

	for (; rx_flow->cumulative < rx_flow->sack_end; rx_flow->cumulative++) {
		uint64_t index = rx_flow->cumulative % WIRE_SACK_WINDOW;

		if (rx_flow->cumulative >= rx_flow->una_psn &&
		    !scoreboard_accepted(scoreboard, index))
			return;
		scoreboard->accepted[index / 64] &= ~(1ULL << index % 64);
		scoreboard_clear(rx_flow, index);
	}
	rx_flow->cumulative = max_u64(rx_flow->cumulative, rx_flow->una_psn);
	rx_flow->sack_end = rx_flow->cumulative;
}

static void record_nak(struct rx_flow *rx_flow, uint64_t index, enum transport_status status)
{
	struct braid_transport_counters *counters = &rx_flow->transport->counters;

	rx_flow->scoreboard->nak_status[index] = (uint8_t)status;
	rx_flow->scoreboard->nak_count++;
	if (status == TRANSPORT_BUFFERED) {
		counters->frames_buffered++;
		return;
	}
	if (status == TRANSPORT_RNR)
		counters->frames_not_ready++;
	else if (status != TRANSPORT_WITHDRAWN && status != TRANSPORT_TOO_EARLY)
		counters->frames_refused++;
	rx_flow_ack_now(rx_flow);
}

void scoreboard_record(struct rx_flow *rx_flow, const struct wire_frame *frame,
		       enum transport_status status)
{
	uint64_t index = frame->psn % WIRE_SACK_WINDOW;

	scoreboard_clear(rx_flow, index);
	if (status == TRANSPORT_OK) {
		rx_flow->scoreboard->accepted[index / 64] |= 1ULL << index % 64;
		rx_flow->transport->counters.bytes_received += frame->length;
	} else {
		record_nak(rx_flow, index, status);
	}
	rx_flow->sack_end = max_u64(rx_flow->sack_end, frame->psn + 1);
	scoreboard_advance(rx_flow);
}

/* A buffered frame has no result yet, and a new copy may say that it need no longer wait. */
static bool is_duplicate(const struct rx_flow *rx_flow, uint64_t psn)
{
	uint8_t nak = rx_flow->scoreboard->nak_status[psn % WIRE_SACK_WINDOW];

	return psn < rx_flow->cumulative || scoreboard_accepted(rx_flow->scoreboard, psn) ||
	       (nak && nak != TRANSPORT_BUFFERED);
}

/* Without room to track a frame, this drops it as if it were lost. */
static void receive_frame(struct rx_flow *rx_flow, struct rx_frame *frame)
{
	if (is_duplicate(rx_flow, frame->wire.psn)) {
		rx_flow->transport->counters.frames_duplicate++;
		rx_flow->saw_duplicate |= !rx_flow->repeated;
		rx_flow_ack_now(rx_flow);
		return;
	}
	if (!reassembly_grow(rx_flow, frame->wire.slot) || !rx_context_apply(rx_flow, frame))
		return;
	scoreboard_clear(rx_flow, frame->wire.psn);
	if (frame->wire.flags & WIRE_ORDERED)
		reorder_receive(rx_flow, frame);
	else
		scoreboard_record(rx_flow, &frame->wire, reassembly_receive(rx_flow, frame));
}

static bool is_valid(const struct rx_flow *rx_flow, const struct wire_frame *frame)
{
	const struct wire_context *definition = frame->definition;

	return frame->psn < (rx_flow->cumulative & ~63ULL) + WIRE_SACK_WINDOW &&
	       (!definition ||
		(definition->timeout_s && le16toh(definition->max_packet) >= BRAID_MIN_PACKET));
}

/* Checks the packet's payload, and places it in the same pass if it is all one frame's. */
static bool check_payload(struct rx_flow *rx_flow, const struct wire_reader *payload,
			  struct rx_frame *first)
{
	uint32_t crc;

	first->placed = first->wire.length == payload->left &&
			!is_duplicate(rx_flow, first->wire.psn) &&
			reassembly_place_unchecked(rx_flow, first, &crc);
	return first->placed ? wire_payload_has_crc(payload, crc) : wire_payload_is_intact(payload);
}

bool scoreboard_receive(struct rx_flow *rx_flow, struct rx_packet *packet)
{
	uint64_t psn = wire_expand(le32toh(packet->data.psn), rx_flow->cumulative);
	const struct wire_reader payload = packet->wire.payload;
	bool trimmed = packet_is_trimmed(packet);
	uint16_t frames = 0;

	if (!rx_flow->scoreboard)
		rx_flow->scoreboard = calloc(1, sizeof(*rx_flow->scoreboard));
	if (!rx_flow->scoreboard)
		return true;
	for (; packet->wire.body.left; frames++) {
		struct rx_frame frame;

		frame.placed = false;
		frame.looped_from = packet->looped_from;
		if (!wire_pull_frame(&packet->wire, psn + frames, &frame.operation, &frame.wire,
				     &frame.payload) ||
		    !is_valid(rx_flow, &frame.wire))
			return false;
		if (packet->unchecked && !frames && !check_payload(rx_flow, &payload, &frame))
			return false;
		if (!trimmed)
			receive_frame(rx_flow, &frame);
	}
	if (trimmed) {
		rx_flow_report(rx_flow, packet, frames, WIRE_REPORT_TRIMMED);
		rx_flow_ack_now(rx_flow);
	} else if (packet->meta->ecn_ce) {
		rx_flow_report(rx_flow, packet, frames, WIRE_REPORT_ECN_CE);
	}
	return true;
}

void scoreboard_free(struct rx_flow *rx_flow)
{
	if (!rx_flow->scoreboard)
		return;
	for (uint64_t psn = rx_flow->cumulative; rx_flow->scoreboard->buffered_bytes; psn++)
		scoreboard_clear(rx_flow, psn);
	rx_contexts_free(rx_flow);
	free(rx_flow->scoreboard->buffered);
	free(rx_flow->scoreboard);
	rx_flow->scoreboard = NULL;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Applies an acknowledgement: each frame's fate, and what it says of the network. */
#include <endian.h>

#include "nic/transport/flow.h"

struct answer {
	struct flow *flow;
	struct wire_ack ack;
	const uint8_t *words, *refusals, *notes;

	uint64_t as_of; /* when it would have come, had neither host made it wait */
	/* That of the packet that it echoes, which stands for all: the others' is not known. */
	enum passage passage;
	uint64_t newest_sent_at; /* of the frames that it settled */
	bool settled;
};

/* Returns NULL if there is no such frame, or it is settled. */
static struct sent_frame *unsettled_frame(const struct flow *flow, uint64_t psn)
{
	if (psn < flow->floor || psn >= flow->next_psn ||
	    flow_frame(flow, psn)->state == FRAME_SETTLED)
		return NULL;
	return flow_frame(flow, psn);
}

static enum passage time_echo(struct answer *answer)
{
	struct flow *flow = answer->flow;
	const struct sent_frame *frame =
		unsettled_frame(flow, wire_widen(le32toh(answer->ack.psn), flow->floor));
	struct rtt *rtt = &flow->flight->rtt;
	uint64_t delay;

	if (!frame || frame->serial != le32toh(answer->ack.serial) ||
	    answer->as_of < frame->sent_at)
		return PASSAGE_QUEUED;
	rtt_sample(rtt, answer->as_of - frame->sent_at, flow->transport->now);
	delay = rtt->latest - min_u64(rtt->base, rtt->latest);
	if (delay > rtt_delay_target(rtt))
		return PASSAGE_LATE;
	return delay > rtt_delay_target(rtt) / 4 ? PASSAGE_QUEUED : PASSAGE_CLEAR;
}

static void apply_note(struct flow *flow, const struct wire_note *note)
{
	uint64_t first = wire_widen(le32toh(note->psn), flow->floor);
	uint64_t end = min_u64(first + le16toh(note->count), flow->next_psn);
	struct flight *flight = flow->flight;

	for (uint64_t psn = max_u64(first, flow->floor); psn < end; psn++) {
		struct sent_frame *frame = flow_frame(flow, psn);

		if (frame->state != FRAME_IN_FLIGHT ||
		    serial_before(le32toh(note->serial), frame->serial))
			continue;
		if (note->kind == WIRE_NOTE_MARKED) {
			frame->marked = true;
		} else if (note->kind == WIRE_NOTE_TRIMMED) {
			congestion_count(&flight->congestion, PASSAGE_TRIMMED, frame->cost,
					 frame->sent_at);
			frame_resend(flow, psn);
		}
	}
}

static void apply_notes(struct answer *answer)
{
	for (size_t i = 0; i < answer->ack.notes; i++) {
		struct wire_note note;

		memcpy(&note, answer->notes + i * sizeof(note), sizeof(note));
		apply_note(answer->flow, &note);
	}
}

/*
 * By its own age, since the echoed packet may have taken another path. That includes
 * a wait for the acknowledgement, for which it is allowed a round trip more.
 */
static bool earns_another_run(const struct answer *answer, const struct sent_frame *frame)
{
	const struct flight *flight = answer->flow->flight;

	/* If it took a probe to hear of it, then its path's way back may be dead. */
	return frame->leads && !frame->marked && frame->sent_at >= flight->recovery.probed_at &&
	       answer->as_of <=
		       frame->sent_at + 2 * flight->rtt.base + rtt_delay_target(&flight->rtt);
}

static void learn_from(struct answer *answer, const struct sent_frame *frame)
{
	enum passage passage = frame->marked ? PASSAGE_MARKED : answer->passage;
	struct flight *flight = answer->flow->flight;
	struct recovery *recovery = &flight->recovery;

	if (frame->state == FRAME_LOST) {
		recovery_false_alarm(recovery);
		return;
	}
	congestion_count(&flight->congestion, passage, frame->cost, frame->sent_at);
	/* It may be an earlier copy that arrived. */
	if (frame->resent && frame->serial != le32toh(answer->ack.serial))
		return;

	recovery_arrived(recovery, frame->serial);
	paths_delivered(&flight->paths, frame->path, frame->serial);
	if (earns_another_run(answer, frame))
		paths_recycle(&flight->paths, frame->path);
}

static void apply_verdict(struct answer *answer, uint64_t psn, enum wire_verdict verdict)
{
	struct flow *flow = answer->flow;
	struct sent_frame *frame = unsettled_frame(flow, psn);
	struct braid_message *message;

	if (!frame)
		return;
	message = frame->message;
	learn_from(answer, frame);
	answer->newest_sent_at = max_u64(answer->newest_sent_at, frame->sent_at);
	answer->settled = true;

	frame_settle(flow, frame);
	if (verdict == WIRE_NOT_READY) {
		lane_retry_later(flow, message);
	} else if (verdict != WIRE_ACCEPTED) {
		message_end(message, verdict);
	} else {
		flow->transport->counters.bytes_sent += frame->length;
		if (!message->unsettled && message->cut == message->operation.total)
			message_end(message, WIRE_ACCEPTED);
	}
}

static void apply_bitmap(struct answer *answer, uint64_t base)
{
	for (size_t i = 0; i < answer->ack.words; i++, base += 64) {
		__le64 word;

		memcpy(&word, answer->words + i * sizeof(word), sizeof(word));
		for (uint64_t bits = le64toh(word); bits; bits &= bits - 1)
			apply_verdict(answer, base + (uint64_t)__builtin_ctzll(bits),
				      WIRE_ACCEPTED);
	}
}

static void apply_refusals(struct answer *answer)
{
	for (size_t i = 0; i < answer->ack.refusals; i++) {
		struct wire_refusal refusal;
		uint64_t psn, end;

		memcpy(&refusal, answer->refusals + i * sizeof(refusal), sizeof(refusal));
		psn = wire_widen(le32toh(refusal.psn), answer->flow->floor);
		end = min_u64(psn + le16toh(refusal.count), answer->flow->next_psn);
		for (psn = max_u64(psn, answer->flow->floor); psn < end; psn++)
			apply_verdict(answer, psn,
				      refusal.verdict ? refusal.verdict : WIRE_INVALID);
	}
}

static void apply_verdicts(struct answer *answer, uint64_t cumulative)
{
	struct flow *flow = answer->flow;
	uint64_t old_floor = flow->floor;

	while (flow->floor < cumulative)
		apply_verdict(answer, flow->floor, WIRE_ACCEPTED);
	apply_bitmap(answer, cumulative & ~63ULL);
	apply_refusals(answer);

	if (flow->floor != old_floor) {
		flow->heard_at = max_u64(flow->heard_at, answer->newest_sent_at);
		flow->flight->recovery.floor_losses = 0;
	}
	if (answer->settled) {
		flow->active_at = flow->transport->now;
		flow->flight->recovery.probes = 0;
		rtt_sample_hosts(&flow->flight->rtt, flow->transport->now - answer->as_of);
	}
}

static void apply(struct answer *answer)
{
	struct flow *flow = answer->flow;
	const struct wire_ack *ack = &answer->ack;
	uint64_t cumulative = wire_widen(le32toh(ack->cumulative), flow->floor);
	struct flight *flight;

	if (cumulative > flow->next_psn || !serial_before(le32toh(ack->serial), flow->next_serial))
		return;
	flow->answered = true;
	if (ack->flags & WIRE_ACK_CLOSING && flow_rouse(flow))
		flow->owes_floor = true;
	flight = flow->flight;
	if (!flight)
		return;

	recovery_arrived(&flight->recovery, le32toh(ack->serial));
	if (ack->flags & WIRE_ACK_DUPLICATE)
		recovery_false_alarm(&flight->recovery);
	answer->passage = time_echo(answer);
	apply_notes(answer);
	apply_verdicts(answer, cumulative);
	recovery_find_losses(flow, answer->as_of);
	congestion_update(&flight->congestion, le32toh(ack->share), flow->transport->now);

	flight->unasked = (uint32_t)min_u64(flight->unasked, flight->cost);
	flow_fire_by(flow, recovery_probe_time(flow));
	if (flow->owes_floor || !list_empty(&flow->messages))
		flow_wake(flow);
}

bool flow_take_ack(struct braid_transport *transport, const struct braid_host *from,
		   uint64_t waited, struct wire_reader *body)
{
	const uint8_t *bytes = wire_take(body, sizeof(struct wire_ack));
	struct answer answer = { 0 };

	if (!bytes)
		return false;
	memcpy(&answer.ack, bytes, sizeof(answer.ack));
	answer.words = wire_take(body, answer.ack.words * sizeof(__le64));
	answer.refusals = wire_take(body, answer.ack.refusals * sizeof(struct wire_refusal));
	answer.notes = wire_take(body, answer.ack.notes * sizeof(struct wire_note));
	if (!answer.words || !answer.refusals || !answer.notes || answer.ack.notes > WIRE_MAX_NOTES)
		return false;

	answer.as_of = transport->now -
		       min_u64(waited + le32toh(answer.ack.held_ns), transport->now);
	answer.flow = flow_find(transport, from);
	if (answer.flow && answer.flow->id == le64toh(answer.ack.flow))
		apply(&answer);
	return true;
}

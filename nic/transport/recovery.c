// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Learns from acknowledgements what became of each frame.
 *
 * A frame is lost once a later packet has arrived and it is overdue by more than
 * the path is known to reorder. Silence proves nothing, since peers get
 * descheduled: it only prompts an empty probe, whose answer supplies the proof.
 */
#include "nic/transport/flow.h"

#include <endian.h>

#define UNMEASURED_RTT MSEC
#define SHORTEST_PROBE_WAIT (2 * WIRE_ACK_DELAY)
#define LONGEST_PROBE_WAIT (250 * MSEC)
#define MOST_DOUBLINGS 16
#define MOST_REORDER_QUARTERS 8

/* One acknowledgement being applied. */
struct answer {
	struct flow *flow;
	uint32_t serial;
	uint64_t held;
	uint64_t newest_sent_at; /* of the frames that it settled */
	bool settled;
	bool sampled;
	bool needless_resend;
};

void frame_settle(struct flow *flow, struct sent_frame *frame)
{
	if (frame->state == FRAME_LOST)
		flow->lost--;
	else
		flow->in_flight -= frame->cost;
	frame->state = FRAME_SETTLED;
	frame->message->unsettled--;
	while (flow->floor < flow->next_psn &&
	       flow_frame(flow, flow->floor)->state == FRAME_SETTLED)
		flow->floor++;
}

static void sample_rtt(struct flow *flow, uint64_t elapsed, uint64_t held)
{
	uint64_t rtt = elapsed > held ? elapsed - held : 1;

	flow->last_rtt = rtt;
	if (!flow->rtt) {
		flow->rtt = rtt;
		flow->rtt_deviation = rtt / 2;
		return;
	}
	flow->rtt_deviation =
		(3 * flow->rtt_deviation + (rtt > flow->rtt ? rtt - flow->rtt : flow->rtt - rtt)) /
		4;
	flow->rtt = (7 * flow->rtt + rtt) / 8;
}

static void apply_verdict(struct answer *answer, uint64_t psn, enum wire_verdict verdict)
{
	struct flow *flow = answer->flow;
	struct braid_message *message;
	struct sent_frame *frame;

	if (psn < flow->floor || psn >= flow->next_psn)
		return;
	frame = flow_frame(flow, psn);
	if (frame->state == FRAME_SETTLED)
		return;
	message = frame->message;

	if (frame->serial == answer->serial && !answer->sampled) {
		sample_rtt(flow, flow->transport->now - frame->sent_at, answer->held);
		answer->sampled = true;
	}
	if (frame->state == FRAME_LOST ||
	    (frame->resent && serial_before(answer->serial, frame->serial)))
		answer->needless_resend = true;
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

static void apply_bitmap(struct answer *answer, uint64_t base, const uint8_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++, base += 64) {
		__le64 word;

		memcpy(&word, words + i * sizeof(word), sizeof(word));
		for (uint64_t bits = le64toh(word); bits; bits &= bits - 1)
			apply_verdict(answer, base + (uint64_t)__builtin_ctzll(bits),
				      WIRE_ACCEPTED);
	}
}

static void apply_refusals(struct answer *answer, const uint8_t *refusals, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct wire_refusal refusal;
		uint64_t psn, end;

		memcpy(&refusal, refusals + i * sizeof(refusal), sizeof(refusal));
		psn = wire_widen(le32toh(refusal.psn), answer->flow->floor);
		end = min_u64(psn + le16toh(refusal.count), answer->flow->next_psn);
		for (psn = max_u64(psn, answer->flow->floor); psn < end; psn++)
			apply_verdict(answer, psn,
				      refusal.verdict ? refusal.verdict : WIRE_INVALID);
	}
}

static void find_losses(struct flow *flow)
{
	uint64_t patience = flow->last_rtt + flow->rtt * flow->reorder_quarters / 4;

	flow->loss_check_at = NEVER;
	for (uint64_t psn = flow->floor; psn < flow->next_psn; psn++) {
		struct sent_frame *frame = flow_frame(flow, psn);

		if (frame->state != FRAME_IN_FLIGHT)
			continue;
		if (!serial_before(frame->serial, flow->arrived_serial)) {
			/* Frames are first sent in order, so all that follow are newer still. */
			if (!frame->resent)
				break;
		} else if (frame->sent_at + patience > flow->transport->now) {
			flow->loss_check_at = min_u64(flow->loss_check_at,
						      frame->sent_at + patience);
		} else {
			frame->state = FRAME_LOST;
			flow->in_flight -= frame->cost;
			flow->first_lost = flow->lost++ ? min_u64(flow->first_lost, psn) : psn;
			flow_wake(flow);
		}
	}
}

static void apply_ack(struct flow *flow, const struct wire_ack *ack, const uint8_t *words,
		      const uint8_t *refusals)
{
	struct answer answer = { flow, le32toh(ack->serial), .held = le32toh(ack->held_ns) };
	uint64_t cumulative = wire_widen(le32toh(ack->cumulative), flow->floor);
	uint64_t old_floor = flow->floor;

	if (cumulative > flow->next_psn || !serial_before(answer.serial, flow->next_serial))
		return;
	flow->answered = true;
	if (!serial_before(answer.serial, flow->arrived_serial)) {
		flow->arrived_serial = answer.serial;
		flow->window = le32toh(ack->window);
	}

	while (flow->floor < cumulative)
		apply_verdict(&answer, flow->floor, WIRE_ACCEPTED);
	apply_bitmap(&answer, cumulative & ~63ULL, words, ack->words);
	apply_refusals(&answer, refusals, ack->refusals);

	if (flow->floor != old_floor)
		flow->heard_at = max_u64(flow->heard_at, answer.newest_sent_at);
	if (answer.settled) {
		flow->active_at = flow->transport->now;
		flow->probes = 0;
	}
	if (answer.needless_resend && flow->reorder_quarters < MOST_REORDER_QUARTERS)
		flow->reorder_quarters++;
	if (ack->flags & WIRE_ACK_CLOSING)
		flow->owes_floor = true;

	find_losses(flow);
	flow_fire_by(flow, min_u64(flow->loss_check_at, recovery_probe_time(flow)));
	if (flow->owes_floor || !list_empty(&flow->messages))
		flow_wake(flow);
}

bool flow_take_ack(struct braid_transport *transport, const struct braid_host *from,
		   struct wire_reader *body)
{
	const uint8_t *bytes = wire_take(body, sizeof(struct wire_ack));
	const uint8_t *words, *refusals;
	struct wire_ack ack;
	struct flow *flow;

	if (!bytes)
		return false;
	memcpy(&ack, bytes, sizeof(ack));
	words = wire_take(body, ack.words * sizeof(__le64));
	refusals = wire_take(body, ack.refusals * sizeof(struct wire_refusal));
	if (!words || !refusals)
		return false;

	flow = flow_find(transport, from);
	if (flow && flow->id == le64toh(ack.flow))
		apply_ack(flow, &ack, words, refusals);
	return true;
}

uint64_t recovery_probe_time(const struct flow *flow)
{
	uint64_t wait = flow->rtt ? flow->rtt + 4 * flow->rtt_deviation : UNMEASURED_RTT;

	if (!flow->in_flight || flow->owes_probe)
		return NEVER;
	wait = max_u64(wait + WIRE_ACK_DELAY, SHORTEST_PROBE_WAIT) << flow->probes;
	return flow->active_at + min_u64(wait, LONGEST_PROBE_WAIT);
}

uint64_t recovery_run(struct flow *flow)
{
	uint64_t now = flow->transport->now;

	if (flow->loss_check_at <= now)
		find_losses(flow);
	if (recovery_probe_time(flow) <= now) {
		flow->owes_probe = true;
		flow->probes += flow->probes < MOST_DOUBLINGS;
		flow_wake(flow);
	}
	return min_u64(flow->loss_check_at, recovery_probe_time(flow));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides that frames are lost. Only an acknowledgement can show that: it tells
 * of a later packet, and was written when the frame should have been there.
 * Silence proves nothing, since peers get descheduled. It prompts an empty
 * probe on another path, whose answer supplies the proof.
 */
#include "nic/transport/flow.h"

#define MOST_PROBES 24 /* that are counted */
/* A dead link can silence several in a row, so this many go before the wait starts to double. */
#define PATH_PROBES 6

#define MOST_SLACK_QUARTERS 8
/* After this many losses with no false alarm, the slack shrinks again. */
#define TRUE_LOSSES 64

void frame_settle(struct flow *flow, struct sent_frame *frame)
{
	if (frame->state == FRAME_LOST)
		flow->flight->lost--;
	else
		flow->flight->cost -= frame->cost;
	frame->state = FRAME_SETTLED;
	frame->message->unsettled--;
	while (flow->floor < flow->next_psn &&
	       flow_frame(flow, flow->floor)->state == FRAME_SETTLED)
		flow->floor++;
}

void frame_resend(struct flow *flow, uint64_t psn)
{
	struct sent_frame *frame = flow_frame(flow, psn);
	struct flight *flight = flow->flight;

	frame->state = FRAME_LOST;
	flight->cost -= frame->cost;
	flight->first_lost = flight->lost++ ? min_u64(flight->first_lost, psn) : psn;
}

static void declare_lost(struct flow *flow, uint64_t psn)
{
	const struct sent_frame *frame = flow_frame(flow, psn);
	struct flight *flight = flow->flight;
	struct recovery *recovery = &flight->recovery;

	/* To try a path that may be dead must not cost the flow its window. */
	if (!frame->trial)
		congestion_count(&flight->congestion, PASSAGE_LOST, frame->cost, frame->sent_at);
	paths_lost(&flight->paths, frame->path, flow->transport->now);
	frame_resend(flow, psn);

	if (psn == flow->floor) {
		recovery->floor_losses++;
		recovery->floor_lost_at = flow->transport->now;
	}
	recovery->has_guessed = true;
	if (++recovery->losses == TRUE_LOSSES) {
		recovery->losses = 0;
		recovery->slack_quarters -= recovery->slack_quarters > 0;
	}
}

void recovery_find_losses(struct flow *flow, uint64_t as_of)
{
	struct flight *flight = flow->flight;
	const struct recovery *recovery = &flight->recovery;
	uint64_t slack = (flight->rtt.smoothed + flight->rtt.link->jitter / 4) *
			 recovery->slack_quarters / 4;
	uint64_t same_path = slack ? flight->rtt.latest + slack : 0;
	uint64_t any_path = rtt_overdue(&flight->rtt) + slack;
	uint64_t missing = 0;

	for (uint64_t psn = flow->floor; psn < flow->next_psn; psn++) {
		const struct sent_frame *frame = flow_frame(flow, psn);
		uint64_t age = as_of - min_u64(frame->sent_at, as_of);

		if (frame->state != FRAME_IN_FLIGHT)
			continue;
		if (!serial_before(frame->serial, recovery->arrived_serial)) {
			/* Frames are first sent in order, so all that follow are newer still. */
			if (!frame->resent)
				break;
		} else if (age >= any_path ||
			   (age >= same_path &&
			    path_overtook(&flight->paths.all[frame->path], frame->serial))) {
			declare_lost(flow, psn);
		} else if (age > flight->rtt.latest + flight->rtt.smoothed / 2) {
			missing += frame->cost;
		}
	}
	flight->congestion.round.doubtful |= missing > flight->congestion.allowance / 8;
}

void recovery_false_alarm(struct recovery *recovery)
{
	/* Otherwise the network made the duplicate. */
	if (!recovery->has_guessed)
		return;
	recovery->has_guessed = false;
	recovery->losses = 0;
	recovery->slack_quarters += recovery->slack_quarters < MOST_SLACK_QUARTERS;
}

uint64_t recovery_probe_time(const struct flow *flow)
{
	const struct flight *flight = flow->flight;
	uint64_t wait = rtt_overdue(&flight->rtt) +
			max_u64(2 * flight->rtt.in_hosts, flight->unasked ? WIRE_ACK_DELAY : 0);
	unsigned int probes = flight->recovery.probes;

	if (flight->rtt.link->paths > 1)
		probes -= min_u64(probes, PATH_PROBES);
	if (!flight->cost || flight->recovery.owes_probe)
		return NEVER;
	return flight->sent_at +
	       min_u64(min_u64(wait, LONGEST_PROBE_WAIT) << probes, LONGEST_PROBE_WAIT);
}

uint64_t recovery_run(struct flow *flow)
{
	struct recovery *recovery = &flow->flight->recovery;

	if (recovery_probe_time(flow) <= flow->transport->now) {
		recovery->owes_probe = true;
		recovery->probes += recovery->probes < MOST_PROBES;
		recovery->probed_at = flow->transport->now;
		paths_doubt(&flow->flight->paths);
		flow_wake(flow);
	}
	return recovery_probe_time(flow);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Keeps delay a usable signal on a route without ECN, whose queue may never be empty. A flow that
 * joins such a queue overestimates its base RTT and starves the others. One that knows its base RTT
 * is starved by TCP, which fills the queue whatever the delay.
 */
#include "nic/transport/congestion.h"

/* Flows that all yield to delay shorten their queue well within this time. */
#define MIN_YIELD_TIME (10 * MSEC)

/*
 * A drain follows this many rounds with a queue. The first comes early, before the next flow joins
 * and adds its own error.
 */
#define FIRST_DRAIN_ROUNDS 6
#define DRAIN_ROUNDS 12
/* A queue that is known to be another's is drained only to see whether that flow has ended. */
#define FOREIGN_DRAIN_ROUNDS 128

static bool queue_has_shortened(const struct rtt *rtt)
{
	return rtt_queueing(rtt, rtt->sustained) <= rtt_delay_target(rtt) * 5 / 8;
}

/*
 * A queue that stays although the flow has yielded is not the flow's doing: TCP fills it, or the
 * route has grown. So the flow takes that RTT as its base, and most of its old rate back.
 */
static void stop_yielding(struct congestion *congestion)
{
	struct standing_queue *state = &congestion->standing_queue;
	uint64_t at_old_rate;

	rtt_raise_base(congestion->rtt);
	at_old_rate = rate_times(&state->rate_before, congestion->rtt->base) * 3 / 4;
	congestion->cwnd = (uint32_t)max_u64(state->cwnd_before,
					     min_u64(at_old_rate, congestion->rwnd));
	state->raised_base = congestion->rtt->base;
	congestion->overflow_cwnd = 0;
	state->yielding_since = 0;
}

/* The flow has yielded enough once its old rate would carry its whole cwnd in the base RTT. */
void standing_queue_check(struct congestion *congestion, uint32_t old_cwnd, uint64_t now)
{
	struct standing_queue *state = &congestion->standing_queue;

	if (switches_signalled(&congestion->round) || queue_has_shortened(congestion->rtt)) {
		state->yielding_since = 0;
		return;
	}
	if (congested_fraction(&congestion->round) <= TARGET_CONGESTED_FRACTION)
		return;
	if (!state->yielding_since) {
		state->yielding_since = now;
		state->cwnd_before = old_cwnd;
		state->rate_before = congestion->bandwidth.last;
	} else if (now >= state->yielding_since + MIN_YIELD_TIME &&
		   old_cwnd <= max_u64(rate_times(&state->rate_before, congestion->rtt->base),
				       2ULL * congestion->mss)) {
		stop_yielding(congestion);
	}
}

static unsigned int rounds_between_drains(const struct congestion *congestion)
{
	uint64_t raised_base = congestion->standing_queue.raised_base;

	if (raised_base && congestion->rtt->base > raised_base / 4)
		return FOREIGN_DRAIN_ROUNDS;
	return congestion->standing_queue.has_drained ? DRAIN_ROUNDS : FIRST_DRAIN_ROUNDS;
}

/* As in BBR's ProbeRTT, the flow sometimes sends little for a round, to measure its base RTT. */
void standing_queue_schedule_drain(struct congestion *congestion, uint64_t now)
{
	struct standing_queue *state = &congestion->standing_queue;

	if (state->draining || congestion->ecn_rounds || congestion->clear_rounds ||
	    !congestion->round.cwnd_limited) {
		state->draining = false;
	} else if (++state->queued_rounds >= rounds_between_drains(congestion)) {
		state->draining = state->has_drained = true;
		state->queued_rounds = 0;
		congestion->decreased_at = now;
	}
}

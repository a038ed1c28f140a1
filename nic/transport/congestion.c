// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Updates cwnd once per round, which is about one window of acknowledged or lost frames, and paces
 * a flow whose window is small. congestion.h defines the signals and the unit of cost.
 */
#include "nic/transport/congestion.h"

/* Fractions are fixed-point numbers, in which this is 1. */
#define FIXED_ONE 1024

/*
 * If no more of a round than this is congested, cwnd is not reduced: path selection can avoid
 * congestion that affects only a few paths.
 */
#define TARGET_CONGESTED_FRACTION (FIXED_ONE / 4)
/* Feedback is over a round old. With less damping, queues oscillate and flows become unequal. */
#define DAMPING 4
#define MAX_DECREASE (FIXED_ONE / 2)

/* A round that shows congestion needs this many frames, since one frame is too small a sample. */
#define MIN_ROUND_FRAMES 4
/* A loss rate of up to this is blamed on bad links, and does not reduce cwnd. */
#define TOLERATED_LOSS (FIXED_ONE / 32)

/*
 * The additive increase has its full size when a flow's RTT is this multiple of the fabric's. With
 * larger steps, many small windows keep a queue so long that nearly every packet is marked, and
 * flows with short RTTs get more than their share.
 */
#define FULL_STEP_RTTS 3

#define MIN_CWND_DIVISOR 64 /* cwnd can fall to mss divided by this */

/*
 * cwnd grows additively for CAUTIOUS_ROUNDS clear rounds. It then grows by 1/8, 1/4 and 1/2, and
 * from DOUBLING_ROUNDS on it doubles, as in slow start. A new flow starts by doubling.
 */
#define CAUTIOUS_ROUNDS 2
#define DOUBLING_ROUNDS (CAUTIOUS_ROUNDS + 4)
/*
 * After this many fully congested rounds the increase stops, because it would cancel the decreases
 * of a small cwnd.
 */
#define MAX_CONGESTED_ROUNDS 4

/* In a window of fewer packets than this, the last fraction of a packet is used by pacing. */
#define PACED_PACKETS 8
#define MAX_PACING_DELAY (50 * MSEC)

void congestion_init(struct congestion *congestion, const struct rtt *rtt, uint32_t mss)
{
	uint32_t initial = rtt->link->initial_cwnd;

	*congestion = (struct congestion){
		.rtt = rtt,
		.cwnd = initial,
		.rwnd = initial,
		.mss = mss,
		.send_window = initial,
		.clear_rounds = DOUBLING_ROUNDS,
		.round.rwnd = initial,
	};
}

void congestion_count(struct congestion *congestion, enum cc_signal signal, uint32_t cost,
		      uint64_t sent_at)
{
	struct cc_round *round = &congestion->round;

	if (sent_at < congestion->decreased_at)
		return;
	round->cost[signal] += cost;
	round->total_cost += cost;
	round->frames++;
}

static uint64_t square_root(uint64_t value)
{
	uint64_t root = 0;

	for (uint64_t bit = 1ULL << (63 - __builtin_clzll(value | 1)) / 2; bit; bit >>= 1)
		if ((root | bit) * (root | bit) <= value)
			root |= bit;
	return root;
}

/*
 * The increase grows with the square root of cwnd, so small windows gain more for their size and
 * flows converge to equal windows. If the fabric's RTT is known, the increase also grows with the
 * flow's own RTT, so that flows converge to equal rates.
 */
static uint64_t additive_increase(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t cwnd = congestion->cwnd, mss = congestion->mss;

	if (rtt->link->base_rtt)
		mss = mss * rtt->srtt / (rtt->link->base_rtt * FULL_STEP_RTTS);
	return min_u64(square_root(cwnd * mss) / 4, cwnd);
}

static uint64_t cwnd_increase(const struct congestion *congestion)
{
	uint64_t step = additive_increase(congestion);

	if (congestion->congested_rounds == MAX_CONGESTED_ROUNDS)
		return 0;
	if (congestion->clear_rounds <= CAUTIOUS_ROUNDS)
		return step;
	return max_u64(step, congestion->cwnd >> (DOUBLING_ROUNDS - congestion->clear_rounds));
}

/* Returns the congested fraction of the frames that reached the receiver, whole or trimmed. */
static uint64_t congested_fraction(const struct cc_round *round)
{
	uint64_t congested = round->cost[CC_DELAYED] + round->cost[CC_ECN_MARKED] +
			     round->cost[CC_TRIMMED];

	return congested ? FIXED_ONE * congested / (round->total_cost - round->cost[CC_LOST]) : 0;
}

/* Returns the fraction by which loss and trimming reduce cwnd. */
static uint64_t decrease_for_loss(const struct cc_round *round)
{
	uint64_t loss = FIXED_ONE * (round->cost[CC_TRIMMED] + round->cost[CC_LOST]) /
			round->total_cost;

	return loss > TOLERATED_LOSS ? min_u64(2 * loss, MAX_DECREASE) : 0;
}

/*
 * Returns the extra fraction by which delay reduces cwnd. If no packets are ECN-marked, or all are,
 * only delay shows how long the queue is. Otherwise ECN is the fairer signal, because a flow that
 * has never seen the queue empty overestimates its base RTT.
 */
static uint64_t decrease_for_delay(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t time = min_u64(rtt->latest, rtt->srtt);
	uint64_t target = rtt->base + rtt_delay_target(rtt);

	if (congestion->round.cost[CC_ECN_MARKED] && congestion->congested_rounds < 2)
		return 0;
	return time > target ? FIXED_ONE * (time - target) / time / 2 : 0;
}

static bool is_clear(const struct cc_round *round)
{
	return !round->suspected_loss && !decrease_for_loss(round) &&
	       8 * (round->cost[CC_CLEAR] + round->cost[CC_LOST]) >= 7 * round->total_cost;
}

/*
 * Loss alone may be due to a bad link, and delay alone to a longer route. A window of less than one
 * packet would help with neither, so it needs firmer evidence of congestion.
 */
static uint64_t min_cwnd(const struct congestion *congestion)
{
	const uint64_t *cost = congestion->round.cost;

	if (cost[CC_ECN_MARKED] || cost[CC_TRIMMED] || (cost[CC_DELAYED] && cost[CC_LOST]))
		return congestion->mss / MIN_CWND_DIVISOR;
	return (cost[CC_DELAYED] ? 1 : 2) * (uint64_t)congestion->mss;
}

/*
 * cwnd moves in proportion to the congested fraction's distance from its target, up as well as
 * down. If it moved only down, sampling noise would penalise small windows, whose rounds have few
 * packets.
 */
static uint64_t next_cwnd(const struct congestion *congestion)
{
	const struct cc_round *round = &congestion->round;
	uint64_t cwnd = congestion->cwnd, fraction = congested_fraction(round);
	uint64_t max_decrease = cwnd - min_u64(cwnd, min_cwnd(congestion));
	uint64_t decrease = cwnd * decrease_for_loss(round) / FIXED_ONE;
	uint64_t increase = cwnd_increase(congestion);

	if (fraction > TARGET_CONGESTED_FRACTION) {
		uint64_t part = (fraction - TARGET_CONGESTED_FRACTION) / DAMPING +
				decrease_for_delay(congestion);

		decrease = max_u64(decrease, cwnd * min_u64(part, MAX_DECREASE) / FIXED_ONE);
	} else if (fraction && !decrease) {
		increase += cwnd * (TARGET_CONGESTED_FRACTION - fraction) / DAMPING / FIXED_ONE;
	}

	/* The receiver has just shrunk rwnd. Reducing cwnd as well would starve the flow. */
	if (congestion->rwnd < round->rwnd - round->rwnd / 8)
		decrease = 0;
	return cwnd + (round->cwnd_limited ? increase : 0) - min_u64(decrease, max_decrease);
}

static void end_round(struct congestion *congestion, uint64_t now)
{
	uint64_t ceiling = max_u64(congestion->rwnd, congestion->rtt->link->initial_cwnd);
	uint64_t cwnd;

	if (is_clear(&congestion->round))
		congestion->clear_rounds += congestion->clear_rounds < DOUBLING_ROUNDS;
	else
		congestion->clear_rounds = 0;
	if (congested_fraction(&congestion->round) == FIXED_ONE)
		congestion->congested_rounds += congestion->congested_rounds < MAX_CONGESTED_ROUNDS;
	else
		congestion->congested_rounds = 0;

	cwnd = next_cwnd(congestion);
	/* After a large decrease, ignore the frames that were sent under the old cwnd. */
	if (cwnd < congestion->cwnd - congestion->cwnd / 8)
		congestion->decreased_at = now;
	congestion->cwnd = (uint32_t)min_u64(cwnd, ceiling);
	congestion->round = (struct cc_round){ .rwnd = congestion->rwnd };
}

/*
 * The receiver sizes its buffer for the fabric's longest RTT. When senders share that buffer, one
 * with a shorter RTT would get a higher rate from the same rwnd, so it scales its rwnd down.
 */
static uint64_t usable_rwnd(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t far_rtt = rtt->link->base_rtt * 11 / 8;

	if (congestion->rwnd >= rtt->link->initial_cwnd || rtt->srtt >= far_rtt)
		return congestion->rwnd;
	return congestion->rwnd * rtt->srtt / far_rtt;
}

void congestion_update(struct congestion *congestion, uint32_t rwnd, uint64_t now)
{
	const struct cc_round *round = &congestion->round;

	congestion->rwnd = rwnd;
	if (round->total_cost && round->total_cost >= min_u64(congestion->cwnd, rwnd) &&
	    (round->frames >= MIN_ROUND_FRAMES || is_clear(round)))
		end_round(congestion, now);
	congestion->send_window =
		(uint32_t)max_u64(min_u64(congestion->cwnd, usable_rwnd(congestion)), 1);
}

static uint64_t pacing_delay(const struct congestion *congestion, uint32_t cost)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t delay = min_u64(rtt->latest, rtt->srtt) * cost / congestion->send_window;

	/* Vary the delay by 50% either way, or senders that started together stay synchronised. */
	if (cost > congestion->send_window)
		delay = delay / 2 + delay * congestion->dither / UINT8_MAX;
	return min_u64(delay, MAX_PACING_DELAY);
}

uint64_t congestion_send_time(struct congestion *congestion, uint32_t in_flight, uint32_t cost)
{
	const struct rtt *rtt = congestion->rtt;
	uint32_t send_window = congestion->send_window;

	if (in_flight + cost <= send_window)
		return 0;
	congestion->round.cwnd_limited = true;
	/*
	 * Wait for an ACK if the window is full, or is so large that a fraction of a packet does
	 * not matter, or if the pacing delay would be shorter than the host's jitter.
	 */
	if (in_flight && (in_flight >= send_window || send_window / PACED_PACKETS >= cost ||
			  rtt->srtt < rtt->link->jitter))
		return NEVER;
	return congestion->sent_at + pacing_delay(congestion, cost);
}

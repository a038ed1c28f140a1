// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Updates cwnd once per round, which is about one RTT of acknowledged or lost frames. congestion.h
 * defines the signals and the unit of cost.
 */
#include "nic/transport/congestion.h"

/* Feedback is over a round old. With less damping, queues oscillate and flows become unequal. */
#define DAMPING 4
#define MAX_DECREASE (FIXED_ONE / 2)
/* If every frame is marked, the queue may have any length, so cwnd falls by this much more. */
#define SATURATED_DECREASE (FIXED_ONE * 3 / 16)
/* An overflowing queue costs a flow as much of its cwnd as it costs CUBIC. */
#define OVERFLOW_DECREASE (FIXED_ONE * 3 / 10)

/* A round that shows congestion needs this many frames, since fewer are too small a sample. */
#define MIN_ROUND_FRAMES 6
/* Without a queue, a loss rate of up to this is blamed on bad links, and does not reduce cwnd. */
#define TOLERATED_LOSS (FIXED_ONE / 32)

/*
 * As in TCP Prague, the additive increase is scaled by the flow's RTT over a reference, so that near
 * and far flows get equal rates. The scale is bounded, since on a slow link the RTT is long and the
 * window small.
 */
#define REFERENCE_RTT (32 * USEC)
#define MAX_RTT_SCALE 4
/* After an overflow, these make the increase follow CUBIC's, which also grows with the RTT. */
#define CUBIC_REFERENCE_RTT (8 * MSEC)
#define CUBIC_MIN_RTT (6 * MSEC)
#define CUBIC_MAX_RTT (128 * MSEC)

#define MIN_CWND_DIVISOR 64 /* cwnd can fall to mss divided by this */
/* A cwnd of fewer packets than this gets feedback too seldom to follow a change by itself. */
#define SMALL_CWND_PACKETS 2
#define DRAIN_DIVISOR 8 /* a drain divides the send window by this */

/*
 * After CAUTIOUS_ROUNDS clear rounds, cwnd grows by at least 1/8, 1/4 and 1/2, and from
 * DOUBLING_ROUNDS on it doubles, as in slow start. A new flow starts by doubling.
 */
#define CAUTIOUS_ROUNDS 2
#define DOUBLING_ROUNDS (CAUTIOUS_ROUNDS + 4)

/* A new flow jumps to the measured BDP, but to no more than its bandwidth fills in this time. */
#define MAX_JUMP_TIME (250 * USEC)
/* The ACKs of fewer packets than this, or of under 1/16 of an RTT, say little about the bandwidth. */
#define MIN_TRAIN_PACKETS 2

void congestion_init(struct congestion *congestion, struct rtt *rtt, uint32_t mss)
{
	uint32_t initial = rtt->link->initial_cwnd;

	*congestion = (struct congestion){
		.rtt = rtt,
		.cwnd = initial,
		.rwnd = initial,
		.mss = mss,
		.send_window = initial,
		.starting = true,
		.clear_rounds = DOUBLING_ROUNDS,
	};
}

/* Short messages before the first long one must not use up the round in which cwnd can jump. */
void congestion_resume(struct congestion *congestion)
{
	bandwidth_restart(&congestion->bandwidth);
	if (congestion->starting && !congestion->round.cwnd_limited)
		congestion->round = (struct cc_round){ 0 };
}

/*
 * Where switches mark packets, delay is not used: all flows get the same marks, but each has its own
 * delay target. A new flow cannot know yet, and several hops may each queue too little to mark, so
 * it allows half as much again.
 */
enum cc_signal congestion_delay_signal(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t delay = rtt_queueing(rtt, rtt->sustained), target = rtt_delay_target(rtt);

	if (delay <= target / 4)
		return CC_CLEAR;
	if (!congestion->standing_queue.has_drained)
		target += target / 2;
	return delay > target && !congestion->ecn_rounds ? CC_DELAYED : CC_QUEUED;
}

void congestion_count(struct congestion *congestion, enum cc_signal signal, uint32_t cost,
		      uint64_t sent_at)
{
	struct cc_round *round = &congestion->round;

	if (signal != CC_LOST && signal != CC_TRIMMED)
		bandwidth_count(&congestion->bandwidth, cost);
	if (sent_at < congestion->decreased_at)
		return;
	round->cost[signal] += cost;
	round->total_cost += cost;
	round->frames++;
	round->spans_rtt |= round->began_at && sent_at >= round->began_at;
	round->lost_behind_queue |= signal == CC_LOST && !congestion->ecn_rounds &&
				    rtt_shows_queue(congestion->rtt);
}

/* Returns whether a queue overflowed that gives no other sign. TCP backs off for that. */
static bool has_overflowed(const struct cc_round *round)
{
	return round->lost_behind_queue && !switches_signalled(round);
}

/*
 * Returns the fraction by which loss and trimming reduce cwnd. Where switches signal congestion, a
 * few losses mean a few bad paths, which path selection avoids.
 */
static uint64_t decrease_for_loss(const struct congestion *congestion)
{
	const struct cc_round *round = &congestion->round;
	uint64_t lost = round->cost[CC_TRIMMED] + round->cost[CC_LOST], fraction;
	bool signals = congestion->ecn_rounds || round->cost[CC_TRIMMED];

	if (!lost)
		return 0;
	fraction = FIXED_ONE * lost / round->total_cost;
	if (fraction <= (signals ? TARGET_CONGESTED_FRACTION : TOLERATED_LOSS))
		fraction = 0;
	return max_u64(2 * fraction, has_overflowed(round) ? OVERFLOW_DECREASE : 0);
}

/*
 * Returns the further fraction by which a long queue reduces cwnd. Without ECN that is enough to
 * empty the queue, so that other flows see their base RTT.
 */
static uint64_t decrease_for_queue(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t time = min_u64(rtt->latest, rtt->srtt), delay = rtt_queueing(rtt, time);

	if (congestion->ecn_rounds)
		return congested_fraction(&congestion->round) == FIXED_ONE ? SATURATED_DECREASE : 0;
	return delay > rtt_delay_target(rtt) ? FIXED_ONE * delay / time : 0;
}

/*
 * Loss alone may be due to a bad link, and delay alone to a longer route. A window of less than one
 * packet would help with neither, so it needs firmer evidence of congestion.
 */
static uint64_t min_cwnd(const struct congestion *congestion)
{
	const uint64_t *cost = congestion->round.cost;

	if (switches_signalled(&congestion->round) || (cost[CC_DELAYED] && cost[CC_LOST]))
		return congestion->mss / MIN_CWND_DIVISOR;
	return (cost[CC_DELAYED] ? 1 : 2) * (uint64_t)congestion->mss;
}

/* Returns the fraction by which the round reduces cwnd. */
static uint64_t cwnd_decrease(const struct congestion *congestion)
{
	uint64_t fraction = congested_fraction(&congestion->round);
	uint64_t part = decrease_for_loss(congestion);

	if (fraction > TARGET_CONGESTED_FRACTION)
		part = max_u64(part, (fraction - TARGET_CONGESTED_FRACTION) / DAMPING +
					     decrease_for_queue(congestion));
	return min_u64(part, MAX_DECREASE);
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
 * flows converge. In a wholly congested round it is kept below the decrease.
 */
static uint64_t additive_increase(const struct congestion *congestion)
{
	uint64_t cwnd = congestion->cwnd, mss = congestion->mss, srtt = congestion->rtt->srtt;

	if (congestion->overflow_cwnd)
		mss = mss * min_u64(max_u64(srtt, CUBIC_MIN_RTT), CUBIC_MAX_RTT) /
		      CUBIC_REFERENCE_RTT;
	else
		mss = min_u64(mss * srtt / REFERENCE_RTT, MAX_RTT_SCALE * mss);
	return min_u64(square_root(cwnd * mss) / 4,
		       congested_fraction(&congestion->round) == FIXED_ONE ? cwnd / 4 : cwnd);
}

/*
 * cwnd moves in proportion to the congested fraction's distance from its target, up as well as
 * down. If it moved only down, sampling noise would penalise small windows, whose rounds have few
 * packets. It moves further up if the delay is below its target too.
 */
static uint64_t proportional_increase(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t target = rtt_delay_target(rtt), delay = rtt_queueing(rtt, rtt->srtt);
	uint64_t fraction = min_u64(congested_fraction(&congestion->round),
				    TARGET_CONGESTED_FRACTION);
	uint64_t step = congestion->cwnd * (TARGET_CONGESTED_FRACTION - fraction) / FIXED_ONE;

	/* Delay marks all of a round or none, so large windows would only gain on small ones. */
	if (congestion->standing_queue.has_drained && !congestion->ecn_rounds &&
	    !congestion->clear_rounds)
		return 0;
	return step / DAMPING + step * (target - min_u64(delay, target)) / target / 2;
}

static uint64_t cwnd_increase(const struct congestion *congestion)
{
	uint64_t step;

	if (!congestion->round.cwnd_limited || has_overflowed(&congestion->round))
		return 0;
	step = additive_increase(congestion);
	if (congestion->overflow_cwnd || decrease_for_loss(congestion))
		return step;
	step += proportional_increase(congestion);
	if (congestion->clear_rounds <= CAUTIOUS_ROUNDS)
		return step;
	return max_u64(step, congestion->cwnd >> (DOUBLING_ROUNDS - congestion->clear_rounds));
}

bool congestion_is_absent(const struct congestion *congestion)
{
	return congestion->clear_rounds == DOUBLING_ROUNDS;
}

/*
 * rwnd is room in the receiver's buffer, and what is on the wire needs none. While the receiver
 * takes packets as they come, the flow may count on twice its rate, so that it can speed up.
 */
static uint64_t usable_rwnd(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t on_wire = rate_times(&congestion->bandwidth.last, rtt->base);

	if (rtt->host_delay < rtt->base / 8 && congestion_is_absent(congestion))
		on_wire *= 2;
	return min_u64(congestion->rwnd + on_wire, GIB);
}

static bool is_clear(const struct congestion *congestion)
{
	const struct cc_round *round = &congestion->round;

	return !round->suspected_loss && !decrease_for_loss(congestion) &&
	       8 * (round->cost[CC_CLEAR] + round->cost[CC_LOST]) >= 7 * round->total_cost;
}

static void end_round(struct congestion *congestion, uint64_t rwnd, uint64_t now)
{
	uint64_t part = cwnd_decrease(congestion), old_cwnd, cwnd;

	/* A decrease must start from the window that was in use. */
	if (part)
		congestion->cwnd = (uint32_t)min_u64(congestion->cwnd, rwnd);
	old_cwnd = congestion->cwnd;
	if (is_clear(congestion))
		congestion->clear_rounds += congestion->clear_rounds < DOUBLING_ROUNDS;
	else
		congestion->clear_rounds = 0;
	if (decrease_for_loss(congestion) && !congestion->ecn_rounds)
		congestion->overflow_cwnd = (uint32_t)old_cwnd;
	else if (congestion->ecn_rounds || old_cwnd / 2 > congestion->overflow_cwnd)
		congestion->overflow_cwnd = 0;

	cwnd = max_u64(old_cwnd - old_cwnd * part / FIXED_ONE,
		       min_u64(old_cwnd, min_cwnd(congestion)));
	if (old_cwnd <= rwnd)
		cwnd += cwnd_increase(congestion);
	/* After a large decrease, ignore the frames that were sent under the old cwnd. */
	if (cwnd < old_cwnd - old_cwnd / 8)
		congestion->decreased_at = now;
	congestion->cwnd = (uint32_t)cwnd;
	congestion->ecn_rounds -= congestion->ecn_rounds > 0;
	congestion->starting &= !congestion->round.cwnd_limited && !part;
	standing_queue_check(congestion, (uint32_t)old_cwnd, now);
}

/*
 * The first window leaves as one train, so the spacing of its ACKs shows the bandwidth. Doubling
 * would take longer than most transfers on a fast fabric last.
 */
static void jump_start(struct congestion *congestion)
{
	const struct rate *train = &congestion->bandwidth.current;
	uint64_t base = congestion->rtt->base, cwnd;

	if (train->cost < MIN_TRAIN_PACKETS * (uint64_t)congestion->mss ||
	    train->time < base / 16 ||
	    congested_fraction(&congestion->round) > TARGET_CONGESTED_FRACTION)
		return;
	cwnd = min_u64(rate_times(train, min_u64(base, MAX_JUMP_TIME)) * 9 / 8, congestion->rwnd);
	if (cwnd <= congestion->cwnd)
		return;
	congestion->cwnd = (uint32_t)cwnd;
	/* A window that covers the whole RTT need not double. */
	if (base < MAX_JUMP_TIME)
		congestion->clear_rounds = 0;
}

static bool round_is_complete(const struct congestion *congestion)
{
	const struct cc_round *round = &congestion->round;

	return (round->spans_rtt || round->total_cost >= congestion->send_window) &&
	       (round->frames >= MIN_ROUND_FRAMES || is_clear(congestion));
}

/* rwnd grows when other senders finish, and the receiver's link then has room as well. */
static void take_rwnd(struct congestion *congestion, uint32_t rwnd)
{
	uint64_t cwnd = congestion->cwnd, small = SMALL_CWND_PACKETS * (uint64_t)congestion->mss;

	if (rwnd > congestion->rwnd && cwnd < small)
		congestion->cwnd = (uint32_t)min_u64(cwnd * rwnd / congestion->rwnd, 2 * small);
	congestion->rwnd = (uint32_t)max_u64(rwnd, 1);
}

bool congestion_update(struct congestion *congestion, uint32_t rwnd, uint64_t ack_time,
		       uint64_t now)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t usable, window;
	bool ends_round;

	take_rwnd(congestion, rwnd);
	congestion->round.began_at = congestion->round.began_at ?: now;
	bandwidth_update(&congestion->bandwidth, ack_time, rtt->srtt + rtt->host_delay);
	if (congestion->starting)
		jump_start(congestion);
	usable = usable_rwnd(congestion);
	ends_round = round_is_complete(congestion);
	if (ends_round) {
		if (!congestion->standing_queue.draining)
			end_round(congestion, usable, now);
		standing_queue_schedule_drain(congestion, now);
		congestion->round = (struct cc_round){ .began_at = now };
	}
	window = min_u64(congestion->cwnd, usable);
	if (congestion->standing_queue.draining)
		window = min_u64(window, max_u64(window / DRAIN_DIVISOR, 2ULL * congestion->mss));
	congestion->send_window = (uint32_t)window;
	return ends_round;
}

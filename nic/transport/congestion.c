// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/congestion.h"

/* Fractions are counted in these. */
#define WHOLE 1024

/* Congestion on no more of a round than this is for the choice of paths to mend. */
#define TARGET_PRESSURE (WHOLE / 4)
/* News is over a round old. With less damping, queues swing and flows fall out of step. */
#define DAMPING 4
#define DEEPEST_CUT (WHOLE / 2)

/* One packet's fate is too little to cut a window by. */
#define FEWEST_FRAMES 4
/* Up to this much of a round may be lost to bad links, and say nothing of queues. */
#define TOLERATED_LOSS (WHOLE / 32)

/*
 * A flow's step is of full size when its round trip is this many of the fabric's. With larger
 * steps, many small windows hold a queue where nearly all is marked, and near flows get more.
 */
#define STEP_ROUND_TRIPS 3

#define SMALLEST_PART 64 /* of a packet */

/* Growth is slow for this many clear rounds, then an eighth, and in the end a doubling. */
#define CAUTIOUS_ROUNDS 2
#define DOUBLING_ROUNDS (CAUTIOUS_ROUNDS + 4)
/* It stops after this many with nothing but congestion, or it would offset a small window's cuts. */
#define MOST_FULL_ROUNDS 4

/* Below this many packets, a window's odd fraction of a packet is worth a timer. */
#define PACED_PACKETS 8
#define LONGEST_PAUSE (50 * MSEC)

void congestion_init(struct congestion *congestion, const struct rtt *rtt, uint32_t packet)
{
	uint32_t first = rtt->link->first_window;

	*congestion = (struct congestion){
		.rtt = rtt,
		.window = first,
		.share = first,
		.packet = packet,
		.allowance = first,
		.clear_rounds = DOUBLING_ROUNDS,
		.round.share = first,
	};
}

void congestion_count(struct congestion *congestion, enum passage passage, uint32_t cost,
		      uint64_t sent_at)
{
	struct round *round = &congestion->round;

	if (sent_at < congestion->cut_at)
		return;
	round->cost[passage] += cost;
	round->total += cost;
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
 * Slow flows gain more for their size, which is what brings flows to equal rates.
 * Where the fabric's round trip is not known, it brings them to equal windows.
 */
static uint64_t fair_step(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t window = congestion->window, packet = congestion->packet;

	if (rtt->link->round_trip)
		packet = packet * rtt->smoothed / (rtt->link->round_trip * STEP_ROUND_TRIPS);
	return min_u64(square_root(window * packet) / 4, window);
}

static uint64_t growth(const struct congestion *congestion)
{
	uint64_t step = fair_step(congestion);

	if (congestion->full_rounds == MOST_FULL_ROUNDS)
		return 0;
	if (congestion->clear_rounds <= CAUTIOUS_ROUNDS)
		return step;
	return max_u64(step, congestion->window >> (DOUBLING_ROUNDS - congestion->clear_rounds));
}

/* The part of what was heard of that had met congestion. */
static uint64_t pressure(const struct round *round)
{
	uint64_t congested = round->cost[PASSAGE_LATE] + round->cost[PASSAGE_MARKED] +
			     round->cost[PASSAGE_TRIMMED];

	return congested ? WHOLE * congested / (round->total - round->cost[PASSAGE_LOST]) : 0;
}

static uint64_t cut_for_loss(const struct round *round)
{
	uint64_t loss = WHOLE * (round->cost[PASSAGE_TRIMMED] + round->cost[PASSAGE_LOST]) /
			round->total;

	return loss > TOLERATED_LOSS ? min_u64(2 * loss, DEEPEST_CUT) : 0;
}

/*
 * With no marks, or nothing but, only the delay says how long the queue is. Otherwise
 * marks are fairer: a flow that has never seen the queue empty misjudges its length.
 */
static uint64_t cut_for_delay(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t time = min_u64(rtt->latest, rtt->smoothed);
	uint64_t wanted = rtt->base + rtt_delay_target(rtt);

	if (congestion->round.cost[PASSAGE_MARKED] && congestion->full_rounds < 2)
		return 0;
	return time > wanted ? WHOLE * (time - wanted) / time / 2 : 0;
}

static bool is_clear(const struct round *round)
{
	return !round->doubtful && !cut_for_loss(round) &&
	       8 * (round->cost[PASSAGE_CLEAR] + round->cost[PASSAGE_LOST]) >= 7 * round->total;
}

/* Loss alone may be a bad link, and delay alone a longer route. A pause would cure neither. */
static uint64_t smallest_window(const struct congestion *congestion)
{
	const uint64_t *cost = congestion->round.cost;

	if (cost[PASSAGE_MARKED] || cost[PASSAGE_TRIMMED] ||
	    (cost[PASSAGE_LATE] && cost[PASSAGE_LOST]))
		return congestion->packet / SMALLEST_PART;
	return (cost[PASSAGE_LATE] ? 1 : 2) * (uint64_t)congestion->packet;
}

/*
 * Pressure that is off its target moves the window alike in either direction.
 * Otherwise chance, which is greater in few packets, would count against small windows.
 */
static uint64_t next_window(const struct congestion *congestion)
{
	const struct round *round = &congestion->round;
	uint64_t window = congestion->window, felt = pressure(round);
	uint64_t spare = window - min_u64(window, smallest_window(congestion));
	uint64_t cut = window * cut_for_loss(round) / WHOLE;
	uint64_t gain = growth(congestion);

	if (felt > TARGET_PRESSURE) {
		uint64_t part = (felt - TARGET_PRESSURE) / DAMPING + cut_for_delay(congestion);

		cut = max_u64(cut, window * min_u64(part, DEEPEST_CUT) / WHOLE);
	} else if (felt && !cut) {
		gain += window * (TARGET_PRESSURE - felt) / DAMPING / WHOLE;
	}

	/* The receiver has found the cause, and to answer it twice would starve the flow. */
	if (congestion->share < round->share - round->share / 8)
		cut = 0;
	return window + (round->limited ? gain : 0) - min_u64(cut, spare);
}

static void end_round(struct congestion *congestion, uint64_t now)
{
	uint64_t ceiling = max_u64(congestion->share, congestion->rtt->link->first_window);
	uint64_t window;

	if (is_clear(&congestion->round))
		congestion->clear_rounds += congestion->clear_rounds < DOUBLING_ROUNDS;
	else
		congestion->clear_rounds = 0;
	if (pressure(&congestion->round) == WHOLE)
		congestion->full_rounds += congestion->full_rounds < MOST_FULL_ROUNDS;
	else
		congestion->full_rounds = 0;

	window = next_window(congestion);
	/* A deep cut is given time to show. */
	if (window < congestion->window - congestion->window / 8)
		congestion->cut_at = now;
	congestion->window = (uint32_t)min_u64(window, ceiling);
	congestion->round = (struct round){ .share = congestion->share };
}

/* The room is sized for far peers, so a near one would take more than its part with a full share. */
static uint64_t usable_share(const struct congestion *congestion)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t far = rtt->link->round_trip * 11 / 8;

	if (congestion->share >= rtt->link->first_window || rtt->smoothed >= far)
		return congestion->share;
	return congestion->share * rtt->smoothed / far;
}

void congestion_update(struct congestion *congestion, uint32_t share, uint64_t now)
{
	const struct round *round = &congestion->round;

	congestion->share = share;
	if (round->total && round->total >= min_u64(congestion->window, share) &&
	    (round->frames >= FEWEST_FRAMES || is_clear(round)))
		end_round(congestion, now);
	congestion->allowance =
		(uint32_t)max_u64(min_u64(congestion->window, usable_share(congestion)), 1);
}

static uint64_t pause_before(const struct congestion *congestion, uint32_t cost)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t pause = min_u64(rtt->latest, rtt->smoothed) * cost / congestion->allowance;

	/* From half to one and a half times, or senders that started together would stay so. */
	if (cost > congestion->allowance)
		pause = pause / 2 + pause * congestion->dither / UINT8_MAX;
	return min_u64(pause, LONGEST_PAUSE);
}

uint64_t congestion_send_time(struct congestion *congestion, uint32_t in_flight, uint32_t cost)
{
	const struct rtt *rtt = congestion->rtt;
	uint32_t allowance = congestion->allowance;

	if (in_flight + cost <= allowance)
		return 0;
	congestion->round.limited = true;
	/* A host cannot keep to pauses that are shorter than its jitter. */
	if (in_flight && (in_flight >= allowance || allowance / PACED_PACKETS >= cost ||
			  rtt->smoothed < rtt->link->jitter))
		return NEVER;
	return congestion->sent_at + pause_before(congestion, cost);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/congestion.h"

/* Fractions are counted in these. */
#define WHOLE 1024

/* One packet's fate is too little to cut a window by. */
#define FEWEST_FRAMES 4
/* Up to this much of a round may be lost to bad links, and say nothing of queues. */
#define TOLERATED_LOSS (WHOLE / 32)

/* The smallest window is a packet divided by this. */
#define SMALLEST_PART 64
/* Nor does loss with no sign of a queue take it below this many packets. */
#define FEWEST_PACKETS_BY_LOSS 2

/* Growth is slow for this many clear rounds, then an eighth, and in the end a doubling. */
#define CAUTIOUS_ROUNDS 2
#define DOUBLING_ROUNDS (CAUTIOUS_ROUNDS + 4)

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

/* Small windows gain more for their size, which is what makes flows converge on equal ones. */
static uint64_t growth(const struct congestion *congestion)
{
	uint64_t window = congestion->window;
	uint64_t step = min_u64(square_root(window * congestion->packet), window) / 4;

	if (!congestion->round.limited)
		return 0;
	if (congestion->clear_rounds <= CAUTIOUS_ROUNDS)
		return step;
	return max_u64(step, window >> (DOUBLING_ROUNDS - congestion->clear_rounds));
}

/* Congestion on a minority of paths is for the choice of paths to mend. */
static uint64_t cut_for_queues(const struct round *round)
{
	uint64_t seen = round->total - round->cost[PASSAGE_LOST];
	uint64_t congested = round->cost[PASSAGE_CONGESTED] + round->cost[PASSAGE_TRIMMED];

	return 2 * congested > seen ? WHOLE * congested / seen - WHOLE / 2 : 0;
}

static uint64_t cut_for_loss(const struct round *round)
{
	uint64_t loss = WHOLE * (round->cost[PASSAGE_TRIMMED] + round->cost[PASSAGE_LOST]) /
			round->total;

	return loss > TOLERATED_LOSS ? min_u64(2 * loss, WHOLE / 2) : 0;
}

static bool is_clear(const struct round *round)
{
	return !cut_for_loss(round) &&
	       8 * (round->cost[PASSAGE_CLEAR] + round->cost[PASSAGE_LOST]) >= 7 * round->total;
}

static uint64_t reduction(const struct congestion *congestion)
{
	const struct round *round = &congestion->round;
	uint64_t window = congestion->window;
	uint64_t spare = window -
			 min_u64(window, FEWEST_PACKETS_BY_LOSS * (uint64_t)congestion->packet);

	/* The receiver has found the cause, and to answer it twice would starve the flow. */
	if (congestion->share < round->share - round->share / 8)
		return 0;
	return max_u64(window * cut_for_queues(round) / WHOLE,
		       min_u64(window * cut_for_loss(round) / WHOLE, spare));
}

static void end_round(struct congestion *congestion, uint64_t now)
{
	uint64_t ceiling = max_u64(congestion->share, congestion->rtt->link->first_window);
	uint64_t window;

	if (is_clear(&congestion->round))
		congestion->clear_rounds += congestion->clear_rounds < DOUBLING_ROUNDS;
	else
		congestion->clear_rounds = 0;

	window = congestion->window + growth(congestion) - reduction(congestion);
	if (window < congestion->window)
		congestion->cut_at = now;
	congestion->window = (uint32_t)min_u64(max_u64(window, congestion->packet / SMALLEST_PART),
					       ceiling);
	congestion->round = (struct round){ .share = congestion->share };
}

void congestion_update(struct congestion *congestion, uint32_t share, uint64_t now)
{
	const struct round *round = &congestion->round;
	const struct rtt *rtt = congestion->rtt;
	uint64_t window;

	congestion->share = share;
	if (round->total && round->total >= min_u64(congestion->window, share) &&
	    (round->frames >= FEWEST_FRAMES || is_clear(round)))
		end_round(congestion, now);

	/* Equal windows are to give equal rates, however near the peer is. */
	window = min_u64(congestion->window, share);
	if (rtt->link->round_trip)
		window = window * rtt->smoothed / rtt_levelled(rtt, rtt->smoothed);
	congestion->allowance = (uint32_t)max_u64(window, 1);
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

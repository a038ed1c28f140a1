// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/rtt.h"

#define GUESS (500 * USEC)

/* The base is forgotten after two of these, or a longer route would pass for a queue for ever. */
#define EPOCH SEC

void rtt_init(struct rtt *rtt, const struct braid_link_traits *link)
{
	uint64_t guess = link->round_trip ? link->round_trip : GUESS;

	*rtt = (struct rtt){ .link = link, .smoothed = guess, .latest = guess, .base = guess };
}

static void track_base(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	/* A flow that starts behind a standing queue would otherwise never see it. */
	if (rtt->link->round_trip)
		sample = min_u64(sample, rtt->link->round_trip);
	if (now >= rtt->epoch_ends) {
		rtt->base = rtt->epoch_ends ? rtt->least : sample;
		rtt->least = sample;
		rtt->epoch_ends = now + EPOCH;
	}
	rtt->least = min_u64(rtt->least, sample);
	rtt->base = min_u64(rtt->base, sample);
}

void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	uint64_t error = max_u64(sample, rtt->smoothed) - min_u64(sample, rtt->smoothed);

	if (rtt->epoch_ends) {
		rtt->deviation = (3 * rtt->deviation + error) / 4;
		rtt->smoothed = (7 * rtt->smoothed + sample) / 8;
	} else {
		rtt->deviation = sample / 2;
		rtt->smoothed = sample;
	}
	/* A clock that jumps can make one sample too short, so it takes two. */
	track_base(rtt, rtt->epoch_ends ? max_u64(sample, rtt->latest) : sample, now);
	rtt->latest = sample;
}

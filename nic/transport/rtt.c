// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/rtt.h"

#define INITIAL_RTT (500 * USEC)

/*
 * The base RTT is the minimum over at most two epochs. If it never expired, a change to a longer
 * route would look like a queue for ever.
 */
#define EPOCH SEC

void rtt_init(struct rtt *rtt, const struct braid_link_attr *link)
{
	uint64_t guess = link->base_rtt ? link->base_rtt : INITIAL_RTT;

	*rtt = (struct rtt){ .link = link, .srtt = guess, .latest = guess, .base = guess };
}

static void update_base_rtt(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	/* A flow that starts behind a standing queue would otherwise count it in its base RTT. */
	if (rtt->link->base_rtt)
		sample = min_u64(sample, rtt->link->base_rtt);
	if (now >= rtt->epoch_ends) {
		rtt->base = rtt->epoch_ends ? rtt->epoch_min : sample;
		rtt->epoch_min = sample;
		rtt->epoch_ends = now + EPOCH;
	}
	rtt->epoch_min = min_u64(rtt->epoch_min, sample);
	rtt->base = min_u64(rtt->base, sample);
}

void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	uint64_t error;

	/* A sample that spans a pause of either host would delay loss detection by as long. */
	sample = min_u64(sample, 8 * rtt->srtt + SEC);
	error = max_u64(sample, rtt->srtt) - min_u64(sample, rtt->srtt);
	if (rtt->epoch_ends) {
		rtt->rttvar = (3 * rtt->rttvar + error) / 4;
		rtt->srtt = (7 * rtt->srtt + sample) / 8;
	} else {
		rtt->rttvar = sample / 2;
		rtt->srtt = sample;
	}
	/*
	 * A clock jump can make one sample too short, so lowering the base RTT takes two in a row.
	 */
	update_base_rtt(rtt, rtt->epoch_ends ? max_u64(sample, rtt->latest) : sample, now);
	rtt->latest = sample;
}

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A flow's round-trip time, less what packets wait in either host, and the times set by it. */
#ifndef BRAID_TRANSPORT_RTT_H
#define BRAID_TRANSPORT_RTT_H

#include "lib/network.h"

struct rtt {
	const struct braid_link_traits *link;
	uint64_t smoothed; /* a guess until the first sample */
	uint64_t deviation;
	uint64_t latest;
	uint64_t in_hosts; /* what answers wait besides, smoothed */
	uint64_t base; /* with empty queues: the least of this epoch and the last */
	uint64_t least; /* of this epoch */
	uint64_t epoch_ends; /* zero until the first sample */
};

void rtt_init(struct rtt *rtt, const struct braid_link_traits *link);
void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now);

static inline void rtt_sample_hosts(struct rtt *rtt, uint64_t waited)
{
	rtt->in_hosts = (3 * rtt->in_hosts + waited) / 4;
}

/* A flow to a near peer is given as long as one to the fabric's far end. */
static inline uint64_t rtt_at_least_far(const struct rtt *rtt, uint64_t time)
{
	return max_u64(time, rtt->link->round_trip);
}

/* A packet that spends longer than this in queues has met congestion. */
static inline uint64_t rtt_delay_target(const struct rtt *rtt)
{
	return rtt_at_least_far(rtt, rtt->base) * 3 / 4 + rtt->link->jitter;
}

/* An answer by any path should have come in this time. */
static inline uint64_t rtt_overdue(const struct rtt *rtt)
{
	return rtt->smoothed + max_u64(4 * rtt->deviation, rtt_at_least_far(rtt, rtt->smoothed)) +
	       rtt->link->jitter / 8;
}

#endif

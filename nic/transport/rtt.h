/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * RTT estimation after RFC 6298, and the delay target and RTO that follow from it. Samples exclude
 * the time that packets wait in either host, so that they measure only the network.
 */
#ifndef BRAID_NIC_TRANSPORT_RTT_H
#define BRAID_NIC_TRANSPORT_RTT_H

#include "nic/link/link.h"

struct rtt {
	const struct braid_link_attr *link;
	uint64_t srtt; /* an initial guess until the first sample */
	uint64_t rttvar;
	uint64_t latest;
	/* The smoothed time that ACKs spend in both hosts, on top of the RTT. */
	uint64_t host_delay;
	uint64_t base; /* the RTT with empty queues: the minimum of this epoch and the last */
	uint64_t epoch_min;
	uint64_t epoch_ends; /* zero until the first sample */
};

void rtt_init(struct rtt *rtt, const struct braid_link_attr *link);
void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now);

static inline void rtt_sample_host_delay(struct rtt *rtt, uint64_t waited)
{
	rtt->host_delay = (3 * rtt->host_delay + waited) / 4;
}

/*
 * Raises a time to the fabric's longest base RTT, if the link knows that, so that near and far
 * peers get the same thresholds.
 */
static inline uint64_t rtt_at_least_fabric(const struct rtt *rtt, uint64_t time)
{
	return max_u64(time, rtt->link->base_rtt);
}

/* A packet that spends longer than this in queues counts as congested. */
static inline uint64_t rtt_delay_target(const struct rtt *rtt)
{
	return rtt_at_least_fabric(rtt, rtt->base) * 3 / 4 + rtt->link->jitter;
}

/*
 * An ACK should arrive within this time on any path. Unlike TCP's RTO, its expiry causes only a
 * probe: see recovery.c.
 */
static inline uint64_t rtt_rto(const struct rtt *rtt)
{
	return rtt->srtt + max_u64(4 * rtt->rttvar, rtt_at_least_fabric(rtt, rtt->srtt)) +
	       rtt->link->jitter / 8;
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * RTT estimation after RFC 6298, and the delay target and RTO that follow from it. Samples exclude
 * the time that packets are known to wait in either host, so that they measure the network.
 */
#ifndef BRAID_NIC_TRANSPORT_RTT_H
#define BRAID_NIC_TRANSPORT_RTT_H

#include "nic/link/link.h"

/* Shorter RTTs get the thresholds of this one, or near peers would give way to far ones. */
#define MIN_THRESHOLD_RTT (14 * USEC)

struct rtt {
	const struct braid_link_attr *link;
	bool has_sample;
	uint64_t srtt; /* an initial guess until the first sample */
	uint64_t rttvar;
	uint64_t latest;
	uint64_t sustained; /* the lesser of the last two samples, which one hiccup cannot raise */
	/* The smoothed time that ACKs spend in both hosts, on top of the RTT. */
	uint64_t host_delay;
	/* How much of a sample may be the hosts' doing, and so is no sign of congestion. */
	uint64_t jitter;
	uint64_t send_delay; /* the link's, at the last sample */
	uint64_t lowest; /* the RTT with empty queues: the minimum of this epoch and the last */
	uint64_t epoch_min;
	uint64_t epoch_ends;
	uint64_t base; /* the RTT without this flow's own queue: see rtt_raise_base() */
};

void rtt_init(struct rtt *rtt, const struct braid_link_attr *link);
void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now);
/*
 * Takes the time that a packet and its ACK waited to be read, unless that was by design, and the
 * link's send delay.
 */
void rtt_sample_jitter(struct rtt *rtt, uint64_t waited, uint64_t send_delay);

static inline void rtt_sample_host_delay(struct rtt *rtt, uint64_t waited)
{
	rtt->host_delay = (3 * rtt->host_delay + waited) / 4;
}

/* Accepts the present RTT as the base, because sending less has not lowered it. */
static inline void rtt_raise_base(struct rtt *rtt)
{
	rtt->base = rtt->sustained;
}

/* Returns how much of a round-trip time was surely spent in the network's queues. */
uint64_t rtt_queueing(const struct rtt *rtt, uint64_t time);

/* A packet that spends longer than this in queues counts as congested. */
static inline uint64_t rtt_delay_target(const struct rtt *rtt)
{
	return max_u64(rtt->base, MIN_THRESHOLD_RTT) * 3 / 4;
}

/* Returns whether the route has a queue, of whichever flows, that could explain a loss. */
bool rtt_shows_queue(const struct rtt *rtt);

/*
 * An ACK should arrive within this time on any path. Unlike TCP's RTO, its expiry causes only a
 * probe: see recovery.c.
 */
static inline uint64_t rtt_rto(const struct rtt *rtt)
{
	return rtt->srtt + max_u64(4 * rtt->rttvar, max_u64(rtt->srtt, MIN_THRESHOLD_RTT)) +
	       rtt->jitter;
}

#endif

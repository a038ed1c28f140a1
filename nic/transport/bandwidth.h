/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Measures the rate at which a flow's frames are delivered, over intervals of about one RTT. */
#ifndef BRAID_NIC_TRANSPORT_BANDWIDTH_H
#define BRAID_NIC_TRANSPORT_BANDWIDTH_H

#include "util/base.h"

/* So much cost was delivered in so much time. */
struct rate {
	uint64_t cost;
	uint64_t time;
};

struct bandwidth {
	struct rate last; /* of the last whole interval */
	struct rate current; /* of the interval so far */
	uint64_t began_at; /* the ACK that began the interval, or zero if the next ACK does */
};

/* Returns the cost that is delivered in this time. */
static inline uint64_t rate_times(const struct rate *rate, uint64_t time)
{
	return rate->time ? rate->cost * time / rate->time : 0;
}

static inline void bandwidth_count(struct bandwidth *bandwidth, uint32_t cost)
{
	bandwidth->current.cost += cost;
}

/* Called at the end of each ACK, with the time at which it would have come without host delays. */
static inline void bandwidth_update(struct bandwidth *bandwidth, uint64_t ack_time,
				    uint64_t interval)
{
	if (bandwidth->began_at) {
		bandwidth->current.time = ack_time - min_u64(bandwidth->began_at, ack_time);
		if (bandwidth->current.time < interval)
			return;
		bandwidth->last = bandwidth->current;
	}
	bandwidth->current = (struct rate){ 0 };
	bandwidth->began_at = ack_time;
}

/* Called after a pause, which says nothing about the network. */
static inline void bandwidth_restart(struct bandwidth *bandwidth)
{
	bandwidth->began_at = 0;
}

#endif

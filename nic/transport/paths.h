/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Multipath load balancing, after REPS (recycled entropy packet spraying). A path is a UDP source
 * port, which switches hash to a route. Packets are sent in flowlets: short bursts on one path.
 *
 * A flowlet that arrives without congestion puts its path into the reuse ring, so each path gets
 * traffic as fast as it delivers. When the ring is empty, paths are tried in round-robin order,
 * skipping those that recently lost packets.
 */
#ifndef BRAID_NIC_TRANSPORT_PATHS_H
#define BRAID_NIC_TRANSPORT_PATHS_H

#include "nic/transport/congestion.h"

#define REUSE_RING_SIZE 64

struct path {
	uint64_t avoid_until;
	uint32_t largest_acked; /* the largest packet number with frames delivered on this path */
	bool has_delivered;
	uint8_t backoff; /* consecutive losses, each of which doubles the time of avoidance */
};

struct paths {
	const struct rtt *rtt;
	uint8_t reuse[REUSE_RING_SIZE]; /* a FIFO ring of paths that have earned a flowlet */
	uint8_t reuse_head;
	uint8_t reuse_count;
	uint8_t cursor; /* the last path that was chosen by round robin */
	uint8_t flowlets; /* flowlets started since then */

	uint8_t current;
	bool flowlet_empty; /* nothing has been sent in the current flowlet */
	uint32_t flowlet_left; /* the cost that the current flowlet may still send */
	struct path state[BRAID_MAX_PATHS];
};

void paths_init(struct paths *paths, const struct rtt *rtt, uint64_t random);
/*
 * Chooses paths->current for a flowlet of this cost. If exploring is set, it sometimes passes over
 * the reuse ring to try another path.
 */
void paths_start_flowlet(struct paths *paths, uint32_t cost, bool exploring, uint64_t now);
/* Starts a flowlet on path 0, for a flow whose other paths a firewall blocks. */
void paths_start_flowlet_on_zero(struct paths *paths, uint32_t cost);
/* Empties the reuse ring and ends the flowlet, so that the next packet tries another path. */
void paths_flush(struct paths *paths);

/* Records that a flowlet on this path was delivered without congestion. */
void paths_reuse(struct paths *paths, unsigned int path);
void paths_delivered(struct paths *paths, unsigned int path, uint32_t pkt_num);
void paths_lost(struct paths *paths, unsigned int path, uint64_t now);

static inline void paths_consume(struct paths *paths, uint32_t cost)
{
	paths->flowlet_left -= (uint32_t)min_u64(cost, paths->flowlet_left);
	paths->flowlet_empty = false;
}

/* Returns whether the path lost packets again after being avoided, and other paths exist. */
static inline bool path_is_suspect(const struct paths *paths, unsigned int path)
{
	return paths->state[path].backoff > 1 && paths->rtt->link->paths > 1;
}

/*
 * Returns whether a later packet on this path has been acknowledged. A path delivers in order, so
 * that suggests that this packet is lost. A packet number that seems further ahead than any window
 * allows is an old one from before a wrap.
 */
static inline bool path_acked_later(const struct path *path, uint32_t pkt_num)
{
	return path->has_delivered && path->largest_acked - pkt_num - 1 < UINT16_MAX;
}

#endif

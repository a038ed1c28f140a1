/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Multipath load balancing, after REPS (recycled entropy packet spraying). A path is a UDP source
 * port, which switches hash to a route. Packets are sent in flowlets: short bursts on one path.
 *
 * A flowlet that arrives without congestion puts its path into the reuse ring, so each path gets
 * traffic as fast as it delivers. When the ring is empty, paths are tried in round-robin order:
 * only the prompt ones, if most are, and otherwise all but those that recently lost packets.
 *
 * Many paths and short flowlets pay only where there are queues to get around, and cost conntrack
 * entries and GSO batches. So the width of a flow follows the congestion that it meets.
 */
#ifndef BRAID_NIC_TRANSPORT_PATHS_H
#define BRAID_NIC_TRANSPORT_PATHS_H

#include "nic/transport/congestion.h"

#define REUSE_RING_SIZE 64
/* With two flowlets in a window, one is being sent while the other is acknowledged. */
#define MIN_PATH_WIDTH 2
#define MAX_PATH_WIDTH (2ULL * BRAID_MAX_PATHS)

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

	uint8_t width; /* into how many flowlets a window is cut, and so how many paths are wanted */
	bool has_narrowed;
	bool reorders; /* a packet has overtaken one on another path */
	uint8_t limit; /* how many working paths may be used */
	uint8_t last_good; /* the path that last delivered a packet */
	uint8_t probes; /* TLPs since an ACK last acknowledged a frame */
	uint8_t probed; /* how far those have searched */
	uint8_t cursor; /* the last path that was chosen by round robin */
	uint8_t flowlets; /* flowlets started since then */

	uint64_t prompt; /* a bitmap of the paths whose last flowlet met no congestion */
	uint8_t prompt_cursor; /* the last path that was chosen from those */

	uint8_t current;
	bool flowlet_empty; /* nothing has been sent in the current flowlet */
	uint32_t flowlet_left; /* the cost that the current flowlet may still send */
	struct path state[BRAID_MAX_PATHS];
};

void paths_init(struct paths *paths, const struct rtt *rtt);
/*
 * Chooses paths->current for a flowlet of this cost. Only bulk data sometimes tries another path than
 * those in the reuse ring, so that a lone message takes a good one.
 */
void paths_start_flowlet(struct paths *paths, uint32_t cost, bool is_bulk, uint64_t now);
/* Starts a flowlet for a TLP, which searches for a path that works. */
void paths_start_probe(struct paths *paths, uint32_t cost, uint64_t now);
/* The first path to answer a TLP is known to work both ways, and gets the next flowlet. */
void paths_probe_answered(struct paths *paths, unsigned int path);
/* Starts a flowlet on path 0, for a flow whose other paths a firewall blocks. */
void paths_start_flowlet_on_zero(struct paths *paths, uint32_t cost);

/* Records that a flowlet on this path was delivered without congestion. */
void paths_reuse(struct paths *paths, unsigned int path);
void paths_delivered(struct paths *paths, unsigned int path, uint32_t pkt_num);
void paths_lost(struct paths *paths, unsigned int path, uint64_t now);

static inline void paths_congested(struct paths *paths, unsigned int path)
{
	paths->prompt &= ~(1ULL << path);
}

static inline void paths_widen(struct paths *paths)
{
	paths->width = (uint8_t)min_u64(2ULL * paths->width, MAX_PATH_WIDTH);
}

static inline void paths_narrow_to(struct paths *paths, unsigned int width)
{
	paths->width = (uint8_t)max_u64(width, MIN_PATH_WIDTH);
	paths->has_narrowed = true;
}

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

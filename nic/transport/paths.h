/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Which path each packet takes. A path that delivers without congestion is used
 * again, so each gets traffic as fast as it can carry it. When none has, the
 * others are tried in turn, apart from those that lately lost packets.
 */
#ifndef BRAID_TRANSPORT_PATHS_H
#define BRAID_TRANSPORT_PATHS_H

#include "nic/transport/congestion.h"

#define PROVEN_PATHS 64

struct path {
	uint64_t avoid_until;
	uint32_t arrived_serial; /* the newest packet with frames that it has delivered */
	bool has_delivered;
	uint8_t strikes; /* losses, each after its time out, with no delivery between */
};

struct paths {
	const struct rtt *rtt;
	uint8_t proven[PROVEN_PATHS]; /* a ring */
	uint8_t first_proven;
	uint8_t proven_count;
	uint8_t cursor; /* the last that was tried in turn */
	uint8_t runs; /* since then */

	uint8_t current;
	bool unused; /* so far, in this run */
	uint32_t run_left; /* what may still be sent on it */
	struct path all[BRAID_MAX_PATHS];
};

void paths_init(struct paths *paths, const struct rtt *rtt, uint64_t random);
/* Chooses the current path, for packets that cost this much together. */
void paths_start_run(struct paths *paths, uint32_t cost, bool exploring, uint64_t now);
/* Silence: what was proven is in doubt, and the next packet should try something else. */
void paths_doubt(struct paths *paths);

/* A run on this path was delivered without congestion. */
void paths_recycle(struct paths *paths, unsigned int path);
void paths_delivered(struct paths *paths, unsigned int path, uint32_t serial);
void paths_lost(struct paths *paths, unsigned int path, uint64_t now);

static inline void paths_spend(struct paths *paths, uint32_t cost)
{
	paths->run_left -= (uint32_t)min_u64(cost, paths->run_left);
	paths->unused = false;
}

/* It has failed again after a time out, and the flow has others. */
static inline bool path_on_trial(const struct paths *paths, unsigned int path)
{
	return paths->all[path].strikes > 1 && paths->rtt->link->paths > 1;
}

/*
 * A path delivers in order, so a later packet's arrival suggests that this one is
 * lost. One that seems later by more than a flight was earlier, before the wrap.
 */
static inline bool path_overtook(const struct path *path, uint32_t serial)
{
	return path->has_delivered && path->arrived_serial - serial - 1 < UINT16_MAX;
}

#endif

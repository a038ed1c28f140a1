// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/paths.h"

/* A busy flow picks a path by round robin once in this many flowlets, to find recovered paths. */
#define EXPLORE_INTERVAL 128

/* A path that loses a packet is avoided for this many RTTs, doubled for each consecutive loss. */
#define AVOID_RTTS 16
#define MAX_AVOID_TIME (250 * MSEC)
#define MAX_BACKOFF 16

void paths_init(struct paths *paths, const struct rtt *rtt, uint64_t random)
{
	*paths = (struct paths){ .rtt = rtt, .cursor = (uint8_t)(random % rtt->link->paths) };
	/*
	 * The first flowlet takes path 0, the only path that opens a stateful firewall to replies.
	 */
	paths_reuse(paths, 0);
}

/* Returns the next path that is not being avoided, or else the one whose avoidance ends first. */
static uint8_t next_round_robin(struct paths *paths, uint64_t now)
{
	unsigned int count = paths->rtt->link->paths, best = (paths->cursor + 1) % count;

	for (unsigned int i = 2; i <= count && paths->state[best].avoid_until > now; i++) {
		unsigned int path = (paths->cursor + i) % count;

		if (paths->state[path].avoid_until < paths->state[best].avoid_until)
			best = path;
	}
	paths->cursor = (uint8_t)best;
	paths->flowlets = 0;
	return paths->cursor;
}

static uint8_t pop_reusable(struct paths *paths)
{
	paths->reuse_count--;
	return paths->reuse[paths->reuse_head++ % REUSE_RING_SIZE];
}

void paths_start_flowlet(struct paths *paths, uint32_t cost, bool exploring, uint64_t now)
{
	paths->flowlet_left = cost;
	paths->flowlet_empty = true;
	if (!exploring || ++paths->flowlets < EXPLORE_INTERVAL) {
		while (paths->reuse_count) {
			paths->current = pop_reusable(paths);
			if (paths->state[paths->current].avoid_until <= now)
				return;
		}
	}
	paths->current = next_round_robin(paths, now);
}

void paths_start_flowlet_on_zero(struct paths *paths, uint32_t cost)
{
	paths->flowlet_left = cost;
	paths->flowlet_empty = true;
	paths->current = 0;
}

void paths_flush(struct paths *paths)
{
	paths->reuse_count = 0;
	paths->flowlet_left = 0;
}

void paths_reuse(struct paths *paths, unsigned int path)
{
	if (paths->reuse_count == REUSE_RING_SIZE)
		pop_reusable(paths);
	paths->reuse[(paths->reuse_head + paths->reuse_count++) % REUSE_RING_SIZE] = (uint8_t)path;
}

void paths_delivered(struct paths *paths, unsigned int path, uint32_t pkt_num)
{
	struct path *state = &paths->state[path];

	if (!path_acked_later(state, pkt_num))
		state->largest_acked = pkt_num;
	state->has_delivered = true;
	state->backoff = 0;
}

void paths_lost(struct paths *paths, unsigned int path, uint64_t now)
{
	struct path *state = &paths->state[path];
	uint64_t time = AVOID_RTTS * rtt_at_least_fabric(paths->rtt, paths->rtt->srtt);

	if (path == paths->current)
		paths->flowlet_left = 0;
	/* Packets that were lost together count as one loss. */
	if (state->backoff && state->avoid_until > now)
		return;
	state->avoid_until = now + min_u64(time << state->backoff, MAX_AVOID_TIME);
	state->backoff += state->backoff < MAX_BACKOFF;
}

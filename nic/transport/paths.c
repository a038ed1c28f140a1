// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/paths.h"

/* A busy flow tries a path in turn at least this often, to find one that has healed. */
#define EXPLORING_RUNS 128

/* A path that loses a packet is left alone for this long, doubled for each strike. */
#define LOST_ROUND_TRIPS 16
#define LONGEST_TIME_OUT (250 * MSEC)
#define MOST_STRIKES 16

void paths_init(struct paths *paths, const struct rtt *rtt, uint64_t random)
{
	*paths = (struct paths){ .rtt = rtt, .cursor = (uint8_t)(random % rtt->link->paths) };
}

/* If all are to be avoided, the one whose time is nearest. */
static uint8_t take_in_turn(struct paths *paths, uint64_t now)
{
	unsigned int count = paths->rtt->link->paths, best = (paths->cursor + 1) % count;

	for (unsigned int i = 2; i <= count && paths->all[best].avoid_until > now; i++) {
		unsigned int path = (paths->cursor + i) % count;

		if (paths->all[path].avoid_until < paths->all[best].avoid_until)
			best = path;
	}
	paths->cursor = (uint8_t)best;
	paths->runs = 0;
	return paths->cursor;
}

static uint8_t take_proven(struct paths *paths)
{
	paths->proven_count--;
	return paths->proven[paths->first_proven++ % PROVEN_PATHS];
}

void paths_start_run(struct paths *paths, uint32_t cost, bool exploring, uint64_t now)
{
	paths->run_left = cost;
	paths->unused = true;
	if (!exploring || ++paths->runs < EXPLORING_RUNS) {
		while (paths->proven_count) {
			paths->current = take_proven(paths);
			if (paths->all[paths->current].avoid_until <= now)
				return;
		}
	}
	paths->current = take_in_turn(paths, now);
}

void paths_doubt(struct paths *paths)
{
	paths->proven_count = 0;
	paths->run_left = 0;
}

void paths_recycle(struct paths *paths, unsigned int path)
{
	if (paths->proven_count == PROVEN_PATHS)
		take_proven(paths);
	paths->proven[(paths->first_proven + paths->proven_count++) % PROVEN_PATHS] = (uint8_t)path;
}

void paths_delivered(struct paths *paths, unsigned int path, uint32_t serial)
{
	struct path *state = &paths->all[path];

	if (!path_overtook(state, serial))
		state->arrived_serial = serial;
	state->has_delivered = true;
	state->strikes = 0;
}

void paths_lost(struct paths *paths, unsigned int path, uint64_t now)
{
	struct path *state = &paths->all[path];
	uint64_t time = LOST_ROUND_TRIPS * rtt_at_least_far(paths->rtt, paths->rtt->smoothed);

	if (path == paths->current)
		paths->run_left = 0;
	/* Packets that were lost together are one strike. */
	if (state->strikes && state->avoid_until > now)
		return;
	state->avoid_until = now + min_u64(time << state->strikes, LONGEST_TIME_OUT);
	state->strikes += state->strikes < MOST_STRIKES;
}

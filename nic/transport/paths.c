// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/paths.h"

/* A busy flow tries a path in turn at least this often, to find one that has healed. */
#define EXPLORING_RUNS 32

/* Times out, in round trips. That for loss doubles with each strike. */
#define CONGESTED_ROUND_TRIPS 2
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

static void avoid(struct paths *paths, unsigned int path, uint64_t round_trips, uint64_t now)
{
	uint64_t time = round_trips * rtt_levelled(paths->rtt, paths->rtt->smoothed);
	struct path *state = &paths->all[path];

	state->avoid_until = max_u64(state->avoid_until, now + min_u64(time, LONGEST_TIME_OUT));
}

void paths_congested(struct paths *paths, unsigned int path, uint64_t now)
{
	avoid(paths, path, CONGESTED_ROUND_TRIPS, now);
}

void paths_lost(struct paths *paths, unsigned int path, uint64_t now)
{
	struct path *state = &paths->all[path];

	if (path == paths->current)
		paths->run_left = 0;
	/* Packets that were lost together are one strike. */
	if (state->strikes && state->avoid_until > now)
		return;
	/* Or its serial could grow old enough to wrap. */
	if (state->strikes)
		state->has_delivered = false;
	avoid(paths, path, (uint64_t)LOST_ROUND_TRIPS << state->strikes, now);
	state->strikes += state->strikes < MOST_STRIKES;
}

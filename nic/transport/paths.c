// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/paths.h"

/* A busy flow picks a path by round robin once in this many flowlets, to find recovered paths. */
#define EXPLORE_INTERVAL 128

/* A path that loses a packet is avoided for this many RTTs, doubled for each consecutive loss. */
#define AVOID_RTTS 16
#define MAX_AVOID_TIME (250 * MSEC)
#define MAX_BACKOFF 16

void paths_init(struct paths *paths, const struct rtt *rtt)
{
	*paths = (struct paths){ .rtt = rtt, .width = MAX_PATH_WIDTH, .limit = BRAID_MAX_PATHS };
	/*
	 * The first flowlet takes path 0, the only path that opens a stateful firewall to replies.
	 */
	paths_reuse(paths, 0);
}

/*
 * A flow uses the lowest-numbered paths, so that it keeps to the same few. Returns how many those
 * are, when each suspect path has been replaced by a further one.
 */
static unsigned int paths_in_use(const struct paths *paths)
{
	unsigned int wanted = min_u64(paths->width, paths->limit), count = 0;

	do
		wanted -= !path_is_suspect(paths, count++);
	while (wanted && count < paths->rtt->link->paths);
	return count;
}

/*
 * Returns the path after `last`, of the first `count`, that is not being avoided, or else the one
 * whose avoidance ends first.
 */
static uint8_t next_path(const struct paths *paths, unsigned int last, unsigned int count,
			 uint64_t now)
{
	unsigned int best = last + 1 < count ? last + 1 : 0, first = best;

	for (unsigned int i = 1; i < count && paths->state[best].avoid_until > now; i++) {
		unsigned int path = (first + i) % count;

		if (paths->state[path].avoid_until < paths->state[best].avoid_until)
			best = path;
	}
	return (uint8_t)best;
}

static uint8_t pop_reusable(struct paths *paths)
{
	paths->reuse_count--;
	return paths->reuse[paths->reuse_head++ % REUSE_RING_SIZE];
}

/*
 * A window that grows has more flowlets than were earned, and those go round the prompt paths.
 * Returns false if too few are prompt, since crowding onto those would congest them too.
 */
static bool take_prompt_path(struct paths *paths)
{
	unsigned int count = paths_in_use(paths);
	uint64_t prompt = paths->prompt & ((2ULL << (count - 1)) - 1);
	uint64_t later = prompt & ~1ULL << paths->prompt_cursor;

	if (8 * (unsigned int)__builtin_popcountll(prompt) < 5 * count)
		return false;
	paths->current = paths->prompt_cursor = (uint8_t)__builtin_ctzll(later ?: prompt);
	return true;
}

/*
 * Returns false if no path has earned a flowlet. Bulk data leaves the paths that the flow no longer
 * wants, while a lone message stays on whichever works.
 */
static bool take_reusable_path(struct paths *paths, bool is_bulk, uint64_t now)
{
	unsigned int count = is_bulk ? paths_in_use(paths) : BRAID_MAX_PATHS;

	while (paths->reuse_count) {
		paths->current = pop_reusable(paths);
		if (paths->current < count && paths->state[paths->current].avoid_until <= now)
			return true;
	}
	return false;
}

static void reset_flowlet(struct paths *paths, uint32_t cost)
{
	paths->flowlet_left = cost;
	paths->flowlet_empty = true;
}

void paths_start_flowlet(struct paths *paths, uint32_t cost, bool is_bulk, uint64_t now)
{
	bool explores = is_bulk && ++paths->flowlets >= EXPLORE_INTERVAL;

	reset_flowlet(paths, cost);
	if (!explores && (take_reusable_path(paths, is_bulk, now) || take_prompt_path(paths)))
		return;
	paths->cursor = next_path(paths, paths->cursor, paths_in_use(paths), now);
	paths->current = paths->state[paths->cursor].avoid_until <= now ? paths->cursor :
									  paths->last_good;
	paths->flowlets = 0;
}

/*
 * TLPs may try every path in turn, since the flow must survive as long as one works. Every fourth
 * takes the path that last worked, in case the silence is only the peer's.
 */
void paths_start_probe(struct paths *paths, uint32_t cost, uint64_t now)
{
	paths->reuse_count = 0;
	reset_flowlet(paths, cost);
	if (++paths->probes % 4 == 2) {
		paths->current = paths->last_good;
		return;
	}
	paths->probed = next_path(paths, paths->probed, paths->rtt->link->paths, now);
	if (paths->probed == paths->current)
		paths->probed = next_path(paths, paths->probed, paths->rtt->link->paths, now);
	paths->current = paths->probed;
}

void paths_probe_answered(struct paths *paths, unsigned int path)
{
	if (paths->reuse_count)
		return;
	paths->last_good = (uint8_t)path;
	paths->state[path].avoid_until = 0;
	paths_reuse(paths, path);
}

void paths_start_flowlet_on_zero(struct paths *paths, uint32_t cost)
{
	reset_flowlet(paths, cost);
	paths->current = 0;
}

void paths_reuse(struct paths *paths, unsigned int path)
{
	paths->prompt |= 1ULL << path;
	if (paths->reuse_count == REUSE_RING_SIZE)
		pop_reusable(paths);
	paths->reuse[(paths->reuse_head + paths->reuse_count++) % REUSE_RING_SIZE] = (uint8_t)path;
}

void paths_delivered(struct paths *paths, unsigned int path, uint32_t pkt_num)
{
	struct path *state = &paths->state[path];

	if (!path_acked_later(state, pkt_num))
		state->largest_acked = pkt_num;
	paths->last_good = (uint8_t)path;
	state->has_delivered = true;
	state->backoff = 0;
}

void paths_lost(struct paths *paths, unsigned int path, uint64_t now)
{
	struct path *state = &paths->state[path];
	uint64_t time = AVOID_RTTS * max_u64(paths->rtt->srtt, MIN_THRESHOLD_RTT);

	paths_congested(paths, path);
	if (path == paths->current)
		paths->flowlet_left = 0;
	/* Packets that were lost together count as one loss. */
	if (state->backoff && state->avoid_until > now)
		return;
	state->avoid_until = now + min_u64(time << state->backoff, MAX_AVOID_TIME);
	state->backoff += state->backoff < MAX_BACKOFF;
}

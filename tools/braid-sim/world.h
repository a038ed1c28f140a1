/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What all parts of a simulation share: virtual time, chance, and the first failure. */
#ifndef BRAID_SIM_WORLD_H
#define BRAID_SIM_WORLD_H

#include "lib/error.h"
#include "lib/timer.h"

/* The simulator counts picoseconds, in which a byte's time on a link is a whole number. */
#define PS_PER_NS 1000ULL
#define PS_PER_US (USEC * PS_PER_NS)
#define PS_PER_MS (MSEC * PS_PER_NS)

struct world {
	uint64_t now;
	struct timers timers;
	uint64_t random;
	bool failed;
	struct braid_error error;
};

/* Ends the run, unless an earlier failure has. */
#define world_fail(world, ...)                                       \
	do {                                                         \
		if (!(world)->failed)                                \
			braid_fail(&(world)->error, 0, __VA_ARGS__); \
		(world)->failed = true;                              \
	} while (0)

/* a * b / c, with no overflow on the way. */
static inline uint64_t multiply_divide(uint64_t a, uint64_t b, uint64_t c)
{
	return (uint64_t)((unsigned __int128)a * b / c);
}

static inline uint64_t world_random_below(struct world *world, uint64_t bound)
{
	return seeded_random(&world->random) % bound;
}

/* Moves time on to the next event, and runs all that is due. False if there is none. */
bool world_step(struct world *world);

/* These end the program if memory is short: half a simulation is of no use. */
void *must_have(void *memory);
void *allocate(size_t count, size_t size);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The discrete-event loop that all parts of a simulation share: virtual time, timers, the random
 * stream and the first error.
 */
#ifndef BRAID_SIM_EVENT_LOOP_H
#define BRAID_SIM_EVENT_LOOP_H

#include "util/error.h"
#include "util/timer.h"

/* The simulator counts picoseconds, in which a byte's time on a link is a whole number. */
#define PS_PER_NS 1000ULL
#define PS_PER_US (USEC * PS_PER_NS)
#define PS_PER_MS (MSEC * PS_PER_NS)

struct event_loop {
	uint64_t now;
	struct timers timers;
	uint64_t random;
	bool failed;
	struct braid_error error;
};

/* Ends the run with this error, unless an earlier error has ended it. */
#define event_loop_fail(loop, ...)                                  \
	do {                                                        \
		if (!(loop)->failed)                                \
			braid_fail(&(loop)->error, 0, __VA_ARGS__); \
		(loop)->failed = true;                              \
	} while (0)

/* Returns a * b / c, without overflow in the product. */
static inline uint64_t multiply_divide(uint64_t a, uint64_t b, uint64_t c)
{
	return (uint64_t)((unsigned __int128)a * b / c);
}

static inline uint64_t event_loop_random_below(struct event_loop *loop, uint64_t bound)
{
	return seeded_random(&loop->random) % bound;
}

/*
 * Advances time to the next timer, and fires all that are due. Returns false if no timer is
 * pending.
 */
bool event_loop_step(struct event_loop *loop);

/* These exit if memory is short, because a simulation cannot go on without part of its state. */
void *must_have(void *memory);
void *allocate(size_t count, size_t size);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Measures how long a wait has lasted, leaving out time in which the process was stopped. */
#ifndef BRAID_PROVIDER_MPI_STOPWATCH_H
#define BRAID_PROVIDER_MPI_STOPWATCH_H

#include "util/base.h"
#include "util/system.h"

/* Wait loops read the stopwatch far more often than this, so a longer gap means a pause. */
#define STOPWATCH_MAX_STEP (250 * MSEC)

/* Initialise this to zero. The first read starts it. */
struct stopwatch {
	uint64_t last, elapsed;
};

static inline uint64_t stopwatch_read(struct stopwatch *stopwatch)
{
	uint64_t now = braid_now();

	if (stopwatch->last)
		stopwatch->elapsed += min_u64(now - stopwatch->last, STOPWATCH_MAX_STEP);
	stopwatch->last = now;
	return stopwatch->elapsed;
}

#endif

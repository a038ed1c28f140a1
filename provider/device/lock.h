/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_DEVICE_LOCK_H
#define BRAID_DEVICE_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* A lock that knows its owner, as lock_unless_stuck() needs. */
#define OWNED_LOCK PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP

/* A child needs its parent's state whole, so fork() outwaits any slow holder. */
#define FORK_PATIENCE_SECONDS 60

/*
 * For fork() and exit(), which a signal handler may call while its own thread
 * holds the lock. That is seen at once, unless the signal came as the lock was
 * being taken; the deadline is for then. Returns whether it has the lock.
 */
static inline bool lock_unless_stuck(pthread_mutex_t *lock, time_t seconds)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += seconds;
	return !pthread_mutex_timedlock(lock, &deadline);
}

#endif

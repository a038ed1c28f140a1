/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_DEVICE_LOCK_H
#define BRAID_DEVICE_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/*
 * For fork() and exit(), which a signal handler may call while its own thread
 * holds the lock. Gives up after a second, and returns whether it has the lock.
 */
static inline bool lock_unless_stuck(pthread_mutex_t *lock)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	return !pthread_mutex_timedlock(lock, &deadline);
}

#endif

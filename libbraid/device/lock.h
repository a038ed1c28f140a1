/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Helpers for mutexes that must also work in fork() and exit() handlers, and a lock assertion. */
#ifndef BRAID_LIBBRAID_DEVICE_LOCK_H
#define BRAID_LIBBRAID_DEVICE_LOCK_H

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* An error-checking mutex detects relocking by its owner, which lock_unless_stuck() relies on. */
#define OWNED_LOCK PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP

/* Asserts that a mutex is held. Only sanitized builds check, so it costs users nothing. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define assert_locked(lock) assert(pthread_mutex_trylock(lock) == EBUSY)
#else
#define assert_locked(lock) ((void)(lock))
#endif

/* A child needs a consistent copy of its parent's state, so fork() waits long for a slow holder. */
#define FORK_LOCK_TIMEOUT_SECONDS 60

/*
 * Takes a lock on behalf of fork() or exit(), and returns whether it succeeded. A signal handler
 * may call either while its own thread holds the lock. An error-checking mutex reports that at
 * once, unless the signal arrived in the middle of locking; the timeout covers that case.
 */
static inline bool lock_unless_stuck(pthread_mutex_t *lock, time_t seconds)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += seconds;
	return !pthread_mutex_timedlock(lock, &deadline);
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The lock that serialises all calls on one domain.
 *
 * If several threads may call at once, the lock is a mutex. If the application serialises its own
 * calls, taking the lock costs one plain store and one load. Braid's background threads (async
 * progress, inspection) and exit() must still be able to use such a domain, so they quiesce it:
 * they wait until the application's thread is outside, and keep that thread out until they resume.
 *
 * Quiescing is Dekker's algorithm with an asymmetric fence. The application stores app_inside and
 * then loads quiesce_requests. The other thread stores quiesce_requests, has membarrier(2) run a
 * fence in every thread, and then loads app_inside. So at least one of the two sees the other.
 */
#ifndef BRAID_LIBBRAID_RUNTIME_DOMAIN_LOCK_H
#define BRAID_LIBBRAID_RUNTIME_DOMAIN_LOCK_H

#include <pthread.h>

#include "util/base.h"

/*
 * Only AddressSanitizer builds track the lock's holder, for assertions. ThreadSanitizer finds a
 * missing lock by itself, and an assertion would end the program before the race was reported.
 */
#ifdef __SANITIZE_ADDRESS__
#define DOMAIN_LOCK_TRACKS_HOLDER true
#else
#define DOMAIN_LOCK_TRACKS_HOLDER false
#endif

struct domain_lock {
	bool thread_safe; /* whether the application's threads take the mutex */
	bool app_inside; /* atomic; if not thread_safe, whether the application holds the lock */
	uint32_t quiesce_requests; /* atomic; threads that wait to quiesce, or have quiesced */
	pthread_mutex_t mutex;
	pthread_t holder; /* only with DOMAIN_LOCK_TRACKS_HOLDER */
};

/* The slow path of domain_lock_acquire(), which lets a quiescing thread go first. */
void domain_lock_yield(struct domain_lock *lock);

/* Returns whether domain_lock_quiesce() can work, which needs membarrier(2) without the mutex. */
bool domain_lock_can_quiesce(const struct domain_lock *lock);
/* Does ahead of time the slow part of a first domain_lock_quiesce(), which would stall callers. */
void domain_lock_prepare_quiesce(void);
/*
 * Takes the lock on a thread that the application does not serialise. Returns 0, -ETIMEDOUT if
 * the holder keeps the lock for a second, or -ENOSYS if membarrier(2) is not available.
 */
int domain_lock_quiesce(struct domain_lock *lock);
void domain_lock_resume(struct domain_lock *lock);
/* Explains an error of domain_lock_quiesce() to the user. */
const char *domain_lock_strerror(int err);

static inline void domain_lock_set_held(struct domain_lock *lock, bool held)
{
	if (DOMAIN_LOCK_TRACKS_HOLDER)
		lock->holder = held ? pthread_self() : 0;
}

static inline void domain_lock_acquire(struct domain_lock *lock)
{
	if (!lock->thread_safe)
		__atomic_store_n(&lock->app_inside, true, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (unlikely(__atomic_load_n(&lock->quiesce_requests, __ATOMIC_ACQUIRE)))
		domain_lock_yield(lock);
	/* thread_safe is read again, because exit() sets it while the domain is quiesced. */
	if (lock->thread_safe)
		pthread_mutex_lock(&lock->mutex);
	domain_lock_set_held(lock, true);
}

static inline void domain_lock_release(struct domain_lock *lock)
{
	domain_lock_set_held(lock, false);
	if (lock->thread_safe)
		pthread_mutex_unlock(&lock->mutex);
	else
		__atomic_store_n(&lock->app_inside, false, __ATOMIC_RELEASE);
}

#endif

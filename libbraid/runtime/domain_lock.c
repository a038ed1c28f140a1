// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/domain_lock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libbraid/device/lock.h"
#include "util/system.h"

#define QUIESCE_TIMEOUT_SECONDS 1
#define QUIESCE_POLL_INTERVAL (100 * USEC)

void domain_lock_yield(struct domain_lock *lock)
{
	/* A polling thread retakes the mutex at once, and would starve the quiescing thread. */
	if (lock->thread_safe) {
		sched_yield();
		return;
	}
	/* The quiescing thread holds the mutex until it resumes the domain. */
	__atomic_store_n(&lock->app_inside, false, __ATOMIC_RELEASE);
	pthread_mutex_lock(&lock->mutex);
	__atomic_store_n(&lock->app_inside, true, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&lock->mutex);
}

bool domain_lock_can_quiesce(const struct domain_lock *lock)
{
	long commands = lock->thread_safe ? 0 : syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);

	return lock->thread_safe || (commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

void domain_lock_prepare_quiesce(void)
{
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}

static bool fence_all_threads(void)
{
	domain_lock_prepare_quiesce();
	return !syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
}

static int wait_until_app_leaves(const struct domain_lock *lock)
{
	uint64_t deadline = braid_now() + QUIESCE_TIMEOUT_SECONDS * SEC;

	if (!fence_all_threads())
		return -ENOSYS;
	while (__atomic_load_n(&lock->app_inside, __ATOMIC_ACQUIRE)) {
		if (braid_now() > deadline)
			return -ETIMEDOUT;
		braid_poll_until(NULL, 0, braid_now() + QUIESCE_POLL_INTERVAL);
	}
	return 0;
}

int domain_lock_quiesce(struct domain_lock *lock)
{
	bool locked;
	int err = -ETIMEDOUT;

	__atomic_fetch_add(&lock->quiesce_requests, 1, __ATOMIC_RELAXED);
	locked = lock_unless_stuck(&lock->mutex, QUIESCE_TIMEOUT_SECONDS);
	if (locked)
		err = lock->thread_safe ? 0 : wait_until_app_leaves(lock);
	if (!err) {
		domain_lock_set_held(lock, true);
		return 0;
	}
	__atomic_fetch_sub(&lock->quiesce_requests, 1, __ATOMIC_RELEASE);
	if (locked)
		pthread_mutex_unlock(&lock->mutex);
	return err;
}

void domain_lock_resume(struct domain_lock *lock)
{
	domain_lock_set_held(lock, false);
	__atomic_fetch_sub(&lock->quiesce_requests, 1, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&lock->mutex);
}

const char *domain_lock_strerror(int err)
{
	if (err == -ETIMEDOUT)
		return "a call into the provider has not returned for a second";
	return "the kernel refuses membarrier(2), without which no other thread can use it safely";
}

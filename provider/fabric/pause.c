// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Lets another thread look at a domain whose owner takes no lock. The owner only stores
 * inside and then loads wanted. The other thread stores wanted, has the kernel put a fence
 * into every thread, and then loads inside. So one of the two always sees the other.
 */
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/system.h"
#include "provider/fabric/objects.h"

#define PATIENCE_S 1
#define POLL (100 * USEC)

#define STUCK "a call into the provider has not returned for a second"
#define NO_FENCE "the kernel refuses membarrier(2), without which it cannot be read safely"

void braid_fi_give_way(struct braid_fi_domain *domain)
{
	/* Threads that poll take the lock again at once, so it would seldom be found free. */
	if (domain->shared) {
		sched_yield();
		return;
	}
	__atomic_store_n(&domain->inside, false, __ATOMIC_RELEASE);
	pthread_mutex_lock(&domain->lock);
	__atomic_store_n(&domain->inside, true, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&domain->lock);
}

static bool fence_all_threads(void)
{
	return !syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) &&
	       !syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
}

static const char *await_owner(struct braid_fi_domain *domain)
{
	uint64_t deadline = braid_now() + PATIENCE_S * SEC;

	if (!fence_all_threads())
		return NO_FENCE;
	while (__atomic_load_n(&domain->inside, __ATOMIC_ACQUIRE)) {
		if (braid_now() > deadline)
			return STUCK;
		braid_poll_until(NULL, 0, braid_now() + POLL);
	}
	return NULL;
}

const char *braid_fi_pause(struct braid_fi_domain *domain)
{
	struct timespec deadline;
	const char *obstacle;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += PATIENCE_S;
	__atomic_store_n(&domain->wanted, true, __ATOMIC_RELAXED);
	if (pthread_mutex_timedlock(&domain->lock, &deadline)) {
		__atomic_store_n(&domain->wanted, false, __ATOMIC_RELEASE);
		return STUCK;
	}
	obstacle = domain->shared ? NULL : await_owner(domain);
	if (obstacle)
		braid_fi_resume(domain);
	return obstacle;
}

void braid_fi_resume(struct braid_fi_domain *domain)
{
	__atomic_store_n(&domain->wanted, false, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&domain->lock);
}

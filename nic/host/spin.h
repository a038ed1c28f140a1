/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The busy-polling policy: when a thread with no work should poll again, yield or sleep. */
#ifndef BRAID_NIC_HOST_SPIN_H
#define BRAID_NIC_HOST_SPIN_H

#include <sched.h>

#include "util/base.h"
#include "util/system.h"

/*
 * A server polls for this long after its last work, because more often follows at once. That saves
 * the server a wake-up, and saves a guest its doorbell writes.
 */
#define SPIN_BEFORE_SLEEP (200 * USEC)
/* An application's thread cannot be put to sleep, so it yields after polling idly for this long. */
#define SPIN_BEFORE_YIELD (50 * USEC)

/*
 * A yield that takes this long shows that the CPU is oversubscribed. A guest that spins on the same
 * CPU keeps it for a whole time slice when we yield, but is preempted at once when we wake from
 * sleep. So after a slow yield, the thread sleeps instead of polling for SPIN_BACKOFF.
 */
#define SPIN_SLOW_YIELD (500 * USEC)
#define SPIN_BACKOFF (500 * MSEC)

/* A yield that takes this long has let another thread run. */
#define SPIN_SWITCHING_YIELD (2 * USEC)

struct spin {
	uint64_t busy_at; /* when the thread last had work */
	bool shares_cpu; /* spin_yield_if_idle() last let another thread run */
	uint64_t oversubscribed_until;
};

static inline bool spin_should_sleep(const struct spin *spin, uint64_t now)
{
	return now > spin->busy_at + SPIN_BEFORE_SLEEP || now < spin->oversubscribed_until;
}

/* Yields the CPU, and returns how long that took since `now`. */
static inline uint64_t spin_timed_yield(uint64_t now)
{
	sched_yield();
	return braid_now() - now;
}

/*
 * For an application's thread that has nothing to do: yields once in each SPIN_BEFORE_YIELD, or every
 * time while other threads want the CPU. Open MPI spins in a blocking send without yielding, even
 * when it knows that it should. Returns the time afterwards.
 */
static inline uint64_t spin_yield_if_idle(struct spin *spin, uint64_t now)
{
	uint64_t taken;

	if (!spin->shares_cpu && now <= spin->busy_at + SPIN_BEFORE_YIELD)
		return now;
	taken = spin_timed_yield(now);
	spin->busy_at = now + taken;
	spin->shares_cpu = taken > SPIN_SWITCHING_YIELD;
	return spin->busy_at;
}

/* Yields the CPU, and times the yield to detect oversubscription. */
static inline void spin_yield(struct spin *spin)
{
	uint64_t now = braid_now(), taken = spin_timed_yield(now);

	if (taken > SPIN_SLOW_YIELD)
		spin->oversubscribed_until = now + taken + SPIN_BACKOFF;
}

#endif

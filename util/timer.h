/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Timers, kept in an intrusive pairing heap so that setting one never allocates. */
#ifndef BRAID_UTIL_TIMER_H
#define BRAID_UTIL_TIMER_H

#include "util/base.h"

struct timer {
	uint64_t due; /* NEVER while the timer is not pending */
	void (*fire)(struct timer *timer);
	struct timer *child;
	struct timer *sibling;
	struct timer **pprev; /* the pointer that points to this timer */
};

struct timers {
	struct timer *first;
};

static inline void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
	*timer = (struct timer){ .due = NEVER, .fire = fire };
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t due);

static inline void timer_cancel(struct timers *timers, struct timer *timer)
{
	timer_set(timers, timer, NEVER);
}

/*
 * Like the kernel's timer_reduce(): moves the timer only if the new time is earlier. A deadline
 * that keeps moving later then costs one comparison, and the owner works out what is really due
 * when the timer fires.
 */
static inline void timer_reduce(struct timers *timers, struct timer *timer, uint64_t due)
{
	if (due < timer->due)
		timer_set(timers, timer, due);
}

static inline uint64_t timers_next(const struct timers *timers)
{
	return timers->first ? timers->first->due : NEVER;
}

/*
 * Cancels and fires every timer that is due. A callback that sets its timer again must set it later
 * than now.
 */
void timers_run(struct timers *timers, uint64_t now);

#endif

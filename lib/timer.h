/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Timers in an intrusive pairing heap, so that setting one never allocates. */
#ifndef BRAID_LIB_TIMER_H
#define BRAID_LIB_TIMER_H

#include "lib/base.h"

struct timer {
	uint64_t due; /* NEVER while it is not set */
	void (*fire)(struct timer *timer);
	struct timer *child;
	struct timer *sibling;
	struct timer **link; /* what points to it */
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
 * Makes sure that the timer fires by this time. Deadlines that keep receding
 * then cost one comparison, and the owner works out what is due when it fires.
 */
static inline void timer_fire_by(struct timers *timers, struct timer *timer, uint64_t due)
{
	if (due < timer->due)
		timer_set(timers, timer, due);
}

static inline uint64_t timers_next(const struct timers *timers)
{
	return timers->first ? timers->first->due : NEVER;
}

/* Unsets and fires every timer that is due. One that is set again must be set later than now. */
void timers_run(struct timers *timers, uint64_t now);

#endif

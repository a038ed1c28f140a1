/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Decides when a thread that polls shared memory also runs its soft NIC, and when it yields the
 * CPU. Either costs a system call, which is as much as a whole local message.
 */
#ifndef BRAID_LIBBRAID_DEVICE_POLL_SCHEDULE_H
#define BRAID_LIBBRAID_DEVICE_POLL_SCHEDULE_H

#include "nic/host/spin.h"

/* For this long after network traffic, every idle poll runs the NIC. */
#define NIC_BUSY_TIME MSEC
/* After that, local traffic lets the NIC run only once in this period. */
#define NIC_POLL_PERIOD (20 * USEC)
/* After this long, the NIC is left to its own thread, which sleeps until a packet comes. */
#define NIC_IDLE_TIME (100 * MSEC)
/* With local traffic or an idle NIC, polls skip even the clock, except for one in this many. */
#define POLLS_PER_CHECK 32
/* The same, while other threads want this CPU. */
#define SHARED_CPU_POLLS_PER_CHECK 4
/* Polls that are further apart than this have had work, or a yield, between them. */
#define SPINNING_POLL_TIME 500

struct poll_schedule {
	bool saw_network; /* the caller sets this when it posts or receives through the NIC */
	bool saw_local;
	bool found_local; /* in the previous poll */
	bool nic_is_idle; /* at the latest check */
	uint32_t polls; /* since the latest check */
	uint64_t checked_at, network_at, local_at, nic_polled_at;
	struct spin spin;
};

static inline uint64_t poll_schedule_yield(struct poll_schedule *schedule, uint64_t now)
{
	if (schedule->local_at != now &&
	    now - schedule->checked_at <= (uint64_t)schedule->polls * SPINNING_POLL_TIME)
		return spin_yield_if_idle(&schedule->spin, now);
	schedule->spin.busy_at = now;
	return now;
}

static inline bool poll_schedule_check(struct poll_schedule *schedule)
{
	uint64_t now = braid_now();
	bool due;

	schedule->local_at = schedule->saw_local ? now : schedule->local_at;
	schedule->network_at = schedule->saw_network ? now : schedule->network_at;
	schedule->saw_local = schedule->saw_network = false;
	schedule->nic_is_idle = now - schedule->network_at >= NIC_IDLE_TIME;
	due = !schedule->nic_is_idle &&
	      (now - schedule->network_at < NIC_BUSY_TIME ||
	       now - min_u64(schedule->local_at, schedule->nic_polled_at) > NIC_POLL_PERIOD);
	if (due)
		schedule->nic_polled_at = now;
	schedule->checked_at = poll_schedule_yield(schedule, now);
	schedule->polls = 0;
	return due;
}

/* Call this after each poll of shared memory. Returns whether to run the NIC now. */
static inline bool poll_schedule_nic_is_due(struct poll_schedule *schedule, bool found_local)
{
	/* MPI libraries poll once more before they handle what a poll has returned. */
	bool busy = found_local || schedule->found_local;
	uint32_t period = 1;

	schedule->found_local = found_local;
	schedule->saw_local |= found_local;
	if (busy || (schedule->nic_is_idle && !schedule->saw_network))
		period = schedule->spin.shares_cpu && !busy ? SHARED_CPU_POLLS_PER_CHECK :
							      POLLS_PER_CHECK;
	return ++schedule->polls >= period && poll_schedule_check(schedule);
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A wait set is an epoll descriptor for everything that can wake a thread that waits for a NIC: the
 * NIC's interrupt, a timer, and a signal from another thread.
 */
#ifndef BRAID_LIBBRAID_DEVICE_WAIT_SET_H
#define BRAID_LIBBRAID_DEVICE_WAIT_SET_H

#include "util/base.h"

struct wait_set {
	int fd; /* readable from the first event until wait_set_clear() */
	int timer_fd;
	int signal_fd;
	uint64_t due; /* when the timer expires, or NEVER */
};

/* Returns 0 or a negative errno. */
int wait_set_open(struct wait_set *set, int interrupt_fd);

/* This is async-signal-safe, and a call in a forked child does not affect the parent. */
void wait_set_close(struct wait_set *set);
/* Consumes all pending events. */
void wait_set_clear(struct wait_set *set);
/* Makes the set readable at that time, unless its timer is already due earlier. */
void wait_set_signal_by(struct wait_set *set, uint64_t due);
/* Makes the set readable now. Unlike the other calls, any thread may make this one at any time. */
void wait_set_signal(const struct wait_set *set);

#endif

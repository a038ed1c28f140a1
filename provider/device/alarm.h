/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* All that may end a sleep on a NIC, behind one descriptor: its interrupt, a timer and a bell. */
#ifndef BRAID_DEVICE_ALARM_H
#define BRAID_DEVICE_ALARM_H

#include "lib/base.h"

struct alarm {
	int fd; /* readable from when it goes off until it is silenced */
	int timer_fd;
	int bell_fd;
	uint64_t due; /* the timer's time, or NEVER */
};

/* These two return 0 or a negative errno. */
int alarm_open(struct alarm *alarm, int interrupt_fd);
/* Makes *either a descriptor that is readable whenever one of the two is. */
int descriptors_join(int first, int second, int *either);

/* Async-signal-safe, and a forked child's call does not affect its parent. */
void alarm_close(struct alarm *alarm);
void alarm_silence(struct alarm *alarm);
void alarm_ring_by(struct alarm *alarm, uint64_t due);
/* Unlike the others, it may be called by any thread at any time. */
void alarm_ring(const struct alarm *alarm);

#endif

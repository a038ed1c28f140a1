/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What carries messages between two ranks. measure.c is linked with one. Any failure is fatal. */
#ifndef BRAID_BENCHMARKS_CARRIER_H
#define BRAID_BENCHMARKS_CARRIER_H

#include <stddef.h>

#define CARRIER_MAX_WINDOW 64

/* Returns this process's rank. */
int carrier_open(void);
void carrier_close(void);

/* Each starts this many messages at once, all in one buffer, and waits for them. */
void carrier_send(const void *buffer, size_t length, int count);
void carrier_receive(void *buffer, size_t length, int count);

/* meeting.c, for carriers that have no launcher. The rank is $SPEED_RANK. */
int meeting_rank(void);
/* Swaps names with the other rank, through files in the current folder. */
void meeting_swap(const void *ours, void *theirs, size_t length);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The clock and the randomness that fuzz.mk puts in place of the C library's, so that runs repeat. */
#ifndef BRAID_FUZZ_SYSTEM_H
#define BRAID_FUZZ_SYSTEM_H

#include <stdint.h>
#include <sys/types.h>
#include <time.h>

extern uint64_t system_now;
/* Each reading of the clock advances it by this much. */
extern uint64_t system_tick;

void system_reset(void);

int fuzz_clock_gettime(clockid_t clock, struct timespec *time);
ssize_t fuzz_getrandom(void *buffer, size_t length, unsigned int flags);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Measures time without the pauses in which this process could not run, as when it is stopped
 * or its VM is paused. A background thread ticks regularly, and records each long gap.
 */
#ifndef BRAID_TESTS_HARNESS_PAUSES_H
#define BRAID_TESTS_HARNESS_PAUSES_H

#include <stdint.h>

/* Returns the time since `since`, which came from braid_now(), less the pauses in it. */
uint64_t running_time_since(uint64_t since);

#endif

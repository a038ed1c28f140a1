/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Assertions that operations towards an unreachable peer fail within FI_BRAID_TIMEOUT. */
#ifndef BRAID_TESTS_HARNESS_TIMEOUT_H
#define BRAID_TESTS_HARNESS_TIMEOUT_H

#include "tests/harness/endpoint.h"

/* Returns FI_BRAID_TIMEOUT in nanoseconds. The variable must be set. */
uint64_t peer_timeout(void);
/*
 * Asserts that at most the peer timeout plus two seconds have passed since `since`, a time from
 * braid_now(). Time in which the process was paused does not count.
 */
void assert_within_timeout(uint64_t since);
/* Asserts that the operation fails within that time and names the peer. Returns its error. */
int expect_lost(struct op *op, const struct name *peer, uint64_t since);

#endif

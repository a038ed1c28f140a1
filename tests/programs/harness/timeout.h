/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What is promised when a peer cannot be reached. */
#ifndef BRAID_TESTS_TIMEOUT_H
#define BRAID_TESTS_TIMEOUT_H

#include "tests/programs/harness/endpoint.h"

/* FI_BRAID_TIMEOUT, which must be set. */
uint64_t peer_timeout(void);
/* Requires that no more than that, and two seconds, have passed since this braid_now(). */
void require_prompt(uint64_t since);
/* Waits for the operation to fail so soon, naming the peer, and returns its error. */
int expect_lost(struct op *op, const struct name *peer, uint64_t since);

#endif

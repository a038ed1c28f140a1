/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Pseudo-random test data, which differs for each seed and does not repeat within a buffer. */
#ifndef BRAID_TESTS_HARNESS_PATTERN_H
#define BRAID_TESTS_HARNESS_PATTERN_H

#include "util/base.h"

void pattern_fill(void *buffer, size_t size, uint64_t seed);

/* Fails at the first wrong byte. The size may be less than the size that was filled. */
void pattern_require(const void *buffer, size_t size, uint64_t seed);

#endif

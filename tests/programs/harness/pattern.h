/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Seeded bytes, which differ from message to message and never repeat within one. */
#ifndef BRAID_TESTS_PATTERN_H
#define BRAID_TESTS_PATTERN_H

#include "lib/base.h"

void pattern_fill(void *buffer, size_t size, uint64_t seed);

/* Fails at the first wrong byte. A pattern's beginning is the same whatever its size. */
void pattern_require(const void *buffer, size_t size, uint64_t seed);

#endif

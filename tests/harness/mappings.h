/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finds the memory that this process shares with local peers. */
#ifndef BRAID_TESTS_HARNESS_MAPPINGS_H
#define BRAID_TESTS_HARNESS_MAPPINGS_H

#include "util/base.h"

/* Calls visit() with all the memory of each channel, and returns the number of channels. */
int for_each_shared_mapping(void (*visit)(uint8_t *start, size_t size));

#endif

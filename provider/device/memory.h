/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_DEVICE_MEMORY_H
#define BRAID_DEVICE_MEMORY_H

#include "lib/base.h"

/*
 * Whether the CPU may read the range, or write it, even if it cannot be pinned.
 * Raises no signal and changes no byte, but makes a system call and pages the range in.
 */
bool memory_usable(const void *start, size_t length, bool write);

/* Returns a descriptor for this process's map, or -1. */
int memory_map_open(void);
/*
 * Whether the range is in one anonymous mapping that allows this, and so is usable. It takes
 * the same short time for any length. False proves nothing, and is all that older kernels say.
 */
bool memory_is_plain(int map, const void *start, size_t length, bool write);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Checks that an application's buffer is accessible, so that a bad address is not a crash. */
#ifndef BRAID_LIBBRAID_DEVICE_MEMORY_H
#define BRAID_LIBBRAID_DEVICE_MEMORY_H

#include "util/base.h"

/*
 * Returns whether the CPU can read the range, or write it, even if the range cannot be pinned. It
 * raises no signal and changes no byte, but it makes a system call and faults the pages in.
 */
bool memory_usable(const void *start, size_t length, bool write);

/* Opens /proc/self/maps. Returns the descriptor, or -1. */
int memory_maps_open(void);
/*
 * A faster test, which takes constant time. Returns true if the range lies in one anonymous mapping
 * that allows the access. False proves nothing, and is always the result before Linux 6.11.
 */
bool memory_is_anonymous(int maps_fd, const void *start, size_t length, bool write);

#endif

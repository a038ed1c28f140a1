/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Measures the heap, for tests that bound the memory which the provider and soft NIC use. */
#ifndef BRAID_TESTS_HARNESS_HEAP_H
#define BRAID_TESTS_HARNESS_HEAP_H

#include <stddef.h>

/* Returns the bytes that the process has allocated with malloc() and not yet freed. */
size_t heap_in_use(void);

#endif

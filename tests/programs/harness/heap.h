/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef BRAID_TESTS_HEAP_H
#define BRAID_TESTS_HEAP_H

#include <stddef.h>

/* Bytes that the process has from malloc() now. */
size_t heap_in_use(void);

#endif

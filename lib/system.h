/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The real clock and real randomness, for the code that hosts a NIC. */
#ifndef BRAID_LIB_SYSTEM_H
#define BRAID_LIB_SYSTEM_H

#include <stdint.h>

uint64_t braid_now(void);

/* Fit for keys. The argument is unused; it lets this serve as the NIC's callback. */
uint64_t braid_random(void *unused);

#endif

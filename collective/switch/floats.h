/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The floating-point types that C lacks: float16, bfloat16, and OCP's E4M3 and E5M2. */
#ifndef BRAID_SWITCH_FLOATS_H
#define BRAID_SWITCH_FLOATS_H

#include "collective/plan.h"

/* Exact. */
float small_float_decode(enum coll_type type, uint16_t bits);
/*
 * Rounds to nearest, and ties to even. What is too large becomes infinite, or in E4M3, which
 * has no infinities, not a number. Every NaN becomes the positive quiet one.
 */
uint16_t small_float_encode(enum coll_type type, double value);

#endif

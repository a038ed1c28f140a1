/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Conversions for the floating-point types that C lacks: float16, bfloat16, and OCP FP8 (E4M3 and
 * E5M2).
 */
#ifndef BRAID_UTIL_SMALL_FLOAT_H
#define BRAID_UTIL_SMALL_FLOAT_H

#include "uapi/braid_datatype.h"
#include "util/base.h"

/* Decoding is exact. */
float small_float_decode(enum braid_datatype type, uint16_t bits);
/*
 * Rounds to nearest, with ties to even. Overflow gives infinity, or NaN in E4M3, which has no
 * infinities. Every NaN becomes the positive quiet NaN.
 */
uint16_t small_float_encode(enum braid_datatype type, double value);

#endif

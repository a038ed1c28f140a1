/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A keyed hash, for values that must reveal nothing of the secret or of each other. */
#ifndef BRAID_UTIL_SIPHASH_H
#define BRAID_UTIL_SIPHASH_H

#include <stdint.h>

/* Computes SipHash-2-4 of one word. */
uint64_t siphash(const uint64_t secret[2], uint64_t word);

#endif

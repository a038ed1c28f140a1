/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Divides a limited resource among tenants that do not trust each other. */
#ifndef BRAID_UTIL_QUOTA_H
#define BRAID_UTIL_QUOTA_H

#include "util/base.h"

#define BRAID_TENANTS 256

/* A quarter of the total is reserved and split evenly, so every tenant can always get this many. */
static inline uint32_t quota_guaranteed(uint32_t total)
{
	return total / 4 / BRAID_TENANTS;
}

/*
 * Whether a tenant that has `held` items may take another, when all tenants together have `used`.
 * Beyond its guaranteed amount, a tenant may take an item only while it holds fewer than remain
 * free in the unreserved three quarters. One tenant therefore gets at most 3/8 of the total.
 */
static inline bool quota_allows(uint32_t held, uint32_t used, uint32_t total)
{
	return held < quota_guaranteed(total) || held + used < total - total / 4;
}

#endif

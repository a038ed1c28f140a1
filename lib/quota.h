/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Shares a limited number of things among tenants who do not trust each other. */
#ifndef BRAID_LIB_QUOTA_H
#define BRAID_LIB_QUOTA_H

#include "lib/base.h"

#define BRAID_TENANTS 256

/* A quarter of the total is set aside, so that each tenant can always have this many. */
static inline uint32_t quota_assured(uint32_t total)
{
	return total / 4 / BRAID_TENANTS;
}

/*
 * Whether a tenant that holds so many, of all that are used, may have another. Of
 * the rest it must leave as many as it holds, so it gets 3/8 of the total at most.
 */
static inline bool quota_allows(uint32_t held, uint32_t used, uint32_t total)
{
	return held < quota_assured(total) || held + used < total - total / 4;
}

#endif

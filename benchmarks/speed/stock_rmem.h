/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Imitates a host on which net.core.rmem_max and wmem_max have Linux's usual value, since a network
 * namespace cannot have its own. Their only effect is to clamp two socket options.
 */
#ifndef BRAID_BENCHMARKS_SPEED_STOCK_RMEM_H
#define BRAID_BENCHMARKS_SPEED_STOCK_RMEM_H

#include <sys/socket.h>

#include "util/base.h"

/* Returns the value that setsockopt() would apply on such a host: optval itself, or the limit. */
static inline const void *stock_optval(int level, int optname, const void *optval)
{
	static const int limit = 208 * KIB;

	if (level == SOL_SOCKET && (optname == SO_RCVBUF || optname == SO_SNDBUF) &&
	    *(const int *)optval > limit)
		return &limit;
	return optval;
}

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* With LD_PRELOAD, gives a program the socket buffer limits of stock_rmem.h. */
#include "benchmarks/speed/stock_rmem.h"

#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
						      const void *optval, socklen_t optlen)
{
	return (int)syscall(SYS_setsockopt, fd, level, optname,
			    stock_optval(level, optname, optval), optlen);
}

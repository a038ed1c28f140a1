// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * With LD_PRELOAD, imitates a host on which net.core.rmem_max and wmem_max have Linux's usual value.
 * A network namespace cannot have its own.
 */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base.h"

__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
						      const void *optval, socklen_t optlen)
{
	static const int limit = 208 * KIB;

	if (level == SOL_SOCKET && (optname == SO_RCVBUF || optname == SO_SNDBUF) &&
	    *(const int *)optval > limit)
		optval = &limit;
	return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

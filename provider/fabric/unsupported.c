// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The tables of the interfaces that the provider does not offer. */
#include <rdma/fi_collective.h>

#include "provider/fabric/objects.h"

ssize_t braid_fi_unsupported(void)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective braid_fi_no_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = UNSUPPORTED,
	.broadcast = UNSUPPORTED,
	.alltoall = UNSUPPORTED,
	.allreduce = UNSUPPORTED,
	.allgather = UNSUPPORTED,
	.reduce_scatter = UNSUPPORTED,
	.reduce = UNSUPPORTED,
	.scatter = UNSUPPORTED,
	.gather = UNSUPPORTED,
	.msg = UNSUPPORTED,
	.barrier2 = UNSUPPORTED,
};

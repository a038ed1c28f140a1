/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Memory that NCCL has registered, which has an MR on every rail. Each call takes the lock. */
#ifndef BRAID_PROVIDER_NCCL_MR_H
#define BRAID_PROVIDER_NCCL_MR_H

#include "provider/nccl/rail.h"

/*
 * NCCL registers CollNet's buffer once for each channel, and frees it after the first deregistration.
 * So those registrations share one of these, and the first deregistration ends its MRs.
 */
struct nccl_mr {
	struct list entry; /* in comm.mrs, until the MRs end */
	void *data;
	size_t size;
	uint32_t references;
	struct mr_ref on_rail[MAX_RAILS];
};

enum nccl_result mr_register(void *comm, void *data, size_t size, int kind, void **mr);
/* data is the address by which later calls name the byte at this offset of the dma-buf. */
enum nccl_result mr_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset,
				    int fd, void **mr);
/* No NIC touches the memory afterwards, even for a request that is still outstanding. */
enum nccl_result mr_deregister(void *comm, void *mr);

/* NCCL need not register a buffer of no bytes. */
static inline uint64_t mr_key(const struct nccl_mr *mr, uint32_t rail)
{
	return mr ? mr->on_rail[rail].handle.key : 0;
}

#endif

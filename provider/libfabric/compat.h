/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Definitions that libfabric added after 1.17. With them, a provider built against 1.17's headers
 * also serves applications built against newer ones.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_COMPAT_H
#define BRAID_PROVIDER_LIBFABRIC_COMPAT_H

#include <rdma/fi_eq.h>
#include <stddef.h>
#include <stdint.h>

/* Since 1.20. With this flag, fi_mr_attr.mr_iov points to the structure below. */
#define BRAID_FI_MR_DMABUF (1ULL << 40)

struct braid_fi_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr; /* the region's first byte is at base_addr + offset */
};

/* Since 1.21, in enum fi_progress. */
#define BRAID_FI_PROGRESS_CONTROL_UNIFIED 3

/* Endpoint options. The first is from 1.18, the second from 1.21, and the sizes from 1.22. */
enum {
	BRAID_FI_OPT_CUDA_API_PERMITTED = 10,
	BRAID_FI_OPT_SHARED_MEMORY_PERMITTED,
	BRAID_FI_OPT_MAX_MSG_SIZE,
	BRAID_FI_OPT_MAX_TAGGED_SIZE,
	BRAID_FI_OPT_MAX_RMA_SIZE,
	BRAID_FI_OPT_MAX_ATOMIC_SIZE,
	BRAID_FI_OPT_INJECT_MSG_SIZE,
	BRAID_FI_OPT_INJECT_TAGGED_SIZE,
	BRAID_FI_OPT_INJECT_RMA_SIZE,
	BRAID_FI_OPT_INJECT_ATOMIC_SIZE,
	BRAID_FI_OPTIONS
};

/* struct fi_cq_err_entry as of 1.20. older covers the fields that 1.17 has. */
struct braid_fi_cq_err_entry {
	uint8_t older[offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t)];
	fi_addr_t src_addr;
};

/* struct fi_domain_attr as of 2.5. older covers the fields that 1.17 has. */
struct braid_fi_domain_attr {
	uint8_t older[offsetof(struct fi_domain_attr, tclass) + sizeof(uint32_t)];
	size_t max_ep_auth_key; /* 1.20 */
	uint32_t max_group_id; /* 2.0 */
	uint64_t max_cntr_value;
	uint64_t max_err_cntr_value;
};

#endif

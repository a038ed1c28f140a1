/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What libfabric has added since 1.17, so that a build against that one serves newer callers. */
#ifndef BRAID_FABRIC_NEWER_H
#define BRAID_FABRIC_NEWER_H

#include <stddef.h>
#include <stdint.h>

/* 1.20. With this flag, fi_mr_attr.mr_iov points to the structure below. */
#define BRAID_FI_MR_DMABUF (1ULL << 40)

struct braid_fi_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr; /* the region's first byte is at base_addr + offset */
};

#endif

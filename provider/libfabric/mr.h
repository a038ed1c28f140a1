/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A memory region (MR). Its descriptor, from fi_mr_desc(), is a pointer to this structure. */
#ifndef BRAID_PROVIDER_LIBFABRIC_MR_H
#define BRAID_PROVIDER_LIBFABRIC_MR_H

#include "provider/libfabric/objects.h"

struct braid_fi_mr {
	/*
	 * Some MPI libraries pass a descriptor where an array of descriptors belongs. Because the
	 * first field points to the structure itself, both readings give the same MR.
	 */
	struct braid_fi_mr *self;
	struct fid_mr fid;
	struct braid_fi_domain *domain;
	struct mr_ref ref; /* the NIC's MR; empty for a local-only MR */
	uint64_t address;
	size_t length;
	struct msg_mr_counter counter; /* used if a counter is bound */

	/* These are used only for a dma-buf. It owns the NIC's MR, which ref then borrows. */
	struct hash_node node; /* in domain->dmabufs */
	struct dmabuf dmabuf;
	bool writable;
};

static inline uint64_t braid_fi_hash_descriptor(const void *descriptor)
{
	return mix64((uintptr_t)descriptor);
}

#endif

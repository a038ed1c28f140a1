/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A memory region (MR). Its descriptor, from fi_mr_desc(), is a pointer to this structure. */
#ifndef BRAID_PROVIDER_LIBFABRIC_MR_H
#define BRAID_PROVIDER_LIBFABRIC_MR_H

#include "provider/libfabric/objects.h"

/* What one worker has of an MR. */
struct braid_fi_mr_part {
	struct mr_ref ref; /* the NIC's MR */
	struct msg_mr_counter counter; /* used if a counter is bound */
};

struct braid_fi_mr {
	/*
	 * Some MPI libraries pass a descriptor where an array of descriptors belongs. Because the
	 * first field points to the structure itself, both readings give the same MR.
	 */
	struct braid_fi_mr *self;
	struct fid_mr fid;
	struct braid_fi_domain *domain;
	uint64_t address;
	size_t length;

	/* These are used only if the NIC has the MR. Every worker has it under the same key. */
	struct list entry; /* in domain->mrs */
	struct braid_fi_mr_part *parts[BRAID_MAX_WORKERS];
	struct braid_mr_options options;
	uint32_t access; /* BRAID_ACCESS_* */
	bool is_counted; /* peers report each access */
	struct braid_fi_cntr *cntr;

	/* These are used only for a dma-buf. It owns the NIC's MR, which the one part borrows. */
	struct hash_node node; /* in domain->dmabufs */
	struct dmabuf dmabuf;
	bool writable;
};

/* Gives a new worker the domain's MRs, or none. The caller holds its lock and the domain's. */
int braid_fi_mrs_replicate(struct braid_fi_domain *domain, struct braid_fi_worker *worker);
/* Lets the MRs' counters count on a worker that gets its first endpoint, under the domain's lock. */
int braid_fi_mrs_attach(struct braid_fi_domain *domain, struct braid_fi_worker *worker);

static inline uint64_t braid_fi_hash_descriptor(const void *descriptor)
{
	return mix64((uintptr_t)descriptor);
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A memory region, for the code that registers it and the code that transfers from it. */
#ifndef BRAID_FABRIC_MR_H
#define BRAID_FABRIC_MR_H

#include "provider/fabric/objects.h"

struct braid_fi_mr {
	/* Some MPI libraries pass a descriptor where an array of them belongs. This serves both. */
	struct braid_fi_mr *self;
	struct fid_mr fid;
	struct braid_fi_domain *domain;
	struct pin pin;
	uint64_t address;
	size_t length;
	struct msg_watch watch; /* if a counter is bound */

	/* Only for a dma-buf, whose region the pin above borrows. */
	struct hash_link by_descriptor;
	struct dmabuf dmabuf;
	bool writable;
};

static inline uint64_t braid_fi_hash_descriptor(const void *descriptor)
{
	return mix64((uintptr_t)descriptor);
}

#endif

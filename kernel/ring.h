/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The ring memory of a CQ, QP or SRQ, which the NIC and the process share. It is allocated apart from
 * the RDMA core's objects, because the core frees those before the NIC has confirmed their
 * destruction.
 */
#ifndef BRAID_RING_H
#define BRAID_RING_H

#include <linux/log2.h>

#include "braid.h"
#include "object.h"

struct braid_ring {
	struct braid_object object;
	struct braid_ucontext *ucontext; /* valid until the ring is destroyed */
	struct braid_mmap_entry mmap_entry;
	dma_addr_t dma;
};

static inline bool braid_valid_depth(u32 depth, u32 limit)
{
	return is_power_of_2(depth) && depth <= limit;
}

/* Allocates zeroed, DMA-mapped memory. Pass ring->object to braid_object_create() next. */
struct braid_ring *braid_ring_alloc(struct braid_ucontext *ucontext, size_t size);
void braid_ring_destroy(struct braid_ring *ring);
/* Destroys the ring without sleeping. Use this only after the ucontext's owner has gone. */
void braid_ring_destroy_async(struct braid_ring *ring);

#endif

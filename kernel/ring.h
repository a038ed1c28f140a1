/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A queue as the NIC has it. The RDMA core frees its own ib_cq or ib_qp sooner. */
#ifndef BRAID_RING_H
#define BRAID_RING_H

#include "braid.h"
#include "object.h"

struct braid_ring {
	struct braid_object object;
	struct braid_context *context; /* until the ring is destroyed */
	struct braid_shared shared;
	dma_addr_t dma;
};

/* Returns zeroed memory, mapped for the NIC, whose object is ready to be created. */
struct braid_ring *braid_ring_alloc(struct braid_context *context, size_t size);
void braid_ring_destroy(struct braid_ring *ring);
/* Destroys it without sleeping, once the context's owner has ended. */
void braid_ring_abandon(struct braid_ring *ring);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Copies between host memory and device memory (HMEM) that the CPU must not touch, by RDMA to the
 * NIC itself. Each copy is synchronous, on a private QP and CQ, so no other completion comes
 * between.
 */
#ifndef BRAID_LIBBRAID_DEVICE_HMEM_COPY_H
#define BRAID_LIBBRAID_DEVICE_HMEM_COPY_H

#include "libbraid/device/qp_client.h"

/* This must start out zeroed. It has its queues and its buffer only while it has users. */
struct hmem_copy {
	uint32_t users;
	bool failed; /* permanent: a copy did not happen, so no data since can be trusted */
	struct mr_cache *mr_cache;
	struct cq_ring cq;
	struct qp_client client; /* its only buffer is one bounce buffer */
};

int hmem_copy_get(struct hmem_copy *hmem_copy, struct mr_cache *mr_cache,
		  struct braid_error *error);
void hmem_copy_put(struct hmem_copy *hmem_copy);

/* The device memory is at address, in the MR with this key. On an error, both set failed. */
void hmem_copy_read(struct hmem_copy *hmem_copy, uint64_t key, uint64_t address, void *to,
		    size_t length);
void hmem_copy_write(struct hmem_copy *hmem_copy, uint64_t key, uint64_t address, const void *from,
		     size_t length);

#endif

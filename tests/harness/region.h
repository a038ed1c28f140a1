/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Helpers that register MRs, and post and check RDMA reads and writes of them. */
#ifndef BRAID_TESTS_HARNESS_REGION_H
#define BRAID_TESTS_HARNESS_REGION_H

#include <rdma/fi_rma.h>

#include "provider/libfabric/compat.h"
#include "tests/harness/endpoint.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* A remote address: all that an initiator needs to access a place in an MR. */
struct target {
	struct name owner;
	uint64_t address;
	uint64_t key;
};

/* An MR and its memory. */
struct region {
	struct fid_mr *mr;
	uint8_t *bytes; /* a private mapping, zero at first */
	size_t size;
	struct target target;
};

/* Returns open_mpi_hints() with FI_RMA, these further capabilities, and the MR mode for RMA. */
struct fi_info *rma_hints(uint64_t caps);
struct endpoint *rma_endpoint_open(void);
/* Returns rma_hints() with FI_HMEM and FI_MR_HMEM. */
struct fi_info *hmem_hints(uint64_t caps);

struct region region_open(struct endpoint *owner, size_t size, uint64_t access);
void region_close(struct region *region);
/* Registers a dma-buf with every access right, and returns the result of fi_mr_regattr(). */
int register_dmabuf(struct endpoint *owner, const struct braid_fi_dmabuf *dmabuf,
		    struct fid_mr **mr);

static inline struct target target_at(struct target target, uint64_t offset)
{
	target.address += offset;
	return target;
}

struct op *post_write(struct endpoint *writer, struct target target, size_t size, uint64_t seed);
struct op *post_read(struct endpoint *reader, struct target target, size_t size);
/* These wait for success, check the completion and the buffer, and free the buffer. */
void expect_written(struct op *write);
void expect_read(struct op *read, uint64_t seed);

void assert_zeroes(const uint8_t *bytes, size_t size);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Registered memory, and reads and writes of it. */
#ifndef BRAID_TESTS_REGION_H
#define BRAID_TESTS_REGION_H

#include <rdma/fi_rma.h>

#include "provider/fabric/newer.h"
#include "tests/programs/harness/endpoint.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* All that a peer needs to reach a place in a region. */
struct target {
	struct name owner;
	uint64_t address;
	uint64_t key;
};

struct region {
	struct fid_mr *mr;
	uint8_t *bytes; /* a mapping of its own, which starts as zeroes */
	size_t size;
	struct target target;
};

/* Open MPI's hints, with these capabilities more and the mode that RMA needs. */
struct fi_info *rma_hints(uint64_t caps);
struct endpoint *rma_endpoint_open(void);
/* The same hints, with FI_HMEM and its mode. */
struct fi_info *hmem_hints(uint64_t caps);

struct region region_open(struct endpoint *owner, size_t size, uint64_t access);
void region_close(struct region *region);
/* For every kind of access. Returns what fi_mr_regattr() does. */
int register_dmabuf(struct endpoint *owner, const struct braid_fi_dmabuf *dmabuf,
		    struct fid_mr **mr);

static inline struct target target_at(struct target target, uint64_t offset)
{
	target.address += offset;
	return target;
}

struct op *post_write(struct endpoint *writer, struct target target, size_t size, uint64_t seed);
struct op *post_read(struct endpoint *reader, struct target target, size_t size);
/* These wait for success, check the completion and the buffer, and release the buffer. */
void expect_written(struct op *write);
void expect_read(struct op *read, uint64_t seed);

void require_zeroes(const uint8_t *bytes, size_t size);

#endif

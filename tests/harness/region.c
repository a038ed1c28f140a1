// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/region.h"

#include <sys/mman.h>

#include "tests/harness/pattern.h"

struct fi_info *rma_hints(uint64_t caps)
{
	struct fi_info *hints = open_mpi_hints();

	hints->caps |= FI_RMA | caps;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return hints;
}

struct endpoint *rma_endpoint_open(void)
{
	return endpoint_open_with(rma_hints(0));
}

struct fi_info *hmem_hints(uint64_t caps)
{
	struct fi_info *hints = rma_hints(FI_HMEM | caps);

	hints->domain_attr->mr_mode |= FI_MR_HMEM;
	return hints;
}

int register_dmabuf(struct endpoint *owner, const struct braid_fi_dmabuf *dmabuf,
		    struct fid_mr **mr)
{
	const struct fi_mr_attr attr = {
		.mr_iov = (const void *)dmabuf,
		.iov_count = 1,
		.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS,
	};

	return fi_mr_regattr(owner->domain, &attr, BRAID_FI_MR_DMABUF, mr);
}

struct region region_open(struct endpoint *owner, size_t size, uint64_t access)
{
	struct region region = {
		.bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			      0),
		.size = size,
	};

	ASSERT(region.bytes != MAP_FAILED);
	ASSERT_OK(fi_mr_reg(owner->domain, region.bytes, size, access, 0, 0, 0, &region.mr, NULL));
	region.target = (struct target){ owner->name, (uintptr_t)region.bytes,
					 fi_mr_key(region.mr) };
	return region;
}

void region_close(struct region *region)
{
	ASSERT_OK(fi_close(&region->mr->fid));
	ASSERT_EQUAL(munmap(region->bytes, region->size), 0);
}

struct op *post_write(struct endpoint *writer, struct target target, size_t size, uint64_t seed)
{
	struct op *op = op_new(writer, size);

	pattern_fill(op->buffer, size, seed);
	post(fi_write(writer->ep, op->buffer, size, NULL, address_of(writer, &target.owner),
		      target.address, target.key, op));
	return op;
}

struct op *post_read(struct endpoint *reader, struct target target, size_t size)
{
	struct op *op = op_new(reader, size);

	post(fi_read(reader->ep, op->buffer, size, NULL, address_of(reader, &target.owner),
		     target.address, target.key, op));
	return op;
}

void expect_written(struct op *write)
{
	ASSERT_OK(-op_wait(write));
	ASSERT_EQUAL(write->result.flags, FI_RMA | FI_WRITE);
	op_release(write, write->size);
}

void expect_read(struct op *read, uint64_t seed)
{
	ASSERT_OK(-op_wait(read));
	ASSERT_EQUAL(read->result.flags, FI_RMA | FI_READ);
	pattern_require(read->buffer, read->size, seed);
	op_release(read, read->size);
}

void assert_zeroes(const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i])
			fail("byte %zu was written, and should not have been", i);
}

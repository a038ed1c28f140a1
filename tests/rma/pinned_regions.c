// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* MRs on the PCI device, which pins their pages and invalidates those that are unmapped. */
#include <string.h>
#include <sys/mman.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

TEST(unmapped_page_refuses_remote_access_while_the_rest_works)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region region = region_open(owner, 3 * PAGE, REMOTE_ACCESS);
	struct target middle = target_at(region.target, PAGE);

	expect_written(post_write(self, middle, PAGE, 1));
	ASSERT_EQUAL(munmap(region.bytes + PAGE, PAGE), 0);
	ASSERT_EQUAL(op_wait(post_write(self, middle, 8, 2)), FI_EACCES);
	expect_error(post_read(self, middle, 8), FI_EACCES);

	/* The new mapping at the old address was never registered, so it stays inaccessible. */
	ASSERT(mmap(region.bytes + PAGE, PAGE, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	ASSERT_EQUAL(op_wait(post_write(self, middle, PAGE, 3)), FI_EACCES);
	assert_zeroes(region.bytes + PAGE, PAGE);

	for (size_t offset = 0; offset < region.size; offset += 2 * PAGE) {
		expect_written(post_write(self, target_at(region.target, offset), PAGE, offset));
		pattern_require(region.bytes + offset, PAGE, offset);
	}
	region_close(&region);
}

TEST(discarded_page_refuses_remote_access_while_the_rest_works)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region region = region_open(owner, 2 * PAGE, REMOTE_ACCESS);

	expect_written(post_write(self, region.target, region.size, 1));
	ASSERT_EQUAL(madvise(region.bytes, PAGE, MADV_DONTNEED), 0);
	expect_error(post_read(self, region.target, 8), FI_EACCES);
	ASSERT_EQUAL(op_wait(post_write(self, region.target, PAGE, 2)), FI_EACCES);
	assert_zeroes(region.bytes, PAGE);

	expect_written(post_write(self, target_at(region.target, PAGE), PAGE, 3));
	pattern_require(region.bytes + PAGE, PAGE, 3);
	region_close(&region);
}

TEST(transfer_in_progress_survives_unmapping_beside_it)
{
	const size_t size = 48 * MIB;
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region region = region_open(owner, size + 64 * PAGE, REMOTE_ACCESS);
	const volatile uint64_t *first = (void *)region.bytes;
	const volatile uint64_t *last = (void *)(region.bytes + size - sizeof(*last));
	bool caught_midway = false;

	/*
	 * The NIC may finish the write before this process runs, so try
	 * until munmap() comes midway.
	 */
	for (size_t page = 0; page < 64 && !caught_midway; page++) {
		struct op *write;

		memset(region.bytes, 0, 8);
		memset(region.bytes + size - 8, 0, 8);
		write = post_write(self, region.target, size, page);
		while (!*first)
			;
		ASSERT_EQUAL(munmap(region.bytes + size + page * PAGE, PAGE), 0);
		caught_midway = !*last;
		expect_written(write);
		pattern_require(region.bytes, size, page);
	}
	ASSERT(caught_midway);
	region_close(&region);
}

/* The Python test sets an 8 MiB locked-memory limit, and checks the warning that is printed. */
TEST(limit_refuses_a_region_but_no_transfer)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct op *large = op_new(owner, 64 * MIB);
	struct region region;
	struct fid_mr *mr;

	memset(large->buffer, 1, large->size);
	ASSERT_EQUAL(fi_mr_reg(owner->domain, large->buffer, large->size, REMOTE_ACCESS, 0, 0, 0,
			       &mr, NULL),
		     -FI_ENOMEM);

	/* This fills the MR caches of both domains, which must then evict for the new MR. */
	transfer(self, owner, MESSAGE(.size = 16 * MIB));
	region = region_open(owner, 4 * MIB, REMOTE_ACCESS);
	expect_written(post_write(self, region.target, region.size, 1));
	expect_read(post_read(self, region.target, region.size), 1);
	region_close(&region);
}

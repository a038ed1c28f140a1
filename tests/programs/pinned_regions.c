// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What only the PCI device does with a caller's regions: pin them, and follow unmapping. */
#include <string.h>
#include <sys/mman.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/region.h"

PROMISE(unmapped_page_refuses_remote_access_while_the_rest_works)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region region = region_open(owner, 3 * PAGE, REMOTE_ACCESS);
	struct target middle = target_at(region.target, PAGE);

	expect_written(post_write(self, middle, PAGE, 1));
	require_equal(munmap(region.bytes + PAGE, PAGE), 0);
	require_equal(op_wait(post_write(self, middle, 8, 2)), FI_EACCES);
	expect_error(post_read(self, middle, 8), FI_EACCES);

	/* New memory at the old address was never registered. */
	require(mmap(region.bytes + PAGE, PAGE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	require_equal(op_wait(post_write(self, middle, PAGE, 3)), FI_EACCES);
	require_zeroes(region.bytes + PAGE, PAGE);

	for (size_t offset = 0; offset < region.size; offset += 2 * PAGE) {
		expect_written(post_write(self, target_at(region.target, offset), PAGE, offset));
		pattern_require(region.bytes + offset, PAGE, offset);
	}
	region_close(&region);
}

PROMISE(transfer_under_way_survives_unmapping_beside_it)
{
	const size_t size = 48 * MIB;
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region region = region_open(owner, size + 64 * PAGE, REMOTE_ACCESS);
	const volatile uint64_t *first = (void *)region.bytes;
	const volatile uint64_t *last = (void *)(region.bytes + size - sizeof(*last));
	bool caught_midway = false;

	/* The NIC is another process, and may finish while this one waits for the processor. */
	for (size_t page = 0; page < 64 && !caught_midway; page++) {
		struct op *write;

		memset(region.bytes, 0, 8);
		memset(region.bytes + size - 8, 0, 8);
		write = post_write(self, region.target, size, page);
		while (!*first)
			;
		require_equal(munmap(region.bytes + size + page * PAGE, PAGE), 0);
		caught_midway = !*last;
		expect_written(write);
		pattern_require(region.bytes, size, page);
	}
	require(caught_midway);
	region_close(&region);
}

/* The test gives it an 8 MiB limit, and reads the message. */
PROMISE(limit_refuses_a_region_but_no_transfer)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct op *large = op_new(owner, 64 * MIB);
	struct region region;
	struct fid_mr *mr;

	memset(large->buffer, 1, large->size);
	require_equal(fi_mr_reg(owner->domain, large->buffer, large->size, REMOTE_ACCESS, 0, 0, 0,
				&mr, NULL),
		      -FI_ENOMEM);

	/* What the caches of both domains hold must make way. */
	transfer(self, owner, MESSAGE(.size = 16 * MIB));
	region = region_open(owner, 4 * MIB, REMOTE_ACCESS);
	expect_written(post_write(self, region.target, region.size, 1));
	expect_read(post_read(self, region.target, region.size), 1);
	region_close(&region);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What only the PCI device does with a caller's regions: follow unmapping, and take dma-bufs. */
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "provider/fabric/newer.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/region.h"

#define PAGE (4 * KIB)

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

/* Its addresses are not mapped, and its descriptor is closed. bytes is the memory behind it. */
static struct region dmabuf_open(struct endpoint *owner, size_t offset, size_t size)
{
	size_t whole = (offset + size + PAGE - 1) / PAGE * PAGE;
	int memory = memfd_create("dmabuf", MFD_ALLOW_SEALING),
	    device = open("/dev/udmabuf", O_RDWR);
	struct udmabuf_create create = { .memfd = memory, .size = whole };
	struct braid_fi_dmabuf dmabuf = { .offset = offset, .len = size, .base_addr = (void *)GIB };
	struct fi_mr_attr attr = {
		.mr_iov = (void *)&dmabuf,
		.iov_count = 1,
		.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS,
	};
	struct region region = { .size = size };

	require(memory >= 0 && device >= 0 && !ftruncate(memory, (off_t)whole) &&
		!fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK));
	dmabuf.fd = ioctl(device, UDMABUF_CREATE, &create);
	require(dmabuf.fd >= 0);
	region.bytes = mmap(NULL, whole, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	require(region.bytes != MAP_FAILED);
	region.bytes += offset;

	must(fi_mr_regattr(owner->domain, &attr, BRAID_FI_MR_DMABUF, &region.mr));
	require(!close(dmabuf.fd) && !close(memory) && !close(device));
	region.target = (struct target){ owner->name, GIB + offset, fi_mr_key(region.mr) };
	return region;
}

static const size_t dmabuf_sizes[] = { SMALL, MEDIUM, LARGE };

PROMISE(dmabuf_is_the_source_and_target_of_rma)
{
	struct endpoint *self = rma_endpoint_open(), *owner = rma_endpoint_open();
	struct region near = dmabuf_open(self, 100, LARGE), far = dmabuf_open(owner, 5000, LARGE);
	void *address = (void *)near.target.address, *descriptor = fi_mr_desc(near.mr);
	fi_addr_t peer = address_of(self, &owner->name);

	for (size_t i = 0; i < ARRAY_SIZE(dmabuf_sizes); i++) {
		struct op *write = op_new(self, 0), *read = op_new(self, 0);
		size_t size = dmabuf_sizes[i];

		pattern_fill(near.bytes, size, i);
		post(fi_write(self->ep, address, size, descriptor, peer, far.target.address,
			      far.target.key, write));
		expect_written(write);
		pattern_require(far.bytes, size, i);

		pattern_fill(far.bytes, size, ~i);
		post(fi_read(self->ep, address, size, descriptor, peer, far.target.address,
			     far.target.key, read));
		must(-op_wait(read));
		pattern_require(near.bytes, size, ~i);
	}
	require_equal(fi_write(self->ep, address, LARGE + 1, descriptor, peer, far.target.address,
			       far.target.key, NULL),
		      -FI_EINVAL);
	must(fi_close(&far.mr->fid));
	expect_error(post_read(self, far.target, 8), FI_EACCES);
	must(fi_close(&near.mr->fid));
}

PROMISE(dmabuf_is_the_source_and_target_of_messages)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();
	struct region from = dmabuf_open(sender, 0, LARGE), to = dmabuf_open(receiver, 7, LARGE);

	for (size_t i = 0; i < ARRAY_SIZE(dmabuf_sizes); i++) {
		struct op *send = op_new(sender, 0), *receive = op_new(receiver, 0);
		size_t size = dmabuf_sizes[i];

		pattern_fill(from.bytes, size, i);
		post(fi_tsend(sender->ep, (void *)from.target.address, size, fi_mr_desc(from.mr),
			      address_of(sender, &receiver->name), i, send));
		post(fi_trecv(receiver->ep, (void *)to.target.address, size, fi_mr_desc(to.mr),
			      FI_ADDR_UNSPEC, i, 0, receive));
		require_equal(fi_close(&from.mr->fid), -FI_EBUSY);
		expect_sent(send);
		must(-op_wait(receive));
		pattern_require(to.bytes, size, i);
	}
	must(fi_close(&from.mr->fid));
	must(fi_close(&to.mr->fid));
}

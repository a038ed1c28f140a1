// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* RDMA reads and writes in all their forms, and the checks of their keys, bounds and rights. */
#include <string.h>
#include <sys/mman.h>

#include "provider/libfabric/compat.h"
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

static struct endpoint *self, *owner;
static struct region region;

static fi_addr_t set_up(size_t size, uint64_t access)
{
	self = rma_endpoint_open();
	owner = rma_endpoint_open();
	region = region_open(owner, size, access);
	return address_of(self, &owner->name);
}

static void expect_refused(struct op *op)
{
	ASSERT_EQUAL(op_wait(op), FI_EACCES);
}

TEST(every_size_is_written_and_read_exactly)
{
	/*
	 * Thresholds: inline data, one frame, one bounce buffer,
	 * registration, and one MR's worth.
	 */
	const size_t edges[] = { 1, 160, 512, 8 * KIB + 64, 16 * KIB, MIB };

	set_up(MIB + 8, REMOTE_ACCESS);
	for (size_t i = 0; i < 3 * ARRAY_SIZE(edges); i++) {
		size_t size = edges[i / 3] + i % 3 - 1;

		memset(region.bytes, 0, size + 7);
		expect_written(post_write(self, target_at(region.target, 3), size, i));
		pattern_require(region.bytes + 3, size, i);
		assert_zeroes(region.bytes, 3);
		assert_zeroes(region.bytes + 3 + size, 4);
		expect_read(post_read(self, target_at(region.target, 3), size), i);
	}
	region_close(&region);
}

static void move_iovs(fi_addr_t peer, size_t unit)
{
	struct op *write = op_new(self, 10 * unit), *read = op_new(self, 10 * unit);
	uint64_t base = region.target.address, key = region.target.key;
	const struct fi_rma_iov targets[] = {
		{ base + 20 * unit, 4 * unit, key },
		{ base, 0, key },
		{ base + 10 * unit, 5 * unit, key },
		{ base, unit, key },
	};
	struct iovec iov[] = {
		{ write->buffer, unit },
		{ NULL, 0 },
		{ write->buffer + unit, 6 * unit },
		{ write->buffer + 7 * unit, 3 * unit },
	};
	struct fi_msg_rma msg = { iov, NULL, 4, peer, targets, 4, write, 0 };

	pattern_fill(write->buffer, write->size, unit);
	post(fi_writemsg(self->ep, &msg, FI_COMPLETION));
	ASSERT_OK(-op_wait(write));
	ASSERT(!memcmp(region.bytes + 20 * unit, write->buffer, 4 * unit));
	ASSERT(!memcmp(region.bytes + 10 * unit, write->buffer + 4 * unit, 5 * unit));
	ASSERT(!memcmp(region.bytes, write->buffer + 9 * unit, unit));

	iov[0] = (struct iovec){ read->buffer, 3 * unit };
	iov[1] = (struct iovec){ read->buffer + 3 * unit, 7 * unit };
	msg.iov_count = 2;
	msg.context = read;
	post(fi_readmsg(self->ep, &msg, FI_COMPLETION));
	expect_read(read, unit);
}

TEST(local_and_remote_iovs_may_be_split_differently)
{
	fi_addr_t peer = set_up(MIB, REMOTE_ACCESS);

	for (size_t unit = 1; unit < 40000; unit = unit * 5 + 2)
		move_iovs(peer, unit);
	region_close(&region);
}

TEST(injected_buffer_may_be_reused_on_return)
{
	enum {
		COUNT = 600,
		SIZE = 1024
	};
	fi_addr_t peer = set_up((size_t)COUNT * SIZE, REMOTE_ACCESS);
	uint8_t bytes[SIZE];

	for (size_t i = 0; i < COUNT; i++) {
		pattern_fill(bytes, SIZE - i, i);
		post(fi_inject_write(self->ep, bytes, SIZE - i, peer,
				     region.target.address + i * SIZE, region.target.key));
	}
	memset(bytes, 0, SIZE);
	/* Closing the endpoint waits for the injected writes to complete. */
	endpoint_close(self);
	for (size_t i = 0; i < COUNT; i++)
		pattern_require(region.bytes + i * SIZE, SIZE - i, i);
	region_close(&region);
}

/* Checks that the data is in place as soon as the target's CQ entry appears. */
static void expect_remote_cq_data(size_t size, uint64_t data)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(owner->cq, &entry, 1)) == -FI_EAGAIN)
		ASSERT(fi_cq_read(self->cq, NULL, 0) != -FI_EAVAIL);
	ASSERT_EQUAL(count, 1);
	pattern_require(region.bytes, size, data);
	ASSERT_EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	ASSERT_EQUAL(entry.data, data);
	ASSERT_EQUAL(entry.len, size);
	ASSERT(!entry.op_context);
}

TEST(remote_data_comes_once_after_all_the_bytes_and_takes_no_receive)
{
	fi_addr_t peer = set_up(LARGE, REMOTE_ACCESS);
	const size_t sizes[] = { 0, SMALL, MEDIUM, 12000, LARGE };
	struct op *receive = post_receive(owner, WANTED(.size = 8, .untagged = true));

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		struct op *op = op_new(self, sizes[i / 2]);
		size_t first = i % 2 ? op->size / 3 : op->size;
		struct iovec iov[] = { { op->buffer, first },
				       { first ? op->buffer + first : NULL, op->size - first } };
		struct fi_rma_iov target = { region.target.address, op->size, region.target.key };
		struct fi_msg_rma msg = { iov, NULL, 2, peer, &target, 1, op, ~i };

		pattern_fill(op->buffer, op->size, msg.data);
		post(fi_writemsg(self->ep, &msg, FI_COMPLETION | FI_REMOTE_CQ_DATA));
		expect_remote_cq_data(op->size, msg.data);
		expect_written(op);
	}
	ASSERT(!receive->done);
	region_close(&region);
}

TEST(key_range_and_rights_are_checked_and_a_refusal_harms_nothing_else)
{
	struct region read_only, write_only;
	struct target forged;

	set_up(MIB, REMOTE_ACCESS);
	read_only = region_open(owner, MIB, FI_REMOTE_READ);
	write_only = region_open(owner, MIB, FI_REMOTE_WRITE);
	forged = region.target;
	forged.key ^= 1ULL << 50;

	for (size_t size = 8; size <= MIB; size *= 50) {
		struct op *valid_write = post_write(self, write_only.target, size, size);

		expect_refused(post_write(self, forged, size, 1));
		expect_refused(post_read(self, forged, size));
		expect_refused(post_write(self, target_at(region.target, MIB), size, 1));
		expect_refused(post_write(self, read_only.target, size, 1));
		expect_refused(post_read(self, write_only.target, size));
		expect_written(valid_write);
	}
	assert_zeroes(region.bytes, MIB);
	assert_zeroes(read_only.bytes, MIB);
	region_close(&region);
	region_close(&read_only);
	region_close(&write_only);
}

TEST(address_is_not_taken_for_a_dmabuf)
{
	struct fid_mr *mr;

	set_up(SMALL, REMOTE_ACCESS);
	ASSERT_EQUAL(fi_mr_reg(owner->domain, region.bytes, SMALL, REMOTE_ACCESS, 0, 0,
			       BRAID_FI_MR_DMABUF, &mr, NULL),
		     -FI_EBADFLAGS);
	expect_written(post_write(self, region.target, SMALL, 1));
	region_close(&region);
}

TEST(closed_region_refuses_its_key_though_its_memory_is_cached)
{
	struct op *send, *receive;

	set_up(LARGE, REMOTE_ACCESS);
	expect_written(post_write(self, region.target, LARGE, 1));
	receive = post_receive(self, WANTED(.size = LARGE));
	send = op_new(owner, 0);
	post(fi_tsend(owner->ep, region.bytes, LARGE, NULL, address_of(owner, &self->name), 0,
		      send));
	expect_message(receive, MESSAGE(.size = LARGE, .seed = 1));
	expect_sent(send);

	ASSERT_OK(fi_close(&region.mr->fid));
	expect_refused(post_write(self, region.target, SMALL, 2));
	expect_refused(post_read(self, region.target, LARGE));
	pattern_require(region.bytes, LARGE, 1);
}

TEST(bad_local_address_in_a_large_transfer_fails_it_alone)
{
	fi_addr_t peer = set_up(MIB, REMOTE_ACCESS);
	void *hole = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct op *write = op_new(self, 0), *read = op_new(self, 0);

	post(fi_write(self->ep, hole, MIB, NULL, peer, region.target.address, region.target.key,
		      write));
	post(fi_read(self->ep, hole, MIB, NULL, peer, region.target.address, region.target.key,
		     read));
	expect_written(post_write(self, region.target, MIB, 1));
	expect_error(write, FI_EFAULT);
	expect_error(read, FI_EFAULT);
	region_close(&region);
}

TEST(bad_tail_of_a_large_transfer_fails_it_alone)
{
	fi_addr_t peer = set_up(2 * MIB, REMOTE_ACCESS);
	void *hole = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (size_t tail = 8; tail < 16 * KIB; tail *= 40) {
		struct op *write = op_new(self, MIB), *read = op_new(self, 0);
		const struct iovec iov[] = { { write->buffer, MIB }, { hole, tail } };

		post(fi_writev(self->ep, iov, NULL, 2, peer, region.target.address,
			       region.target.key, write));
		ASSERT_EQUAL(op_wait(write), FI_EFAULT);
		post(fi_readv(self->ep, iov, NULL, 2, peer, region.target.address,
			      region.target.key, read));
		ASSERT_EQUAL(op_wait(read), FI_EFAULT);
	}
	expect_written(post_write(self, region.target, MIB, 1));
	region_close(&region);
}

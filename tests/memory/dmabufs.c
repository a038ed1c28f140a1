// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_HMEM on the PCI device: transfers to and from dma-bufs, which only the NIC may touch. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define BUFFER_SIZE (LARGE + 1)

/*
 * Sizes on both sides of each limit: inline data, one packet, the bounce buffer for HMEM copies,
 * and the longest eager message.
 */
static const size_t sizes[] = { 1,	  160,		161,	  8 * KIB,	8 * KIB + 65,
				16 * KIB, 16 * KIB + 1, 64 * KIB, 64 * KIB + 1, LARGE };

static struct endpoint *self, *other;
static struct region local, remote;
static fi_addr_t peer;

/*
 * Registers a dma-buf at a virtual address that is not mapped, and closes its descriptor.
 * region.bytes maps the memfd behind the dma-buf, so that the test can fill and check it.
 */
static struct region dmabuf_region(struct endpoint *owner, size_t offset)
{
	size_t whole = (offset + BUFFER_SIZE + PAGE - 1) / PAGE * PAGE;
	int file = pages_file(whole, MFD_ALLOW_SEALING);
	const struct braid_fi_dmabuf dmabuf = { pages_dmabuf(file, whole), offset, BUFFER_SIZE,
						(void *)GIB };
	struct region region = { .size = BUFFER_SIZE };

	region.bytes = pages_map(NULL, whole, READ_WRITE, MAP_SHARED, file) + offset;
	ASSERT_OK(register_dmabuf(owner, &dmabuf, &region.mr));
	ASSERT(!close(dmabuf.fd) && !close(file));
	region.target = (struct target){ owner->name, GIB + offset, fi_mr_key(region.mr) };
	return region;
}

static void set_up(void)
{
	self = endpoint_open_with(hmem_hints(FI_MULTI_RECV | FI_FENCE));
	other = endpoint_open_with(hmem_hints(FI_MULTI_RECV | FI_FENCE));
	local = dmabuf_region(self, 100);
	remote = dmabuf_region(other, 5000);
	peer = address_of(self, &other->name);
}

/* The CPU can access a dma-buf only by mapping it, so this checks that the provider has not. */
static void tear_down(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	ASSERT(maps);
	while (fgets(line, sizeof(line), maps))
		ASSERT(!strstr(line, " /dmabuf"));
	fclose(maps);
	ASSERT_OK(fi_close(&local.mr->fid));
	ASSERT_OK(fi_close(&remote.mr->fid));
}

static void *address(const struct region *region)
{
	return (void *)region->target.address;
}

/* Checks the data and the byte after it, and clears the data for the next transfer. */
static void expect_placed(const struct region *region, size_t size, uint64_t seed)
{
	pattern_require(region->bytes, size, seed);
	assert_zeroes(region->bytes + size, 1);
	memset(region->bytes, 0, size);
}

static struct op *send_local(size_t size, uint64_t tag)
{
	struct op *op = op_new(self, 0);

	pattern_fill(local.bytes, size, tag);
	post(fi_tsend(self->ep, address(&local), size, fi_mr_desc(local.mr), peer, tag, op));
	return op;
}

static struct op *receive_remote(size_t capacity, uint64_t tag)
{
	struct op *op = op_new(other, 0);

	post(fi_trecv(other->ep, address(&remote), capacity, fi_mr_desc(remote.mr), FI_ADDR_UNSPEC,
		      tag, 0, op));
	return op;
}

TEST(dmabuf_is_the_source_and_target_of_rma)
{
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct op *write = op_new(self, 0), *read = op_new(self, 0);

		pattern_fill(local.bytes, sizes[i], i);
		post(fi_write(self->ep, address(&local), sizes[i], fi_mr_desc(local.mr), peer,
			      remote.target.address, remote.target.key, write));
		expect_written(write);
		expect_placed(&remote, sizes[i], i);

		pattern_fill(remote.bytes, sizes[i], ~i);
		post(fi_read(self->ep, address(&local), sizes[i], fi_mr_desc(local.mr), peer,
			     remote.target.address, remote.target.key, read));
		ASSERT_OK(-op_wait(read));
		expect_placed(&local, sizes[i], ~i);
	}
	ASSERT_EQUAL(fi_write(self->ep, address(&local), BUFFER_SIZE + 1, fi_mr_desc(local.mr),
			      peer, remote.target.address, remote.target.key, NULL),
		     -FI_EINVAL);
	tear_down();
	expect_error(post_read(self, remote.target, 8), FI_EACCES);
}

TEST(dmabuf_is_the_source_and_target_of_messages)
{
	set_up();
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		bool unexpected = i % 2;
		struct op *receive = unexpected ? NULL : receive_remote(BUFFER_SIZE, i);
		struct op *send = send_local(sizes[i / 2], i);

		ASSERT_EQUAL(fi_close(&local.mr->fid), -FI_EBUSY);
		if (unexpected) {
			flush_messages(self, other);
			receive = receive_remote(BUFFER_SIZE, i);
		}
		expect_sent(send);
		ASSERT_OK(-op_wait(receive));
		ASSERT_EQUAL(receive->result.len, sizes[i / 2]);
		expect_placed(&remote, sizes[i / 2], i);
	}
	tear_down();
}

TEST(dmabuf_meets_host_memory_and_is_not_written_past_a_short_receive)
{
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct message message = MESSAGE(.size = sizes[i], .seed = i, .tag = i);
		struct op *send = send_local(sizes[i], i), *receive;

		expect_message(post_receive(other, just(message)), message);
		expect_sent(send);

		receive = receive_remote(sizes[i] - 1, i);
		expect_sent(post_send(self, &other->name, message));
		ASSERT_EQUAL(op_wait(receive), FI_ETRUNC);
		expect_placed(&remote, sizes[i] - 1, i);
	}
	tear_down();
}

TEST(dmabuf_is_a_multi_receive_buffer)
{
	struct message message = MESSAGE(.size = MEDIUM, .untagged = true);
	struct iovec whole;
	void *descriptor;

	set_up();
	whole = (struct iovec){ address(&remote), 2UL * MEDIUM };
	descriptor = fi_mr_desc(remote.mr);
	other->polling = POLL_ONLY;
	ASSERT_OK(fi_setopt(&other->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &message.size,
			    sizeof(message.size)));
	post(fi_recvmsg(other->ep,
			&(struct fi_msg){ &whole, &descriptor, 1, FI_ADDR_UNSPEC, &remote, 0 },
			FI_MULTI_RECV | FI_COMPLETION));
	for (; message.seed < 2; message.seed++) {
		expect_sent(post_send(self, &other->name, message));
		ASSERT_EQUAL(next_entry(other->cq).buf, address(&remote) + message.seed * MEDIUM);
		pattern_require(remote.bytes + message.seed * MEDIUM, MEDIUM, message.seed);
	}
	tear_down();
}

TEST(injected_dmabuf_may_be_overwritten_and_closed_on_return)
{
	struct message message = MESSAGE(.size = 8 * KIB, .seed = 1);
	struct op *write, *send;
	struct fi_rma_iov target;
	struct iovec iov;
	void *descriptor;

	set_up();
	write = op_new(self, 0);
	send = op_new(self, 0);
	iov = (struct iovec){ address(&local), message.size };
	target = (struct fi_rma_iov){ remote.target.address, message.size, remote.target.key };
	descriptor = fi_mr_desc(local.mr);
	pattern_fill(local.bytes, message.size, message.seed);
	post(fi_writemsg(self->ep,
			 &(struct fi_msg_rma){ &iov, &descriptor, 1, peer, &target, 1, write, 0 },
			 FI_INJECT | FI_COMPLETION));
	post(fi_tsendmsg(self->ep,
			 &(struct fi_msg_tagged){ &iov, &descriptor, 1, peer, 0, 0, send, 0 },
			 FI_INJECT | FI_COMPLETION | FI_FENCE));
	memset(local.bytes, 0, message.size);
	ASSERT_OK(fi_close(&local.mr->fid));

	expect_message(post_receive(other, just(message)), message);
	expect_sent(send);
	expect_written(write);
	expect_placed(&remote, message.size, message.seed);
	ASSERT_OK(fi_close(&remote.mr->fid));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_HMEM on the PCI device: transfers to and from dma-bufs, which only the NIC may touch. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/region.h"

#define ROOM (LARGE + 1)

/* Either side of: inline, a packet, the copier's buffer, and the longest eager message. */
static const size_t sizes[] = { 1,	  160,		161,	  8 * KIB,	8 * KIB + 65,
				16 * KIB, 16 * KIB + 1, 64 * KIB, 64 * KIB + 1, LARGE };

static struct endpoint *self, *other;
static struct region near, far;
static fi_addr_t peer;

/* Its addresses are not mapped, and its descriptor is closed. bytes is the memory behind it. */
static struct region dmabuf_region(struct endpoint *owner, size_t offset)
{
	size_t whole = (offset + ROOM + PAGE - 1) / PAGE * PAGE;
	int file = pages_file(whole, MFD_ALLOW_SEALING);
	const struct braid_fi_dmabuf dmabuf = { pages_dmabuf(file, whole), offset, ROOM,
						(void *)GIB };
	struct region region = { .size = ROOM };

	region.bytes = pages_map(NULL, whole, READ_WRITE, MAP_SHARED, file) + offset;
	must(register_dmabuf(owner, &dmabuf, &region.mr));
	require(!close(dmabuf.fd) && !close(file));
	region.target = (struct target){ owner->name, GIB + offset, fi_mr_key(region.mr) };
	return region;
}

static void set_up(void)
{
	self = endpoint_open_with(hmem_hints(FI_MULTI_RECV | FI_FENCE));
	other = endpoint_open_with(hmem_hints(FI_MULTI_RECV | FI_FENCE));
	near = dmabuf_region(self, 100);
	far = dmabuf_region(other, 5000);
	peer = address_of(self, &other->name);
}

/* The processor can only reach a dma-buf that is mapped. */
static void tear_down(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	require(maps);
	while (fgets(line, sizeof(line), maps))
		require(!strstr(line, " /dmabuf"));
	fclose(maps);
	must(fi_close(&near.mr->fid));
	must(fi_close(&far.mr->fid));
}

static void *address(const struct region *region)
{
	return (void *)region->target.address;
}

static void expect_placed(const struct region *region, size_t size, uint64_t seed)
{
	pattern_require(region->bytes, size, seed);
	require_zeroes(region->bytes + size, 1);
	memset(region->bytes, 0, size);
}

static struct op *send_near(size_t size, uint64_t tag)
{
	struct op *op = op_new(self, 0);

	pattern_fill(near.bytes, size, tag);
	post(fi_tsend(self->ep, address(&near), size, fi_mr_desc(near.mr), peer, tag, op));
	return op;
}

static struct op *receive_far(size_t room, uint64_t tag)
{
	struct op *op = op_new(other, 0);

	post(fi_trecv(other->ep, address(&far), room, fi_mr_desc(far.mr), FI_ADDR_UNSPEC, tag, 0,
		      op));
	return op;
}

PROMISE(dmabuf_is_the_source_and_target_of_rma)
{
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct op *write = op_new(self, 0), *read = op_new(self, 0);

		pattern_fill(near.bytes, sizes[i], i);
		post(fi_write(self->ep, address(&near), sizes[i], fi_mr_desc(near.mr), peer,
			      far.target.address, far.target.key, write));
		expect_written(write);
		expect_placed(&far, sizes[i], i);

		pattern_fill(far.bytes, sizes[i], ~i);
		post(fi_read(self->ep, address(&near), sizes[i], fi_mr_desc(near.mr), peer,
			     far.target.address, far.target.key, read));
		must(-op_wait(read));
		expect_placed(&near, sizes[i], ~i);
	}
	require_equal(fi_write(self->ep, address(&near), ROOM + 1, fi_mr_desc(near.mr), peer,
			       far.target.address, far.target.key, NULL),
		      -FI_EINVAL);
	tear_down();
	expect_error(post_read(self, far.target, 8), FI_EACCES);
}

PROMISE(dmabuf_is_the_source_and_target_of_messages)
{
	set_up();
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		bool unexpected = i % 2;
		struct op *receive = unexpected ? NULL : receive_far(ROOM, i);
		struct op *send = send_near(sizes[i / 2], i);

		require_equal(fi_close(&near.mr->fid), -FI_EBUSY);
		if (unexpected) {
			settle(self, other);
			receive = receive_far(ROOM, i);
		}
		expect_sent(send);
		must(-op_wait(receive));
		require_equal(receive->result.len, sizes[i / 2]);
		expect_placed(&far, sizes[i / 2], i);
	}
	tear_down();
}

PROMISE(dmabuf_meets_host_memory_and_is_not_written_past_a_short_receive)
{
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct message message = MESSAGE(.size = sizes[i], .seed = i, .tag = i);
		struct op *send = send_near(sizes[i], i), *receive;

		expect_message(post_receive(other, just(message)), message);
		expect_sent(send);

		receive = receive_far(sizes[i] - 1, i);
		expect_sent(post_send(self, &other->name, message));
		require_equal(op_wait(receive), FI_ETRUNC);
		expect_placed(&far, sizes[i] - 1, i);
	}
	tear_down();
}

PROMISE(dmabuf_is_a_multi_receive_buffer)
{
	struct message message = MESSAGE(.size = MEDIUM, .untagged = true);
	struct iovec whole;
	void *descriptor;

	set_up();
	whole = (struct iovec){ address(&far), 2UL * MEDIUM };
	descriptor = fi_mr_desc(far.mr);
	other->polling = POLL_ONLY;
	must(fi_setopt(&other->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &message.size,
		       sizeof(message.size)));
	post(fi_recvmsg(other->ep,
			&(struct fi_msg){ &whole, &descriptor, 1, FI_ADDR_UNSPEC, &far, 0 },
			FI_MULTI_RECV | FI_COMPLETION));
	for (; message.seed < 2; message.seed++) {
		expect_sent(post_send(self, &other->name, message));
		require_equal(next_entry(other->cq).buf, address(&far) + message.seed * MEDIUM);
		pattern_require(far.bytes + message.seed * MEDIUM, MEDIUM, message.seed);
	}
	tear_down();
}

PROMISE(injected_dmabuf_may_be_overwritten_and_closed_on_return)
{
	struct message message = MESSAGE(.size = 8 * KIB, .seed = 1);
	struct op *write, *send;
	struct fi_rma_iov target;
	struct iovec piece;
	void *descriptor;

	set_up();
	write = op_new(self, 0);
	send = op_new(self, 0);
	piece = (struct iovec){ address(&near), message.size };
	target = (struct fi_rma_iov){ far.target.address, message.size, far.target.key };
	descriptor = fi_mr_desc(near.mr);
	pattern_fill(near.bytes, message.size, message.seed);
	post(fi_writemsg(self->ep,
			 &(struct fi_msg_rma){ &piece, &descriptor, 1, peer, &target, 1, write, 0 },
			 FI_INJECT | FI_COMPLETION));
	post(fi_tsendmsg(self->ep,
			 &(struct fi_msg_tagged){ &piece, &descriptor, 1, peer, 0, 0, send, 0 },
			 FI_INJECT | FI_COMPLETION | FI_FENCE));
	memset(near.bytes, 0, message.size);
	must(fi_close(&near.mr->fid));

	expect_message(post_receive(other, just(message)), message);
	expect_sent(send);
	expect_written(write);
	expect_placed(&far, message.size, message.seed);
	must(fi_close(&far.mr->fid));
}

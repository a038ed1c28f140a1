// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Empty, huge, and one byte either side of where the protocol changes its ways. */
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/region.h"

#define FILLER_TAG 1

/* Descriptor, recycled record, burst, inject, packet, pinning, eager, and a batch of copies. */
static const size_t thresholds[] = { 120,      128,	     160,	   KIB,
				     8 * KIB,  8 * KIB + 24, 8 * KIB + 32, 8 * KIB + 64,
				     16 * KIB, 64 * KIB,     MIB };

#define EDGES (3 * ARRAY_SIZE(thresholds))

static struct message edge(size_t n)
{
	return MESSAGE(.size = thresholds[n / 3] + n % 3 - 1, .seed = n);
}

PROMISE(empty_operations_need_no_buffer)
{
	struct endpoint *a = rma_endpoint_open(), *b = rma_endpoint_open();
	struct region region = region_open(b, KIB, REMOTE_ACCESS);
	fi_addr_t to = address_of(a, &b->name);
	struct op *send = op_new(a, 0), *receive = op_new(b, 0);
	struct fid_mr *empty;

	transfer(a, b, MESSAGE(.size = 0));
	transfer(a, b, MESSAGE(.untagged = true, .data = 1));
	post(fi_tinject(a->ep, NULL, 0, to, 0));
	expect_message(post_receive(b, WANTED(.room = KIB)), MESSAGE(.size = 0));
	post(fi_sendv(a->ep, NULL, NULL, 0, to, send));
	post(fi_recvv(b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, receive));
	expect_message(receive, MESSAGE(.untagged = true));
	expect_sent(send);

	expect_written(post_write(a, region.target, 0, 0));
	expect_read(post_read(a, target_at(region.target, KIB), 0), 0);
	require_zeroes(region.bytes, KIB);
	region_close(&region);
	must(fi_mr_reg(a->domain, NULL, 0, FI_SEND, 0, 0, 0, &empty, NULL));
	must(fi_close(&empty->fid));
}

static void expect_cut(struct op *receive, struct message message, size_t cut)
{
	if (!cut) {
		expect_message(receive, message);
		return;
	}
	require_equal(op_wait(receive), FI_ETRUNC);
	require_equal(receive->result.len, message.size - cut);
	require_equal(receive->result.olen, cut);
	pattern_require(receive->buffer, message.size - cut, message.seed);
	op_release(receive, message.size - cut);
}

/* Into buffers that fit exactly, and then into ones that are a byte short. */
static void check_edges(struct endpoint *a, struct endpoint *b, bool late)
{
	for (size_t cut = 0; cut < 2; cut++) {
		struct op *sends[EDGES], *receives[EDGES];

		for (size_t n = 0; n < EDGES; n++) {
			if (!late)
				receives[n] = post_receive(b, WANTED(.room = edge(n).size - cut));
			sends[n] = post_send(a, &b->name, edge(n));
		}
		settle(a, b);
		for (size_t n = 0; n < EDGES; n++) {
			if (late)
				receives[n] = post_receive(b, WANTED(.room = edge(n).size - cut));
			expect_cut(receives[n], edge(n), cut);
			expect_sent(sends[n]);
		}
	}
}

PROMISE(edges_are_exact_or_truncated_early_late_and_without_credit)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	check_edges(a, b, false);
	check_edges(a, b, true);
	/* Ever smaller ones that stay unexpected, until not even an empty one has credit. */
	for (size_t size = 64 * KIB; size; size /= 16) {
		for (size_t n = 0; n < 20; n++)
			post_send(a, &b->name, MESSAGE(.size = size, .tag = FILLER_TAG));
	}
	check_edges(a, b, false);
	check_edges(a, b, true);
}

PROMISE(edges_are_written_and_read_exactly)
{
	struct endpoint *a = rma_endpoint_open(), *b = rma_endpoint_open();
	struct region region = region_open(b, 2 * MIB, REMOTE_ACCESS);

	for (size_t n = 0; n < EDGES; n++) {
		expect_written(post_write(a, region.target, edge(n).size, n));
		pattern_require(region.bytes, edge(n).size, n);
		require_zeroes(region.bytes + edge(n).size, KIB);
		expect_read(post_read(a, region.target, edge(n).size), n);
	}
	region_close(&region);
}

PROMISE(message_above_the_maximum_is_refused_at_once)
{
	struct endpoint *self = endpoint_open();

	transfer(self, self, MESSAGE(.size = SMALL));
	require_equal(fi_send(self->ep, "", self->info->ep_attr->max_msg_size + 1, NULL,
			      address_of(self, &self->name), NULL),
		      -FI_EMSGSIZE);
}

PROMISE(huge_messages_are_exact)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	/* The largest window, and then where 32 bits end. */
	const size_t sizes[] = { 64 * MIB - 1, 64 * MIB, 64 * MIB + 1, 2 * GIB + 1, 4 * GIB + 1 };

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++)
		transfer(a, b, MESSAGE(.size = sizes[n], .seed = n));
}

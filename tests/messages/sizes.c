// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Messages and RMA that are empty, huge, or within a byte of one of the protocol's thresholds. */
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define FILLER_TAG 1

/*
 * The largest send that is inline in a WQE (120), unexpected message with a pooled record
 * (128), inline write (160) and send that may be coalesced (1 KiB). Then the inject and packet
 * sizes (about 8 KiB), the smallest RMA that is registered rather than copied (16 KiB), the
 * eager limit (64 KiB), and a batch of rendezvous DATA packets (1 MiB).
 */
static const size_t thresholds[] = { 120,      128,	     160,	   KIB,
				     8 * KIB,  8 * KIB + 24, 8 * KIB + 32, 8 * KIB + 64,
				     16 * KIB, 64 * KIB,     MIB };

#define EDGES (3 * ARRAY_SIZE(thresholds))

/* Returns a message that is a byte below, at, or a byte above a threshold. */
static struct message edge(size_t n)
{
	return MESSAGE(.size = thresholds[n / 3] + n % 3 - 1, .seed = n);
}

TEST(empty_operations_need_no_buffer)
{
	struct endpoint *a = rma_endpoint_open(), *b = rma_endpoint_open();
	struct region region = region_open(b, KIB, REMOTE_ACCESS);
	fi_addr_t to = address_of(a, &b->name);
	struct op *send = op_new(a, 0), *receive = op_new(b, 0);
	struct fid_mr *empty;

	transfer(a, b, MESSAGE(.size = 0));
	transfer(a, b, MESSAGE(.untagged = true, .data = 1));
	post(fi_tinject(a->ep, NULL, 0, to, 0));
	expect_message(post_receive(b, WANTED(.size = KIB)), MESSAGE(.size = 0));
	post(fi_sendv(a->ep, NULL, NULL, 0, to, send));
	post(fi_recvv(b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, receive));
	expect_message(receive, MESSAGE(.untagged = true));
	expect_sent(send);

	expect_written(post_write(a, region.target, 0, 0));
	expect_read(post_read(a, target_at(region.target, KIB), 0), 0);
	assert_zeroes(region.bytes, KIB);
	region_close(&region);
	ASSERT_OK(fi_mr_reg(a->domain, NULL, 0, FI_SEND, 0, 0, 0, &empty, NULL));
	ASSERT_OK(fi_close(&empty->fid));
}

static void expect_received(struct op *receive, struct message message, size_t shortfall)
{
	if (!shortfall) {
		expect_message(receive, message);
		return;
	}
	ASSERT_EQUAL(op_wait(receive), FI_ETRUNC);
	ASSERT_EQUAL(receive->result.len, message.size - shortfall);
	ASSERT_EQUAL(receive->result.olen, shortfall);
	pattern_require(receive->buffer, message.size - shortfall, message.seed);
	op_release(receive, message.size - shortfall);
}

/*
 * Receives every edge into a buffer that fits exactly, and then into one that is a byte short.
 * If `late`, the receives are posted after the messages have arrived.
 */
static void check_edges(struct endpoint *a, struct endpoint *b, bool late)
{
	for (size_t shortfall = 0; shortfall < 2; shortfall++) {
		struct op *sends[EDGES], *receives[EDGES];

		for (size_t n = 0; n < EDGES; n++) {
			if (!late)
				receives[n] =
					post_receive(b, WANTED(.size = edge(n).size - shortfall));
			sends[n] = post_send(a, &b->name, edge(n));
		}
		flush_messages(a, b);
		for (size_t n = 0; n < EDGES; n++) {
			if (late)
				receives[n] =
					post_receive(b, WANTED(.size = edge(n).size - shortfall));
			expect_received(receives[n], edge(n), shortfall);
			expect_sent(sends[n]);
		}
	}
}

TEST(edges_are_exact_or_truncated_early_late_and_without_credit)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	check_edges(a, b, false);
	check_edges(a, b, true);
	/* Use up the eager credit, with ever smaller messages that stay unexpected. */
	for (size_t size = 64 * KIB; size; size /= 16) {
		for (size_t n = 0; n < 20; n++)
			post_send(a, &b->name, MESSAGE(.size = size, .tag = FILLER_TAG));
	}
	check_edges(a, b, false);
	check_edges(a, b, true);
}

TEST(edges_are_written_and_read_exactly)
{
	struct endpoint *a = rma_endpoint_open(), *b = rma_endpoint_open();
	struct region region = region_open(b, 2 * MIB, REMOTE_ACCESS);

	for (size_t n = 0; n < EDGES; n++) {
		expect_written(post_write(a, region.target, edge(n).size, n));
		pattern_require(region.bytes, edge(n).size, n);
		assert_zeroes(region.bytes + edge(n).size, KIB);
		expect_read(post_read(a, region.target, edge(n).size), n);
	}
	region_close(&region);
}

TEST(message_above_the_maximum_is_refused_at_once)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();

	transfer(a, b, MESSAGE(.size = SMALL));
	ASSERT_EQUAL(fi_send(a->ep, "", a->info->ep_attr->max_msg_size + 1, NULL,
			     address_of(a, &b->name), NULL),
		     -FI_EMSGSIZE);
}

TEST(huge_messages_are_exact)
{
	struct endpoint *a = endpoint_open(), *b = endpoint_open();
	/* Around the most that a rendezvous registers at once, and then past 31 and 32 bits. */
	const size_t sizes[] = { 64 * MIB - 1, 64 * MIB, 64 * MIB + 1, 2 * GIB + 1, 4 * GIB + 1 };

	for (size_t n = 0; n < ARRAY_SIZE(sizes); n++)
		transfer(a, b, MESSAGE(.size = sizes[n], .seed = n));
}

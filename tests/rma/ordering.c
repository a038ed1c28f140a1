// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The orders of RMA and atomics. Each case posts a chain of operations before it waits for any. */
#include <rdma/fi_atomic.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define CHAIN 40

/* Long operations are split, and short ones take other means, so the chains mix them. */
static size_t size_of(int i)
{
	return (const size_t[]){ 200 * KIB, SMALL, MEDIUM, 8, 70 * KIB }[i % 5];
}

static struct endpoint *ordered_open(uint64_t orders)
{
	struct fi_info *hints = rma_hints(FI_ATOMIC);
	struct endpoint *endpoint;

	hints->tx_attr->msg_order |= orders;
	hints->rx_attr->msg_order |= orders;
	endpoint = endpoint_open_with(hints);
	ASSERT_EQUAL(endpoint->info->tx_attr->msg_order, FI_ORDER_SAS | orders);
	return endpoint;
}

TEST(each_read_sees_the_write_before_it_and_not_the_one_after)
{
	const uint64_t orders = FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;
	struct endpoint *peer = ordered_open(orders), *owner = ordered_open(orders);
	struct region region = region_open(owner, size_of(0), REMOTE_ACCESS);
	struct op *writes[CHAIN], *reads[CHAIN];

	ASSERT(peer->info->ep_attr->max_order_war_size >= size_of(0));
	for (int i = 0; i < CHAIN; i++) {
		writes[i] = post_write(peer, region.target, size_of(i), i);
		reads[i] = post_read(peer, region.target, size_of(i));
	}
	for (int i = 0; i < CHAIN; i++) {
		expect_written(writes[i]);
		expect_read(reads[i], i);
	}
	region_close(&region);
}

static struct op *post_swap(struct endpoint *peer, struct target target, uint64_t value)
{
	struct op *op = op_new(peer, sizeof(value));

	post(fi_fetch_atomic(peer->ep, &value, 1, NULL, op->buffer, NULL,
			     address_of(peer, &target.owner), target.address, target.key, FI_UINT64,
			     FI_ATOMIC_WRITE, op));
	return op;
}

static uint64_t fetched(struct op *op)
{
	ASSERT_OK(-op_wait(op));
	return *(uint64_t *)op->buffer;
}

TEST(atomics_are_applied_in_turn)
{
	const uint64_t orders = FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
	struct endpoint *peer = ordered_open(orders), *owner = ordered_open(orders);
	struct region region = region_open(owner, sizeof(uint64_t), REMOTE_ACCESS);
	struct op *swaps[10 * CHAIN];

	for (size_t i = 0; i < ARRAY_SIZE(swaps); i++)
		swaps[i] = post_swap(peer, region.target, i + 1);
	for (size_t i = 0; i < ARRAY_SIZE(swaps); i++)
		ASSERT_EQUAL(fetched(swaps[i]), i);
	region_close(&region);
}

TEST(atomic_follows_a_long_write)
{
	const uint64_t orders = FI_ORDER_RAW | FI_ORDER_WAW;
	struct endpoint *peer = ordered_open(orders), *owner = ordered_open(orders);
	struct region region = region_open(owner, size_of(0), REMOTE_ACCESS);
	const size_t last = size_of(0) - sizeof(uint64_t);
	struct op *writes[CHAIN], *swaps[CHAIN];

	for (int i = 0; i < CHAIN; i++) {
		writes[i] = post_write(peer, region.target, size_of(0), i);
		swaps[i] = post_swap(peer, target_at(region.target, last), 0);
	}
	for (int i = 0; i < CHAIN; i++) {
		ASSERT_EQUAL(fetched(swaps[i]), *(uint64_t *)(writes[i]->buffer + last));
		expect_written(writes[i]);
	}
	region_close(&region);
}

TEST(message_arrives_after_the_write_before_it)
{
	struct endpoint *peer = ordered_open(FI_ORDER_SAW), *owner = ordered_open(FI_ORDER_SAW);
	struct region region = region_open(owner, size_of(0), REMOTE_ACCESS);

	for (int i = 0; i < CHAIN; i++) {
		const struct message message = { .size = SMALL, .seed = i };
		struct op *receive = post_receive(owner, just(message));
		struct op *write = post_write(peer, region.target, size_of(i), i);
		struct op *send = post_send(peer, &owner->name, message);

		expect_message(receive, message);
		pattern_require(region.bytes, size_of(i), i);
		expect_written(write);
		expect_sent(send);
	}
	region_close(&region);
}

TEST(failed_write_holds_up_nothing_behind_it)
{
	struct endpoint *peer = ordered_open(FI_ORDER_WAW), *owner = ordered_open(FI_ORDER_WAW);
	struct region region = region_open(owner, MEDIUM, REMOTE_ACCESS);
	struct op *bad = post_write(peer, target_at(region.target, 1), MEDIUM, 1);
	struct op *good = post_write(peer, region.target, MEDIUM, 2);

	ASSERT_EQUAL(op_wait(bad), FI_EACCES);
	expect_written(good);
	pattern_require(region.bytes, MEDIUM, 2);
	region_close(&region);
}

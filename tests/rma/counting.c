// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Counters, fences and completion levels: when an operation is complete,
 * and which end counts it.
 */
#include <rdma/fi_atomic.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

enum {
	SENDS,
	RECEIVES,
	READS,
	WRITES,
	REMOTE_READS,
	REMOTE_WRITES,
	KINDS
};

/* An endpoint with a separate counter bound for each kind of operation. */
struct counted {
	struct endpoint *endpoint;
	struct fid_cntr *counters[KINDS];
};

static struct fid_cntr *counter_open(const struct endpoint *endpoint)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP };
	struct fid_cntr *counter;

	ASSERT_OK(fi_cntr_open(endpoint->domain, &attr, &counter, NULL));
	return counter;
}

static struct counted counted_open(void)
{
	const uint64_t flags[] = { FI_SEND,  FI_RECV,	     FI_READ,
				   FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct counted counted = { .endpoint =
					   endpoint_prepare(rma_hints(FI_ATOMIC | FI_RMA_EVENT)) };

	for (int kind = 0; kind < KINDS; kind++) {
		counted.counters[kind] = counter_open(counted.endpoint);
		ASSERT_OK(fi_ep_bind(counted.endpoint->ep, &counted.counters[kind]->fid,
				     flags[kind]));
	}
	ASSERT_OK(fi_enable(counted.endpoint->ep));
	return counted;
}

static void counted_close(struct counted *counted)
{
	ASSERT_EQUAL(fi_close(&counted->counters[SENDS]->fid), -FI_EBUSY);
	ASSERT_OK(fi_close(&counted->endpoint->ep->fid));
	counted->endpoint->ep = NULL;
	for (int kind = 0; kind < KINDS; kind++)
		ASSERT_OK(fi_close(&counted->counters[kind]->fid));
}

static void expect_count(struct fid_cntr *counter, uint64_t count)
{
	while (fi_cntr_read(counter) < count)
		progress();
	ASSERT_EQUAL(fi_cntr_read(counter), count);
}

TEST(each_message_counts_once_and_a_peek_not_at_all)
{
	struct counted from = counted_open(), to = counted_open();
	struct op *truncated;

	transfer(from.endpoint, to.endpoint, MESSAGE(.size = 30000));
	transfer(from.endpoint, to.endpoint, MESSAGE(.size = LARGE));
	post(fi_tinject(from.endpoint->ep, "long", 4, address_of(from.endpoint, &to.endpoint->name),
			9));
	expect_count(from.counters[SENDS], 3);
	ASSERT_OK(-peek(to.endpoint, WANTED(.tag = 9), 0)->result.err);
	expect_nothing_waiting(from.endpoint);
	expect_count(to.counters[RECEIVES], 2);

	truncated = post_receive(to.endpoint, WANTED(.size = 1, .tag = 9));
	ASSERT_EQUAL(op_wait(truncated), FI_ETRUNC);
	ASSERT_EQUAL(fi_cntr_readerr(to.counters[RECEIVES]), 1);
	ASSERT_EQUAL(fi_cntr_readerr(from.counters[RECEIVES]), 0);
	/* The rendezvous used an RDMA read, which must not count as one of the application's. */
	expect_count(to.counters[READS], 0);
	expect_count(from.counters[REMOTE_READS], 0);
	counted_close(&from);
	counted_close(&to);
}

TEST(each_access_counts_once_at_both_ends_after_its_bytes)
{
	struct counted from = counted_open(), to = counted_open();
	struct region region = region_open(to.endpoint, LARGE, REMOTE_ACCESS);
	struct region other = region_open(to.endpoint, 8, REMOTE_ACCESS);
	struct fid_cntr *mr_counter = counter_open(to.endpoint);
	fi_addr_t peer = address_of(from.endpoint, &to.endpoint->name);
	struct op *write = op_new(from.endpoint, LARGE), *fetch = op_new(from.endpoint, 8);
	const struct iovec halves[] = { { write->buffer, MIB / 2 },
					{ write->buffer + MIB / 2, LARGE - MIB / 2 } };
	const uint64_t one = 1;

	ASSERT_OK(fi_mr_bind(region.mr, &mr_counter->fid, FI_REMOTE_WRITE));
	ASSERT_OK(fi_mr_enable(region.mr));
	pattern_fill(write->buffer, LARGE, 1);
	post(fi_writev(from.endpoint->ep, halves, NULL, 2, peer, region.target.address,
		       region.target.key, write));
	expect_count(mr_counter, 1);
	pattern_require(region.bytes, LARGE, 1);
	expect_written(write);

	expect_read(post_read(from.endpoint, region.target, LARGE), 1);
	post(fi_inject_write(from.endpoint->ep, &one, 8, peer, other.target.address,
			     other.target.key));
	expect_count(from.counters[WRITES], 2);
	post(fi_inject_atomic(from.endpoint->ep, &one, 1, peer, other.target.address,
			      other.target.key, FI_UINT64, FI_SUM));
	expect_count(from.counters[WRITES], 3);
	ASSERT_EQUAL(*(uint64_t *)other.bytes, 2);
	post(fi_fetch_atomic(from.endpoint->ep, &one, 1, NULL, fetch->buffer, NULL, peer,
			     other.target.address, other.target.key, FI_UINT64, FI_SUM, fetch));
	expect_count(from.counters[READS], 2);

	ASSERT_EQUAL(op_wait(post_write(from.endpoint, other.target, 9, 0)), FI_EACCES);
	ASSERT_EQUAL(fi_cntr_readerr(from.counters[WRITES]), 1);
	expect_count(to.counters[REMOTE_WRITES], 3);
	expect_count(to.counters[REMOTE_READS], 2);
	expect_count(mr_counter, 1);

	fetch = op_new(from.endpoint, 8);
	post(fi_fetch_atomic(from.endpoint->ep, &one, 1, NULL, fetch->buffer, NULL, peer,
			     region.target.address, region.target.key, FI_UINT64, FI_SUM, fetch));
	ASSERT_OK(-op_wait(fetch));
	ASSERT_EQUAL(fi_cntr_read(mr_counter), 2);

	ASSERT_EQUAL(fi_close(&mr_counter->fid), -FI_EBUSY);
	region_close(&region);
	region_close(&other);
	ASSERT_OK(fi_close(&mr_counter->fid));
	counted_close(&from);
	counted_close(&to);
}

TEST(mr_counts_only_writes_that_use_its_key)
{
	struct endpoint *self = rma_endpoint_open();
	struct counted to = counted_open();
	struct region region = region_open(to.endpoint, 8, REMOTE_ACCESS);
	struct region other = region_open(to.endpoint, 8, REMOTE_ACCESS);
	struct fid_cntr *counter = counter_open(to.endpoint);
	struct target wrong_key = region.target;
	struct op *both = op_new(self, 16);
	const struct iovec iov = { both->buffer, both->size };
	const struct fi_rma_iov targets[] = { { region.target.address, 8, region.target.key },
					      { other.target.address, 8, other.target.key } };
	const struct fi_msg_rma msg = { &iov,	 NULL, 1,    address_of(self, &to.endpoint->name),
					targets, 2,    both, 0 };

	ASSERT_OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
	/* A zero-length write succeeds with any key, as in InfiniBand. */
	wrong_key.key ^= 1ULL << 63;
	expect_written(post_write(self, wrong_key, 0, 0));
	expect_count(to.counters[REMOTE_WRITES], 1);
	ASSERT_EQUAL(fi_cntr_read(counter), 0);

	expect_written(post_write(self, region.target, 0, 0));
	expect_count(to.counters[REMOTE_WRITES], 2);
	ASSERT_EQUAL(fi_cntr_read(counter), 1);
	post(fi_writemsg(self->ep, &msg, FI_COMPLETION));
	expect_written(both);
	expect_count(to.counters[REMOTE_WRITES], 3);
	ASSERT_EQUAL(fi_cntr_read(counter), 2);

	region_close(&region);
	region_close(&other);
	ASSERT_OK(fi_close(&counter->fid));
	counted_close(&to);
}

TEST(write_to_a_closed_region_is_not_counted_for_its_successor)
{
	struct endpoint *self = rma_endpoint_open();
	struct endpoint *owner = endpoint_open_with(rma_hints(FI_RMA_EVENT));
	struct region region = region_open(owner, 8, REMOTE_ACCESS);
	struct fid_cntr *counter = counter_open(owner);
	struct fi_cq_tagged_entry entry;
	struct fid_ep *refused;

	/* The owner is not polled, so the write's remote event stays in the owner's NIC CQ. */
	post_write(self, region.target, 8, 1);
	while (fi_cq_read(self->cq, &entry, 1) == -FI_EAGAIN)
		;
	region_close(&region);
	region = region_open(owner, 8, REMOTE_ACCESS);
	ASSERT_OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
	ASSERT_EQUAL(fi_cntr_read(counter), 0);
	region_close(&region);
	ASSERT_OK(fi_close(&counter->fid));

	/* That domain was opened without FI_RMA_EVENT, so its endpoints cannot have it. */
	ASSERT_EQUAL(fi_endpoint(self->domain, owner->info, &refused, NULL), -FI_EINVAL);
}

TEST(fenced_operations_follow_all_that_came_before)
{
	struct endpoint *self = endpoint_open_with(rma_hints(FI_FENCE));
	struct endpoint *owner = rma_endpoint_open();
	struct region region = region_open(owner, 2 * MIB, REMOTE_ACCESS);
	fi_addr_t peer = address_of(self, &owner->name);

	for (uint64_t round = 0; round < 5; round++) {
		struct op *signal = post_receive(owner, WANTED(.size = 8, .untagged = true));
		struct op *write = post_write(self, region.target, region.size, round), *read;
		struct iovec iov = { &(uint64_t){ round }, 8 };
		struct fi_rma_iov tail = { region.target.address + region.size - 8, 8,
					   region.target.key };

		post(fi_sendmsg(self->ep, &(struct fi_msg){ &iov, NULL, 1, peer, NULL, 0 },
				FI_INJECT | FI_FENCE));
		*(uint64_t *)iov.iov_base = ~round;
		ASSERT_OK(-op_wait(signal));
		pattern_require(region.bytes, region.size, round);
		ASSERT_EQUAL(*(uint64_t *)signal->buffer, round);
		expect_written(write);

		/* Unfenced, the short write would overtake the long one. The read must wait too. */
		write = post_write(self, region.target, region.size, round);
		post(fi_writemsg(self->ep,
				 &(struct fi_msg_rma){ &iov, NULL, 1, peer, &tail, 1, NULL, 0 },
				 FI_INJECT | FI_FENCE));
		read = post_read(self, region.target, MIB);
		expect_written(write);
		expect_read(read, round);
		while (*(volatile uint64_t *)(region.bytes + region.size - 8) != ~round)
			progress();
	}
	region_close(&region);
}

static struct op *send_at_level(struct endpoint *sender, const struct name *to, uint64_t level)
{
	struct op *op = op_new(sender, MEDIUM);
	struct iovec iov = { op->buffer, op->size };
	struct fi_msg_tagged msg = { &iov, NULL, 1, address_of(sender, to), .context = op };

	pattern_fill(op->buffer, op->size, 0);
	post(fi_tsendmsg(sender->ep, &msg, FI_COMPLETION | level));
	return op;
}

TEST(only_the_inject_level_completes_without_the_peer)
{
	const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
				    FI_DELIVERY_COMPLETE };
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();
	struct name name = receiver->name;
	struct op *matched;

	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		expect_sent(send_at_level(sender, &name, levels[i]));
		expect_message(post_receive(receiver, WANTED(.size = MEDIUM)),
			       MESSAGE(.size = MEDIUM));
	}
	matched = send_at_level(sender, &name, FI_MATCH_COMPLETE);
	flush_messages(sender, receiver);
	ASSERT(!matched->done);
	expect_message(post_receive(receiver, WANTED(.size = MEDIUM)), MESSAGE(.size = MEDIUM));
	expect_sent(matched);

	ASSERT_OK(fi_close(&receiver->ep->fid));
	receiver->ep = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		struct op *send = send_at_level(endpoint_open(), &name, levels[i]);

		ASSERT_EQUAL(op_wait(send), levels[i] == FI_INJECT_COMPLETE ? 0 : FI_ECONNRESET);
	}
}

/* This is how the last barrier of an OpenSHMEM program ends. */
TEST(counted_atomic_succeeds_though_its_target_closes_on_seeing_it)
{
	struct endpoint *peer = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct endpoint *owner = endpoint_open_with(rma_hints(FI_ATOMIC | FI_RMA_EVENT));
	struct region flag = region_open(owner, sizeof(uint64_t), REMOTE_ACCESS);
	struct op *add = op_new(peer, 0);
	const uint64_t one = 1;

	transfer(peer, owner, MESSAGE(.size = LARGE));
	peer->polling = POLL_NEVER;
	ASSERT_OK(fi_atomic(peer->ep, &one, 1, NULL, address_of(peer, &owner->name),
			    flag.target.address, flag.target.key, FI_UINT64, FI_SUM, add));
	while (!__atomic_load_n((uint64_t *)flag.bytes, __ATOMIC_ACQUIRE))
		progress();
	region_close(&flag);
	endpoint_close(owner);
	peer->polling = POLL_AND_READ;
	ASSERT_OK(-op_wait(add));
}

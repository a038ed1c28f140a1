// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Completion levels (FI_INJECT_COMPLETE to FI_DELIVERY_COMPLETE), FI_FENCE and fi_cancel(). */
#include <rdma/fi_atomic.h>
#include <stdlib.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define MULTI_PACKET 30000
#define ROUNDS 50

static struct op *send_with(struct endpoint *sender, const struct endpoint *receiver,
			    struct message message, uint64_t flags)
{
	struct op *op = op_new(sender, message.size);
	const struct fi_msg_tagged msg = {
		.msg_iov = &(struct iovec){ op->buffer, op->size },
		.iov_count = 1,
		.addr = address_of(sender, &receiver->name),
		.tag = message.tag,
		.context = op,
	};

	pattern_fill(op->buffer, op->size, message.seed);
	post(fi_tsendmsg(sender->ep, &msg, FI_COMPLETION | flags));
	return op;
}

/*
 * Completes a later send that needs only the receiver's NIC. By then, any earlier send that
 * does not wait for the receiving provider has completed too.
 */
static void flush_sends(struct endpoint *sender, const struct endpoint *receiver)
{
	expect_sent(send_with(sender, receiver, MESSAGE(.tag = 99), FI_TRANSMIT_COMPLETE));
}

/* The offer of a channel wakes a local receiver's progress thread, which may then deliver. */
static bool only_polling_delivers(void)
{
	const char *shm = getenv("FI_BRAID_SHM");

	return shm && *shm == '0';
}

TEST(delivery_complete_means_that_the_posted_buffer_is_filled)
{
	static const size_t sizes[] = { SMALL, MEDIUM, MULTI_PACKET, MEDIUM };
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		const struct message message = { .size = sizes[i], .seed = i };
		uint64_t inject = i == ARRAY_SIZE(sizes) - 1 ? FI_INJECT : 0;
		struct op *receive = post_receive(receiver, just(message)), *send;

		receiver->polling = POLL_NEVER;
		send = send_with(sender, receiver, message, FI_DELIVERY_COMPLETE | inject);
		flush_sends(sender, receiver);
		ASSERT(!send->done || !only_polling_delivers());
		receiver->polling = POLL_AND_READ;
		expect_sent(send);
		pattern_require(receive->buffer, message.size, message.seed);
		expect_message(receive, message);
	}
	expect_sent(send_with(sender, receiver, MESSAGE(.size = SMALL), FI_DELIVERY_COMPLETE));
}

TEST(inject_is_counted_at_the_endpoints_completion_level)
{
	struct endpoint *receiver = endpoint_open(), *sender;
	struct fi_info *hints = open_mpi_hints();
	struct fid_cntr *counter;

	hints->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
	sender = endpoint_prepare(hints);
	ASSERT_OK(fi_cntr_open(sender->domain, &(struct fi_cntr_attr){}, &counter, NULL));
	ASSERT_OK(fi_ep_bind(sender->ep, &counter->fid, FI_SEND));
	ASSERT_OK(fi_enable(sender->ep));

	receiver->polling = POLL_NEVER;
	post(fi_tinject(sender->ep, "", 1, address_of(sender, &receiver->name), 0));
	flush_sends(sender, receiver);
	if (only_polling_delivers())
		ASSERT_EQUAL(fi_cntr_read(counter), 1);
	receiver->polling = POLL_AND_READ;
	while (fi_cntr_read(counter) < 2)
		progress();

	ASSERT_OK(fi_close(&sender->ep->fid));
	sender->ep = NULL;
	ASSERT_OK(fi_close(&counter->fid));
}

static struct op *fenced_write(struct endpoint *writer, struct target target, uint64_t seed)
{
	struct op *op = op_new(writer, SMALL);
	const struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){ op->buffer, op->size },
		.iov_count = 1,
		.addr = address_of(writer, &target.owner),
		.rma_iov = &(struct fi_rma_iov){ target.address, op->size, target.key },
		.rma_iov_count = 1,
		.context = op,
	};

	pattern_fill(op->buffer, op->size, seed);
	post(fi_writemsg(writer->ep, &msg, FI_COMPLETION | FI_FENCE | FI_DELIVERY_COMPLETE));
	return op;
}

TEST(fenced_write_replaces_what_a_send_of_any_level_stored)
{
	static const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE, FI_INJECT };
	struct endpoint *sender = rma_endpoint_open(), *receiver = rma_endpoint_open();
	struct region region = region_open(receiver, SMALL, REMOTE_ACCESS);
	struct endpoint *third = endpoint_open();

	for (size_t i = 0; i < ROUNDS; i++) {
		struct op *receive = op_new(receiver, 0), *send, *write;

		post(fi_trecv(receiver->ep, region.bytes, SMALL, NULL, FI_ADDR_UNSPEC, 0, 0,
			      receive));
		receiver->polling = POLL_NEVER;
		send = send_with(sender, receiver, MESSAGE(.size = SMALL, .seed = ROUNDS),
				 levels[i % ARRAY_SIZE(levels)]);
		write = fenced_write(sender, region.target, i);
		/* Two round trips give the write time to go out, if the fence fails to hold it. */
		for (int n = 0; n < 2; n++)
			expect_sent(post_send(sender, &third->name, MESSAGE(.tag = 99)));
		receiver->polling = POLL_AND_READ;
		expect_written(write);
		expect_sent(send);
		ASSERT_OK(-op_wait(receive));
		pattern_require(region.bytes, SMALL, i);
	}
	region_close(&region);
}

TEST(fence_among_writes_needs_no_progress_at_the_target)
{
	struct endpoint *writer = rma_endpoint_open(), *target = rma_endpoint_open();
	struct region region = region_open(target, SMALL, REMOTE_ACCESS);
	struct op *first;

	target->polling = POLL_NEVER;
	first = post_write(writer, region.target, SMALL, 1);
	expect_written(fenced_write(writer, region.target, 2));
	ASSERT(first->done);
	pattern_require(region.bytes, SMALL, 2);
	region_close(&region);
}

TEST(commit_complete_is_refused)
{
	struct endpoint *self = endpoint_open(), *peer = endpoint_open();
	const struct fi_msg msg = { .addr = address_of(self, &peer->name) };
	struct fi_info *hints = open_mpi_hints(), *info;

	ASSERT_EQUAL(fi_sendmsg(self->ep, &msg, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
	hints->tx_attr->op_flags |= FI_COMMIT_COMPLETE;
	ASSERT_EQUAL(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	transfer(self, peer, MESSAGE(.size = SMALL));
}

TEST(fetching_atomic_needs_only_the_right_to_write)
{
	struct endpoint *self = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct endpoint *owner = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct region region = region_open(owner, sizeof(uint64_t), FI_REMOTE_WRITE);
	struct op *fetch = op_new(self, sizeof(uint64_t));
	const uint64_t five = 5;

	*(uint64_t *)region.bytes = 2;
	post(fi_fetch_atomic(self->ep, &five, 1, NULL, fetch->buffer, NULL,
			     address_of(self, &owner->name), region.target.address,
			     region.target.key, FI_UINT64, FI_SUM, fetch));
	ASSERT_OK(-op_wait(fetch));
	ASSERT(*(uint64_t *)fetch->buffer == 2 && *(uint64_t *)region.bytes == 7);
	ASSERT_EQUAL(op_wait(post_read(self, region.target, sizeof(uint64_t))), FI_EACCES);
	region_close(&region);
}

TEST(unmatched_send_can_be_canceled_and_a_claimed_one_cannot)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();
	const struct message claimed_message = { .size = LARGE, .seed = 1 };
	struct op *canceled = post_send(sender, &receiver->name, MESSAGE(.size = LARGE));
	struct op *claimed = post_send(sender, &receiver->name, claimed_message), *claim;

	flush_messages(sender, receiver);
	ASSERT_OK(fi_cancel(&sender->ep->fid, canceled));
	ASSERT_EQUAL(op_wait(canceled), FI_ECANCELED);

	claim = peek(receiver, just(claimed_message), FI_CLAIM);
	ASSERT_OK(fi_cancel(&sender->ep->fid, claimed));
	flush_messages(sender, receiver);
	claim->done = false;
	post(fi_trecvmsg(
		receiver->ep,
		&(struct fi_msg_tagged){ .msg_iov = &(struct iovec){ claim->buffer, claim->size },
					 .iov_count = 1,
					 .context = claim },
		FI_CLAIM | FI_COMPLETION));
	expect_message(claim, claimed_message);
	expect_sent(claimed);
	expect_nothing_waiting(receiver);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Triggered operations and deferred work. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_trigger.h>

#include "tests/harness/message.h"
#include "tests/harness/waiter.h"

static struct endpoint *triggering_open(void)
{
	return endpoint_open_with(rma_hints(FI_ATOMIC | FI_TRIGGER));
}

static struct fid_cntr *counter_open(const struct endpoint *endpoint)
{
	return waitable_counter_open(endpoint, FI_WAIT_UNSPEC);
}

static struct op *send_at(struct endpoint *sender, const struct name *to, struct fid_cntr *counter,
			  size_t threshold, uint64_t tag)
{
	struct op *op = op_new(sender, 0);
	const struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						      .trigger.threshold = { counter, threshold } };

	memcpy(&op->context, &context, sizeof(context));
	ASSERT_OK(fi_tsendmsg(sender->ep,
			      &(struct fi_msg_tagged){
				      .addr = address_of(sender, to), .tag = tag, .context = op },
			      FI_TRIGGER | FI_COMPLETION));
	return op;
}

static void expect_next_tag(struct endpoint *receiver, uint64_t tag)
{
	expect_message(post_receive(receiver, WANTED(.ignore = ANY_TAG)), MESSAGE(.tag = tag));
}

static void expect_no_message(struct endpoint *sender, struct endpoint *receiver)
{
	flush_messages(sender, receiver);
	expect_nothing_waiting(receiver);
}

TEST(operations_start_at_their_thresholds_and_in_that_order)
{
	struct endpoint *sender = triggering_open(), *receiver = endpoint_open();
	struct fid_cntr *counter = counter_open(sender);
	struct op *last = send_at(sender, &receiver->name, counter, 5, 4);

	send_at(sender, &receiver->name, counter, 3, 2);
	send_at(sender, &receiver->name, counter, 3, 3);
	send_at(sender, &receiver->name, counter, 2, 1);
	ASSERT_OK(fi_cntr_add(counter, 1));
	ASSERT_OK(fi_cntr_adderr(counter, 9));
	expect_no_message(sender, receiver);
	ASSERT_OK(fi_cntr_set(counter, 4));
	for (uint64_t tag = 1; tag <= 3; tag++)
		expect_next_tag(receiver, tag);
	expect_no_message(sender, receiver);

	/* A threshold that has been passed needs no further change. */
	send_at(sender, &receiver->name, counter, 1, 7);
	expect_next_tag(receiver, 7);
	ASSERT_EQUAL(fi_close(&counter->fid), -FI_EBUSY);
	ASSERT_OK(fi_cancel(&sender->ep->fid, last));
	expect_error(last, FI_ECANCELED);
	ASSERT_OK(fi_close(&counter->fid));
}

static void queue(const struct endpoint *endpoint, struct fi_deferred_work *work)
{
	ASSERT_OK(fi_control(&endpoint->domain->fid, FI_QUEUE_WORK, work));
}

/* The middle rank makes no call between the two hops, and its operand arrives only after queuing. */
TEST(received_value_is_added_on_without_the_application)
{
	struct endpoint *first = endpoint_open(), *middle = triggering_open();
	struct endpoint *last = endpoint_open_with(rma_hints(FI_ATOMIC));
	struct fid_cntr *start = counter_open(middle), *received = counter_open(middle);
	struct fid_cntr *added = counter_open(middle);
	struct region sum = region_open(last, sizeof(uint64_t), REMOTE_ACCESS);
	uint64_t sent = 42, value = 0;
	const struct iovec iov = { &value, sizeof(value) };
	const struct fi_ioc ioc = { &value, 1 };
	const struct fi_rma_ioc target = { sum.target.address, 1, sum.target.key };
	struct fi_op_msg receive = { middle->ep, { &iov, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 }, 0 };
	struct fi_op_atomic add = { middle->ep,
				    { &ioc, NULL, 1, address_of(middle, &last->name), &target, 1,
				      FI_UINT64, FI_SUM, NULL, 0 },
				    0 };
	struct fi_deferred_work work[] = {
		{ .triggering_cntr = start,
		  .completion_cntr = received,
		  .op_type = FI_OP_RECV,
		  .op.msg = &receive },
		{ .threshold = 1,
		  .triggering_cntr = received,
		  .completion_cntr = added,
		  .op_type = FI_OP_ATOMIC,
		  .op.atomic = &add },
	};

	queue(middle, &work[1]);
	queue(middle, &work[0]);
	middle->polling = POLL_NEVER;
	ASSERT_EQUAL(fi_close(&added->fid), -FI_EBUSY);
	post(fi_inject(first->ep, &sent, sizeof(sent), address_of(first, &middle->name)));
	while (!__atomic_load_n((uint64_t *)sum.bytes, __ATOMIC_ACQUIRE))
		progress();
	ASSERT_EQUAL(*(uint64_t *)sum.bytes, sent);
	ASSERT_OK(fi_cntr_wait(added, 1, FOR_EVER));
	ASSERT_EQUAL(fi_cq_read(middle->cq, NULL, 0), -FI_EAGAIN);
	region_close(&sum);
	ASSERT_OK(fi_close(&start->fid));
	ASSERT_OK(fi_close(&received->fid));
	ASSERT_OK(fi_close(&added->fid));
}

TEST(deferred_work_counts_errors_and_can_be_withdrawn)
{
	struct endpoint *sender = triggering_open(), *receiver = endpoint_open();
	struct fid_cntr *first = counter_open(sender), *second = counter_open(sender);
	struct fi_op_cntr add = { second, 10 };
	struct fi_deferred_work work[3];
	struct fid *domain = &sender->domain->fid;

	for (size_t i = 0; i < ARRAY_SIZE(work); i++) {
		work[i] = (struct fi_deferred_work){ .threshold = i + 1,
						     .triggering_cntr = first,
						     .op_type = FI_OP_CNTR_ADD,
						     .op.cntr = &add };
		queue(sender, &work[i]);
	}
	send_at(sender, &receiver->name, second, 10, 1);
	ASSERT_OK(fi_control(domain, FI_CANCEL_WORK, &work[0]));
	ASSERT_EQUAL(fi_control(domain, FI_CANCEL_WORK, &work[0]), -FI_ENOENT);
	ASSERT_OK(fi_cntr_add(first, 1));
	ASSERT_EQUAL(fi_cntr_read(second), 0);
	ASSERT_OK(fi_cntr_adderr(first, 1));
	expect_next_tag(receiver, 1);
	ASSERT_OK(fi_control(domain, FI_FLUSH_WORK, NULL));
	ASSERT_OK(fi_cntr_add(first, 1));
	ASSERT_EQUAL(fi_cntr_read(second), 10);
	ASSERT_OK(fi_close(&first->fid));
	ASSERT_OK(fi_close(&second->fid));
}

TEST(closing_an_endpoint_frees_the_counters_of_its_work)
{
	struct endpoint *endpoint = triggering_open(), *peer = endpoint_open();
	struct fid_cntr *start = counter_open(endpoint), *done = counter_open(endpoint);
	struct fi_op_msg receive = { endpoint->ep, { .addr = FI_ADDR_UNSPEC }, 0 };
	struct fi_deferred_work work[2];

	/* The first is posted at once, and the second never. */
	for (size_t i = 0; i < ARRAY_SIZE(work); i++) {
		work[i] = (struct fi_deferred_work){ .threshold = i,
						     .triggering_cntr = start,
						     .completion_cntr = done,
						     .op_type = FI_OP_RECV,
						     .op.msg = &receive };
		queue(endpoint, &work[i]);
	}
	transfer(peer, endpoint, MESSAGE(.size = SMALL));
	ASSERT_EQUAL(fi_tsendmsg(peer->ep, &(struct fi_msg_tagged){}, FI_TRIGGER), -FI_EBADFLAGS);
	ASSERT_EQUAL(fi_tsendmsg(endpoint->ep, &(struct fi_msg_tagged){}, FI_TRIGGER), -FI_EINVAL);
	ASSERT_OK(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
	ASSERT_OK(fi_close(&start->fid));
	ASSERT_OK(fi_close(&done->fid));
}

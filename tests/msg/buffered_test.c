// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests buffered sends, and the bundles in which short ones share a packet. */
#include "libbraid/msg/wire.h"
#include "libbraid/msg/worker.h"
#include "tests/msg/protocol_nodes.h"

static unsigned int packets[MSG_PKT_TYPES];
static enum msg_packet_type type_to_lose;
static struct node *sender, *receiver;

static bool count_packet(const struct braid_sqe *sqe)
{
	const struct msg_header *header =
		sqe->flags & BRAID_SQE_INLINE ?
			(const void *)sqe->data :
			(const void *)(uintptr_t)le64toh(sqe->local_address);

	if (sqe->opcode != BRAID_OP_SEND)
		return false;
	packets[header->type]++;
	return header->type == type_to_lose;
}

static int start(void **state)
{
	reset_fabric(state);
	fake_fabric.defers_doorbells = true;
	fake_fabric.loses = count_packet;
	memset(packets, 0, sizeof(packets));
	type_to_lose = 0;
	sender = add_node(64 * MIB);
	receiver = add_node(64 * MIB);
	return 0;
}

static void send_whole(size_t number, size_t length, uint32_t flags, struct op *op)
{
	const struct msg_op_args args = {
		.iov = &(struct iovec){ pattern + number, length },
		.iov_count = 1,
		.length = length,
		.peer = &receiver->address,
		.data = number,
		.context = op,
		.flags = MSG_OP_TAGGED | MSG_OP_CQ_DATA | MSG_OP_SIGNALED | flags,
	};

	*op = (struct op){};
	assert_int_equal(msg_send(sender->endpoint, &args), 0);
}

static void send_and_expect_completion(size_t number, size_t length)
{
	struct op send;

	send_whole(number, length, MSG_OP_BUFFERED, &send);
	poll_completions(sender);
	assert_true(send.done);
	assert_int_equal(send.result.status, MSG_STATUS_OK);
}

static void receive_and_check(size_t number, size_t length)
{
	struct op receive;

	receive_message(receiver, 0, 0, length, &receive);
	expect_message(&receive, number, length);
}

static void buffered_send_completes_at_once_and_closing_delivers_it(void **state)
{
	send_and_expect_completion(0, MSG_MAX_EAGER);
	for (size_t i = 1; i < 50; i++)
		send_and_expect_completion(i, i);
	close_node(sender);
	receive_and_check(0, MSG_MAX_EAGER);
	for (size_t i = 1; i < 50; i++)
		receive_and_check(i, i);
}

static void long_send_behind_unacknowledged_ones_waits_for_its_ack(void **state)
{
	struct op second;

	send_and_expect_completion(0, MSG_MAX_EAGER);
	send_whole(1, MSG_MAX_EAGER, MSG_OP_BUFFERED, &second);
	poll_completions(sender);
	assert_false(second.done);
	await(&second);
	assert_int_equal(second.result.status, MSG_STATUS_OK);
}

static void expect_failure_without_context(void)
{
	const struct msg_completion *failure;

	while (fake_fabric_run())
		msg_worker_progress(sender->worker);
	failure = list_first(&sender->completions, struct msg_completion, entry);
	assert_non_null(failure);
	assert_int_equal(failure->status, MSG_STATUS_STOPPED_ANSWERING);
	assert_null(failure->context);
}

static void failure_after_a_buffered_send_has_completed_is_reported(void **state)
{
	type_to_lose = MSG_PKT_FRAGMENT;
	send_and_expect_completion(0, MSG_MAX_EAGER);
	expect_failure_without_context();
}

static void failure_of_a_bundle_is_reported(void **state)
{
	type_to_lose = MSG_PKT_BUNDLE;
	for (size_t i = 0; i < 10; i++)
		send_and_expect_completion(i, 8);
	expect_failure_without_context();
}

static void burst_of_buffered_sends_takes_two_packets(void **state)
{
	for (size_t i = 0; i < 100; i++)
		send_and_expect_completion(i, i % 13);
	for (size_t i = 0; i < 100; i++)
		receive_and_check(i, i % 13);
	assert_int_equal(packets[MSG_PKT_EAGER], 1);
	assert_int_equal(packets[MSG_PKT_BUNDLE], 1);
}

/* There are more bytes than credit, and the NIC reads the bundles at random moments. */
static void bundled_messages_keep_their_order_among_all_others(void **state)
{
	enum {
		COUNT = 4000
	};
	static struct op sends[COUNT];
	static size_t lengths[COUNT];

	for (size_t i = 0; i < COUNT; i++) {
		lengths[i] = random_below(random_below(20) ? 1200 : 20000);
		send_whole(i % MESSAGES, lengths[i], random_below(20) ? MSG_OP_BUFFERED : 0,
			   &sends[i]);
		if (!random_below(8))
			progress_all();
	}
	for (size_t i = 0; i < COUNT; i++)
		receive_and_check(i % MESSAGES, lengths[i]);
	run_until_idle();
	for (size_t i = 0; i < COUNT; i++)
		assert_true(sends[i].done && !sends[i].result.status);
	assert_true(packets[MSG_PKT_BUNDLE] && packets[MSG_PKT_RTS]);
}

static void bundle_that_memory_interrupts_delivers_each_message_once(void **state)
{
	receiver->worker->small_unexp.available = 4;
	for (size_t i = 0; i < 10; i++)
		send_and_expect_completion(i, 8);
	for (int round = 0; round < 10; round++)
		progress_all();
	assert_int_equal(receiver->worker->small_unexp.available, 0);
	for (size_t i = 0; i < 10; i++)
		receive_and_check(i, 8);
}

static void record_that_overruns_its_bundle_is_not_delivered(void **state)
{
	const struct {
		struct msg_header header;
		struct msg_wire_record record;
		uint8_t data[8];
	} packet = { .header = { .type = MSG_PKT_BUNDLE, .seq = htole32(MSG_INITIAL_SEQ) },
		     .record = { .flags = MSG_WIRE_TAGGED, .envelope.length = htole64(9) } };
	struct op receive;

	receive_message(receiver, 0, 0, 100, &receive);
	fake_fabric_deliver(&sender->address, &receiver->address, &packet, sizeof(packet));
	run_until_idle();
	assert_false(receive.done);
	assert_int_equal(packets[MSG_PKT_RESYNC], 1);
	free(receive.buffer);
}

#define WITH_TWO_NODES(name) cmocka_unit_test_setup_teardown(name, start, close_nodes)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_TWO_NODES(buffered_send_completes_at_once_and_closing_delivers_it),
		WITH_TWO_NODES(long_send_behind_unacknowledged_ones_waits_for_its_ack),
		WITH_TWO_NODES(failure_after_a_buffered_send_has_completed_is_reported),
		WITH_TWO_NODES(failure_of_a_bundle_is_reported),
		WITH_TWO_NODES(burst_of_buffered_sends_takes_two_packets),
		WITH_TWO_NODES(bundled_messages_keep_their_order_among_all_others),
		WITH_TWO_NODES(bundle_that_memory_interrupts_delivers_each_message_once),
		WITH_TWO_NODES(record_that_overruns_its_bundle_is_not_delivered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

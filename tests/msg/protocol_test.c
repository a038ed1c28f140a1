// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests the message protocol in conditions that a real NIC seldom produces: arbitrary reordering,
 * failures, and no memory to pin.
 */
#include <errno.h>
#include <sys/mman.h>

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rma.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"
#include "tests/msg/protocol_nodes.h"

/*
 * One direction of random traffic. Some receives are posted before their message, and some after.
 */
struct stream {
	struct node *from, *to;
	size_t sent, posted;
	size_t lengths[MESSAGES];
	struct op sends[MESSAGES], receives[MESSAGES];
};

static void advance(struct stream *stream)
{
	static const size_t bounds[] = { 200, 2 * KIB, 70 * KIB, MAX_LENGTH };

	for (uint64_t n = random_below(40); n && stream->sent < MESSAGES; n--, stream->sent++) {
		stream->lengths[stream->sent] =
			random_below(bounds[random_below(ARRAY_SIZE(bounds))]);
		send_message(stream->from, stream->to, 0, stream->sent,
			     stream->lengths[stream->sent], &stream->sends[stream->sent]);
	}
	for (uint64_t n = random_below(2) * random_below(80); n && stream->posted < MESSAGES; n--)
		receive_message(stream->to, 0, 0, MAX_LENGTH, &stream->receives[stream->posted++]);
	for (uint64_t n = random_below(100); n; n--)
		progress_all();
}

/* Returns how many messages did not get through. */
static size_t check_stream(struct stream *stream)
{
	size_t next = 0, good = 0, unmatched = 0, reported = 0;

	for (size_t i = 0; i < MESSAGES; i++) {
		struct op *receive = &stream->receives[i];
		size_t number = receive->result.data;

		assert_true(stream->sends[i].done);
		reported += !stream->sends[i].result.status;
		if (!receive->done) {
			/* Only one that is still unmatched can be canceled. */
			msg_cancel(stream->to->endpoint, receive);
			poll_completions(stream->to);
			assert_int_equal(receive->result.status, MSG_STATUS_CANCELED);
			unmatched++;
			free(receive->buffer);
			continue;
		}
		assert_int_equal(unmatched, 0);
		assert_in_range(number, next, MESSAGES - 1);
		next = number + 1;
		reported -= !stream->sends[number].result.status;
		good += !receive->result.status && !stream->sends[number].result.status;
		if (receive->result.status)
			free(receive->buffer);
		else
			expect_message(receive, number, stream->lengths[number]);
	}
	/* Every send that was reported as a success has met a receive. */
	assert_int_equal(reported, 0);
	return MESSAGES - good;
}

static uint64_t idle_mrs(const struct node *node)
{
	return msg_worker_mr_cache(node->worker)->store.idle_count;
}

static struct msg_peer *peer_of(const struct node *node, const struct node *other)
{
	struct msg_peer *peer;

	assert_int_equal(msg_peer_get(node->endpoint, &other->address, &peer), 0);
	return peer;
}

static size_t exchange(uint64_t first_limit, uint64_t second_limit)
{
	static struct stream streams[2];
	struct node *first = add_node(first_limit), *second = add_node(second_limit);
	size_t lost;

	memset(streams, 0, sizeof(streams));
	streams[0].from = streams[1].to = first;
	streams[0].to = streams[1].from = second;
	while (streams[0].sent + streams[0].posted + streams[1].sent + streams[1].posted <
	       4 * MESSAGES)
		advance(&streams[random_below(2)]);
	run_until_idle();
	lost = check_stream(&streams[0]) + check_stream(&streams[1]);
	assert_int_equal(fake_fabric.mrs, node_count + idle_mrs(first) + idle_mrs(second));
	assert_false(msg_endpoint_lingers(first->endpoint) ||
		     msg_endpoint_lingers(second->endpoint));
	assert_int_equal(fake_fabric.windows, 0);
	assert_null(peer_of(first, second)->active);
	assert_null(peer_of(second, first)->active);
	close_nodes(NULL);
	return lost;
}

static const uint64_t limits[] = { 28 * KIB, 64 * KIB, MIB, UINT64_MAX };

static void messages_arrive_whole_and_in_order_under_any_pin_limit(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		for (size_t j = i; j < ARRAY_SIZE(limits); j++)
			assert_int_equal(exchange(limits[i], limits[j]), 0);
	}
}

static void failures_leave_nothing_hanging_wrong_or_silently_lost(void **state)
{
	size_t lost = 0, rounds = 24;

	for (size_t i = 0; i < rounds; i++) {
		fake_fabric.fail_one_in = 100 + random_below(2000);
		lost += exchange(limits[random_below(ARRAY_SIZE(limits))],
				 limits[random_below(ARRAY_SIZE(limits))]);
	}
	assert_in_range(lost, 1, 2 * MESSAGES * rounds - 1);
}

static bool all_but_the_second_packet(const struct braid_sqe *sqe)
{
	struct msg_header header;

	memcpy(&header, sqe->data, sizeof(header));
	return le32toh(header.seq) != MSG_INITIAL_SEQ + 1;
}

static void send_stranded_behind_a_lost_one_is_no_success(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op lost = {}, stranded = {}, receive;

	fake_fabric.loses = all_but_the_second_packet;
	receive_message(receiver, 0, 0, 8, &receive);
	send_message(sender, receiver, 0, 0, 8, &lost);
	send_message(sender, receiver, 0, 1, 8, &stranded);
	run_until_idle();
	free(receive.buffer);
	assert_false(receive.done);
	assert_int_equal(lost.result.status, MSG_STATUS_STOPPED_ANSWERING);
	assert_int_equal(stranded.result.status, MSG_STATUS_STOPPED_ANSWERING);
}

static bool everything(const struct braid_sqe *sqe)
{
	return true;
}

static void sender_that_slept_through_an_outage_learns_of_it(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op send = {}, receive;

	send_message(sender, receiver, 0, 0, MAX_LENGTH, &send);
	run_until_idle();
	sender->stalled = true;
	fake_fabric.loses = everything;
	receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
	run_until_idle();
	free(receive.buffer);
	assert_int_equal(receive.result.status, MSG_STATUS_STOPPED_ANSWERING);

	sender->stalled = false;
	fake_fabric.loses = NULL;
	tick();
	assert_int_equal(send.result.status, MSG_STATUS_REMOTE_ABORTED);
}

static void large_message_is_read_and_not_copied(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive;

	receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
	send_message(sender, receiver, 0, 0, MAX_LENGTH, NULL);
	expect_message(&receive, 0, MAX_LENGTH);
	assert_int_equal(fake_fabric.bytes_read, MAX_LENGTH);
}

static void failed_send_leaves_no_key_to_its_buffer(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op send = {}, probe = {}, receive;

	send_message(sender, receiver, 0, 0, MAX_LENGTH, &send);
	run_until_idle();
	fake_fabric.loses = everything;
	send_message(sender, receiver, 1, 0, 8, &probe);
	run_until_idle();
	assert_int_equal(send.result.status, MSG_STATUS_STOPPED_ANSWERING);

	sender->stalled = true;
	fake_fabric.loses = NULL;
	receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
	await(&receive);
	free(receive.buffer);
	assert_int_equal(receive.result.status, MSG_STATUS_REMOTE_ACCESS);
}

static uint64_t lost_key;

static bool one_sided(const struct braid_sqe *sqe)
{
	if (sqe->opcode != BRAID_OP_READ && sqe->opcode != BRAID_OP_WRITE)
		return false;
	lost_key = le64toh(sqe->local_key);
	return true;
}

static void expect_no_key_left(const struct op *op)
{
	await(op);
	assert_true(op->result.status && lost_key);
	assert_false(fake_fabric_knows_key(lost_key));
	lost_key = 0;
}

/* A NIC that timed out may only be stalled, and must not be able to touch the buffer later. */
static void failed_receive_or_write_leaves_no_key_to_its_buffer(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive, write = {};
	const struct msg_op_args args = {
		.iov = &(struct iovec){ pattern, MAX_LENGTH },
		.iov_count = 1,
		.length = MAX_LENGTH,
		.targets = &(struct msg_rma_iov){ .length = MAX_LENGTH, .key = 1 },
		.target_count = 1,
		.peer = &sender->address,
		.context = &write,
	};

	fake_fabric.loses = one_sided;
	receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
	send_message(sender, receiver, 0, 0, MAX_LENGTH, NULL);
	expect_no_key_left(&receive);
	free(receive.buffer);
	run_until_idle();
	assert_int_equal(msg_rma(receiver->endpoint, &args), 0);
	expect_no_key_left(&write);
}

static void peer_that_once_answered_is_not_taken_for_a_firewall(void **state)
{
	struct node *node = add_node(MIB), *known = add_node(MIB), *unknown = add_node(MIB);
	struct op to_friend = {}, to_stranger = {};

	send_message(node, known, 0, 0, 8, NULL);
	run_until_idle();
	fake_fabric.loses = everything;
	fake_fabric.timeout_status = BRAID_STATUS_NEVER_ANSWERED;
	send_message(node, known, 0, 0, 8, &to_friend);
	send_message(node, unknown, 0, 0, 8, &to_stranger);
	run_until_idle();
	assert_int_equal(to_friend.result.status, MSG_STATUS_STOPPED_ANSWERING);
	assert_int_equal(to_stranger.result.status, MSG_STATUS_NEVER_ANSWERED);
}

/* Only the first good bytes of the sender's buffer, or of the receiver's, are accessible. */
static void transfer_with_bad_buffer(struct node *from, struct node *to, bool at_sender,
				     size_t good)
{
	const size_t length = 3 * MIB;
	uint8_t *memory = mmap(NULL, 2 * length, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct op send = {}, receive = {};

	if (at_sender)
		assert_int_equal(mprotect(memory + good, length - good, PROT_NONE), 0);
	else
		assert_int_equal(mprotect(memory + length + good, length - good, PROT_READ), 0);
	post(msg_receive, to, memory + length,
	     (struct msg_op_args){ .length = length, .context = &receive });
	post(msg_send, from, memory,
	     (struct msg_op_args){ .length = length, .peer = &to->address, .context = &send });
	run_until_idle();
	assert_int_equal((at_sender ? send : receive).result.status, MSG_STATUS_LOCAL_ACCESS);
	assert_int_equal((at_sender ? receive : send).result.status, MSG_STATUS_REMOTE_ABORTED);
	for (size_t offset = 0; offset < 2 * length; offset += 16 * KIB)
		fake_fabric_invalidate(memory + offset);
	munmap(memory, 2 * length);
}

static void bad_buffer_fails_its_own_message_alone(void **state)
{
	static const size_t good[] = { 0, MIB + 64 * KIB, 3 * MIB - 64 * KIB };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(good) * ARRAY_SIZE(limits); i++) {
		struct node *sender = add_node(limits[i % ARRAY_SIZE(limits)]);
		struct node *receiver = add_node(limits[random_below(ARRAY_SIZE(limits))]);
		size_t kind = i / ARRAY_SIZE(limits);
		struct op bystander = {}, receive;

		send_message(sender, receiver, 1, 5, MAX_LENGTH, &bystander);
		transfer_with_bad_buffer(sender, receiver, kind % 2, good[kind / 2]);
		receive_message(receiver, 1, 0, MAX_LENGTH, &receive);
		expect_message(&receive, 5, MAX_LENGTH);
		await(&bystander);
		assert_int_equal(bystander.result.status, 0);
		close_nodes(NULL);
	}
}

static void what_cannot_be_pinned_is_copied(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive;

	fake_fabric.cannot_pin = true;
	receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
	send_message(sender, receiver, 0, 0, MAX_LENGTH, NULL);
	expect_message(&receive, 0, MAX_LENGTH);
	assert_int_equal(fake_fabric.bytes_read, 0);
}

static void endpoint_that_cannot_pin_names_the_limit(void **state)
{
	struct msg_endpoint *endpoint;
	struct braid_error error;

	assert_int_equal(msg_endpoint_open(add_node(32 * KIB)->worker,
					   &(struct msg_endpoint_config){ .timeout_ms = 1000 },
					   &endpoint, &error),
			 -ENOMEM);
	assert_non_null(strstr(error.text, "limit is 32 KiB (raise it with ulimit -l)"));
}

static void message_behind_a_flood_of_unmatched_ones_is_received(void **state)
{
	struct node *sender = add_node(8 * MIB), *receiver = add_node(8 * MIB);
	const size_t flood = 50000;
	struct op receive;

	for (size_t i = 0; i <= flood; i++)
		send_message(sender, receiver, i << 8, i % MESSAGES, i % 1500, NULL);
	/* Receive in reverse, ignoring a bit as MPI does. A linear search would take minutes. */
	for (size_t i = flood; i; i--) {
		receive_message(receiver, i << 8 | 1, 1, i % 1500, &receive);
		expect_message(&receive, i % MESSAGES, i % 1500);
	}
}

static void short_rendezvous_messages_are_prefetched_many_to_a_round_trip(void **state)
{
	struct node *sender = add_node(8 * MIB), *receiver = add_node(8 * MIB);
	const size_t count = 20000, length = 100;
	size_t waits = 0;
	struct op receive;

	for (size_t i = 0; i < count; i++)
		send_message(sender, receiver, 0, i % MESSAGES, length, NULL);
	run_until_idle();
	for (size_t i = 0; i < count; i++) {
		receive_message(receiver, 0, 0, length, &receive);
		poll_completions(receiver);
		if (!receive.done) {
			waits++;
			run_until_idle();
		}
		expect_message(&receive, i % MESSAGES, length);
	}
	assert_in_range(waits, 1, count / 32);
}

/* Counts imaginary unmatched sends at both ends. Millions of real ones would take a gigabyte. */
static void pretend_unmatched(const struct node *from, const struct node *to, int32_t count)
{
	from->worker->sends.available -= count;
	peer_of(to, from)->active->unmatched += count;
}

/* A prefetched message is still unmatched, but its send is complete and another can follow. */
static void prefetching_lets_no_correct_sender_overrun_the_receiver(void **state)
{
	struct node *sender = add_node(8 * MIB), *receiver = add_node(8 * MIB);
	const int32_t real = 4000, pretended = MSG_MAX_OPERATIONS - real;
	size_t sent = 0, received = 0;
	struct op receive;

	/* With no credit left, even empty messages, of which most are prefetched, use RTS. */
	for (size_t i = 0; i <= MSG_MAX_CREDIT / MSG_EAGER_OVERHEAD; i++)
		send_message(sender, receiver, 1, 0, 0, NULL);
	run_until_idle();
	pretend_unmatched(sender, receiver, pretended);
	for (; received < 100; received++) {
		receive_message(receiver, 0, 0, 0, &receive);
		while (sender->worker->sends.available)
			send_message(sender, receiver, 0, sent++ % MESSAGES, 0, NULL);
		run_until_idle();
		expect_message(&receive, received % MESSAGES, 0);
	}
	assert_true(peer_of(receiver, sender)->active->unmatched > MSG_MAX_UNMATCHED);
	for (; received < sent; received++) {
		receive_message(receiver, 0, 0, 0, &receive);
		expect_message(&receive, received % MESSAGES, 0);
	}
	pretend_unmatched(sender, receiver, -pretended);
}

static void send_that_awaits_its_match_is_not_fetched_before(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op awaiting = {}, receive;
	size_t count = MSG_MAX_CREDIT / 2000 + 8;

	for (size_t i = 0; i < count; i++)
		send_message(sender, receiver, i, 0, 2000, NULL);
	post(msg_send, sender, pattern,
	     (struct msg_op_args){ .length = 8,
				   .peer = &receiver->address,
				   .tag = count,
				   .flags = MSG_OP_MATCH_COMPLETE,
				   .context = &awaiting });
	run_until_idle();
	for (size_t i = 0; i < count; i++) {
		receive_message(receiver, i, 0, 2000, &receive);
		expect_message(&receive, 0, 2000);
	}
	run_until_idle();
	assert_false(awaiting.done);
}

/* A correct peer does this if it fails its receives, and starts others, before any answer. */
static void excess_cts_packets_fail_no_other_send(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op send = {};

	send_message(sender, receiver, 0, 0, MAX_LENGTH, &send);
	run_until_idle();
	receiver->stalled = true;
	for (uint32_t i = 0; i <= MSG_MAX_RNDV_RECEIVES; i++) {
		const struct {
			struct msg_header header;
			struct msg_wire_cts cts;
		} packet = { { .type = MSG_PKT_CTS, .seq = htole32(MSG_INITIAL_SEQ + i) },
			     { .position.id = htole64(1000 + i), .length = htole64(1) } };

		fake_fabric_deliver(&receiver->address, &sender->address, &packet, sizeof(packet));
	}
	run_until_idle();
	assert_false(send.done);
}

static void stalled_peers_hold_up_no_other(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive;

	while (node_count < MAX_NODES) {
		struct node *stalled = add_node(28 * KIB);

		stalled->stalled = true;
		for (int i = 0; i < 500; i++)
			send_message(sender, stalled, 0, 0, MSG_MAX_INJECT + 1, NULL);
		progress_all();
	}
	for (size_t length = 1; length <= MAX_LENGTH; length *= 8) {
		receive_message(receiver, 0, 0, length, &receive);
		send_message(sender, receiver, 0, 7, length, NULL);
		expect_message(&receive, 7, length);
	}
}

static void lost_device_fails_every_operation(void **state)
{
	struct node *node = add_node(UINT64_MAX);
	struct op ops[3] = {};

	send_message(node, node, 1, 0, MAX_LENGTH, &ops[0]);
	run_until_idle();
	send_message(node, node, 1, 0, 8, &ops[1]);
	receive_message(node, 2, 0, 8, &ops[2]);
	fake_fabric.gone = 1;
	msg_worker_progress(node->worker);
	poll_completions(node);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		assert_int_equal(ops[i].result.status, MSG_STATUS_DEVICE_GONE);
	assert_int_equal(msg_receive(node->endpoint, &(struct msg_op_args){}), -ENODEV);
	free(ops[2].buffer);
}

/* The packets are mostly in sequence and hold small numbers, so that they pass the first checks. */
static void deliver_random_packet(const struct node *from, const struct node *to, uint32_t number)
{
	struct {
		struct msg_header header;
		__le64 words[12];
	} packet = { .header = { .type = random_below(MSG_PKT_TYPES + 1),
				 .flags = random_below(256),
				 .una_offset = htole16(random_below(4)),
				 .seq = htole32(number + random_below(3)) } };

	for (size_t i = 0; i < ARRAY_SIZE(packet.words); i++)
		packet.words[i] = htole64(random_below(2) ?
						  random_below(8) :
						  random_below(UINT64_MAX) >> random_below(64));
	fake_fabric_deliver(&from->address, &to->address, &packet,
			    random_below(sizeof(packet) + 1));
}

static void malformed_packets_from_one_peer_harm_no_other(void **state)
{
	struct node *node = add_node(MIB), *known = add_node(MIB), *broken = add_node(MIB);
	static uint8_t buffer[64];
	struct op receive;

	for (uint32_t i = 0; i < 50000; i++) {
		if (!random_below(16))
			post(msg_receive, node, buffer,
			     (struct msg_op_args){ .length = random_below(sizeof(buffer)),
						   .peer = &broken->address,
						   .ignore = UINT64_MAX });
		deliver_random_packet(broken, node, MSG_INITIAL_SEQ + i);
		progress_all();
	}
	send_message(known, node, 0xfeedfacecafe, 3, MAX_LENGTH, NULL);
	receive_message(node, 0xfeedfacecafe, 0, MAX_LENGTH, &receive);
	expect_message(&receive, 3, MAX_LENGTH);
}

/* The message protocol's documentation gives these sizes as the cost of each object. */
static void objects_are_no_larger_than_documented(void **state)
{
	assert_in_range(sizeof(struct msg_peer), 1, 216);
	assert_in_range(sizeof(struct msg_peer_active), 1, 216);
	assert_in_range(sizeof(struct msg_send), 1, 344);
	assert_in_range(sizeof(struct msg_receive), 1, 400);
	assert_in_range(sizeof(struct msg_rma), 1, 392);
	assert_int_equal(sizeof(struct msg_unexp), 128);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(messages_arrive_whole_and_in_order_under_any_pin_limit),
		TEST(failures_leave_nothing_hanging_wrong_or_silently_lost),
		TEST(send_stranded_behind_a_lost_one_is_no_success),
		TEST(sender_that_slept_through_an_outage_learns_of_it),
		TEST(large_message_is_read_and_not_copied),
		TEST(failed_send_leaves_no_key_to_its_buffer),
		TEST(failed_receive_or_write_leaves_no_key_to_its_buffer),
		TEST(peer_that_once_answered_is_not_taken_for_a_firewall),
		TEST(bad_buffer_fails_its_own_message_alone),
		TEST(what_cannot_be_pinned_is_copied),
		TEST(endpoint_that_cannot_pin_names_the_limit),
		TEST(message_behind_a_flood_of_unmatched_ones_is_received),
		TEST(short_rendezvous_messages_are_prefetched_many_to_a_round_trip),
		TEST(prefetching_lets_no_correct_sender_overrun_the_receiver),
		TEST(send_that_awaits_its_match_is_not_fetched_before),
		TEST(excess_cts_packets_fail_no_other_send),
		TEST(stalled_peers_hold_up_no_other),
		TEST(lost_device_fails_every_operation),
		TEST(objects_are_no_larger_than_documented),
		TEST(malformed_packets_from_one_peer_harm_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

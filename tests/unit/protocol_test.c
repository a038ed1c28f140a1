// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The message protocol where a real NIC seldom takes it: any order, failures, no memory to pin. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/protocol_nodes.h"

/* One direction of random traffic, whose receives are posted now early and now late. */
struct stream {
	struct node *from, *to;
	size_t sent, posted;
	size_t lengths[MESSAGES];
	struct op sends[MESSAGES], receives[MESSAGES];
};

static void advance(struct stream *stream)
{
	static const size_t bounds[] = { 200, 2 * KIB, 70 * KIB, LONGEST };

	for (uint64_t n = draw(40); n && stream->sent < MESSAGES; n--, stream->sent++) {
		stream->lengths[stream->sent] = draw(bounds[draw(ARRAY_SIZE(bounds))]);
		send_message(stream->from, stream->to, 0, stream->sent,
			     stream->lengths[stream->sent], &stream->sends[stream->sent]);
	}
	for (uint64_t n = draw(2) * draw(80); n && stream->posted < MESSAGES; n--)
		receive_message(stream->to, 0, 0, LONGEST, &stream->receives[stream->posted++]);
	for (uint64_t n = draw(100); n; n--)
		turn();
}

/* Returns how many messages did not get through. */
static size_t check_stream(struct stream *stream)
{
	size_t next = 0, good = 0, unmatched = 0, reported = 0;

	for (size_t i = 0; i < MESSAGES; i++) {
		struct op *receive = &stream->receives[i];
		size_t number = receive->result.data;

		assert_true(stream->sends[i].done);
		reported += !stream->sends[i].result.cause;
		if (!receive->done) {
			/* Only one that is still unmatched can be canceled. */
			msg_cancel(stream->to->endpoint, receive);
			collect(stream->to);
			assert_int_equal(receive->result.cause, MSG_CAUSE_CANCELED);
			unmatched++;
			free(receive->buffer);
			continue;
		}
		assert_int_equal(unmatched, 0);
		assert_in_range(number, next, MESSAGES - 1);
		next = number + 1;
		reported -= !stream->sends[number].result.cause;
		good += !receive->result.cause && !stream->sends[number].result.cause;
		if (receive->result.cause)
			free(receive->buffer);
		else
			expect_message(receive, number, stream->lengths[number]);
	}
	/* Every send that was reported as a success has met a receive. */
	assert_int_equal(reported, 0);
	return MESSAGES - good;
}

static uint64_t idle_regions(const struct node *node)
{
	return msg_engine_pinner(node->engine)->cache.idle_count;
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
		advance(&streams[draw(2)]);
	settle();
	lost = check_stream(&streams[0]) + check_stream(&streams[1]);
	assert_int_equal(fake_fabric.regions,
			 node_count + idle_regions(first) + idle_regions(second));
	assert_false(msg_endpoint_indebted(first->endpoint) ||
		     msg_endpoint_indebted(second->endpoint));
	assert_null(peer_of(first, second)->rendezvous);
	assert_null(peer_of(second, first)->rendezvous);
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
		fake_fabric.fail_one_in = 100 + draw(2000);
		lost += exchange(limits[draw(ARRAY_SIZE(limits))],
				 limits[draw(ARRAY_SIZE(limits))]);
	}
	assert_in_range(lost, 1, 2 * MESSAGES * rounds - 1);
}

static bool all_but_the_second_packet(const struct braid_sqe *sqe)
{
	struct wire_header header;

	memcpy(&header, sqe->data, sizeof(header));
	return le32toh(header.number) != MSG_FIRST_NUMBER + 1;
}

static void send_stranded_behind_a_lost_one_is_no_success(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op lost = {}, stranded = {}, receive;

	fake_fabric.loses = all_but_the_second_packet;
	receive_message(receiver, 0, 0, 8, &receive);
	send_message(sender, receiver, 0, 0, 8, &lost);
	send_message(sender, receiver, 0, 1, 8, &stranded);
	settle();
	free(receive.buffer);
	assert_false(receive.done);
	assert_int_equal(lost.result.cause, BRAID_STATUS_STOPPED_ANSWERING);
	assert_int_equal(stranded.result.cause, BRAID_STATUS_STOPPED_ANSWERING);
}

static bool everything(const struct braid_sqe *sqe)
{
	return true;
}

static void sender_that_slept_through_an_outage_learns_of_it(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op send = {}, receive;

	send_message(sender, receiver, 0, 0, LONGEST, &send);
	settle();
	sender->stalled = true;
	fake_fabric.loses = everything;
	receive_message(receiver, 0, 0, LONGEST, &receive);
	settle();
	free(receive.buffer);
	assert_int_equal(receive.result.cause, BRAID_STATUS_STOPPED_ANSWERING);

	sender->stalled = false;
	fake_fabric.loses = NULL;
	/* Probes go by the real clock. */
	for (int naps = 0; !send.done && naps < 500; naps++) {
		usleep(10000);
		settle();
	}
	assert_int_equal(send.result.cause, BRAID_STATUS_REMOTE_ABORTED);
}

static void large_message_is_read_and_not_copied(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive;

	receive_message(receiver, 0, 0, LONGEST, &receive);
	send_message(sender, receiver, 0, 0, LONGEST, NULL);
	expect_message(&receive, 0, LONGEST);
	assert_int_equal(fake_fabric.bytes_read, LONGEST);
}

static void failed_send_leaves_no_key_to_its_buffer(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op send = {}, probe = {}, receive;

	send_message(sender, receiver, 0, 0, LONGEST, &send);
	settle();
	fake_fabric.loses = everything;
	send_message(sender, receiver, 1, 0, 8, &probe);
	settle();
	assert_int_equal(send.result.cause, BRAID_STATUS_STOPPED_ANSWERING);

	sender->stalled = true;
	fake_fabric.loses = NULL;
	receive_message(receiver, 0, 0, LONGEST, &receive);
	await(&receive);
	free(receive.buffer);
	assert_int_equal(receive.result.cause, BRAID_STATUS_REMOTE_ACCESS);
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
	assert_true(op->result.cause && lost_key);
	assert_false(fake_fabric_knows_key(lost_key));
	lost_key = 0;
}

/* The same holds for those that closing ends, whose NIC may only be stalled. */
static void failed_receive_or_write_leaves_no_key_to_its_buffer(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive, write = {};
	const struct msg_request request = {
		.pieces = &(struct iovec){ pattern, LONGEST },
		.piece_count = 1,
		.length = LONGEST,
		.targets = &(struct msg_window){ .length = LONGEST, .key = 1 },
		.target_count = 1,
		.peer = &sender->address,
		.context = &write,
	};

	fake_fabric.loses = one_sided;
	receive_message(receiver, 0, 0, LONGEST, &receive);
	send_message(sender, receiver, 0, 0, LONGEST, NULL);
	expect_no_key_left(&receive);
	free(receive.buffer);
	settle();
	assert_int_equal(msg_rma(receiver->endpoint, &request), 0);
	expect_no_key_left(&write);
}

static void peer_that_once_answered_is_not_taken_for_a_firewall(void **state)
{
	struct node *node = add_node(MIB), *friend = add_node(MIB), *stranger = add_node(MIB);
	struct op to_friend = {}, to_stranger = {};

	send_message(node, friend, 0, 0, 8, NULL);
	settle();
	fake_fabric.loses = everything;
	fake_fabric.timeout_status = BRAID_STATUS_NEVER_ANSWERED;
	send_message(node, friend, 0, 0, 8, &to_friend);
	send_message(node, stranger, 0, 0, 8, &to_stranger);
	settle();
	assert_int_equal(to_friend.result.cause, BRAID_STATUS_STOPPED_ANSWERING);
	assert_int_equal(to_stranger.result.cause, BRAID_STATUS_NEVER_ANSWERED);
}

/* From this offset on, the sender's buffer or the receiver's is out of bounds to it. */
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
	     (struct msg_request){ .length = length, .context = &receive });
	post(msg_send, from, memory,
	     (struct msg_request){ .length = length, .peer = &to->address, .context = &send });
	settle();
	assert_int_equal((at_sender ? send : receive).result.cause, BRAID_STATUS_LOCAL_ACCESS);
	assert_int_equal((at_sender ? receive : send).result.cause, BRAID_STATUS_REMOTE_ABORTED);
	for (size_t offset = 0; offset < 2 * length; offset += 16 * KIB)
		fake_fabric_invalidate(memory + offset);
	munmap(memory, 2 * length);
}

static void bad_buffer_fails_its_own_message_alone(void **state)
{
	static const size_t good[] = { 0, MIB + 64 * KIB, 3 * MIB - 64 * KIB };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(good) * ARRAY_SIZE(limits); i++) {
		struct node *sender = add_node(limits[i % ARRAY_SIZE(limits)]);
		struct node *receiver = add_node(limits[draw(ARRAY_SIZE(limits))]);
		size_t kind = i / ARRAY_SIZE(limits);
		struct op bystander = {}, receive;

		send_message(sender, receiver, 1, 5, LONGEST, &bystander);
		transfer_with_bad_buffer(sender, receiver, kind % 2, good[kind / 2]);
		receive_message(receiver, 1, 0, LONGEST, &receive);
		expect_message(&receive, 5, LONGEST);
		await(&bystander);
		assert_int_equal(bystander.result.cause, 0);
		close_nodes(NULL);
	}
}

static void what_cannot_be_pinned_is_copied(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);
	struct op receive;

	fake_fabric.cannot_pin = true;
	receive_message(receiver, 0, 0, LONGEST, &receive);
	send_message(sender, receiver, 0, 0, LONGEST, NULL);
	expect_message(&receive, 0, LONGEST);
	assert_int_equal(fake_fabric.bytes_read, 0);
}

static void endpoint_that_cannot_pin_names_the_limit(void **state)
{
	struct msg_endpoint *endpoint;
	struct braid_error error;

	assert_int_equal(msg_endpoint_open(add_node(32 * KIB)->engine, 0, 1000, &endpoint, &error),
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
	/* Backwards, and ignoring a bit as MPI does: a search would take minutes. */
	for (size_t i = flood; i; i--) {
		receive_message(receiver, i << 8 | 1, 1, i % 1500, &receive);
		expect_message(&receive, i % MESSAGES, i % 1500);
	}
}

static void announced_short_messages_are_fetched_many_to_a_round_trip(void **state)
{
	struct node *sender = add_node(8 * MIB), *receiver = add_node(8 * MIB);
	const size_t count = 20000, length = 100;
	size_t waits = 0;
	struct op receive;

	for (size_t i = 0; i < count; i++)
		send_message(sender, receiver, 0, i % MESSAGES, length, NULL);
	settle();
	for (size_t i = 0; i < count; i++) {
		receive_message(receiver, 0, 0, length, &receive);
		collect(receiver);
		if (!receive.done) {
			waits++;
			settle();
		}
		expect_message(&receive, i % MESSAGES, length);
	}
	assert_in_range(waits, 1, count / 32);
}

/* Books sends at both ends as announced and unmatched. Millions of real ones take a gigabyte. */
static void pretend_unmatched(const struct node *from, const struct node *to, int32_t count)
{
	from->engine->sends.available -= count;
	peer_of(to, from)->rendezvous->unmatched += count;
}

/* A prefetched message is still unmatched, but its send is over and makes room for another. */
static void prefetching_lets_no_honest_sender_overrun_the_receiver(void **state)
{
	struct node *sender = add_node(8 * MIB), *receiver = add_node(8 * MIB);
	const int32_t real = 4000, pretended = MSG_MAX_OPERATIONS - real;
	size_t sent = 0, received = 0;
	struct op receive;

	/* With the credit gone, even the empty messages that prefetch best are announced. */
	for (size_t i = 0; i <= MSG_CREDIT / MSG_EAGER_OVERHEAD; i++)
		send_message(sender, receiver, 1, 0, 0, NULL);
	settle();
	pretend_unmatched(sender, receiver, pretended);
	for (; received < 100; received++) {
		receive_message(receiver, 0, 0, 0, &receive);
		while (sender->engine->sends.available)
			send_message(sender, receiver, 0, sent++ % MESSAGES, 0, NULL);
		settle();
		expect_message(&receive, received % MESSAGES, 0);
	}
	assert_true(peer_of(receiver, sender)->rendezvous->unmatched > MSG_MAX_UNMATCHED);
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
	size_t count = MSG_CREDIT / 2000 + 8;

	for (size_t i = 0; i < count; i++)
		send_message(sender, receiver, i, 0, 2000, NULL);
	post(msg_send, sender, pattern,
	     (struct msg_request){ .length = 8,
				   .peer = &receiver->address,
				   .tag = count,
				   .flags = REQUEST_AWAIT_MATCH,
				   .context = &awaiting });
	settle();
	for (size_t i = 0; i < count; i++) {
		receive_message(receiver, i, 0, 2000, &receive);
		expect_message(&receive, 0, 2000);
	}
	settle();
	assert_false(awaiting.done);
}

/* An honest peer does this if it gives up its fetches, and starts others, before any answer. */
static void more_pulls_than_there_can_be_fetches_fail_no_other_send(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *puller = add_node(UINT64_MAX);
	struct op send = {};

	send_message(sender, puller, 0, 0, LONGEST, &send);
	settle();
	puller->stalled = true;
	for (uint32_t i = 0; i <= MSG_MAX_FETCHES; i++) {
		const struct {
			struct wire_header header;
			struct wire_pull pull;
		} packet = { { .type = MSG_PULL, .number = htole32(MSG_FIRST_NUMBER + i) },
			     { .position.id = htole64(1000 + i), .length = htole64(1) } };

		fake_fabric_deliver(&puller->address, &sender->address, &packet, sizeof(packet));
	}
	settle();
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
		turn();
	}
	for (size_t length = 1; length <= LONGEST; length *= 8) {
		receive_message(receiver, 0, 0, length, &receive);
		send_message(sender, receiver, 0, 7, length, NULL);
		expect_message(&receive, 7, length);
	}
}

static void lost_device_fails_every_operation(void **state)
{
	struct node *node = add_node(UINT64_MAX);
	struct op ops[3] = {};

	send_message(node, node, 1, 0, LONGEST, &ops[0]);
	settle();
	send_message(node, node, 1, 0, 8, &ops[1]);
	receive_message(node, 2, 0, 8, &ops[2]);
	fake_fabric.gone = 1;
	msg_engine_progress(node->engine);
	collect(node);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		assert_int_equal(ops[i].result.cause, MSG_CAUSE_DEVICE_GONE);
	assert_int_equal(msg_receive(node->endpoint, &(struct msg_request){}), -ENODEV);
	free(ops[2].buffer);
}

/* Mostly in sequence, and of small numbers, so that they get past the first checks. */
static void deliver_nonsense(const struct node *from, const struct node *to, uint32_t number)
{
	struct {
		struct wire_header header;
		__le64 words[12];
	} packet = { .header = { .type = draw(MSG_TYPES + 1),
				 .flags = draw(256),
				 .above_floor = htole16(draw(4)),
				 .number = htole32(number + draw(3)) } };

	for (size_t i = 0; i < ARRAY_SIZE(packet.words); i++)
		packet.words[i] = htole64(draw(2) ? draw(8) : draw(UINT64_MAX) >> draw(64));
	fake_fabric_deliver(&from->address, &to->address, &packet, draw(sizeof(packet) + 1));
}

static void nonsense_from_one_peer_harms_no_other(void **state)
{
	struct node *node = add_node(MIB), *friend = add_node(MIB), *broken = add_node(MIB);
	static uint8_t buffer[64];
	struct op receive;

	for (uint32_t i = 0; i < 50000; i++) {
		if (!draw(16))
			post(msg_receive, node, buffer,
			     (struct msg_request){ .length = draw(sizeof(buffer)),
						   .peer = &broken->address,
						   .ignore = UINT64_MAX });
		deliver_nonsense(broken, node, MSG_FIRST_NUMBER + i);
		turn();
	}
	send_message(friend, node, 0xfeedfacecafe, 3, LONGEST, NULL);
	receive_message(node, 0xfeedfacecafe, 0, LONGEST, &receive);
	expect_message(&receive, 3, LONGEST);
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
		TEST(announced_short_messages_are_fetched_many_to_a_round_trip),
		TEST(prefetching_lets_no_honest_sender_overrun_the_receiver),
		TEST(send_that_awaits_its_match_is_not_fetched_before),
		TEST(more_pulls_than_there_can_be_fetches_fail_no_other_send),
		TEST(stalled_peers_hold_up_no_other),
		TEST(lost_device_fails_every_operation),
		TEST(nonsense_from_one_peer_harms_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

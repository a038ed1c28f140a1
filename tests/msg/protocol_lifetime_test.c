// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests how messages, keys and peers end: by ACKs, fences, cancels, goodbyes and deaths. */
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/receive.h"
#include "tests/msg/protocol_nodes.h"
#include "util/siphash.h"

#define ROUNDS 50
/* More short messages than there is credit for. */
#define FLOOD 6000

static void send_with(struct node *from, struct node *to, uint64_t tag, size_t length,
		      uint32_t flags, struct op *op)
{
	*op = (struct op){};
	post(msg_send, from, pattern,
	     (struct msg_op_args){ .length = length,
				   .peer = &to->address,
				   .tag = tag,
				   .flags = flags,
				   .context = op });
}

static void receive_from(struct node *node, const struct node *source, struct op *op)
{
	*op = (struct op){};
	post(msg_receive, node, NULL,
	     (struct msg_op_args){ .peer = &source->address, .tag = 99, .context = op });
}

static void expect_status(const struct op *op, enum msg_status status)
{
	await(op);
	assert_int_equal(op->result.status, status);
}

static void flood(struct node *from, struct node *to)
{
	for (size_t i = 0; i < FLOOD; i++)
		send_message(from, to, 0, i % MESSAGES, i % 100, NULL);
}

static void closing_delivers_every_inject_though_none_is_received(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op receive;

	flood(sender, receiver);
	assert_true(msg_worker_needs_progress(sender->worker));
	close_node(sender);
	for (size_t i = 0; i < FLOOD; i++) {
		receive_message(receiver, 0, 0, 100, &receive);
		expect_message(&receive, i % MESSAGES, i % 100);
	}
}

static void endpoints_that_drain_towards_each_other_both_close(void **state)
{
	struct node *first = add_node(MIB), *second = add_node(MIB);
	struct op unmatched;

	flood(first, second);
	flood(second, first);
	send_with(first, second, 1, MAX_LENGTH, 0, &unmatched);
	send_with(first, second, 1, 8, MSG_OP_INJECT | MSG_OP_FENCE, &unmatched);
	msg_endpoint_shut_down(second->endpoint);
	close_node(first);
	close_node(second);
}

static void ordinary_traffic_needs_no_asynchronous_progress(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op receive, send = {};

	send_message(sender, receiver, 0, 0, 8, NULL);
	send_message(sender, receiver, 1, 0, MAX_LENGTH, &send);
	assert_false(msg_worker_needs_progress(sender->worker));
	receive_message(receiver, 1, 0, MAX_LENGTH, &receive);
	expect_message(&receive, 0, MAX_LENGTH);
	assert_false(msg_worker_needs_progress(receiver->worker));
}

/* The peer closes at any stage of the first contact, or before it. */
static void receive_outlives_a_peer_that_closes(void **state)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct node *node = add_node(MIB), *peer = add_node(MIB);
		struct op receive, send;
		uint64_t keepalives;

		if (round % 5 == 0)
			close_node(peer);
		receive_from(node, peer, &receive);
		node->stalled = round % 2;
		for (uint64_t rounds = random_below(3); rounds; rounds--)
			progress_all();
		if (round % 5) {
			msg_endpoint_shut_down(peer->endpoint);
			close_node(peer);
		}
		node->stalled = false;
		tick();
		keepalives = fake_fabric.keepalives;
		send_with(node, peer, 0, 8, 0, &send);
		await(&send);
		assert_true(send.result.status == MSG_STATUS_REMOTE_CLOSED ||
			    send.result.status == MSG_STATUS_REMOTE_GONE);
		tick();
		assert_int_equal(fake_fabric.keepalives, keepalives);
		assert_false(receive.done);
		msg_cancel(node->endpoint, &receive);
		expect_status(&receive, MSG_STATUS_CANCELED);
		close_nodes(NULL);
	}
}

static void receives_from_a_dead_peer_fail_and_no_others(void **state)
{
	struct node *node = add_node(MIB), *victim = add_node(MIB), *other = add_node(MIB);
	struct op before, after, bystander;

	receive_from(node, victim, &before);
	receive_from(node, other, &bystander);
	tick();
	kill_node(victim);
	tick();
	assert_int_equal(before.result.status, MSG_STATUS_REMOTE_GONE);
	receive_from(node, victim, &after);
	tick();
	assert_int_equal(after.result.status, MSG_STATUS_REMOTE_GONE);
	assert_false(bystander.done);
}

static void waiting_costs_one_keepalive_an_interval_and_ends_with_the_wait(void **state)
{
	struct node *node = add_node(MIB), *peer = add_node(MIB);
	struct op receives[10];

	for (size_t i = 0; i < ARRAY_SIZE(receives); i++)
		receive_from(node, peer, &receives[i]);
	tick();
	tick();
	assert_int_equal(fake_fabric.keepalives, 3);
	for (size_t i = 0; i < ARRAY_SIZE(receives); i++)
		msg_cancel(node->endpoint, &receives[i]);
	tick();
	assert_int_equal(fake_fabric.keepalives, 3);
}

static void delivery_complete_send_waits_for_the_peers_provider(void **state)
{
	for (size_t length = 0; length <= MSG_MAX_EAGER; length += MSG_MAX_EAGER / 4) {
		struct node *sender = add_node(MIB), *receiver = add_node(8 * MIB);
		struct op plain, delivered;

		receiver->stalled = true;
		send_with(sender, receiver, 0, length, MSG_OP_DELIVERY_COMPLETE, &delivered);
		send_with(sender, receiver, 0, length, 0, &plain);
		tick();
		assert_true(plain.done && !delivered.done);
		receiver->stalled = false;
		expect_status(&delivered, 0);
		close_nodes(NULL);
	}
}

static bool acks_and_resyncs(const struct braid_sqe *sqe)
{
	return sqe->opcode == BRAID_OP_SEND &&
	       (sqe->data[0] == MSG_PKT_ACK || sqe->data[0] == MSG_PKT_RESYNC);
}

static void ack_that_was_lost_in_an_outage_is_made_up_for(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op delivered, fenced;

	fake_fabric.loses = acks_and_resyncs;
	send_with(sender, receiver, 0, 8, MSG_OP_DELIVERY_COMPLETE, &delivered);
	run_until_idle();
	fake_fabric.loses = NULL;
	tick();
	assert_true(delivered.done && !delivered.result.status);

	fake_fabric.loses = acks_and_resyncs;
	send_with(sender, receiver, 0, 8, MSG_OP_FENCE, &fenced);
	run_until_idle();
	assert_false(fenced.done);
	fake_fabric.loses = NULL;
	tick();
	tick();
	assert_true(fenced.done && !fenced.result.status);
}

static void fence_waits_until_earlier_sends_reach_its_own_level(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op inject_complete, fenced, matched, receives[3];

	receiver->stalled = true;
	send_with(sender, receiver, 0, 8, MSG_OP_INJECT_COMPLETE, &inject_complete);
	send_with(sender, receiver, 1, 8, MSG_OP_FENCE, &fenced);
	run_until_idle();
	assert_true(inject_complete.done && !fenced.done);
	receiver->stalled = false;
	expect_status(&fenced, 0);

	receive_message(receiver, 2, 0, 8, &receives[2]);
	send_with(sender, receiver, 2, 8, MSG_OP_FENCE | MSG_OP_MATCH_COMPLETE, &matched);
	for (uint64_t tag = 0; tag < 2; tag++) {
		tick();
		assert_false(matched.done);
		receive_message(receiver, tag, 0, 8, &receives[tag]);
	}
	expect_status(&matched, 0);
	for (size_t i = 0; i < ARRAY_SIZE(receives); i++)
		expect_message(&receives[i], 0, 8);
}

static void cancel_that_races_a_match_has_one_result(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	int canceled = 0;

	for (int round = 0; round < ROUNDS; round++) {
		size_t length = round % 2 ? MAX_LENGTH : 8;
		struct op send, receive;

		send_with(sender, receiver, round, length, MSG_OP_MATCH_COMPLETE, &send);
		if (random_below(2))
			run_until_idle();
		msg_cancel(sender->endpoint, &send);
		for (uint64_t rounds = random_below(3); rounds; rounds--)
			progress_all();
		receive_message(receiver, round, 0, length, &receive);
		run_until_idle();
		assert_true(send.done);
		if (!send.result.status) {
			expect_message(&receive, 0, length);
			continue;
		}
		canceled++;
		assert_int_equal(send.result.status, MSG_STATUS_CANCELED);
		msg_cancel(receiver->endpoint, &receive);
		expect_status(&receive, MSG_STATUS_CANCELED);
		free(receive.buffer);
	}
	assert_in_range(canceled, 1, ROUNDS - 1);
	assert_int_equal(fake_fabric.windows, 0);
}

static void canceled_fence_lets_later_sends_go(void **state)
{
	struct node *sender = add_node(MIB), *receiver = add_node(MIB);
	struct op first, fenced, later;

	send_with(sender, receiver, 0, 8, 0, &first);
	send_with(sender, receiver, 1, 8, MSG_OP_FENCE | MSG_OP_MATCH_COMPLETE, &fenced);
	send_with(sender, receiver, 2, 8, MSG_OP_FENCE, &later);
	run_until_idle();
	assert_false(later.done);
	msg_cancel(sender->endpoint, &fenced);
	expect_status(&fenced, MSG_STATUS_CANCELED);
	expect_status(&later, 0);
}

/*
 * The oldest receive is given each context before it is canceled, so a linear search would cancel
 * the wrong receive.
 */
static void cancel_looks_at_no_other_receive(void **state)
{
	static struct op ops[60000];
	struct node *node = add_node(MIB);
	struct msg_receive *oldest;
	size_t count = ARRAY_SIZE(ops);

	for (size_t i = 0; i < count; i++)
		post(msg_receive, node, NULL, (struct msg_op_args){ .tag = i, .context = &ops[i] });
	oldest = container_of(node->endpoint->matchers[true].receives.next, struct msg_receive,
			      match.entry);
	while (--count) {
		msg_cancel(node->endpoint, &ops[count]);
		poll_completions(node);
		assert_int_equal(ops[count].result.status, MSG_STATUS_CANCELED);
		assert_int_equal(ops[count].result.tag, count);
		assert_int_equal(node->endpoint->cancelable.receives.count, count);
		oldest->done.context = &ops[count - 1];
	}
}

static uint64_t key_read;

static bool note_key(const struct braid_sqe *sqe)
{
	if (sqe->opcode == BRAID_OP_READ)
		key_read = le64toh(sqe->remote_key);
	return false;
}

static void rkey_is_invalid_before_its_send_completes_though_the_mr_stays_cached(void **state)
{
	struct node *sender = add_node(UINT64_MAX), *receiver = add_node(UINT64_MAX);

	fake_fabric.loses = note_key;
	for (int round = 0; round < ROUNDS; round++) {
		struct op send, receive;

		key_read = 0;
		receive_message(receiver, 0, 0, MAX_LENGTH, &receive);
		send_with(sender, receiver, 0, MAX_LENGTH, 0, &send);
		expect_status(&send, 0);
		assert_true(key_read && !fake_fabric_knows_key(key_read));
		assert_true(msg_worker_mr_cache(sender->worker)->store.idle_count);
		expect_message(&receive, 0, MAX_LENGTH);
	}
}

/* The reference implementation's vector for a message of eight bytes. */
static void keys_come_from_siphash(void **state)
{
	const uint64_t secret[] = { 0x0706050403020100, 0x0f0e0d0c0b0a0908 };

	assert_int_equal(siphash(secret, 0x0706050403020100), 0x93f5f5799a932462);
}

static bool in_av;

static uint64_t find_in_av(const void *av, const struct braid_address *address)
{
	return in_av ? 0 : MSG_NO_SOURCE;
}

static void peer_that_is_gone_is_freed_with_its_last_message(void **state)
{
	struct node *server = add_node(MIB), *client = add_node(MIB);
	struct op receive;

	in_av = false;
	server->endpoint->bindings.find_source = find_in_av;
	send_message(client, server, 0, 0, 8, NULL);
	close_node(client);
	run_until_idle();
	assert_int_equal(server->endpoint->peers_by_address.count, 1);
	receive_message(server, 0, 0, 8, &receive);
	expect_message(&receive, 0, 8);
	assert_int_equal(server->endpoint->peers_by_address.count, 0);
}

static void dead_peer_is_freed_once_its_address_is_removed(void **state)
{
	struct node *server = add_node(MIB), *client = add_node(MIB);

	in_av = true;
	server->endpoint->bindings.find_source = find_in_av;
	send_message(server, client, 0, 0, 8, NULL);
	run_until_idle();
	kill_node(client);
	in_av = false;
	msg_worker_address_removed(server->worker, NULL, &client->address);
	tick();
	assert_int_equal(server->endpoint->peers_by_address.count, 0);
}

static void dead_peers_that_are_not_in_the_av_do_not_pile_up(void **state)
{
	struct node *server = add_node(MIB);
	struct op receive;

	in_av = false;
	server->endpoint->bindings.find_source = find_in_av;
	while (node_count < MAX_NODES) {
		struct node *client = add_node(MIB);

		send_message(client, server, 0, 0, 8, NULL);
		receive_message(server, 0, 0, 8, &receive);
		expect_message(&receive, 0, 8);
		tick();
		kill_node(client);
		assert_int_equal(server->endpoint->peers_by_address.count, 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(closing_delivers_every_inject_though_none_is_received),
		TEST(endpoints_that_drain_towards_each_other_both_close),
		TEST(ordinary_traffic_needs_no_asynchronous_progress),
		TEST(receive_outlives_a_peer_that_closes),
		TEST(receives_from_a_dead_peer_fail_and_no_others),
		TEST(waiting_costs_one_keepalive_an_interval_and_ends_with_the_wait),
		TEST(delivery_complete_send_waits_for_the_peers_provider),
		TEST(ack_that_was_lost_in_an_outage_is_made_up_for),
		TEST(fence_waits_until_earlier_sends_reach_its_own_level),
		TEST(cancel_that_races_a_match_has_one_result),
		TEST(canceled_fence_lets_later_sends_go),
		TEST(rkey_is_invalid_before_its_send_completes_though_the_mr_stays_cached),
		TEST(cancel_looks_at_no_other_receive),
		TEST(keys_come_from_siphash),
		TEST(dead_peer_is_freed_once_its_address_is_removed),
		TEST(peer_that_is_gone_is_freed_with_its_last_message),
		TEST(dead_peers_that_are_not_in_the_av_do_not_pile_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

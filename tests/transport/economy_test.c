// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests that the transport spends no needless packet, GSO batch or copy. */
#include "tests/transport/transport_model.h"

static struct {
	unsigned int data_packets, short_packets, path_changes;
	uint8_t path;
} seen;

static bool watch(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_packet parsed;
	struct wire_data data;

	assert_true(packet_is_intact(packet, length, &parsed));
	if (!parsed.payload.left || !wire_read(&parsed.body, &data, sizeof(data)))
		return true;
	seen.path_changes += seen.data_packets++ && data.path != seen.path;
	seen.short_packets += length < NODE(1)->link->max_packet;
	seen.path = data.path;
	return true;
}

static int start(void **state)
{
	model_start("", 1);
	NODE(0)->filter = watch;
	memset(&seen, 0, sizeof(seen));
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static void burst_of_sends_fills_every_packet_but_its_last(void **state)
{
	for (int i = 0; i < 12; i++)
		model_send(0, 1, QP_OPEN, WIRE_SEND, 700);
	run_until(!model.pending, SEC);
	assert_true(seen.data_packets > 5);
	assert_int_equal(seen.short_packets, 1);
}

static void message_after_a_pause_keeps_to_one_path(void **state)
{
	for (int i = 0; i < 20; i++) {
		memset(&seen, 0, sizeof(seen));
		model_deliver(0, 1, 3000);
		assert_int_equal(seen.path_changes, 0);
	}
}

static void window_that_only_the_receiver_limits_leaves_in_two_flowlets(void **state)
{
	NODE(1)->link->attr.rcvbuf = 64 * KIB;
	model_deliver(0, 1, 8);
	memset(&seen, 0, sizeof(seen));
	model_deliver(0, 1, 30 * KIB);
	assert_int_equal(seen.path_changes, 1);
}

/* The window grows until it is twice a message, and from then on forces no ACK. */
static void replies_carry_the_acks_of_a_ping_pong(void **state)
{
	uint64_t packets = 0;

	for (int i = 0; i < 60; i++) {
		struct test_message *msg = model_send(i % 2 * 2, 2 - i % 2 * 2, QP_OPEN, WIRE_SEND,
						      8000);

		if (i == 40)
			packets = model_counters(0)->packets_sent + model_counters(2)->packets_sent;
		msg->message.delay_ack = true;
		run_until(msg->arrived, SEC);
	}
	assert_int_equal(
		model_counters(0)->packets_sent + model_counters(2)->packets_sent - packets, 20);
}

static bool is_no_pure_ack(struct port *port, uint8_t *packet, size_t length)
{
	assert_int_not_equal(wire_packet_type((const void *)packet), WIRE_PACKET_ACK);
	return true;
}

/* Node 0 gets the request just as it starts a reply that has no short packet in its first window. */
static bool reply_at_once(struct port *port, uint8_t *packet, size_t length)
{
	braid_transport_receive(model.nodes[0].transport,
				&(struct braid_rx_meta){ .from = port->wire.local.ip }, packet,
				length, model.network.now);
	model_send(0, 1, QP_OPEN, WIRE_SEND, 300 * KIB);
	port->filter = NULL;
	return false;
}

static void ack_that_is_due_displaces_payload_and_needs_no_packet(void **state)
{
	NODE(0)->filter = is_no_pure_ack;
	NODE(1)->filter = reply_at_once;
	model_send(1, 0, QP_OPEN, WIRE_SEND, 8)->message.delay_ack = false;
	run_until(model.count == 2 && !model.pending, SEC);
}

static void lone_messages_leave_path_zero_once_another_is_known_to_work(void **state)
{
	for (int i = 0; i < 100; i++)
		model_deliver(0, 1, 8);
	assert_int_not_equal(seen.path, 0);
	assert_int_equal(seen.path_changes, 1);
}

static void lone_messages_behind_a_firewall_lose_nothing_to_that_trial(void **state)
{
	for (int path = 1; path < BRAID_MAX_PATHS; path++)
		NODE(1)->routes[path].dead = true;
	for (int i = 0; i < 300; i++)
		model_deliver(0, 1, 8);
	assert_int_equal(seen.path_changes + seen.path, 0);
	assert_int_equal(seen.data_packets, 300);
}

static void lone_messages_keep_their_path_though_their_acks_come_late(void **state)
{
	model_deliver(0, 1, 8);
	model_deliver(0, 1, 8);
	for (int path = 0; path < BRAID_MAX_PATHS; path++)
		NODE(1)->routes[path].delay = 3 * MSEC;
	for (int i = 0; i < 10; i++)
		model_deliver(0, 1, 8);
	seen.path_changes = 0;
	for (int i = 0; i < 30; i++)
		model_deliver(0, 1, 8);
	/* Only a TLP, which the longer RTT may cause, ends a flowlet early. */
	assert_in_range(seen.path_changes, 0, 5);
}

static void long_message_to_this_nic_is_placed_straight_from_its_source(void **state)
{
	struct test_message *unreadable = model_send(2, 2, QP_OPEN, WIRE_WRITE, MIB);

	unreadable->unreadable_from = MIB / 2;
	run_until(unreadable->completed, SEC);
	assert_int_equal(unreadable->status, TRANSPORT_UNREADABLE);
	model.placed_from_source = 0;
	model_deliver(2, 2, MIB);
	assert_in_range(model.placed_from_source, MIB - BRAID_MAX_UNDIVIDED, MIB);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(burst_of_sends_fills_every_packet_but_its_last),
		TEST(message_after_a_pause_keeps_to_one_path),
		TEST(window_that_only_the_receiver_limits_leaves_in_two_flowlets),
		TEST(replies_carry_the_acks_of_a_ping_pong),
		TEST(ack_that_is_due_displaces_payload_and_needs_no_packet),
		TEST(lone_messages_leave_path_zero_once_another_is_known_to_work),
		TEST(lone_messages_behind_a_firewall_lose_nothing_to_that_trial),
		TEST(lone_messages_keep_their_path_though_their_acks_come_late),
		TEST(long_message_to_this_nic_is_placed_straight_from_its_source),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

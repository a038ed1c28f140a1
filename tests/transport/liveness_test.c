// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests that the transport tells a silent peer, a local pause and a dead peer apart. */
#include "tests/transport/transport_model.h"

static int start(void **state)
{
	model_start("seed=1", 1);
	model.timeout = LONG_TIMEOUT;
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static struct test_message *begin_long_write(void)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);

	run_until(msg->reservations, SEC);
	return msg;
}

static void stop_for(struct port *port, uint64_t time)
{
	port->stopped = true;
	run_for(time);
	port->stopped = false;
}

static void assert_success(const struct test_message *msg)
{
	run_until(msg->completed, 2 * SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
}

static void silence_causes_one_warning_and_then_a_timeout(void **state)
{
	struct test_message *first = begin_long_write();

	for (int i = 0; i < 10; i++)
		model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	NODE(1)->stopped = true;
	run_for(BRAID_SILENCE_WARNING - SEC / 2);
	assert_int_equal(model.warnings, 0);
	run_for(SEC);
	assert_int_equal(model.warnings, 1);
	assert_int_equal(model.warning_status, TRANSPORT_STOPPED_ANSWERING);

	run_for(LONG_TIMEOUT - BRAID_SILENCE_WARNING - SEC);
	assert_false(first->completed);
	run_until(!model.pending, 2 * SEC);
	assert_int_equal(first->status, TRANSPORT_STOPPED_ANSWERING);
	assert_int_equal(model.warnings, 1);
}

static void receiver_that_is_stopped_for_minutes_loses_nothing(void **state)
{
	struct test_message *msg = begin_long_write();

	stop_for(NODE(1), 180 * SEC);
	assert_success(msg);
}

static void senders_own_pause_does_not_count_towards_the_timeout(void **state)
{
	struct test_message *msg;

	model.timeout = SEC;
	msg = begin_long_write();
	stop_for(NODE(0), 3600 * SEC);
	assert_success(msg);
	assert_int_equal(model.warnings, 0);
}

/* The model fails the test if the message is admitted a second time. */
static void message_whose_ack_was_lost_arrives_once_after_any_pause(void **state)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	NODE(1)->drops_sent = true;
	run_until(msg->arrived, SEC);
	stop_for(NODE(0), 7 * 24 * 3600 * SEC);
	NODE(1)->drops_sent = false;
	assert_success(msg);
}

static void stopped_sender_keeps_no_buffer_reserved(void **state)
{
	begin_long_write();
	NODE(0)->stopped = true;
	run_until(!model.reservations, 11 * SEC);
}

static void dead_peer_fails_every_message_though_its_host_limits_icmp(void **state)
{
	struct test_message *msg = begin_long_write();

	model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	NODE(1)->dead = true;
	/* Another NIC on the sender's host has used up the burst of ICMP errors. */
	NODE(1)->icmp_limit_until = model.network.now + 6 * SEC;
	run_until(!model.pending, 3 * SEC / 2);
	assert_int_equal(msg->status, TRANSPORT_PORT_UNREACHABLE);
	assert_int_equal(model_counters(0)->live_peers, 0);
}

static void peer_that_is_killed_while_stopped_is_reported_within_a_second(void **state)
{
	struct test_message *msg = begin_long_write();

	stop_for(NODE(1), 180 * SEC);
	NODE(1)->dead = true;
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_PORT_UNREACHABLE);
}

static void dead_senders_rx_flow_is_freed(void **state)
{
	begin_long_write();
	NODE(0)->dead = true;
	run_until(!model.reservations, 3 * SEC);
	run_until(!model_counters(1)->live_peers, 40 * SEC);
}

static void lost_una_is_requested_and_the_rx_flow_freed(void **state)
{
	model_deliver(0, 1, MIB);
	NODE(0)->drops_sent = true;
	run_for(5 * SEC);
	NODE(0)->drops_sent = false;
	run_until(!model_counters(1)->live_peers, 60 * SEC);
}

static uint8_t saved[sizeof(struct packet_header)];

static bool save_header(struct port *port, uint8_t *packet, size_t length)
{
	memcpy(saved, packet, sizeof(saved));
	return false;
}

static void quote_saved_header(size_t length)
{
	const struct braid_rx_meta icmp = { .port_unreachable = true, .to = NODE(1)->wire.local };

	braid_transport_receive(model.nodes[0].transport, &icmp, saved, length, model.network.now);
}

static void icmp_counts_only_if_it_quotes_a_packet_that_followed_the_message(void **state)
{
	struct test_message *older = model_send(0, 1, QP_OPEN, WIRE_SEND, 8), *newer;
	struct packet_header forged;
	uint8_t genuine[sizeof(saved)];

	NODE(0)->filter = save_header;
	run_for(USEC);
	newer = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	memcpy(genuine, saved, sizeof(saved));

	quote_saved_header(8);
	memcpy(&forged, saved, sizeof(forged));
	forged.flow ^= 2;
	memcpy(saved, &forged, sizeof(saved));
	quote_saved_header(sizeof(saved));
	assert_false(older->completed);

	memcpy(saved, genuine, sizeof(saved));
	quote_saved_header(sizeof(saved));
	assert_int_equal(older->status, TRANSPORT_PORT_UNREACHABLE);
	assert_false(newer->completed);
}

static void rx_flow_is_freed_after_its_sender_restarts(void **state)
{
	model_deliver(0, 1, MIB);
	model_restart(0);
	run_until(!model_counters(1)->live_peers, 40 * SEC);
}

static void thousands_of_silent_peers_cause_no_storm_of_probes(void **state)
{
	uint64_t sent;

	NODE(1)->stopped = true;
	for (uint32_t i = 0; i < 4000; i++) {
		struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

		braid_transport_cancel(&msg->message);
		memcpy(msg->message.to.ip.bytes, &i, sizeof(i));
		braid_transport_submit(model.nodes[0].transport, &msg->message, model.network.now);
	}
	run_for(SEC);
	sent = model_counters(0)->packets_sent;
	run_for(SEC);
	assert_in_range(model_counters(0)->packets_sent - sent, 4000, 10000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(silence_causes_one_warning_and_then_a_timeout),
		TEST(receiver_that_is_stopped_for_minutes_loses_nothing),
		TEST(senders_own_pause_does_not_count_towards_the_timeout),
		TEST(message_whose_ack_was_lost_arrives_once_after_any_pause),
		TEST(stopped_sender_keeps_no_buffer_reserved),
		TEST(dead_peer_fails_every_message_though_its_host_limits_icmp),
		TEST(peer_that_is_killed_while_stopped_is_reported_within_a_second),
		TEST(dead_senders_rx_flow_is_freed),
		TEST(lost_una_is_requested_and_the_rx_flow_freed),
		TEST(icmp_counts_only_if_it_quotes_a_packet_that_followed_the_message),
		TEST(rx_flow_is_freed_after_its_sender_restarts),
		TEST(thousands_of_silent_peers_cause_no_storm_of_probes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

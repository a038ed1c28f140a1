// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Unit tests of the transport's delivery, ACK, RNR, timeout and close behaviour, in virtual time.
 */
#include "tests/transport/transport_model.h"

static int start(void **state)
{
	model_start("seed=1", 1);
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

/* Starts a long write from node 0 to node 1, and returns once the receiver has admitted it. */
static struct test_message *begin_long_write(void)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);

	run_until(msg->reservations, SEC);
	return msg;
}

static void first_message_needs_no_round_trip(void **state)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);

	run_until(msg->arrived, LATENCY + USEC);
}

static void clean_path_resends_nothing(void **state)
{
	model_deliver(0, 1, 8 * MIB);
	assert_int_equal(model_counters(0)->packets_resent, 0);
	assert_int_equal(model_counters(0)->bytes_sent, 8 * MIB);
	assert_int_equal(model_counters(1)->bytes_received, 8 * MIB);
}

static bool lose_the_tenth(struct port *port, uint8_t *packet, size_t length)
{
	static int count;

	return ++count != 10;
}

static void only_the_lost_packet_is_resent(void **state)
{
	NODE(0)->filter = lose_the_tenth;
	model_deliver(0, 1, MIB);
	assert_int_equal(model_counters(0)->packets_resent, 1);
}

static void small_messages_share_a_packet(void **state)
{
	for (int i = 0; i < 50; i++)
		model_send(0, 2, QP_OPEN, WIRE_SEND, 8);
	run_until(!model.pending, SEC);
	assert_int_equal(model_counters(0)->packets_sent, 1);
}

static unsigned int short_packets;

static bool count_short_packets(struct port *port, uint8_t *packet, size_t length)
{
	short_packets += length < NODE(0)->link->max_packet;
	return true;
}

/* Only packets of equal size can share a GSO batch. */
static void messages_of_several_packets_leave_none_short_between_them(void **state)
{
	struct test_message *last = NULL;

	NODE(0)->filter = count_short_packets;
	for (int i = 0; i < 3; i++)
		last = model_send(0, 2, QP_OPEN, WIRE_SEND, NODE(0)->link->max_packet + 200);
	run_until(last->arrived, LATENCY + USEC);
	assert_int_equal(short_packets, 1);
}

static void delayed_acks_piggyback_on_replies(void **state)
{
	for (int turn = 0; turn < 100; turn++) {
		struct test_message *msg = model_send(turn % 2, !(turn % 2), QP_OPEN, WIRE_SEND, 8);

		msg->message.delay_ack = true;
		run_until(msg->arrived, SEC);
	}
	assert_int_equal(model_counters(0)->packets_sent + model_counters(1)->packets_sent, 100);
}

static void own_address_never_touches_the_link(void **state)
{
	model_deliver(0, 0, MIB);
	assert_int_equal(model_counters(0)->packets_sent, 0);
	assert_true(model_counters(0)->packets_looped);
}

static uint64_t bytes_on_the_wire;

static bool count_bytes(struct port *port, uint8_t *packet, size_t length)
{
	bytes_on_the_wire += length;
	return true;
}

static void senders_together_never_exceed_the_receive_buffer(void **state)
{
	/* The links get a rate, since a sender may also count on what its wire holds. */
	NODE(0)->queue_limit = NODE(2)->queue_limit = MIB;
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 16 * MIB);
	model_send(2, 1, QP_OPEN, WIRE_WRITE, 16 * MIB);
	run_for(2 * MSEC);

	/*
	 * From here on the receiver reads nothing, so everything sent would pile up in its socket.
	 */
	NODE(1)->stopped = true;
	NODE(0)->filter = NODE(2)->filter = count_bytes;
	run_for(100 * MSEC);
	assert_in_range(bytes_on_the_wire, 1, NODE(1)->wire.attr.rcvbuf);
}

static void silent_peer_times_out_and_blocks_no_other(void **state)
{
	uint64_t began = model.network.now;
	struct test_message *failing;

	NODE(1)->stopped = true;
	failing = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	model_deliver(0, 2, MIB);
	run_until(failing->completed, TIMEOUT + SEC / 2);
	assert_true(failing->completed_at >= began + TIMEOUT);
	assert_int_equal(failing->status, TRANSPORT_NEVER_ANSWERED);
}

static void timeout_after_an_ack_is_stopped_answering(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	msg = begin_long_write();
	NODE(1)->stopped = true;
	run_until(msg->completed, TIMEOUT + SEC / 2);
	assert_int_equal(msg->status, TRANSPORT_STOPPED_ANSWERING);
}

static bool lose_large(struct port *port, uint8_t *packet, size_t length)
{
	return length < 1000;
}

static void timeout_reports_that_only_large_packets_are_lost(void **state)
{
	struct test_message *large = model_send(0, 2, QP_OPEN, WIRE_SEND, 1000);

	NODE(0)->filter = lose_large;
	for (uint64_t waited = 0; waited < TIMEOUT + SEC; waited += SEC) {
		run_for(SEC);
		model_deliver(0, 2, 8);
	}
	assert_int_equal(large->status, TRANSPORT_LARGE_LOST);
}

static void peer_that_stops_behind_an_mtu_black_hole_is_stopped_answering(void **state)
{
	struct test_message *large = model_send(0, 2, QP_OPEN, WIRE_SEND, 4000);

	NODE(0)->filter = lose_large;
	run_for(SEC);
	NODE(2)->stopped = true;
	run_until(large->completed, TIMEOUT);
	assert_int_equal(large->status, TRANSPORT_STOPPED_ANSWERING);
}

static void timeout_fails_its_whole_group_and_no_other(void **state)
{
	struct test_message *first = model_send(0, 1, QP_OPEN, WIRE_SEND, 8), *later, *others;

	NODE(1)->stopped = true;
	run_for(TIMEOUT - SEC);
	later = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	others = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	others->message.timeout_group = 1;
	run_until(first->completed, 2 * SEC);
	assert_int_equal(later->status, TRANSPORT_NEVER_ANSWERED);

	NODE(1)->stopped = false;
	run_until(others->completed, SEC);
	assert_int_equal(others->status, TRANSPORT_OK);
}

static void link_that_is_back_just_in_time_loses_nothing(void **state)
{
	for (uint64_t early = MSEC; early < 200 * MSEC; early += 40 * MSEC) {
		struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);

		NODE(0)->drops_sent = true;
		run_for(TIMEOUT - early);
		NODE(0)->drops_sent = false;
		run_until(msg->completed, SEC);
		assert_int_equal(msg->status, TRANSPORT_OK);
	}
}

static void outage_shorter_than_the_timeout_loses_nothing(void **state)
{
	struct test_message *msg = begin_long_write();

	NODE(0)->drops_sent = NODE(1)->drops_sent = true;
	run_for(TIMEOUT - SEC);
	NODE(0)->drops_sent = NODE(1)->drops_sent = false;
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
}

static void rnr_is_retried_for_ever_and_blocks_no_other_group(void **state)
{
	uint64_t packets;

	model.full = true;
	for (int i = 0; i < 100; i++)
		model_send(0, 1, QP_RNR, WIRE_SEND, 8000);
	run_for(SEC);
	packets = model_counters(0)->packets_sent;
	run_for(5 * TIMEOUT);
	/* Only one message, of eight packets, is retried at the longest RNR delay. */
	assert_in_range((model_counters(0)->packets_sent - packets) / (5 * TIMEOUT / SEC), 1, 1100);
	model_deliver(0, 1, MIB);
	assert_int_equal(model.pending, 100);

	model.full = false;
	run_until(!model.pending, SEC);
	for (int i = 0; i < 100; i++)
		assert_true(model.messages[i].arrived);
}

static void rnr_naks_prevent_even_a_short_timeout(void **state)
{
	struct test_message *msg;

	model.full = true;
	model.timeout = MSEC;
	msg = model_send(0, 1, QP_RNR, WIRE_SEND, 8);
	run_for(SEC);
	assert_false(msg->completed);
}

static void lost_nak_never_becomes_success(void **state)
{
	struct test_message *refused;

	model_deliver(0, 1, 8);
	NODE(1)->drops_sent = true;
	refused = model_send(0, 1, QP_OPEN, WIRE_WRITE, 8);
	refused->unwritable_from = 0;
	run_for(MSEC);
	refused->unwritable_from = NEVER;
	NODE(1)->drops_sent = false;
	model_deliver(0, 1, 8);
	run_until(refused->completed, SEC);
	assert_int_equal(refused->status, TRANSPORT_NO_ACCESS);
}

static void cancelling_frees_the_receivers_reservation(void **state)
{
	model_cancel(begin_long_write());
	run_until(!model.reservations, MSEC);
}

static void abort_survives_an_outage_longer_than_its_messages_timeout(void **state)
{
	struct test_message *impatient = begin_long_write();

	NODE(0)->drops_sent = true;
	impatient->message.timeout = TIMEOUT / 10;
	model_cancel(impatient);
	run_for(TIMEOUT / 2);
	NODE(0)->drops_sent = false;
	/* Other traffic keeps the receiver from freeing the reservation because of silence. */
	for (uint64_t waited = 0; waited < 2 * TIMEOUT; waited += SEC) {
		model_deliver(0, 1, 8);
		run_for(SEC);
	}
	assert_int_equal(model.reservations, 0);
}

static void dead_senders_reservation_is_freed(void **state)
{
	begin_long_write();
	NODE(0)->stopped = true;
	run_until(!model.reservations, TIMEOUT + SEC);
}

static uint8_t saved[BRAID_MAX_PACKET];
static size_t saved_length;

static bool save_one(struct port *port, uint8_t *packet, size_t length)
{
	memcpy(saved, packet, length);
	saved_length = length;
	port->filter = NULL;
	return true;
}

static void suspended_receiver_still_detects_a_duplicate_in_its_socket(void **state)
{
	NODE(0)->filter = save_one;
	model_deliver(0, 1, 8);
	NODE(1)->stopped = true;
	run_for(10 * TIMEOUT);
	NODE(1)->stopped = false;
	run_for(MSEC);
	braid_transport_receive(model.nodes[1].transport,
				&(struct braid_rx_meta){ .from = NODE(0)->wire.local.ip }, saved,
				saved_length, model.network.now);
	assert_int_equal(model_counters(1)->frames_duplicate, 1);
}

static void wrong_max_packet_in_one_message_affects_no_other(void **state)
{
	struct test_message *valid = model_send(0, 1, QP_OPEN, WIRE_WRITE, 100000);
	struct test_message *wrong = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	braid_transport_cancel(&wrong->message);
	wrong->message.max_packet = BRAID_MAX_PACKET;
	braid_transport_submit(model.nodes[0].transport, &wrong->message, model.network.now);
	/* The virtual network asserts that no packet exceeds its receiver's max_packet. */
	run_until(!model.pending, SEC);
	assert_int_equal(valid->status, TRANSPORT_OK);
}

static void restarted_sender_is_accepted_at_once(void **state)
{
	model_deliver(0, 1, 100000);
	model_restart(0);
	model_deliver(0, 1, 100000);
}

static void flow_to_no_live_qp_leaves_no_state(void **state)
{
	struct test_message *msg = model_send(0, 1, QP_GONE, WIRE_SEND, 20000);

	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_NO_QP);
	assert_int_equal(model_counters(1)->live_peers, 0);
}

static void closing_lingers_until_its_last_ack_is_seen(void **state)
{
	struct braid_transport *closing = model.nodes[1].transport;
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	NODE(1)->drops_sent = true;
	run_until(msg->arrived, SEC);
	braid_transport_close(closing, model.network.now);
	run_for(SEC / 2);
	assert_true(braid_transport_lingers(closing));

	NODE(1)->drops_sent = false;
	run_until(!braid_transport_lingers(closing), 20 * MSEC);
	assert_true(msg->completed);
}

static void closing_lingers_a_second_at_most(void **state)
{
	model_deliver(0, 1, 8);
	NODE(0)->stopped = true;
	braid_transport_close(model.nodes[1].transport, model.network.now);
	assert_true(braid_transport_lingers(model.nodes[1].transport));
	run_until(!braid_transport_lingers(model.nodes[1].transport), SEC + MSEC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(first_message_needs_no_round_trip),
		TEST(clean_path_resends_nothing),
		TEST(only_the_lost_packet_is_resent),
		TEST(small_messages_share_a_packet),
		TEST(messages_of_several_packets_leave_none_short_between_them),
		TEST(delayed_acks_piggyback_on_replies),
		TEST(own_address_never_touches_the_link),
		TEST(senders_together_never_exceed_the_receive_buffer),
		TEST(silent_peer_times_out_and_blocks_no_other),
		TEST(timeout_after_an_ack_is_stopped_answering),
		TEST(timeout_reports_that_only_large_packets_are_lost),
		TEST(peer_that_stops_behind_an_mtu_black_hole_is_stopped_answering),
		TEST(timeout_fails_its_whole_group_and_no_other),
		TEST(link_that_is_back_just_in_time_loses_nothing),
		TEST(outage_shorter_than_the_timeout_loses_nothing),
		TEST(rnr_is_retried_for_ever_and_blocks_no_other_group),
		TEST(rnr_naks_prevent_even_a_short_timeout),
		TEST(lost_nak_never_becomes_success),
		TEST(cancelling_frees_the_receivers_reservation),
		TEST(abort_survives_an_outage_longer_than_its_messages_timeout),
		TEST(dead_senders_reservation_is_freed),
		TEST(suspended_receiver_still_detects_a_duplicate_in_its_socket),
		TEST(wrong_max_packet_in_one_message_affects_no_other),
		TEST(restarted_sender_is_accepted_at_once),
		TEST(flow_to_no_live_qp_leaves_no_state),
		TEST(closing_lingers_until_its_last_ack_is_seen),
		TEST(closing_lingers_a_second_at_most),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The transport's promises, one situation at a time. */
#include <endian.h>

#include "nic/transport/crc32c.h"
#include "tests/unit/transport_model.h"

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

/* Leaves a long write from node 0 to node 1 admitted and unfinished. */
static struct parcel *begin_long_write(void)
{
	struct parcel *parcel = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);

	run_until(parcel->admissions, SEC);
	return parcel;
}

static void first_message_needs_no_round_trip(void **state)
{
	struct parcel *parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);

	run_until(parcel->arrived, LATENCY + USEC);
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
	short_packets += length < NODE(0)->network->max_packet;
	return true;
}

/* Only packets of one size can share a system call. */
static void messages_of_several_packets_leave_none_short_between_them(void **state)
{
	struct parcel *last = NULL;

	NODE(0)->filter = count_short_packets;
	for (int i = 0; i < 3; i++)
		last = model_send(0, 2, QP_OPEN, WIRE_SEND, NODE(0)->network->max_packet + 200);
	run_until(last->arrived, LATENCY + USEC);
	assert_int_equal(short_packets, 1);
}

static void lazy_acknowledgements_ride_on_replies(void **state)
{
	for (int turn = 0; turn < 100; turn++) {
		struct parcel *parcel = model_send(turn % 2, !(turn % 2), QP_OPEN, WIRE_SEND, 8);

		parcel->message.lazy = true;
		run_until(parcel->arrived, SEC);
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

static bool weigh(struct port *port, uint8_t *packet, size_t length)
{
	bytes_on_the_wire += length;
	return true;
}

static void senders_together_never_exceed_the_receivers_room(void **state)
{
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 16 * MIB);
	model_send(2, 1, QP_OPEN, WIRE_WRITE, 16 * MIB);
	run_for(10 * LATENCY);

	/* From here the receiver reads nothing, so all that is sent would pile up. */
	NODE(1)->frozen = true;
	NODE(0)->filter = NODE(2)->filter = weigh;
	run_for(100 * MSEC);
	assert_in_range(bytes_on_the_wire, 1, NODE(1)->wire.traits.receive_room);
}

static void silent_peer_fails_in_time_and_holds_up_nobody(void **state)
{
	uint64_t began = model.network.now;
	struct parcel *doomed;

	NODE(1)->frozen = true;
	doomed = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	model_deliver(0, 2, MIB);
	run_until(doomed->ended, TIMEOUT + SEC / 2);
	assert_true(doomed->ended_at >= began + TIMEOUT);
	assert_int_equal(doomed->outcome, BRAID_NEVER_ANSWERED);
}

static void peer_that_dies_is_told_from_one_that_never_lived(void **state)
{
	struct parcel *parcel;

	model_deliver(0, 1, 8);
	parcel = begin_long_write();
	NODE(1)->frozen = true;
	run_until(parcel->ended, TIMEOUT + SEC / 2);
	assert_int_equal(parcel->outcome, BRAID_STOPPED_ANSWERING);
}

static bool lose_large(struct port *port, uint8_t *packet, size_t length)
{
	return length < 1000;
}

static void path_that_loses_only_large_packets_is_named(void **state)
{
	struct parcel *large = model_send(0, 2, QP_OPEN, WIRE_SEND, 4000);

	NODE(0)->filter = lose_large;
	for (uint64_t waited = 0; waited < TIMEOUT + SEC; waited += SEC) {
		run_for(SEC);
		model_deliver(0, 2, 8);
	}
	assert_int_equal(large->outcome, BRAID_LARGE_LOST);
}

static void peer_that_dies_behind_such_a_path_has_stopped_answering(void **state)
{
	struct parcel *large = model_send(0, 2, QP_OPEN, WIRE_SEND, 4000);

	NODE(0)->filter = lose_large;
	run_for(SEC);
	NODE(2)->frozen = true;
	run_until(large->ended, TIMEOUT);
	assert_int_equal(large->outcome, BRAID_STOPPED_ANSWERING);
}

static void queue_pair_gives_up_on_all_its_messages_at_once(void **state)
{
	struct parcel *first = model_send(0, 1, QP_OPEN, WIRE_SEND, 8), *later, *others;

	NODE(1)->frozen = true;
	run_for(TIMEOUT - SEC);
	later = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	others = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	others->message.operation.source_nonce = 1;
	run_until(first->ended, 2 * SEC);
	assert_int_equal(later->outcome, BRAID_NEVER_ANSWERED);

	NODE(1)->frozen = false;
	run_until(others->ended, SEC);
	assert_int_equal(others->outcome, WIRE_ACCEPTED);
}

static void link_that_is_back_just_in_time_loses_nothing(void **state)
{
	for (uint64_t early = MSEC; early < 200 * MSEC; early += 40 * MSEC) {
		struct parcel *parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);

		NODE(0)->mute = true;
		run_for(TIMEOUT - early);
		NODE(0)->mute = false;
		run_until(parcel->ended, SEC);
		assert_int_equal(parcel->outcome, WIRE_ACCEPTED);
	}
}

static void outage_shorter_than_the_timeout_loses_nothing(void **state)
{
	struct parcel *parcel = begin_long_write();

	NODE(0)->mute = NODE(1)->mute = true;
	run_for(TIMEOUT - SEC);
	NODE(0)->mute = NODE(1)->mute = false;
	run_until(parcel->ended, SEC);
	assert_int_equal(parcel->outcome, WIRE_ACCEPTED);
}

static void full_receiver_is_retried_for_ever_and_holds_up_nothing_else(void **state)
{
	uint64_t packets;

	model.full = true;
	for (int i = 0; i < 100; i++)
		model_send(0, 1, QP_FULL, WIRE_SEND, 8000);
	run_for(SEC);
	packets = model_counters(0)->packets_sent;
	run_for(5 * TIMEOUT);
	/* One scout of eight packets at the longest pause, however many are waiting. */
	assert_in_range((model_counters(0)->packets_sent - packets) / (5 * TIMEOUT / SEC), 1, 1100);
	model_deliver(0, 1, MIB);
	assert_int_equal(model.pending, 100);

	model.full = false;
	run_until(!model.pending, SEC);
	for (int i = 0; i < 100; i++)
		assert_true(model.parcels[i].arrived);
}

static void short_timeout_outlasts_a_receiver_that_answers(void **state)
{
	struct parcel *parcel;

	model.full = true;
	model.timeout = MSEC;
	parcel = model_send(0, 1, QP_FULL, WIRE_SEND, 8);
	run_for(SEC);
	assert_false(parcel->ended);
}

static void lost_refusal_never_becomes_success(void **state)
{
	struct parcel *refused;

	model_deliver(0, 1, 8);
	NODE(1)->mute = true;
	refused = model_send(0, 1, QP_OPEN, WIRE_WRITE, 8);
	refused->unwritable_from = 0;
	run_for(MSEC);
	refused->unwritable_from = NEVER;
	NODE(1)->mute = false;
	model_deliver(0, 1, 8);
	run_until(refused->ended, SEC);
	assert_int_equal(refused->outcome, WIRE_NO_ACCESS);
}

static void cancelling_frees_the_receivers_reservation(void **state)
{
	model_cancel(begin_long_write());
	run_until(!model.admissions, MSEC);
}

static void reservation_is_freed_after_an_outage_that_only_its_sender_gave_up_on(void **state)
{
	struct parcel *impatient = begin_long_write();

	NODE(0)->mute = true;
	impatient->message.timeout = TIMEOUT / 10;
	model_cancel(impatient);
	run_for(TIMEOUT / 2);
	NODE(0)->mute = false;
	/* Other traffic keeps the receiver from ever taking the flow for dead. */
	for (uint64_t waited = 0; waited < 2 * TIMEOUT; waited += SEC) {
		model_deliver(0, 1, 8);
		run_for(SEC);
	}
	assert_int_equal(model.admissions, 0);
}

static void dead_senders_reservation_is_freed(void **state)
{
	begin_long_write();
	NODE(0)->frozen = true;
	run_until(!model.admissions, TIMEOUT + SEC);
}

static void sender_that_slept_past_its_timeout_claims_no_success(void **state)
{
	struct parcel *parcel = begin_long_write();

	NODE(0)->frozen = true;
	run_for(10 * TIMEOUT);
	NODE(0)->frozen = false;
	run_until(parcel->ended, SEC);
	assert_true(parcel->outcome >= BRAID_NEVER_ANSWERED);
}

static uint8_t kept[BRAID_MAX_PACKET];
static size_t kept_length;

static bool keep_one(struct port *port, uint8_t *packet, size_t length)
{
	memcpy(kept, packet, length);
	kept_length = length;
	port->filter = NULL;
	return true;
}

static void receiver_that_slept_still_knows_the_duplicate_in_its_socket(void **state)
{
	NODE(0)->filter = keep_one;
	model_deliver(0, 1, 8);
	NODE(1)->frozen = true;
	run_for(10 * TIMEOUT);
	NODE(1)->frozen = false;
	run_for(MSEC);
	braid_transport_receive(model.nodes[1].transport,
				&(struct braid_delivery){ .from = NODE(0)->wire.local.ip }, kept,
				kept_length, model.network.now);
	assert_int_equal(model_counters(1)->frames_duplicate, 1);
}

static void wrong_packet_size_in_one_message_spoils_no_other(void **state)
{
	struct parcel *honest = model_send(0, 1, QP_OPEN, WIRE_WRITE, 100000);
	struct parcel *wrong = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	braid_transport_cancel(&wrong->message);
	wrong->message.max_packet = BRAID_MAX_PACKET;
	braid_transport_submit(model.nodes[0].transport, &wrong->message, model.network.now);
	/* The network fails the test at any packet that its receiver cannot take. */
	run_until(!model.pending, SEC);
	assert_int_equal(honest->outcome, WIRE_ACCEPTED);
}

static void restarted_sender_is_heard_at_once(void **state)
{
	model_deliver(0, 1, 100000);
	model_restart(0);
	model_deliver(0, 1, 100000);
}

static void strangers_leave_no_state_behind(void **state)
{
	struct parcel *parcel = model_send(0, 1, QP_GONE, WIRE_SEND, 20000);

	run_until(parcel->ended, SEC);
	assert_int_equal(parcel->outcome, WIRE_GONE);
	assert_int_equal(model_counters(1)->live_peers, 0);
}

static void closing_lingers_until_its_last_acknowledgement_is_seen(void **state)
{
	struct braid_transport *closing = model.nodes[1].transport;
	struct parcel *parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	NODE(1)->mute = true;
	run_until(parcel->arrived, SEC);
	braid_transport_close(closing, model.network.now);
	run_for(SEC / 2);
	assert_true(braid_transport_lingers(closing));

	NODE(1)->mute = false;
	run_until(!braid_transport_lingers(closing), 20 * MSEC);
	assert_true(parcel->ended);
}

static void closing_lingers_a_second_at_most(void **state)
{
	model_deliver(0, 1, 8);
	NODE(0)->frozen = true;
	braid_transport_close(model.nodes[1].transport, model.network.now);
	assert_true(braid_transport_lingers(model.nodes[1].transport));
	run_until(!braid_transport_lingers(model.nodes[1].transport), SEC + MSEC);
}

static bool claim_next_version(struct port *port, uint8_t *packet, size_t length)
{
	const size_t summed = offsetof(struct wire_header, header_sum);
	__le32 sum;

	packet[offsetof(struct wire_header, version)]++;
	sum = htole32(braid_crc32c(packet, summed));
	memcpy(packet + summed, &sum, sizeof(sum));
	return true;
}

static void another_version_is_refused_and_counted_as_that(void **state)
{
	struct parcel *parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	NODE(0)->filter = claim_next_version;
	run_for(SEC);
	assert_false(parcel->arrived);
	assert_true(model_counters(1)->packets_wrong_version);
	assert_int_equal(model_counters(1)->packets_corrupt, 0);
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
		TEST(lazy_acknowledgements_ride_on_replies),
		TEST(own_address_never_touches_the_link),
		TEST(senders_together_never_exceed_the_receivers_room),
		TEST(silent_peer_fails_in_time_and_holds_up_nobody),
		TEST(peer_that_dies_is_told_from_one_that_never_lived),
		TEST(path_that_loses_only_large_packets_is_named),
		TEST(peer_that_dies_behind_such_a_path_has_stopped_answering),
		TEST(queue_pair_gives_up_on_all_its_messages_at_once),
		TEST(link_that_is_back_just_in_time_loses_nothing),
		TEST(outage_shorter_than_the_timeout_loses_nothing),
		TEST(full_receiver_is_retried_for_ever_and_holds_up_nothing_else),
		TEST(short_timeout_outlasts_a_receiver_that_answers),
		TEST(lost_refusal_never_becomes_success),
		TEST(cancelling_frees_the_receivers_reservation),
		TEST(reservation_is_freed_after_an_outage_that_only_its_sender_gave_up_on),
		TEST(dead_senders_reservation_is_freed),
		TEST(sender_that_slept_past_its_timeout_claims_no_success),
		TEST(receiver_that_slept_still_knows_the_duplicate_in_its_socket),
		TEST(wrong_packet_size_in_one_message_spoils_no_other),
		TEST(restarted_sender_is_heard_at_once),
		TEST(strangers_leave_no_state_behind),
		TEST(closing_lingers_until_its_last_acknowledgement_is_seen),
		TEST(closing_lingers_a_second_at_most),
		TEST(another_version_is_refused_and_counted_as_that),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

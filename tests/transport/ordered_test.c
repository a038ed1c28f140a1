// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests ordered delivery. The model asserts the order, and these cases check what it costs. */
#include "nic/transport/internal.h"
#include "tests/transport/transport_model.h"

static struct test_sequence sequence;

static int start(void **state)
{
	model_start("seed=1", 1);
	model_sequence_init(&sequence, 0, 1, QP_OPEN);
	model_deliver(0, 1, 8);
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static void send_ordered(unsigned int count, uint64_t length)
{
	while (count--)
		model_send_ordered(&sequence, WIRE_SEND, length);
}

static void assert_all_arrive(void)
{
	run_until(!model.pending, SEC);
	for (size_t i = 0; i < model.count; i++)
		assert_int_equal(model.messages[i].status, TRANSPORT_OK);
}

static void sequence_is_pipelined(void **state)
{
	send_ordered(100, 100);
	run_until(sequence.last_sent->arrived, LATENCY + USEC);
}

static bool lose_one(struct port *port, uint8_t *packet, size_t length)
{
	port->filter = NULL;
	return false;
}

static void only_the_lost_packet_of_a_sequence_is_resent(void **state)
{
	NODE(0)->filter = lose_one;
	send_ordered(200, 1000);
	assert_all_arrive();
	assert_true(model_counters(1)->frames_buffered > 10);
	assert_int_equal(model_counters(0)->packets_resent, 1);
}

static void reordering_causes_no_go_back(void **state)
{
	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++)
		NODE(0)->routes[path].delay = path % 4 * USEC;
	send_ordered(2000, 1000);
	assert_all_arrive();
	assert_true(model_counters(1)->frames_buffered);
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void sequence_that_waits_for_a_buffer_holds_up_no_other_qp(void **state)
{
	struct test_sequence other;
	uint64_t packets;

	model.full = true;
	sequence.qp = QP_RNR;
	model_send_ordered(&sequence, WIRE_SEND, 8);
	for (int i = 0; i < 1000; i++)
		model_send_ordered(&sequence, WIRE_WRITE, 8000);
	run_for(100 * MSEC);
	assert_int_equal(model.nodes[1].transport->buffered_bytes, 0);
	/* Only the first message is retried, at the longest RNR delay. */
	packets = model_counters(0)->packets_sent;
	run_for(SEC);
	assert_in_range(model_counters(0)->packets_sent - packets, 1, 200);

	/* This needs far more PSNs than the flow may have outstanding. */
	model_sequence_init(&other, 0, 1, QP_OPEN);
	model_send_ordered(&other, WIRE_WRITE, 16 * MIB);
	run_until(other.last_sent->completed, SEC);
	model.full = false;
	assert_all_arrive();
}

static void sequence_goes_on_after_a_failure_or_a_cancellation(void **state)
{
	struct test_message *cancelled, *refused;

	NODE(0)->filter = lose_one;
	cancelled = model_send_ordered(&sequence, WIRE_WRITE, 3000);
	refused = model_send_ordered(&sequence, WIRE_WRITE, 3000);
	refused->unwritable_from = 0;
	send_ordered(3, 3000);
	run_until(model_counters(1)->frames_buffered, SEC);
	model_cancel(cancelled);
	run_until(!model.pending, SEC);
	assert_false(cancelled->arrived);
	assert_int_equal(refused->status, TRANSPORT_NO_ACCESS);
	assert_true(refused[1].arrived && refused[2].arrived && refused[3].arrived);
}

static size_t max_buffered;

/* Loses every packet that has the sequence's first message, which is the only short one. */
static bool lose_the_first_message(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_packet parsed;

	max_buffered = max_u64(max_buffered, model.nodes[2].transport->buffered_bytes);
	wire_verify(packet, length, &parsed);
	return parsed.payload.left != 1;
}

static void reorder_buffer_is_bounded_and_is_freed_when_its_sender_stops(void **state)
{
	sequence.to = 2;
	model_deliver(0, 2, 8);
	NODE(0)->filter = lose_the_first_message;
	send_ordered(1, 1);
	run_for(USEC);
	send_ordered(400, 60000);
	run_for(20 * MSEC);
	assert_in_range(max_buffered, 7 * MIB, 8 * MIB);
	model_deliver(0, 2, MIB);

	NODE(0)->stopped = true;
	run_until(!model.nodes[2].transport->buffered_bytes, 11 * SEC);
	NODE(0)->stopped = false;
	NODE(0)->filter = NULL;
	assert_all_arrive();
}

static void sequence_that_fills_the_window_survives_a_smaller_path_mtu(void **state)
{
	sequence.to = 2;
	model_deliver(0, 2, 4 * MIB);
	NODE(0)->path_mtu = 1400;
	model_send_ordered(&sequence, WIRE_WRITE, 20000);
	for (int i = 0; i < WIRE_SACK_WINDOW / 64 - 1; i++) {
		send_ordered(64, 8);
		run_for(100);
	}
	assert_all_arrive();
}

static void operation_goes_on_when_its_context_is_given_to_other_qps(void **state)
{
	static struct test_sequence others[1500];

	sequence.to = 2;
	model_deliver(0, 2, 8);
	model_send_ordered(&sequence, WIRE_WRITE, 3 * MIB);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		model_sequence_init(&others[i], 0, 2, QP_OPEN);
		model_send_ordered(&others[i], WIRE_WRITE, 20000);
	}
	assert_all_arrive();
}

static void first_packet_of_a_flow_is_the_only_one_resent(void **state)
{
	sequence.to = 2;
	NODE(0)->filter = lose_one;
	send_ordered(2000, 1000);
	assert_all_arrive();
	assert_int_equal(model_counters(0)->packets_resent, 1);
}

static void sequence_that_fails_holds_up_no_other_qp(void **state)
{
	uint64_t alone = model.network.now;
	struct test_message *other;

	model_deliver(0, 2, 16 * MIB);
	alone = model.network.now - alone;
	model_sequence_init(&sequence, 0, 2, QP_GONE);
	send_ordered(WIRE_MAX_OUTSTANDING, 8);
	run_for(100 * USEC);
	other = model_send(0, 2, QP_OPEN, WIRE_WRITE, 16 * MIB);
	run_until(other->arrived, 2 * alone);
	run_until(!model.pending, SEC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sequence_is_pipelined),
		TEST(only_the_lost_packet_of_a_sequence_is_resent),
		TEST(reordering_causes_no_go_back),
		TEST(sequence_that_waits_for_a_buffer_holds_up_no_other_qp),
		TEST(sequence_goes_on_after_a_failure_or_a_cancellation),
		TEST(reorder_buffer_is_bounded_and_is_freed_when_its_sender_stops),
		TEST(sequence_that_fills_the_window_survives_a_smaller_path_mtu),
		TEST(operation_goes_on_when_its_context_is_given_to_other_qps),
		TEST(first_packet_of_a_flow_is_the_only_one_resent),
		TEST(sequence_that_fails_holds_up_no_other_qp),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

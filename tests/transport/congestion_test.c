// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests of congestion control, path selection and loss detection. Node 0 sends to node 1, which
 * takes only the smallest packets, so that a short transfer has many of them.
 */
#include "tests/transport/transport_model.h"

#define RTT (2 * LATENCY)
#define ALL 1

/* Sets a field in every nth route of a node. */
#define SET_ROUTES(node, nth, field, value)                                   \
	for (unsigned int path_ = 0; path_ < BRAID_MAX_PATHS; path_ += (nth)) \
	NODE(node)->routes[path_].field = (value)

/* Returns the packets that node 0 sent on every nth route, and resets the counts of all routes. */
static uint64_t take_packets(unsigned int nth)
{
	uint64_t packets = 0;

	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path += nth)
		packets += NODE(0)->routes[path].packets;
	SET_ROUTES(0, ALL, packets, 0);
	return packets;
}

static void start_with(const char *faults)
{
	model_start(faults, 1);
	/* Small bursts and a small rwnd give a short transfer many flowlets and many RTTs. */
	NODE(0)->link->attr.burst = 8 * KIB;
	NODE(1)->link->attr.rcvbuf = 128 * KIB;
}

static int start(void **state)
{
	start_with("seed=1");
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static uint64_t time_to_deliver(uint64_t length)
{
	uint64_t began = model.network.now;

	return model_deliver(0, 1, length)->completed_at - began;
}

static uint64_t reset_route_counts(void)
{
	take_packets(ALL);
	return model_counters(0)->packets_sent;
}

/* Sends a message, and returns the percentage of its packets that took every fourth route. */
static uint64_t percent_on_a_quarter(uint64_t length)
{
	uint64_t before = reset_route_counts();

	model_deliver(0, 1, length);
	return 100 * take_packets(4) / (model_counters(0)->packets_sent - before);
}

static void one_flow_spreads_over_the_paths(void **state)
{
	assert_in_range(percent_on_a_quarter(MIB), 20, 30);
}

static void dead_paths_are_avoided_until_they_recover(void **state)
{
	SET_ROUTES(0, 4, dead, true);
	model_deliver(0, 1, 4 * MIB);
	assert_in_range(percent_on_a_quarter(4 * MIB), 0, 2);

	SET_ROUTES(0, 4, dead, false);
	for (int i = 0; i < 4; i++)
		model_deliver(0, 1, 16 * MIB);
	assert_in_range(percent_on_a_quarter(MIB), 10, 50);
}

static void paths_with_ecn_marks_are_avoided(void **state)
{
	SET_ROUTES(0, 4, marks, true);
	model_deliver(0, 1, MIB);
	assert_in_range(percent_on_a_quarter(4 * MIB), 0, 2);
	assert_true(model_counters(1)->packets_marked);
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void small_messages_find_a_path_that_works_in_reverse(void **state)
{
	uint64_t before;

	SET_ROUTES(1, ALL, dead, true);
	SET_ROUTES(1, 8, dead, false);
	for (int i = 0; i < 10; i++)
		model_deliver(0, 1, 8);
	before = reset_route_counts();
	for (int i = 0; i < 100; i++)
		model_deliver(0, 1, 8);
	/* If that path is path 0, one empty packet tries another. */
	assert_in_range(model_counters(0)->packets_sent - before, 100, 101);
}

static void reordering_between_paths_causes_no_retransmissions(void **state)
{
	SET_ROUTES(0, 2, delay, 3 * RTT);
	model_deliver(0, 1, 2 * MIB);
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void reordering_within_a_path_is_soon_tolerated(void **state)
{
	uint64_t resent;

	model_stop();
	start_with("reorder=5%");
	NODE(0)->link->attr.paths = 1;
	model_deliver(0, 1, 2 * MIB);
	resent = model_counters(0)->packets_resent;
	model_deliver(0, 1, 2 * MIB);
	assert_in_range(model_counters(0)->packets_resent - resent, 0, 5);
}

static void tail_loss_is_found_by_a_tlp(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	NODE(0)->drops_sent = true;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_for(LATENCY);
	NODE(0)->drops_sent = false;
	run_until(msg->arrived, 400 * USEC);
	assert_int_equal(model_counters(0)->packets_resent, 1);
}

static void trimmed_packet_is_resent_in_one_round_trip(void **state)
{
	struct test_message *msg;

	NODE(0)->link->attr.paths = 1;
	NODE(0)->routes[0].trims = 1;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 1000);
	run_until(msg->arrived, RTT + LATENCY + USEC);
	assert_int_equal(model_counters(1)->packets_trimmed, 1);
	assert_int_equal(model_counters(1)->packets_corrupt, 0);
}

static void ecn_on_every_path_paces_a_flow_until_it_stops(void **state)
{
	uint64_t fast;

	model_deliver(0, 1, MIB);
	fast = time_to_deliver(MIB);
	SET_ROUTES(0, ALL, marks, true);
	model_deliver(0, 1, 2 * MIB);
	/* The flow must send far less than one packet per RTT. */
	assert_true(time_to_deliver(50 * KIB) > 4 * 50 * RTT);

	SET_ROUTES(0, ALL, marks, false);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, fast + RTT);
}

static uint64_t bytes_in(uint64_t time)
{
	uint64_t before = model_counters(0)->bytes_sent;

	run_for(time);
	return model_counters(0)->bytes_sent - before;
}

static void base_rtt_adapts_to_a_longer_route(void **state)
{
	uint64_t delay = 10 * MSEC;

	model_deliver(0, 1, MIB);
	SET_ROUTES(0, ALL, delay, delay);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 16 * MIB);
	run_for(SEC / 2);
	assert_in_range(bytes_in(20 * delay), 10 * KIB, 50 * KIB);
	run_for(2 * SEC);
	assert_true(bytes_in(20 * delay) > MIB);
}

static void waiting_in_a_host_is_not_congestion(void **state)
{
	uint64_t wait = 3 * MSEC;

	model_deliver(0, 1, MIB);
	SET_ROUTES(0, ALL, wait, wait);
	SET_ROUTES(1, ALL, wait, wait);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, 16 * 2 * (wait + LATENCY));
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void fill_a_shallow_queue(void)
{
	const struct braid_transport_counters *counters = model_counters(0);

	NODE(1)->link->attr.rcvbuf = 512 * KIB;
	NODE(0)->queue_limit = 16 * KIB;
	/* The queue drains one byte per nanosecond, so the transfer must reach half its rate. */
	assert_in_range(time_to_deliver(8 * MIB), 8 * MIB, 16 * MIB);
	assert_in_range(counters->packets_resent, 1, counters->packets_sent / 20);
}

static void loss_alone_limits_cwnd(void **state)
{
	fill_a_shallow_queue();
}

static void loss_alone_limits_cwnd_on_one_path(void **state)
{
	NODE(0)->link->attr.paths = 1;
	fill_a_shallow_queue();
}

static void one_short_rtt_sample_does_not_lower_the_base_rtt(void **state)
{
	uint64_t before;

	SET_ROUTES(0, ALL, delay, 5 * MSEC);
	model_deliver(0, 1, MIB);
	before = time_to_deliver(MIB);
	SET_ROUTES(0, ALL, delay, 0);
	model_deliver(0, 1, 8);
	SET_ROUTES(0, ALL, delay, 5 * MSEC);
	assert_in_range(time_to_deliver(MIB), 0, before + 6 * MSEC);
}

static void peer_that_is_slow_to_wake_is_not_probed(void **state)
{
	uint64_t before;

	SET_ROUTES(0, ALL, wait, 500 * USEC);
	for (int i = 0; i < 20; i++)
		model_deliver(0, 1, 8);
	before = reset_route_counts();
	for (int i = 0; i < 100; i++)
		model_deliver(0, 1, 8);
	assert_int_equal(model_counters(0)->packets_sent - before, 100);
}

static void lone_short_message_does_not_shrink_others_rwnd(void **state)
{
	uint64_t alone;

	model_deliver(0, 1, MIB);
	alone = time_to_deliver(MIB);
	model_deliver(2, 1, 8);
	assert_in_range(time_to_deliver(MIB), 0, alone + RTT);
}

static void rwnd_below_one_packet_is_met_by_pacing(void **state)
{
	uint32_t cost = BRAID_MIN_PACKET + NODE(0)->link->attr.packet_overhead;
	uint64_t before, time;

	NODE(1)->link->attr.rcvbuf = cost / 10;
	model_deliver(0, 1, 100 * KIB);
	before = reset_route_counts();
	time = time_to_deliver(200 * KIB);
	assert_in_range(time / (model_counters(0)->packets_sent - before), 9 * RTT, 11 * RTT);
}

static void dead_senders_rwnd_returns_to_other_senders(void **state)
{
	struct test_message *failing;
	uint64_t alone;

	model_deliver(0, 1, MIB);
	alone = time_to_deliver(MIB);
	failing = model_send(2, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	run_until(failing->reservations, SEC);
	NODE(2)->stopped = true;
	assert_true(time_to_deliver(MIB) > alone + alone / 2);

	run_for(200 * MSEC);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, alone + RTT);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_flow_spreads_over_the_paths),
		TEST(dead_paths_are_avoided_until_they_recover),
		TEST(paths_with_ecn_marks_are_avoided),
		TEST(small_messages_find_a_path_that_works_in_reverse),
		TEST(reordering_between_paths_causes_no_retransmissions),
		TEST(reordering_within_a_path_is_soon_tolerated),
		TEST(tail_loss_is_found_by_a_tlp),
		TEST(trimmed_packet_is_resent_in_one_round_trip),
		TEST(ecn_on_every_path_paces_a_flow_until_it_stops),
		TEST(base_rtt_adapts_to_a_longer_route),
		TEST(waiting_in_a_host_is_not_congestion),
		TEST(loss_alone_limits_cwnd),
		TEST(loss_alone_limits_cwnd_on_one_path),
		TEST(one_short_rtt_sample_does_not_lower_the_base_rtt),
		TEST(peer_that_is_slow_to_wake_is_not_probed),
		TEST(lone_short_message_does_not_shrink_others_rwnd),
		TEST(rwnd_below_one_packet_is_met_by_pacing),
		TEST(dead_senders_rwnd_returns_to_other_senders),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

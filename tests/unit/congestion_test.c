// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* How a flow answers what the network does to it. Node 0 sends to node 1, in the least packets. */
#include "tests/unit/transport_model.h"

#define ROUND_TRIP (2 * LATENCY)
#define ALL 1

/* Changes every nth of a node's routes. */
#define SET_ROUTES(node, nth, field, value)                                   \
	for (unsigned int path_ = 0; path_ < BRAID_MAX_PATHS; path_ += (nth)) \
	NODE(node)->routes[path_].field = (value)

/* The sender's counts, on every nth route, since it was last asked. */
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
	/* So that a short transfer has many runs, and takes many round trips. */
	NODE(0)->network->traits.burst = 8 * KIB;
	NODE(1)->network->traits.receive_room = 128 * KIB;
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

	return model_deliver(0, 1, length)->ended_at - began;
}

static uint64_t sent_and_reset(void)
{
	take_packets(ALL);
	return model_counters(0)->packets_sent;
}

/* Of the packets of one more transfer, the percentage on every fourth route. */
static uint64_t percent_on_a_quarter(uint64_t length)
{
	uint64_t before = sent_and_reset();

	model_deliver(0, 1, length);
	return 100 * take_packets(4) / (model_counters(0)->packets_sent - before);
}

static void one_flow_spreads_over_the_paths(void **state)
{
	assert_in_range(percent_on_a_quarter(MIB), 20, 30);
}

static void dead_paths_are_left_and_used_again_once_healed(void **state)
{
	SET_ROUTES(0, 4, dead, true);
	model_deliver(0, 1, 4 * MIB);
	assert_in_range(percent_on_a_quarter(4 * MIB), 0, 2);

	SET_ROUTES(0, 4, dead, false);
	for (int i = 0; i < 4; i++)
		model_deliver(0, 1, 16 * MIB);
	assert_in_range(percent_on_a_quarter(MIB), 10, 50);
}

static void marking_paths_are_left(void **state)
{
	SET_ROUTES(0, 4, marks, true);
	model_deliver(0, 1, MIB);
	assert_in_range(percent_on_a_quarter(4 * MIB), 0, 2);
	assert_true(model_counters(1)->packets_marked);
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void exchange_settles_on_a_path_whose_way_back_lives(void **state)
{
	uint64_t before;

	SET_ROUTES(1, ALL, dead, true);
	SET_ROUTES(1, 8, dead, false);
	for (int i = 0; i < 10; i++)
		model_deliver(0, 1, 8);
	before = sent_and_reset();
	for (int i = 0; i < 100; i++)
		model_deliver(0, 1, 8);
	assert_int_equal(model_counters(0)->packets_sent - before, 100);
}

static void paths_that_overtake_each_other_cause_no_resends(void **state)
{
	SET_ROUTES(0, 2, delay, 3 * ROUND_TRIP);
	model_deliver(0, 1, 2 * MIB);
	assert_int_equal(model_counters(0)->packets_resent, 0);
}

static void reordering_within_a_path_is_soon_tolerated(void **state)
{
	uint64_t resent;

	model_stop();
	start_with("reorder=5%");
	NODE(0)->network->traits.paths = 1;
	model_deliver(0, 1, 2 * MIB);
	resent = model_counters(0)->packets_resent;
	model_deliver(0, 1, 2 * MIB);
	assert_in_range(model_counters(0)->packets_resent - resent, 0, 5);
}

static void lost_last_packet_is_found_by_a_probe(void **state)
{
	struct parcel *parcel;

	model_deliver(0, 1, 8);
	NODE(0)->mute = true;
	parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_for(LATENCY);
	NODE(0)->mute = false;
	run_until(parcel->arrived, 400 * USEC);
	assert_int_equal(model_counters(0)->packets_resent, 1);
}

static void trimmed_packet_is_resent_in_one_round_trip(void **state)
{
	struct parcel *parcel;

	NODE(0)->network->traits.paths = 1;
	NODE(0)->routes[0].trims = 1;
	parcel = model_send(0, 1, QP_OPEN, WIRE_SEND, 1000);
	run_until(parcel->arrived, ROUND_TRIP + LATENCY + USEC);
	assert_int_equal(model_counters(1)->packets_trimmed, 1);
	assert_int_equal(model_counters(1)->packets_corrupt, 0);
}

static void marks_on_every_path_pace_a_flow_until_they_stop(void **state)
{
	uint64_t fast;

	model_deliver(0, 1, MIB);
	fast = time_to_deliver(MIB);
	SET_ROUTES(0, ALL, marks, true);
	model_deliver(0, 1, 2 * MIB);
	/* Far slower than a packet each round trip. */
	assert_true(time_to_deliver(50 * KIB) > 4 * 50 * ROUND_TRIP);

	SET_ROUTES(0, ALL, marks, false);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, fast + ROUND_TRIP);
}

static uint64_t bytes_in(uint64_t time)
{
	uint64_t before = model_counters(0)->bytes_sent;

	run_for(time);
	return model_counters(0)->bytes_sent - before;
}

static void longer_route_passes_for_a_queue_only_at_first(void **state)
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

	NODE(1)->network->traits.receive_room = 512 * KIB;
	NODE(0)->queue_limit = 16 * KIB;
	/* The queue's own time is a nanosecond a byte. */
	assert_in_range(time_to_deliver(8 * MIB), 8 * MIB, 16 * MIB);
	assert_in_range(counters->packets_resent, 1, counters->packets_sent / 20);
}

static void drops_alone_hold_a_flow_back(void **state)
{
	fill_a_shallow_queue();
}

static void drops_alone_hold_a_flow_back_on_one_path(void **state)
{
	NODE(0)->network->traits.paths = 1;
	fill_a_shallow_queue();
}

static void one_impossible_round_trip_does_no_harm(void **state)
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
	before = sent_and_reset();
	for (int i = 0; i < 100; i++)
		model_deliver(0, 1, 8);
	assert_int_equal(model_counters(0)->packets_sent - before, 100);
}

static void lone_short_message_claims_no_share(void **state)
{
	uint64_t alone;

	model_deliver(0, 1, MIB);
	alone = time_to_deliver(MIB);
	model_deliver(2, 1, 8);
	assert_in_range(time_to_deliver(MIB), 0, alone + ROUND_TRIP);
}

static void small_share_is_kept_to_by_pacing(void **state)
{
	uint32_t cost = BRAID_MIN_PACKET + NODE(0)->network->traits.packet_overhead;
	uint64_t before, time;

	NODE(1)->network->traits.receive_room = cost / 10;
	model_deliver(0, 1, 100 * KIB);
	before = sent_and_reset();
	time = time_to_deliver(200 * KIB);
	assert_in_range(time / (model_counters(0)->packets_sent - before), 9 * ROUND_TRIP,
			11 * ROUND_TRIP);
}

static void dead_senders_share_goes_back_to_the_living(void **state)
{
	struct parcel *doomed;
	uint64_t alone;

	model_deliver(0, 1, MIB);
	alone = time_to_deliver(MIB);
	doomed = model_send(2, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	run_until(doomed->admissions, SEC);
	NODE(2)->frozen = true;
	assert_true(time_to_deliver(MIB) > alone + alone / 2);

	run_for(200 * MSEC);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, alone + ROUND_TRIP);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_flow_spreads_over_the_paths),
		TEST(dead_paths_are_left_and_used_again_once_healed),
		TEST(marking_paths_are_left),
		TEST(exchange_settles_on_a_path_whose_way_back_lives),
		TEST(paths_that_overtake_each_other_cause_no_resends),
		TEST(reordering_within_a_path_is_soon_tolerated),
		TEST(lost_last_packet_is_found_by_a_probe),
		TEST(trimmed_packet_is_resent_in_one_round_trip),
		TEST(marks_on_every_path_pace_a_flow_until_they_stop),
		TEST(longer_route_passes_for_a_queue_only_at_first),
		TEST(waiting_in_a_host_is_not_congestion),
		TEST(drops_alone_hold_a_flow_back),
		TEST(drops_alone_hold_a_flow_back_on_one_path),
		TEST(one_impossible_round_trip_does_no_harm),
		TEST(peer_that_is_slow_to_wake_is_not_probed),
		TEST(lone_short_message_claims_no_share),
		TEST(small_share_is_kept_to_by_pacing),
		TEST(dead_senders_share_goes_back_to_the_living),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

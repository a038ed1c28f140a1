// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests of congestion control, path selection and loss detection. Node 0 sends to node 1, which
 * takes only the smallest packets, so that a short transfer has many of them.
 */
#include "nic/transport/flow.h"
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

/* Gives node 0's link a rate of 1 byte per ns, and a queue that ECN does not mark. */
static void add_bottleneck(uint64_t queue)
{
	NODE(0)->queue_limit = queue;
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

static unsigned int paths_used(void)
{
	unsigned int used = 0;

	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++)
		used += NODE(0)->routes[path].packets > 0;
	return used;
}

static void flow_spreads_over_the_paths_only_while_it_meets_congestion(void **state)
{
	add_bottleneck(MIB);
	model_deliver(0, 1, 8);
	model_deliver(0, 1, 4 * MIB);
	assert_int_equal(paths_used(), 2);

	SET_ROUTES(0, 4, marks, true);
	SET_ROUTES(0, 4, delay, 5 * RTT);
	model_deliver(0, 1, 4 * MIB);
	assert_in_range(paths_used(), 16, BRAID_MAX_PATHS);

	SET_ROUTES(0, ALL, marks, false);
	SET_ROUTES(0, ALL, delay, 0);
	model_deliver(0, 1, 48 * MIB);
	reset_route_counts();
	model_deliver(0, 1, 4 * MIB);
	assert_in_range(paths_used(), 1, 4);
}

static void flows_share_the_budget_of_paths(void **state)
{
	const size_t flows = 64;

	/* No port has these addresses, so each flow sprays its first window and waits. */
	for (size_t i = 0; i < flows; i++) {
		struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, MIB);

		braid_transport_cancel(&msg->message);
		msg->message.to.port += MAX_PORTS + i;
		braid_transport_submit(model.nodes[0].transport, &msg->message, model.network.now);
		reset_route_counts();
		run_for(USEC);
		assert_in_range(paths_used(), BRAID_PATH_BUDGET / flows,
				BRAID_PATH_BUDGET / (i + 1));
	}
	for (size_t i = 0; i < flows; i++)
		model_cancel(&model.messages[i]);

	/* Once their conntrack entries have expired, another flow gets the whole budget. */
	run_for(90 * SEC);
	reset_route_counts();
	model_deliver(0, 1, 32 * KIB);
	assert_in_range(paths_used(), 16, BRAID_MAX_PATHS);
}

static void paths_that_share_one_queue_are_not_all_used(void **state)
{
	NODE(0)->link->send_delay = 5 * USEC;
	add_bottleneck(MIB);
	model_deliver(0, 1, 8);
	model_deliver(0, 1, 16 * MIB);
	assert_in_range(paths_used(), 3, 8);
}

static void flow_finds_the_only_path_that_works(void **state)
{
	uint64_t arrived;

	model_deliver(0, 1, MIB);
	SET_ROUTES(0, ALL, dead, true);
	NODE(0)->routes[40].dead = false;
	model_await_arrival(model_send(0, 1, QP_OPEN, WIRE_WRITE, MIB));
	model_deliver(0, 1, 4 * MIB);
	reset_route_counts();
	model_deliver(0, 1, 4 * MIB);
	arrived = NODE(0)->routes[40].packets;
	assert_true(arrived > take_packets(ALL) * 3 / 4);
}

static void dead_paths_are_avoided_until_they_recover(void **state)
{
	SET_ROUTES(0, 4, dead, true);
	model_deliver(0, 1, 4 * MIB);
	assert_in_range(percent_on_a_quarter(4 * MIB), 0, 2);

	SET_ROUTES(0, 4, dead, false);
	run_for(300 * MSEC);
	model_deliver(0, 1, 16 * MIB);
	assert_in_range(percent_on_a_quarter(MIB), 10, 60);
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

	add_bottleneck(MIB);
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

/* To the flow, a queue that TCP keeps full looks the same. */
static void flow_stops_yielding_to_a_delay_that_it_does_not_cause(void **state)
{
	uint64_t delay = 10 * MSEC;

	model_deliver(0, 1, MIB);
	SET_ROUTES(0, ALL, delay, delay);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	run_for(20 * delay);
	assert_true(bytes_in(10 * delay) > MIB);
}

static void flow_keeps_a_deep_queue_short(void **state)
{
	uint64_t longest = 0;

	NODE(0)->link->send_delay = 0;
	NODE(1)->link->attr.rcvbuf = 2 * MIB;
	add_bottleneck(2 * MIB);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	run_for(MSEC);
	for (int i = 0; i < 5000; i++) {
		run_for(RTT);
		longest = max_u64(longest, max_u64(NODE(0)->queue_empties_at, model.network.now) -
						   model.network.now);
	}
	assert_in_range(longest, 1, 64 * KIB);
	assert_true(model_counters(0)->bytes_sent > 40 * MIB);
}

static void long_route_needs_no_receive_buffer_for_the_whole_window(void **state)
{
	uint64_t delay = 20 * MSEC;

	SET_ROUTES(0, ALL, delay, delay);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	run_for(10 * delay);
	assert_true(bytes_in(2 * delay) > 2 * 10 * NODE(1)->link->attr.rcvbuf);
}

static void pause_between_bursts_does_not_lower_the_bandwidth(void **state)
{
	uint64_t delay = 20 * MSEC;

	SET_ROUTES(0, ALL, delay, delay);
	model_deliver(0, 1, 16 * MIB);
	for (int i = 0; i < 3; i++) {
		run_for(300 * MSEC);
		assert_in_range(time_to_deliver(8 * MIB), 0, 4 * delay);
	}
}

static void short_message_first_does_not_cost_the_jump_start(void **state)
{
	struct test_message *msg;

	NODE(1)->link->attr.rcvbuf = 2 * MIB;
	add_bottleneck(MIB);
	SET_ROUTES(0, ALL, delay, 200 * USEC);
	model_deliver(0, 1, 8);
	msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	run_for(300 * USEC);
	assert_true(msg->message.flow->tx->congestion.cwnd > 4 * NODE(0)->link->attr.initial_cwnd);
}

static void longer_route_stops_looking_like_a_queue(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	SET_ROUTES(0, ALL, delay, 2 * MSEC);
	for (int i = 0; i < 2200; i++)
		model_deliver(0, 1, 8);
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	assert_false(rtt_shows_queue(&msg->message.flow->tx->rtt));
}

static void window_is_paced_over_a_long_route(void **state)
{
	uint64_t delay = 20 * MSEC, most = 0, total = 0;

	SET_ROUTES(0, ALL, delay, delay);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	run_for(8 * delay);
	for (int i = 0; i < 20; i++) {
		uint64_t packets;

		reset_route_counts();
		run_for(delay / 20);
		packets = take_packets(ALL);
		most = max_u64(most, packets);
		total += packets;
	}
	assert_in_range(most, 10, total / 5);
}

static unsigned int packets_until_drop;

static bool drop_one_packet(struct port *port, uint8_t *packet, size_t length)
{
	return !packets_until_drop || --packets_until_drop;
}

/* Returns the percentage of its window that a flow on a long route keeps after one loss. */
static uint64_t percent_kept_after_a_loss(uint64_t queue_delay)
{
	uint64_t delay = 10 * MSEC, before;
	struct test_message *msg;
	const struct flow *flow;

	SET_ROUTES(0, ALL, delay, delay);
	msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	flow = msg->message.flow;
	run_for(10 * delay);
	SET_ROUTES(0, ALL, delay, delay + queue_delay);
	run_for(2 * delay);
	before = flow->tx->congestion.send_window;
	packets_until_drop = 1;
	NODE(0)->filter = drop_one_packet;
	run_for(3 * delay);
	assert_int_equal(model_counters(0)->packets_resent, 1);
	return 100 * flow->tx->congestion.cwnd / before;
}

static void one_loss_behind_a_queue_costs_as_much_as_it_costs_tcp(void **state)
{
	assert_in_range(percent_kept_after_a_loss(2 * MSEC), 60, 85);
}

static void one_loss_without_a_queue_costs_nothing(void **state)
{
	assert_true(percent_kept_after_a_loss(0) >= 100);
}

static void delay_that_comes_and_goes_is_not_congestion(void **state)
{
	uint64_t seed = 1, before;

	NODE(0)->link->send_delay = 0;
	NODE(0)->link->attr.paths = 1;
	add_bottleneck(MIB);
	model_send(0, 1, QP_OPEN, WIRE_WRITE, 64 * MIB);
	run_for(MSEC);
	before = model_counters(0)->bytes_sent;
	NODE(0)->link->send_delay = 15 * USEC;
	for (int i = 0; i < 1000; i++) {
		NODE(1)->routes[0].delay = seeded_random(&seed) % (100 * USEC);
		run_for(RTT);
	}
	assert_true(model_counters(0)->bytes_sent - before > 1000 * RTT * 3 / 4);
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
	add_bottleneck(16 * KIB);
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
	/* This is enough for the flow to have tried its one other path. */
	for (int i = 0; i < 100; i++)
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

static void slow_receiver_gets_one_packet_at_a_time_if_its_rwnd_is_less(void **state)
{
	uint64_t wait = MSEC, before, time;

	NODE(1)->link->attr.rcvbuf = BRAID_MIN_PACKET / 10;
	SET_ROUTES(0, ALL, wait, wait);
	model_deliver(0, 1, 100 * KIB);
	before = model_counters(0)->bytes_sent;
	time = time_to_deliver(200 * KIB);
	assert_true(time > (model_counters(0)->bytes_sent - before) / BRAID_MIN_PACKET * wait);
}

static void dead_senders_rwnd_returns_to_other_senders(void **state)
{
	struct test_message *failing;
	uint64_t alone;

	/* The receiver is slow, so that rwnd alone sets the rate. */
	SET_ROUTES(0, ALL, wait, 200 * USEC);
	model_deliver(0, 1, MIB);
	alone = time_to_deliver(MIB);
	failing = model_send(2, 1, QP_OPEN, WIRE_WRITE, 4 * MIB);
	run_until(failing->reservations, SEC);
	NODE(2)->stopped = true;
	assert_true(time_to_deliver(MIB) > alone + alone / 2);

	run_for(200 * MSEC);
	model_deliver(0, 1, MIB);
	assert_in_range(time_to_deliver(MIB), 0, alone + alone / 8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(flow_spreads_over_the_paths_only_while_it_meets_congestion),
		TEST(flows_share_the_budget_of_paths),
		TEST(flow_finds_the_only_path_that_works),
		TEST(dead_paths_are_avoided_until_they_recover),
		TEST(paths_with_ecn_marks_are_avoided),
		TEST(small_messages_find_a_path_that_works_in_reverse),
		TEST(reordering_between_paths_causes_no_retransmissions),
		TEST(reordering_within_a_path_is_soon_tolerated),
		TEST(tail_loss_is_found_by_a_tlp),
		TEST(trimmed_packet_is_resent_in_one_round_trip),
		TEST(ecn_on_every_path_paces_a_flow_until_it_stops),
		TEST(flow_stops_yielding_to_a_delay_that_it_does_not_cause),
		TEST(flow_keeps_a_deep_queue_short),
		TEST(long_route_needs_no_receive_buffer_for_the_whole_window),
		TEST(paths_that_share_one_queue_are_not_all_used),
		TEST(pause_between_bursts_does_not_lower_the_bandwidth),
		TEST(short_message_first_does_not_cost_the_jump_start),
		TEST(longer_route_stops_looking_like_a_queue),
		TEST(window_is_paced_over_a_long_route),
		TEST(one_loss_behind_a_queue_costs_as_much_as_it_costs_tcp),
		TEST(one_loss_without_a_queue_costs_nothing),
		TEST(delay_that_comes_and_goes_is_not_congestion),
		TEST(waiting_in_a_host_is_not_congestion),
		TEST(loss_alone_limits_cwnd),
		TEST(loss_alone_limits_cwnd_on_one_path),
		TEST(one_short_rtt_sample_does_not_lower_the_base_rtt),
		TEST(peer_that_is_slow_to_wake_is_not_probed),
		TEST(lone_short_message_does_not_shrink_others_rwnd),
		TEST(slow_receiver_gets_one_packet_at_a_time_if_its_rwnd_is_less),
		TEST(dead_senders_rwnd_returns_to_other_senders),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

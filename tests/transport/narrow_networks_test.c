// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of path MTU discovery, and of flows through a stateful firewall. */
#include "nic/transport/pmtu.h"
#include "tests/transport/transport_model.h"

#define HOP_PACKET 1372 /* the largest UDP payload over IPv4 with an MTU of 1,400 */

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

static size_t largest_packet;

static bool measure(struct port *port, uint8_t *packet, size_t length)
{
	largest_packet = max_u64(largest_packet, length);
	return true;
}

static void complete_the_search(void)
{
	for (int i = 0; i < 10; i++)
		model_deliver(0, 2, MIB);
}

static void every_size_crosses_a_hop_with_a_small_mtu(void **state)
{
	for (uint64_t length = 1100; length < 20000; length += length / 16) {
		/* Restart the sender, so that each size must discover the path MTU anew. */
		model_restart(0);
		NODE(0)->path_mtu = HOP_PACKET;
		model_deliver(0, 2, length);
	}
}

static void search_finds_the_path_mtu_and_then_loses_nothing(void **state)
{
	uint64_t resent;

	NODE(0)->path_mtu = HOP_PACKET;
	NODE(0)->filter = measure;
	largest_packet = 0;
	complete_the_search();
	assert_in_range(largest_packet, HOP_PACKET - 8, HOP_PACKET);

	resent = model_counters(0)->packets_resent;
	model_deliver(0, 2, 8 * MIB);
	assert_int_equal(model_counters(0)->packets_resent, resent);
}

static void long_write_continues_when_the_path_mtu_shrinks(void **state)
{
	struct test_message *msg = model_send(0, 2, QP_OPEN, WIRE_WRITE, 8 * MIB);

	run_until(model_counters(2)->bytes_received > 4 * MIB, SEC);
	NODE(0)->path_mtu = HOP_PACKET;
	run_until(msg->completed, SEC);
	assert_true(msg->arrived && msg->withdrawals);
	assert_int_equal(model_counters(2)->bytes_received, 8 * MIB);
}

static void larger_path_mtu_is_discovered_again(void **state)
{
	NODE(0)->path_mtu = HOP_PACKET;
	complete_the_search();
	NODE(0)->path_mtu = 0;
	NODE(0)->filter = measure;
	for (int i = 0; i < 21; i++) {
		run_for(30 * SEC);
		model_deliver(0, 2, 100000);
	}
	assert_int_equal(largest_packet, NODE(0)->link->max_packet);
}

static void tenant_that_overstates_its_peers_packet_size_stalls_no_other(void **state)
{
	struct test_message *valid;

	NODE(0)->path_mtu = NODE(1)->link->max_packet;
	for (int i = 0; i < 100; i++) {
		struct test_message *wrong = model_send(0, 1, QP_OPEN, WIRE_SEND, 8000);

		braid_transport_cancel(&wrong->message);
		wrong->message.max_packet = BRAID_MAX_PACKET;
		wrong->message.tenant = 1;
		braid_transport_submit(model.nodes[0].transport, &wrong->message,
				       model.network.now);
	}
	valid = model_send(0, 1, QP_OPEN, WIRE_WRITE, 8 * MIB);
	run_until(!model.pending, 200 * MSEC);
	assert_int_equal(valid->status, TRANSPORT_OK);
}

/* Puts node 0 behind a firewall, which admits only packets from the peer's listening port. */
static void set_firewall(bool present)
{
	for (int path = 1; path < BRAID_MAX_PATHS; path++)
		NODE(2)->routes[path].dead = present;
}

/* Returns the virtual time that the exchange takes. */
static uint64_t ping_pong(int rounds, uint64_t length)
{
	uint64_t began = model.network.now;

	for (int i = 0; i < rounds; i++) {
		model_await_arrival(model_send(0, 2, QP_OPEN, WIRE_WRITE, length));
		model_await_arrival(model_send(2, 0, QP_OPEN, WIRE_WRITE, length));
	}
	return model.network.now - began;
}

static void stateful_firewall_costs_no_speed(void **state)
{
	uint64_t open, behind;

	ping_pong(20, 256 * KIB);
	open = ping_pong(200, 256 * KIB);
	set_firewall(true);
	/* The firewall appears with a burst of losses, from which cwnd recovers as TCP's does. */
	ping_pong(200, 256 * KIB);
	behind = ping_pong(200, 256 * KIB);
	assert_in_range(behind, 1, open + open / 10);
}

static uint64_t packets_off_path_zero(void)
{
	uint64_t packets = 0;

	for (int path = 1; path < BRAID_MAX_PATHS; path++)
		packets += NODE(0)->routes[path].packets;
	return packets;
}

static void flow_sprays_again_once_the_firewall_is_gone(void **state)
{
	uint64_t before;

	/* Congestion on path 0 gives the flow a reason to leave it. */
	NODE(0)->routes[0].marks = true;
	set_firewall(true);
	ping_pong(20, 256 * KIB);
	run_for(200 * MSEC);
	before = packets_off_path_zero();
	model_deliver(0, 2, 8 * MIB);
	assert_in_range(packets_off_path_zero() - before, 0, 5);

	set_firewall(false);
	run_for(200 * MSEC);
	model_deliver(0, 2, 8 * MIB);
	assert_true(packets_off_path_zero() - before > 100);
}

static void idle_flow_keeps_the_firewall_open_while_its_peer_lives(void **state)
{
	set_firewall(true);
	model_deliver(0, 2, 8);
	for (int i = 0; i < 100; i++) {
		uint64_t before = NODE(0)->routes[0].packets;

		run_for(20 * SEC);
		assert_in_range(NODE(0)->routes[0].packets - before, 1, 4);
	}
	NODE(2)->stopped = true;
	run_until(!model_counters(0)->live_peers, LONG_TIMEOUT + 60 * SEC);
}

static void idle_flow_with_no_firewall_falls_silent(void **state)
{
	uint64_t sent;

	model_deliver(0, 2, 8);
	run_for(2 * SEC);
	sent = model_counters(0)->packets_sent + model_counters(2)->packets_sent;
	run_for(100 * SEC);
	assert_int_equal(model_counters(0)->packets_sent + model_counters(2)->packets_sent, sent);
}

/* To node 2, a rejecting firewall looks as if node 0 were dead and later came back. */
static void icmp_from_a_firewall_after_a_pause_fails_no_message(void **state)
{
	struct test_message *msg;

	set_firewall(true);
	ping_pong(20, 256 * KIB);
	NODE(0)->stopped = NODE(2)->stopped = true;
	run_for(180 * SEC);
	NODE(0)->stopped = NODE(2)->stopped = false;
	NODE(0)->dead = true;
	msg = model_send(2, 0, QP_OPEN, WIRE_SEND, 8);
	run_for(10 * SEC);
	NODE(0)->dead = false;
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);

	NODE(0)->dead = true;
	msg = model_send(2, 0, QP_OPEN, WIRE_SEND, 8);
	run_until(msg->completed, 3 * SEC / 2);
	assert_int_equal(msg->status, TRANSPORT_PORT_UNREACHABLE);
}

static void black_hole_is_detected_after_packet_numbers_wrap_half_way(void **state)
{
	uint32_t pkt_num = 3U << 30;
	struct pmtu pmtu;

	pmtu_init(&pmtu, 8972, 0);
	for (int round = 0; round < 4; round++, pkt_num++)
		pmtu_lost(&pmtu, 8972, pkt_num, pkt_num + 1, 8972, SEC);
	assert_int_equal(pmtu.size, BASE_PLPMTU);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_crosses_a_hop_with_a_small_mtu),
		TEST(search_finds_the_path_mtu_and_then_loses_nothing),
		TEST(long_write_continues_when_the_path_mtu_shrinks),
		TEST(larger_path_mtu_is_discovered_again),
		TEST(tenant_that_overstates_its_peers_packet_size_stalls_no_other),
		TEST(stateful_firewall_costs_no_speed),
		TEST(flow_sprays_again_once_the_firewall_is_gone),
		TEST(idle_flow_keeps_the_firewall_open_while_its_peer_lives),
		TEST(idle_flow_with_no_firewall_falls_silent),
		TEST(icmp_from_a_firewall_after_a_pause_fails_no_message),
		TEST(black_hole_is_detected_after_packet_numbers_wrap_half_way),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

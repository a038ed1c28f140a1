// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The UDP link on loopback. */
#include <errno.h>
#include <netinet/ip.h>

#include "tests/unit/link/rig.h"

static void need_ipv6(void)
{
	struct braid_error error;

	if (try_open(a, "::1", NULL, NULL, &error)) {
		print_message("this machine has no IPv6 loopback: %s\n", error.text);
		skip();
	}
	close_links(NULL);
}

static void largest_packet_crosses_loopback(void **state)
{
	open_pair("127.0.0.2");
	assert_int_equal(a->network->max_packet, BRAID_MAX_PACKET);
	post_many(a, b, 2, BRAID_MAX_PACKET);
	drain(b);
	assert_memory_equal(&b->last.from, &a->network->local.ip, sizeof(b->last.from));
}

static void ipv6_carries_packets_and_never_reaches_ipv4(void **state)
{
	need_ipv6();
	open_pair("::1");
	assert_int_equal(a->network->traits.paths, 1);
	open_end(c, "127.0.0.1", NULL, NULL);
	post_many(a, b, 1, a->network->max_packet);
	post_many(a, b, 52, 1260);
	drain(b);
	assert_false(a->network->reaches(a->network, &c->network->local));
	assert_false(c->network->reaches(c->network, &a->network->local));
}

static void any_mix_of_sizes_and_hosts_arrives_as_sent(void **state)
{
	static const uint32_t sizes[] = { 8, 9, 100, 1232, 1472, 8972, 30000, BRAID_MAX_PACKET };
	uint64_t seed = 1;

	open_pair("127.0.0.1");
	open_end(c, "127.0.0.1", NULL, NULL);
	for (int round = 0; round < 300; round++) {
		uint64_t steadiness = 1 + seeded_random(&seed) % 100;
		uint32_t length = 8, cost = 0;
		struct end *to = b;

		/* A small packet takes about a kilobyte of the receive buffer. */
		for (; cost < 64 * KIB; cost += max_u64(length, 512)) {
			if (seeded_random(&seed) % steadiness == 0)
				length = sizes[seeded_random(&seed) % ARRAY_SIZE(sizes)];
			if (seeded_random(&seed) % steadiness == 0)
				to = to == b ? c : b;
			assert_true(post(a, to, length));
		}
		braid_link_flush(a->link, 0);
		drain(b);
		drain(c);
	}
}

static void lone_packet_costs_one_system_call_each_way(void **state)
{
	open_pair("127.0.0.1");
	braid_link_flush(a->link, 0);
	assert_int_equal(braid_link_receive(b->link, much_later(), check_packet, b), 0);
	assert_int_equal(kernel.calls, 1);
	post_many(a, b, 1, 100);
	assert_int_equal(kernel.calls, 2);
	drain(b);
	assert_int_equal(kernel.calls, 3);
}

static void busy_poller_takes_a_packet_at_once_and_then_the_rest(void **state)
{
	uint64_t now = much_later();

	open_pair("127.0.0.1");
	assert_int_equal(braid_link_receive(b->link, now, check_packet, b), 0);
	for (uint32_t length = 100; length < 103; length++)
		post_many(a, b, 1, length);
	await_packet(b);
	assert_int_equal(braid_link_receive(b->link, now, check_packet, b), 1);
	drain(b);
}

/* Its habit connects the socket, which then hears of ports that are closed. */
static void closed_peer_costs_no_other_a_packet(void **state)
{
	for (uint32_t together = 1; together <= 2; together++) {
		open_pair("127.0.0.1");
		open_end(c, "127.0.0.1", NULL, NULL);
		for (int i = 0; i < 50; i++)
			post_many(a, c, 1, 100);
		drain(c);
		assert_int_not_equal(port_of(kernel.last_sender), a->network->local.port);
		braid_link_hang_up(c->link);
		post_many(a, c, 1, 100);
		post_many(a, b, together, 100);
		drain(b);
		post_many(b, a, 1, 100);
		drain(a);
		close_links(state);
	}
}

static void equal_packets_share_one_system_call_each_way(void **state)
{
	open_pair("127.0.0.1");
	post_many(a, b, 40, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 1);
	assert_int_equal(kernel.calls, 2);
}

/* An error may be left from an earlier packet, so a send that fails is made again. */
#define TRIES 2

static void device_that_cannot_segment_gets_plain_sends(void **state)
{
	open_pair("127.0.0.1");
	kernel.gso_error = EIO;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 1 * TRIES);
}

static void route_with_a_small_mtu_does_not_end_segmentation(void **state)
{
	open_pair("127.0.0.1");
	kernel.gso_error = EMSGSIZE;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 2 * TRIES);
}

static void full_socket_pushes_back_and_loses_nothing(void **state)
{
	open_pair("127.0.0.1");
	kernel.full = true;
	while (post(a, b, 1400))
		assert_in_range(b->addressed, 1, 100);
	braid_link_flush(a->link, SEC);
	assert_in_range(deadline_of(a), SEC + 1, SEC + MSEC);

	assert_false(post(a, b, 1400));
	kernel.full = false;
	braid_link_flush(a->link, SEC + MSEC);
	drain(b);
	assert_int_equal(deadline_of(a), 0);
	braid_link_flush(a->link, SEC + MSEC);
	assert_int_equal(deadline_of(a), NEVER);
}

static void receive_room_can_be_filled_without_loss(void **state)
{
	/* Just over a power of two is where the kernel wastes most. */
	static const uint32_t sizes[] = { BRAID_MIN_PACKET, 1800, 3900, 8000, BRAID_MAX_PACKET };

	open_pair("127.0.0.1");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (uint32_t count = b->network->traits.receive_room / sizes[i]; count; count--)
			post_many(a, b, 1, sizes[i]);
		drain(b);
	}
	assert_true(b->received >= ARRAY_SIZE(sizes));
}

static void subnets_keep_packets_in_and_out(void **state)
{
	open_end(a, "127.0.1.1", "127.0.1.0/24", NULL);
	open_end(b, "127.0.1.2", NULL, NULL);
	open_end(c, "127.0.2.1", NULL, NULL);
	assert_true(a->network->reaches(a->network, &b->network->local));
	assert_false(a->network->reaches(a->network, &c->network->local));

	/* Either stray would arrive before the good packet, with a number that is not expected. */
	assert_true(post_to_host(a, &c->network->local, (struct label){ 9, 100 }));
	assert_true(post_to_host(c, &a->network->local, (struct label){ 9, 100 }));
	braid_link_flush(a->link, 0);
	braid_link_flush(c->link, 0);
	post_many(b, a, 1, 100);
	post_many(b, c, 1, 100);
	drain(a);
	drain(c);
}

static void delayed_packet_waits_for_the_deadline(void **state)
{
	open_end(a, "127.0.0.1", NULL, "delay=5ms");
	open_end(b, "127.0.0.1", NULL, NULL);
	post_many(a, b, 1, 100);
	assert_int_equal(kernel.calls, 0);
	assert_int_equal(deadline_of(a), 5 * MSEC);
	braid_link_flush(a->link, 5 * MSEC);
	drain(b);
}

static void unusable_address_is_named(void **state)
{
	char taken[BRAID_HOST_TEXT];
	struct braid_error error;

	open_end(a, "127.0.0.1", NULL, NULL);
	braid_format_host(&a->network->local, taken);
	assert_int_equal(try_open(b, taken, NULL, NULL, &error), -EADDRINUSE);
	assert_non_null(strstr(error.text, taken));
	assert_int_equal(try_open(b, "0.0.0.0", NULL, NULL, &error), -EADDRNOTAVAIL);
	assert_non_null(strstr(error.text, "wildcard"));
}

static void check_marks(const char *local)
{
	static const int classes[] = { IPTOS_ECN_CE, IPTOS_ECN_ECT0, IPTOS_ECN_ECT1,
				       IPTOS_DSCP_EF | IPTOS_ECN_CE, 0 };

	open_with_tap(local);
	open_end(b, local, NULL, NULL);
	assert_true(post_on_path(0, 100));
	flush_to_tap(0);
	assert_int_equal(tap.traffic_class, IPTOS_ECN_ECT0);

	/* Runs, so that the mark has to fit beside GRO's remark and the time. */
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		set_for_family(kernel.last_sender, &tap.host.ip, IP_TOS, IPV6_TCLASS, classes[i]);
		post_many(a, b, 3, 1000);
		drain(b);
		assert_int_equal(b->last.marked, IPTOS_ECN(classes[i]) == IPTOS_ECN_CE);
	}
}

static void ipv4_invites_marks_and_reports_them(void **state)
{
	check_marks("127.0.0.1");
}

static void ipv6_invites_marks_and_reports_them(void **state)
{
	need_ipv6();
	check_marks("::1");
}

static void packet_says_how_long_it_waited_to_be_read(void **state)
{
	uint64_t give_up = braid_now() + PATIENCE, sent;

	open_pair("127.0.0.1");
	/* The kernel turns stamping on in the background, and until then stamps as we read. */
	do {
		sent = braid_now();
		assert_true(sent < give_up);
		post_many(a, b, 1, 100);
		await_packet(b);
		braid_poll_until(NULL, 0, braid_now() + 5 * MSEC);
		drain(b);
	} while (b->last.waited < 5 * MSEC);
	assert_true(b->last.waited <= braid_now() - sent);
}

static void dawdle(void *context, const struct braid_delivery *delivery, const void *packet,
		   size_t length)
{
	check_packet(context, delivery, packet, length);
	kernel.clock_step += 3600;
}

static void wait_leaves_out_the_time_spent_on_earlier_packets(void **state)
{
	open_pair("127.0.0.1");
	for (int i = 0; i < 20; i++)
		post_many(a, b, 1, 100);
	while (b->received < b->addressed) {
		await_packet(b);
		kernel.clock_step = 0;
		braid_link_receive(b->link, much_later(), dawdle, b);
		assert_true(b->last.waited < 3600 * SEC);
	}
}

static void clock_that_is_set_back_makes_no_wait(void **state)
{
	open_pair("127.0.0.1");
	post_many(a, b, 1, 100);
	kernel.clock_step = -3600;
	drain(b);
	assert_int_equal(b->last.waited, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(largest_packet_crosses_loopback, close_links),
		cmocka_unit_test_teardown(ipv6_carries_packets_and_never_reaches_ipv4, close_links),
		cmocka_unit_test_teardown(any_mix_of_sizes_and_hosts_arrives_as_sent, close_links),
		cmocka_unit_test_teardown(lone_packet_costs_one_system_call_each_way, close_links),
		cmocka_unit_test_teardown(busy_poller_takes_a_packet_at_once_and_then_the_rest,
					  close_links),
		cmocka_unit_test_teardown(closed_peer_costs_no_other_a_packet, close_links),
		cmocka_unit_test_teardown(equal_packets_share_one_system_call_each_way,
					  close_links),
		cmocka_unit_test_teardown(device_that_cannot_segment_gets_plain_sends, close_links),
		cmocka_unit_test_teardown(route_with_a_small_mtu_does_not_end_segmentation,
					  close_links),
		cmocka_unit_test_teardown(full_socket_pushes_back_and_loses_nothing, close_links),
		cmocka_unit_test_teardown(receive_room_can_be_filled_without_loss, close_links),
		cmocka_unit_test_teardown(subnets_keep_packets_in_and_out, close_links),
		cmocka_unit_test_teardown(delayed_packet_waits_for_the_deadline, close_links),
		cmocka_unit_test_teardown(unusable_address_is_named, close_links),
		cmocka_unit_test_teardown(ipv4_invites_marks_and_reports_them, close_links),
		cmocka_unit_test_teardown(ipv6_invites_marks_and_reports_them, close_links),
		cmocka_unit_test_teardown(packet_says_how_long_it_waited_to_be_read, close_links),
		cmocka_unit_test_teardown(wait_leaves_out_the_time_spent_on_earlier_packets,
					  close_links),
		cmocka_unit_test_teardown(clock_that_is_set_back_makes_no_wait, close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

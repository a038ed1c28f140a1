// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of the UDP link on loopback: GSO and GRO, full sockets, ICMP errors, ECN and timestamps. */
#include <errno.h>
#include <netinet/ip.h>

#include "nic/link/faults.h"
#include "tests/link/fixture.h"

static void largest_packet_crosses_loopback(void **state)
{
	open_pair("127.0.0.2");
	assert_int_equal(a->link->max_packet, BRAID_MAX_PACKET);
	post_many(a, b, 2, BRAID_MAX_PACKET);
	drain(b);
	assert_memory_equal(&b->last.from, &a->link->local.ip, sizeof(b->last.from));
}

static void ipv6_carries_packets_and_never_reaches_ipv4(void **state)
{
	need_ipv6();
	open_pair("::1");
	assert_int_equal(a->link->attr.paths, 1);
	open_end(c, "127.0.0.1", NULL, NULL);
	post_many(a, b, 1, a->link->max_packet);
	post_many(a, b, 52, 1260);
	drain(b);
	assert_false(a->link->reaches(a->link, &c->link->local));
	assert_false(c->link->reaches(c->link, &a->link->local));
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
		braid_udp_flush(a->udp, 0);
		drain(b);
		drain(c);
	}
}

static void lone_packet_costs_one_system_call_each_way(void **state)
{
	open_pair("127.0.0.1");
	braid_udp_flush(a->udp, 0);
	assert_int_equal(braid_udp_receive(b->udp, much_later(), check_packet, b), 0);
	assert_int_equal(shim.calls, 1);
	post_many(a, b, 1, 100);
	assert_int_equal(shim.calls, 2);
	drain(b);
	assert_int_equal(shim.calls, 3);
}

static void busy_poller_takes_a_packet_at_once_and_then_the_rest(void **state)
{
	uint64_t now = much_later();

	open_pair("127.0.0.1");
	assert_int_equal(braid_udp_receive(b->udp, now, check_packet, b), 0);
	for (uint32_t length = 100; length < 103; length++)
		post_many(a, b, 1, length);
	await_packet(b);
	assert_int_equal(braid_udp_receive(b->udp, now, check_packet, b), 1);
	drain(b);
}

/* Opens and closes `c`, and returns its address, at which nobody listens now. */
static struct braid_sockaddr closed_port(const char *local)
{
	open_end(c, local, NULL, NULL);
	braid_udp_close_fds(c->udp);
	return c->link->local;
}

static bool wakes(struct end *end)
{
	struct pollfd socket;

	braid_udp_prepare_wait(end->udp, &socket);
	return braid_poll_until(&socket, 1, 0);
}

static void await_unreachables(struct end *end, uint32_t count)
{
	while (end->unreachables < count) {
		await_packet(end);
		braid_udp_receive(end->udp, much_later(), check_packet, end);
	}
	assert_int_equal(end->unreachables, count);
	assert_false(wakes(end));
}

static void check_port_unreachable(const char *local)
{
	struct braid_sockaddr closed;

	open_pair(local);
	closed = closed_port(local);
	/* Path 0 must stay on the listening socket, however many packets go to one peer. */
	for (uint32_t i = 1; i <= 40; i++) {
		assert_true(post_to_host(a, &closed, (struct stamp){ i, 1000 }));
		braid_udp_flush(a->udp, 0);
		await_unreachables(a, i);
		assert_true(braid_sockaddr_equal(&a->last.to, &closed));
		assert_int_equal(a->quoted.number, i);
	}
	assert_int_equal(port_of(shim.last_sender), a->link->local.port);
}

static void closed_ipv4_port_is_reported_with_the_quoted_packet(void **state)
{
	check_port_unreachable("127.0.0.1");
}

static void closed_ipv6_port_is_reported_with_the_quoted_packet(void **state)
{
	need_ipv6();
	check_port_unreachable("::1");
}

/* More packets are queued than one braid_udp_receive() normally reads. */
static void port_unreachable_follows_the_packets_that_were_queued(void **state)
{
	struct braid_sockaddr closed;

	open_pair("127.0.0.1");
	closed = closed_port("127.0.0.1");
	for (int i = 0; i < 300; i++)
		post_many(b, a, 1, 8);
	assert_true(post_to_host(a, &closed, (struct stamp){ 0, 100 }));
	braid_udp_flush(a->udp, 0);
	await_unreachables(a, 1);
	assert_int_equal(a->received, 300);
}

/* The next send consumes the socket's pending error, so no receive ever sees it. */
static void closed_port_is_reported_and_loses_no_packet_for_other_peers(void **state)
{
	for (uint32_t together = 1; together <= 2; together++) {
		struct braid_sockaddr closed;

		open_pair("127.0.0.1");
		closed = closed_port("127.0.0.1");
		for (uint32_t i = 0; i < 50; i++) {
			assert_true(post_to_host(a, &closed, (struct stamp){ i, 100 }));
			if (i % 2)
				braid_udp_flush(a->udp, 0);
			post_many(a, b, together, 100);
		}
		drain(b);
		await_unreachables(a, 50);
		close_links(state);
	}
}

static void link_that_drops_everything_hears_no_icmp(void **state)
{
	struct braid_sockaddr closed;

	open_end(a, "127.0.0.1", NULL, "");
	closed = closed_port("127.0.0.1");
	assert_true(post_to_host(a, &closed, (struct stamp){ 0, 100 }));
	braid_udp_flush(a->udp, 0);
	await_packet(a);
	braid_udp_change_faults(a->udp, &(struct braid_fault_spec){ .drop = 1 });
	assert_int_equal(braid_udp_receive(a->udp, much_later(), check_packet, a), 0);
	assert_false(wakes(a));
}

static void equal_packets_share_one_system_call_each_way(void **state)
{
	open_pair("127.0.0.1");
	post_many(a, b, 40, 1400);
	drain(b);
	assert_int_equal(shim.gso_sends, 1);
	assert_int_equal(shim.calls, 2);
}

/* The link repeats a failed send once, since the error may belong to an earlier packet. */
#define TRIES 2

static void device_that_cannot_segment_gets_plain_sends(void **state)
{
	open_pair("127.0.0.1");
	shim.gso_error = EIO;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(shim.gso_sends, 1 * TRIES);

	/* The route may have moved to another device. */
	shim.gso_error = 0;
	braid_udp_flush(a->udp, 2 * SEC);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(shim.gso_sends, 1 * TRIES + 1);
}

static void route_with_a_small_mtu_does_not_end_segmentation(void **state)
{
	open_pair("127.0.0.1");
	shim.gso_error = EMSGSIZE;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(shim.gso_sends, 2 * TRIES);
}

static void full_socket_pushes_back_and_loses_nothing(void **state)
{
	open_pair("127.0.0.1");
	shim.full = true;
	while (post(a, b, 1400))
		assert_in_range(b->expected, 1, 100);
	braid_udp_flush(a->udp, SEC);
	assert_in_range(deadline_of(a), SEC + 1, SEC + MSEC);

	assert_false(post(a, b, 1400));
	shim.full = false;
	braid_udp_flush(a->udp, SEC + MSEC);
	drain(b);
	assert_int_equal(deadline_of(a), 0);
	braid_udp_flush(a->udp, SEC + MSEC);
	assert_int_equal(deadline_of(a), NEVER);
}

static void advertised_rcvbuf_can_be_filled_without_loss(void **state)
{
	/* The kernel wastes the most buffer on sizes just over a power of two. */
	static const uint32_t sizes[] = { BRAID_MIN_PACKET, 1800, 3900, 8000, BRAID_MAX_PACKET };

	open_pair("127.0.0.1");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (uint32_t count = b->link->attr.rcvbuf / sizes[i]; count; count--)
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
	assert_true(a->link->reaches(a->link, &b->link->local));
	assert_false(a->link->reaches(a->link, &c->link->local));

	/*
	 * A forbidden packet would arrive before the good one, and its number would fail the check.
	 */
	assert_true(post_to_host(a, &c->link->local, (struct stamp){ 9, 100 }));
	assert_true(post_to_host(c, &a->link->local, (struct stamp){ 9, 100 }));
	braid_udp_flush(a->udp, 0);
	braid_udp_flush(c->udp, 0);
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
	assert_int_equal(shim.calls, 0);
	assert_int_equal(deadline_of(a), 5 * MSEC);
	braid_udp_flush(a->udp, 5 * MSEC);
	drain(b);
}

static void unusable_address_is_named(void **state)
{
	char taken[BRAID_SOCKADDR_TEXT];
	struct braid_error error;

	open_end(a, "127.0.0.1", NULL, NULL);
	braid_format_sockaddr(&a->link->local, taken);
	assert_int_equal(try_open(b, taken, NULL, NULL, &error), -EADDRINUSE);
	assert_non_null(strstr(error.text, taken));
	assert_int_equal(try_open(b, "0.0.0.0", NULL, NULL, &error), -EADDRNOTAVAIL);
	assert_non_null(strstr(error.text, "wildcard"));
}

static void check_ecn(const char *local)
{
	static const int classes[] = { IPTOS_ECN_CE, IPTOS_ECN_ECT0, IPTOS_ECN_ECT1,
				       IPTOS_DSCP_EF | IPTOS_ECN_CE, 0 };

	open_with_tap(local);
	open_end(b, local, NULL, NULL);
	assert_true(post_on_path(0, 100));
	flush_to_tap(0);
	assert_int_equal(tap.traffic_class, IPTOS_ECN_ECT0);

	/*
	 * Send GSO batches, so that the ECN cmsg must fit beside those for GRO and the timestamp.
	 */
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		set_for_family(shim.last_sender, &tap.addr.ip, IP_TOS, IPV6_TCLASS, classes[i]);
		post_many(a, b, 3, 1000);
		drain(b);
		assert_int_equal(b->last.ecn_ce, IPTOS_ECN(classes[i]) == IPTOS_ECN_CE);
	}
}

static void ipv4_sends_ect0_and_reports_ce(void **state)
{
	check_ecn("127.0.0.1");
}

static void ipv6_sends_ect0_and_reports_ce(void **state)
{
	need_ipv6();
	check_ecn("::1");
}

static void queue_delay_is_the_time_spent_in_the_socket(void **state)
{
	uint64_t deadline = braid_now() + WAIT_TIMEOUT, sent;

	open_pair("127.0.0.1");
	/*
	 * The kernel enables timestamps asynchronously, and until then stamps a packet when it is
	 * read.
	 */
	do {
		sent = braid_now();
		assert_true(sent < deadline);
		post_many(a, b, 1, 100);
		await_packet(b);
		braid_poll_until(NULL, 0, braid_now() + 5 * MSEC);
		drain(b);
	} while (b->last.queue_delay < 5 * MSEC);
	assert_true(b->last.queue_delay <= braid_now() - sent);
}

static void deliver_slowly(void *context, const struct braid_rx_meta *meta, const void *packet,
			   size_t length)
{
	check_packet(context, meta, packet, length);
	shim.clock_step += 3600;
}

static void queue_delay_leaves_out_the_time_spent_on_earlier_packets(void **state)
{
	open_pair("127.0.0.1");
	for (int i = 0; i < 20; i++)
		post_many(a, b, 1, 100);
	while (b->received < b->expected) {
		await_packet(b);
		shim.clock_step = 0;
		braid_udp_receive(b->udp, much_later(), deliver_slowly, b);
		assert_true(b->last.queue_delay < 3600 * SEC);
	}
}

static void clock_that_is_set_back_gives_no_queue_delay(void **state)
{
	open_pair("127.0.0.1");
	post_many(a, b, 1, 100);
	shim.clock_step = -3600;
	drain(b);
	assert_int_equal(b->last.queue_delay, 0);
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
		cmocka_unit_test_teardown(closed_ipv4_port_is_reported_with_the_quoted_packet,
					  close_links),
		cmocka_unit_test_teardown(closed_ipv6_port_is_reported_with_the_quoted_packet,
					  close_links),
		cmocka_unit_test_teardown(port_unreachable_follows_the_packets_that_were_queued,
					  close_links),
		cmocka_unit_test_teardown(
			closed_port_is_reported_and_loses_no_packet_for_other_peers, close_links),
		cmocka_unit_test_teardown(link_that_drops_everything_hears_no_icmp, close_links),
		cmocka_unit_test_teardown(equal_packets_share_one_system_call_each_way,
					  close_links),
		cmocka_unit_test_teardown(device_that_cannot_segment_gets_plain_sends, close_links),
		cmocka_unit_test_teardown(route_with_a_small_mtu_does_not_end_segmentation,
					  close_links),
		cmocka_unit_test_teardown(full_socket_pushes_back_and_loses_nothing, close_links),
		cmocka_unit_test_teardown(advertised_rcvbuf_can_be_filled_without_loss,
					  close_links),
		cmocka_unit_test_teardown(subnets_keep_packets_in_and_out, close_links),
		cmocka_unit_test_teardown(delayed_packet_waits_for_the_deadline, close_links),
		cmocka_unit_test_teardown(unusable_address_is_named, close_links),
		cmocka_unit_test_teardown(ipv4_sends_ect0_and_reports_ce, close_links),
		cmocka_unit_test_teardown(ipv6_sends_ect0_and_reports_ce, close_links),
		cmocka_unit_test_teardown(queue_delay_is_the_time_spent_in_the_socket, close_links),
		cmocka_unit_test_teardown(queue_delay_leaves_out_the_time_spent_on_earlier_packets,
					  close_links),
		cmocka_unit_test_teardown(clock_that_is_set_back_gives_no_queue_delay, close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests of the UDP link's paths, packet sizes and guard. Each runs in a network namespace of its
 * own, because a loopback address has only one path.
 */
#include <fcntl.h>
#include <netinet/ip.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "nic/link/guard.h"
#include "tests/link/fixture.h"

/* A new link has two descriptors: its UDP socket and its marker. */
#define LISTENING 2

#define IP(command) assert_int_equal(system("PATH=$PATH:/sbin && ip " command), 0)

/* Sends a packet on every path, and returns how many different source ports they came from. */
static unsigned int use_every_path(uint64_t now)
{
	unsigned int ports = 0;

	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++) {
		unsigned int same = 0;

		assert_true(post_on_path(path, 100));
		flush_to_tap(now);
		while (tap.ports[same] != tap.ports[path])
			same++;
		ports += same == path;
	}
	return ports;
}

static unsigned int open_descriptors(void)
{
	unsigned int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* Enters a new network namespace with one veth, 10.9.0.1/24, on which no other host answers. */
static void enter_private_network(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "0 %u 1", geteuid());
	snprintf(group, sizeof(group), "0 %u 1", getegid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET) || !write_file("/proc/self/setgroups", "deny") ||
	    !write_file("/proc/self/uid_map", user) || !write_file("/proc/self/gid_map", group) ||
	    system("PATH=$PATH:/sbin && ip link set lo up && ip link add near mtu 1400 up type veth peer name far && ip link set far up && ip address add 10.9.0.1/24 dev near")) {
		print_message("this needs user namespaces, veth and iproute2\n");
		skip();
	}
}

static void only_a_loopback_address_has_one_path(void **state)
{
	enter_private_network();
	open_end(a, "127.0.0.2", NULL, NULL);
	open_end(b, "10.9.0.1", NULL, NULL);
	assert_int_equal(a->link->attr.paths, 1);
	assert_int_equal(b->link->attr.paths, BRAID_MAX_PATHS);
}

static void each_path_keeps_its_own_port_and_its_order(void **state)
{
	uint16_t ports[BRAID_MAX_PATHS];
	uint64_t seed = 1;

	enter_private_network();
	open_with_tap("10.9.0.1");
	assert_int_equal(use_every_path(0), BRAID_MAX_PATHS);
	assert_int_equal(tap.traffic_class, IPTOS_ECN_ECT0);
	memcpy(ports, tap.ports, sizeof(ports));
	for (unsigned int round = 0, path = 0; round < 200; round++) {
		for (int i = 0; i < 50; i++) {
			if (seeded_random(&seed) % (1 + round % 8) == 0)
				path = seeded_random(&seed) % (1 + round % BRAID_MAX_PATHS);
			assert_true(post_on_path(path, 1000));
		}
		braid_udp_flush(a->udp, 0);
		while (tap.pending) {
			read_tap();
			assert_memory_equal(tap.ports, ports, sizeof(ports));
		}
	}
}

static void sockets_open_on_first_use_and_close_with_close_fds(void **state)
{
	unsigned int before = open_descriptors() + 1; /* with the tap */

	enter_private_network();
	open_with_tap("10.9.0.1");
	assert_int_equal(open_descriptors(), before + LISTENING);
	use_every_path(0);
	assert_int_equal(open_descriptors(), before + LISTENING + BRAID_MAX_PATHS - 1);
	braid_udp_close_fds(a->udp);
	assert_int_equal(open_descriptors(), before);

	/* Closing the link must not close those descriptors again, since they have new owners. */
	open_end(b, "10.9.0.1", NULL, NULL);
	open_end(c, "10.9.0.1", NULL, NULL);
	braid_udp_close(a->udp);
	a->udp = NULL;
	assert_int_equal(open_descriptors(), before + 2 * LISTENING);
}

static void source_socket_queues_almost_nothing_that_it_receives(void **state)
{
	struct braid_sockaddr source;
	unsigned int held = 0;
	int fd;

	enter_private_network();
	open_with_tap("10.9.0.1");
	open_end(b, "10.9.0.1", NULL, NULL);
	assert_true(post_on_path(5, 100));
	flush_to_tap(0);
	fd = shim.last_sender;
	source = (struct braid_sockaddr){ tap.addr.ip, tap.ports[5] };
	for (int i = 0; i < 100; i++)
		assert_true(post_to_host(b, &source, (struct stamp){ 0, 1300 }));
	braid_udp_flush(b->udp, 0);
	while (recv(fd, NULL, 0, 0) >= 0)
		held++;
	assert_in_range(held, 0, 2);
}

/* Returns the number that a new descriptor would get after `others` more were opened. */
static int descriptor_after(int others)
{
	int fd = -1;

	while (others >= 0)
		others -= fcntl(++fd, F_GETFD) < 0;
	return fd;
}

static void paths_share_sockets_while_descriptors_are_scarce(void **state)
{
	struct rlimit original, scarce;
	unsigned int ports;

	enter_private_network();
	open_with_tap("10.9.0.1");
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &original), 0);
	scarce = (struct rlimit){ 2ULL * descriptor_after(3), original.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &scarce), 0);
	shim.binds = 0;
	ports = use_every_path(0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &original), 0);
	assert_int_equal(ports, 4);
	assert_int_equal(shim.binds, 4);

	braid_udp_flush(a->udp, 10 * SEC);
	assert_int_equal(use_every_path(10 * SEC), BRAID_MAX_PATHS);
}

static void full_socket_holds_up_only_its_own_path(void **state)
{
	enter_private_network();
	open_with_tap("10.9.0.1");
	use_every_path(0);
	shim.full_port = tap.ports[1];
	for (int i = 0; i < 300; i++) {
		assert_true(post_on_path(2, 1300));
		if (i % 10 == 0)
			assert_true(post_on_path(1, 100 + i % 70));
		braid_udp_flush(a->udp, 0);
		assert_int_equal(read_tap(), 2);
	}
	shim.full_port = 0;
	flush_to_tap(deadline_of(a));
	assert_int_equal(deadline_of(a), NEVER);
}

static void socket_that_stays_full_is_replaced_while_others_send(void **state)
{
	unsigned int descriptors;

	enter_private_network();
	open_with_tap("10.9.0.1");
	use_every_path(0);
	descriptors = open_descriptors();
	shim.full_port = tap.ports[1];
	assert_true(post_on_path(1, 100));
	for (uint64_t now = 0; tap.ports[1] == shim.full_port; now += MSEC) {
		assert_in_range(now, 0, 30 * MSEC);
		assert_true(post_on_path(2, 100));
		braid_udp_flush(a->udp, now);
		read_tap();
	}
	assert_int_equal(open_descriptors(), descriptors);
}

static void packets_are_sized_for_the_interface(void **state)
{
	enter_private_network();
	open_end(a, "10.9.0.1", NULL, NULL);
	assert_int_equal(a->link->max_packet, 1400 - 20 - 8);
}

static void public_address_on_lo_gets_the_mtu_of_the_outgoing_interface(void **state)
{
	enter_private_network();
	IP("address add 10.7.0.1/32 dev lo");
	open_end(a, "10.7.0.1", NULL, NULL);
	assert_int_equal(a->link->attr.paths, BRAID_MAX_PATHS);
	assert_int_equal(a->link->max_packet, 1400 - 20 - 8);
}

static void packets_are_sized_for_the_routes(void **state)
{
	enter_private_network();
	IP("link add wide mtu 9000 up type veth peer name wider mtu 9000");
	IP("link set wider up");
	IP("address add 10.7.0.1/32 dev lo");
	IP("route add 10.6.0.0/16 via 10.6.0.1 dev wide onlink src 10.7.0.1");
	IP("route change 10.9.0.0/24 dev near src 10.9.0.1 mtu 1300");
	open_end(a, "10.7.0.1", NULL, NULL);
	open_end(b, "10.9.0.1", NULL, NULL);
	IP("route change 10.6.0.0/16 src 10.7.0.1 nexthop via 10.6.0.1 dev wide onlink nexthop via 10.9.0.2 dev near");
	open_end(c, "10.7.0.1", NULL, NULL);
	assert_int_equal(a->link->max_packet, 9000 - 20 - 8);
	assert_int_equal(b->link->max_packet, 1300 - 20 - 8);
	assert_int_equal(c->link->max_packet, 1400 - 20 - 8);
}

static int fragmenting_of_last_sender(void)
{
	socklen_t length = sizeof(int);
	int mode;

	assert_int_equal(getsockopt(shim.last_sender, IPPROTO_IP, IP_MTU_DISCOVER, &mode, &length),
			 0);
	return mode;
}

static void only_packets_up_to_the_base_size_may_be_fragmented(void **state)
{
	enter_private_network();
	open_with_tap("10.9.0.1");
	for (unsigned int round = 0; round < 8; round++) {
		bool large = round & 1;

		/* Both sizes are in one flush, and the later decides how the socket is left. */
		assert_true(post_on_path(round / 4, BRAID_MIN_PACKET + !large));
		assert_true(post_on_path(round / 4, 100));
		assert_true(post_on_path(round / 4, BRAID_MIN_PACKET + large));
		flush_to_tap(0);
		assert_int_equal(fragmenting_of_last_sender(),
				 large ? IP_PMTUDISC_PROBE : IP_PMTUDISC_OMIT);
	}
}

static void loopback_address_reaches_only_this_machine(void **state)
{
	struct braid_sockaddr far;

	enter_private_network();
	open_end(a, "127.0.0.1", NULL, NULL);
	open_end(b, "10.9.0.1", NULL, NULL);
	post_many(a, b, 1, 100);
	drain(b);
	far = b->link->local;
	far.ip.bytes[15]++;
	assert_false(a->link->reaches(a->link, &far));
	assert_true(b->link->reaches(b->link, &far));
}

/* Single packets get the socket connected, and ICMP errors then fail its later sends. */
static void closed_port_loses_no_later_packet_of_a_connected_socket(void **state)
{
	enter_private_network();
	open_pair("10.9.0.1");
	open_end(c, "10.9.0.1", NULL, NULL);
	a->path = 3;
	for (int i = 0; i < 50; i++)
		post_many(a, c, 1, 100);
	drain(c);
	braid_udp_close_fds(c->udp);
	for (uint32_t together = 1; together <= 2; together++) {
		post_many(a, c, 1, 100);
		post_many(a, b, together, 100);
		drain(b);
	}
}

static void send_every_way(uint32_t paths)
{
	for (a->path = 0; a->path < paths; a->path++) {
		for (int i = 0; i < 20; i++)
			post_many(a, b, 1, 100);
		post_many(a, b, 5, 1300);
	}
}

static void sending_recovers_when_the_address_returns(void **state)
{
	struct pollfd socket;

	enter_private_network();
	IP("address add 10.7.0.1/32 dev lo");
	open_end(a, "10.9.0.1", NULL, NULL);
	open_end(b, "10.7.0.1", NULL, NULL);
	send_every_way(2);
	drain(b);

	IP("address del 10.9.0.1/24 dev near");
	send_every_way(3);
	b->expected = b->received;
	assert_int_equal(braid_udp_receive(a->udp, much_later(), check_packet, a), 0);
	assert_int_equal(braid_udp_prepare_wait(a->udp, &socket), NEVER);
	assert_int_equal(braid_poll_until(&socket, 1, 0), 0);

	IP("address add 10.9.0.1/24 dev near");
	shim.gso_sends = 0;
	send_every_way(3);
	drain(b);
	assert_int_equal(shim.gso_sends, 3);
}

static void path_zero_returns_to_the_listener_once_that_has_room(void **state)
{
	uint16_t listening;

	enter_private_network();
	open_with_tap("10.9.0.1");
	shim.full_port = listening = a->link->local.port;
	assert_true(post_on_path(0, 100));
	braid_udp_flush(a->udp, 0);
	braid_udp_flush(a->udp, 30 * MSEC);
	flush_to_tap(31 * MSEC);
	assert_int_not_equal(tap.ports[0], listening);

	shim.full_port = 0;
	assert_true(post_on_path(0, 100));
	flush_to_tap(60 * MSEC);
	assert_int_equal(tap.ports[0], listening);
}

static void guard_admits_only_braid_listeners_on_the_hosts_addresses(void **state)
{
	static const char *const addresses[] = { "10.9.0.1", "127.0.0.1", "127.3.2.1", "::1" };
	static const struct braid_subnets none;

	enter_private_network();
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		a->guard_exempt = &none;
		open_with_tap(addresses[i]);
		open_end(b, addresses[i], NULL, NULL);
		assert_true(post_to_host(a, &tap.addr, (struct stamp){ 7, 100 }));
		post_many(a, b, 1, 100);
		drain(b);
		assert_int_equal(recv(tap.fd, NULL, 0, MSG_DONTWAIT), -1);

		assert_int_equal(deadline_of(a), 0);
		assert_int_equal(braid_udp_receive(a->udp, much_later(), check_packet, a), 1);
		assert_true(a->quoted.number == 7 && braid_sockaddr_equal(&a->last.to, &tap.addr));
		assert_int_equal(deadline_of(a), NEVER);
		close_links(state);
	}
}

static void guard_closes_a_port_that_another_service_has_taken_over(void **state)
{
	static const struct braid_subnets none;
	struct sockaddr_storage address;

	enter_private_network();
	a->guard_exempt = &none;
	open_pair("127.0.0.1");
	post_many(a, b, 1, 100);
	drain(b);
	braid_udp_close_fds(b->udp);
	tap.addr = b->link->local;
	tap.fd = socket(AF_INET, SOCK_DGRAM, 0);
	assert_int_equal(bind(tap.fd, (struct sockaddr *)&address,
			      braid_sockaddr_to_posix(&tap.addr, &address)),
			 0);
	braid_poll_until(NULL, 0, braid_now() + GUARD_CACHE_TIME);
	post_many(a, b, 1, 100);
	assert_int_equal(recv(tap.fd, NULL, 0, MSG_DONTWAIT), -1);
	braid_udp_receive(a->udp, much_later(), check_packet, a);
	assert_int_equal(a->unreachables, 1);
}

static void host_with_no_route_holds_up_nobody(void **state)
{
	struct braid_error error;
	struct braid_sockaddr unroutable;

	enter_private_network();
	open_pair("10.9.0.1");
	assert_int_equal(braid_parse_sockaddr("10.8.0.1:9", &unroutable, &error), 0);
	for (int i = 0; i < 50; i++) {
		assert_true(post_to_host(a, &unroutable, (struct stamp){ 0, 100 }));
		assert_true(post(a, b, 100));
	}
	braid_udp_flush(a->udp, 0);
	drain(b);
}

static void hosts_that_ignore_arp_hold_up_nobody(void **state)
{
	struct braid_error error;
	struct braid_sockaddr dead;
	uint64_t now = 0;
	uint32_t count;

	enter_private_network();
	open_pair("10.9.0.1");
	a->path = 7;
	assert_int_equal(braid_parse_sockaddr("10.9.0.0:9", &dead, &error), 0);
	for (count = 0; count < 250000; count++) {
		dead.ip.bytes[15] = 2 + count / 1000;
		if (!post_to_host(a, &dead, (struct stamp){ 0, 1300 }))
			break;
	}
	if (count == 250000) {
		print_message("net.core.wmem_max is too large for dead hosts to fill a socket\n");
		skip();
	}
	/* The kernel would need three real seconds to give up on ARP for the dead hosts. */
	while (!post(a, b, 100)) {
		braid_udp_flush(a->udp, now);
		now = deadline_of(a);
		assert_in_range(now, 0, 100 * MSEC);
	}
	braid_udp_flush(a->udp, now);
	drain(b);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(only_a_loopback_address_has_one_path, close_links),
		cmocka_unit_test_teardown(each_path_keeps_its_own_port_and_its_order, close_links),
		cmocka_unit_test_teardown(sockets_open_on_first_use_and_close_with_close_fds,
					  close_links),
		cmocka_unit_test_teardown(source_socket_queues_almost_nothing_that_it_receives,
					  close_links),
		cmocka_unit_test_teardown(paths_share_sockets_while_descriptors_are_scarce,
					  close_links),
		cmocka_unit_test_teardown(full_socket_holds_up_only_its_own_path, close_links),
		cmocka_unit_test_teardown(socket_that_stays_full_is_replaced_while_others_send,
					  close_links),
		cmocka_unit_test_teardown(packets_are_sized_for_the_interface, close_links),
		cmocka_unit_test_teardown(
			public_address_on_lo_gets_the_mtu_of_the_outgoing_interface, close_links),
		cmocka_unit_test_teardown(packets_are_sized_for_the_routes, close_links),
		cmocka_unit_test_teardown(only_packets_up_to_the_base_size_may_be_fragmented,
					  close_links),
		cmocka_unit_test_teardown(loopback_address_reaches_only_this_machine, close_links),
		cmocka_unit_test_teardown(closed_port_loses_no_later_packet_of_a_connected_socket,
					  close_links),
		cmocka_unit_test_teardown(sending_recovers_when_the_address_returns, close_links),
		cmocka_unit_test_teardown(path_zero_returns_to_the_listener_once_that_has_room,
					  close_links),
		cmocka_unit_test_teardown(guard_admits_only_braid_listeners_on_the_hosts_addresses,
					  close_links),
		cmocka_unit_test_teardown(guard_closes_a_port_that_another_service_has_taken_over,
					  close_links),
		cmocka_unit_test_teardown(host_with_no_route_holds_up_nobody, close_links),
		cmocka_unit_test_teardown(hosts_that_ignore_arp_hold_up_nobody, close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

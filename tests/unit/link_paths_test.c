// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The UDP link on an interface with many paths, in a network namespace. */
#include <fcntl.h>
#include <netinet/ip.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/unit/link/rig.h"

/* Returns how many source ports that took. */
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

/* Nobody else is on 10.9.0.0/24. */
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
	assert_int_equal(a->network->traits.paths, 1);
	assert_int_equal(b->network->traits.paths, BRAID_MAX_PATHS);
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
		braid_link_flush(a->link, 0);
		while (tap.pending) {
			read_tap();
			assert_memory_equal(tap.ports, ports, sizeof(ports));
		}
	}
}

static void sockets_open_on_first_use_and_close_on_hanging_up(void **state)
{
	unsigned int before = open_descriptors() + 1; /* with the tap */

	enter_private_network();
	open_with_tap("10.9.0.1");
	assert_int_equal(open_descriptors(), before + 1);
	use_every_path(0);
	assert_int_equal(open_descriptors(), before + BRAID_MAX_PATHS);
	braid_link_hang_up(a->link);
	assert_int_equal(open_descriptors(), before);

	/* Their numbers may have new owners by the time that the link is closed. */
	open_end(b, "10.9.0.1", NULL, NULL);
	open_end(c, "10.9.0.1", NULL, NULL);
	braid_link_close(a->link);
	a->link = NULL;
	assert_int_equal(open_descriptors(), before + 2);
}

static void sending_socket_hoards_nothing(void **state)
{
	struct braid_host source;
	unsigned int held = 0;
	int fd;

	enter_private_network();
	open_with_tap("10.9.0.1");
	open_end(b, "10.9.0.1", NULL, NULL);
	assert_true(post_on_path(5, 100));
	flush_to_tap(0);
	fd = kernel.last_sender;
	source = (struct braid_host){ tap.host.ip, tap.ports[5] };
	for (int i = 0; i < 100; i++)
		assert_true(post_to_host(b, &source, (struct label){ 0, 1300 }));
	braid_link_flush(b->link, 0);
	while (recv(fd, NULL, 0, 0) >= 0)
		held++;
	assert_in_range(held, 0, 2);
}

/* The number of the descriptor that would be opened after so many others. */
static int descriptor_after(int others)
{
	int fd = -1;

	while (others >= 0)
		others -= fcntl(++fd, F_GETFD) < 0;
	return fd;
}

static void paths_share_sockets_while_descriptors_are_scarce(void **state)
{
	struct rlimit usual, scarce;
	unsigned int ports;

	enter_private_network();
	open_with_tap("10.9.0.1");
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	scarce = (struct rlimit){ 2ULL * descriptor_after(3), usual.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &scarce), 0);
	kernel.binds = 0;
	ports = use_every_path(0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(ports, 4);
	assert_int_equal(kernel.binds, 4);

	braid_link_flush(a->link, 10 * SEC);
	assert_int_equal(use_every_path(10 * SEC), BRAID_MAX_PATHS);
}

static void full_socket_holds_up_only_its_own_path(void **state)
{
	enter_private_network();
	open_with_tap("10.9.0.1");
	use_every_path(0);
	kernel.full_port = tap.ports[1];
	for (int i = 0; i < 300; i++) {
		assert_true(post_on_path(2, 1300));
		if (i % 10 == 0)
			assert_true(post_on_path(1, 100 + i % 70));
		braid_link_flush(a->link, 0);
		assert_int_equal(read_tap(), 2);
	}
	kernel.full_port = 0;
	flush_to_tap(deadline_of(a));
	assert_int_equal(deadline_of(a), NEVER);
}

static void socket_that_stays_full_is_replaced_while_others_move(void **state)
{
	unsigned int descriptors;

	enter_private_network();
	open_with_tap("10.9.0.1");
	use_every_path(0);
	descriptors = open_descriptors();
	kernel.full_port = tap.ports[1];
	assert_true(post_on_path(1, 100));
	for (uint64_t now = 0; tap.ports[1] == kernel.full_port; now += MSEC) {
		assert_in_range(now, 0, 30 * MSEC);
		assert_true(post_on_path(2, 100));
		braid_link_flush(a->link, now);
		read_tap();
	}
	assert_int_equal(open_descriptors(), descriptors);
}

static void packets_are_sized_for_the_interface(void **state)
{
	enter_private_network();
	open_end(a, "10.9.0.1", NULL, NULL);
	assert_int_equal(a->network->max_packet, 1400 - 20 - 8);
}

static void public_address_on_lo_is_sized_for_the_way_out(void **state)
{
	enter_private_network();
	assert_int_equal(system("PATH=$PATH:/sbin && ip address add 10.7.0.1/32 dev lo"), 0);
	open_end(a, "10.7.0.1", NULL, NULL);
	assert_int_equal(a->network->traits.paths, BRAID_MAX_PATHS);
	assert_int_equal(a->network->max_packet, 1400 - 20 - 8);
}

static void host_with_no_route_holds_up_nobody(void **state)
{
	struct braid_error error;
	struct braid_host lost;

	enter_private_network();
	open_pair("10.9.0.1");
	assert_int_equal(braid_parse_host("10.8.0.1:9", &lost, &error), 0);
	for (int i = 0; i < 50; i++) {
		assert_true(post_to_host(a, &lost, (struct label){ 0, 100 }));
		assert_true(post(a, b, 100));
	}
	braid_link_flush(a->link, 0);
	drain(b);
}

static void hosts_that_ignore_arp_hold_up_nobody(void **state)
{
	struct braid_error error;
	struct braid_host dead;
	uint64_t now = 0;
	uint32_t count;

	enter_private_network();
	open_pair("10.9.0.1");
	a->path = 7;
	assert_int_equal(braid_parse_host("10.9.0.0:9", &dead, &error), 0);
	for (count = 0; count < 250000; count++) {
		dead.ip.bytes[15] = 2 + count / 1000;
		if (!post_to_host(a, &dead, (struct label){ 0, 1300 }))
			break;
	}
	if (count == 250000) {
		print_message("net.core.wmem_max is too large for dead hosts to fill a socket\n");
		skip();
	}
	/* The kernel would take three real seconds to give up on them. */
	while (!post(a, b, 100)) {
		braid_link_flush(a->link, now);
		now = deadline_of(a);
		assert_in_range(now, 0, 100 * MSEC);
	}
	braid_link_flush(a->link, now);
	drain(b);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(only_a_loopback_address_has_one_path, close_links),
		cmocka_unit_test_teardown(each_path_keeps_its_own_port_and_its_order, close_links),
		cmocka_unit_test_teardown(sockets_open_on_first_use_and_close_on_hanging_up,
					  close_links),
		cmocka_unit_test_teardown(sending_socket_hoards_nothing, close_links),
		cmocka_unit_test_teardown(paths_share_sockets_while_descriptors_are_scarce,
					  close_links),
		cmocka_unit_test_teardown(full_socket_holds_up_only_its_own_path, close_links),
		cmocka_unit_test_teardown(socket_that_stays_full_is_replaced_while_others_move,
					  close_links),
		cmocka_unit_test_teardown(packets_are_sized_for_the_interface, close_links),
		cmocka_unit_test_teardown(public_address_on_lo_is_sized_for_the_way_out,
					  close_links),
		cmocka_unit_test_teardown(host_with_no_route_holds_up_nobody, close_links),
		cmocka_unit_test_teardown(hosts_that_ignore_arp_hold_up_nobody, close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

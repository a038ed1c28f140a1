// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/system.h"
#include "nic/link/link.h"

#define PATIENCE (20 * SEC)

/* These tests stand between the link and the C library, to count its calls and to fail them. */
static struct {
	unsigned int calls;
	unsigned int gso_sends;
	int gso_error;
	bool full;
} kernel;

#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags)
{
	bool gso = messages->msg_hdr.msg_controllen;

	kernel.calls++;
	kernel.gso_sends += gso;
	if (!kernel.full && !(gso && kernel.gso_error))
		return REAL(sendmmsg)(fd, messages, len, flags);
	errno = kernel.full ? EAGAIN : kernel.gso_error;
	return -1;
}

ssize_t sendto(int fd, const void *buf, size_t n, int flags, __CONST_SOCKADDR_ARG addr,
	       socklen_t addr_len)
{
	kernel.calls++;
	if (!kernel.full)
		return REAL(sendto)(fd, buf, n, flags, addr, addr_len);
	errno = EAGAIN;
	return -1;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags, struct timespec *tmo)
{
	kernel.calls++;
	return REAL(recvmmsg)(fd, messages, len, flags, tmo);
}

/* A packet is its number and length, then bytes that follow from its number. */
struct label {
	uint32_t number;
	uint32_t length;
};

struct end {
	struct braid_link *link;
	struct braid_network *network;
	uint32_t addressed; /* packets sent to it */
	uint32_t received;
	struct braid_ip last_sender;
};

static struct end ends[3];
static struct end *const a = &ends[0], *const b = &ends[1], *const c = &ends[2];

static int try_open(struct end *end, const char *local, const char *allowed, const char *faults,
		    struct braid_error *error)
{
	struct braid_subnet subnet;
	struct braid_link_config config = { .allowed = &subnet, .faults = faults };
	int err;

	assert_int_equal(braid_parse_host(local, &config.local, error), 0);
	if (allowed) {
		assert_int_equal(braid_parse_subnet(allowed, &subnet, error), 0);
		config.allowed_count = 1;
	}
	err = braid_link_open(&config, &end->link, error);
	if (!err)
		end->network = braid_link_network(end->link);
	return err;
}

static void open_end(struct end *end, const char *local, const char *allowed, const char *faults)
{
	struct braid_error error;

	if (try_open(end, local, allowed, faults, &error))
		fail_msg("%s", error.text);
}

static void open_pair(const char *local)
{
	open_end(a, local, NULL, NULL);
	open_end(b, local, NULL, NULL);
}

static int close_links(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		if (ends[i].link)
			braid_link_close(ends[i].link);
	}
	memset(ends, 0, sizeof(ends));
	memset(&kernel, 0, sizeof(kernel));
	return 0;
}

static bool post_to_host(struct end *from, const struct braid_host *to, struct label label)
{
	uint8_t *buffer = from->network->buffer(from->network);

	if (!buffer)
		return false;
	memset(buffer, (uint8_t)label.number, label.length);
	memcpy(buffer, &label, sizeof(label));
	from->network->send(from->network, to, 0, label.length);
	return true;
}

static bool post(struct end *from, struct end *to, uint32_t length)
{
	bool taken = post_to_host(from, &to->network->local,
				  (struct label){ to->addressed, length });

	to->addressed += taken;
	return taken;
}

static void post_many(struct end *from, struct end *to, uint32_t count, uint32_t length)
{
	while (count--)
		assert_true(post(from, to, length));
	braid_link_flush(from->link, 0);
}

static void check_packet(void *context, const struct braid_delivery *delivery, const void *packet,
			 size_t length)
{
	static uint8_t expected[BRAID_MAX_PACKET];
	struct end *end = context;
	struct label label = { end->received++, length };

	memset(expected, (uint8_t)label.number, length);
	memcpy(expected, &label, sizeof(label));
	assert_true(!memcmp(packet, expected, length));
	end->last_sender = delivery->from;
}

static uint64_t deadline_of(struct end *end)
{
	struct pollfd socket;

	return braid_link_wait(end->link, &socket);
}

static void await_packet(struct end *end)
{
	struct pollfd socket;

	braid_link_wait(end->link, &socket);
	assert_int_equal(braid_poll_until(&socket, 1, braid_now() + PATIENCE), 1);
}

/* Expects all that was sent to it: whole, once and in order. */
static void drain(struct end *end)
{
	while (end->received < end->addressed) {
		await_packet(end);
		braid_link_receive(end->link, check_packet, end);
	}
	assert_int_equal(end->received, end->addressed);
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* For good: the tests that use it come last. Nobody else is on 10.9.0.0/24. */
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

static void largest_packet_crosses_loopback(void **state)
{
	open_pair("127.0.0.2");
	assert_int_equal(a->network->max_packet, BRAID_MAX_PACKET);
	post_many(a, b, 2, BRAID_MAX_PACKET);
	drain(b);
	assert_memory_equal(&b->last_sender, &a->network->local.ip, sizeof(b->last_sender));
}

static void ipv6_carries_packets_and_never_reaches_ipv4(void **state)
{
	struct braid_error error;

	if (try_open(a, "::1", NULL, NULL, &error)) {
		print_message("this machine has no IPv6 loopback: %s\n", error.text);
		skip();
	}
	open_end(b, "::1", NULL, NULL);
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
	assert_int_equal(braid_link_receive(b->link, check_packet, b), 0);
	assert_int_equal(kernel.calls, 1);
	post_many(a, b, 1, 100);
	assert_int_equal(kernel.calls, 2);
	drain(b);
	assert_int_equal(kernel.calls, 3);
}

static void equal_packets_share_one_system_call_each_way(void **state)
{
	open_pair("127.0.0.1");
	post_many(a, b, 40, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 1);
	assert_int_equal(kernel.calls, 2);
}

static void device_that_cannot_segment_gets_plain_sends(void **state)
{
	open_pair("127.0.0.1");
	kernel.gso_error = EIO;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 1);
}

static void route_with_a_small_mtu_does_not_end_segmentation(void **state)
{
	open_pair("127.0.0.1");
	kernel.gso_error = EMSGSIZE;
	post_many(a, b, 20, 1400);
	post_many(a, b, 20, 1400);
	drain(b);
	assert_int_equal(kernel.gso_sends, 2);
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

static void packets_are_sized_for_the_interface(void **state)
{
	enter_private_network();
	open_end(a, "10.9.0.1", NULL, NULL);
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
		cmocka_unit_test_teardown(largest_packet_crosses_loopback, close_links),
		cmocka_unit_test_teardown(ipv6_carries_packets_and_never_reaches_ipv4, close_links),
		cmocka_unit_test_teardown(any_mix_of_sizes_and_hosts_arrives_as_sent, close_links),
		cmocka_unit_test_teardown(lone_packet_costs_one_system_call_each_way, close_links),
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
		cmocka_unit_test_teardown(packets_are_sized_for_the_interface, close_links),
		cmocka_unit_test_teardown(host_with_no_route_holds_up_nobody, close_links),
		cmocka_unit_test_teardown(hosts_that_ignore_arp_hold_up_nobody, close_links),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

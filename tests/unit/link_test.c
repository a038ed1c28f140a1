// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/ip.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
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
	uint16_t full_port; /* this socket alone is full */
	unsigned int binds;
	int last_sender; /* a descriptor */
	time_t clock_step;
} kernel;

#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

static uint16_t port_of(int fd)
{
	struct sockaddr_storage address;
	socklen_t length = sizeof(address);
	struct braid_host host;

	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
	braid_host_from_sockaddr((struct sockaddr *)&address, &host);
	return host.port;
}

static bool takes_packets(int fd)
{
	kernel.calls++;
	kernel.last_sender = fd;
	return !kernel.full && !(kernel.full_port && kernel.full_port == port_of(fd));
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int len, int flags)
{
	bool gso = messages->msg_hdr.msg_controllen;
	bool full = !takes_packets(fd);

	kernel.gso_sends += gso;
	if (!full && !(gso && kernel.gso_error))
		return REAL(sendmmsg)(fd, messages, len, flags);
	errno = full ? EAGAIN : kernel.gso_error;
	return -1;
}

ssize_t sendto(int fd, const void *buf, size_t n, int flags, __CONST_SOCKADDR_ARG addr,
	       socklen_t addr_len)
{
	if (takes_packets(fd))
		return REAL(sendto)(fd, buf, n, flags, addr, addr_len);
	errno = EAGAIN;
	return -1;
}

int bind(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	kernel.binds++;
	return REAL(bind)(fd, addr, len);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int err = REAL(clock_gettime)(clock_id, tp);

	if (clock_id == CLOCK_REALTIME)
		tp->tv_sec += kernel.clock_step;
	return err;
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
	unsigned int path; /* that it sends on */
	struct braid_delivery last;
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

/* A plain socket, which shows what the link puts on the wire. It expects each path in order. */
static struct {
	int fd;
	struct braid_host host;
	uint32_t addressed[BRAID_MAX_PATHS], received[BRAID_MAX_PATHS];
	uint32_t pending;
	uint16_t ports[BRAID_MAX_PATHS]; /* that each path's last packet came from */
	uint8_t traffic_class; /* of the last packet */
} tap;

static int close_links(void **state)
{
	if (tap.host.port)
		close(tap.fd);
	memset(&tap, 0, sizeof(tap));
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
	from->network->send(from->network, to, from->path, label.length);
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
	end->last = *delivery;
}

/* A time at which nothing is known of the socket. */
static uint64_t much_later(void)
{
	static uint64_t now;

	return now += SEC;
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
		braid_link_receive(end->link, much_later(), check_packet, end);
	}
	assert_int_equal(end->received, end->addressed);
}

static void set_for_family(int fd, const struct braid_ip *ip, int ipv4, int ipv6, int value)
{
	bool old = braid_is_ipv4(ip);

	assert_int_equal(setsockopt(fd, old ? IPPROTO_IP : IPPROTO_IPV6, old ? ipv4 : ipv6, &value,
				    sizeof(value)),
			 0);
}

static void open_with_tap(const char *local)
{
	struct sockaddr_storage address;
	socklen_t length;

	open_end(a, local, NULL, NULL);
	tap.host.ip = a->network->local.ip;
	length = braid_host_to_sockaddr(&tap.host, &address);
	tap.fd = socket(address.ss_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(tap.fd, (struct sockaddr *)&address, length), 0);
	tap.host.port = port_of(tap.fd);
	set_for_family(tap.fd, &tap.host.ip, IP_RECVTOS, IPV6_RECVTCLASS, 1);
}

static bool post_on_path(unsigned int path, uint32_t length)
{
	a->path = path;
	if (!post_to_host(a, &tap.host,
			  (struct label){ tap.addressed[path] * BRAID_MAX_PATHS + path, length }))
		return false;
	tap.addressed[path]++;
	tap.pending++;
	return true;
}

/* Returns the packet's path. */
static unsigned int read_tap(void)
{
	static uint8_t packet[BRAID_MAX_PACKET];
	struct iovec vector = { packet, sizeof(packet) };
	struct sockaddr_storage address;
	size_t control[8];
	struct msghdr header = {
		&address, sizeof(address), &vector, 1, control, sizeof(control), 0
	};
	struct pollfd socket = { .fd = tap.fd, .events = POLLIN };
	struct braid_host source;
	struct label label;
	unsigned int path;
	ssize_t length;

	assert_int_equal(braid_poll_until(&socket, 1, braid_now() + PATIENCE), 1);
	length = recvmsg(tap.fd, &header, 0);
	memcpy(&label, packet, sizeof(label));
	path = label.number % BRAID_MAX_PATHS;
	assert_int_equal(length, label.length);
	assert_int_equal(packet[label.length - 1], (uint8_t)label.number);
	assert_int_equal(label.number / BRAID_MAX_PATHS, tap.received[path]++);
	braid_host_from_sockaddr((struct sockaddr *)&address, &source);
	tap.ports[path] = source.port;
	tap.traffic_class = *CMSG_DATA((struct cmsghdr *)control);
	tap.pending--;
	return path;
}

static void flush_to_tap(uint64_t now)
{
	braid_link_flush(a->link, now);
	while (tap.pending)
		read_tap();
}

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

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/link/fixture.h"

#include <netinet/in.h>
#include <unistd.h>

static struct end ends[3];
struct end *const a = &ends[0], *const b = &ends[1], *const c = &ends[2];
struct tap tap;

int try_open(struct end *end, const char *local, const char *allowed, const char *faults,
	     struct braid_error *error)
{
	struct braid_subnets subnets = { 0 };
	struct braid_udp_config config = { .allowed = &subnets,
					   .guard_exempt = end->guard_exempt,
					   .offload = end->offload,
					   .faults = faults };
	int err;

	assert_int_equal(braid_parse_sockaddr(local, &config.local, error), 0);
	if (allowed)
		assert_int_equal(braid_parse_subnets(allowed, &subnets, error), 0);
	err = braid_udp_open(&config, &end->udp, error);
	if (!err)
		end->link = braid_udp_as_link(end->udp);
	return err;
}

void open_end(struct end *end, const char *local, const char *allowed, const char *faults)
{
	struct braid_error error;

	if (try_open(end, local, allowed, faults, &error))
		fail_msg("%s", error.text);
}

void need_ipv6(void)
{
	struct braid_error error;

	if (try_open(a, "::1", NULL, NULL, &error)) {
		print_message("this machine has no IPv6 loopback: %s\n", error.text);
		skip();
	}
	close_links(NULL);
}

void open_pair(const char *local)
{
	open_end(a, local, NULL, NULL);
	open_end(b, local, NULL, NULL);
}

int close_links(void **state)
{
	if (tap.addr.port)
		close(tap.fd);
	memset(&tap, 0, sizeof(tap));
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		if (ends[i].udp)
			braid_udp_close(ends[i].udp);
	}
	memset(ends, 0, sizeof(ends));
	memset(&shim, 0, sizeof(shim));
	return 0;
}

bool post_to_host(struct end *from, const struct braid_sockaddr *to, struct stamp stamp)
{
	uint8_t *buffer = from->link->buffer(from->link);

	if (!buffer)
		return false;
	memset(buffer, (uint8_t)stamp.number, stamp.length);
	memcpy(buffer, &stamp, sizeof(stamp));
	from->link->send(from->link, to, from->path, stamp.length);
	return true;
}

bool post(struct end *from, struct end *to, uint32_t length)
{
	bool taken = post_to_host(from, &to->link->local, (struct stamp){ to->expected, length });

	to->expected += taken;
	return taken;
}

void post_many(struct end *from, struct end *to, uint32_t count, uint32_t length)
{
	while (count--)
		assert_true(post(from, to, length));
	braid_udp_flush(from->udp, 0);
}

void check_packet(void *context, const struct braid_rx_meta *meta, const void *packet,
		  size_t length)
{
	static uint8_t pattern[BRAID_MAX_PACKET];
	struct end *end = context;
	struct stamp stamp = { end->received, length };

	if (meta->port_unreachable) {
		assert_int_equal(end->received, end->expected);
		assert_true(length >= sizeof(stamp));
		memcpy(&end->quoted, packet, sizeof(stamp));
		end->unreachables++;
		end->last = *meta;
		return;
	}
	end->received++;
	memset(pattern, (uint8_t)stamp.number, length);
	memcpy(pattern, &stamp, sizeof(stamp));
	assert_true(!memcmp(packet, pattern, length));
	end->last = *meta;
}

uint64_t much_later(void)
{
	static uint64_t now;

	return now += SEC;
}

uint64_t deadline_of(struct end *end)
{
	struct pollfd socket;

	return braid_udp_prepare_wait(end->udp, &socket);
}

void await_packet(struct end *end)
{
	struct pollfd socket;

	braid_udp_prepare_wait(end->udp, &socket);
	assert_int_equal(braid_poll_until(&socket, 1, braid_now() + WAIT_TIMEOUT), 1);
}

void drain(struct end *end)
{
	while (end->received < end->expected) {
		await_packet(end);
		braid_udp_receive(end->udp, much_later(), check_packet, end);
	}
	assert_int_equal(end->received, end->expected);
}

void set_for_family(int fd, const struct braid_ip *ip, int ipv4, int ipv6, int value)
{
	bool old = braid_is_ipv4(ip);

	assert_int_equal(setsockopt(fd, old ? IPPROTO_IP : IPPROTO_IPV6, old ? ipv4 : ipv6, &value,
				    sizeof(value)),
			 0);
}

void open_with_tap(const char *local)
{
	struct sockaddr_storage address;
	socklen_t length;

	open_end(a, local, NULL, NULL);
	tap.addr.ip = a->link->local.ip;
	length = braid_sockaddr_to_posix(&tap.addr, &address);
	tap.fd = socket(address.ss_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(tap.fd, (struct sockaddr *)&address, length), 0);
	tap.addr.port = port_of(tap.fd);
	set_for_family(tap.fd, &tap.addr.ip, IP_RECVTOS, IPV6_RECVTCLASS, 1);
}

bool post_on_path(unsigned int path, uint32_t length)
{
	a->path = path;
	if (!post_to_host(a, &tap.addr,
			  (struct stamp){ tap.expected[path] * BRAID_MAX_PATHS + path, length }))
		return false;
	tap.expected[path]++;
	tap.pending++;
	return true;
}

unsigned int read_tap(void)
{
	static uint8_t packet[BRAID_MAX_PACKET];
	struct iovec iov = { packet, sizeof(packet) };
	struct sockaddr_storage address;
	size_t cmsg[8];
	struct msghdr header = { &address, sizeof(address), &iov, 1, cmsg, sizeof(cmsg), 0 };
	struct pollfd socket = { .fd = tap.fd, .events = POLLIN };
	struct braid_sockaddr source;
	struct stamp stamp;
	unsigned int path;
	ssize_t length;

	assert_int_equal(braid_poll_until(&socket, 1, braid_now() + WAIT_TIMEOUT), 1);
	length = recvmsg(tap.fd, &header, 0);
	memcpy(&stamp, packet, sizeof(stamp));
	path = stamp.number % BRAID_MAX_PATHS;
	assert_int_equal(length, stamp.length);
	assert_int_equal(packet[stamp.length - 1], (uint8_t)stamp.number);
	assert_int_equal(stamp.number / BRAID_MAX_PATHS, tap.received[path]++);
	braid_sockaddr_from_posix((struct sockaddr *)&address, &source);
	tap.ports[path] = source.port;
	tap.traffic_class = *CMSG_DATA((struct cmsghdr *)cmsg);
	tap.pending--;
	return path;
}

void flush_to_tap(uint64_t now)
{
	braid_udp_flush(a->udp, now);
	while (tap.pending)
		read_tap();
}

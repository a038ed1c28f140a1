// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/link/rig.h"

#include <netinet/in.h>
#include <unistd.h>

static struct end ends[3];
struct end *const a = &ends[0], *const b = &ends[1], *const c = &ends[2];
struct tap tap;

int try_open(struct end *end, const char *local, const char *allowed, const char *faults,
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

void open_end(struct end *end, const char *local, const char *allowed, const char *faults)
{
	struct braid_error error;

	if (try_open(end, local, allowed, faults, &error))
		fail_msg("%s", error.text);
}

void open_pair(const char *local)
{
	open_end(a, local, NULL, NULL);
	open_end(b, local, NULL, NULL);
}

int close_links(void **state)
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

bool post_to_host(struct end *from, const struct braid_host *to, struct label label)
{
	uint8_t *buffer = from->network->buffer(from->network);

	if (!buffer)
		return false;
	memset(buffer, (uint8_t)label.number, label.length);
	memcpy(buffer, &label, sizeof(label));
	from->network->send(from->network, to, from->path, label.length);
	return true;
}

bool post(struct end *from, struct end *to, uint32_t length)
{
	bool taken = post_to_host(from, &to->network->local,
				  (struct label){ to->addressed, length });

	to->addressed += taken;
	return taken;
}

void post_many(struct end *from, struct end *to, uint32_t count, uint32_t length)
{
	while (count--)
		assert_true(post(from, to, length));
	braid_link_flush(from->link, 0);
}

void check_packet(void *context, const struct braid_delivery *delivery, const void *packet,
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

uint64_t much_later(void)
{
	static uint64_t now;

	return now += SEC;
}

uint64_t deadline_of(struct end *end)
{
	struct pollfd socket;

	return braid_link_wait(end->link, &socket);
}

void await_packet(struct end *end)
{
	struct pollfd socket;

	braid_link_wait(end->link, &socket);
	assert_int_equal(braid_poll_until(&socket, 1, braid_now() + PATIENCE), 1);
}

void drain(struct end *end)
{
	while (end->received < end->addressed) {
		await_packet(end);
		braid_link_receive(end->link, much_later(), check_packet, end);
	}
	assert_int_equal(end->received, end->addressed);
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
	tap.host.ip = a->network->local.ip;
	length = braid_host_to_sockaddr(&tap.host, &address);
	tap.fd = socket(address.ss_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(tap.fd, (struct sockaddr *)&address, length), 0);
	tap.host.port = port_of(tap.fd);
	set_for_family(tap.fd, &tap.host.ip, IP_RECVTOS, IPV6_RECVTCLASS, 1);
}

bool post_on_path(unsigned int path, uint32_t length)
{
	a->path = path;
	if (!post_to_host(a, &tap.host,
			  (struct label){ tap.addressed[path] * BRAID_MAX_PATHS + path, length }))
		return false;
	tap.addressed[path]++;
	tap.pending++;
	return true;
}

unsigned int read_tap(void)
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

void flush_to_tap(uint64_t now)
{
	braid_link_flush(a->link, now);
	while (tap.pending)
		read_tap();
}

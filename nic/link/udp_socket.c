// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <errno.h>
#include <netinet/ip.h>
#include <unistd.h>

#include "nic/link/udp.h"

/* The kernel cuts this down to net.core.rmem_max or wmem_max, and spends it only on use. */
#define BUFFER_WISH (256 * MIB)

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_bound(struct braid_host *local, int receive_buffer, bool shared)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;
	socklen_t length = braid_host_to_sockaddr(local, &storage);
	int fd = socket(storage.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if ((shared && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
	    set_option(fd, SOL_SOCKET, SO_RCVBUF, receive_buffer) ||
	    set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_WISH) || bind(fd, address, length) ||
	    getsockname(fd, address, &length)) {
		int err = -errno;

		close(fd);
		return err;
	}
	/* Where this is refused, switches drop what they would have marked. */
	if (storage.ss_family == AF_INET)
		set_option(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
	else
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
	braid_host_from_sockaddr(address, local);
	return fd;
}

unsigned int udp_source_ports(struct braid_ports range)
{
	return min_u64(range.first ? (range.last - range.first + 1) / 2 : UINT16_MAX,
		       BRAID_MAX_PATHS - 1);
}

int udp_listen(struct braid_host *local, struct braid_ports range)
{
	unsigned int last = range.last - udp_source_ports(range);

	if (local->port || !range.first)
		return open_bound(local, BUFFER_WISH, false);
	for (unsigned int port = range.first; port <= last; port++) {
		int fd;

		local->port = (uint16_t)port;
		fd = open_bound(local, BUFFER_WISH, false);
		if (fd != -EADDRINUSE)
			return fd;
	}
	return -EADDRINUSE;
}

/* All of a machine's NICs send from the same ports of a range, or a few would use it up. */
int udp_open_source(const struct braid_ip *ip, struct braid_ports range, unsigned int path)
{
	unsigned int count = udp_source_ports(range);
	struct braid_host local = { .ip = *ip };

	if (!count)
		return -EADDRINUSE;
	if (range.first)
		local.port = (uint16_t)(range.last - path % count);
	return open_bound(&local, 0, range.first);
}

/*
 * The kernel charges a packet up to twice its size, and gives back what has
 * been read in lumps of a quarter of the buffer.
 */
uint32_t udp_receive_room(int fd)
{
	socklen_t length = sizeof(int);
	int size = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length);
	return (size - size / 4) / 2;
}

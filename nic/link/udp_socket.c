// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens and configures the link's sockets, and divides the port range among them. */
#include <errno.h>
#include <netinet/ip.h>
#include <unistd.h>

#include "nic/link/guard.h"
#include "nic/link/udp.h"
#include "uapi/braid_gid.h"

/* The kernel caps this at net.core.rmem_max or wmem_max, and allocates only what is used. */
#define REQUESTED_BUFFER_SIZE (256 * MIB)
/* A port that the kernel finds free may still have the marker of a process that is exiting. */
#define FREE_PORT_TRIES 8
/* Two in five of Linux's usual ephemeral ports are high enough, so this many all but never miss. */
#define HIGH_PORT_TRIES 48

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/* The transport discovers each path's MTU itself (RFC 8899), so ignore the kernel's cached one. */
static int ignore_path_mtu(int fd, int family)
{
	if (family == AF_INET)
		return set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
	return set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
}

void udp_allow_fragments(int fd, bool allowed)
{
	set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, allowed ? IP_PMTUDISC_OMIT : IP_PMTUDISC_PROBE);
}

static int open_bound(struct braid_sockaddr *local, int receive_buffer, bool shared)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;
	socklen_t length = braid_sockaddr_to_posix(local, &storage);
	int fd = socket(storage.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if ((shared && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
	    set_option(fd, SOL_SOCKET, SO_RCVBUF, receive_buffer) ||
	    set_option(fd, SOL_SOCKET, SO_SNDBUF, REQUESTED_BUFFER_SIZE) ||
	    ignore_path_mtu(fd, storage.ss_family) || bind(fd, address, length) ||
	    getsockname(fd, address, &length)) {
		int err = -errno;

		close(fd);
		return err;
	}
	/* If setting ECT(0) fails, switches only drop packets that they would have marked. */
	if (storage.ss_family == AF_INET)
		set_option(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
	else
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
	braid_sockaddr_from_posix(address, local);
	return fd;
}

unsigned int udp_source_ports(struct braid_ports range)
{
	return min_u64(range.first ? (range.last - range.first + 1) / 2 : UINT16_MAX,
		       BRAID_MAX_PATHS - 1);
}

/*
 * Lets the kernel choose the port, and asks again while it is one that a verbs GID cannot leave out.
 * The last choice stands, since net.ipv4.ip_local_port_range may have no other.
 */
static int open_any_port(struct braid_sockaddr *local)
{
	for (int tries = 1;; tries++) {
		int fd;

		local->port = 0;
		fd = open_bound(local, REQUESTED_BUFFER_SIZE, false);
		if (fd < 0 || local->port >= BRAID_GID_FIRST_PORT || tries == HIGH_PORT_TRIES)
			return fd;
		close(fd);
	}
}

static int open_listener(struct braid_sockaddr *local, uint16_t port, int *marker)
{
	int fd, marked;

	local->port = port;
	fd = port ? open_bound(local, REQUESTED_BUFFER_SIZE, false) : open_any_port(local);
	if (fd < 0)
		return fd;
	marked = guard_open_marker(local);
	if (marked < 0) {
		close(fd);
		return marked;
	}
	*marker = marked;
	return fd;
}

int udp_listen(struct braid_sockaddr *local, struct braid_ports range, int *marker)
{
	unsigned int tries = range.first ? range.last - udp_source_ports(range) - range.first + 1 :
					   FREE_PORT_TRIES;
	int fd = -EADDRINUSE;

	if (local->port)
		return open_listener(local, local->port, marker);
	for (unsigned int i = 0; i < tries && fd == -EADDRINUSE; i++)
		fd = open_listener(local, range.first ? range.first + i : 0, marker);
	return fd;
}

/* All the NICs of a host share the range's source ports, or a few NICs would use them all up. */
int udp_open_source(const struct braid_ip *ip, struct braid_ports range, unsigned int path)
{
	unsigned int count = udp_source_ports(range);
	struct braid_sockaddr local = { .ip = *ip };

	if (!count)
		return -EADDRINUSE;
	if (range.first)
		local.port = (uint16_t)(range.last - path % count);
	return open_bound(&local, 0, range.first);
}

uint32_t udp_rcvbuf(int fd)
{
	socklen_t length = sizeof(int);
	int size = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length);
	return size;
}

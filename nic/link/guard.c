// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/guard.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/system.h"

#define CACHE_SLOTS 1024

struct cache_entry {
	struct braid_sockaddr addr;
	uint64_t expires;
};

struct guard {
	int fd; /* an unbound Unix socket, for looking up markers */
	struct braid_subnets exempt;
	struct cache_entry cache[CACHE_SLOTS]; /* direct-mapped; holds addresses that passed */
	const struct braid_interface *interfaces;
	size_t interface_count;
};

static socklen_t name_of(const struct braid_sockaddr *addr, struct sockaddr_un *name)
{
	char text[BRAID_SOCKADDR_TEXT];
	int length;

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "braid-udp/%s",
			  braid_format_sockaddr(addr, text));
	return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/*
 * Opens a Unix socket, bound to the marker's name unless addr is NULL. The socket is shut down, so
 * it accepts no data, and a braid-nic under seccomp cannot use it to send any.
 */
static int open_unix_socket(const struct braid_sockaddr *addr)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), err;
	struct sockaddr_un name;

	if (fd < 0)
		return -errno;
	if (!shutdown(fd, SHUT_RDWR) &&
	    (!addr || !bind(fd, (struct sockaddr *)&name, name_of(addr, &name))))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

int guard_open_marker(const struct braid_sockaddr *addr)
{
	return open_unix_socket(addr);
}

struct guard *guard_create(const struct braid_interface *interfaces, size_t count,
			   const struct braid_subnets *exempt)
{
	struct guard *guard = calloc(1, sizeof(*guard));
	int fd;

	if (!guard)
		return NULL;
	fd = open_unix_socket(NULL);
	if (fd < 0) {
		free(guard);
		errno = -fd;
		return NULL;
	}
	guard->fd = fd;
	guard->exempt = *exempt;
	guard->interfaces = interfaces;
	guard->interface_count = count;
	return guard;
}

void guard_close(struct guard *guard)
{
	close_fd(&guard->fd);
}

void guard_destroy(struct guard *guard)
{
	guard_close(guard);
	free(guard);
}

static bool is_guarded(const struct guard *guard, const struct braid_ip *ip)
{
	return !braid_subnets_hold(&guard->exempt, ip) &&
	       (braid_is_loopback(ip) ||
		braid_find_interface(guard->interfaces, guard->interface_count, ip));
}

/* Connecting a datagram socket only looks the name up, so a stopped listener is found too. */
static int find_listener(const struct guard *guard, const struct braid_sockaddr *addr)
{
	struct sockaddr_un name;

	return connect(guard->fd, (struct sockaddr *)&name, name_of(addr, &name)) ? -errno : 0;
}

int guard_check(struct guard *guard, const struct braid_sockaddr *to, uint64_t now)
{
	struct cache_entry *slot;
	uint64_t low_half;
	int err;

	memcpy(&low_half, to->ip.bytes + sizeof(to->ip) - sizeof(low_half), sizeof(low_half));
	slot = &guard->cache[mix64(low_half + to->port) % CACHE_SLOTS];
	if (now < slot->expires && braid_sockaddr_equal(&slot->addr, to))
		return 0;
	err = is_guarded(guard, &to->ip) ? find_listener(guard, to) : 0;
	if (!err)
		*slot = (struct cache_entry){ *to, now + GUARD_CACHE_TIME };
	return err;
}

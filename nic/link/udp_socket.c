// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <errno.h>
#include <unistd.h>

#include "nic/link/udp.h"

/* The kernel cuts this down to net.core.rmem_max or wmem_max, and spends it only on use. */
#define BUFFER_WISH (256 * MIB)

int udp_open(struct braid_host *local)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;
	socklen_t length = braid_host_to_sockaddr(local, &storage);
	int fd = socket(storage.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int size = BUFFER_WISH;

	if (fd < 0)
		return -errno;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size)) ||
	    bind(fd, address, length) || getsockname(fd, address, &length)) {
		int err = -errno;

		close(fd);
		return err;
	}
	braid_host_from_sockaddr(address, local);
	return fd;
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

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Whole vfio-user messages over a socket that never blocks, one request at a time. */
#ifndef BRAID_QEMU_VFIO_CHANNEL_H
#define BRAID_QEMU_VFIO_CHANNEL_H

#include "lib/base.h"
#include "qemu-device/vfio_protocol.h"

struct vfio_channel {
	int fd;
	struct vfio_user_message message; /* the request, until its reply overwrites it */
	size_t received;
	int fds[VFIO_USER_MAX_FDS]; /* came with the request; whoever keeps one leaves -1 */
	size_t fd_count;
	size_t unsent; /* of the reply */
};

void vfio_channel_open(struct vfio_channel *channel, int fd);
void vfio_channel_close(struct vfio_channel *channel);

/* What to poll its socket for. */
short vfio_channel_events(const struct vfio_channel *channel);

/*
 * Returns 0 with a request in message, or -EAGAIN until there is one. Any other
 * negative errno is final: -EPROTO if the stream makes no sense.
 */
int vfio_channel_receive(struct vfio_channel *channel);

/* Ends the request. The result is the length of the reply's payload, or a negative errno. */
void vfio_channel_reply(struct vfio_channel *channel, int result);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Frames vfio-user messages on a non-blocking socket, one request at a time. */
#ifndef BRAID_QEMU_VFIO_CHANNEL_H
#define BRAID_QEMU_VFIO_CHANNEL_H

#include "util/base.h"
#include "qemu-device/vfio_protocol.h"

struct vfio_channel {
	int fd;
	struct vfio_user_message message; /* the request, until its reply overwrites it */
	size_t received; /* bytes of the request so far */
	/* Passed with the request; a handler that keeps one stores -1. */
	int fds[VFIO_USER_MAX_FDS];
	size_t fd_count;
	size_t unsent; /* bytes of the reply that are still to be sent */
};

void vfio_channel_open(struct vfio_channel *channel, int fd);
void vfio_channel_close(struct vfio_channel *channel);

/* Returns the events for which to poll the socket. */
short vfio_channel_events(const struct vfio_channel *channel);

/*
 * Returns 0 when a whole request is in message, or -EAGAIN if none is yet. Any other negative errno
 * ends the connection; -EPROTO means that the stream is malformed.
 */
int vfio_channel_receive(struct vfio_channel *channel);

/* Replies to the request. result is the length of the reply's payload, or a negative errno. */
void vfio_channel_reply(struct vfio_channel *channel, int result);

#endif

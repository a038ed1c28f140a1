// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/vfio_channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void vfio_channel_open(struct vfio_channel *channel, int fd)
{
	*channel = (struct vfio_channel){ .fd = fd };
}

static void close_fds(struct vfio_channel *channel)
{
	while (channel->fd_count) {
		int fd = channel->fds[--channel->fd_count];

		if (fd >= 0)
			close(fd);
	}
}

void vfio_channel_close(struct vfio_channel *channel)
{
	close_fds(channel);
	close(channel->fd);
	channel->fd = -1;
}

short vfio_channel_events(const struct vfio_channel *channel)
{
	return channel->unsent ? POLLOUT : POLLIN;
}

/* Collects the descriptors that were passed. Returns false if there were too many. */
static bool take_fds(struct vfio_channel *channel, struct msghdr *header)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(header);
	bool fit = !(header->msg_flags & MSG_CTRUNC);

	if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
		return fit;
	for (size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, CMSG_DATA(control) + at, sizeof(fd));
		fit = fit && channel->fd_count < VFIO_USER_MAX_FDS;
		if (fit)
			channel->fds[channel->fd_count++] = fd;
		else
			close(fd);
	}
	return fit;
}

/* Never reads past the message, because that would also receive the next message's descriptors. */
static int receive_up_to(struct vfio_channel *channel, size_t size)
{
	while (channel->received < size) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(channel->fds))];
		struct iovec iov = {
			.iov_base = (char *)&channel->message + channel->received,
			.iov_len = size - channel->received,
		};
		struct msghdr header = {
			.msg_iov = &iov,
			.msg_iovlen = 1,
			.msg_control = control,
			.msg_controllen = sizeof(control),
		};
		ssize_t length = recvmsg(channel->fd, &header, MSG_CMSG_CLOEXEC);

		if (length <= 0)
			return length ? -errno : -ECONNRESET;
		if (!take_fds(channel, &header))
			return -EPROTO;
		channel->received += length;
	}
	return 0;
}

static int send_reply(struct vfio_channel *channel)
{
	while (channel->unsent) {
		const char *end = (char *)&channel->message + channel->message.header.size;
		ssize_t length = send(channel->fd, end - channel->unsent, channel->unsent,
				      MSG_NOSIGNAL);

		if (length < 0)
			return -errno;
		channel->unsent -= length;
	}
	return 0;
}

int vfio_channel_receive(struct vfio_channel *channel)
{
	const struct vfio_user_header *header = &channel->message.header;
	int err = send_reply(channel);

	if (!err)
		err = receive_up_to(channel, sizeof(*header));
	if (err)
		return err;
	if (header->size < sizeof(*header) || header->size > sizeof(channel->message) ||
	    (header->flags & VFIO_USER_TYPE_MASK) != VFIO_USER_TYPE_COMMAND)
		return -EPROTO;
	return receive_up_to(channel, header->size);
}

void vfio_channel_reply(struct vfio_channel *channel, int result)
{
	struct vfio_user_header *header = &channel->message.header;

	close_fds(channel);
	channel->received = 0;
	if (header->flags & VFIO_USER_NO_REPLY)
		return;
	header->size = sizeof(*header) + (result < 0 ? 0 : result);
	header->flags = VFIO_USER_TYPE_REPLY | (result < 0 ? VFIO_USER_ERROR : 0);
	header->error = result < 0 ? -result : 0;
	channel->unsent = header->size;
	/* vfio_channel_receive() sends any remainder, and reports a failure. */
	send_reply(channel);
}

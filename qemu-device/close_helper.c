// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/close_helper.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/base.h"

/* A message of one byte, which may pass a descriptor with SCM_RIGHTS. */
struct fd_message {
	struct msghdr header;
	struct iovec iov;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void fd_message_init(struct fd_message *message)
{
	*message = (struct fd_message){
		.header = { .msg_iov = &message->iov,
			    .msg_iovlen = 1,
			    .msg_control = message->control,
			    .msg_controllen = sizeof(message->control) },
		.iov = { &message->byte, sizeof(message->byte) },
	};
}

void close_helper_set_client(int close_helper, int client)
{
	struct fd_message message;
	struct cmsghdr *cmsg;

	fd_message_init(&message);
	cmsg = CMSG_FIRSTHDR(&message.header);
	*cmsg = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(client)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(cmsg), &client, sizeof(client));
	if (client < 0)
		message.header.msg_controllen = 0;
	/* If the helper has died, braid-nic carries on without it. */
	sendmsg(close_helper, &message.header, MSG_NOSIGNAL);
}

/* After shutdown() no more bytes can arrive, so the socket is empty when it is closed. */
static void drain_and_close(int client)
{
	char unread[4 * KIB];

	shutdown(client, SHUT_RDWR);
	while (read(client, unread, sizeof(unread)) > 0)
		;
	close(client);
}

static void serve(int socket_fd)
{
	int client = -1;
	ssize_t received;

	do {
		const struct cmsghdr *cmsg;
		struct fd_message message;

		fd_message_init(&message);
		received = recvmsg(socket_fd, &message.header, 0);
		if (client >= 0)
			drain_and_close(client);
		client = -1;
		cmsg = received > 0 ? CMSG_FIRSTHDR(&message.header) : NULL;
		if (cmsg)
			memcpy(&client, CMSG_DATA(cmsg), sizeof(client));
	} while (received > 0);
}

/* The helper must survive signals meant for braid-nic, so it has its own session and name. */
static void detach_from_parent(void)
{
	setsid();
	prctl(PR_SET_NAME, "braid-keeper");
	signal(SIGTERM, SIG_IGN);
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		close(stream);
}

int close_helper_start(struct braid_error *error)
{
	int ends[2], err;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return braid_fail(error, -errno, "cannot make a socket: %s", strerror(errno));
	child = fork();
	err = errno;
	if (!child) {
		close(ends[0]);
		detach_from_parent();
		serve(ends[1]);
		_exit(0);
	}
	close(ends[1]);
	if (child > 0)
		return ends[0];
	close(ends[0]);
	return braid_fail(error, -err, "cannot start a second process: %s", strerror(err));
}

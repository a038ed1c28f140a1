// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/keeper.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base.h"

/* One byte, and perhaps a descriptor. */
struct order {
	struct msghdr header;
	struct iovec vector;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void order_init(struct order *order)
{
	*order = (struct order){
		.header = { .msg_iov = &order->vector,
			    .msg_iovlen = 1,
			    .msg_control = order->control,
			    .msg_controllen = sizeof(order->control) },
		.vector = { &order->byte, sizeof(order->byte) },
	};
}

void keeper_keep(int keeper, int client)
{
	struct order order;
	struct cmsghdr *rights;

	order_init(&order);
	rights = CMSG_FIRSTHDR(&order.header);
	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(client)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &client, sizeof(client));
	if (client < 0)
		order.header.msg_controllen = 0;
	/* With no keeper left, the client merely loses its protection. */
	sendmsg(keeper, &order.header, MSG_NOSIGNAL);
}

/* Once it is shut down, nothing more can arrive. */
static void hang_up(int client)
{
	char unread[4 * KIB];

	shutdown(client, SHUT_RDWR);
	while (read(client, unread, sizeof(unread)) > 0)
		;
	close(client);
}

static void serve(int orders)
{
	int client = -1;
	ssize_t received;

	do {
		const struct cmsghdr *rights;
		struct order order;

		order_init(&order);
		received = recvmsg(orders, &order.header, 0);
		if (client >= 0)
			hang_up(client);
		client = -1;
		rights = received > 0 ? CMSG_FIRSTHDR(&order.header) : NULL;
		if (rights)
			memcpy(&client, CMSG_DATA(rights), sizeof(client));
	} while (received > 0);
}

/* It must outlive us, so it leaves our process group and takes a name of its own. */
static void stand_apart(void)
{
	setsid();
	prctl(PR_SET_NAME, "braid-keeper");
	signal(SIGTERM, SIG_IGN);
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		close(stream);
}

int keeper_start(struct braid_error *error)
{
	int ends[2], err;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return braid_fail(error, -errno, "cannot make a socket: %s", strerror(errno));
	child = fork();
	err = errno;
	if (!child) {
		close(ends[0]);
		stand_apart();
		serve(ends[1]);
		_exit(0);
	}
	close(ends[1]);
	if (child > 0)
		return ends[0];
	close(ends[0]);
	return braid_fail(error, -err, "cannot start a second process: %s", strerror(err));
}

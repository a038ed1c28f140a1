// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The bare UDP back end, which gives the lower bound: a busy-polled, connected socket at
 * $SPEED_ADDRESS, with one datagram for each message.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/speed/backend.h"
#include "util/inet.h"

static int fd;

int backend_open(void)
{
	struct sockaddr_storage ours, theirs;
	struct braid_error error;
	struct braid_sockaddr host;
	socklen_t length;

	if (braid_parse_sockaddr(getenv("SPEED_ADDRESS") ?: "", &host, &error))
		errx(2, "SPEED_ADDRESS: %s", error.text);
	length = braid_sockaddr_to_posix(&host, &ours);
	fd = socket(ours.ss_family, SOCK_DGRAM, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&ours, length) ||
	    getsockname(fd, (struct sockaddr *)&ours, &length))
		err(1, "cannot open a socket");
	oob_exchange(&ours, &theirs, length);
	if (connect(fd, (struct sockaddr *)&theirs, length))
		err(1, "cannot connect");
	return oob_rank();
}

void backend_close(void)
{
	close(fd);
}

void backend_send(const void *buffer, size_t length, int count)
{
	while (count--)
		if (send(fd, buffer, length, 0) < 0)
			err(1, "cannot send");
}

void backend_receive(void *buffer, size_t length, int count)
{
	while (count) {
		if (recv(fd, buffer, length, MSG_DONTWAIT) >= 0)
			count--;
		else if (errno != EAGAIN)
			err(1, "cannot receive");
	}
}

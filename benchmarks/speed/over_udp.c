// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The floor: a busy-polled, connected socket at $SPEED_ADDRESS, and a datagram for each message. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/speed/carrier.h"
#include "lib/inet.h"

static int fd;

int carrier_open(void)
{
	struct sockaddr_storage ours, theirs;
	struct braid_error error;
	struct braid_host host;
	socklen_t length;

	if (braid_parse_host(getenv("SPEED_ADDRESS") ?: "", &host, &error))
		errx(2, "SPEED_ADDRESS: %s", error.text);
	length = braid_host_to_sockaddr(&host, &ours);
	fd = socket(ours.ss_family, SOCK_DGRAM, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&ours, length) ||
	    getsockname(fd, (struct sockaddr *)&ours, &length))
		err(1, "cannot open a socket");
	meeting_swap(&ours, &theirs, length);
	if (connect(fd, (struct sockaddr *)&theirs, length))
		err(1, "cannot connect");
	return meeting_rank();
}

void carrier_close(void)
{
	close(fd);
}

void carrier_send(const void *buffer, size_t length, int count)
{
	while (count--)
		if (send(fd, buffer, length, 0) < 0)
			err(1, "cannot send");
}

void carrier_receive(void *buffer, size_t length, int count)
{
	while (count) {
		if (recv(fd, buffer, length, MSG_DONTWAIT) >= 0)
			count--;
		else if (errno != EAGAIN)
			err(1, "cannot receive");
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * One end of a kernel TCP stream under CUBIC, which runs until it is killed. Rank 0 receives, and
 * logs to the file "arrivals" as tests/network/flows.c does.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/base.h"
#include "util/system.h"

#define PORT 5001
#define CONGESTION_CONTROL "cubic"
#define RETRY_MICROSECONDS 10000

static char buffer[128 * KIB];

static int open_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, CONGESTION_CONTROL,
				 strlen(CONGESTION_CONTROL)))
		err(1, "cannot open a TCP socket that uses " CONGESTION_CONTROL);
	return fd;
}

static void send_flow(const struct sockaddr_in *receiver)
{
	int fd = open_socket();

	while (connect(fd, (const struct sockaddr *)receiver, sizeof(*receiver))) {
		if (errno != ECONNREFUSED)
			err(1, "cannot connect");
		close(fd);
		usleep(RETRY_MICROSECONDS);
		fd = open_socket();
	}
	while (send(fd, buffer, sizeof(buffer), MSG_NOSIGNAL) > 0)
		;
	err(1, "cannot send");
}

static void receive_flow(const struct sockaddr_in *self)
{
	int arrivals = open("arrivals", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	int listener = open_socket(), fd;
	ssize_t size;

	if (arrivals < 0)
		err(1, "cannot open the file of arrivals");
	if (bind(listener, (const struct sockaddr *)self, sizeof(*self)) || listen(listener, 1))
		err(1, "cannot listen");
	fd = accept(listener, NULL, NULL);
	if (fd < 0)
		err(1, "cannot accept");
	/* SO_RCVLOWAT would save wake-ups, but it can stop the receive window from growing. */
	while ((size = recv(fd, buffer, sizeof(buffer), MSG_WAITALL)) > 0)
		if (dprintf(arrivals, "%" PRIu64 " %zd\n", braid_now(), size) < 0)
			err(1, "cannot log an arrival");
	if (size < 0)
		err(1, "cannot receive");
}

int main(int argc, char **argv)
{
	struct sockaddr_in receiver = { .sin_family = AF_INET, .sin_port = htons(PORT) };

	if (argc != 3 || inet_pton(AF_INET, argv[2], &receiver.sin_addr) != 1)
		errx(2, "usage: tcp_flow RANK RECEIVER_ADDRESS");
	if (strcmp(argv[1], "0") != 0)
		send_flow(&receiver);
	else
		receive_flow(&receiver);
	return 0;
}

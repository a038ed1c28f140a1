// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Prints the heap that a soft NIC and its provider spend on each of PEERS
 * addresses: once they are inserted, and once all have been used and are idle.
 *
 * Each peer is a mirror: a socket at an IP address of its own and the NIC's
 * port, which sends every packet back. What the endpoint sends there it receives
 * from there, so it holds all that it would for a real peer, in both directions.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/network.h"
#include "lib/system.h"
#include "tests/programs/harness/heap.h"
#include "tests/programs/harness/message.h"
#include "uapi/braid_types.h"

#define MAX_MIRRORS 60000
/* Within the usual limit on descriptors. */
#define MIRRORS_A_PROCESS 1000
#define AT_ONCE 32
/* With FI_MATCH_COMPLETE, this is the shortest message that goes by rendezvous and RDMA read. */
#define READ_SIZE (16 * KIB)
#define QUIET (SEC + SEC / 2)
#define IPV4_OFFSET 12

struct transfer {
	struct op send, receive;
};

/* None of this is on the heap, so all that the heap gains is the provider's and the NIC's. */
static fi_addr_t peers[MAX_MIRRORS];
static pid_t processes[MAX_MIRRORS / MIRRORS_A_PROCESS];
static uint8_t source[READ_SIZE], target[READ_SIZE];

/* Mirrors have the IP addresses that follow the endpoint's. */
static struct braid_address name_of_mirror(const struct endpoint *self, size_t index)
{
	struct braid_address name;
	uint32_t ip;

	memcpy(&name, &self->name, sizeof(name));
	memcpy(&ip, name.ip + IPV4_OFFSET, sizeof(ip));
	ip = htonl(ntohl(ip) + 1 + index);
	memcpy(name.ip + IPV4_OFFSET, &ip, sizeof(ip));
	return name;
}

static struct sockaddr_in socket_address(const void *name)
{
	const struct braid_address *address = name;
	struct sockaddr_in result = { .sin_family = AF_INET,
				      .sin_port = htons(le16toh(address->port)) };

	memcpy(&result.sin_addr, address->ip + IPV4_OFFSET, sizeof(result.sin_addr));
	return result;
}

static int open_mirror(const struct endpoint *self, size_t index)
{
	const struct braid_address name = name_of_mirror(self, index);
	const struct sockaddr_in address = socket_address(&name);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	require(fd >= 0);
	require(!bind(fd, (const struct sockaddr *)&address, sizeof(address)));
	return fd;
}

static _Noreturn void reflect(int epoll, struct sockaddr_in to)
{
	static uint8_t packet[BRAID_MAX_PACKET];

	for (;;) {
		struct epoll_event event;
		ssize_t size;

		if (epoll_wait(epoll, &event, 1, -1) != 1)
			continue;
		size = recv(event.data.fd, packet, sizeof(packet), 0);
		require(size > 0);
		require_equal(sendto(event.data.fd, packet, size, 0, (const struct sockaddr *)&to,
				     sizeof(to)),
			      size);
	}
}

/* The sockets are bound before the fork, so they are ready when this returns. */
static pid_t start_mirrors(const struct endpoint *self, size_t first, size_t count)
{
	int epoll = epoll_create1(0), fds[MIRRORS_A_PROCESS];
	pid_t process;

	for (size_t i = 0; i < count; i++) {
		struct epoll_event event = { .events = EPOLLIN };

		event.data.fd = fds[i] = open_mirror(self, first + i);
		require(!epoll_ctl(epoll, EPOLL_CTL_ADD, fds[i], &event));
	}
	process = fork();
	require(process >= 0);
	if (!process) {
		require(!prctl(PR_SET_PDEATHSIG, SIGKILL));
		reflect(epoll, socket_address(&self->name));
	}
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	close(epoll);
	return process;
}

/* The receive is directed, so it completes only if its message came from that very peer. */
static void start_transfer(struct endpoint *self, fi_addr_t peer, size_t size, uint64_t flags,
			   struct transfer *ops)
{
	const struct iovec piece = { source, size };
	const struct fi_msg_tagged msg = {
		.msg_iov = &piece, .iov_count = 1, .addr = peer, .context = &ops->send
	};

	post(fi_trecv(self->ep, target, size, NULL, peer, 0, 0, &ops->receive));
	post(fi_tsendmsg(self->ep, &msg, FI_COMPLETION | flags));
}

static void exchange(struct endpoint *self, const fi_addr_t *with, size_t count)
{
	struct transfer transfers[2 * AT_ONCE] = {};

	for (size_t i = 0; i < count; i++) {
		start_transfer(self, with[i], MEDIUM, 0, &transfers[2 * i]);
		start_transfer(self, with[i], READ_SIZE, FI_MATCH_COMPLETE, &transfers[2 * i + 1]);
	}
	for (size_t i = 0; i < 2 * count; i++) {
		must(-op_wait(&transfers[i].send));
		must(-op_wait(&transfers[i].receive));
	}
}

static void stay_quiet(void)
{
	for (uint64_t end = braid_now() + QUIET; braid_now() < end; usleep(1000))
		progress();
}

static void report(const char *what, size_t before, size_t count)
{
	printf("%s=%zu\n", what, (heap_in_use() - before + count - 1) / count);
}

static void measure(struct endpoint *self, size_t count)
{
	size_t before = heap_in_use();

	for (size_t i = 0; i < count; i++) {
		const struct braid_address name = name_of_mirror(self, i);

		require_equal(fi_av_insert(self->av, &name, 1, &peers[i], 0, NULL), 1);
	}
	report("unused_address", before, count);

	for (size_t i = 0; i < count; i += AT_ONCE)
		exchange(self, peers + i, min_u64(AT_ONCE, count - i));
	stay_quiet();
	report("idle_peer", before, count);
}

PROMISE(heap_is_reported_for_each_peer)
{
	size_t count = strtoul(getenv("PEERS") ?: "", NULL, 10), started = 0;
	struct endpoint *self;

	if (!count || count > MAX_MIRRORS)
		fail("set PEERS to a number from 1 to %d", MAX_MIRRORS);
	setvbuf(stdout, NULL, _IONBF, 0);
	self = endpoint_open();
	for (size_t i = 0; i < count; i += MIRRORS_A_PROCESS)
		processes[started++] = start_mirrors(self, i,
						     min_u64(MIRRORS_A_PROCESS, count - i));

	measure(self, count);

	endpoint_close(self);
	for (size_t i = 0; i < started; i++) {
		require(!kill(processes[i], SIGKILL));
		require_equal(waitpid(processes[i], NULL, 0), processes[i]);
	}
}

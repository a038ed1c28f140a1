// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Prints the heap bytes that a soft NIC and its provider use for each of $PEERS addresses:
 * first once the addresses are in the AV, and again once every peer has exchanged messages and
 * is idle.
 *
 * Each peer is a mirror: a UDP socket that has its own IP address and the NIC's port, and that
 * echoes every packet. Whatever the endpoint sends to a mirror it also receives from that
 * mirror, so the endpoint holds the same state as for a real peer, in both directions.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nic/link/link.h"
#include "util/peer_name.h"
#include "util/system.h"
#include "tests/harness/heap.h"
#include "tests/harness/message.h"
#include "uapi/braid_queue.h"

#define MAX_MIRRORS 60000
/* This fits the usual RLIMIT_NOFILE of 1,024. */
#define MIRRORS_PER_PROCESS 1000
#define BATCH 32
/* With FI_MATCH_COMPLETE, this is the shortest message that moves by RDMA read. */
#define READ_SIZE (16 * KIB)
/* A peer frees its last state one second after the packets of its last keep-alive. */
#define SETTLE_MS (BRAID_KEEPALIVE_INTERVAL_MS + 1500)
#define POLL_MS 10
#define IPV4_OFFSET 12

struct transfer {
	struct op send, receive;
};

/* These are static, so that all growth of the heap belongs to the provider and the NIC. */
static fi_addr_t peers[MAX_MIRRORS];
static pid_t processes[MAX_MIRRORS / MIRRORS_PER_PROCESS];
static uint8_t source[READ_SIZE], target[READ_SIZE];

/* Mirrors have the IP addresses that follow the endpoint's. */
static struct braid_name name_of_mirror(const struct endpoint *self, size_t index)
{
	struct braid_name name;
	uint32_t ip;

	memcpy(&name, &self->name, sizeof(name));
	memcpy(&ip, name.address.ip + IPV4_OFFSET, sizeof(ip));
	ip = htonl(ntohl(ip) + 1 + index);
	memcpy(name.address.ip + IPV4_OFFSET, &ip, sizeof(ip));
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
	const struct braid_name name = name_of_mirror(self, index);
	const struct sockaddr_in address = socket_address(&name);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	ASSERT(fd >= 0);
	ASSERT(!bind(fd, (const struct sockaddr *)&address, sizeof(address)));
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
		ASSERT(size > 0);
		ASSERT_EQUAL(sendto(event.data.fd, packet, size, 0, (const struct sockaddr *)&to,
				    sizeof(to)),
			     size);
	}
}

/* The sockets are bound before the fork, so they are ready when this returns. */
static pid_t start_mirrors(const struct endpoint *self, size_t first, size_t count)
{
	int epoll = epoll_create1(0), fds[MIRRORS_PER_PROCESS];
	pid_t process;

	for (size_t i = 0; i < count; i++) {
		struct epoll_event event = { .events = EPOLLIN };

		event.data.fd = fds[i] = open_mirror(self, first + i);
		ASSERT(!epoll_ctl(epoll, EPOLL_CTL_ADD, fds[i], &event));
	}
	process = fork();
	ASSERT(process >= 0);
	if (!process) {
		ASSERT(!prctl(PR_SET_PDEATHSIG, SIGKILL));
		reflect(epoll, socket_address(&self->name));
	}
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	close(epoll);
	return process;
}

/* The receive is directed, so it completes only if the message came back from that peer. */
static void start_transfer(struct endpoint *self, fi_addr_t peer, size_t size, uint64_t flags,
			   struct transfer *ops)
{
	const struct iovec iov = { source, size };
	const struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = peer, .context = &ops->send
	};

	post(fi_trecv(self->ep, target, size, NULL, peer, 0, 0, &ops->receive));
	post(fi_tsendmsg(self->ep, &msg, FI_COMPLETION | flags));
}

static void exchange(struct endpoint *self, const fi_addr_t *batch, size_t count)
{
	struct transfer transfers[2 * BATCH] = {};

	for (size_t i = 0; i < count; i++) {
		start_transfer(self, batch[i], MEDIUM, 0, &transfers[2 * i]);
		start_transfer(self, batch[i], READ_SIZE, FI_MATCH_COMPLETE, &transfers[2 * i + 1]);
	}
	for (size_t i = 0; i < 2 * count; i++) {
		ASSERT_OK(-op_wait(&transfers[i].send));
		ASSERT_OK(-op_wait(&transfers[i].receive));
	}
}

/*
 * Waits until the heap has stopped changing. A late packet postpones the freeing of its flow's
 * state, so no fixed time would do. Polls are counted, since a stall can lengthen only those.
 */
static void wait_until_idle(void)
{
	size_t before = 0;

	for (int unchanged = 0; unchanged < SETTLE_MS / POLL_MS; usleep(POLL_MS * 1000)) {
		size_t now;

		progress();
		now = heap_in_use();
		unchanged = now == before ? unchanged + 1 : 0;
		before = now;
	}
}

static void report(const char *what, size_t before, size_t count)
{
	printf("%s=%zu\n", what, (heap_in_use() - before + count - 1) / count);
}

static void measure(struct endpoint *self, size_t count)
{
	size_t before = heap_in_use();

	for (size_t i = 0; i < count; i++) {
		const struct braid_name name = name_of_mirror(self, i);

		ASSERT_EQUAL(fi_av_insert(self->av, &name, 1, &peers[i], 0, NULL), 1);
	}
	report("unused_address", before, count);

	for (size_t i = 0; i < count; i += BATCH)
		exchange(self, peers + i, min_u64(BATCH, count - i));
	wait_until_idle();
	report("idle_peer", before, count);
}

TEST(heap_is_reported_for_each_peer)
{
	size_t count = strtoul(getenv("PEERS") ?: "", NULL, 10), started = 0;
	struct endpoint *self;

	if (!count || count > MAX_MIRRORS)
		fail("set PEERS to a number from 1 to %d", MAX_MIRRORS);
	setvbuf(stdout, NULL, _IONBF, 0);
	self = endpoint_open();
	for (size_t i = 0; i < count; i += MIRRORS_PER_PROCESS)
		processes[started++] = start_mirrors(self, i,
						     min_u64(MIRRORS_PER_PROCESS, count - i));

	measure(self, count);

	endpoint_close(self);
	for (size_t i = 0; i < started; i++) {
		ASSERT(!kill(processes[i], SIGKILL));
		ASSERT_EQUAL(waitpid(processes[i], NULL, 0), processes[i]);
	}
}

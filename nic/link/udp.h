/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The link's parts: its sockets, the half that sends and the half that receives. */
#ifndef BRAID_LINK_UDP_H
#define BRAID_LINK_UDP_H

#include "nic/link/link.h"

/*
 * Returns a non-blocking socket with the largest buffers allowed, or a negative
 * errno. A port of zero is replaced by the one that the kernel chose.
 */
int udp_open(struct braid_host *local);
/* How many bytes of full-sized packets its receive buffer is sure to hold. */
uint32_t udp_receive_room(int fd);

/* Room for one control message that holds an int or less. */
union udp_control {
	char bytes[CMSG_SPACE(sizeof(int))];
	size_t alignment;
};

#define UDP_MAX_RUNS 32

/* Packets to one host, equal in size but for a shorter last, which go as one datagram by GSO. */
struct udp_run {
	struct braid_host to;
	uint32_t offset;
	uint32_t length;
	uint32_t segment;
};

struct udp_sender {
	int fd;
	bool owns_fd;
	bool gso;
	struct braid_ip ip;
	uint32_t max_packet;

	bool refused; /* udp_buffer() gave NULL since the last flush */
	uint64_t stuck_since; /* when a flush first found the socket full, or NEVER */
	uint64_t deadline; /* for the next flush */

	unsigned int runs_sent;
	unsigned int run_count;
	uint32_t used;
	struct udp_run runs[UDP_MAX_RUNS];
	uint8_t bytes[128 * KIB];
};

/* Borrows the socket. The sender starts out zeroed. */
void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_network *network);
void udp_sender_close(struct udp_sender *sender);
void *udp_buffer(struct udp_sender *sender);
void udp_send(struct udp_sender *sender, const struct braid_host *to, size_t length);
void udp_flush(struct udp_sender *sender, uint64_t now);

#define UDP_BATCH 8

/* Packets from one address, equal in size but for a shorter last, which GRO has joined. */
struct udp_datagram {
	struct braid_ip from;
	const uint8_t *bytes;
	size_t length;
	size_t segment;
};

struct udp_receiver {
	int fd;
	struct mmsghdr messages[UDP_BATCH];
	struct iovec vectors[UDP_BATCH];
	struct sockaddr_storage sources[UDP_BATCH];
	union udp_control controls[UDP_BATCH];
	uint8_t buffers[UDP_BATCH][64 * KIB];
};

void udp_receiver_init(struct udp_receiver *receiver, int fd);
/* Makes one system call, and returns how many it found. They last until the next. */
unsigned int udp_receive(struct udp_receiver *receiver, struct udp_datagram datagrams[UDP_BATCH]);

#endif

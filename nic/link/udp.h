/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The link's parts: its sockets, the half that sends and the half that receives. */
#ifndef BRAID_LINK_UDP_H
#define BRAID_LINK_UDP_H

#include <netinet/udp.h>
#include <time.h>

#include "nic/link/link.h"

/* glibc 2.28 names neither. */
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif

/*
 * Returns a non-blocking socket that sends ECN-capable packets and has the largest buffers
 * allowed, or a negative errno. A port of zero is replaced by a free one of the range.
 */
int udp_listen(struct braid_host *local, struct braid_ports range);
/* The same for a path, but with the smallest receive buffer, since nobody reads it. */
int udp_open_source(const struct braid_ip *ip, struct braid_ports range, unsigned int path);
/* The range's last ports are for paths, and the others for listening. */
unsigned int udp_source_ports(struct braid_ports range);
/* How many bytes of full-sized packets its receive buffer is sure to hold. */
uint32_t udp_receive_room(int fd);

/* Where a path's lone packets have been going. */
struct udp_habit {
	struct braid_host to;
	uint16_t packets; /* in a row, up to a limit */
	bool connected;
};

/* A socket for each path, since the source port is what switches hash. */
struct udp_paths {
	struct braid_ip ip;
	struct braid_ports range;
	int listener; /* borrowed, and path 0's socket to begin with */
	uint64_t open_after; /* no socket is asked for until then, since one was refused */
	int fds[BRAID_MAX_PATHS]; /* negative until first used */
	uint64_t stuck_since[BRAID_MAX_PATHS]; /* when it was first found full, or NEVER */
	struct udp_habit habits[BRAID_MAX_PATHS];
};

void udp_paths_init(struct udp_paths *paths, int listener, const struct braid_ip *ip,
		    struct braid_ports range);
void udp_paths_close(struct udp_paths *paths);
/* Returns the path, now with a socket, or another to use in its place if none can be had. */
unsigned int udp_path_open(struct udp_paths *paths, unsigned int path, uint64_t now);
/* For a lone packet. Returns whether the socket is now connected there, and needs no address. */
bool udp_path_aim(struct udp_paths *paths, unsigned int path, const struct braid_host *to);
/* Its socket took something, or takes nothing. One that stays full is replaced. */
void udp_path_moved(struct udp_paths *paths, unsigned int path);
void udp_path_full(struct udp_paths *paths, unsigned int path, uint64_t now);

#define UDP_MAX_RUNS 32

/* Packets to one host by one path, equal but for a shorter last, which GSO sends as one. */
struct udp_run {
	struct braid_host to;
	uint16_t path;
	uint32_t offset;
	uint32_t length;
	uint32_t segment;
};

struct udp_sender {
	struct udp_paths paths;
	bool gso;
	uint32_t max_packet;

	bool refused; /* udp_buffer() gave NULL since the last flush */
	uint64_t now; /* at the last flush */
	uint64_t deadline; /* for the next flush */

	unsigned int run_count;
	uint32_t used;
	struct udp_run runs[UDP_MAX_RUNS];
	uint8_t bytes[128 * KIB];
};

/* Borrows the socket. The sender starts out zeroed. */
void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_network *network,
		     struct braid_ports range);
void *udp_buffer(struct udp_sender *sender);
void udp_send(struct udp_sender *sender, const struct braid_host *to, unsigned int path,
	      size_t length);
void udp_flush(struct udp_sender *sender, uint64_t now);

/* What was last given out by udp_buffer(). */
static inline const void *udp_buffered(const struct udp_sender *sender)
{
	return sender->bytes + sender->used;
}

#define UDP_BATCH 8

/* Packets from one address, equal in size but for a shorter last, which GRO has joined. */
struct udp_datagram {
	struct braid_delivery delivery;
	uint16_t port; /* that it came from */
	const uint8_t *bytes;
	size_t length;
	size_t segment;
};

/* What the kernel says of a datagram: when it came, its segments' size, and its traffic class. */
union udp_remarks {
	char bytes[CMSG_SPACE(sizeof(struct timespec)) + 2 * CMSG_SPACE(sizeof(int))];
	size_t alignment;
};

struct udp_receiver {
	int fd;
	struct mmsghdr messages[UDP_BATCH];
	struct iovec vectors[UDP_BATCH];
	struct sockaddr_storage sources[UDP_BATCH];
	union udp_remarks controls[UDP_BATCH];
	uint8_t buffers[UDP_BATCH][64 * KIB];
};

void udp_receiver_init(struct udp_receiver *receiver, int fd, const struct braid_ip *ip);
/*
 * Each makes one system call, and returns how many it found. They last until the next.
 * The first counts waits up to now, on the real-time clock by which the kernel stamps them.
 * The second is quicker, and is for a socket that was empty a moment ago: it counts none.
 */
unsigned int udp_receive(struct udp_receiver *receiver, const struct timespec *now,
			 struct udp_datagram datagrams[UDP_BATCH]);
unsigned int udp_receive_one(struct udp_receiver *receiver, struct udp_datagram *datagram);

#endif

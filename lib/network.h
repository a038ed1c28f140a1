/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A datagram network as the transport sees it. UDP is one; a test's or simulator's is another. */
#ifndef BRAID_LIB_NETWORK_H
#define BRAID_LIB_NETWORK_H

#include <string.h>

#include "lib/base.h"

/* IPv6's smallest MTU less the IP and UDP headers, and the most that UDP over IPv4 holds. */
#define BRAID_MIN_PACKET 1232
#define BRAID_MAX_PACKET 65507

/* IPv6, or IPv4 as ::ffff:a.b.c.d. */
struct braid_ip {
	uint8_t bytes[16];
};

/* Where a NIC listens. */
struct braid_host {
	struct braid_ip ip;
	uint16_t port;
};

static inline bool braid_same_host(const struct braid_host *a, const struct braid_host *b)
{
	return a->port == b->port && !memcmp(&a->ip, &b->ip, sizeof(a->ip));
}

#define BRAID_MAX_PATHS 64

/* How a packet came. */
struct braid_delivery {
	struct braid_ip from;
	bool marked; /* by ECN, as having met congestion */
	uint64_t waited; /* in this host, between arriving and being read */
};

/* What the transport is told of its link. It measures the rest. */
struct braid_link_traits {
	/* A packet's cost is its length plus this. Windows count costs. */
	uint32_t packet_overhead;
	uint32_t receive_room; /* what all senders together may have on the way to us */
	uint32_t first_window; /* what a flow may send before it has heard anything */
	uint32_t burst; /* what is cheapest sent together, on one path */
	uint32_t
		answer_interval; /* what is worth an acknowledgement, if they are dear; else zero */
	uint32_t paths; /* 1 to BRAID_MAX_PATHS */
	uint64_t round_trip; /* the fabric's longest, with empty queues; zero if unknown */
	uint64_t jitter; /* delay that hosts cause by themselves, and that proves no congestion */
};

struct braid_network {
	struct braid_host local;
	uint32_t max_packet; /* BRAID_MIN_PACKET to BRAID_MAX_PACKET */
	struct braid_link_traits traits;

	/* Whether packets may be sent there at all. */
	bool (*reaches)(struct braid_network *network, const struct braid_host *host);
	/* Room for one packet of max_packet bytes, or NULL while the network is backed up. */
	void *(*buffer)(struct braid_network *network);
	/*
	 * Sends what was written to the last buffer. A buffer need not be sent. The
	 * path, which is below traits.paths, is what switches hash to choose a route.
	 */
	void (*send)(struct braid_network *network, const struct braid_host *to, unsigned int path,
		     size_t length);
};

#endif

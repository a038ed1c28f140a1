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

struct braid_network {
	struct braid_host local;
	uint32_t max_packet; /* BRAID_MIN_PACKET to BRAID_MAX_PACKET */
	uint32_t receive_room; /* bytes of packets that can wait unread before any is dropped */

	/* Whether packets may be sent there at all. */
	bool (*reaches)(struct braid_network *network, const struct braid_host *host);
	/* Room for one packet of max_packet bytes, or NULL while the network is backed up. */
	void *(*buffer)(struct braid_network *network);
	/* Sends what was written to the last buffer. A buffer need not be sent. */
	void (*send)(struct braid_network *network, const struct braid_host *to, size_t length);
};

#endif

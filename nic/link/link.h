/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The link interface: an unreliable datagram service, over which the transport sends its packets.
 * udp_link.h implements it with sockets, and the tests and the simulator have their own.
 */
#ifndef BRAID_NIC_LINK_LINK_H
#define BRAID_NIC_LINK_LINK_H

#include <string.h>

#include "util/inet.h"

/* The most paths that one NIC spreads over all its peers, besides two for each peer. */
#define BRAID_PATH_BUDGET 256

/* What the link knows about a received packet. */
struct braid_rx_meta {
	struct braid_ip from;
	bool ecn_ce; /* the packet was marked Congestion Experienced */
	uint64_t queue_delay; /* how long it waited in this host before being read, in ns */
	/*
	 * If this is set, the bytes are not a peer's packet. They are the start of a packet that we
	 * sent to `to`, as quoted by an ICMP port unreachable, and may be truncated or forged. The
	 * fields above are then zero.
	 */
	bool port_unreachable;
	struct braid_sockaddr to;
};

/*
 * What the link tells the transport about its own host, in bytes. It knows nothing of the network,
 * which the transport measures.
 */
struct braid_link_attr {
	/* Windows charge each packet its length plus this overhead. */
	uint32_t packet_overhead;
	uint32_t rcvbuf; /* how much all senders together may have in flight to us */
	uint32_t initial_cwnd; /* how much a flow may send before its first ACK */
	uint32_t burst; /* how much is cheapest to send at once, on one path */
	uint32_t ack_interval; /* the most data for which one ACK is enough */
	uint32_t paths; /* 1 to BRAID_MAX_PATHS */
};

struct braid_link {
	struct braid_sockaddr local;
	uint32_t max_packet; /* BRAID_MIN_PACKET to BRAID_MAX_PACKET */
	struct braid_link_attr attr;
	/*
	 * The longest that recent packets took to leave this host, in ns, from the time that the
	 * transport was given when it sent them. The link keeps this up to date.
	 */
	uint64_t send_delay;

	/* Returns false if the link can never send to this address, or is not allowed to. */
	bool (*reaches)(struct braid_link *link, const struct braid_sockaddr *addr);
	/* Returns a buffer for one packet of max_packet bytes, or NULL while the link is full. */
	void *(*buffer)(struct braid_link *link);
	/*
	 * Sends the packet in the buffer that buffer() last returned. The caller may also leave a
	 * buffer unsent. The path is below attr.paths, and selects the entropy that ECMP switches
	 * hash. Path 0 uses the listening port as its source, and only its packets can produce a
	 * port_unreachable report.
	 */
	void (*send)(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
		     size_t length);
};

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* State that the transport's send side (flow.h) and receive side (rx_flow.h) share. */
#ifndef BRAID_NIC_TRANSPORT_INTERNAL_H
#define BRAID_NIC_TRANSPORT_INTERNAL_H

#include "util/hash.h"
#include "util/timer.h"
#include "nic/transport/tenant.h"

/* A flow or rx_flow that has been idle for this long frees its large tables. */
#define IDLE_TIME SEC

/* The shortest time after which Linux's connection tracking forgets an idle UDP conversation. */
#define CONNTRACK_TIMEOUT (30 * SEC)

/* The rx_flows among which rwnd.c divides the receive buffer. */
struct senders {
	struct list list;
	uint32_t count;
	uint32_t peak; /* the highest count since all senders were last sent a window update */
};

struct braid_transport {
	struct braid_link *link;
	const struct braid_transport_user *callbacks;
	void *user;
	uint64_t now;
	uint64_t paused; /* the total time for which the host should have run the NIC and did not */
	uint64_t hash_seed;
	uint64_t random; /* the state of seeded_random() */
	struct timers timers;
	struct braid_transport_counters counters;

	struct hash_table flow_table; /* by peer address */
	struct list flows;
	struct list idle; /* the flows that have no messages, longest idle first */
	uint32_t busy_flows; /* how many flows have messages */
	uint32_t aborts; /* unfinished WIRE_ABORT messages */
	struct tenant tenants[BRAID_TENANTS];
	struct list ready; /* the tenants that have a flow scheduled to send */
	bool backed_up; /* the link had no free buffer at the last attempt */
	uint8_t *loopback_buffer; /* holds a packet that this NIC sends to itself */

	struct hash_table rx_flow_table; /* by peer address, which several flows may share */
	struct list rx_flows;
	struct list stale_rx_flows; /* may be evicted, longest silent first; not on rx_flows */
	struct list acks_due; /* the rx_flows that must send an ACK now */
	size_t reassembly_slots; /* allocated by all rx_flows together */
	struct senders senders;

	uint64_t linger_until; /* zero until braid_transport_close() */
};

/* A packet that is being built in a buffer of the link. */
struct tx_packet {
	const struct braid_sockaddr *to;
	struct packet_header header;
	uint8_t *bytes;
	size_t length;
};

/* A received packet whose header has been verified. */
struct rx_packet {
	const struct braid_rx_meta *meta;
	struct packet_header header;
	struct wire_reader body;
	bool trimmed; /* a switch cut off the body */
};

/*
 * Uptime is a clock that stands still while this NIC's process or VM is stopped. Timeouts use it,
 * so that a local pause is not mistaken for a silent peer.
 */
static inline uint64_t transport_uptime(const struct braid_transport *transport)
{
	return transport->now - transport->paused;
}

/* Every public function that is given the time calls this first. */
void transport_set_time(struct braid_transport *transport, uint64_t now);

uint64_t hash_addr(const struct braid_transport *transport, const struct braid_sockaddr *addr);

/*
 * Returns false if the link has no free buffer. The caller need not send a packet that it begins.
 */
bool packet_begin(struct braid_transport *transport, struct tx_packet *packet,
		  const struct braid_sockaddr *to);
/* A packet to this NIC's own address skips the link, and is received before this returns. */
void packet_send(struct braid_transport *transport, struct tx_packet *packet);

#endif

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
	uint64_t host_delay; /* the longest that recent packets waited in this host */
	uint32_t peak; /* the highest count since all senders were last sent a window update */
};

/* How many flows have sprayed, in this epoch and in the one before: see path_budget.c. */
struct path_budget {
	uint64_t epoch;
	uint32_t flows, flows_before;
};

/* The keys that encryption.c has derived. */
struct key_cache {
	struct hash_table table;
	struct list lru; /* least recently used first */
	struct cached_key *spare; /* holds a key until it is known to be worth keeping */
};

struct braid_transport {
	struct braid_link *link;
	const struct braid_cipher *cipher; /* NULL if packets are plaintext */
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
	struct path_budget path_budget;
	struct tenant tenants[BRAID_TENANTS];
	struct list ready; /* the tenants that have a flow scheduled to send */
	bool backed_up; /* the link had no free buffer at the last attempt */
	struct hash_table tx_contexts; /* by flow and definition */
	uint64_t next_pkt_num; /* for all packets but those of data */
	uint8_t *loopback_buffer; /* holds a packet that this NIC sends to itself */

	struct hash_table rx_flow_table; /* by peer address, which several flows may share */
	struct list rx_flows;
	struct list stale_rx_flows; /* may be evicted, longest silent first; not on rx_flows */
	struct list acks_due; /* the rx_flows that must send an ACK now */
	/* These three are the totals of all rx_flows. */
	size_t reassembly_slots;
	size_t rx_contexts;
	size_t buffered_bytes;
	struct senders senders;
	uint64_t reject_at[64]; /* when the next WIRE_PACKET_REJECT may be sent, by a host's hash */

	struct key_cache keys;
	uint64_t token_base;
	uint8_t *decrypted; /* the body and payload of the packet that is being received */

	uint64_t linger_until; /* zero until braid_transport_close() */
};

/* What selects a packet's key and nonce, besides its addresses, flow ID and type. */
struct protection {
	uint64_t pkt_num;
	uint64_t token;
	uint8_t key; /* an index into the cipher's keys */
};

/* A packet that is being built in a buffer of the link. */
struct tx_packet {
	const struct braid_sockaddr *to;
	struct packet_header header;
	struct protection protection;
	unsigned int path;
	uint8_t *bytes;
	uint8_t *body_end;
	size_t payload_length;
	uint32_t payload_crc; /* of a plaintext packet that crosses the link */
	size_t length; /* so far, with room for the CRCs or the tag */
};

/* A received packet whose header has been verified. */
struct rx_packet {
	const struct braid_rx_meta *meta;
	struct braid_sockaddr from;
	struct wire_packet wire;
	struct protection protection; /* if it is encrypted */
	struct wire_data data; /* of a data packet */
	bool unchecked; /* scoreboard_receive() must check the payload's CRC */
	const struct flow *looped_from; /* the sender, if this NIC sent the packet to itself */
};

static inline bool packet_is_encrypted(const struct rx_packet *packet)
{
	return packet->wire.header.flags & WIRE_ENCRYPTED;
}

static inline bool packet_is_trimmed(const struct rx_packet *packet)
{
	return !packet->wire.payload.at;
}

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

/* packet.c */
/* Returns false if the link has no free buffer. The caller need not send a packet that it begins. */
bool packet_begin(struct braid_transport *transport, struct tx_packet *packet,
		  const struct braid_sockaddr *to, enum wire_packet_type type, uint64_t flow);
/* A packet to this NIC's own address skips the link, and is received before this returns. */
void packet_send(struct braid_transport *transport, struct tx_packet *packet);

static inline bool packet_is_looped(const struct braid_transport *transport,
				    const struct tx_packet *packet)
{
	return packet->bytes == transport->loopback_buffer;
}

/* Appends to the packet's body, and returns where the bytes went. */
static inline uint8_t *packet_put(struct tx_packet *packet, const void *bytes, size_t length)
{
	uint8_t *at = packet->body_end;

	packet->body_end = mempcpy(at, bytes, length);
	packet->length += length;
	return at;
}

/* Returns where the payload goes, once the body is complete. */
static inline uint8_t *packet_payload(const struct braid_transport *transport,
				      const struct tx_packet *packet)
{
	return packet->body_end + (transport->cipher ? 0 : WIRE_CRC_SIZE);
}

/* reject.c */
/* Counts a packet that cannot be read for this reason, and answers it if it is a data packet. */
void reject_send(struct braid_transport *transport, const struct rx_packet *rejected,
		 enum transport_status status, uint8_t option);
/* Handles WIRE_PACKET_REJECT. Returns false if it is malformed. */
bool reject_receive(struct braid_transport *transport, struct rx_packet *packet);

#endif

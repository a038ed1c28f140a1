/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Packet encryption, after PSP and QUIC: see Documentation/internals/encryption.md. encryption.c
 * derives keys and applies them, and replay.c makes sure that no packet takes effect twice.
 */
#ifndef BRAID_NIC_TRANSPORT_ENCRYPTION_H
#define BRAID_NIC_TRANSPORT_ENCRYPTION_H

#include "nic/transport/internal.h"

/* A receiver starts an rx_flow only for a token that it issued at most this long ago. */
#define TOKEN_LIFETIME (5 * SEC)

/* On a slow path, a packet can be overtaken by all the others that are outstanding. */
#define REPLAY_WINDOW WIRE_SACK_WINDOW

/* The anti-replay window of RFC 6479. */
struct replay_window {
	uint64_t next; /* one more than the largest packet number seen */
	uint64_t seen[REPLAY_WINDOW / 64]; /* a ring of bits, by packet number */
};

/* What a flow or an rx_flow has in addition, on a NIC that has a key. */
struct security {
	struct replay_window window; /* of the packets from the other end */
	uint64_t token;
	uint8_t key; /* the index of the cipher's key with which this end sends */
	uint64_t first_token; /* an rx_flow: the token that started it */
	/* The others are a flow's. Rejections can be forged, so they must not void a retry. */
	uint8_t rejected_keys; /* how many keys were rejected since the peer last answered */
	uint64_t key_pkt_num; /* of the first packet with this key */
	uint64_t token_pkt_num; /* of the first packet after the latest retry, or zero */
};

/* encryption.c */
/* Returns false if memory is short. */
bool encryption_init(struct braid_transport *transport);
void encryption_destroy(struct braid_transport *transport);
/* Encrypts a packet whose body and payload are in place, and returns its length. */
size_t encryption_seal(struct braid_transport *transport, struct tx_packet *packet);
/*
 * Authenticates and decrypts a packet that wire_verify() found sealed. Returns TRANSPORT_OK,
 * TRANSPORT_WRONG_KEY, or TRANSPORT_INVALID if the packet is not authentic.
 */
enum transport_status encryption_open(struct braid_transport *transport, struct rx_packet *packet,
				      const uint8_t *bytes);

/* replay.c */
/* Returns whether a decrypted data packet may take effect. If so, it has an rx_flow. */
bool replay_check_data(struct braid_transport *transport, const struct rx_packet *packet);
/* Returns whether a decrypted pure ACK for this flow may take effect. */
bool replay_check_ack(struct flow *flow, const struct rx_packet *packet);
/* Handles WIRE_PACKET_RETRY. Returns false if it is malformed. */
bool replay_receive_retry(struct braid_transport *transport, struct rx_packet *packet);

static inline void packet_set_security(struct tx_packet *packet, const struct security *security)
{
	packet->protection.token = security->token;
	packet->protection.key = security->key;
}

#endif

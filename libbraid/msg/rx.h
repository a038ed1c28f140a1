/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Hands each peer's packets, in order, to the handlers named msg_on_*(). */
#ifndef BRAID_LIBBRAID_MSG_RX_H
#define BRAID_LIBBRAID_MSG_RX_H

#include "libbraid/msg/msg.h"

struct msg_peer;

/* A received packet. The body has its full size, but no field has been validated. */
struct msg_rx_packet {
	uint8_t flags;
	bool is_local; /* it came through shared memory */
	const void *body;
	const void *data;
	size_t length; /* of data */
};

enum msg_rx_result {
	MSG_RX_OK,
	MSG_RX_INVALID, /* the packet violates the protocol */
	MSG_RX_NO_MEMORY, /* the packet must be handled again later */
	MSG_RX_EARLY, /* see msg_local_packet_arrived() */
};

/* Returns false if memory is short. The caller must then try the same packet again. */
bool msg_packet_arrived(struct msg_endpoint *endpoint, const struct braid_address *from,
			const void *packet, size_t size);
/*
 * Handles a packet in shared memory. Returns MSG_RX_EARLY, and changes nothing, unless the packet is
 * the next in order. After MSG_RX_INVALID, the caller must fail the peer.
 */
enum msg_rx_result msg_local_packet_arrived(struct msg_peer *peer, const void *packet, size_t size);
void msg_reorder_queue_free(struct msg_peer *peer);

#endif

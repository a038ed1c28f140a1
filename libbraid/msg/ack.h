/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The message protocol's own ACKs, for delivery-complete sends and for fences. */
#ifndef BRAID_LIBBRAID_MSG_ACK_H
#define BRAID_LIBBRAID_MSG_ACK_H

#include "libbraid/msg/rx.h"

struct msg_send;

/* The completion level that all earlier sends to a peer are known to have reached. */
enum msg_level {
	MSG_LEVEL_MATCHED,
	MSG_LEVEL_DELIVERED,
	MSG_LEVEL_SENT,
	MSG_LEVEL_ASKED, /* as SENT, and a fence has asked for an ACK */
};

/* Makes a send wait for an ACK. Its last packet was just posted, and the peer is active. */
void msg_ack_await(struct msg_send *send);
/* Handles MSG_WIRE_ACK_REQ in the flags of a received packet. */
void msg_ack_requested(struct msg_peer *peer, uint8_t flags);
void msg_ack_step(struct msg_peer *peer);
/* Records that the packets below expected_seq have reached this level at the peer. */
void msg_acked(struct msg_peer *peer, uint32_t expected_seq, enum msg_level level);
enum msg_rx_result msg_on_ack(struct msg_peer *peer, const struct msg_rx_packet *packet);
/* Ends the sends that wait for an ACK. */
void msg_unacked_end(struct msg_peer *peer, enum msg_status status);
void msg_acks_fail(struct msg_peer *peer, enum msg_status status);

/* Returns whether earlier sends have reached the level that a fence with these flags needs. */
bool msg_fence_passes(const struct msg_peer *peer, uint32_t flags);
/* Asks the peer for an ACK at that level, unless that has been done. */
bool msg_fence_step(struct msg_peer *peer, uint32_t flags);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The sender's half of a rendezvous. */
#ifndef BRAID_LIBBRAID_MSG_RNDV_SEND_H
#define BRAID_LIBBRAID_MSG_RNDV_SEND_H

#include "libbraid/msg/rx.h"

struct msg_send;

struct msg_rndv_send {
	struct hash_node by_id; /* its hash is the message id */
	struct list reply_entry; /* in active.sends_ready */
	uint64_t cts_end; /* the end of the range that the latest CTS asked for */
	bool canceling; /* reply_entry is listed in order to send CANCEL, not to answer a CTS */
	bool cts_copy; /* the CTS asked for DATA packets */
	bool cts_rdma; /* the CTS asked for a memory window */
	bool exposed; /* a local receiver has been told the address of the buffer */
	bool copying; /* DATA is being sent, and the bytes up to cts_end are readable */
	bool mw_in_rts; /* the RTS carried the key of mw, and no CTS has come since */
	struct msg_memory_window *mw; /* or NULL */
};

/* Sends the RTS. The peer must be active. */
void msg_rndv_send_start(struct msg_send *send, const struct msg_wire_envelope *envelope,
			 uint8_t flags);
/* Returns the unfinished send to this peer with that id, or NULL. */
struct msg_send *msg_rndv_send_find(const struct msg_peer *peer, uint64_t id);
bool msg_rndv_send_step(struct msg_peer *peer);
void msg_abort_step(struct msg_peer *peer);
void msg_rndv_send_end(struct msg_send *send, enum msg_status status);
/* Fails the sends whose ids are at most last_id. */
void msg_rndv_sends_fail(struct msg_peer *peer, uint64_t last_id, enum msg_status status);

enum msg_rx_result msg_on_cts(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_fin(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_canceled(struct msg_peer *peer, const struct msg_rx_packet *packet);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Posts the WQEs that go to a peer, and handles their completions. */
#ifndef BRAID_LIBBRAID_MSG_TX_H
#define BRAID_LIBBRAID_MSG_TX_H

#include "libbraid/msg/rma.h"

struct msg_receive;
struct msg_send;

#define MSG_MAX_WQES BRAID_MAX_OPERATIONS
/* The most WQEs that one step posts: a BIND_MW, and the packet that carries the window's key. */
#define MSG_STEP_WQES 2

/* The longest message that may wait to share a packet. */
#define MSG_SHORT_MESSAGE KIB

/* The state of an outstanding WQE. */
struct msg_wqe {
	struct list entry; /* SEND: in peer.tx.in_flight */
	struct msg_peer *peer; /* NULL while the wr_id is free */
	union {
		struct msg_send *send; /* SEND: the eager send that waits for it, or NULL */
		struct msg_receive *receive; /* READ of a rendezvous; NULL if it resolves */
	};
	struct msg_rma *rma; /* if this is not NULL, the union is unused */
	struct msg_rma_segment segment;
	uint16_t bounce; /* or QP_NO_BOUNCE */
	uint8_t opcode;
	enum msg_status status;
	bool completed; /* SEND: it retires once all earlier packets have */
	bool delivered; /* the peer's goodbye acknowledged it, whatever the CQE will say */
	bool must_drain;
};

/* The sequence of packets to one peer. */
struct msg_peer_tx {
	struct list in_flight; /* packets that are not yet retired, oldest first */
	uint32_t next_seq;
	uint16_t packets; /* in in_flight */
	enum msg_status gap_status; /* of the first packet to fail since the last RESYNC */
	uint8_t failures; /* of the peer since the last success; it saturates */
};

/* How much of the endpoint's shared resources one peer holds. */
struct msg_peer_usage {
	uint16_t wqes;
	uint16_t bounces;
};

/* A packet to transmit. Its payload is length bytes of buffer, from offset. */
struct msg_tx_packet {
	enum msg_packet_type type;
	uint8_t flags;
	bool ack_wanted; /* someone waits for the CQE, so the peer's NIC must not delay its ACK */
	bool must_drain; /* closing waits for the CQE */
	const void *body;
	size_t body_size;
	const struct msg_iov *buffer;
	uint64_t offset;
	size_t length;
	struct msg_send *send; /* is told when the packet retires; may be NULL */
};

/* Returns whether the peer may take a wr_id, and the send ring has space for one step. */
bool msg_can_post_wqe(struct msg_peer *peer);
/* Returns whether the peer may take a bounce buffer. */
bool msg_has_bounce(const struct msg_peer *peer);
/* Returns whether an operation is probably part of a burst, so that its doorbell may be deferred. */
bool msg_is_in_burst(const struct msg_peer *peer, uint64_t length);
/* Reads the start of receive->rndv.rma_iov to an address in receive->rndv.mr. */
void msg_post_read(struct msg_receive *receive, uint64_t to);

/* Asks an unresolved peer's NIC for its address, unless that is under way or has to wait. */
void msg_post_resolve(struct msg_peer *peer);
/* Does nothing if the WQE is not outstanding. */
void msg_wqe_complete(struct msg_wqe *wqe, enum msg_status status);

#endif

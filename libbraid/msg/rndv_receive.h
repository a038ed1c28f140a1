/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The receiver's half of a rendezvous. */
#ifndef BRAID_LIBBRAID_MSG_RNDV_RECEIVE_H
#define BRAID_LIBBRAID_MSG_RNDV_RECEIVE_H

#include "libbraid/msg/rx.h"

struct msg_receive;

enum msg_rndv_state {
	MSG_RNDV_READY, /* it has a read, a CTS or the FIN to post */
	MSG_RNDV_CTS_SENT,
	MSG_RNDV_READING,
};

struct msg_rndv_receive {
	struct list ready_entry; /* in active.receives_ready */
	enum msg_rndv_state state;
	bool cma_failed; /* so the rest is to come in DATA packets */
	uint64_t id;
	uint64_t offset; /* how many bytes have arrived */
	struct msg_rma_iov rma_iov; /* the sender's bytes from offset on, if their key is known */
	uint64_t read_length;
	uint64_t writable_end; /* DATA can be copied without a fault up to here */
	struct mr_ref mr; /* of the read's destination */
};

/* The peer must be active. rma_iov is the one in the RTS, or NULL. */
void msg_rndv_receive_start(struct msg_receive *receive, uint64_t id,
			    const struct msg_rma_iov *rma_iov);
bool msg_rndv_receive_step(struct msg_peer *peer);
void msg_read_completed(struct msg_receive *receive, enum msg_status status);
/* Completes msg_shm_read(). */
void msg_cma_read_completed(struct msg_receive *receive, bool copied);
void msg_rndv_receives_fail(struct msg_peer *peer, enum msg_status status);

enum msg_rx_result msg_on_rkey(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_data(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_abort(struct msg_peer *peer, const struct msg_rx_packet *packet);

/* Only a packet that came through shared memory may name an address in a local peer. */
static inline struct msg_rma_iov msg_rma_iov_from_wire(const struct msg_wire_rma_iov *wire,
						       const struct msg_rx_packet *packet)
{
	return (struct msg_rma_iov){ le64toh(wire->address),
				     wire->key || packet->is_local ? le64toh(wire->length) : 0,
				     le64toh(wire->key) };
}

#endif

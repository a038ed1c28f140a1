/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The path by which packets and RMA reach a peer: the QP, or shared memory on the same host.
 * Everything above this table, such as order, matching and credit, is the same for both.
 */
#ifndef BRAID_LIBBRAID_MSG_PATH_H
#define BRAID_LIBBRAID_MSG_PATH_H

#include "libbraid/msg/peer.h"
#include "libbraid/msg/shm.h"

struct msg_path {
	bool (*can_post)(struct msg_peer *peer);
	size_t (*payload_limit)(const struct msg_peer *peer, size_t body_size, uint64_t wanted);
	bool (*transmit)(struct msg_peer *peer, const struct msg_tx_packet *packet);

	bool has_zcopy; /* an RMA segment may have an MR */
	/* Returns whether there is a buffer now for a segment that has no MR. */
	bool (*can_copy_segment)(const struct msg_rma *rma, const struct msg_rma_segment *segment);
	void (*post_segment)(struct msg_rma *rma, const struct msg_rma_segment *segment,
			     const struct msg_rma_iov *target);
};

extern const struct msg_path msg_qp_path, msg_shm_path;

static inline const struct msg_path *msg_packet_path(const struct msg_peer *peer)
{
	return peer->uses_shm ? &msg_shm_path : &msg_qp_path;
}

static inline const struct msg_path *msg_rma_path(const struct msg_peer *peer)
{
	return peer->uses_shm && peer->shm->features & SHM_FEATURE_RMA ? &msg_shm_path :
									 &msg_qp_path;
}

/* Returns whether one step of the scheduler can be posted. The functions below need that. */
static inline bool msg_can_post(struct msg_peer *peer)
{
	if (unlikely(!peer->path_chosen) && !address_is_resolved(&peer->address)) {
		msg_post_resolve(peer);
		return false;
	}
	return (likely(peer->path_chosen) || msg_shm_choose_path(peer)) &&
	       msg_packet_path(peer)->can_post(peer);
}

/* Returns how many of the wanted bytes a packet can carry now. If none, wait for a completion. */
static inline size_t msg_payload_limit(const struct msg_peer *peer, size_t body_size,
				       uint64_t wanted)
{
	return msg_packet_path(peer)->payload_limit(peer, body_size, wanted);
}

/*
 * The payload must be within msg_payload_limit(). Returns true if packet->send will be told when
 * the packet retires, and false if there is nothing to wait for.
 */
static inline bool msg_transmit(struct msg_peer *peer, const struct msg_tx_packet *packet)
{
	return msg_packet_path(peer)->transmit(peer, packet);
}

/* Writes the header of the next packet to the peer. */
static inline void msg_write_header(struct msg_peer *peer, uint8_t type, uint8_t flags,
				    struct msg_header *header)
{
	if (unlikely(peer->sched.empty_packet_due))
		peer->sched.empty_packet_due = false;
	*header = (struct msg_header){
		.type = type,
		.flags = flags,
		.una_offset = htole16(peer->tx.packets),
		.seq = htole32(peer->tx.next_seq++),
		.credit_used = htole32(peer->credit.tx_used),
		.credit_returned = htole32(msg_credit_return(&peer->credit)),
	};
}

/* Numbers the packet, and writes it to a path's buffer. */
static inline void msg_write_packet(struct msg_peer *peer, const struct msg_tx_packet *packet,
				    void *to)
{
	struct msg_header *header = to;

	msg_write_header(peer, packet->type, packet->flags, header);
	if (packet->body)
		memcpy(header + 1, packet->body, packet->body_size);
	msg_iov_read(packet->buffer, packet->offset, (void *)(header + 1) + packet->body_size,
		     packet->length);
}

#endif

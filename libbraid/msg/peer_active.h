/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The state of a peer that is needed only while a message waits for a packet: in a rendezvous, for
 * an ACK, or for reordering or reassembly. Few peers are active at once, so it is allocated on
 * demand.
 */
#ifndef BRAID_LIBBRAID_MSG_PEER_ACTIVE_H
#define BRAID_LIBBRAID_MSG_PEER_ACTIVE_H

#include "libbraid/msg/peer.h"

struct msg_unexp;

/* The eager message whose fragments are arriving. Both pointers are NULL if there is none. */
struct msg_assembly {
	struct msg_receive *receive; /* if the message is matched */
	struct msg_unexp *unexp; /* if it is not */
	uint32_t offset;
	uint32_t length;
};

struct msg_peer_active {
	uint64_t resync_id; /* peer.last_id at the latest failure, or at activation if later */
	/* rndv_send.c */
	struct list rndv_sends; /* in order of id */
	struct list sends_ready; /* those of them that must answer a CTS, or send CANCEL */
	struct list aborts; /* ABORT packets to send */
	uint32_t abort_count;

	/* ack.c */
	uint32_t fence_seq; /* at MSG_LEVEL_ASKED: the lowest ACK that answers the fence */
	struct list unacked; /* eager sends that wait for an ACK, oldest first */

	/* rx.c */
	struct list reorder_queue; /* packets that arrived out of order, by sequence number */

	/* unexpected.c */
	struct msg_assembly assembly;
	uint32_t unmatched; /* RTS packets */

	/* rndv_receive.c */
	uint32_t rndv_receive_count;
	struct list rndv_receives; /* in progress: at most MSG_MAX_RNDV_RECEIVES */
	struct list receives_ready; /* those of them that have something to post */
	struct list receives_waiting; /* matched, but beyond that limit */

	/* prefetch.c */
	struct list prefetchable; /* unmatched RTS packets, oldest first */
	uint32_t prefetched; /* bytes of memory */

	/* cancel.c */
	struct list canceled; /* dropped RTS packets, for which CANCELED is still to be sent */
};

/* Makes sure that peer->active exists. Returns false if memory is short. */
bool msg_peer_activate(struct msg_peer *peer);
/*
 * Frees peer->active if it is empty. Handlers of packets and completions do not call this, because
 * their callers may still use it; they schedule the peer instead.
 */
void msg_peer_trim(struct msg_peer *peer);

static inline bool msg_assembling(const struct msg_peer *peer)
{
	return peer->active && (peer->active->assembly.receive || peer->active->assembly.unexp);
}

/* Returns whether no unexpected message from the peer is held here. */
static inline bool msg_all_matched(const struct msg_peer *peer)
{
	return !peer->credit.rx_held && !(peer->active && peer->active->unmatched);
}

#endif

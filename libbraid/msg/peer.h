/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The state that an endpoint keeps for another endpoint, from first use until that one is gone and
 * nothing refers to it. There is no handshake. What only a busy peer needs is in peer_active.h.
 */
#ifndef BRAID_LIBBRAID_MSG_PEER_H
#define BRAID_LIBBRAID_MSG_PEER_H

#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/scheduler.h"

struct msg_peer_active;
struct msg_shm_peer;

struct msg_peer {
	struct hash_node by_address;
	struct braid_address address;
	struct msg_endpoint *endpoint;
	struct list entry;
	struct list keepalive_entry; /* in endpoint.keepalives.peers */
	struct msg_peer_active *active; /* or NULL */
	struct msg_shm_peer *shm; /* NULL unless there is a channel to or from the peer */

	struct msg_peer_tx tx;
	struct msg_peer_usage usage;
	struct msg_credit credit;
	struct msg_peer_sched sched;

	/* The oldest of the posted receives that name this peer, which form a ring, or NULL. */
	struct list *directed;
	uint64_t last_id; /* in the peer's latest RTS */
	uint32_t expected_seq; /* of the next packet from the peer */
	uint16_t keepalives; /* completed since a reply became outstanding */

	bool failed : 1; /* nothing is posted until all WQEs have completed and RESYNC is sent */
	bool answered : 1; /* it has answered before; the NIC forgets that in a long pause */
	bool knows_us : 1; /* a packet or a hello has passed, so it would say goodbye */
	bool hello_sent : 1;
	bool closing : 1; /* it accepts no more operations */
	bool closed : 1; /* it closed normally; closing and gone are then set too */
	bool gone : 1; /* it has closed or died */
	bool superseded : 1; /* its unresolved address now names another peer */
	bool not_in_av : 1; /* a keep-alive is to find out whether it is gone, and can be freed */
	bool has_keepalive : 1; /* the NIC holds one for it */
	bool path_chosen : 1; /* there is no prospect of changing to shared memory */
	bool uses_shm : 1; /* packets go through shared memory */
};

/* An unresolved address finds the peer that it has been resolved to. */
struct msg_peer *msg_peer_find(const struct msg_endpoint *endpoint,
			       const struct braid_address *address);
/* Finds or creates the peer. Fails with -ENOMEM, or with -ENOSPC beyond MSG_MAX_PEERS. */
int msg_peer_get(struct msg_endpoint *endpoint, const struct braid_address *address,
		 struct msg_peer **found);
/*
 * As msg_peer_get(), for an address that the application gave. If that is unresolved and its peer is
 * gone, it may have a successor, so this makes a new peer.
 */
int msg_peer_get_latest(struct msg_endpoint *endpoint, const struct braid_address *address,
			struct msg_peer **found);
/* Returns a former holder of the receive's unresolved address that left a message for it, or NULL. */
struct msg_peer *msg_peer_find_predecessor(struct msg_endpoint *endpoint,
					   const struct msg_op_args *receive);
/* Gives an unresolved peer its address. It fails if that is of a peer that is known to be gone. */
enum msg_status msg_peer_resolve(struct msg_peer *peer, const struct braid_address *address);
/* No operation or unexpected message may refer to the peer. */
void msg_peer_free(struct msg_peer *peer);
/* Frees the peer if it is unused and not in the AV, and no more packets can come from it. */
void msg_peer_reap(struct msg_peer *peer);

/* Updates the peer's liveness from the status of a CQE. Returns the status to report. */
enum msg_status msg_peer_note_status(struct msg_peer *peer, enum msg_status status);
/*
 * Fails every operation that depends on the peer; those with outstanding WQEs end as the WQEs
 * complete. The peer may only be cut off for a while, so it is sent RESYNC, and later operations
 * try it again.
 */
void msg_peer_fail(struct msg_peer *peer, enum msg_status status);
/* Fails the sends, RMA operations and matched receives, but does not mark the peer as failed. */
void msg_transfers_fail(struct msg_peer *peer, enum msg_status status);
/* Records that the peer has closed its endpoint normally. */
void msg_peer_closed(struct msg_peer *peer);

/* Returns what the endpoint's AV knows of the process at an address, or NULL. */
const struct braid_process *msg_find_process(const struct msg_endpoint *endpoint,
					     const struct braid_address *address);
/* These name a peer for a message. The macros' text lasts until the block ends. */
const char *msg_format_address(const struct msg_endpoint *endpoint,
			       const struct braid_address *address, char text[BRAID_PEER_TEXT]);
#define msg_address_text(endpoint, address) \
	msg_format_address(endpoint, address, (char[BRAID_PEER_TEXT]){ 0 })
#define msg_peer_text(peer) msg_address_text((peer)->endpoint, &(peer)->address)

/* Makes the scheduler visit the peer in the next round of progress. */
static inline void msg_peer_schedule(struct msg_peer *peer)
{
	if (list_empty(&peer->sched.entry))
		list_append(&peer->endpoint->scheduled, &peer->sched.entry);
}

/* Call this when something stops referring to the peer. The scheduler frees peers that are gone. */
static inline void msg_peer_put(struct msg_peer *peer)
{
	if (unlikely(peer->gone))
		msg_peer_schedule(peer);
}

/* Returns whether either end may have state about the other. */
static inline bool msg_has_contact(const struct msg_peer *peer)
{
	return peer->knows_us || peer->hello_sent || peer->tx.next_seq != MSG_INITIAL_SEQ;
}

/* A peer that never knew us would not have said goodbye, so it may have closed normally. */
static inline bool msg_may_have_closed(const struct msg_peer *peer)
{
	return peer->closed || (peer->gone && !peer->knows_us);
}

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Creates and finds peers, tracks whether they are alive, fails them, and frees those that are
 * gone.
 */
#include "libbraid/msg/peer.h"

#include <errno.h>

#include "libbraid/msg/ack.h"
#include "libbraid/msg/cancel.h"
#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/rndv_send.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/shm.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"

/* After this many failures in a row, RESYNC waits for other traffic to or from the peer. */
#define MAX_UNPROMPTED_RESYNCS 3
/* This is more than one, so that dead peers are found faster than new ones come. */
#define CHECKS_PER_NEW_PEER 2

const struct braid_process *msg_find_process(const struct msg_endpoint *endpoint,
					     const struct braid_address *address)
{
	const struct msg_bindings *bindings = &endpoint->bindings;

	if (bindings->find_process)
		return bindings->find_process(bindings->av, address);
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->awaited); i++) {
		if (same_address(&endpoint->awaited[i].address, address))
			return &endpoint->awaited[i].process;
	}
	return NULL;
}

const char *msg_format_address(const struct msg_endpoint *endpoint,
			       const struct braid_address *address, char text[BRAID_PEER_TEXT])
{
	struct braid_sockaddr nic = address_sockaddr(address);

	return braid_format_peer(&nic, msg_find_process(endpoint, address), text);
}

const char *msg_worker_format_peer(const struct msg_worker *worker,
				   const struct braid_address *address, char text[BRAID_PEER_TEXT])
{
	struct braid_sockaddr nic = address_sockaddr(address);

	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		const struct braid_process *process = msg_find_process(endpoint, address);

		if (process)
			return braid_format_peer(&nic, process, text);
	}
	return braid_format_nic_of(address, text);
}

static void peer_init(struct msg_peer *peer)
{
	peer->tx.next_seq = MSG_INITIAL_SEQ;
	peer->expected_seq = MSG_INITIAL_SEQ;
	list_init(&peer->sched.entry);
	list_init(&peer->keepalive_entry);
	list_init(&peer->tx.in_flight);
	list_init(&peer->sched.backlog);
}

/* A peer keeps its hash when it is resolved. */
static uint64_t hash_of(const struct msg_endpoint *endpoint, const struct braid_address *address)
{
	struct braid_address unresolved = unresolved_address(address);

	return address_hash(&unresolved, endpoint->seed);
}

static bool has_address(const struct msg_peer *peer, const struct braid_address *address)
{
	struct braid_address own = address_is_resolved(address) ?
					   peer->address :
					   unresolved_address(&peer->address);

	return same_address(&own, address) && (address_is_resolved(address) || !peer->superseded);
}

struct msg_peer *msg_peer_find(const struct msg_endpoint *endpoint,
			       const struct braid_address *address)
{
	uint64_t hash = hash_of(endpoint, address);

	hash_for_each_match(node, &endpoint->peers_by_address, hash) {
		struct msg_peer *peer = container_of(node, struct msg_peer, by_address);

		if (has_address(peer, address))
			return peer;
	}
	return NULL;
}

static bool is_in_av(const struct msg_peer *peer)
{
	const struct msg_bindings *bindings = &peer->endpoint->bindings;

	return !peer->superseded &&
	       (!bindings->find_source ||
		bindings->find_source(bindings->av, &peer->address) != MSG_NO_SOURCE);
}

/*
 * A living peer continues its packet sequence, so its state must stay until it is gone. For a peer
 * that is not in the AV, a keep-alive finds that out.
 */
static void check_if_not_in_av(struct msg_peer *peer)
{
	if (peer->gone || is_in_av(peer))
		return;
	peer->not_in_av = true;
	msg_keepalive_request(peer);
}

/*
 * No operation notices when a peer that is not in the AV dies, so such peers are checked in turn.
 */
static void check_oldest(struct msg_endpoint *endpoint)
{
	for (int i = 0; i < CHECKS_PER_NEW_PEER && !list_empty(&endpoint->peers); i++) {
		struct msg_peer *peer = container_of(endpoint->peers.next, struct msg_peer, entry);

		list_move_to_end(&endpoint->peers, &peer->entry);
		check_if_not_in_av(peer);
	}
}

enum msg_status msg_peer_resolve(struct msg_peer *peer, const struct braid_address *address)
{
	struct msg_peer *known = msg_peer_find(peer->endpoint, address);

	/* A late packet from a predecessor had superseded the peer that the NIC names. */
	if (known && !known->gone) {
		known->superseded = false;
		peer->superseded = true;
		peer->endpoint->last_peer = NULL;
	}
	if (known)
		return MSG_STATUS_REMOTE_GONE;
	peer->address = *address;
	peer->gone = false;
	if (peer->directed)
		msg_keepalive_request(peer);
	return MSG_STATUS_OK;
}

/* Once the peer is gone, no message can come for the receives that name it, even if it closed. */
static void supersede(struct msg_peer *peer)
{
	peer->superseded = true;
	check_if_not_in_av(peer);
	if (peer->gone)
		msg_directed_fail(peer,
				  peer->closed ? MSG_STATUS_REMOTE_CLOSED : MSG_STATUS_REMOTE_GONE);
	msg_peer_put(peer);
}

/*
 * Handles the first packet from an address. Returns the unresolved peer that it resolves, if any. An
 * unresolved address names one QP at a time, so it no longer names an earlier one.
 */
static struct msg_peer *resolve_by_arrival(struct msg_endpoint *endpoint,
					   const struct braid_address *address)
{
	struct braid_address unresolved = unresolved_address(address);
	struct msg_peer *peer = msg_peer_find(endpoint, &unresolved);

	if (peer && !address_is_resolved(&peer->address)) {
		msg_peer_resolve(peer, address);
		return peer;
	}
	if (peer)
		supersede(peer);
	return NULL;
}

static never_inline int find_or_create(struct msg_endpoint *endpoint,
				       const struct braid_address *address, struct msg_peer **found)
{
	struct msg_peer *peer;

	*found = msg_peer_find(endpoint, address) ?: resolve_by_arrival(endpoint, address);
	if (likely(*found))
		return 0;
	check_oldest(endpoint);
	if (endpoint->peers_by_address.count == MSG_MAX_PEERS)
		return -ENOSPC;
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return -ENOMEM;
	peer->address = *address;
	peer->endpoint = endpoint;
	peer_init(peer);
	hash_insert(&endpoint->peers_by_address, &peer->by_address, hash_of(endpoint, address));
	list_append(&endpoint->peers, &peer->entry);
	*found = peer;
	return 0;
}

int msg_peer_get(struct msg_endpoint *endpoint, const struct braid_address *address,
		 struct msg_peer **found)
{
	int err = 0;

	if (!endpoint->last_peer || !same_address(&endpoint->last_peer->address, address))
		err = find_or_create(endpoint, address, &endpoint->last_peer);
	*found = endpoint->last_peer;
	return err;
}

int msg_peer_get_latest(struct msg_endpoint *endpoint, const struct braid_address *address,
			struct msg_peer **found)
{
	int err = msg_peer_get(endpoint, address, found);

	if (unlikely(err) || likely(!(*found)->gone) || address_is_resolved(address) ||
	    !address_is_resolved(&(*found)->address))
		return err;
	supersede(*found);
	return msg_peer_get(endpoint, address, found);
}

struct msg_peer *msg_peer_find_predecessor(struct msg_endpoint *endpoint,
					   const struct msg_op_args *receive)
{
	struct matcher *matcher = &endpoint->matchers[!!(receive->flags & MSG_OP_TAGGED)];
	uint64_t hash = hash_of(endpoint, receive->peer);

	hash_for_each_match(node, &endpoint->peers_by_address, hash) {
		struct msg_peer *peer = container_of(node, struct msg_peer, by_address);
		const struct braid_address own = unresolved_address(&peer->address);

		if ((peer->gone || peer->superseded) && same_address(&own, receive->peer) &&
		    matcher_find_message(matcher, &(struct match_pattern){ peer, receive->tag,
									   receive->ignore }))
			return peer;
	}
	return NULL;
}

void msg_peer_free(struct msg_peer *peer)
{
	peer->endpoint->last_peer = NULL;
	hash_remove(&peer->endpoint->peers_by_address, &peer->by_address);
	list_remove(&peer->entry);
	list_remove(&peer->sched.entry);
	list_remove(&peer->keepalive_entry);
	msg_reorder_queue_free(peer);
	msg_peer_trim(peer);
	free(peer);
}

static bool in_use(const struct msg_peer *peer)
{
	return peer->usage.wqes || peer->has_keepalive || peer->sched.unfinished || peer->active ||
	       peer->credit.rx_held || peer->sched.ack_due || peer->directed || peer->shm;
}

void msg_peer_reap(struct msg_peer *peer)
{
	if ((!peer->gone && msg_has_contact(peer)) || is_in_av(peer))
		return;
	msg_reorder_queue_free(peer);
	msg_peer_trim(peer);
	if (in_use(peer))
		return;
	braid_log(BRAID_LOG_DEBUG, "freed the state of peer %s", msg_peer_text(peer));
	msg_peer_free(peer);
}

void msg_worker_address_removed(struct msg_worker *worker, const void *av,
				const struct braid_address *address)
{
	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		struct msg_peer *peer = endpoint->bindings.av == av ?
						msg_peer_find(endpoint, address) :
						NULL;

		if (peer) {
			check_if_not_in_av(peer);
			msg_peer_reap(peer);
		}
	}
}

static bool is_peer_lost(enum msg_status status)
{
	switch (status) {
	case MSG_STATUS_UNREACHABLE:
	case MSG_STATUS_WRONG_VERSION:
	case MSG_STATUS_NEVER_ANSWERED:
	case MSG_STATUS_STOPPED_ANSWERING:
	case MSG_STATUS_REMOTE_GONE:
	case MSG_STATUS_REMOTE_JOB:
	case MSG_STATUS_UNSUPPORTED:
	case MSG_STATUS_KEY_REQUIRED:
	case MSG_STATUS_REMOTE_NO_KEY:
	case MSG_STATUS_WRONG_KEY:
		return true;
	default:
		return false;
	}
}

void msg_transfers_fail(struct msg_peer *peer, enum msg_status status)
{
	peer->sched.empty_packet_due = false;
	peer->sched.closing_due = false;
	/* RESYNC will return all credit, so credit alone must not cause one to be sent. */
	msg_credit_return(&peer->credit);

	msg_acks_fail(peer, status);
	msg_rndv_sends_fail(peer, UINT64_MAX, status);
	msg_backlog_fail(peer, status);
	msg_assembly_fail(peer, status);
	msg_rndv_receives_fail(peer, status);
	msg_canceled_free(peer);
}

/* A closing endpoint has no CQ left, so a loss can only be reported as a warning. */
static void warn_of_loss(const struct msg_peer *peer, enum msg_status status)
{
	braid_warn("an endpoint closed with messages or replies to %s undelivered: %s",
		   msg_peer_text(peer), msg_status_text(status));
}

static void warn_of_waiting_receives(const struct msg_peer *peer)
{
	braid_warn("%s ended before this endpoint reached it; receives from it stay posted",
		   msg_peer_text(peer));
}

void msg_peer_fail(struct msg_peer *peer, enum msg_status status)
{
	const struct msg_endpoint *endpoint = peer->endpoint;

	if (endpoint->state == MSG_DRAINING && endpoint->drain_count && !peer->gone &&
	    !peer->tx.failures && is_peer_lost(status))
		warn_of_loss(peer, status);
	if (!endpoint->stopped)
		braid_log(peer->tx.failures ? BRAID_LOG_DEBUG : BRAID_LOG_INFO,
			  "ending all transfers with %s: %s", msg_peer_text(peer),
			  msg_status_text(status));
	/* Nothing has been sent to an unresolved peer, so it needs no RESYNC. */
	peer->failed = address_is_resolved(&peer->address);
	if (peer->active)
		peer->active->resync_id = peer->last_id;
	peer->tx.failures += peer->tx.failures <= MAX_UNPROMPTED_RESYNCS;
	peer->sched.resync_due = peer->failed && peer->tx.failures <= MAX_UNPROMPTED_RESYNCS &&
				 !peer->gone;

	msg_shm_peer_failed(peer, status);
	msg_transfers_fail(peer, status);
	if ((is_peer_lost(status) && !msg_may_have_closed(peer)) ||
	    (peer->gone && endpoint->bindings.is_connected))
		msg_directed_fail(peer, status);
	else if (peer->directed && peer->gone && !peer->closed)
		warn_of_waiting_receives(peer);
	msg_peer_schedule(peer);
}

void msg_peer_closed(struct msg_peer *peer)
{
	peer->closing = true;
	peer->closed = true;
	peer->gone = true;
	msg_peer_fail(peer, MSG_STATUS_REMOTE_CLOSED);
}

enum msg_status msg_peer_note_status(struct msg_peer *peer, enum msg_status status)
{
	if (likely(!status)) {
		peer->answered = true;
		peer->gone = peer->closed;
		return status;
	}
	if (status == MSG_STATUS_REMOTE_GONE)
		peer->gone = true;
	else if (status == MSG_STATUS_REMOTE_CLOSED && !peer->closed)
		msg_peer_closed(peer);

	if (peer->closed && is_peer_lost(status))
		return MSG_STATUS_REMOTE_CLOSED;
	if (status == MSG_STATUS_NEVER_ANSWERED && (peer->answered || peer->knows_us))
		return MSG_STATUS_STOPPED_ANSWERING;
	return status;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Keep-alives. While an operation waits for a packet from a peer, the NIC holds one keep-alive WQE
 * for that peer, and another is posted as each completes. This layer therefore needs no timer to
 * detect a dead peer.
 */
#include "libbraid/msg/keepalive.h"

#include <errno.h>

#include "libbraid/msg/ack.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/shm.h"
#include "util/log.h"

void msg_keepalive_request(struct msg_peer *peer)
{
	if (unlikely(peer->closed))
		msg_peer_schedule(peer);
	else if (!peer->has_keepalive && list_empty(&peer->keepalive_entry) &&
		 likely(peer->endpoint->state <= MSG_DRAINING))
		list_append(&peer->endpoint->keepalives.peers, &peer->keepalive_entry);
}

static bool reply_outstanding(const struct msg_peer *peer)
{
	const struct msg_peer_active *active = peer->active;

	if (active && (!list_empty(&active->rndv_sends) || !list_empty(&active->unacked) ||
		       active->rndv_receive_count))
		return true;
	return msg_assembling(peer) || peer->sched.level == MSG_LEVEL_ASKED ||
	       msg_shm_is_awaited(peer);
}

static bool has_waiting_ops(const struct msg_peer *peer)
{
	return reply_outstanding(peer) ||
	       (peer->directed &&
		(!msg_may_have_closed(peer) || peer->endpoint->bindings.is_connected));
}

/*
 * A peer says goodbye only to endpoints that it knows, so the first keep-alive for a directed
 * receive is a hello. That is an empty write with immediate data, which needs no receive buffer.
 */
static void post_keepalive(struct msg_peer *peer)
{
	struct qp_ring *qp = &peer->endpoint->client.ring;
	struct braid_sqe *sqe;

	if (peer->directed && !peer->knows_us) {
		sqe = qp_ring_prepare(qp, BRAID_OP_WRITE_IMMEDIATE, &peer->address,
				      MSG_WR_ID_HELLO);
		sqe->argument[1] = htole64(MSG_IMM_HELLO);
		peer->hello_sent = true;
	} else {
		sqe = qp_ring_prepare(qp, BRAID_OP_KEEPALIVE, &peer->address, MSG_WR_ID_KEEPALIVE);
	}
	qp_ring_post(qp, sqe, BRAID_SQE_UNCOUNTED);
}

bool msg_hello_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	struct msg_peer *peer;
	int err = msg_peer_get(endpoint, &cqe->peer, &peer);

	if (!err)
		peer->knows_us = true;
	return err != -ENOMEM;
}

never_inline void msg_post_keepalives(struct msg_endpoint *endpoint)
{
	struct qp_ring *qp = &endpoint->client.ring;

	list_for_each(struct msg_peer, peer, &endpoint->keepalives.peers, keepalive_entry) {
		if (endpoint->keepalives.outstanding == BRAID_MAX_KEEPALIVES ||
		    !qp_ring_has_space(qp))
			return;
		if (unlikely(!address_is_resolved(&peer->address)) && !peer->usage.wqes &&
		    !msg_can_post_wqe(peer))
			continue;
		list_remove(&peer->keepalive_entry);
		if (!has_waiting_ops(peer) && !peer->not_in_av)
			continue;
		peer->not_in_av = false;
		if (unlikely(!address_is_resolved(&peer->address))) {
			msg_post_resolve(peer);
			continue;
		}
		peer->has_keepalive = true;
		endpoint->keepalives.outstanding++;
		post_keepalive(peer);
	}
}

/*
 * The peer's NIC answers keep-alives even after its message layer has failed this endpoint and
 * stopped sending RESYNC. A real packet makes it send RESYNC again. Such a packet also takes a
 * receive buffer from a peer that is merely busy, so one goes only with the 1st, 2nd, 4th, 8th and
 * so on keep-alive.
 */
static void prompt_resync(struct msg_peer *peer)
{
	peer->keepalives = reply_outstanding(peer) ? peer->keepalives + 1 : 0;
	if (__builtin_popcount(peer->keepalives) == 1) {
		peer->sched.empty_packet_due = true;
		msg_peer_schedule(peer);
	}
}

void msg_keepalive_completed(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	struct msg_peer *peer = msg_peer_find(endpoint, &cqe->peer);
	enum msg_status status;

	if (!peer || !peer->has_keepalive)
		return;
	endpoint->keepalives.outstanding--;
	peer->has_keepalive = false;
	peer->knows_us |= le32toh(cqe->wr_id) == MSG_WR_ID_HELLO && !cqe->status;
	status = msg_peer_note_status(peer, msg_status_from_nic(cqe->status));
	if (!status)
		prompt_resync(peer);
	else if (has_waiting_ops(peer))
		msg_peer_fail(peer, status);

	if (has_waiting_ops(peer) || (peer->not_in_av && !status))
		msg_keepalive_request(peer);
	else
		msg_peer_reap(peer);
}

void msg_warn_of_silence(const struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	const struct msg_peer *peer = msg_peer_find(endpoint, &cqe->peer);

	/* A keep-alive can outlast the operation that it was posted for. */
	if (peer && peer->has_keepalive && !peer->usage.wqes && !has_waiting_ops(peer))
		return;
	braid_warn("%s has not answered for %d s: its process may be stopped, a link down, or its "
		   "UDP port behind a firewall; still waiting, for up to %u s (FI_BRAID_TIMEOUT)",
		   msg_address_text(endpoint, &cqe->peer), BRAID_SILENCE_WARNING_MS / 1000,
		   endpoint->timeout_ms / 1000);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides what is posted to a peer next. Replies go ahead of new messages, so that unmatched sends
 * cannot starve them.
 */
#include "libbraid/msg/scheduler.h"

#include <errno.h>

#include "libbraid/msg/ack.h"
#include "libbraid/msg/cancel.h"
#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/prefetch.h"
#include "libbraid/msg/rma.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/rndv_send.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"

static bool reply_due(const struct msg_peer *peer)
{
	const struct msg_peer_active *active = peer->active;

	return active && (active->abort_count || !list_empty(&active->receives_ready) ||
			  !list_empty(&active->sends_ready) || !list_empty(&active->canceled));
}

static bool ack_due(const struct msg_peer *peer)
{
	return peer->sched.ack_due ||
	       (unlikely(peer->sched.match_ack_due) && msg_all_matched(peer));
}

static bool has_work(const struct msg_peer *peer)
{
	return peer->sched.backlog_count || reply_due(peer) || ack_due(peer) ||
	       peer->sched.closing_due || peer->sched.resync_due || peer->sched.empty_packet_due ||
	       msg_credit_due(&peer->credit);
}

/*
 * RESYNC waits until no WQE is outstanding, so that the oldest unretired sequence number in its
 * header is above that of every failed packet.
 */
static bool resync_step(struct msg_peer *peer)
{
	/* A peer that is not active has sent no RTS since the failure. */
	uint64_t id = peer->active ? peer->active->resync_id : peer->last_id;
	const struct msg_wire_resync body = { htole64(id), { htole64(peer->expected_seq) } };
	const struct msg_tx_packet packet = { .type = MSG_PKT_RESYNC,
					      .body = &body,
					      .body_size = sizeof(body) };

	if (peer->usage.wqes)
		return false;
	braid_log(BRAID_LOG_DEBUG, "sending RESYNC to %s", msg_peer_text(peer));
	peer->failed = false;
	peer->sched.resync_due = false;
	peer->tx.gap_status = MSG_STATUS_OK;
	msg_transmit(peer, &packet);
	return true;
}

static bool reply_step(struct msg_peer *peer)
{
	if (peer->active->abort_count)
		msg_abort_step(peer);
	else if (!list_empty(&peer->active->receives_ready))
		return msg_rndv_receive_step(peer);
	else if (!list_empty(&peer->active->canceled))
		msg_canceled_step(peer);
	else
		return msg_rndv_send_step(peer);
	return true;
}

static bool backlog_step(struct msg_peer *peer)
{
	struct msg_completion *first = container_of(peer->sched.backlog.next, struct msg_completion,
						    entry);

	if (unlikely(first->fenced)) {
		uint32_t flags = first->one_sided ?
					 container_of(first, struct msg_rma, done)->flags :
					 container_of(first, struct msg_send, done)->flags;

		/* A fence waits until everything that has left the backlog has ended. */
		if (peer->sched.unfinished != peer->sched.backlog_count)
			return false;
		if (!msg_fence_passes(peer, flags))
			return msg_fence_step(peer, flags);
		first->fenced = false;
	}
	if (first->one_sided)
		return msg_rma_step(container_of(first, struct msg_rma, done));
	return msg_send_step(peer);
}

/* A due ACK or FIN goes before CLOSING, which makes the peer fail whatever still waits for one. */
static bool step(struct msg_peer *peer)
{
	if (unlikely(peer->failed))
		return resync_step(peer);

	if (ack_due(peer)) {
		msg_ack_step(peer);
	} else if (reply_due(peer)) {
		return reply_step(peer);
	} else if (unlikely(peer->sched.closing_due)) {
		peer->sched.closing_due = false;
		msg_transmit(peer, &(struct msg_tx_packet){ .type = MSG_PKT_CLOSING });
	} else if (peer->sched.backlog_count && backlog_step(peer)) {
		return true;
	} else if (peer->sched.empty_packet_due || msg_credit_due(&peer->credit)) {
		msg_transmit(peer, &(struct msg_tx_packet){ .type = MSG_PKT_CREDIT });
	} else {
		return false;
	}
	return true;
}

/* A closing peer accepts no more operations, and waits until its own messages are fetched. */
static void follow_closing(struct msg_peer *peer)
{
	if (peer->closed) {
		msg_transfers_fail(peer, MSG_STATUS_REMOTE_CLOSED);
		peer->sched.resync_due = false;
		return;
	}
	msg_backlog_fail(peer, MSG_STATUS_REMOTE_CLOSED);
	if (peer->active && !peer->failed)
		msg_prefetch_more(peer);
}

/* Posts as much as it can. Returns false if something has to wait. */
static bool post_all(struct msg_peer *peer)
{
	for (;;) {
		if (unlikely(peer->closing))
			follow_closing(peer);
		if (!has_work(peer))
			break;
		if (!msg_can_post(peer) || !step(peer)) {
			if (peer->endpoint->drain_count)
				msg_need_progress(peer->endpoint->worker);
			return false;
		}
	}
	list_remove(&peer->sched.entry);
	msg_peer_trim(peer);
	return true;
}

void msg_peer_progress_tx(struct msg_peer *peer)
{
	if (post_all(peer))
		msg_peer_put(peer);
	else
		msg_peer_schedule(peer);
}

void msg_endpoint_progress_tx(struct msg_endpoint *endpoint)
{
	struct list *scheduled = &endpoint->scheduled;

	list_for_each(struct msg_peer, peer, scheduled, sched.entry) {
		if (post_all(peer) && unlikely(peer->gone))
			msg_peer_reap(peer);
	}
	/* Rotate the peers that are still waiting, so that none is always served last. */
	if (!list_empty(scheduled))
		list_move_to_end(scheduled, scheduled->next);
}

int msg_peer_for_op(struct msg_endpoint *endpoint, const struct msg_op_args *args,
		    struct msg_peer **peer)
{
	int err;

	if (unlikely(endpoint->refusing))
		return -ENODEV;
	err = msg_peer_get_latest(endpoint, args->peer, peer);
	if (unlikely(err))
		return err;
	return unlikely((*peer)->sched.backlog_count == MSG_MAX_BACKLOG) ? -EAGAIN : 0;
}

void msg_peer_enqueue(struct msg_peer *peer, struct msg_completion *operation, uint32_t flags)
{
	bool in_burst = msg_is_in_burst(peer, operation->length);

	peer->endpoint->drain_count += operation->must_drain;
	peer->sched.unfinished++;
	list_append(&peer->sched.backlog, &operation->entry);
	peer->sched.backlog_count++;
	msg_peer_progress_tx(peer);
	if (flags & MSG_OP_MORE)
		return;
	if (in_burst)
		qp_ring_flush_soon(&peer->endpoint->client.ring);
	else
		qp_ring_flush(&peer->endpoint->client.ring);
}

void msg_peer_finish(struct msg_peer *peer, struct msg_completion *operation, struct list *queue)
{
	peer->endpoint->drain_count -= operation->must_drain;
	peer->sched.unfinished--;
	msg_complete(queue, operation, peer);
}

void msg_backlog_fail(struct msg_peer *peer, enum msg_status status)
{
	list_for_each(struct msg_completion, operation, &peer->sched.backlog, entry) {
		if (operation->one_sided)
			msg_rma_fail(container_of(operation, struct msg_rma, done), status);
		else
			msg_send_end(container_of(operation, struct msg_send, done), status);
	}
	peer->sched.backlog_count = 0;
}

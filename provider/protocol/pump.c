// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Decides what is posted to a peer next. Replies go ahead of new messages. */
#include <errno.h>

#include "provider/protocol/internal.h"

/* A message this short, with this many slots taken before it, is probably one of a burst. */
#define SHORT_MESSAGE KIB
#define BURST_SLOTS 2

static bool reply_due(const struct msg_peer *peer)
{
	const struct msg_rendezvous *rendezvous = peer->rendezvous;

	return rendezvous && (rendezvous->abort_count || !list_empty(&rendezvous->fetches_due) ||
			      !list_empty(&rendezvous->pulled));
}

static bool has_work(const struct msg_peer *peer)
{
	return peer->backlog_count || reply_due(peer) || peer->probe_due || peer->skip_due ||
	       peer->reminder_due || msg_credit_due(peer);
}

/* With nothing else in flight, its floor passes every number that failed. */
static bool skip_step(struct msg_peer *peer)
{
	const struct wire_id body = { htole64(peer->skip_id) };
	const struct msg_outgoing packet = { .type = MSG_SKIP,
					     .body = &body,
					     .body_size = sizeof(body) };

	if (peer->slots)
		return false;
	peer->failed = false;
	peer->skip_due = false;
	peer->gap_cause = 0;
	msg_transmit(peer, &packet);
	return true;
}

static bool reply_step(struct msg_peer *peer)
{
	if (peer->rendezvous->abort_count)
		msg_abort_step(peer);
	else if (!list_empty(&peer->rendezvous->fetches_due))
		msg_fetch_step(peer);
	else
		return msg_serve_step(peer);
	return true;
}

static bool backlog_step(struct msg_peer *peer)
{
	struct msg_completion *first = container_of(peer->backlog.next, struct msg_completion,
						    link);

	if (unlikely(first->fenced) && peer->unfinished != peer->backlog_count)
		return false;
	if (first->one_sided)
		return msg_rma_step(container_of(first, struct msg_rma, done));
	return msg_send_step(peer);
}

static bool step(struct msg_peer *peer)
{
	if (unlikely(peer->failed))
		return skip_step(peer);

	if (peer->probe_due)
		msg_post_probe(peer);
	else if (reply_due(peer))
		return reply_step(peer);
	else if (peer->backlog_count)
		return backlog_step(peer);
	else
		msg_transmit(peer, &(struct msg_outgoing){ .type = MSG_CREDIT_RETURN });
	return true;
}

/* Posts all that it can, and leaves the peer scheduled only if something has to wait. */
void msg_peer_pump(struct msg_peer *peer)
{
	while (has_work(peer)) {
		if (!msg_can_post(peer) || !step(peer)) {
			msg_peer_schedule(peer);
			return;
		}
	}
	list_remove(&peer->schedule_link);
	msg_rendezvous_trim(peer);
}

void msg_endpoint_pump(struct msg_endpoint *endpoint)
{
	struct list *scheduled = &endpoint->scheduled;

	list_for_each(struct msg_peer, peer, scheduled, schedule_link)
		msg_peer_pump(peer);
	/* Those that are left take turns at being first. */
	if (!list_empty(scheduled))
		list_move_to_end(scheduled, scheduled->next);
}

int msg_peer_for_request(struct msg_endpoint *endpoint, const struct msg_request *request,
			 struct msg_peer **peer)
{
	int err;

	if (unlikely(endpoint->refusing))
		return -ENODEV;
	err = msg_peer_get(endpoint, request->peer, peer);
	if (unlikely(err))
		return err;
	return unlikely((*peer)->backlog_count == MSG_MAX_BACKLOG) ? -EAGAIN : 0;
}

/* The caller will never learn that it is done, and so cannot wait for it before closing. */
static bool is_debt(const struct msg_completion *operation)
{
	return !operation->wanted && operation->length <= MSG_MAX_INJECT;
}

void msg_peer_enqueue(struct msg_peer *peer, struct msg_completion *operation, uint32_t flags)
{
	bool in_burst = operation->length <= SHORT_MESSAGE && peer->slots >= BURST_SLOTS;

	peer->endpoint->debts += is_debt(operation);
	peer->unfinished++;
	list_append(&peer->backlog, &operation->link);
	peer->backlog_count++;
	msg_peer_pump(peer);
	if (flags & REQUEST_MORE)
		return;
	if (in_burst)
		qp_ring_flush_soon(&peer->endpoint->qp);
	else
		qp_ring_flush(&peer->endpoint->qp);
}

void msg_peer_finish(struct msg_peer *peer, struct msg_completion *operation)
{
	peer->endpoint->debts -= is_debt(operation);
	peer->unfinished--;
	msg_complete(peer->endpoint->reports.sends, operation, peer);
}

void msg_backlog_fail(struct msg_peer *peer, uint8_t cause)
{
	list_for_each(struct msg_completion, operation, &peer->backlog, link) {
		if (operation->one_sided)
			msg_rma_end(container_of(operation, struct msg_rma, done), cause);
		else
			msg_send_end(container_of(operation, struct msg_send, done), cause);
	}
	peer->backlog_count = 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Cancels receives and sends, and handles a peer's request to cancel a rendezvous. Posted receives
 * and unexpected messages are indexed only when a cancel looks for one, so an application that
 * never cancels does not pay for the indexes.
 */
#include "libbraid/msg/cancel.h"

#include "libbraid/msg/ack.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/prefetch.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/unexpected.h"

struct rts_index_item {
	struct hash_node by_id;
	struct msg_unexp *unexp;
};

/* The receives that are not yet indexed are the newest, so the search starts at the tail. */
static void index_receives(struct msg_endpoint *endpoint, struct list *receives)
{
	struct list *entry = receives;

	while (entry->prev != receives &&
	       !container_of(entry->prev, struct msg_receive, match.entry)->indexed)
		entry = entry->prev;
	for (; entry != receives; entry = entry->next) {
		struct msg_receive *receive = container_of(entry, struct msg_receive, match.entry);

		receive->indexed = true;
		match_key_insert(&endpoint->cancelable.receives, &receive->by_context,
				 msg_context_hash(receive->done.context));
	}
}

static bool cancel_receive(struct msg_endpoint *endpoint, const void *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++)
		index_receives(endpoint, &endpoint->matchers[i].receives);
	for (struct match_key *key =
		     match_key_oldest(&endpoint->cancelable.receives, msg_context_hash(context));
	     key; key = match_key_next(key)) {
		struct msg_receive *receive = container_of(key, struct msg_receive, by_context);

		if (receive->done.context == context) {
			msg_receive_cancel(endpoint, receive, MSG_STATUS_CANCELED);
			return true;
		}
	}
	return false;
}

void msg_send_index(struct msg_send *send)
{
	if (send->cancelable || !send->done.context)
		return;
	send->cancelable = true;
	match_key_insert(&send->peer->endpoint->cancelable.sends, &send->by_context,
			 msg_context_hash(send->done.context));
}

void msg_send_unindex(struct msg_send *send)
{
	if (likely(!send->cancelable))
		return;
	send->cancelable = false;
	match_key_remove(&send->peer->endpoint->cancelable.sends, &send->by_context);
}

/* Once the RTS is sent, only the receiver knows whether it is matched, so the receiver decides. */
static void cancel_send(struct msg_send *send)
{
	struct msg_peer *peer = send->peer;

	msg_send_unindex(send);
	if (send->rts_sent) {
		send->rndv.canceling = true;
		list_append(&peer->active->sends_ready, &send->rndv.reply_entry);
	} else {
		/* A fence that follows this one must ask for an ACK at its own level. */
		if (peer->sched.backlog.next == &send->done.entry &&
		    peer->sched.level == MSG_LEVEL_ASKED)
			peer->sched.level = MSG_LEVEL_SENT;
		peer->sched.backlog_count--;
		msg_send_end(send, MSG_STATUS_CANCELED);
	}
	msg_peer_progress_tx(peer);
	qp_ring_flush(&peer->endpoint->client.ring);
}

void msg_cancel(struct msg_endpoint *endpoint, const void *context)
{
	if (cancel_receive(endpoint, context))
		return;
	for (struct match_key *key =
		     match_key_oldest(&endpoint->cancelable.sends, msg_context_hash(context));
	     key; key = match_key_next(key)) {
		struct msg_send *send = container_of(key, struct msg_send, by_context);

		if (send->done.context == context) {
			cancel_send(send);
			return;
		}
	}
}

void msg_cancel_step(struct msg_send *send)
{
	const struct msg_wire_id body = { htole64(send->rndv.by_id.hash) };
	const struct msg_tx_packet packet = { .type = MSG_PKT_CANCEL,
					      .body = &body,
					      .body_size = sizeof(body) };

	send->rndv.canceling = false;
	list_remove(&send->rndv.reply_entry);
	msg_transmit(send->peer, &packet);
}

static uint64_t id_hash(const struct msg_peer *peer, uint64_t id)
{
	return mix64(peer->by_address.hash + id);
}

static struct rts_index_item *find_rts(const struct msg_peer *peer, uint64_t id)
{
	uint64_t hash = id_hash(peer, id);

	hash_for_each_match(node, &peer->endpoint->cancelable.rts, hash) {
		struct rts_index_item *item = container_of(node, struct rts_index_item, by_id);

		if (msg_sender_of(item->unexp) == peer && item->unexp->envelope.id == id)
			return item;
	}
	return NULL;
}

/* Works as index_receives() does. Returns false if memory is short. */
static bool index_unexpected(struct list *messages)
{
	struct list *entry = messages;

	while (entry->prev != messages &&
	       !container_of(entry->prev, struct msg_unexp, match.entry)->envelope.indexed)
		entry = entry->prev;
	for (; entry != messages; entry = entry->next) {
		struct msg_unexp *unexp = container_of(entry, struct msg_unexp, match.entry);

		if (unexp->envelope.id) {
			struct rts_index_item *item = malloc(sizeof(*item));

			if (!item)
				return false;
			item->unexp = unexp;
			hash_insert(&msg_sender_of(unexp)->endpoint->cancelable.rts, &item->by_id,
				    id_hash(msg_sender_of(unexp), unexp->envelope.id));
		}
		unexp->envelope.indexed = true;
	}
	return true;
}

void msg_unexp_unindex(struct msg_unexp *unexp)
{
	struct msg_peer *peer = msg_sender_of(unexp);
	struct rts_index_item *item;

	if (likely(!unexp->envelope.indexed))
		return;
	unexp->envelope.indexed = false;
	item = find_rts(peer, unexp->envelope.id);
	if (item) {
		hash_remove(&peer->endpoint->cancelable.rts, &item->by_id);
		free(item);
	}
}

/* A message that is matched, claimed or being prefetched is not canceled, and gets its FIN. */
enum msg_rx_result msg_on_cancel(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	const struct msg_wire_id *body = packet->body;
	struct rts_index_item *item;
	struct msg_unexp *unexp;

	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		if (!index_unexpected(&msg_matcher(endpoint, i)->messages))
			return MSG_RX_NO_MEMORY;
	}
	item = find_rts(peer, le64toh(body->id));
	if (!item || item->unexp->envelope.prefetch == MSG_PREFETCH_BEGUN)
		return MSG_RX_OK;
	unexp = item->unexp;
	msg_unexp_unindex(unexp);
	msg_prefetch_release(unexp);
	unexp->envelope.prefetch = MSG_PREFETCH_NONE;
	matcher_remove_message(msg_matcher(endpoint, unexp->envelope.tagged), &unexp->match);
	list_append(&peer->active->canceled, &unexp->match.entry);
	msg_peer_schedule(peer);
	return MSG_RX_OK;
}

static void free_canceled(struct msg_unexp *unexp)
{
	list_remove(&unexp->match.entry);
	msg_unexp_free(unexp);
}

void msg_canceled_step(struct msg_peer *peer)
{
	struct msg_unexp *unexp = container_of(peer->active->canceled.next, struct msg_unexp,
					       match.entry);
	const struct msg_wire_id body = { htole64(unexp->envelope.id) };
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_CANCELED,
		.must_drain = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	msg_transmit(peer, &packet);
	free_canceled(unexp);
}

/* The RESYNC that follows a failure fails those sends instead. */
void msg_canceled_free(struct msg_peer *peer)
{
	if (!peer->active)
		return;
	list_for_each(struct msg_unexp, unexp, &peer->active->canceled, match.entry)
		free_canceled(unexp);
}

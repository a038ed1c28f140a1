// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Handles EAGER, FRAGMENT and RTS packets. Each message goes to a posted receive, or is stored as
 * unexpected until a receive matches it.
 */
#include "libbraid/msg/unexpected.h"

#include "libbraid/msg/cancel.h"
#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/multi_receive.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/prefetch.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/worker.h"

/*
 * A prefetched message is still unmatched, but its send is complete, so the sender may send another
 * RTS. The limit allows for that.
 */
#define MAX_UNMATCHED (MSG_MAX_UNMATCHED + MSG_MAX_PREFETCHED / sizeof(struct msg_receive))

static struct matcher *matcher_for(const struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	return msg_matcher(peer->endpoint, packet->flags & MSG_WIRE_TAGGED);
}

static struct msg_envelope read_envelope(const struct msg_rx_packet *packet, uint64_t *tag)
{
	const struct msg_wire_envelope *wire = packet->body;
	bool has_data = packet->flags & MSG_WIRE_HAS_DATA;

	*tag = packet->flags & MSG_WIRE_TAGGED ? le64toh(wire->tag) : 0;
	return (struct msg_envelope){
		.length = le64toh(wire->length),
		.data = has_data ? le64toh(wire->data) : 0,
		.tagged = packet->flags & MSG_WIRE_TAGGED,
		.has_data = has_data,
	};
}

/* Sets *found to the message's receive, or to NULL. Returns false if memory is short. */
static bool match_posted(struct matcher *matcher, struct msg_peer *peer, uint64_t tag,
			 uint64_t length, struct msg_receive **found)
{
	struct match_receive *match;

	*found = NULL;
	while ((match = matcher_find_receive(matcher, peer, tag))) {
		struct msg_receive *receive = container_of(match, struct msg_receive, match);

		if (receive->kind != MSG_RECEIVE_MULTI) {
			msg_receive_unpost(peer->endpoint, receive);
			*found = receive;
			break;
		}
		if (msg_multi_fits(receive, length)) {
			*found = msg_multi_alloc_entry(peer->endpoint, receive, length);
			return *found;
		}
		msg_multi_retire(peer->endpoint, receive, MSG_STATUS_OK);
	}
	return true;
}

static bool is_small(const struct msg_envelope *envelope)
{
	return !envelope->id && envelope->length <= MSG_SMALL_UNEXP;
}

static size_t rest_size(const struct msg_envelope *envelope)
{
	if (!envelope->id)
		return envelope->length;
	if (envelope->has_rma_iov)
		return sizeof(struct msg_rma_iov);
	return envelope->prefetch ? sizeof(union msg_prefetch_state) : 0;
}

/* Returns a record with space for the message's data or key, or NULL if memory is short. */
static struct msg_unexp *store_unexpected(struct matcher *matcher, struct msg_peer *peer,
					  uint64_t tag, const struct msg_envelope *envelope)
{
	struct msg_unexp *unexp = is_small(envelope) ?
					  pool_alloc(&peer->endpoint->worker->small_unexp) :
					  malloc(sizeof(*unexp) + rest_size(envelope));

	if (!unexp)
		return NULL;
	unexp->match.source = peer;
	unexp->match.tag = tag;
	unexp->envelope = *envelope;
	matcher_add_message(matcher, &unexp->match);
	if (envelope->id)
		peer->active->unmatched++;
	else
		peer->credit.rx_held += msg_eager_cost(envelope->length);
	return unexp;
}

void msg_unexp_free(struct msg_unexp *unexp)
{
	struct msg_peer *peer = msg_sender_of(unexp);

	if (unexp->envelope.id)
		peer->active->unmatched--;
	else
		peer->credit.rx_held -= msg_eager_cost(unexp->envelope.length);
	msg_unexp_unindex(unexp);
	msg_prefetch_release(unexp);
	if (is_small(&unexp->envelope))
		pool_free(&peer->endpoint->worker->small_unexp, unexp);
	else
		free(unexp);
}

/* Copies data into the receive's buffer, and drops what does not fit. */
static void place(struct msg_receive *receive, uint64_t offset, const void *data, size_t length)
{
	if (offset < receive->done.length)
		msg_iov_write(&receive->buffer, offset, data,
			      min_u64(length, receive->done.length - offset));
}

static void end_assembly(struct msg_assembly *assembly, enum msg_status status)
{
	if (assembly->receive)
		msg_receive_end(assembly->receive, status);
	else
		assembly->unexp->envelope.status = status;
	*assembly = (struct msg_assembly){};
}

static void assemble(struct msg_peer *peer, struct msg_assembly *assembly,
		     const struct msg_rx_packet *packet)
{
	if (assembly->receive)
		place(assembly->receive, assembly->offset, packet->data, packet->length);
	else
		memcpy((void *)assembly->unexp->rest + assembly->offset, packet->data,
		       packet->length);
	assembly->offset += packet->length;
	if (assembly->offset == assembly->length)
		end_assembly(assembly, MSG_STATUS_OK);
	else
		msg_keepalive_request(peer);
}

/* A failed unexpected message stays queued, so that the receive that matches it gets the error. */
void msg_assembly_fail(struct msg_peer *peer, enum msg_status status)
{
	if (!msg_assembling(peer))
		return;
	end_assembly(&peer->active->assembly, status);
	msg_peer_schedule(peer);
}

static never_inline enum msg_rx_result on_any_eager(struct msg_peer *peer,
						    const struct msg_rx_packet *packet)
{
	struct matcher *matcher = matcher_for(peer, packet);
	struct msg_assembly whole = {}, *assembly = &whole;
	uint64_t tag, only_tag = peer->endpoint->bindings.only_tag;
	struct msg_envelope envelope = read_envelope(packet, &tag);

	if (envelope.length > MSG_MAX_EAGER || packet->length > envelope.length ||
	    !msg_credit_can_hold(&peer->credit, envelope.length) || msg_assembling(peer))
		return MSG_RX_INVALID;
	if (unlikely(only_tag) && (tag != only_tag || packet->length < envelope.length))
		return MSG_RX_INVALID;
	if (packet->length < envelope.length) {
		if (!msg_peer_activate(peer))
			return MSG_RX_NO_MEMORY;
		assembly = &peer->active->assembly;
	}

	if (!match_posted(matcher, peer, tag, envelope.length, &assembly->receive))
		return MSG_RX_NO_MEMORY;
	if (assembly->receive) {
		msg_receive_accept(assembly->receive, peer, tag, &envelope, NULL);
	} else {
		assembly->unexp = store_unexpected(matcher, peer, tag, &envelope);
		if (!assembly->unexp)
			return MSG_RX_NO_MEMORY;
	}
	assembly->length = envelope.length;
	assemble(peer, assembly, packet);
	return MSG_RX_OK;
}

/* Returns the posted receive if it can take a whole message with nothing out of the ordinary. */
static struct msg_receive *plain_receive_for(struct msg_peer *peer,
					     const struct msg_rx_packet *packet, uint64_t tag)
{
	struct match_receive *match = matcher_find_receive(matcher_for(peer, packet), peer, tag);
	struct msg_receive *receive = match ? container_of(match, struct msg_receive, match) : NULL;

	return receive && receive->kind == MSG_RECEIVE_PLAIN && !receive->buffer.dmabuf &&
			       packet->length && packet->length <= receive->capacity &&
			       packet->length <= receive->buffer.iov[0].iov_len ?
		       receive :
		       NULL;
}

/* Most messages are one packet, and find their receive posted. */
__attribute__((flatten)) enum msg_rx_result msg_on_eager(struct msg_peer *peer,
							 const struct msg_rx_packet *packet)
{
	uint64_t tag;
	const struct msg_envelope envelope = read_envelope(packet, &tag);
	struct msg_receive *receive = envelope.length == packet->length && !msg_assembling(peer) ?
					      plain_receive_for(peer, packet, tag) :
					      NULL;

	if (!receive)
		return on_any_eager(peer, packet);
	copy_bytes(receive->buffer.iov[0].iov_base, packet->data, packet->length);
	msg_receive_unpost(peer->endpoint, receive);
	msg_receive_accept(receive, peer, tag, &envelope, NULL);
	msg_receive_end(receive, MSG_STATUS_OK);
	return MSG_RX_OK;
}

enum msg_rx_result msg_on_fragment(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	struct msg_assembly *assembly;

	/* The message has failed already. */
	if (!msg_assembling(peer))
		return MSG_RX_OK;
	assembly = &peer->active->assembly;
	if (!range_fits(assembly->offset, packet->length, assembly->length))
		return MSG_RX_INVALID;
	assemble(peer, assembly, packet);
	/* The peer may be idle now, and only the scheduler frees peer->active. */
	if (!msg_assembling(peer))
		msg_peer_schedule(peer);
	return MSG_RX_OK;
}

/* Such a message would have been sent eagerly to a remote peer, so it must not wait for a match. */
static bool is_eager_by_cma(const struct msg_rx_packet *packet, const struct msg_envelope *envelope,
			    const struct msg_rma_iov *rma_iov)
{
	return packet->flags & MSG_WIRE_PREFETCH && !rma_iov->key &&
	       envelope->length <= MSG_MAX_EAGER;
}

enum msg_rx_result msg_on_rts(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_rts *rts = packet->body;
	struct msg_rma_iov rma_iov = msg_rma_iov_from_wire(&rts->rma_iov, packet);
	struct matcher *matcher = matcher_for(peer, packet);
	uint64_t tag;
	struct msg_envelope envelope = read_envelope(packet, &tag);
	struct msg_receive *receive;

	envelope.id = le64toh(rts->id);
	envelope.has_rma_iov = rma_iov.length;
	if (packet->flags & MSG_WIRE_PREFETCH && envelope.length < MSG_MIN_ZCOPY && !rma_iov.length)
		envelope.prefetch = MSG_PREFETCH_ALLOWED;
	if (!msg_peer_activate(peer))
		return MSG_RX_NO_MEMORY;
	if (envelope.id <= peer->last_id || envelope.length > MSG_MAX_LENGTH ||
	    peer->active->unmatched == MAX_UNMATCHED || peer->endpoint->bindings.only_tag)
		return MSG_RX_INVALID;

	if (!match_posted(matcher, peer, tag, envelope.length, &receive))
		return MSG_RX_NO_MEMORY;
	if (receive) {
		msg_receive_accept(receive, peer, tag, &envelope, &rma_iov);
	} else {
		struct msg_unexp *unexp = store_unexpected(matcher, peer, tag, &envelope);

		if (!unexp)
			return MSG_RX_NO_MEMORY;
		if (envelope.prefetch)
			msg_prefetch_enqueue(unexp);
		else if (envelope.has_rma_iov && !(is_eager_by_cma(packet, &envelope, &rma_iov) &&
						   msg_prefetch_now(unexp, &rma_iov)))
			memcpy(unexp->rest, &rma_iov, sizeof(rma_iov));
	}
	peer->last_id = envelope.id;
	return MSG_RX_OK;
}

static void deliver_eager(struct msg_unexp *unexp, struct msg_receive *receive)
{
	struct msg_peer_active *active = msg_sender_of(unexp)->active;

	if (active && active->assembly.unexp == unexp) {
		struct msg_assembly *assembly = &active->assembly;

		place(receive, 0, unexp->rest, assembly->offset);
		assembly->unexp = NULL;
		assembly->receive = receive;
		return;
	}
	if (!unexp->envelope.status)
		place(receive, 0, unexp->rest, unexp->envelope.length);
	msg_receive_end(receive, unexp->envelope.status);
}

never_inline void msg_unexp_deliver(struct msg_unexp *unexp, struct msg_receive *receive)
{
	struct msg_peer *peer = msg_sender_of(unexp);
	uint8_t prefetch = unexp->envelope.prefetch;

	if (prefetch == MSG_PREFETCH_BEGUN)
		msg_prefetch_deliver(unexp, receive);
	else
		msg_receive_accept(receive, peer, unexp->match.tag, &unexp->envelope,
				   (const void *)unexp->rest);
	if (!unexp->envelope.id)
		deliver_eager(unexp, receive);
	msg_unexp_free(unexp);
	if (prefetch)
		msg_prefetch_more(peer);
	msg_peer_progress_tx(peer);
	qp_ring_flush(&peer->endpoint->client.ring);
}

void msg_unexp_move(struct msg_endpoint *endpoint, struct matcher *from)
{
	struct matcher *to = msg_matcher(endpoint, false);

	list_for_each(struct msg_unexp, unexp, &from->messages, match.entry) {
		struct msg_peer *peer = msg_sender_of(unexp);
		struct msg_receive *receive;

		if (peer->endpoint != endpoint)
			continue;
		msg_unexp_unindex(unexp);
		matcher_remove_message(from, &unexp->match);
		if (match_posted(to, peer, 0, unexp->envelope.length, &receive) && receive)
			msg_unexp_deliver(unexp, receive);
		else
			matcher_add_message(to, &unexp->match);
	}
}

void msg_unexp_free_all(struct msg_endpoint *endpoint)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		list_for_each(struct msg_unexp, unexp, &endpoint->matchers[i].messages, match.entry)
			msg_unexp_free(unexp);
	}
	list_for_each(struct msg_unexp, unexp, &endpoint->claimed, claim.entry)
		msg_unexp_free(unexp);
}

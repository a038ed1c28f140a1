// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Messages as they arrive: each goes to a posted receive, or is kept until one comes. */
#include "provider/protocol/internal.h"

/* Prefetched messages stay unmatched, though their sender is free to announce others. */
#define MOST_UNMATCHED (MSG_MAX_UNMATCHED + MSG_MAX_PREFETCHED / sizeof(struct msg_receive))

static struct matcher *matcher_for(const struct msg_peer *peer, const struct msg_incoming *packet)
{
	return &peer->endpoint->matchers[!!(packet->flags & WIRE_TAGGED)];
}

static struct msg_envelope read_envelope(const struct msg_incoming *packet, uint64_t *tag)
{
	const struct wire_envelope *wire = packet->body;
	bool has_data = packet->flags & WIRE_HAS_DATA;

	*tag = packet->flags & WIRE_TAGGED ? le64toh(wire->tag) : 0;
	return (struct msg_envelope){
		.length = le64toh(wire->length),
		.data = has_data ? le64toh(wire->data) : 0,
		.tagged = packet->flags & WIRE_TAGGED,
		.has_data = has_data,
	};
}

/* Finds the message its receive, or NULL. Returns false if memory is short. */
static bool take_posted(struct matcher *matcher, struct msg_peer *peer, uint64_t tag,
			uint64_t length, struct msg_receive **taken)
{
	struct match_receive *match;

	*taken = NULL;
	while ((match = matcher_find_receive(matcher, peer, tag))) {
		struct msg_receive *receive = container_of(match, struct msg_receive, match);

		if (receive->kind != MSG_RECEIVE_MULTI) {
			msg_receive_unpost(matcher, receive);
			*taken = receive;
			break;
		}
		if (msg_multi_takes(receive, length)) {
			*taken = msg_multi_carve(peer->endpoint, receive, length);
			return *taken;
		}
		msg_multi_retire(peer->endpoint, receive, 0);
	}
	return true;
}

static bool is_small(const struct msg_envelope *envelope)
{
	return !envelope->id && envelope->length <= MSG_SMALL_ARRIVAL;
}

static size_t rest_size(const struct msg_envelope *envelope)
{
	if (!envelope->id)
		return envelope->length;
	if (envelope->has_window)
		return sizeof(struct msg_window);
	return envelope->prefetch ? sizeof(union msg_prefetch_state) : 0;
}

/* Returns a record with room for the message's data or window, or NULL if memory is short. */
static struct msg_arrival *keep(struct matcher *matcher, struct msg_peer *peer, uint64_t tag,
				const struct msg_envelope *envelope)
{
	struct msg_arrival *arrival = is_small(envelope) ?
					      pool_take(&peer->endpoint->engine->small_arrivals) :
					      malloc(sizeof(*arrival) + rest_size(envelope));

	if (!arrival)
		return NULL;
	arrival->match.source = peer;
	arrival->match.tag = tag;
	arrival->envelope = *envelope;
	matcher_add_message(matcher, &arrival->match);
	if (envelope->id)
		peer->rendezvous->unmatched++;
	else
		peer->its_held += msg_eager_cost(envelope->length);
	return arrival;
}

static void let_go(struct msg_arrival *arrival)
{
	struct msg_peer *peer = msg_sender_of(arrival);

	if (arrival->envelope.id)
		peer->rendezvous->unmatched--;
	else
		peer->its_held -= msg_eager_cost(arrival->envelope.length);
	msg_prefetch_forget(arrival);
	if (is_small(&arrival->envelope))
		pool_return(&peer->endpoint->engine->small_arrivals, arrival);
	else
		free(arrival);
}

/* Drops what lies beyond the receive's buffer. */
static void place(struct msg_receive *receive, uint64_t offset, const void *data, size_t length)
{
	if (offset < receive->done.length)
		vector_write(&receive->buffer, offset, data,
			     min_u64(length, receive->done.length - offset));
}

static void end_assembly(struct msg_assembly *assembly, uint8_t cause)
{
	if (assembly->receive)
		msg_receive_end(assembly->receive, cause);
	else
		assembly->arrival->envelope.cause = cause;
	*assembly = (struct msg_assembly){};
}

static void assemble(struct msg_peer *peer, const struct msg_incoming *packet)
{
	struct msg_assembly *assembly = &peer->assembly;

	if (assembly->receive)
		place(assembly->receive, assembly->offset, packet->data, packet->length);
	else
		memcpy((void *)assembly->arrival->rest + assembly->offset, packet->data,
		       packet->length);
	assembly->offset += packet->length;
	if (assembly->offset == assembly->length)
		end_assembly(assembly, 0);
	else
		msg_peer_watch(peer);
}

/* An unexpected message keeps its place, so that the receive it was meant for hears of it. */
void msg_assembly_fail(struct msg_peer *peer, uint8_t cause)
{
	if (msg_assembling(peer))
		end_assembly(&peer->assembly, cause);
}

enum msg_verdict msg_on_eager(struct msg_peer *peer, const struct msg_incoming *packet)
{
	struct matcher *matcher = matcher_for(peer, packet);
	struct msg_assembly *assembly = &peer->assembly;
	uint64_t tag;
	struct msg_envelope envelope = read_envelope(packet, &tag);

	if (envelope.length > MSG_MAX_EAGER || packet->length > envelope.length ||
	    peer->its_held + msg_eager_cost(envelope.length) > MSG_CREDIT || msg_assembling(peer))
		return MSG_REFUSED;

	if (!take_posted(matcher, peer, tag, envelope.length, &assembly->receive))
		return MSG_NO_MEMORY;
	if (assembly->receive) {
		msg_receive_accept(assembly->receive, peer, tag, &envelope, NULL);
	} else {
		assembly->arrival = keep(matcher, peer, tag, &envelope);
		if (!assembly->arrival)
			return MSG_NO_MEMORY;
	}
	assembly->length = envelope.length;
	assemble(peer, packet);
	return MSG_TAKEN;
}

enum msg_verdict msg_on_fragment(struct msg_peer *peer, const struct msg_incoming *packet)
{
	/* The message has failed already. */
	if (!msg_assembling(peer))
		return MSG_TAKEN;
	if (!range_fits(peer->assembly.offset, packet->length, peer->assembly.length))
		return MSG_REFUSED;
	assemble(peer, packet);
	return MSG_TAKEN;
}

enum msg_verdict msg_on_announce(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_announce *announce = packet->body;
	struct msg_window window = msg_window_from_wire(&announce->window);
	struct matcher *matcher = matcher_for(peer, packet);
	uint64_t tag;
	struct msg_envelope envelope = read_envelope(packet, &tag);
	struct msg_receive *receive;

	envelope.id = le64toh(announce->id);
	envelope.has_window = window.length;
	if (packet->flags & WIRE_PREFETCH && envelope.length < MSG_MIN_PINNED && !window.length)
		envelope.prefetch = MSG_PREFETCH_ALLOWED;
	if (!msg_rendezvous_open(peer))
		return MSG_NO_MEMORY;
	if (envelope.id <= peer->last_id || envelope.length > MSG_MAX_LENGTH ||
	    peer->rendezvous->unmatched == MOST_UNMATCHED)
		return MSG_REFUSED;

	if (!take_posted(matcher, peer, tag, envelope.length, &receive))
		return MSG_NO_MEMORY;
	if (receive) {
		msg_receive_accept(receive, peer, tag, &envelope, &window);
	} else {
		struct msg_arrival *arrival = keep(matcher, peer, tag, &envelope);

		if (!arrival)
			return MSG_NO_MEMORY;
		if (envelope.has_window)
			memcpy(arrival->rest, &window, sizeof(window));
		else if (envelope.prefetch)
			msg_prefetch_offer(arrival);
	}
	peer->last_id = envelope.id;
	return MSG_TAKEN;
}

static void deliver_eager(struct msg_arrival *arrival, struct msg_receive *receive)
{
	struct msg_assembly *assembly = &msg_sender_of(arrival)->assembly;

	if (assembly->arrival == arrival) {
		place(receive, 0, arrival->rest, assembly->offset);
		assembly->arrival = NULL;
		assembly->receive = receive;
		return;
	}
	if (!arrival->envelope.cause)
		place(receive, 0, arrival->rest, arrival->envelope.length);
	msg_receive_end(receive, arrival->envelope.cause);
}

/* Hands over an arrival that is on no list any more, and frees it. */
void msg_arrival_deliver(struct msg_arrival *arrival, struct msg_receive *receive)
{
	struct msg_peer *peer = msg_sender_of(arrival);
	uint8_t prefetch = arrival->envelope.prefetch;

	if (prefetch == MSG_PREFETCH_BEGUN)
		msg_prefetch_deliver(arrival, receive);
	else
		msg_receive_accept(receive, peer, arrival->match.tag, &arrival->envelope,
				   (const void *)arrival->rest);
	if (!arrival->envelope.id)
		deliver_eager(arrival, receive);
	let_go(arrival);
	if (prefetch)
		msg_prefetch_more(peer);
	msg_peer_pump(peer);
	qp_ring_flush(&peer->endpoint->qp);
}

/* Only as the endpoint closes: the lists are left dangling. */
void msg_arrivals_free(struct msg_endpoint *endpoint)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		list_for_each(struct msg_arrival, arrival, &endpoint->matchers[i].messages,
			      match.link)
			let_go(arrival);
	}
	list_for_each(struct msg_arrival, arrival, &endpoint->claimed, claim.link)
		let_go(arrival);
}

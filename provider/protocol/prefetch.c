// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Short messages that were announced only for want of credit. A caller that
 * receives one is likely to want the next, so those are fetched before they are
 * matched, many to a round trip.
 */
#include "provider/protocol/internal.h"

/* The other places are for messages that a receive is waiting for. */
#define MAX_PREFETCHING (MSG_MAX_FETCHES * 3 / 4)

struct msg_prefetch {
	struct msg_receive receive;
	struct msg_receive *heir; /* the caller's, if it came before the bytes did */
	uint8_t bytes[];
};

static union msg_prefetch_state *state_of(struct msg_arrival *arrival)
{
	return (union msg_prefetch_state *)arrival->rest;
}

static size_t size_for(uint64_t length)
{
	return sizeof(struct msg_prefetch) + length;
}

static void prefetch_free(struct msg_prefetch *prefetch)
{
	prefetch->receive.peer->rendezvous->prefetched -= size_for(prefetch->receive.capacity);
	free(prefetch);
}

static bool begin(struct msg_peer *peer, struct msg_arrival *arrival)
{
	uint64_t length = arrival->envelope.length;
	struct msg_prefetch *prefetch;

	if (peer->rendezvous->fetch_count >= MAX_PREFETCHING ||
	    peer->rendezvous->prefetched + size_for(length) > MSG_MAX_PREFETCHED)
		return false;
	prefetch = calloc(1, size_for(length));
	if (!prefetch)
		return false;
	peer->rendezvous->prefetched += size_for(length);
	list_remove(&state_of(arrival)->link);
	state_of(arrival)->prefetch = prefetch;
	arrival->envelope.prefetch = MSG_PREFETCH_BEGUN;

	prefetch->receive.kind = MSG_RECEIVE_PREFETCH;
	prefetch->receive.capacity = length;
	prefetch->receive.buffer.pieces[0] = (struct iovec){ prefetch->bytes, length };
	msg_receive_accept(&prefetch->receive, peer, arrival->match.tag, &arrival->envelope, NULL);
	return true;
}

void msg_prefetch_offer(struct msg_arrival *arrival)
{
	list_append(&msg_sender_of(arrival)->rendezvous->prefetchable, &state_of(arrival)->link);
}

void msg_prefetch_more(struct msg_peer *peer)
{
	struct list *prefetchable = &peer->rendezvous->prefetchable;

	while (!list_empty(prefetchable) &&
	       begin(peer, container_of(prefetchable->next, struct msg_arrival, rest)))
		;
}

static void hand_over(struct msg_prefetch *prefetch)
{
	struct msg_receive *heir = prefetch->heir;
	uint8_t cause = prefetch->receive.done.cause;

	if (!cause)
		vector_write(&heir->buffer, 0, prefetch->bytes, heir->done.length);
	msg_receive_end(heir, cause);
	prefetch_free(prefetch);
}

void msg_prefetch_ended(struct msg_receive *receive)
{
	struct msg_prefetch *prefetch = container_of(receive, struct msg_prefetch, receive);

	list_remove(&receive->done.link);
	if (prefetch->heir)
		hand_over(prefetch);
}

void msg_prefetch_deliver(struct msg_arrival *arrival, struct msg_receive *receive)
{
	struct msg_prefetch *prefetch = state_of(arrival)->prefetch;
	struct msg_envelope fetched = arrival->envelope;

	fetched.id = 0;
	msg_receive_accept(receive, msg_sender_of(arrival), arrival->match.tag, &fetched, NULL);
	arrival->envelope.prefetch = MSG_PREFETCH_NONE;
	prefetch->heir = receive;
	if (list_empty(&prefetch->receive.done.link))
		hand_over(prefetch);
}

void msg_prefetch_forget(struct msg_arrival *arrival)
{
	if (arrival->envelope.prefetch == MSG_PREFETCH_ALLOWED)
		list_remove(&state_of(arrival)->link);
	else if (arrival->envelope.prefetch == MSG_PREFETCH_BEGUN)
		prefetch_free(state_of(arrival)->prefetch);
}

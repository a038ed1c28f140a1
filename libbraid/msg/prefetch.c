// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Prefetching of short messages that use a rendezvous only because their sender had no credit. An
 * application that receives one is likely to want the next, so those are fetched into the heap
 * before they are matched, many in a round trip. All of them are fetched once their sender is
 * closing. A local sender's messages of eager size are fetched as they arrive.
 */
#include "libbraid/msg/prefetch.h"

#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/unexpected.h"

/* The other rendezvous receives are kept for messages that are already matched. */
#define MAX_PREFETCHING (MSG_MAX_RNDV_RECEIVES * 3 / 4)

struct msg_prefetch {
	struct msg_receive receive;
	struct msg_receive *user_receive; /* the application's, once the message is matched */
	uint8_t bytes[];
};

static union msg_prefetch_state *state_of(struct msg_unexp *unexp)
{
	return (union msg_prefetch_state *)unexp->rest;
}

static size_t size_for(uint64_t length)
{
	return sizeof(struct msg_prefetch) + length;
}

static void prefetch_free(struct msg_prefetch *prefetch)
{
	prefetch->receive.peer->active->prefetched -= size_for(prefetch->receive.capacity);
	free(prefetch);
}

/* A closing sender waits until all its buffered injects are fetched, so they must all fit. */
static uint64_t limit_for(const struct msg_peer *peer)
{
	return peer->closing ? MSG_MAX_INJECT_BUFFERED + MSG_MAX_UNMATCHED * size_for(0) :
			       MSG_MAX_PREFETCHED;
}

/* A message that has an rma_iov is not in active.prefetchable, and needs no CTS. */
static bool start_prefetch(struct msg_peer *peer, struct msg_unexp *unexp,
			   const struct msg_rma_iov *rma_iov)
{
	uint64_t length = unexp->envelope.length;
	struct msg_prefetch *prefetch;

	if ((!rma_iov && peer->active->rndv_receive_count >= MAX_PREFETCHING) ||
	    peer->active->prefetched + size_for(length) > limit_for(peer))
		return false;
	prefetch = malloc(size_for(length));
	if (!prefetch)
		return false;
	memset(prefetch, 0, sizeof(*prefetch));
	peer->active->prefetched += size_for(length);
	if (!rma_iov)
		list_remove(&state_of(unexp)->entry);
	state_of(unexp)->prefetch = prefetch;
	unexp->envelope.prefetch = MSG_PREFETCH_BEGUN;

	prefetch->receive.kind = MSG_RECEIVE_PREFETCH;
	prefetch->receive.capacity = length;
	prefetch->receive.buffer.iov[0] = (struct iovec){ prefetch->bytes, length };
	msg_receive_accept(&prefetch->receive, peer, unexp->match.tag, &unexp->envelope, rma_iov);
	return true;
}

bool msg_prefetch_now(struct msg_unexp *unexp, const struct msg_rma_iov *rma_iov)
{
	return start_prefetch(msg_sender_of(unexp), unexp, rma_iov);
}

void msg_prefetch_enqueue(struct msg_unexp *unexp)
{
	list_append(&msg_sender_of(unexp)->active->prefetchable, &state_of(unexp)->entry);
}

void msg_prefetch_more(struct msg_peer *peer)
{
	struct list *prefetchable = &peer->active->prefetchable;

	while (!list_empty(prefetchable) &&
	       start_prefetch(peer, container_of(prefetchable->next, struct msg_unexp, rest), NULL))
		;
}

static void complete_user_receive(struct msg_prefetch *prefetch)
{
	struct msg_receive *user_receive = prefetch->user_receive;
	enum msg_status status = prefetch->receive.done.status;

	if (!status)
		msg_iov_write(&user_receive->buffer, 0, prefetch->bytes, user_receive->done.length);
	msg_receive_end(user_receive, status);
	prefetch_free(prefetch);
}

never_inline void msg_prefetch_ended(struct msg_receive *receive)
{
	struct msg_prefetch *prefetch = container_of(receive, struct msg_prefetch, receive);

	list_remove(&receive->done.entry);
	if (prefetch->user_receive)
		complete_user_receive(prefetch);
}

void msg_prefetch_deliver(struct msg_unexp *unexp, struct msg_receive *receive)
{
	struct msg_prefetch *prefetch = state_of(unexp)->prefetch;
	struct msg_envelope fetched = unexp->envelope;

	fetched.id = 0;
	msg_receive_accept(receive, msg_sender_of(unexp), unexp->match.tag, &fetched, NULL);
	unexp->envelope.prefetch = MSG_PREFETCH_NONE;
	prefetch->user_receive = receive;
	if (list_empty(&prefetch->receive.done.entry))
		complete_user_receive(prefetch);
}

void msg_prefetch_release(struct msg_unexp *unexp)
{
	if (unexp->envelope.prefetch == MSG_PREFETCH_ALLOWED)
		list_remove(&state_of(unexp)->entry);
	else if (unexp->envelope.prefetch == MSG_PREFETCH_BEGUN)
		prefetch_free(state_of(unexp)->prefetch);
}

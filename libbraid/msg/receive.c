// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Receives as the application sees them: posting, peeking, claiming and completing. */
#include "libbraid/msg/receive.h"

#include <errno.h>

#include "libbraid/msg/cancel.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/multi_receive.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/prefetch.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"

static void fill_completion(struct msg_completion *done, uint64_t tag,
			    const struct msg_envelope *envelope)
{
	done->length = envelope->length;
	done->tag = tag;
	done->data = envelope->data;
	done->has_data = envelope->has_data;
}

void msg_receive_accept(struct msg_receive *receive, struct msg_peer *peer, uint64_t tag,
			const struct msg_envelope *envelope, const struct msg_rma_iov *rma_iov)
{
	struct msg_completion *done = &receive->done;

	receive->peer = peer;
	receive->tagged = envelope->tagged;
	fill_completion(done, tag, envelope);
	if (unlikely(done->length > receive->capacity)) {
		done->overflow = done->length - receive->capacity;
		done->length = receive->capacity;
	}
	if (envelope->id)
		msg_rndv_receive_start(receive, envelope->id,
				       envelope->has_rma_iov ? rma_iov : NULL);
}

void msg_receive_end(struct msg_receive *receive, enum msg_status status)
{
	const struct msg_endpoint *endpoint = receive->peer->endpoint;
	const struct msg_bindings *bindings = &endpoint->bindings;
	struct msg_completion *done = &receive->done;

	msg_set_source(done, bindings, &receive->peer->address);
	if (unlikely(bindings->srx) && !receive->tagged)
		done->counts = bindings->srx_receives;
	/* A shared receive outlives the endpoint, so its buffer is given back. */
	if (unlikely(status == MSG_STATUS_CLOSED) && endpoint->shared_completions &&
	    !receive->tagged)
		status = MSG_STATUS_CANCELED;
	done->status = status;
	if (unlikely(status)) {
		done->length = 0;
		done->overflow = 0;
	} else if (unlikely(receive->kind == MSG_RECEIVE_DISCARD)) {
		done->length = done->overflow;
		done->overflow = 0;
	} else if (unlikely(done->overflow)) {
		done->status = MSG_STATUS_TRUNCATED;
	}
	if (receive->kind == MSG_RECEIVE_MULTI_ENTRY)
		msg_multi_entry_complete(receive);
	else if (receive->kind == MSG_RECEIVE_PREFETCH)
		msg_prefetch_ended(receive);
	else
		msg_complete(msg_receive_completions(endpoint, receive->tagged), done,
			     receive->peer);
}

static struct msg_peer *source_of(const struct msg_receive *unmatched)
{
	return (struct msg_peer *)unmatched->match.pattern.source;
}

static void end_unmatched(struct msg_endpoint *endpoint, struct msg_receive *receive,
			  enum msg_status status)
{
	receive->done.status = status;
	msg_complete(endpoint->bindings.receives, &receive->done, source_of(receive));
}

/* The hello is sent at once, because the application may make no progress before the peer exits. */
static void monitor_source(struct msg_peer *source)
{
	msg_keepalive_request(source);
	if (likely(source->knows_us) || source->hello_sent || source->gone)
		return;
	msg_post_keepalives(source->endpoint);
	qp_ring_flush(&source->endpoint->client.ring);
}

/* A directed receive, which names its source, must fail if that peer dies, so the peer lists it. */
static void add_posted(struct matcher *matcher, struct msg_receive *receive)
{
	struct msg_peer *source = source_of(receive);

	receive->indexed = false;
	matcher_add_receive(matcher, &receive->match);
	if (!source)
		return;
	list_init(&receive->directed_entry);
	if (source->directed)
		list_append(source->directed, &receive->directed_entry);
	else
		source->directed = &receive->directed_entry;
	monitor_source(source);
}

void msg_receive_unpost(struct msg_endpoint *endpoint, struct msg_receive *receive)
{
	struct msg_peer *source = source_of(receive);
	struct list *entry = &receive->directed_entry;

	endpoint = msg_receiver(endpoint, receive->tagged);
	matcher_remove_receive(&endpoint->matchers[receive->tagged], &receive->match);
	if (unlikely(receive->indexed))
		match_key_remove(&endpoint->cancelable.receives, &receive->by_context);
	if (!source)
		return;
	if (source->directed == entry)
		source->directed = list_empty(entry) ? NULL : entry->next;
	list_remove(entry);
	msg_peer_put(source);
}

void msg_receive_cancel(struct msg_endpoint *endpoint, struct msg_receive *receive,
			enum msg_status status)
{
	if (receive->kind == MSG_RECEIVE_MULTI) {
		msg_multi_retire(endpoint, receive, status);
		return;
	}
	msg_receive_unpost(endpoint, receive);
	end_unmatched(endpoint, receive, status);
}

void msg_directed_fail(struct msg_peer *peer, enum msg_status status)
{
	while (peer->directed)
		msg_receive_cancel(peer->endpoint,
				   container_of(peer->directed, struct msg_receive, directed_entry),
				   status);
}

bool msg_has_posted(const struct msg_endpoint *endpoint)
{
	return !list_empty(&endpoint->matchers[false].receives);
}

void msg_posted_fail(struct msg_endpoint *endpoint, enum msg_status status)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		list_for_each(struct msg_receive, receive, &endpoint->matchers[i].receives,
			      match.entry)
			msg_receive_cancel(endpoint, receive, status);
	}
}

static never_inline int receive_claimed(struct msg_endpoint *endpoint, struct msg_receive *receive)
{
	for (struct match_key *key = match_key_oldest(&endpoint->claimed_by_context,
						      msg_context_hash(receive->done.context));
	     key; key = match_key_next(key)) {
		struct msg_unexp *unexp = container_of(key, struct msg_unexp, claim.by_context);

		if (unexp->claim.context == receive->done.context) {
			list_remove(&unexp->claim.entry);
			match_key_remove(&endpoint->claimed_by_context, key);
			msg_unexp_deliver(unexp, receive);
			return 0;
		}
	}
	return -EINVAL;
}

static never_inline void report_peek(struct msg_endpoint *endpoint, struct msg_receive *receive,
				     struct msg_unexp *unexp, bool claim)
{
	msg_set_source(&receive->done, &endpoint->bindings, &msg_sender_of(unexp)->address);
	if (claim) {
		msg_unexp_unindex(unexp);
		unexp->claim.context = receive->done.context;
		match_key_insert(&endpoint->claimed_by_context, &unexp->claim.by_context,
				 msg_context_hash(unexp->claim.context));
		list_append(&endpoint->claimed, &unexp->claim.entry);
	}
	fill_completion(&receive->done, unexp->match.tag, &unexp->envelope);
	end_unmatched(endpoint, receive, MSG_STATUS_OK);
}

static void match(struct msg_endpoint *endpoint, struct msg_receive *receive, uint32_t flags)
{
	struct matcher *matcher = &endpoint->matchers[!!(flags & MSG_OP_TAGGED)];
	struct match_message *found = matcher_find_message(matcher, &receive->match.pattern);
	bool only_peek = (flags & (MSG_OP_PEEK | MSG_OP_DISCARD)) == MSG_OP_PEEK;
	struct msg_unexp *unexp;

	if (!found) {
		if (flags & MSG_OP_PEEK)
			end_unmatched(endpoint, receive, MSG_STATUS_NO_MESSAGE);
		else if (unlikely(endpoint->bindings.is_connected) && source_of(receive) &&
			 source_of(receive)->gone)
			end_unmatched(endpoint, receive, MSG_STATUS_REMOTE_GONE);
		else
			add_posted(matcher, receive);
		return;
	}
	unexp = container_of(found, struct msg_unexp, match);
	if (!only_peek || (flags & MSG_OP_CLAIM))
		matcher_remove_message(matcher, found);
	if (only_peek)
		report_peek(endpoint, receive, unexp, flags & MSG_OP_CLAIM);
	else
		msg_unexp_deliver(unexp, receive);
}

/* Returns whether the buffer is still posted. If it is not, it may have been freed. */
static bool multi_match_one(struct msg_endpoint *endpoint, struct msg_receive *multi,
			    struct msg_unexp *unexp)
{
	uint64_t length = unexp->envelope.length;
	struct msg_receive *receive = msg_multi_fits(multi, length) ?
					      msg_multi_alloc_entry(endpoint, multi, length) :
					      NULL;
	bool posted = !multi->multi.retired;

	/* Retire it even if only memory is short, or later messages would overtake this one. */
	if (!receive) {
		msg_multi_retire(endpoint, multi, MSG_STATUS_OK);
		return false;
	}
	matcher_remove_message(&endpoint->matchers[false], &unexp->match);
	msg_unexp_deliver(unexp, receive);
	return posted;
}

static never_inline void multi_match_unexpected(struct msg_endpoint *endpoint,
						struct msg_receive *multi, uint64_t min_multi_recv)
{
	struct matcher *matcher = &endpoint->matchers[false];
	struct match_message *found;

	multi->multi = (struct msg_multi_receive){ .min_multi_recv = min_multi_recv };
	add_posted(matcher, multi);
	do
		found = matcher_find_message(matcher, &multi->match.pattern);
	while (found &&
	       multi_match_one(endpoint, multi, container_of(found, struct msg_unexp, match)));
}

static int post(struct msg_endpoint *endpoint, struct msg_receive *receive,
		const struct msg_op_args *args)
{
	struct msg_peer *source = NULL;
	int err;

	if ((args->flags & (MSG_OP_PEEK | MSG_OP_CLAIM)) == MSG_OP_CLAIM)
		return receive_claimed(endpoint, receive);
	if (args->peer && unlikely(!address_is_resolved(args->peer)) &&
	    receive->kind != MSG_RECEIVE_MULTI)
		source = msg_peer_find_predecessor(endpoint, args);
	err = args->peer && !source ? msg_peer_get_latest(endpoint, args->peer, &source) : 0;
	if (unlikely(err))
		return err;
	receive->match.pattern = (struct match_pattern){ source, args->tag, args->ignore };
	if (receive->kind == MSG_RECEIVE_MULTI)
		multi_match_unexpected(endpoint, receive, args->min_multi_recv);
	else
		match(endpoint, receive, args->flags);
	return 0;
}

static enum msg_receive_kind kind_of(uint32_t flags)
{
	if (flags & MSG_OP_MULTI_RECV)
		return MSG_RECEIVE_MULTI;
	return flags & MSG_OP_DISCARD ? MSG_RECEIVE_DISCARD : MSG_RECEIVE_PLAIN;
}

__attribute__((flatten)) int msg_receive(struct msg_endpoint *endpoint,
					 const struct msg_op_args *args)
{
	struct pool *pool = &endpoint->worker->receives;
	struct msg_receive *receive;
	int err;

	/* An application that spins on peeks must get to see new messages. */
	if (args->flags & MSG_OP_PEEK)
		msg_worker_progress(endpoint->worker);
	if (unlikely(endpoint->refusing))
		return -ENODEV;
	receive = pool_alloc(pool);
	if (unlikely(!receive))
		return pool->available ? -ENOMEM : -EAGAIN;

	msg_completion_init(&receive->done, pool, args);
	msg_iov_set(&receive->buffer, args->iov, args->iov_count, args->dmabuf);
	receive->kind = kind_of(args->flags);
	receive->tagged = args->flags & MSG_OP_TAGGED;
	receive->capacity = receive->kind == MSG_RECEIVE_DISCARD ? 0 : args->length;
	err = post(endpoint, receive, args);
	if (unlikely(err))
		msg_completion_free(&receive->done);
	return err;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Receives as the caller sees them: post, peek, claim, cancel and complete. */
#include <errno.h>

#include "provider/protocol/internal.h"

static void describe(struct msg_completion *done, uint64_t tag, const struct msg_envelope *envelope)
{
	done->length = envelope->length;
	done->tag = tag;
	done->data = envelope->data;
	done->has_data = envelope->has_data;
}

void msg_receive_accept(struct msg_receive *receive, struct msg_peer *peer, uint64_t tag,
			const struct msg_envelope *envelope, const struct msg_window *window)
{
	struct msg_completion *done = &receive->done;

	receive->peer = peer;
	receive->tagged = envelope->tagged;
	describe(done, tag, envelope);
	if (unlikely(done->length > receive->capacity)) {
		done->overflow = done->length - receive->capacity;
		done->length = receive->capacity;
	}
	if (envelope->id)
		msg_fetch_start(receive, envelope->id, envelope->has_window ? window : NULL);
}

/* Completes a receive that has been matched. */
void msg_receive_end(struct msg_receive *receive, uint8_t cause)
{
	const struct msg_reports *reports = &receive->peer->endpoint->reports;
	struct msg_completion *done = &receive->done;

	done->source = msg_source(reports, &receive->peer->address);
	done->cause = cause;
	if (unlikely(cause)) {
		done->length = 0;
		done->overflow = 0;
	} else if (unlikely(receive->kind == MSG_RECEIVE_DISCARD)) {
		done->length = done->overflow;
		done->overflow = 0;
	} else if (unlikely(done->overflow)) {
		done->cause = MSG_CAUSE_TRUNCATED;
	}
	if (receive->kind == MSG_RECEIVE_CARVED)
		msg_carved_complete(receive);
	else if (receive->kind == MSG_RECEIVE_PREFETCH)
		msg_prefetch_ended(receive);
	else
		msg_complete(reports->receives, done, receive->peer);
}

static struct msg_peer *source_of(const struct msg_receive *unmatched)
{
	return (struct msg_peer *)unmatched->match.pattern.source;
}

static void end_unmatched(struct msg_endpoint *endpoint, struct msg_receive *receive, uint8_t cause)
{
	receive->done.cause = cause;
	msg_complete(endpoint->reports.receives, &receive->done, source_of(receive));
}

/* A receive that only one peer can satisfy waits for that peer. */
static void add_posted(struct matcher *matcher, struct msg_receive *receive)
{
	struct msg_peer *source = source_of(receive);

	matcher_add_receive(matcher, &receive->match);
	if (source) {
		source->directed++;
		msg_peer_watch(source);
	}
}

void msg_receive_unpost(struct matcher *matcher, struct msg_receive *receive)
{
	matcher_remove_receive(matcher, &receive->match);
	if (source_of(receive))
		source_of(receive)->directed--;
}

static void withdraw(struct msg_endpoint *endpoint, struct matcher *matcher,
		     struct msg_receive *receive, uint8_t cause)
{
	if (receive->kind == MSG_RECEIVE_MULTI) {
		msg_multi_retire(endpoint, receive, cause);
		return;
	}
	msg_receive_unpost(matcher, receive);
	end_unmatched(endpoint, receive, cause);
}

void msg_posted_fail(struct msg_endpoint *endpoint, const struct msg_peer *peer, uint8_t cause)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		struct matcher *matcher = &endpoint->matchers[i];

		list_for_each(struct msg_receive, receive, &matcher->receives, match.link) {
			if (!peer || source_of(receive) == peer)
				withdraw(endpoint, matcher, receive, cause);
		}
	}
}

void msg_cancel(struct msg_endpoint *endpoint, const void *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		struct matcher *matcher = &endpoint->matchers[i];

		list_for_each(struct msg_receive, receive, &matcher->receives, match.link) {
			if (receive->done.context != context)
				continue;
			withdraw(endpoint, matcher, receive, MSG_CAUSE_CANCELED);
			return;
		}
	}
}

static int receive_claimed(struct msg_endpoint *endpoint, struct msg_receive *receive)
{
	list_for_each(struct msg_arrival, arrival, &endpoint->claimed, claim.link) {
		if (arrival->claim.context == receive->done.context) {
			list_remove(&arrival->claim.link);
			msg_arrival_deliver(arrival, receive);
			return 0;
		}
	}
	return -EINVAL;
}

static void report_peek(struct msg_endpoint *endpoint, struct msg_receive *receive,
			struct msg_arrival *arrival, bool claim)
{
	receive->done.source = msg_source(&endpoint->reports, &msg_sender_of(arrival)->address);
	if (claim) {
		arrival->claim.context = receive->done.context;
		list_append(&endpoint->claimed, &arrival->claim.link);
	}
	describe(&receive->done, arrival->match.tag, &arrival->envelope);
	end_unmatched(endpoint, receive, 0);
}

static void match(struct msg_endpoint *endpoint, struct msg_receive *receive, uint32_t flags)
{
	struct matcher *matcher = &endpoint->matchers[!!(flags & REQUEST_TAGGED)];
	struct match_message *found = matcher_find_message(matcher, &receive->match.pattern);
	bool only_look = (flags & (REQUEST_PEEK | REQUEST_DISCARD)) == REQUEST_PEEK;
	struct msg_arrival *arrival;

	if (!found) {
		if (flags & REQUEST_PEEK)
			end_unmatched(endpoint, receive, MSG_CAUSE_NO_MESSAGE);
		else
			add_posted(matcher, receive);
		return;
	}
	arrival = container_of(found, struct msg_arrival, match);
	if (!only_look || (flags & REQUEST_CLAIM))
		matcher_remove_message(matcher, found);
	if (only_look)
		report_peek(endpoint, receive, arrival, flags & REQUEST_CLAIM);
	else
		msg_arrival_deliver(arrival, receive);
}

/* Returns whether the buffer is still posted. If not, it may be gone. */
static bool fill_with(struct msg_endpoint *endpoint, struct msg_receive *multi,
		      struct msg_arrival *arrival)
{
	uint64_t length = arrival->envelope.length;
	struct msg_receive *receive = msg_multi_takes(multi, length) ?
					      msg_multi_carve(endpoint, multi, length) :
					      NULL;
	bool posted = !multi->multi.retired;

	/* Short of memory too, it must not stay, or later messages would overtake this one. */
	if (!receive) {
		msg_multi_retire(endpoint, multi, 0);
		return false;
	}
	matcher_remove_message(&endpoint->matchers[false], &arrival->match);
	msg_arrival_deliver(arrival, receive);
	return posted;
}

static void match_many(struct msg_endpoint *endpoint, struct msg_receive *multi, uint64_t min_room)
{
	struct matcher *matcher = &endpoint->matchers[false];
	struct match_message *found;

	multi->multi = (typeof(multi->multi)){ .min_room = min_room };
	add_posted(matcher, multi);
	do
		found = matcher_find_message(matcher, &multi->match.pattern);
	while (found && fill_with(endpoint, multi, container_of(found, struct msg_arrival, match)));
}

static int post(struct msg_endpoint *endpoint, struct msg_receive *receive,
		const struct msg_request *request)
{
	struct msg_peer *source = NULL;
	int err;

	if ((request->flags & (REQUEST_PEEK | REQUEST_CLAIM)) == REQUEST_CLAIM)
		return receive_claimed(endpoint, receive);
	err = request->peer ? msg_peer_get(endpoint, request->peer, &source) : 0;
	if (unlikely(err))
		return err;
	receive->match.pattern = (struct match_pattern){ source, request->tag, request->ignore };
	if (receive->kind == MSG_RECEIVE_MULTI)
		match_many(endpoint, receive, request->min_room);
	else
		match(endpoint, receive, request->flags);
	return 0;
}

static enum msg_receive_kind kind_of(uint32_t flags)
{
	if (flags & REQUEST_MULTI)
		return MSG_RECEIVE_MULTI;
	return flags & REQUEST_DISCARD ? MSG_RECEIVE_DISCARD : MSG_RECEIVE_PLAIN;
}

int msg_receive(struct msg_endpoint *endpoint, const struct msg_request *request)
{
	struct pool *pool = &endpoint->engine->receives;
	struct msg_receive *receive;
	int err;

	/* A caller that spins on peeks must get to see new messages. */
	if (request->flags & REQUEST_PEEK)
		msg_engine_progress(endpoint->engine);
	if (unlikely(endpoint->refusing))
		return -ENODEV;
	receive = pool_take(pool);
	if (unlikely(!receive))
		return pool->available ? -ENOMEM : -EAGAIN;

	msg_completion_init(&receive->done, pool, request);
	vector_set(&receive->buffer, request->pieces, request->piece_count, request->dmabuf);
	receive->kind = kind_of(request->flags);
	receive->capacity = receive->kind == MSG_RECEIVE_DISCARD ? 0 : request->length;
	err = post(endpoint, receive, request);
	if (unlikely(err))
		msg_completion_free(&receive->done);
	return err;
}

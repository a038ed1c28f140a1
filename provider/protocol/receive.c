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
	struct msg_completion *done = &receive->done;

	done->cause = cause;
	if (unlikely(cause)) {
		done->length = 0;
		done->overflow = 0;
	} else if (unlikely(receive->discard)) {
		done->length = done->overflow;
		done->overflow = 0;
	} else if (unlikely(done->overflow)) {
		done->cause = MSG_CAUSE_TRUNCATED;
	}
	msg_complete(receive->peer->endpoint->reports.receives, done, receive->peer);
}

static void end_unmatched(struct msg_endpoint *endpoint, struct msg_receive *receive, uint8_t cause)
{
	receive->done.cause = cause;
	msg_complete(endpoint->reports.receives, &receive->done, NULL);
}

void msg_posted_fail(struct msg_endpoint *endpoint, uint8_t cause)
{
	for (size_t i = 0; i < ARRAY_SIZE(endpoint->matchers); i++) {
		struct matcher *matcher = &endpoint->matchers[i];

		list_for_each(struct msg_receive, receive, &matcher->receives, match.link) {
			matcher_remove_receive(matcher, &receive->match);
			end_unmatched(endpoint, receive, cause);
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
			matcher_remove_receive(matcher, &receive->match);
			end_unmatched(endpoint, receive, MSG_CAUSE_CANCELED);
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
			matcher_add_receive(matcher, &receive->match);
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
	match(endpoint, receive, request->flags);
	return 0;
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
	vector_set(&receive->buffer, request->pieces, request->piece_count);
	receive->discard = request->flags & REQUEST_DISCARD;
	receive->capacity = receive->discard ? 0 : request->length;
	err = post(endpoint, receive, request);
	if (unlikely(err))
		msg_completion_free(&receive->done);
	return err;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Multi-receive buffers. One stays posted, and each message that it matches gets
 * a receive of its own, for the next free bytes. The buffer is retired once it
 * takes no more messages, and released once all that it took have ended.
 */
#include "provider/protocol/internal.h"

static uint64_t room_of(const struct msg_receive *multi)
{
	return multi->capacity - multi->multi.used;
}

static bool is_finished(const struct msg_receive *multi)
{
	return multi->multi.retired && !multi->multi.unended;
}

/* With no message to ride on, the release is a completion of its own. */
static void release(struct msg_endpoint *endpoint, struct msg_receive *multi)
{
	struct msg_completion *done = &multi->done;

	done->releases = true;
	done->wanted = true;
	if (!done->cause) {
		done->label = 0;
		done->counts = NULL;
	}
	msg_complete(endpoint->reports.receives, done, multi->match.pattern.source);
}

void msg_multi_retire(struct msg_endpoint *endpoint, struct msg_receive *multi, uint8_t cause)
{
	msg_receive_unpost(&endpoint->matchers[false], multi);
	multi->multi.retired = true;
	multi->done.cause = cause;
	if (is_finished(multi))
		release(endpoint, multi);
}

/* A message is truncated only by a buffer that has taken no other. */
bool msg_multi_takes(const struct msg_receive *multi, uint64_t length)
{
	return length <= room_of(multi) || !multi->multi.used;
}

struct msg_receive *msg_multi_carve(struct msg_endpoint *endpoint, struct msg_receive *multi,
				    uint64_t length)
{
	struct msg_receive *receive = pool_take(multi->done.pool);

	if (unlikely(!receive))
		return NULL;
	receive->done = multi->done;
	list_init(&receive->done.link);
	if (receive->done.dmabuf)
		receive->done.dmabuf->borrowers++;
	receive->done.place += multi->multi.used;
	receive->kind = MSG_RECEIVE_CARVED;
	receive->carved_from = multi;
	receive->capacity = min_u64(length, room_of(multi));
	receive->buffer.dmabuf = multi->buffer.dmabuf;
	receive->buffer.pieces[0] = (struct iovec){
		multi->buffer.pieces[0].iov_base + multi->multi.used,
		receive->capacity,
	};

	multi->multi.used += receive->capacity;
	multi->multi.unended++;
	if (room_of(multi) < multi->multi.min_room || !room_of(multi))
		msg_multi_retire(endpoint, multi, 0);
	return receive;
}

void msg_carved_complete(struct msg_receive *receive)
{
	struct msg_endpoint *endpoint = receive->peer->endpoint;
	struct msg_receive *multi = receive->carved_from;
	struct msg_completion *done = &receive->done;
	bool rides;

	multi->multi.unended--;
	/* Callers look for the flag among successes. */
	rides = is_finished(multi) && done->wanted && !done->cause && !multi->done.cause;
	done->releases = rides;
	msg_complete(endpoint->reports.receives, done, receive->peer);
	if (rides)
		msg_completion_free(&multi->done);
	else if (is_finished(multi))
		release(endpoint, multi);
}

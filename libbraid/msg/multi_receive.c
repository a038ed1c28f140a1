// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Multi-receive buffers. The buffer stays posted, and each message that it matches gets an entry: a
 * receive of its own for the next free bytes. The buffer is retired once it takes no more messages,
 * and is released once all its entries have completed.
 */
#include "libbraid/msg/multi_receive.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/receive.h"

static uint64_t space_left(const struct msg_receive *multi)
{
	return multi->capacity - multi->multi.used;
}

static bool is_finished(const struct msg_receive *multi)
{
	return multi->multi.retired && !multi->multi.pending;
}

/* Reports the release in a completion of its own, when no entry's completion can carry it. */
static void release(struct msg_endpoint *endpoint, struct msg_receive *multi)
{
	struct msg_completion *done = &multi->done;

	done->releases = true;
	done->signaled = true;
	if (!done->status) {
		done->cq_flags = 0;
		done->counts = NULL;
	}
	msg_complete(msg_receive_completions(endpoint, false), done, multi->match.pattern.source);
}

void msg_multi_retire(struct msg_endpoint *endpoint, struct msg_receive *multi,
		      enum msg_status status)
{
	msg_receive_unpost(endpoint, multi);
	multi->multi.retired = true;
	multi->done.status = status;
	if (is_finished(multi))
		release(endpoint, multi);
}

/* A message is truncated only if it is too long for a buffer that is still empty. */
bool msg_multi_fits(const struct msg_receive *multi, uint64_t length)
{
	return length <= space_left(multi) || !multi->multi.used;
}

struct msg_receive *msg_multi_alloc_entry(struct msg_endpoint *endpoint, struct msg_receive *multi,
					  uint64_t length)
{
	struct msg_receive *receive = pool_alloc(multi->done.pool);

	if (unlikely(!receive))
		return NULL;
	receive->done = multi->done;
	list_init(&receive->done.entry);
	if (receive->done.dmabuf)
		receive->done.dmabuf->refcount++;
	receive->done.buf += multi->multi.used;
	receive->kind = MSG_RECEIVE_MULTI_ENTRY;
	receive->parent = multi;
	receive->capacity = min_u64(length, space_left(multi));
	receive->buffer.dmabuf = multi->buffer.dmabuf;
	receive->buffer.iov[0] = (struct iovec){
		multi->buffer.iov[0].iov_base + multi->multi.used,
		receive->capacity,
	};

	multi->multi.used += receive->capacity;
	multi->multi.pending++;
	if (space_left(multi) < multi->multi.min_multi_recv || !space_left(multi))
		msg_multi_retire(endpoint, multi, MSG_STATUS_OK);
	return receive;
}

never_inline void msg_multi_entry_complete(struct msg_receive *receive)
{
	struct msg_endpoint *endpoint = receive->peer->endpoint;
	struct msg_receive *multi = receive->parent;
	struct msg_completion *done = &receive->done;
	bool piggybacked;

	multi->multi.pending--;
	/* Applications look for FI_MULTI_RECV only in successful completions. */
	piggybacked = is_finished(multi) && done->signaled && !done->status && !multi->done.status;
	done->releases = piggybacked;
	msg_complete(msg_receive_completions(endpoint, false), done, receive->peer);
	if (piggybacked)
		msg_completion_free(&multi->done);
	else if (is_finished(multi))
		release(endpoint, multi);
}

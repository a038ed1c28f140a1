/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What sends, receives, RMA operations and collectives have in common: starting and completing an
 * operation, and the rules for copying its buffer.
 */
#ifndef BRAID_LIBBRAID_MSG_OP_H
#define BRAID_LIBBRAID_MSG_OP_H

#include "libbraid/msg/msg.h"

struct msg_peer;

/* Fewer bytes than this are faster to copy than to register. */
#define MSG_MIN_ZCOPY (16 * KIB)
/* After registration has failed, at most this much is copied before it is tried again. */
#define MSG_MAX_COPY_BATCH MIB

/*
 * Counts the operation, and appends its completion to the queue. The operation is freed instead if
 * queue is NULL, or if it succeeded and is not signaled.
 */
void msg_complete_at(struct list *queue, struct msg_completion *completion);
/* Does the same, but first records the peer that a failure concerns. peer may be NULL. */
void msg_complete(struct list *queue, struct msg_completion *completion,
		  const struct msg_peer *peer);

static inline void msg_completion_init(struct msg_completion *completion, struct pool *pool,
				       const struct msg_op_args *args)
{
	list_init(&completion->entry);
	completion->pool = pool;
	completion->dmabuf = args->dmabuf;
	if (unlikely(completion->dmabuf))
		completion->dmabuf->refcount++;
	completion->context = args->context;
	completion->cq_flags = args->cq_flags;
	completion->length = 0;
	completion->overflow = 0;
	completion->tag = args->tag;
	completion->data = 0;
	completion->source = MSG_NO_SOURCE;
	completion->buf = args->buf;
	completion->has_data = false;
	completion->releases = false;
	completion->one_sided = false;
	completion->fenced = args->flags & MSG_OP_FENCE;
	completion->counts = args->counts;
	completion->signaled = args->flags & MSG_OP_SIGNALED;
	completion->must_drain = false;
	completion->no_context = false;
	completion->status = MSG_STATUS_OK;
}

/* Returns whether the application will learn of a success, from a CQ or a counter. */
static inline bool msg_is_observed(const struct msg_completion *operation)
{
	return operation->signaled || operation->counts;
}

/*
 * An application need not wait for an inject or a short unsignaled operation before it closes the
 * endpoint, so closing has to deliver those.
 */
static inline bool msg_op_must_drain(const struct msg_op_args *args)
{
	return args->length <= MSG_MAX_INJECT &&
	       (args->flags & (MSG_OP_INJECT | MSG_OP_SIGNALED)) != MSG_OP_SIGNALED;
}

/*
 * Returns whether the CPU can copy a range of an operation's buffer without a fault. The check
 * costs a system call, so the buffer of a short operation is trusted.
 */
static inline bool msg_can_copy(const struct msg_completion *message, const struct msg_iov *buffer,
				uint64_t offset, uint64_t end, bool write)
{
	return message->length < MSG_MIN_ZCOPY ||
	       msg_iov_usable(buffer, offset, end - offset, write);
}

#endif

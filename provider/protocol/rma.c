// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Reads, writes and atomics on a peer's regions. Each waits its turn among the sends, and
 * then goes to the NIC in parts: as few as its vectors and the locked-memory
 * limit allow.
 */
#include <errno.h>

#include "provider/protocol/internal.h"
#include "uapi/braid_atomic.h"

static struct msg_engine *engine_of(const struct msg_rma *rma)
{
	return rma->peer->endpoint->engine;
}

static bool is_queued(const struct msg_rma *rma)
{
	return !list_empty(&rma->done.link);
}

/* Posts no more of it. It completes once the NIC has given back its parts. */
void msg_rma_end(struct msg_rma *rma, uint8_t cause)
{
	if (is_queued(rma)) {
		list_remove(&rma->done.link);
		rma->peer->backlog_count--;
	}
	rma->done.cause = rma->done.cause ?: cause;
	if (rma->parts)
		return;
	if (rma->copy && rma->opcode == BRAID_OP_WRITE)
		msg_unpark(engine_of(rma), rma->copy, rma->done.length);
	else
		free(rma->copy);
	msg_peer_finish(rma->peer, &rma->done);
}

/* Where the next part goes at the peer, and the most that it may be. */
static struct msg_window next_target(const struct msg_rma *rma)
{
	const struct msg_window *target = rma->targets;
	uint64_t offset = rma->offset;

	if (offset == rma->done.length)
		return (struct msg_window){ .key = rma->counted_key };
	for (; offset >= target->length; target++)
		offset -= target->length;
	return (struct msg_window){ target->address + offset,
				    min_u64(target->length - offset,
					    rma->done.length - rma->offset),
				    target->key & ~MSG_KEY_COUNTED };
}

/* Each of these finds a place that the NIC can reach for the part's bytes, or fails to. */

static bool use_pin(struct msg_rma *rma, struct msg_part *part)
{
	struct msg_engine *engine = engine_of(rma);
	struct iovec run = vector_run(&rma->buffer, rma->offset,
				      min_u64(part->length, engine->window_size));

	if (vector_pin(&rma->buffer, &engine->pinner, run,
		       rma->reads ? BRAID_ACCESS_LOCAL_WRITE : 0, &part->pin))
		return false;
	part->address = vector_address(&rma->buffer, run);
	part->length = run.iov_len;
	return true;
}

/* Other peers hold every buffer, and may be stalled for good. */
static bool use_spare(const struct msg_rma *rma, struct msg_part *part)
{
	void *spare = malloc(part->size);

	if (!spare || pin_acquire_private(&engine_of(rma)->pinner, spare, part->size,
					  BRAID_ACCESS_LOCAL_WRITE, &part->pin)) {
		free(spare);
		return false;
	}
	part->spare = spare;
	part->address = (uintptr_t)spare;
	msg_part_fill(rma, part, spare);
	return true;
}

static bool use_copy(const struct msg_rma *rma, struct msg_part *part)
{
	if ((!rma->reads && part->size <= BRAID_MAX_INLINE) || msg_has_buffer(rma->peer))
		return true;
	return !rma->peer->buffers && !rma->parts && use_spare(rma, part);
}

/* Shortens the part to a range that has been found safe to copy, if there is one. */
static bool plan_copy(struct msg_rma *rma, struct msg_part *part)
{
	if (rma->offset >= rma->copy_end) {
		rma->copy_end = rma->offset + min_u64(part->length, MSG_MAX_COPIED);
		if (!msg_can_copy(&rma->done, &rma->buffer, rma->offset, rma->copy_end, rma->reads))
			return false;
	}
	part->length = min_u64(part->length, rma->copy_end - rma->offset);
	return true;
}

enum readiness {
	READY,
	WAITING,
	BAD_BUFFER,
};

static bool is_pinned_already(const struct msg_rma *rma)
{
	return dmabuf_holds(rma->buffer.dmabuf, vector_run(&rma->buffer, rma->offset, 1).iov_base);
}

static enum readiness find_local(struct msg_rma *rma, struct msg_part *part)
{
	if (is_pinned_already(rma) ||
	    (part->length >= MSG_MIN_PINNED && rma->offset >= rma->copy_end)) {
		if (use_pin(rma, part))
			return READY;
		/* Parts under way will give back their pins, which is quicker than copying. */
		if (rma->parts)
			return WAITING;
	}
	if (!plan_copy(rma, part))
		return BAD_BUFFER;
	part->length = min_u64(part->length, MSG_MAX_PACKET);
	part->size = part->length;
	return use_copy(rma, part) ? READY : WAITING;
}

static enum readiness prepare_atomic(const struct msg_rma *rma, struct msg_part *part)
{
	part->length = min_u64(part->length, BRAID_MAX_ATOMIC);
	part->size = part->length << braid_atomic_compares((uint8_t)rma->atomic);
	part->argument[0] = rma->atomic;
	return use_copy(rma, part) ? READY : WAITING;
}

static enum readiness prepare_part(struct msg_rma *rma, struct msg_part *part)
{
	enum readiness readiness;

	if (!part->length) {
		/* All that is left is the notice, which must not come before the rest is done. */
		part->opcode = BRAID_OP_WRITE;
		return rma->parts ? WAITING : READY;
	}
	part->opcode = rma->opcode;
	if (rma->opcode == BRAID_OP_ATOMIC)
		return prepare_atomic(rma, part);
	readiness = find_local(rma, part);
	part->size = part->length;
	return readiness;
}

bool msg_rma_step(struct msg_rma *rma)
{
	struct msg_window target = next_target(rma);
	struct msg_part part = { .offset = rma->offset, .length = target.length };
	enum readiness readiness = prepare_part(rma, &part);

	if (readiness == BAD_BUFFER)
		msg_rma_end(rma, BRAID_STATUS_LOCAL_ACCESS);
	if (readiness != READY)
		return readiness == BAD_BUFFER;

	rma->offset += part.length;
	if (rma->notice && rma->offset == rma->done.length && part.opcode == BRAID_OP_WRITE &&
	    !rma->parts && (!rma->counted_key || target.key == rma->counted_key)) {
		part.opcode = BRAID_OP_WRITE_IMMEDIATE;
		part.argument[0] = rma->done.data;
		part.argument[1] = rma->notice;
		rma->notice = 0;
	}
	rma->parts++;
	msg_post_part(rma, &part, &target);
	if (rma->offset == rma->done.length && !rma->notice)
		msg_rma_end(rma, 0);
	return true;
}

/* Copies out the bytes that the part sends. */
void msg_part_fill(const struct msg_rma *rma, const struct msg_part *part, void *room)
{
	if (rma->opcode == BRAID_OP_WRITE)
		vector_read(&rma->buffer, part->offset, room, part->length);
	if (rma->opcode != BRAID_OP_ATOMIC)
		return;
	memcpy(room, rma->copy + part->offset, part->length);
	if (part->size > part->length)
		memcpy(room + part->length, rma->copy + rma->done.length + part->offset,
		       part->length);
}

/* copied is where the bytes that came back landed, if not in the caller's buffer. */
void msg_part_settled(struct msg_rma *rma, struct msg_part *part, const void *copied, uint8_t cause)
{
	msg_unpin(engine_of(rma), &part->pin, cause);
	copied = copied ?: part->spare;
	if (copied && rma->reads && !cause)
		vector_write(&rma->buffer, part->offset, copied, part->length);
	free(part->spare);
	rma->parts--;
	if (cause || !is_queued(rma))
		msg_rma_end(rma, cause);
}

static void rma_init(struct msg_rma *rma, struct msg_peer *peer, const struct msg_request *request)
{
	msg_completion_init(&rma->done, &peer->endpoint->engine->rmas, request);
	rma->done.one_sided = true;
	rma->done.length = request->length;
	rma->done.data = request->flags & REQUEST_WITH_DATA ? request->data : 0;
	rma->peer = peer;
	vector_set(&rma->buffer, request->pieces, request->piece_count, request->dmabuf);
	for (size_t i = 0; i < request->target_count; i++)
		rma->targets[i] = request->targets[i];
	rma->copy = NULL;
	rma->offset = 0;
	rma->copy_end = 0;
	rma->flags = request->flags;
	rma->parts = 0;
	rma->reads = request->flags & REQUEST_READ;
	rma->opcode = request->payload ? BRAID_OP_ATOMIC :
		      rma->reads       ? BRAID_OP_READ :
					 BRAID_OP_WRITE;
	rma->atomic = request->atomic;
	rma->notice = msg_notice_for(request);
	rma->counted_key = msg_counted_key(request);
}

static bool keep_payload(struct msg_rma *rma, const struct msg_request *request)
{
	size_t size = request->length << braid_atomic_compares((uint8_t)request->atomic);

	if (!request->payload || !size)
		return true;
	rma->copy = malloc(size);
	return rma->copy && memcpy(rma->copy, request->payload, size);
}

/* Keeps what is left of an injected write that could not go at once. */
static void park(struct msg_rma *rma)
{
	if (!rma->done.length)
		return;
	rma->copy = msg_park(engine_of(rma), &rma->buffer, rma->done.length);
	if (!rma->copy)
		msg_rma_end(rma, BRAID_STATUS_NO_RESOURCES);
}

int msg_rma(struct msg_endpoint *endpoint, const struct msg_request *request)
{
	struct pool *pool = &endpoint->engine->rmas;
	struct msg_peer *peer;
	struct msg_rma *rma;
	int err = msg_peer_for_request(endpoint, request, &peer);

	if (unlikely(err))
		return err;
	if (request->flags & REQUEST_INJECT && !msg_can_park(endpoint->engine, request->length))
		return -EAGAIN;
	rma = pool_take(pool);
	if (unlikely(!rma))
		return pool->available ? -ENOMEM : -EAGAIN;
	rma_init(rma, peer, request);
	if (unlikely(!keep_payload(rma, request))) {
		msg_completion_free(&rma->done);
		return -ENOMEM;
	}
	msg_peer_enqueue(peer, &rma->done, request->flags);
	/* It may have completed and gone, but not if it is still last in the backlog. */
	if (request->flags & REQUEST_INJECT && peer->backlog.prev == &rma->done.link)
		park(rma);
	return 0;
}

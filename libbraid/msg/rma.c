// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * RMA reads, writes and atomics. Each waits in its peer's backlog among the sends, and is then
 * posted in segments, as few as its scatter lists and the locked-memory limit allow. Long segments
 * are registered, and short ones go inline or through a bounce buffer.
 */
#include "libbraid/msg/rma.h"

#include <errno.h>

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/inject_buffer.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/remote_event.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/worker.h"
#include "uapi/braid_atomic.h"
#include "util/log.h"

/* This fits a bounce buffer, and also a record in shared memory together with its request. */
#define MAX_COPIED_SEGMENT (8 * KIB)

static struct msg_worker *worker_of(const struct msg_rma *rma)
{
	return rma->peer->endpoint->worker;
}

static bool is_queued(const struct msg_rma *rma)
{
	return !list_empty(&rma->done.entry);
}

void msg_rma_end(struct msg_rma *rma, enum msg_status status)
{
	if (is_queued(rma)) {
		list_remove(&rma->done.entry);
		rma->peer->sched.backlog_count--;
	}
	rma->done.status = rma->done.status ?: status;
	if (rma->segments)
		return;
	if (rma->copy && rma->opcode == BRAID_OP_WRITE)
		msg_inject_buffer_free(worker_of(rma), rma->copy, rma->done.length);
	else
		free(rma->copy);
	msg_peer_finish(rma->peer, &rma->done, rma->peer->endpoint->bindings.sends);
}

/*
 * Returns the status of an operation whose data has been posted, but whose immediate data has failed.
 * A peer may see an atomic's effect and close, and then has no counter left to be told.
 */
static enum msg_status status_without_imm(const struct msg_rma *rma, enum msg_status status)
{
	bool peer_is_gone = status == MSG_STATUS_REMOTE_CLOSED || status == MSG_STATUS_REMOTE_GONE;

	return peer_is_gone && rma->done.length && !(rma->flags & MSG_OP_CQ_DATA) ? MSG_STATUS_OK :
										    status;
}

void msg_rma_fail(struct msg_rma *rma, enum msg_status status)
{
	msg_rma_end(rma,
		    rma->offset == rma->done.length ? status_without_imm(rma, status) : status);
}

/* Returns where the next segment goes at the peer, and its greatest possible length. */
static struct msg_rma_iov next_target(const struct msg_rma *rma)
{
	const struct msg_rma_iov *target = rma->targets;
	uint64_t offset = rma->offset;

	if (offset == rma->done.length)
		return (struct msg_rma_iov){ .key = rma->counted_key };
	for (; offset >= target->length; target++)
		offset -= target->length;
	return (struct msg_rma_iov){
		target->address + offset,
		min_u64(target->length - offset, rma->done.length - rma->offset), target->key
	};
}

/* Each use_*() function finds memory that the NIC can access for the segment, or returns false. */

static bool use_zcopy(struct msg_rma *rma, struct msg_rma_segment *segment)
{
	struct msg_worker *worker = worker_of(rma);
	struct iovec range = msg_iov_range(&rma->buffer, rma->offset,
					   min_u64(segment->length, worker->max_segment));

	if (msg_iov_get_mr(&rma->buffer, &worker->mr_cache, range,
			   rma->reads ? BRAID_ACCESS_LOCAL_WRITE : 0, &segment->mr))
		return false;
	segment->address = msg_iov_address(&rma->buffer, range);
	segment->length = range.iov_len;
	return true;
}

/*
 * This is the last resort when other peers hold every bounce buffer, and may be stalled for ever.
 */
static bool use_private_bounce(const struct msg_rma *rma, struct msg_rma_segment *segment)
{
	void *private_bounce = malloc(segment->size);

	if (!private_bounce ||
	    mr_get_private(&worker_of(rma)->mr_cache, private_bounce, segment->size,
			   BRAID_ACCESS_LOCAL_WRITE, NULL, &segment->mr)) {
		free(private_bounce);
		return false;
	}
	segment->private_bounce = private_bounce;
	segment->address = (uintptr_t)private_bounce;
	msg_segment_fill(rma, segment, private_bounce);
	return true;
}

static bool use_copy(const struct msg_rma *rma, struct msg_rma_segment *segment)
{
	const struct msg_path *path = msg_rma_path(rma->peer);

	if (path->can_copy_segment(rma, segment))
		return true;
	return path->has_zcopy && !rma->peer->usage.bounces && !rma->segments &&
	       use_private_bounce(rma, segment);
}

/* Shortens the segment to a range that is safe to copy. Returns false if the buffer is bad. */
static bool plan_copy(struct msg_rma *rma, struct msg_rma_segment *segment)
{
	if (rma->offset >= rma->copy_end) {
		rma->copy_end = rma->offset + min_u64(segment->length, MSG_MAX_COPY_BATCH);
		if (!msg_can_copy(&rma->done, &rma->buffer, rma->offset, rma->copy_end, rma->reads))
			return false;
	}
	segment->length = min_u64(segment->length, rma->copy_end - rma->offset);
	return true;
}

enum readiness {
	READY,
	WAITING,
	BAD_BUFFER,
};

static bool is_in_dmabuf(const struct msg_rma *rma)
{
	return dmabuf_holds(rma->buffer.dmabuf,
			    msg_iov_range(&rma->buffer, rma->offset, 1).iov_base);
}

static enum readiness prepare_local(struct msg_rma *rma, struct msg_rma_segment *segment)
{
	if (rma->local_key) {
		struct iovec range = msg_iov_range(&rma->buffer, rma->offset, segment->length);

		segment->mr = mr_borrow(rma->local_key);
		segment->address = (uintptr_t)range.iov_base;
		segment->length = range.iov_len;
		return READY;
	}
	if (msg_rma_path(rma->peer)->has_zcopy &&
	    (is_in_dmabuf(rma) ||
	     (segment->length >= MSG_MIN_ZCOPY && rma->offset >= rma->copy_end))) {
		if (use_zcopy(rma, segment))
			return READY;
		/* Outstanding segments will unpin memory, and waiting is faster than copying. */
		if (rma->segments)
			return WAITING;
		braid_log(BRAID_LOG_DEBUG,
			  "cannot register an RMA buffer for %s: copying it instead",
			  msg_peer_text(rma->peer));
	}
	if (!plan_copy(rma, segment))
		return BAD_BUFFER;
	segment->length = min_u64(segment->length, MAX_COPIED_SEGMENT);
	segment->size = segment->length;
	return use_copy(rma, segment) ? READY : WAITING;
}

static enum readiness prepare_atomic(const struct msg_rma *rma, struct msg_rma_segment *segment)
{
	segment->length = min_u64(segment->length, BRAID_MAX_ATOMIC);
	segment->size = segment->length << braid_atomic_compares((uint8_t)rma->atomic);
	segment->argument[0] = rma->atomic;
	return use_copy(rma, segment) ? READY : WAITING;
}

static enum readiness prepare_segment(struct msg_rma *rma, struct msg_rma_segment *segment)
{
	enum readiness readiness;

	if (!segment->length) {
		/* Only the immediate data is left, and it must not overtake the other segments. */
		segment->opcode = BRAID_OP_WRITE;
		return !rma->segments && msg_rma_path(rma->peer)->can_copy_segment(rma, segment) ?
			       READY :
			       WAITING;
	}
	segment->opcode = rma->opcode;
	if (rma->opcode == BRAID_OP_ATOMIC)
		return prepare_atomic(rma, segment);
	readiness = prepare_local(rma, segment);
	segment->size = segment->length;
	return readiness;
}

bool msg_rma_step(struct msg_rma *rma)
{
	struct msg_rma_iov target = next_target(rma);
	struct msg_rma_segment segment = { .offset = rma->offset, .length = target.length };
	enum readiness readiness = prepare_segment(rma, &segment);

	if (readiness == BAD_BUFFER)
		msg_rma_end(rma, MSG_STATUS_LOCAL_ACCESS);
	if (readiness != READY)
		return readiness == BAD_BUFFER;

	rma->offset += segment.length;
	/*
	 * The last segment of a write carries the immediate data if no other is outstanding.
	 * Otherwise an empty write follows.
	 */
	if (rma->imm && rma->offset == rma->done.length && segment.opcode == BRAID_OP_WRITE &&
	    !rma->segments && (!(rma->imm & MSG_IMM_COUNTED) || target.key == rma->counted_key)) {
		segment.opcode = BRAID_OP_WRITE_IMMEDIATE;
		segment.argument[0] = rma->done.data;
		segment.argument[1] = rma->imm;
		rma->imm = 0;
	}
	rma->segments++;
	msg_rma_path(rma->peer)->post_segment(rma, &segment, &target);
	if (rma->offset == rma->done.length && !rma->imm)
		msg_rma_end(rma, MSG_STATUS_OK);
	return true;
}

void msg_segment_fill(const struct msg_rma *rma, const struct msg_rma_segment *segment, void *to)
{
	if (rma->opcode == BRAID_OP_WRITE)
		msg_iov_read(&rma->buffer, segment->offset, to, segment->length);
	if (rma->opcode != BRAID_OP_ATOMIC)
		return;
	memcpy(to, rma->copy + segment->offset, segment->length);
	if (segment->size > segment->length)
		memcpy(to + segment->length, rma->copy + rma->done.length + segment->offset,
		       segment->length);
}

void msg_segment_completed(struct msg_rma *rma, struct msg_rma_segment *segment, const void *copied,
			   enum msg_status status)
{
	msg_mr_release(worker_of(rma), &segment->mr, status);
	copied = copied ?: segment->private_bounce;
	if (copied && rma->reads && !status)
		msg_iov_write(&rma->buffer, segment->offset, copied, segment->length);
	free(segment->private_bounce);
	rma->segments--;
	if (unlikely(status) && !segment->length)
		status = status_without_imm(rma, status);
	if (status || !is_queued(rma))
		msg_rma_end(rma, status);
}

static void rma_init(struct msg_rma *rma, struct msg_peer *peer, const struct msg_op_args *args)
{
	const struct msg_bindings *bindings = &peer->endpoint->bindings;
	const struct msg_rma_iov *counted = msg_counted_target(bindings, args);
	uint64_t key_mask = bindings->chosen_keys ? UINT64_MAX : ~MSG_KEY_COUNTED;

	msg_completion_init(&rma->done, &peer->endpoint->worker->rmas, args);
	rma->done.one_sided = true;
	rma->done.must_drain = msg_op_must_drain(args);
	rma->done.length = args->length;
	rma->done.data = args->flags & MSG_OP_CQ_DATA ? args->data : 0;
	rma->peer = peer;
	msg_iov_set(&rma->buffer, args->iov, args->iov_count, args->dmabuf);
	for (size_t i = 0; i < args->target_count; i++) {
		rma->targets[i] = args->targets[i];
		rma->targets[i].key &= key_mask;
	}
	rma->copy = NULL;
	rma->local_key = args->local_key;
	rma->offset = 0;
	rma->copy_end = 0;
	rma->flags = args->flags;
	rma->segments = 0;
	rma->reads = args->flags & MSG_OP_READ;
	rma->opcode = args->payload ? BRAID_OP_ATOMIC : rma->reads ? BRAID_OP_READ : BRAID_OP_WRITE;
	rma->atomic = args->atomic;
	rma->imm = msg_imm_for(args, counted);
	rma->counted_key = counted ? counted->key & key_mask : 0;
}

static bool keep_payload(struct msg_rma *rma, const struct msg_op_args *args)
{
	size_t size = args->length << braid_atomic_compares((uint8_t)args->atomic);

	if (!args->payload || !size)
		return true;
	rma->copy = malloc(size);
	return rma->copy && memcpy(rma->copy, args->payload, size);
}

/* Copies an injected write that could not be posted in full. */
static void buffer_inject(struct msg_rma *rma)
{
	if (!rma->done.length)
		return;
	rma->copy = msg_inject_buffer_alloc(worker_of(rma), &rma->buffer, rma->done.length);
	if (!rma->copy)
		msg_rma_end(rma, MSG_STATUS_NO_RESOURCES);
}

int msg_rma(struct msg_endpoint *endpoint, const struct msg_op_args *args)
{
	struct pool *pool = &endpoint->worker->rmas;
	struct msg_peer *peer;
	struct msg_rma *rma;
	int err = msg_peer_for_op(endpoint, args, &peer);

	if (unlikely(err))
		return err;
	if (args->flags & MSG_OP_INJECT && !msg_inject_buffer_fits(endpoint->worker, args->length))
		return -EAGAIN;
	rma = pool_alloc(pool);
	if (unlikely(!rma))
		return pool->available ? -ENOMEM : -EAGAIN;
	rma_init(rma, peer, args);
	if (unlikely(!keep_payload(rma, args))) {
		msg_completion_free(&rma->done);
		return -ENOMEM;
	}
	msg_peer_enqueue(peer, &rma->done, args->flags);
	/* The operation may have been freed, but not if it is still last in the backlog. */
	if (args->flags & MSG_OP_INJECT && peer->sched.backlog.prev == &rma->done.entry)
		buffer_inject(rma);
	return 0;
}

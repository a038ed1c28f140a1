// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Sends, from posting to completion. A send that reaches the head of its peer's backlog is
 * transmitted eagerly, or starts a rendezvous.
 */
#include "libbraid/msg/send.h"

#include <errno.h>

#include "libbraid/msg/ack.h"
#include "libbraid/msg/bundle.h"
#include "libbraid/msg/cancel.h"
#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/inject_buffer.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/rndv_send.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"
#include "util/system.h"

/* This is long enough for other operations that the same fault affects to fail first. */
#define ERROR_DELAY (2ULL * BRAID_KEEPALIVE_INTERVAL_MS * MSEC)

/* From this length, one copy by CMA is faster than two through a local peer's ring. */
#define MIN_CMA (24 * KIB)

static bool goes_eagerly(const struct msg_peer *peer, uint64_t length, uint32_t flags)
{
	return length <= MSG_MAX_EAGER && !(flags & MSG_OP_MATCH_COMPLETE) &&
	       msg_credit_can_send(&peer->credit, length);
}

/* The receiver fetches such a message at once, matched or not, so it completes as an eager one. */
static bool prefers_cma(const struct msg_send *send)
{
	const struct msg_peer *peer = send->peer;

	return send->done.length >= MIN_CMA && peer->uses_shm &&
	       peer->shm->features & SHM_FEATURE_CMA && !send->buffer.dmabuf &&
	       send->buffer.iov[0].iov_len == send->done.length && msg_is_observed(&send->done);
}

/*
 * Chooses the queue for a failed send that has no context, such as an inject. Open MPI dereferences
 * the context of every error entry. The error is therefore deferred, so that an operation that the
 * application waits for reports the fault first. A message to a peer that closed normally is no
 * fault of the job, and gives only a warning.
 */
static struct list *queue_without_context(struct msg_send *send)
{
	struct msg_endpoint *endpoint = send->peer->endpoint;

	if (send->done.status == MSG_STATUS_REMOTE_CLOSED) {
		braid_warn("dropped a message to %s: %s", msg_peer_text(send->peer),
			   msg_status_text(send->done.status));
		return NULL;
	}
	if (!(send->flags & MSG_OP_TAGGED))
		return endpoint->bindings.sends;
	if (list_empty(&endpoint->deferred_errors))
		endpoint->deferred_errors_due = braid_now() + ERROR_DELAY;
	send->done.no_context = true;
	return &endpoint->deferred_errors;
}

void msg_deferred_errors_report(struct msg_endpoint *endpoint)
{
	if (endpoint->bindings.sends && braid_now() < endpoint->deferred_errors_due)
		return;
	list_for_each(struct msg_completion, error, &endpoint->deferred_errors, entry) {
		if (endpoint->bindings.sends)
			list_move_to_end(endpoint->bindings.sends, &error->entry);
		else
			msg_completion_free(error);
	}
}

static void complete(struct msg_send *send)
{
	const struct msg_bindings *bindings = &send->peer->endpoint->bindings;
	struct list *queue = bindings->sends;

	if (unlikely(send->done.status) && !send->done.context && !send->done.signaled &&
	    bindings->selective)
		queue = queue_without_context(send);
	if (send->copy)
		msg_inject_buffer_free(send->peer->endpoint->worker, send->copy, send->done.length);
	msg_peer_finish(send->peer, &send->done, queue);
}

void msg_send_end(struct msg_send *send, enum msg_status status)
{
	list_remove(&send->done.entry);
	msg_send_unindex(send);
	send->done.status = send->done.status ?: status;
	if (!send->wqes)
		complete(send);
}

void msg_send_wqe_completed(struct msg_send *send, enum msg_status status)
{
	send->done.status = send->done.status ?: status;
	if (!--send->wqes && list_empty(&send->done.entry))
		complete(send);
}

static bool needs_ack(const struct msg_send *send)
{
	return unlikely(send->flags & MSG_OP_DELIVERY_COMPLETE) && msg_is_observed(&send->done) &&
	       send->peer->endpoint->state == MSG_OPEN;
}

/*
 * Reports a send as complete while its packets are in flight. The send itself goes on as an inject,
 * so closing waits for it and a failure is still reported. If memory is short, it completes as usual.
 */
static void complete_early(struct msg_send *send)
{
	struct msg_endpoint *endpoint = send->peer->endpoint;
	struct msg_completion *done = pool_alloc(send->done.pool);

	endpoint->drain_count += !send->done.must_drain;
	send->done.must_drain = true;
	if (!done)
		return;
	*done = send->done;
	list_init(&done->entry);
	msg_complete_at(endpoint->bindings.sends, done);
	send->done.context = NULL;
	send->done.signaled = false;
}

/*
 * A copy from a dma-buf may have failed, which only the send's own completion can report. A long send
 * behind many unacknowledged bytes may not fit the cwnd, and would be delayed if its caller left.
 */
static bool completes_early(const struct msg_send *send)
{
	return send->flags & MSG_OP_BUFFERED && send->done.signaled && !send->done.status &&
	       !send->done.dmabuf &&
	       (send->done.length <= MSG_MAX_INJECT ||
		send->peer->usage.bounces <= MSG_MAX_EAGER / MSG_MAX_PACKET + 1);
}

/* Adds as much payload as fits to the packet, and transmits it. */
static bool send_eagerly(struct msg_send *send, struct msg_tx_packet *packet)
{
	struct msg_peer *peer = send->peer;
	uint64_t left = send->done.length - send->offset;
	bool early = completes_early(send);

	packet->length = msg_payload_limit(peer, packet->body_size, left);
	if (left && !packet->length)
		return false;
	if (packet->length == left && needs_ack(send)) {
		if (!msg_peer_activate(peer))
			return false;
		packet->flags |= MSG_WIRE_ACK_REQ;
	}
	msg_send_unindex(send);
	packet->buffer = &send->buffer;
	packet->offset = send->offset;
	packet->must_drain = send->flags & MSG_OP_INJECT_COMPLETE;
	packet->send = packet->must_drain ? NULL : send;
	packet->ack_wanted = packet->length == left && packet->send &&
			     msg_is_observed(&send->done) && !early;
	if (packet->type != MSG_PKT_FRAGMENT)
		peer->credit.tx_used += msg_eager_cost(send->done.length);
	peer->sched.level = MSG_LEVEL_SENT;
	send->wqes += msg_transmit(peer, packet);
	send->offset += packet->length;
	if (packet->length < left)
		return true;
	peer->sched.backlog_count--;
	if (send->wqes && early)
		complete_early(send);
	if (unlikely(packet->flags & MSG_WIRE_ACK_REQ))
		msg_ack_await(send);
	else
		msg_send_end(send, MSG_STATUS_OK);
	return true;
}

static bool awaits_match(const struct msg_send *send)
{
	return send->flags & MSG_OP_MATCH_COMPLETE && msg_is_observed(&send->done);
}

/* Only the first of a series of rendezvous is logged, or every message would be. */
static void log_if_out_of_credit(const struct msg_send *send)
{
	const struct msg_peer *peer = send->peer;

	if (send->done.length <= MSG_MAX_EAGER && !(send->flags & MSG_OP_MATCH_COMPLETE) &&
	    !prefers_cma(send) && list_empty(&peer->active->rndv_sends))
		braid_log(BRAID_LOG_DEBUG, "out of eager credit with %s: using rendezvous",
			  msg_peer_text(peer));
}

static uint8_t wire_flags(uint32_t flags)
{
	return (flags & MSG_OP_TAGGED ? MSG_WIRE_TAGGED : 0) |
	       (flags & MSG_OP_CQ_DATA ? MSG_WIRE_HAS_DATA : 0);
}

static bool send_first_packet(struct msg_send *send, const struct msg_wire_envelope *envelope)
{
	struct msg_tx_packet packet = {
		.type = MSG_PKT_EAGER,
		.flags = wire_flags(send->flags),
		.body = envelope,
		.body_size = sizeof(*envelope),
	};
	struct msg_wire_record record;

	if (send->flags & MSG_OP_BUFFERED && !send->done.dmabuf &&
	    msg_bundle_can_begin(send->peer, send->done.length)) {
		record = (struct msg_wire_record){ .flags = packet.flags, .envelope = *envelope };
		packet.type = MSG_PKT_BUNDLE;
		packet.flags = 0;
		packet.body = &record;
		packet.body_size = sizeof(record);
	}
	return send_eagerly(send, &packet);
}

/* A send through shared memory could overtake RMA that a PCI NIC carries. */
static bool waits_for_rma(const struct msg_peer *peer)
{
	return unlikely(peer->endpoint->order & MSG_ORDER_SENDS) && peer->uses_shm &&
	       peer->usage.wqes;
}

bool msg_send_step(struct msg_peer *peer)
{
	struct msg_send *send = container_of(peer->sched.backlog.next, struct msg_send, done.entry);
	const struct msg_wire_envelope envelope = {
		.length = htole64(send->done.length),
		.tag = htole64(send->done.tag),
		.data = htole64(send->done.data),
	};

	if (waits_for_rma(peer))
		return false;
	if (send->offset)
		return send_eagerly(send, &(struct msg_tx_packet){ .type = MSG_PKT_FRAGMENT });
	if (goes_eagerly(peer, send->done.length, send->flags) && !prefers_cma(send))
		return send_first_packet(send, &envelope);
	if (!msg_peer_activate(peer))
		return false;
	log_if_out_of_credit(send);
	peer->sched.backlog_count--;
	peer->sched.level = MSG_LEVEL_SENT;
	msg_rndv_send_start(send, &envelope,
			    wire_flags(send->flags) | (awaits_match(send) ? 0 : MSG_WIRE_PREFETCH));
	return true;
}

static int buffer_inject(struct msg_send *send)
{
	struct msg_worker *worker = send->peer->endpoint->worker;
	size_t length = send->done.length;

	if (!length)
		return 0;
	if (!msg_inject_buffer_fits(worker, length))
		return -EAGAIN;
	send->copy = msg_inject_buffer_alloc(worker, &send->buffer, length);
	return send->copy ? 0 : -ENOMEM;
}

/*
 * An inject is refused rather than queued, because the application may not call again for a long
 * time. It is queued for a failed, closing or unresolved peer and behind a fence, where retrying
 * would not help. An inject that is accepted is copied, unless it leaves whole in the next step.
 */
static int admit_inject(struct msg_send *send)
{
	struct msg_peer *peer = send->peer;
	uint64_t length = send->done.length;
	size_t limit;

	if (unlikely(peer->failed || peer->closing || send->done.fenced ||
		     !address_is_resolved(&peer->address)))
		return buffer_inject(send);
	if (!list_empty(&peer->sched.entry) || !msg_can_post(peer) || waits_for_rma(peer))
		return -EAGAIN;
	limit = msg_payload_limit(peer, sizeof(struct msg_wire_envelope), length);
	if (length && !limit)
		return -EAGAIN;
	if (needs_ack(send) && !msg_peer_activate(peer))
		return -ENOMEM;
	return limit == length && goes_eagerly(peer, length, send->flags) ? 0 : buffer_inject(send);
}

static void send_init(struct msg_send *send, struct msg_peer *peer, const struct msg_op_args *args)
{
	msg_completion_init(&send->done, &peer->endpoint->worker->sends, args);
	send->done.length = args->length;
	send->done.data = args->flags & MSG_OP_CQ_DATA ? args->data : 0;
	send->peer = peer;
	msg_iov_set(&send->buffer, args->iov, args->iov_count, args->dmabuf);
	send->copy = NULL;
	send->offset = 0;
	send->flags = args->flags;
	send->wqes = 0;
	send->cancelable = false;
	send->rts_sent = false;
	send->done.must_drain = msg_op_must_drain(args) && !awaits_match(send);
}

static never_inline int enqueue(struct msg_peer *peer, const struct msg_op_args *args)
{
	struct pool *pool = &peer->endpoint->worker->sends;
	struct msg_send *send = pool_alloc(pool);
	int err;

	if (unlikely(!send))
		return pool->available ? -ENOMEM : -EAGAIN;
	send_init(send, peer, args);
	err = args->flags & MSG_OP_INJECT ? admit_inject(send) : 0;
	if (unlikely(err)) {
		msg_completion_free(&send->done);
		return err;
	}
	msg_peer_enqueue(peer, &send->done, args->flags);
	/* The send may have been freed, but not if it is still last in the backlog. */
	if (unlikely(peer->sched.backlog.prev == &send->done.entry) && !send->offset)
		msg_send_index(send);
	return 0;
}

/*
 * Returns whether the message needs only a copy, with nothing to wait for: into a local peer's ring,
 * or perhaps into a bundle.
 */
static bool can_bypass_backlog(struct msg_peer *peer, const struct msg_op_args *args)
{
	return !peer->closing && !peer->sched.backlog_count &&
	       !(args->flags & (MSG_OP_FENCE | MSG_OP_DELIVERY_COMPLETE)) && !args->dmabuf &&
	       args->iov_count == 1 && args->length <= MSG_MAX_INJECT &&
	       goes_eagerly(peer, args->length, args->flags) &&
	       (peer->uses_shm ?
			msg_shm_has_space(peer->shm) && !waits_for_rma(peer) :
			args->flags & MSG_OP_BUFFERED && peer->usage.bounces && !peer->failed);
}

/* Such a send is complete at once, so it needs memory only if it has a CQ entry. */
static bool bypass_backlog(struct msg_peer *peer, const struct msg_op_args *args)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	const struct msg_wire_envelope envelope = {
		.length = htole64(args->length),
		.tag = htole64(args->tag),
		.data = htole64(args->flags & MSG_OP_CQ_DATA ? args->data : 0),
	};
	struct msg_completion *done = NULL;

	if (args->flags & MSG_OP_SIGNALED && !(done = pool_alloc(&endpoint->worker->sends)))
		return false;
	if (peer->uses_shm) {
		peer->credit.tx_used += msg_eager_cost(args->length);
		msg_shm_send_eager(peer, wire_flags(args->flags), &envelope, args->iov->iov_base);
	} else if (!msg_bundle_append(peer, wire_flags(args->flags), &envelope,
				      args->iov->iov_base)) {
		if (done)
			pool_free(&endpoint->worker->sends, done);
		return false;
	}
	peer->sched.level = MSG_LEVEL_SENT;
	if (done) {
		msg_completion_init(done, &endpoint->worker->sends, args);
		done->length = args->length;
		done->data = le64toh(envelope.data);
		msg_complete_at(endpoint->bindings.sends, done);
	} else if (args->counts) {
		msg_count(&args->counts->successes);
	}
	return true;
}

__attribute__((flatten)) int msg_send(struct msg_endpoint *endpoint, const struct msg_op_args *args)
{
	struct msg_peer *peer;
	int err = msg_peer_for_op(endpoint, args, &peer);

	if (unlikely(err))
		return err;
	return can_bypass_backlog(peer, args) && bypass_backlog(peer, args) ? 0 :
									      enqueue(peer, args);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The sender's half of a rendezvous. It sends RTS, with the key of the first segment if it can. It
 * answers each CTS with the next segment's key (RKEY), with copied bytes (DATA) or with ABORT. The
 * receiver's FIN ends the send.
 */
#include "libbraid/msg/rndv_send.h"

#include "libbraid/msg/cancel.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"

/* Unmatched sends must leave most of the locked-memory limit, and of the NIC's MRs, to others. */
#define UNMATCHED_MW_DIVISOR 4
#define MAX_UNMATCHED_MWS 256

struct pending_abort {
	struct list entry;
	uint64_t id;
};

static struct msg_worker *worker_of(const struct msg_send *send)
{
	return send->peer->endpoint->worker;
}

/* Ids are consecutive and chosen locally, so each serves as its own hash. */
static uint64_t id_of(const struct msg_send *send)
{
	return send->rndv.by_id.hash;
}

struct msg_send *msg_rndv_send_find(const struct msg_peer *peer, uint64_t id)
{
	hash_for_each_match(node, &peer->endpoint->rndv_sends, id) {
		struct msg_send *send = container_of(node, struct msg_send, rndv.by_id);

		if (send->peer == peer)
			return send;
	}
	return NULL;
}

/* Shared memory is faster than the NIC's loopback, even if the bytes must be copied through it. */
static bool stays_local(const struct msg_send *send)
{
	return send->peer->uses_shm && !send->buffer.dmabuf && !send->rndv.cts_rdma;
}

/* Lets a local receiver copy the bytes from the send's offset by itself, if it is able to. */
static bool expose_segment(struct msg_send *send, uint64_t wanted, struct msg_wire_rma_iov *rma_iov)
{
	struct iovec range = msg_iov_range(&send->buffer, send->offset, wanted);

	if (!(send->peer->shm->features & SHM_FEATURE_CMA))
		return false;
	send->rndv.exposed = true;
	*rma_iov = (struct msg_wire_rma_iov){ htole64((uintptr_t)range.iov_base),
					      htole64(range.iov_len), 0 };
	return true;
}

/*
 * Binds a memory window over at most wanted bytes from the send's offset, and describes it in
 * *rma_iov. Returns false if the bytes must be copied instead, or would pin more than budget.
 */
static bool open_segment(struct msg_send *send, uint64_t wanted, uint64_t budget,
			 struct msg_wire_rma_iov *rma_iov)
{
	struct msg_worker *worker = worker_of(send);
	struct iovec range;

	if (send->done.length < MSG_MIN_ZCOPY)
		return false;
	if (stays_local(send))
		return expose_segment(send, wanted, rma_iov);
	range = msg_iov_range(&send->buffer, send->offset, min_u64(wanted, worker->max_segment));
	if (mr_pinned_size(range.iov_base, range.iov_len) > budget ||
	    !msg_memory_window_open(send, range))
		return false;
	rma_iov->address = htole64(msg_iov_address(&send->buffer, range));
	rma_iov->length = htole64(range.iov_len);
	rma_iov->key = htole64(send->rndv.mw->key);
	return true;
}

static void close_segment(struct msg_send *send)
{
	struct msg_worker *worker = worker_of(send);

	if (send->rndv.mw_in_rts) {
		send->rndv.mw_in_rts = false;
		worker->unmatched_mw_bytes -= send->rndv.mw->mr.size;
		worker->unmatched_mw_count--;
	}
	msg_memory_window_close(send);
}

static void open_first_segment(struct msg_send *send, struct msg_wire_rma_iov *rma_iov)
{
	struct msg_worker *worker = worker_of(send);
	uint64_t budget = worker->device->pin_limit / UNMATCHED_MW_DIVISOR -
			  worker->unmatched_mw_bytes;

	send->rndv.mw = NULL;
	if (stays_local(send) || worker->unmatched_mw_count < MAX_UNMATCHED_MWS)
		open_segment(send, send->done.length, budget, rma_iov);
	send->rndv.mw_in_rts = send->rndv.mw;
	worker->unmatched_mw_bytes += send->rndv.mw_in_rts ? send->rndv.mw->mr.size : 0;
	worker->unmatched_mw_count += send->rndv.mw_in_rts;
}

void msg_rndv_send_start(struct msg_send *send, const struct msg_wire_envelope *envelope,
			 uint8_t flags)
{
	struct msg_peer *peer = send->peer;
	struct msg_endpoint *endpoint = peer->endpoint;
	uint64_t id = ++endpoint->last_id;
	struct msg_wire_rts body = { .envelope = *envelope, .id = htole64(id) };
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_RTS,
		.flags = flags,
		.body = &body,
		.body_size = sizeof(body),
	};

	hash_insert(&endpoint->rndv_sends, &send->rndv.by_id, id);
	list_move_to_end(&peer->active->rndv_sends, &send->done.entry);
	list_init(&send->rndv.reply_entry);
	send->rts_sent = true;
	send->rndv.canceling = false;
	send->rndv.cts_rdma = false;
	send->rndv.exposed = false;
	msg_send_index(send);
	open_first_segment(send, &body.rma_iov);
	msg_transmit(peer, &packet);
	msg_keepalive_request(peer);
	if (send->rndv.exposed && send->done.length <= MSG_MAX_EAGER)
		msg_shm_expect_fetch(peer);
	if (send->done.must_drain)
		msg_need_progress(endpoint->worker);
}

void msg_rndv_send_end(struct msg_send *send, enum msg_status status)
{
	if (send->rndv.exposed)
		msg_shm_send_ended(send->peer, id_of(send), status ? 0 : send->done.length);
	close_segment(send);
	list_remove(&send->rndv.reply_entry);
	hash_remove(&send->peer->endpoint->rndv_sends, &send->rndv.by_id);
	/* The peer may be idle now, and only the scheduler frees peer->active. */
	msg_peer_schedule(send->peer);
	msg_send_end(send, status);
}

static bool send_rkey(struct msg_send *send)
{
	struct msg_wire_rkey body = { .position = { htole64(id_of(send)), htole64(send->offset) } };
	const struct msg_tx_packet packet = { .type = MSG_PKT_RKEY,
					      .body = &body,
					      .body_size = sizeof(body) };

	if (!open_segment(send, send->rndv.cts_end - send->offset, UINT64_MAX, &body.rma_iov))
		return false;
	list_remove(&send->rndv.reply_entry);
	msg_transmit(send->peer, &packet);
	return true;
}

static bool send_data(struct msg_send *send)
{
	const struct msg_wire_position body = { htole64(id_of(send)), htole64(send->offset) };
	struct msg_tx_packet packet = {
		.type = MSG_PKT_DATA,
		.body = &body,
		.body_size = sizeof(body),
		.buffer = &send->buffer,
		.offset = send->offset,
		.length = msg_payload_limit(send->peer, sizeof(body),
					    send->rndv.cts_end - send->offset),
	};

	if (!packet.length)
		return false;
	send->offset += packet.length;
	if (send->offset == send->rndv.cts_end) {
		packet.flags = MSG_WIRE_LAST;
		list_remove(&send->rndv.reply_entry);
	}
	msg_transmit(send->peer, &packet);
	return true;
}

static void send_abort(struct msg_peer *peer, uint64_t id)
{
	const struct msg_wire_id body = { htole64(id) };
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_ABORT,
		.must_drain = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	msg_transmit(peer, &packet);
}

bool msg_rndv_send_step(struct msg_peer *peer)
{
	struct msg_send *send = container_of(peer->active->sends_ready.next, struct msg_send,
					     rndv.reply_entry);

	if (unlikely(send->rndv.canceling)) {
		msg_cancel_step(send);
		return true;
	}
	if (send->rndv.copying)
		return send_data(send);
	if (!send->rndv.cts_copy && send_rkey(send))
		return true;
	if (!send->rndv.cts_copy && !stays_local(send)) {
		if (msg_mws_closing(&peer->endpoint->mws))
			return false;
		if (send->done.length >= MSG_MIN_ZCOPY)
			braid_log(BRAID_LOG_DEBUG,
				  "cannot register a send to %s: copying it instead",
				  msg_peer_text(peer));
	}
	send->rndv.cts_end = min_u64(send->rndv.cts_end, send->offset + MSG_MAX_COPY_BATCH);
	send->rndv.copying = msg_can_copy(&send->done, &send->buffer, send->offset,
					  send->rndv.cts_end, false);
	if (send->rndv.copying)
		return send_data(send);
	send_abort(peer, id_of(send));
	msg_rndv_send_end(send, MSG_STATUS_LOCAL_ACCESS);
	return true;
}

static void free_abort(struct msg_peer *peer, struct pending_abort *pending)
{
	list_remove(&pending->entry);
	free(pending);
	peer->active->abort_count--;
}

static struct pending_abort *oldest_abort(const struct msg_peer *peer)
{
	return container_of(peer->active->aborts.next, struct pending_abort, entry);
}

static enum msg_rx_result queue_abort(struct msg_peer *peer, uint64_t id)
{
	struct pending_abort *pending = msg_peer_activate(peer) ? malloc(sizeof(*pending)) : NULL;

	if (!pending)
		return MSG_RX_NO_MEMORY;
	/* A peer can wait for only this many answers, so it has given up on the oldest. */
	if (peer->active->abort_count == MSG_MAX_RNDV_RECEIVES)
		free_abort(peer, oldest_abort(peer));
	pending->id = id;
	list_append(&peer->active->aborts, &pending->entry);
	peer->active->abort_count++;
	msg_peer_schedule(peer);
	return MSG_RX_OK;
}

void msg_abort_step(struct msg_peer *peer)
{
	struct pending_abort *pending = oldest_abort(peer);

	send_abort(peer, pending->id);
	free_abort(peer, pending);
}

enum msg_rx_result msg_on_cts(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_cts *cts = packet->body;
	uint64_t id = le64toh(cts->position.id);
	uint64_t offset = le64toh(cts->position.offset);
	uint64_t length = le64toh(cts->length);
	struct msg_send *send = msg_rndv_send_find(peer, id);

	if (!send)
		return queue_abort(peer, id);
	if (!length || !range_fits(offset, length, send->done.length) ||
	    (!list_empty(&send->rndv.reply_entry) && !send->rndv.canceling))
		return MSG_RX_INVALID;
	msg_send_unindex(send);
	send->rndv.canceling = false;
	close_segment(send);
	send->offset = offset;
	send->rndv.copying = false;
	send->rndv.cts_end = offset + length;
	send->rndv.cts_copy = packet->flags & MSG_WIRE_COPY;
	send->rndv.cts_rdma = packet->flags & MSG_WIRE_RDMA;
	/* The receiver asks only when it has stopped reading what was exposed. */
	send->rndv.exposed = false;
	list_move_to_end(&peer->active->sends_ready, &send->rndv.reply_entry);
	msg_peer_schedule(peer);
	return MSG_RX_OK;
}

enum msg_rx_result msg_on_fin(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_id *body = packet->body;
	struct msg_send *send = msg_rndv_send_find(peer, le64toh(body->id));

	if (send)
		msg_rndv_send_end(send, packet->flags & MSG_WIRE_FAILED ?
						MSG_STATUS_REMOTE_ABORTED :
						MSG_STATUS_OK);
	return MSG_RX_OK;
}

enum msg_rx_result msg_on_canceled(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_id *body = packet->body;
	struct msg_send *send = msg_rndv_send_find(peer, le64toh(body->id));

	if (send)
		msg_rndv_send_end(send, MSG_STATUS_CANCELED);
	return MSG_RX_OK;
}

/* A RESYNC, sent or received, goes with this failure, and replaces the ABORTs that are due. */
void msg_rndv_sends_fail(struct msg_peer *peer, uint64_t last_id, enum msg_status status)
{
	if (!peer->active)
		return;
	list_for_each(struct msg_send, send, &peer->active->rndv_sends, done.entry) {
		if (id_of(send) > last_id)
			break;
		msg_rndv_send_end(send, status);
	}
	list_for_each(struct pending_abort, pending, &peer->active->aborts, entry)
		free_abort(peer, pending);
}

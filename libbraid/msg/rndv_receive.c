// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The receiver's half of a rendezvous. It reads each segment by RDMA, asks for the next with CTS,
 * and ends with FIN. A local sender's segments are read by cross-memory attach (CMA). If either
 * end cannot register its buffer, the sender answers a CTS with DATA packets instead.
 *
 * A receive completes only as its FIN is posted, so the sender does not depend on the receiving
 * application making another call.
 */
#include "libbraid/msg/rndv_receive.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/op.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"

static struct msg_worker *worker_of(const struct msg_receive *receive)
{
	return receive->peer->endpoint->worker;
}

static uint64_t bytes_missing(const struct msg_receive *receive)
{
	return receive->done.length - receive->rndv.offset;
}

static void make_ready(struct msg_receive *receive)
{
	receive->rndv.state = MSG_RNDV_READY;
	list_append(&receive->peer->active->receives_ready, &receive->rndv.ready_entry);
	msg_peer_schedule(receive->peer);
}

static void admit_next(struct msg_peer *peer)
{
	struct msg_receive *receive = list_first(&peer->active->receives_waiting,
						 struct msg_receive, done.entry);

	if (!receive || peer->active->rndv_receive_count == MSG_MAX_RNDV_RECEIVES)
		return;
	list_move_to_end(&peer->active->rndv_receives, &receive->done.entry);
	peer->active->rndv_receive_count++;
	make_ready(receive);
	msg_keepalive_request(peer);
}

void msg_rndv_receive_start(struct msg_receive *receive, uint64_t id,
			    const struct msg_rma_iov *rma_iov)
{
	memset(&receive->rndv, 0, sizeof(receive->rndv));
	receive->rndv.id = id;
	if (rma_iov)
		receive->rndv.rma_iov = *rma_iov;
	list_append(&receive->peer->active->receives_waiting, &receive->done.entry);
	admit_next(receive->peer);
}

static void end_receive(struct msg_receive *receive, enum msg_status status)
{
	struct msg_peer *peer = receive->peer;

	peer->active->rndv_receive_count--;
	list_remove(&receive->rndv.ready_entry);
	msg_receive_end(receive, bytes_missing(receive) ? status : MSG_STATUS_OK);
	admit_next(peer);
	/* The peer may be idle now, and only the scheduler frees peer->active. */
	msg_peer_schedule(peer);
}

static void send_fin(struct msg_receive *receive)
{
	const struct msg_wire_id body = { htole64(receive->rndv.id) };
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_FIN,
		.flags = receive->done.status ? MSG_WIRE_FAILED : 0,
		.must_drain = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	msg_transmit(receive->peer, &packet);
	end_receive(receive, receive->done.status);
}

static void send_cts(struct msg_receive *receive, uint8_t flags)
{
	const struct msg_wire_cts body = {
		.position = { htole64(receive->rndv.id), htole64(receive->rndv.offset) },
		.length = htole64(bytes_missing(receive)),
	};
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_CTS,
		.flags = flags,
		.body = &body,
		.body_size = sizeof(body),
	};

	receive->rndv.state = MSG_RNDV_CTS_SENT;
	receive->rndv.rma_iov.length = 0;
	msg_transmit(receive->peer, &packet);
}

static struct iovec next_range(const struct msg_receive *receive, uint64_t limit)
{
	uint64_t wanted = min_u64(bytes_missing(receive), receive->rndv.rma_iov.length);

	return msg_iov_range(&receive->buffer, receive->rndv.offset, min_u64(wanted, limit));
}

static bool wait_for_next_round(struct msg_receive *receive)
{
	list_prepend(&receive->peer->active->receives_ready, &receive->rndv.ready_entry);
	return false;
}

static bool read_by_cma(struct msg_receive *receive)
{
	struct iovec range = next_range(receive, MSG_CMA_BUDGET);

	if (!msg_shm_take_budget(&worker_of(receive)->shm, range.iov_len))
		return wait_for_next_round(receive);
	receive->rndv.state = MSG_RNDV_READING;
	receive->rndv.read_length = range.iov_len;
	msg_shm_read(receive, range.iov_base);
	return true;
}

void msg_cma_read_completed(struct msg_receive *receive, bool copied)
{
	if (!copied) {
		braid_log(BRAID_LOG_DEBUG, "cannot attach to the memory of %s: asking for a copy",
			  msg_peer_text(receive->peer));
		receive->rndv.cma_failed = true;
		receive->rndv.read_length = 0;
	}
	msg_read_completed(receive, MSG_STATUS_OK);
}

static bool start_read(struct msg_receive *receive)
{
	struct iovec range = next_range(receive, worker_of(receive)->max_segment);

	if (msg_iov_get_mr(&receive->buffer, &worker_of(receive)->mr_cache, range,
			   BRAID_ACCESS_LOCAL_WRITE, &receive->rndv.mr))
		return false;
	receive->rndv.state = MSG_RNDV_READING;
	receive->rndv.read_length = range.iov_len;
	msg_post_read(receive, msg_iov_address(&receive->buffer, range));
	return true;
}

static bool read_later_or_copy(struct msg_receive *receive)
{
	struct msg_peer *peer = receive->peer;

	if (msg_mws_closing(&peer->endpoint->mws))
		return wait_for_next_round(receive);
	braid_log(BRAID_LOG_DEBUG, "cannot register a receive from %s: asking for a copy",
		  msg_peer_text(peer));
	send_cts(receive, MSG_WIRE_COPY);
	return true;
}

bool msg_rndv_receive_step(struct msg_peer *peer)
{
	struct msg_receive *receive = container_of(peer->active->receives_ready.next,
						   struct msg_receive, rndv.ready_entry);

	list_remove(&receive->rndv.ready_entry);
	if (receive->done.status || !bytes_missing(receive))
		send_fin(receive);
	else if (receive->rndv.cma_failed)
		send_cts(receive, MSG_WIRE_COPY);
	else if (receive->buffer.dmabuf && !receive->rndv.rma_iov.key)
		send_cts(receive, MSG_WIRE_RDMA);
	else if (!receive->rndv.rma_iov.length)
		send_cts(receive, 0);
	else if (!receive->rndv.rma_iov.key)
		return read_by_cma(receive);
	else if (!start_read(receive))
		return read_later_or_copy(receive);
	return true;
}

void msg_read_completed(struct msg_receive *receive, enum msg_status status)
{
	uint64_t length = status ? 0 : receive->rndv.read_length;

	msg_mr_release(worker_of(receive), &receive->rndv.mr, status);
	if (receive->done.status) {
		/* The receive failed while the NIC was still using its buffer. */
		end_receive(receive, receive->done.status);
		return;
	}
	receive->done.status = status;
	receive->rndv.offset += length;
	receive->rndv.rma_iov.address += length;
	receive->rndv.rma_iov.length -= length;
	make_ready(receive);
}

/* Finds the receive that awaits an answer to its CTS. There is none if it has failed since. */
static struct msg_receive *find_receive(const struct msg_peer *peer, __le64 id)
{
	if (!peer->active)
		return NULL;
	list_for_each(struct msg_receive, receive, &peer->active->rndv_receives, done.entry) {
		if (receive->rndv.id == le64toh(id) && receive->rndv.state == MSG_RNDV_CTS_SENT)
			return receive;
	}
	return NULL;
}

enum msg_rx_result msg_on_rkey(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_rkey *rkey = packet->body;
	struct msg_receive *receive = find_receive(peer, rkey->position.id);

	if (!receive)
		return MSG_RX_OK;
	if (le64toh(rkey->position.offset) != receive->rndv.offset || !rkey->rma_iov.length)
		return MSG_RX_INVALID;
	receive->rndv.rma_iov = msg_rma_iov_from_wire(&rkey->rma_iov, packet);
	make_ready(receive);
	return MSG_RX_OK;
}

/* Checks the buffer for a whole batch of DATA packets when the first arrives. */
static bool can_store(struct msg_receive *receive, size_t length)
{
	uint64_t offset = receive->rndv.offset;

	if (offset + length <= receive->rndv.writable_end)
		return true;
	receive->rndv.writable_end = offset + min_u64(bytes_missing(receive), MSG_MAX_COPY_BATCH);
	return msg_can_copy(&receive->done, &receive->buffer, offset, receive->rndv.writable_end,
			    true);
}

enum msg_rx_result msg_on_data(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_position *position = packet->body;
	struct msg_receive *receive = find_receive(peer, position->id);

	if (!receive)
		return MSG_RX_OK;
	if (le64toh(position->offset) != receive->rndv.offset ||
	    packet->length > bytes_missing(receive))
		return MSG_RX_INVALID;
	if (!can_store(receive, packet->length)) {
		receive->done.status = MSG_STATUS_LOCAL_ACCESS;
		make_ready(receive);
		return MSG_RX_OK;
	}
	msg_iov_write(&receive->buffer, receive->rndv.offset, packet->data, packet->length);
	receive->rndv.offset += packet->length;
	if (packet->flags & MSG_WIRE_LAST)
		make_ready(receive);
	return MSG_RX_OK;
}

enum msg_rx_result msg_on_abort(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_id *body = packet->body;
	struct msg_receive *receive = find_receive(peer, body->id);

	if (receive)
		end_receive(receive, MSG_STATUS_REMOTE_ABORTED);
	return MSG_RX_OK;
}

void msg_rndv_receives_fail(struct msg_peer *peer, enum msg_status status)
{
	if (!peer->active)
		return;
	list_for_each(struct msg_receive, receive, &peer->active->receives_waiting, done.entry)
		msg_receive_end(receive, status);
	list_for_each(struct msg_receive, receive, &peer->active->rndv_receives, done.entry) {
		receive->done.status = receive->done.status ?: status;
		if (receive->rndv.state != MSG_RNDV_READING)
			end_receive(receive, receive->done.status);
	}
}

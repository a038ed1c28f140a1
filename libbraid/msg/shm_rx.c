// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Reads a local peer's channel: delivers its packets, and answers its requests in place. */
#include "libbraid/msg/remote_event.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/shm.h"
#include "libbraid/msg/worker.h"
#include "libbraid/shm/ring.h"

/* In cache lines: the most of one record to prefetch, and how far ahead in a stream. */
#define MAX_PREFETCH 24
#define STREAM_PREFETCH 4

static bool report_immediate(struct msg_peer *peer, const struct braid_local_rma *request,
			     uint32_t mr_index)
{
	const struct braid_cqe cqe = {
		.peer = peer->address,
		.argument = { htole64(request->argument[0]),
			      htole64(request->argument[1] & ~(MSG_IMM_HELLO | MSG_IMM_GOODBYE)) },
		.wr_id = htole32(mr_index),
	};

	return msg_on_immediate(peer->endpoint, &cqe);
}

static never_inline enum msg_rx_result serve_rma(struct msg_peer *peer, struct shm_record *record,
						 size_t size)
{
	struct braid_device *device = peer->endpoint->worker->device;
	struct braid_local_rma request;
	enum braid_status status;
	uint32_t mr_index = 0;

	memcpy(&request, record->body, sizeof(request));
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (!device->backend->local_rma || size != sizeof(request) + request.length)
		return MSG_RX_INVALID;
	status = device->backend->local_rma(device, peer->endpoint->client.ring.rings.number,
					    &request, (struct braid_local_rma *)record->body + 1,
					    &mr_index);
	if (!status && request.opcode == BRAID_OP_WRITE_IMMEDIATE &&
	    !report_immediate(peer, &request, mr_index))
		return MSG_RX_NO_MEMORY;
	record->status = status;
	msg_shm_count(peer, shm_rma_served)++;
	if (!status && request.opcode == BRAID_OP_READ)
		msg_shm_count(peer, shm_bytes_sent) += request.length;
	else if (!status)
		msg_shm_count(peer, shm_bytes_received) += request.length;
	return MSG_RX_OK;
}

/* The receiver copies whatever we do not claim, so the request may always be passed over. */
static never_inline enum msg_rx_result share_copy(struct msg_peer *peer, struct shm_record *record,
						  size_t size)
{
	struct msg_copy_request *request = (void *)record->body;
	const struct msg_copy_range range = request->range;
	uint64_t checksum = msg_copy_checksum(&range);
	struct msg_send *send;
	struct iovec source;

	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (size != sizeof(*request) || request->checksum != checksum)
		return MSG_RX_INVALID;
	send = msg_rndv_send_find(peer, range.id);
	if (!send || !send->rndv.exposed || !range.length ||
	    !range_fits(range.offset, range.length, send->done.length))
		return MSG_RX_OK;
	source = msg_iov_range(&send->buffer, range.offset, range.length);
	if (source.iov_len == range.length &&
	    msg_shm_take_budget(&peer->endpoint->worker->shm, range.length / 2))
		msg_shm_count(peer, shm_bytes_attached) +=
			cma_shared_write(&peer->shm->rx->producer, &request->copy, checksum,
					 source.iov_base, range.address, range.length);
	return MSG_RX_OK;
}

static enum msg_rx_result handle_record(struct msg_peer *peer, struct shm_record *record,
					size_t size)
{
	enum msg_rx_result result;

	if (unlikely(!shm_rx_is_valid(peer->shm->rx, record, size)))
		return MSG_RX_INVALID;
	switch (__atomic_load_n(&record->type, __ATOMIC_RELAXED)) {
	case MSG_RECORD_PACKET:
		result = msg_local_packet_arrived(peer, record->body, size);
		msg_shm_count(peer, shm_packets_received) += !result;
		return result;
	case MSG_RECORD_RMA:
		return serve_rma(peer, record, size);
	case MSG_RECORD_COPY:
		return share_copy(peer, record, size);
	default:
		return MSG_RX_INVALID;
	}
}

void msg_shm_close_rx(struct msg_shm_peer *shm)
{
	if (!shm->rx)
		return;
	shm_rx_close(shm->rx);
	shm->rx = NULL;
	/* That makes the next progress free the peer's state, if it has no other channel. */
	shm->peer->endpoint->worker->shm.poller.saw_hangup = true;
}

static void reject(struct msg_shm_peer *shm)
{
	shm_signal(&shm->rx->socket, SHM_SIGNAL_REJECTED);
	msg_shm_close_rx(shm);
	msg_shm_reject(shm->peer);
}

/* Handles all the records that are in the ring now, but no more, so that it always returns. */
static enum msg_rx_result handle_records(struct msg_shm_peer *shm)
{
	struct shm_rx *rx = shm->rx;
	uint64_t start = rx->position, end = start + rx->map.size;
	struct shm_record *record;

	while (rx->position < end && (record = shm_rx_peek(rx))) {
		size_t size = __atomic_load_n(&record->size, __ATOMIC_RELAXED);
		enum msg_rx_result result;

		/* A second short record suggests a stream, whose next lines are written already. */
		if (shm_record_span(size) > SHM_LINE)
			shm_rx_prefetch(rx, 1,
					min_u64(shm_record_span(size) / SHM_LINE, MAX_PREFETCH));
		else if (rx->position != start)
			shm_rx_prefetch(rx, STREAM_PREFETCH, STREAM_PREFETCH);
		result = handle_record(shm->peer, record, size);
		if (unlikely(result == MSG_RX_INVALID))
			reject(shm);
		if (unlikely(result))
			return result;
		shm_rx_consume(rx, size);
	}
	return MSG_RX_OK;
}

bool msg_shm_receive(struct msg_shm_peer *shm)
{
	enum msg_rx_result result = handle_records(shm);

	/* The packets that the peer sent by the NIC, before it changed paths, are in the CQ. */
	if (unlikely(result == MSG_RX_EARLY) && !cq_ring_peek(&shm->peer->endpoint->worker->cq))
		reject(shm);
	return result != MSG_RX_NO_MEMORY;
}

bool msg_shm_drain(struct msg_peer *peer)
{
	return !peer || !peer->shm || !peer->shm->rx ||
	       handle_records(peer->shm) != MSG_RX_NO_MEMORY;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The shared-memory path: writes packets and requests to a local peer's channel. A packet is
 * complete once it is in the ring, which outlives its producer.
 */
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/worker.h"
#include "libbraid/shm/ring.h"

/* Below this length, inviting the sender to copy costs more than it saves. */
#define MIN_SHARED_COPY (32 * KIB)

/* NOLINTNEXTLINE(misc-redundant-expression): two layers define the two limits */
static_assert(MSG_MAX_PACKET <= SHM_MAX_BODY, "a packet fits a record");

static struct msg_shm_request *request_at(struct msg_shm_peer *shm, uint32_t count)
{
	return &shm->requests[count % MSG_SHM_MAX_REQUESTS];
}

static bool has_request_slot(const struct msg_shm_peer *shm)
{
	return shm->next_request - shm->first_request < MSG_SHM_MAX_REQUESTS;
}

static void free_space(struct msg_shm_peer *shm, uint64_t consumed)
{
	if (shm->first_request != shm->next_request)
		consumed = min_u64(consumed, request_at(shm, shm->first_request)->position);
	shm->tx->tail = consumed;
}

/* Makes progress poll the channel, and watches for the peer's silence meanwhile. */
static void await_consumer(struct msg_shm_peer *shm)
{
	if (!list_empty(&shm->busy_entry))
		return;
	list_append(&shm->peer->endpoint->worker->shm.busy, &shm->busy_entry);
	msg_keepalive_request(shm->peer);
}

bool msg_shm_has_space(const struct msg_shm_peer *shm)
{
	return shm_tx_state(shm->tx) == SHM_OPEN && shm_tx_has_space(shm->tx);
}

/* Finds out how much the consumer has freed. If that is too little, progress waits for more. */
static bool reclaim_space(struct msg_shm_peer *shm)
{
	uint64_t consumed;

	if (shm_tx_consumed(shm->tx, &consumed))
		free_space(shm, consumed);
	if (msg_shm_has_space(shm))
		return true;
	shm->blocked = true;
	await_consumer(shm);
	shm_tx_notify(shm->tx);
	return false;
}

/* A step may need the QP as well, for a dma-buf, or for RMA that the peer leaves to its NIC. */
static bool can_post(struct msg_peer *peer)
{
	return (msg_shm_has_space(peer->shm) || reclaim_space(peer->shm)) && msg_can_post_wqe(peer);
}

static size_t payload_limit(const struct msg_peer *peer, size_t body_size, uint64_t wanted)
{
	return min_u64(wanted, MSG_MAX_PACKET - sizeof(struct msg_header) - body_size);
}

/* After a failed HMEM copy the payload may be wrong. The endpoint is then about to stop. */
static bool payload_is_good(const struct msg_peer *peer)
{
	return likely(!peer->endpoint->worker->hmem_copy.failed);
}

static bool transmit(struct msg_peer *peer, const struct msg_tx_packet *packet)
{
	struct shm_tx *tx = peer->shm->tx;

	msg_write_packet(peer, packet, shm_tx_body(tx));
	if (payload_is_good(peer))
		shm_tx_publish(tx, MSG_RECORD_PACKET,
			       sizeof(struct msg_header) + packet->body_size + packet->length);
	msg_shm_count(peer, shm_packets_sent)++;
	msg_shm_count(peer, shm_bytes_sent) += packet->length;
	return false;
}

void msg_shm_send_eager(struct msg_peer *peer, uint8_t flags,
			const struct msg_wire_envelope *envelope, const void *data)
{
	struct shm_tx *tx = peer->shm->tx;
	size_t length = le64toh(envelope->length);
	struct {
		struct msg_header header;
		struct msg_wire_envelope envelope;
		uint8_t data[];
	} *packet = shm_tx_body(tx);

	copy_bytes(packet->data, data, length);
	msg_write_header(peer, MSG_PKT_EAGER, flags, &packet->header);
	packet->envelope = *envelope;
	shm_tx_publish(tx, MSG_RECORD_PACKET, sizeof(*packet) + length);
	msg_shm_count(peer, shm_packets_sent)++;
	msg_shm_count(peer, shm_bytes_sent) += length;
}

static struct msg_shm_request *add_request(struct msg_shm_peer *shm)
{
	struct msg_shm_request *request = request_at(shm, shm->next_request++);

	*request = (struct msg_shm_request){ .position = shm->tx->head };
	await_consumer(shm);
	return request;
}

static bool can_copy_segment(const struct msg_rma *rma, const struct msg_rma_segment *segment)
{
	if (has_request_slot(rma->peer->shm))
		return true;
	/* The slots may be held by copy requests, which did not notify the consumer. */
	shm_tx_notify(rma->peer->shm->tx);
	return false;
}

static void post_segment(struct msg_rma *rma, const struct msg_rma_segment *segment,
			 const struct msg_rma_iov *target)
{
	struct msg_shm_peer *shm = rma->peer->shm;
	struct msg_shm_request *request = add_request(shm);
	struct braid_local_rma *body = shm_tx_body(shm->tx);

	request->rma = rma;
	request->offset = segment->offset;
	request->length = segment->length;
	*body = (struct braid_local_rma){
		.address = target->address,
		.key = target->key,
		.argument = { segment->argument[0], segment->argument[1] },
		.length = segment->size,
		.opcode = segment->opcode,
	};
	if (segment->size)
		msg_segment_fill(rma, segment, body + 1);
	if (payload_is_good(rma->peer))
		shm_tx_publish(shm->tx, MSG_RECORD_RMA, sizeof(*body) + segment->size);
	shm_tx_notify(shm->tx);
}

const struct msg_path msg_shm_path = {
	.can_post = can_post,
	.payload_limit = payload_limit,
	.transmit = transmit,
	.can_copy_segment = can_copy_segment,
	.post_segment = post_segment,
};

static void complete_segment(struct msg_shm_peer *shm, const struct msg_shm_request *request,
			     bool answered)
{
	const struct shm_record *record = shm_record_at(&shm->tx->map, request->position);
	struct msg_rma_segment segment = { .offset = request->offset, .length = request->length };
	enum msg_status status =
		answered ? msg_status_from_nic(__atomic_load_n(&record->status, __ATOMIC_RELAXED)) :
			   shm->tx_status;

	if (!status && request->rma->reads)
		msg_shm_count(shm->peer, shm_bytes_received) += segment.length;
	else if (!status)
		msg_shm_count(shm->peer, shm_bytes_sent) += segment.length;
	msg_segment_completed(request->rma, &segment,
			      (const struct braid_local_rma *)record->body + 1, status);
}

static void end_read(struct msg_receive *receive, bool copied)
{
	if (copied)
		msg_shm_count(receive->peer, shm_bytes_received) += receive->rndv.read_length;
	msg_cma_read_completed(receive, copied);
}

/* Ends a shared copy once the sender has written all that it claimed, or can write no more. */
static bool try_to_end_copy(struct msg_shm_peer *shm, struct msg_shm_request *request,
			    bool answered)
{
	const struct msg_copy_request *body =
		(const void *)shm_record_at(&shm->tx->map, request->position)->body;
	bool written = __atomic_load_n(&body->copy.written, __ATOMIC_ACQUIRE) == request->written;
	struct msg_receive *receive = request->receive;

	if (!written && !answered && !shm->tx->socket.hung_up && !shm->peer->gone)
		return false;
	request->receive = NULL;
	end_read(receive, written && !request->failed &&
				  !__atomic_load_n(&body->copy.write_failed, __ATOMIC_RELAXED));
	return true;
}

bool msg_shm_reap(struct msg_shm_peer *shm, uint64_t consumed)
{
	bool changed = false;

	for (uint32_t count = shm->first_request; count != shm->next_request; count++) {
		struct msg_shm_request *request = request_at(shm, count);
		bool answered = request->position < consumed;

		if (request->receive)
			changed |= try_to_end_copy(shm, request, answered);
		if (request->rma && (answered || shm->tx_status)) {
			complete_segment(shm, request, answered);
			request->rma = NULL;
			changed = true;
		}
		if (count == shm->first_request && !request->receive && !request->rma)
			shm->first_request++;
		else if (request->rma)
			break;
	}
	free_space(shm, consumed);
	return changed;
}

/* The sender may have given up on the message, and reused its buffer, while we were reading. */
static bool is_revoked(const struct shm_rx *rx, uint64_t id)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return __atomic_load_n(&rx->map.header->revoked_id, __ATOMIC_RELAXED) >= id;
}

static void read_with_sender(struct msg_receive *receive, void *to)
{
	const struct msg_rndv_receive *rndv = &receive->rndv;
	const struct msg_copy_range range = { rndv->id, rndv->offset, rndv->read_length,
					      (uintptr_t)to };
	struct msg_shm_peer *shm = receive->peer->shm;
	struct msg_shm_request *request = add_request(shm);
	struct msg_copy_request *body = shm_tx_body(shm->tx);
	uint64_t checksum = msg_copy_checksum(&range), own;

	*body = (struct msg_copy_request){ { .claimed = checksum, .written = checksum },
					   range,
					   checksum };
	shm_tx_publish(shm->tx, MSG_RECORD_COPY, sizeof(*body));
	own = cma_shared_read(&shm->rx->producer, &body->copy, checksum, rndv->rma_iov.address, to,
			      range.length, &request->failed);
	request->failed |= is_revoked(shm->rx, range.id);
	request->receive = receive;
	request->written = checksum + range.length - own;
	msg_shm_count(receive->peer, shm_bytes_attached) += request->failed ? 0 : own;
	try_to_end_copy(shm, request, false);
}

void msg_shm_read(struct msg_receive *receive, void *to)
{
	const struct msg_rndv_receive *rndv = &receive->rndv;
	struct msg_peer *peer = receive->peer;
	struct shm_rx *rx = peer->shm ? peer->shm->rx : NULL;
	bool copied;

	if (rx && peer->uses_shm && peer->shm->features & SHM_FEATURE_CMA &&
	    rndv->read_length >= MIN_SHARED_COPY && has_request_slot(peer->shm)) {
		read_with_sender(receive, to);
		return;
	}
	copied = rx && cma_read(&rx->producer, rndv->rma_iov.address, to, rndv->read_length) &&
		 !is_revoked(rx, rndv->id);
	msg_shm_count(peer, shm_bytes_attached) += copied ? rndv->read_length : 0;
	end_read(receive, copied);
}

/*
 * Revoking an id revokes the lower ones too. A receiver that is still reading one of those then
 * asks for a copy, which is slower and just as right.
 */
void msg_shm_send_ended(struct msg_peer *peer, uint64_t id, uint64_t delivered)
{
	uint64_t *revoked_id = peer->uses_shm ? &peer->shm->tx->map.header->revoked_id : NULL;

	msg_shm_count(peer, shm_bytes_sent) += delivered;
	if (!delivered && revoked_id)
		__atomic_store_n(revoked_id,
				 max_u64(id, __atomic_load_n(revoked_id, __ATOMIC_RELAXED)),
				 __ATOMIC_SEQ_CST);
}

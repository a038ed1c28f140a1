// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The QP path: posts packets, rendezvous reads and RMA segments, and handles their completions.
 *
 * A peer may take a wr_id or a bounce buffer only while it holds less than a fraction of those that
 * are free, so that stalled peers leave enough for the others.
 */
#include "libbraid/msg/tx.h"

#include "libbraid/msg/credit.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rma.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/worker.h"

#define WQE_DIVISOR 8
/* These wr_ids are only for peers that hold none. */
#define RESERVED_WQES (MSG_MAX_WQES / 2)
static_assert((MSG_MAX_WQES - RESERVED_WQES) / WQE_DIVISOR <= MSG_REORDER_WINDOW,
	      "a peer's packets in flight must fit the reorder window");

/* A peer that holds more WQEs than this is asked to ACK at once, so that they are freed. */
#define MAX_DELAYED_ACK_WQES 64

static bool has_wr_id(const struct msg_peer *peer)
{
	uint32_t left_to_others = peer->usage.wqes ?
					  RESERVED_WQES + peer->usage.wqes * WQE_DIVISOR :
					  0;

	return peer->endpoint->client.wr_ids.available > left_to_others;
}

bool msg_can_post_wqe(struct msg_peer *peer)
{
	return has_wr_id(peer) &&
	       qp_ring_has_space_for(&peer->endpoint->client.ring, MSG_STEP_WQES);
}

bool msg_has_bounce(const struct msg_peer *peer)
{
	return peer->usage.bounces < peer->endpoint->client.bounces.available;
}

/*
 * One WQE may only be waiting for a delayed ACK. The soft NIC tells that from a burst by itself,
 * because it sees the application's polls.
 */
bool msg_is_in_burst(const struct msg_peer *peer, uint64_t length)
{
	return length <= MSG_SHORT_MESSAGE &&
	       peer->usage.wqes >= (peer->endpoint->client.ring.device->backend->is_pci ? 2 : 1);
}

static size_t payload_limit(const struct msg_peer *peer, size_t body_size, uint64_t wanted)
{
	size_t overhead = sizeof(struct msg_header) + body_size;

	if (wanted <= BRAID_MAX_INLINE - overhead)
		return wanted;
	if (msg_has_bounce(peer))
		return min_u64(wanted, MSG_MAX_PACKET - overhead);
	/*
	 * Other peers hold every bounce buffer and may be stalled, so send inline packets rather
	 * than wait.
	 */
	return peer->usage.bounces ? 0 : BRAID_MAX_INLINE - overhead;
}

/* kind is the enum msg_order that would make the WQE keep its place, or zero. */
static struct msg_wqe *wqe_get(struct msg_peer *peer, enum braid_opcode opcode, uint32_t kind,
			       struct braid_sqe **sqe)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	struct msg_wqe *wqe;
	uint32_t wr_id;

	*sqe = qp_client_prepare(&endpoint->client, opcode, &peer->address, &wr_id);
	if (unlikely(endpoint->order) && !(endpoint->order & kind))
		(*sqe)->flags2 = BRAID_SQE2_UNORDERED;
	endpoint->worker->shm.schedule.saw_network = true;
	peer->usage.wqes++;
	wqe = &endpoint->wqes[wr_id];
	wqe->peer = peer;
	wqe->opcode = opcode;
	wqe->rma = NULL;
	wqe->bounce = QP_NO_BOUNCE;
	wqe->completed = false;
	wqe->delivered = false;
	return wqe;
}

static void wqe_put(struct msg_wqe *wqe)
{
	struct msg_endpoint *endpoint = wqe->peer->endpoint;

	wqe->peer->usage.wqes--;
	msg_peer_put(wqe->peer);
	wqe->peer = NULL;
	qp_client_put_wr_id(&endpoint->client, wqe - endpoint->wqes);
}

/* Returns where to copy the WQE's payload: inline in the SQE, or else into a bounce buffer. */
static void *get_payload(struct msg_wqe *wqe, struct braid_sqe *sqe, bool may_inline,
			 uint8_t *flags)
{
	if (le64toh(sqe->length) <= BRAID_MAX_INLINE && may_inline) {
		*flags |= BRAID_SQE_INLINE;
		return sqe->data;
	}
	wqe->peer->usage.bounces++;
	return qp_client_get_bounce(&wqe->peer->endpoint->client, sqe, &wqe->bounce);
}

static void put_payload(struct msg_wqe *wqe)
{
	if (qp_client_put_bounce(&wqe->peer->endpoint->client, &wqe->bounce))
		wqe->peer->usage.bounces--;
}

static const void *bounce_buffer_of(const struct msg_wqe *wqe)
{
	if (wqe->bounce == QP_NO_BOUNCE)
		return NULL;
	return qp_client_bounce_buffer(&wqe->peer->endpoint->client, wqe->bounce);
}

/*
 * After a failed HMEM copy the payload may be wrong, so the WQE is not posted. It completes with an
 * error when the endpoint stops.
 */
static void post_copied(struct msg_endpoint *endpoint, struct braid_sqe *sqe, uint8_t flags)
{
	if (likely(!endpoint->worker->hmem_copy.failed))
		qp_ring_post(&endpoint->client.ring, sqe, flags);
}

static bool resources_low(const struct msg_peer *peer)
{
	return peer->usage.wqes > MAX_DELAYED_ACK_WQES || !has_wr_id(peer) ||
	       peer->usage.bounces * 4 > peer->endpoint->client.bounces.available;
}

static bool transmit(struct msg_peer *peer, const struct msg_tx_packet *packet)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	size_t size = sizeof(struct msg_header) + packet->body_size + packet->length;
	struct braid_sqe *sqe;
	struct msg_wqe *wqe = wqe_get(peer, BRAID_OP_SEND, MSG_ORDER_SENDS, &sqe);
	uint8_t flags = 0;

	wqe->send = packet->send;
	wqe->must_drain = packet->must_drain;
	endpoint->drain_count += packet->must_drain;
	list_append(&peer->tx.in_flight, &wqe->entry);

	sqe->length = htole64(size);
	msg_write_packet(peer, packet,
			 get_payload(wqe, sqe, packet->type != MSG_PKT_BUNDLE, &flags));
	peer->tx.packets++;
	if (!packet->ack_wanted && !resources_low(peer))
		flags |= BRAID_SQE_DELAY_ACK;
	post_copied(endpoint, sqe, flags);
	return packet->send;
}

void msg_post_read(struct msg_receive *receive, uint64_t to)
{
	struct braid_sqe *sqe;

	wqe_get(receive->peer, BRAID_OP_READ, 0, &sqe)->receive = receive;
	sqe->length = htole64(receive->rndv.read_length);
	sqe->local_address = htole64(to);
	sqe->local_key = htole64(receive->rndv.mr.handle.key);
	sqe->remote_address = htole64(receive->rndv.rma_iov.address);
	sqe->remote_key = htole64(receive->rndv.rma_iov.key);
	qp_ring_post(&receive->peer->endpoint->client.ring, sqe, 0);
}

void msg_post_resolve(struct msg_peer *peer)
{
	struct qp_ring *qp = &peer->endpoint->client.ring;
	struct braid_sqe *sqe;

	if (peer->usage.wqes || !msg_can_post_wqe(peer))
		return;
	wqe_get(peer, BRAID_OP_READ, 0, &sqe)->receive = NULL;
	sqe->destination.max_packet = qp->address.max_packet;
	qp_ring_post(qp, sqe, BRAID_SQE_UNCOUNTED);
}

static bool can_copy_segment(const struct msg_rma *rma, const struct msg_rma_segment *segment)
{
	return !segment->length || (!rma->reads && segment->size <= BRAID_MAX_INLINE) ||
	       msg_has_bounce(rma->peer);
}

static void post_segment(struct msg_rma *rma, const struct msg_rma_segment *segment,
			 const struct msg_rma_iov *target)
{
	struct braid_sqe *sqe;
	uint32_t kind = rma->opcode == BRAID_OP_ATOMIC ? MSG_ORDER_ATOMICS : MSG_ORDER_RMA;
	struct msg_wqe *wqe = wqe_get(rma->peer, segment->opcode, kind, &sqe);
	uint8_t flags = 0;

	wqe->rma = rma;
	wqe->segment = *segment;
	sqe->length = htole64(segment->size);
	sqe->local_address = htole64(segment->address);
	sqe->local_key = htole64(segment->mr.handle.key);
	sqe->remote_address = htole64(target->address);
	sqe->remote_key = htole64(target->key);
	sqe->argument[0] = htole64(segment->argument[0]);
	sqe->argument[1] = htole64(segment->argument[1]);
	if (segment->size && !segment->mr.handle.key)
		msg_segment_fill(rma, segment, get_payload(wqe, sqe, !rma->reads, &flags));
	post_copied(rma->peer->endpoint, sqe, flags);
}

const struct msg_path msg_qp_path = {
	.can_post = msg_can_post_wqe,
	.payload_limit = payload_limit,
	.transmit = transmit,
	.has_zcopy = true,
	.can_copy_segment = can_copy_segment,
	.post_segment = post_segment,
};

/*
 * Every WQE that was outstanding at a failure belongs to that failure, so only the first fails the
 * peer. The others must not fail operations that were posted since.
 */
static void note_status(struct msg_peer *peer, enum msg_status status)
{
	if (likely(!status))
		peer->tx.failures = 0;
	else if (!peer->failed)
		msg_peer_fail(peer, status);
}

/*
 * Packets retire in order, and those behind a lost one fail with it, even if they arrived. The
 * receiver holds them in its reorder queue until a RESYNC comes, which may be never.
 */
static void retire_packets(struct msg_peer *peer)
{
	list_for_each(struct msg_wqe, wqe, &peer->tx.in_flight, entry) {
		if (!wqe->completed)
			break;
		peer->tx.packets--;
		peer->endpoint->drain_count -= wqe->must_drain;
		peer->tx.gap_status = peer->tx.gap_status ?: wqe->status;
		if (wqe->send)
			msg_send_wqe_completed(wqe->send, peer->tx.gap_status);
		note_status(peer, wqe->status);
		list_remove(&wqe->entry);
		wqe_put(wqe);
	}
}

static void complete_packet(struct msg_wqe *wqe, enum msg_status status)
{
	put_payload(wqe);
	wqe->peer->knows_us |= !status;
	wqe->completed = true;
	wqe->status = status;
	retire_packets(wqe->peer);
}

void msg_wqe_complete(struct msg_wqe *wqe, enum msg_status status)
{
	struct msg_peer *peer = wqe->peer;

	if (!peer || wqe->completed)
		return;
	status = msg_peer_note_status(peer, unlikely(wqe->delivered) ? MSG_STATUS_OK : status);
	if (wqe->opcode == BRAID_OP_SEND) {
		complete_packet(wqe, status);
		return;
	}
	if (wqe->rma)
		msg_segment_completed(wqe->rma, &wqe->segment, bounce_buffer_of(wqe), status);
	else if (wqe->receive)
		msg_read_completed(wqe->receive, status);
	put_payload(wqe);
	wqe_put(wqe);
	/* A bad buffer or key fails its own operation, and not the peer. */
	if (status != MSG_STATUS_LOCAL_ACCESS && status != MSG_STATUS_REMOTE_ACCESS)
		note_status(peer, status);
}

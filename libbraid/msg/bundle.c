// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/msg/bundle.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/unexpected.h"

static size_t record_offset(size_t end_of_previous)
{
	return divide_up(end_of_previous, sizeof(__le64)) * sizeof(__le64);
}

bool msg_bundle_can_begin(const struct msg_peer *peer, uint64_t length)
{
	return peer->endpoint->client.ring.device->backend->pause && !peer->uses_shm &&
	       msg_is_in_burst(peer, length) && msg_has_bounce(peer);
}

/* Returns the packet of an SQE that is a bundle for this peer, or else NULL. */
static struct msg_header *bundle_of(const struct msg_peer *peer, const struct braid_sqe *sqe)
{
	const struct msg_endpoint *endpoint = peer->endpoint;
	const struct msg_wqe *wqe;
	struct msg_header *header;

	if (!sqe || sqe->opcode != BRAID_OP_SEND || le32toh(sqe->wr_id) >= MSG_MAX_WQES)
		return NULL;
	wqe = &endpoint->wqes[le32toh(sqe->wr_id)];
	if (wqe->peer != peer || wqe->bounce == QP_NO_BOUNCE)
		return NULL;
	header = qp_client_bounce_buffer(&endpoint->client, wqe->bounce);
	return header->type == MSG_PKT_BUNDLE ? header : NULL;
}

bool msg_bundle_append(struct msg_peer *peer, uint8_t flags,
		       const struct msg_wire_envelope *envelope, const void *data)
{
	struct qp_ring *qp = &peer->endpoint->client.ring;
	struct braid_sqe *sqe = qp_ring_last_unread(qp);
	struct msg_header *header = bundle_of(peer, sqe);
	size_t length = le64toh(envelope->length), end, offset;
	struct msg_wire_record *record;
	bool unread;

	if (!header || length > MSG_SHORT_MESSAGE)
		return false;
	end = le64toh(sqe->length);
	offset = record_offset(end);
	if (offset + sizeof(*record) + length > MSG_MAX_PACKET)
		return false;

	/* The NIC reads nothing beyond the SQE's length, so only the last step needs it paused. */
	memset((void *)header + end, 0, sizeof(__le64));
	record = (void *)header + offset;
	*record = (struct msg_wire_record){ .flags = flags, .envelope = *envelope };
	copy_bytes(record + 1, data, length);
	qp->device->backend->pause(qp->device, true);
	unread = qp_ring_last_unread(qp);
	if (unread) {
		peer->credit.tx_used += msg_eager_cost(length);
		header->credit_used = htole32(peer->credit.tx_used);
		sqe->length = htole64(offset + sizeof(*record) + length);
	}
	qp->device->backend->pause(qp->device, false);
	if (unread)
		qp_ring_doorbell(qp, true);
	return unread;
}

enum msg_rx_result msg_on_bundle(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	/* A local sender could change the records while they are read, and never sends a bundle. */
	if (packet->is_local)
		return MSG_RX_INVALID;
	for (size_t offset = 0; offset < packet->length;) {
		struct msg_wire_record *record = (void *)packet->data + offset;
		struct msg_rx_packet eager = { .body = &record->envelope, .data = record + 1 };
		enum msg_rx_result result;

		if (!range_fits(offset, sizeof(*record), packet->length))
			return MSG_RX_INVALID;
		offset += sizeof(*record);
		if (!range_fits(offset, le64toh(record->envelope.length), packet->length))
			return MSG_RX_INVALID;
		eager.flags = record->flags;
		eager.length = le64toh(record->envelope.length);
		result = record->handled ? MSG_RX_OK : msg_on_eager(peer, &eager);
		if (unlikely(result))
			return result;
		record->handled = true;
		offset = record_offset(offset + eager.length);
	}
	return MSG_RX_OK;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Puts each peer's packets back in order, and hands them to their handlers.
 *
 * Every header gives the oldest sequence number that its sender has not retired, una_seq. A send
 * completes only after the receiver's CQE is written, so a packet below una_seq that is still
 * missing has failed, and is not waited for.
 */
#include "libbraid/msg/rx.h"

#include <errno.h>

#include "libbraid/msg/ack.h"
#include "libbraid/msg/bundle.h"
#include "libbraid/msg/cancel.h"
#include "libbraid/msg/credit.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/rndv_send.h"
#include "libbraid/msg/shutdown.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"
#include "util/inet.h"
#include "util/log.h"

/* A packet that arrived out of order. It is copied, so that its buffer can be reposted at once. */
struct reordered_packet {
	struct list entry;
	uint32_t seq;
	uint32_t size;
	uint64_t bytes[];
};

static void fail_receives(struct msg_peer *peer)
{
	msg_assembly_fail(peer, MSG_STATUS_REMOTE_ABORTED);
	msg_rndv_receives_fail(peer, MSG_STATUS_REMOTE_ABORTED);
}

static enum msg_rx_result on_resync(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_resync *body = packet->body;

	braid_log(BRAID_LOG_INFO, "RESYNC from %s: it has failed its transfers with us",
		  msg_peer_text(peer));
	fail_receives(peer);
	msg_acked(peer, le64toh(body->ack.expected_seq), MSG_LEVEL_DELIVERED);
	msg_rndv_sends_fail(peer, le64toh(body->id), MSG_STATUS_REMOTE_ABORTED);
	return MSG_RX_OK;
}

static enum msg_rx_result on_credit(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	return MSG_RX_OK;
}

static const struct handler {
	enum msg_rx_result (*handle)(struct msg_peer *peer, const struct msg_rx_packet *packet);
	size_t body_size;
} handlers[MSG_PKT_TYPES] = {
	[MSG_PKT_EAGER] = { msg_on_eager, sizeof(struct msg_wire_envelope) },
	[MSG_PKT_FRAGMENT] = { msg_on_fragment, 0 },
	[MSG_PKT_RTS] = { msg_on_rts, sizeof(struct msg_wire_rts) },
	[MSG_PKT_CTS] = { msg_on_cts, sizeof(struct msg_wire_cts) },
	[MSG_PKT_RKEY] = { msg_on_rkey, sizeof(struct msg_wire_rkey) },
	[MSG_PKT_DATA] = { msg_on_data, sizeof(struct msg_wire_position) },
	[MSG_PKT_ABORT] = { msg_on_abort, sizeof(struct msg_wire_id) },
	[MSG_PKT_FIN] = { msg_on_fin, sizeof(struct msg_wire_id) },
	[MSG_PKT_CREDIT] = { on_credit, 0 },
	[MSG_PKT_RESYNC] = { on_resync, sizeof(struct msg_wire_resync) },
	[MSG_PKT_ACK] = { msg_on_ack, sizeof(struct msg_wire_ack) },
	[MSG_PKT_CANCEL] = { msg_on_cancel, sizeof(struct msg_wire_id) },
	[MSG_PKT_CANCELED] = { msg_on_canceled, sizeof(struct msg_wire_id) },
	[MSG_PKT_CLOSING] = { msg_on_closing, 0 },
	[MSG_PKT_BUNDLE] = { msg_on_bundle, 0 },
};

static void reject_packet(struct msg_peer *peer)
{
	braid_warn("dropped a packet from %s: %s", msg_peer_text(peer),
		   msg_status_text(MSG_STATUS_BAD_PACKET));
	msg_peer_fail(peer, MSG_STATUS_BAD_PACKET);
}

/* The data is taken from shared, which is a local packet that header is a copy of, or NULL. */
static always_inline enum msg_rx_result handle(struct msg_peer *peer,
					       const struct msg_header *header, size_t size,
					       const struct msg_header *shared)
{
	const struct handler *handler = &handlers[header->type < MSG_PKT_TYPES ? header->type : 0];
	struct msg_rx_packet packet = { header->flags, shared, .body = header + 1 };
	enum msg_rx_result result = MSG_RX_INVALID;

	if (handler->handle && size >= sizeof(*header) + handler->body_size) {
		packet.data = (const void *)((shared ?: header) + 1) + handler->body_size;
		packet.length = size - sizeof(*header) - handler->body_size;
		result = handler->handle(peer, &packet);
		if (shared && !result)
			msg_shm_count(peer, shm_bytes_received) += packet.length;
	}
	peer->expected_seq += result != MSG_RX_NO_MEMORY;
	if (unlikely(result))
		return result;
	msg_credit_update(&peer->credit, header);
	if (unlikely(header->flags & MSG_WIRE_ACK_REQ))
		msg_ack_requested(peer, header->flags);
	if (msg_credit_due(&peer->credit) || unlikely(peer->closing))
		msg_peer_schedule(peer);
	return MSG_RX_OK;
}

/* Handles the packet whose sequence number is expected next. Returns false if memory is short. */
static bool deliver(struct msg_peer *peer, const struct msg_header *header, size_t size)
{
	enum msg_rx_result result = handle(peer, header, size, NULL);

	if (unlikely(result == MSG_RX_INVALID))
		reject_packet(peer);
	return result != MSG_RX_NO_MEMORY;
}

/* Passes over missing packets. Their sender has failed every transfer that they were part of. */
static void advance_to(struct msg_peer *peer, uint32_t seq)
{
	if (likely(!serial_before(peer->expected_seq, seq)))
		return;
	peer->expected_seq = seq;
	fail_receives(peer);
}

/* Delivers the queued packets that are now in order, passing over any gap below una_seq. */
static bool deliver_reordered(struct msg_peer *peer, uint32_t una_seq)
{
	list_for_each(struct reordered_packet, reordered, &peer->active->reorder_queue, entry) {
		if (serial_before(reordered->seq, una_seq))
			advance_to(peer, reordered->seq);
		else
			advance_to(peer, una_seq);
		if (reordered->seq != peer->expected_seq)
			break;
		if (!deliver(peer, (const void *)reordered->bytes, reordered->size))
			return false;
		list_remove(&reordered->entry);
		free(reordered);
		/* The peer may be idle now, and only the scheduler frees peer->active. */
		msg_peer_schedule(peer);
	}
	return true;
}

static bool flush_reordered(struct msg_peer *peer, uint32_t una_seq)
{
	if (peer->active && !deliver_reordered(peer, una_seq))
		return false;
	advance_to(peer, una_seq);
	return true;
}

static bool reorder_insert(struct msg_peer *peer, uint32_t seq, const void *packet, size_t size)
{
	struct reordered_packet *reordered;
	struct list *queue, *before;

	if (!msg_peer_activate(peer))
		return false;
	queue = &peer->active->reorder_queue;
	for (before = queue->prev; before != queue; before = before->prev) {
		reordered = container_of(before, struct reordered_packet, entry);
		if (reordered->seq == seq)
			return true;
		if (serial_before(reordered->seq, seq))
			break;
	}
	reordered = malloc(sizeof(*reordered) + size);
	if (!reordered)
		return false;
	reordered->seq = seq;
	reordered->size = size;
	memcpy(reordered->bytes, packet, size);
	list_prepend(before, &reordered->entry);
	return true;
}

static bool deliver_in_order(struct msg_peer *peer, const struct msg_header *header, size_t size)
{
	uint32_t seq = le32toh(header->seq);
	uint32_t una_seq = seq - le16toh(header->una_offset);

	if (!flush_reordered(peer, una_seq))
		return false;
	if (likely(seq == peer->expected_seq))
		return deliver(peer, header, size) && flush_reordered(peer, una_seq);
	/* A packet outside the reorder window was passed over as failed, but arrived after all. */
	return seq - peer->expected_seq >= MSG_REORDER_WINDOW ||
	       reorder_insert(peer, seq, header, size);
}

static void note_arrival(struct msg_peer *peer)
{
	if (unlikely(!peer->knows_us))
		peer->knows_us = true;
	if (unlikely(peer->failed)) {
		/* The peer is back, and may be waiting for transfers that have failed here. */
		peer->sched.resync_due = true;
		msg_peer_schedule(peer);
	}
}

/*
 * The sender can still change the packet, so the header and the body are copied before they are
 * checked. The copy of a short packet stays within its cache line, or it would pull the next line
 * away from the sender. The ring is long enough for either copy.
 */
enum msg_rx_result msg_local_packet_arrived(struct msg_peer *peer, const void *packet, size_t size)
{
	const size_t first_line = SHM_LINE - sizeof(struct shm_record);
	struct {
		struct msg_header header;
		struct msg_wire_rts longest_body;
	} copy;

	memcpy(&copy, packet, first_line);
	if (size > first_line)
		memcpy(&copy, packet, sizeof(copy));
	if (unlikely(le32toh(copy.header.seq) != peer->expected_seq))
		return MSG_RX_EARLY;
	note_arrival(peer);
	return handle(peer, &copy.header, size, packet);
}

bool msg_packet_arrived(struct msg_endpoint *endpoint, const struct braid_address *from,
			const void *packet, size_t size)
{
	const struct msg_header *header = packet;
	struct msg_peer *peer;
	int err = msg_peer_get(endpoint, from, &peer);

	if (unlikely(err)) {
		if (err == -ENOMEM)
			return false;
		braid_warn("an endpoint has met its limit of %u peers, and ignores new ones",
			   MSG_MAX_PEERS);
		return true;
	}
	note_arrival(peer);
	if (likely(size >= sizeof(*header) && le16toh(header->una_offset) < MSG_REORDER_WINDOW))
		return deliver_in_order(peer, header, size);
	reject_packet(peer);
	return true;
}

void msg_reorder_queue_free(struct msg_peer *peer)
{
	if (!peer->active)
		return;
	list_for_each(struct reordered_packet, reordered, &peer->active->reorder_queue, entry)
		free(reordered);
	list_init(&peer->active->reorder_queue);
}

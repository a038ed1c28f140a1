// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Posting descriptors, and their completions.
 *
 * A peer may take a slot or a buffer only while it holds less than a share of
 * those that remain free, so that stalled peers leave room for the others.
 */
#include "provider/protocol/internal.h"

#define SLOT_SHARE 8
/* These are only for peers that hold none. */
#define RESERVED_SLOTS (MSG_SLOTS / 2)
static_assert((MSG_SLOTS - RESERVED_SLOTS) / SLOT_SHARE <= MSG_SPAN,
	      "a peer's share must keep it within the span");

/* Beyond this many slots, a peer's acknowledgements are wanted at once, to free them. */
#define MAX_LAZY_SLOTS 64

static bool has_slot(const struct msg_peer *peer)
{
	uint32_t left_to_others = peer->slots ? RESERVED_SLOTS + peer->slots * SLOT_SHARE : 0;

	return peer->endpoint->free_slot_count > left_to_others;
}

bool msg_can_post(struct msg_peer *peer)
{
	return has_slot(peer) && qp_ring_has_room(&peer->endpoint->qp);
}

bool msg_has_buffer(const struct msg_peer *peer)
{
	return peer->buffers < peer->endpoint->buffers.free_count;
}

/* How much of the wanted data a packet can carry now. With none, wait for a buffer. */
size_t msg_data_room(const struct msg_peer *peer, size_t body_size, uint64_t wanted)
{
	size_t overhead = sizeof(struct wire_header) + body_size;

	if (wanted <= BRAID_MAX_INLINE - overhead)
		return wanted;
	if (msg_has_buffer(peer))
		return min_u64(wanted, MSG_MAX_PACKET - overhead);
	/* Other peers hold every buffer, and may be stalled: crawl rather than wait for them. */
	return peer->buffers ? 0 : BRAID_MAX_INLINE - overhead;
}

static struct msg_slot *any_free_slot(struct msg_endpoint *endpoint)
{
	if (unlikely(list_empty(&endpoint->free_slots)))
		list_append(&endpoint->free_slots,
			    &endpoint->slots[endpoint->slots_ever_used++].link);
	return container_of(endpoint->free_slots.next, struct msg_slot, link);
}

static struct msg_slot *take_slot(struct msg_peer *peer, enum braid_opcode opcode,
				  struct braid_sqe **sqe)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	struct msg_slot *slot = any_free_slot(endpoint);

	list_remove(&slot->link);
	endpoint->free_slot_count--;
	peer->slots++;
	slot->peer = peer;
	slot->opcode = opcode;
	slot->rma = NULL;
	slot->settled = false;
	*sqe = qp_ring_prepare(&endpoint->qp, opcode, &peer->address, slot - endpoint->slots);
	return slot;
}

static void free_slot(struct msg_slot *slot)
{
	struct msg_endpoint *endpoint = slot->peer->endpoint;

	slot->peer->slots--;
	slot->peer = NULL;
	list_remove(&slot->link);
	list_prepend(&endpoint->free_slots, &slot->link);
	endpoint->free_slot_count++;
}

/* Points the descriptor at room for a copy, and returns that room. */
static void *take_room(struct msg_slot *slot, struct braid_sqe *sqe, uint8_t *flags)
{
	struct msg_buffers *buffers = &slot->peer->endpoint->buffers;

	if (le64toh(sqe->length) <= BRAID_MAX_INLINE && !(slot->rma && slot->rma->reads)) {
		*flags |= BRAID_SQE_INLINE;
		return sqe->data;
	}
	slot->buffer = buffers->free[--buffers->free_count];
	slot->peer->buffers++;
	sqe->local_address = htole64((uintptr_t)slot->buffer);
	sqe->local_key = htole64(buffers->pin.region.key);
	return slot->buffer;
}

static void free_room(struct msg_slot *slot)
{
	struct msg_buffers *buffers = &slot->peer->endpoint->buffers;

	if (slot->buffer) {
		buffers->free[buffers->free_count++] = slot->buffer;
		slot->buffer = NULL;
		slot->peer->buffers--;
	}
}

/* After a failed copy its bytes may be wrong. The slot then settles as the endpoint stops. */
static void post_copied(struct msg_endpoint *endpoint, struct braid_sqe *sqe, uint8_t flags)
{
	if (likely(!endpoint->engine->copier.failed))
		qp_ring_post(&endpoint->qp, sqe, flags);
}

static void write_packet(struct msg_peer *peer, const struct msg_outgoing *packet, void *to)
{
	struct wire_header *header = to;

	peer->reminder_due = false;
	peer->its_returned = peer->its_spent - peer->its_held;
	*header = (struct wire_header){
		.type = packet->type,
		.flags = packet->flags,
		.above_floor = htole16(peer->packets++),
		.number = htole32(peer->next_number++),
		.spent = htole32(peer->spent),
		.returned = htole32(peer->its_returned),
	};
	if (packet->body)
		memcpy(header + 1, packet->body, packet->body_size);
	vector_read(packet->buffer, packet->offset, (void *)(header + 1) + packet->body_size,
		    packet->length);
}

static bool short_of_room(const struct msg_peer *peer)
{
	return peer->slots > MAX_LAZY_SLOTS || !has_slot(peer) ||
	       peer->buffers * 4 > peer->endpoint->buffers.free_count;
}

/* The packet's data must be within msg_data_room(). */
void msg_transmit(struct msg_peer *peer, const struct msg_outgoing *packet)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	size_t size = sizeof(struct wire_header) + packet->body_size + packet->length;
	struct braid_sqe *sqe;
	struct msg_slot *slot = take_slot(peer, BRAID_OP_SEND, &sqe);
	uint8_t flags = 0;

	slot->send = packet->send;
	slot->debt = packet->debt;
	endpoint->debts += packet->debt;
	list_append(&peer->in_flight, &slot->link);

	sqe->length = htole64(size);
	write_packet(peer, packet, take_room(slot, sqe, &flags));
	if (!packet->awaited && !short_of_room(peer))
		flags |= BRAID_SQE_LAZY;
	post_copied(endpoint, sqe, flags);
}

/* Reads the start of the receive's window into memory that the receive has pinned. */
void msg_post_read(struct msg_receive *receive, uint64_t to)
{
	struct braid_sqe *sqe;

	take_slot(receive->peer, BRAID_OP_READ, &sqe)->receive = receive;
	sqe->length = htole64(receive->fetch.read_length);
	sqe->local_address = htole64(to);
	sqe->local_key = htole64(receive->fetch.pin.region.key);
	sqe->remote_address = htole64(receive->fetch.window.address);
	sqe->remote_key = htole64(receive->fetch.window.key);
	qp_ring_post(&receive->peer->endpoint->qp, sqe, 0);
}

/* One that is copied needs msg_has_buffer(), unless it fits the descriptor and fetches nothing. */
void msg_post_part(struct msg_rma *rma, const struct msg_part *part,
		   const struct msg_window *target)
{
	struct braid_sqe *sqe;
	struct msg_slot *slot = take_slot(rma->peer, part->opcode, &sqe);
	uint8_t flags = 0;

	slot->rma = rma;
	slot->part = *part;
	sqe->length = htole64(part->size);
	sqe->local_address = htole64(part->address);
	sqe->local_key = htole64(part->pin.region.key);
	sqe->remote_address = htole64(target->address);
	sqe->remote_key = htole64(target->key);
	sqe->argument[0] = htole64(part->argument[0]);
	sqe->argument[1] = htole64(part->argument[1]);
	if (part->size && !part->pin.region.key)
		msg_part_fill(rma, part, take_room(slot, sqe, &flags));
	post_copied(rma->peer->endpoint, sqe, flags);
}

void msg_post_probe(struct msg_peer *peer)
{
	struct braid_sqe *sqe;

	peer->probe_due = false;
	peer->probing = true;
	take_slot(peer, BRAID_OP_PROBE, &sqe);
	qp_ring_post(&peer->endpoint->qp, sqe, 0);
}

/* All that was in flight at a failure is part of it, and must not fail later operations. */
static void note_outcome(struct msg_peer *peer, uint8_t cause)
{
	if (likely(!cause))
		peer->failures = 0;
	else if (!peer->failed)
		msg_peer_fail(peer, cause);
}

/*
 * Packets retire in order, and those behind a lost one fail with it: the receiver
 * holds them back until a skip comes, which may be never.
 */
static void retire_packets(struct msg_peer *peer)
{
	list_for_each(struct msg_slot, slot, &peer->in_flight, link) {
		if (!slot->settled)
			break;
		peer->packets--;
		peer->endpoint->debts -= slot->debt;
		peer->gap_cause = peer->gap_cause ?: slot->cause;
		if (slot->send)
			msg_send_packet_settled(slot->send, peer->gap_cause);
		note_outcome(peer, slot->cause);
		free_slot(slot);
	}
}

static void settle_packet(struct msg_slot *slot, uint8_t cause)
{
	free_room(slot);
	slot->settled = true;
	slot->cause = cause;
	retire_packets(slot->peer);
}

/* Harmless on a slot that the NIC does not hold. */
void msg_slot_settle(struct msg_slot *slot, uint8_t cause)
{
	struct msg_peer *peer = slot->peer;

	if (!peer || slot->settled)
		return;
	peer->answered |= !cause;
	if (unlikely(cause == BRAID_STATUS_NEVER_ANSWERED) && peer->answered)
		cause = BRAID_STATUS_STOPPED_ANSWERING;
	if (slot->opcode == BRAID_OP_SEND) {
		settle_packet(slot, cause);
		return;
	}
	if (slot->rma)
		msg_part_settled(slot->rma, &slot->part, slot->buffer, cause);
	else if (slot->opcode == BRAID_OP_READ)
		msg_read_settled(slot->receive, cause);
	else
		peer->probing = false;
	free_room(slot);
	free_slot(slot);
	/* A bad buffer fails its own operation alone. */
	if (cause != BRAID_STATUS_LOCAL_ACCESS && cause != BRAID_STATUS_REMOTE_ACCESS)
		note_outcome(peer, cause);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Cuts a flow's messages into frames. Retransmissions go first, then the bytes of frames that were
 * withdrawn for exceeding the path MTU, and then new data, which alternates between small and large
 * messages.
 */
#include <stdlib.h>

#include "nic/transport/flow.h"

/* A large message sends this much before the tenant's next large message is served. */
#define LARGE_QUANTUM MIB

/* Packets are limited to half the send window, but not to less than a jumbo frame. */
#define MIN_SEGMENT_SIZE 9000

/* What WIRE_FRAGMENT adds to the header of a short message's first frame. */
#define MAX_FRAGMENT_FIELDS 8

/* The initial size of the ring of sent frames. */
#define FIRST_CAPACITY 16

static bool reserve_ring_entry(struct flow *flow)
{
	struct tx_state *tx = flow->tx;
	uint64_t span = flow->next_psn - flow->una_psn;
	uint32_t capacity = tx->capacity ? 2 * tx->capacity : FIRST_CAPACITY;
	struct sent_frame *frames;

	if (span >= WIRE_MAX_OUTSTANDING)
		return false;
	if (span < tx->capacity)
		return true;
	frames = calloc(capacity, sizeof(*frames));
	if (!frames)
		return false;
	for (uint64_t psn = flow->una_psn; psn < flow->next_psn; psn++)
		frames[psn & (capacity - 1)] = *flow_frame(flow, psn);
	free(tx->frames);
	tx->frames = frames;
	tx->capacity = capacity;
	return true;
}

/*
 * The limit is per message, so that a wrong max_packet in one address cannot affect the packets of
 * other messages. Retransmissions never probe the path MTU, since they are late already.
 */
size_t frame_packet_limit(const struct flow *flow, const struct braid_message *message)
{
	return min_u64(message->max_packet, flow->tx->lost_count ?
						    flow->pmtu.size :
						    pmtu_limit(&flow->pmtu, flow->transport->now));
}

/* At least one slot must be free. */
static uint16_t first_free_slot(const struct tx_state *tx)
{
	unsigned int word = 0;

	while (!~tx->slots[word])
		word++;
	return (uint16_t)(word * 64 + (unsigned int)__builtin_ctzll(~tx->slots[word]));
}

/* Describes a frame of the message, all but its length. */
static void describe(struct next_frame *next, struct braid_message *message,
		     struct tx_context *context, uint64_t psn, uint64_t offset)
{
	const struct braid_message *before = sequence_predecessor(message);

	next->message = message;
	next->context = context;
	next->segment = NULL;
	next->withdraws = false;
	next->wire = (struct wire_frame){
		.psn = psn,
		.first_psn = message->first_psn ?: psn,
		.offset = offset,
		.definition = &context->definition,
		.context = context->number,
		.flags = (context->defined ? 0 : WIRE_DEFINES_CONTEXT) |
			 (message->sequence ? WIRE_ORDERED : 0),
	};
	if (before)
		next->wire.after_psn = message->first_psn ? message->after_psn : before->first_psn;
	if (message->has_slot || message->operation.type == WIRE_ABORT) {
		next->wire.slot = message->slot;
		next->wire.flags |= WIRE_FRAGMENT | (message->admitted ? WIRE_ADMITTED : 0);
	}
}

static void encode(struct next_frame *next)
{
	next->header_length =
		(size_t)(wire_put_frame(next->header, &next->message->operation, &next->wire) -
			 next->header);
}

/* Returns how much payload the frame could carry in a packet of its own. */
static uint64_t payload_room(const struct flow *flow, const struct next_frame *next)
{
	uint64_t half = flow->tx->congestion.send_window / 2;
	uint64_t segment_size =
		max_u64(half - min_u64(half, flow->transport->link->attr.packet_overhead),
			MIN_SEGMENT_SIZE);

	return min_u64(frame_packet_limit(flow, next->message), segment_size) -
	       flow_packet_header(flow) - next->header_length;
}

/*
 * Returns whether to split bytes that would fit the next packet, in order to fill this one. A short
 * packet ends a GSO batch, and a new batch costs far more than a fragment. An ordered message stays
 * whole, because its successors would wait for its admission.
 */
static bool fills_packet(const struct flow *flow, const struct next_frame *next, uint64_t left,
			 size_t used)
{
	const struct braid_link *link = flow->transport->link;
	uint64_t room = payload_room(flow, next);

	return used && used + left > room && used + MAX_FRAGMENT_FIELDS < room &&
	       next->message->operation.type == WIRE_SEND && !next->message->segmented &&
	       !next->message->sequence && link->attr.burst > 2 * link->max_packet &&
	       flow->tx->slots_used < WIRE_SLOTS / 2;
}

/*
 * Returns the length of a fragment that has `left` bytes to take from. A message that needs several
 * frames anyway starts by filling the current packet, because only packets of equal size can share
 * a GSO batch.
 */
static uint16_t fragment_length(const struct flow *flow, const struct next_frame *next,
				uint64_t left, size_t used)
{
	const struct braid_operation *operation = &next->message->operation;
	uint64_t room = payload_room(flow, next);

	if (left <= room && next->message->segmented)
		return (uint16_t)left;
	if (operation->type == WIRE_WRITE || operation->type == WIRE_WRITE_IMMEDIATE)
		room -= (operation->address + next->wire.offset + room) % WIRE_WRITE_ALIGNMENT;
	else if (used < room)
		room -= used;
	return (uint16_t)min_u64(room, left);
}

/* Prepares a new frame from the `left` bytes that start at this offset of the message. */
static bool prepare(struct flow *flow, struct braid_message *message, uint64_t offset,
		    uint64_t left, size_t used, struct next_frame *next)
{
	struct tx_context *context = tx_context_get(flow, message);

	if (!context)
		return false;
	describe(next, message, context, flow->next_psn, offset);
	encode(next);
	if (!(next->wire.flags & WIRE_FRAGMENT)) {
		next->wire.length = (uint16_t)left;
		if (left <= payload_room(flow, next) && !fills_packet(flow, next, left, used))
			return true;
		/* A multi-frame message cannot start until a reassembly slot is free. */
		if (flow->tx->slots_used == WIRE_SLOTS)
			return false;
		next->wire.flags |= WIRE_FRAGMENT;
		next->wire.slot = first_free_slot(flow->tx);
		encode(next);
	}
	next->wire.length = fragment_length(flow, next, left, used);
	return true;
}

static bool choose_segment(struct flow *flow, size_t used, struct next_frame *next)
{
	struct segment *segment = list_first(&flow->tx->segments, struct segment, entry);

	if (!segment || flow->una_psn < segment->min_una ||
	    !prepare(flow, segment->message, segment->offset, segment->length, used, next))
		return false;
	next->segment = segment;
	return true;
}

static bool choose_from(struct flow *flow, struct list *queue, size_t used, struct next_frame *next)
{
	struct braid_message *message = list_first(queue, struct braid_message, rr_entry);

	return message && prepare(flow, message, message->segmented,
				  message->operation.total - message->segmented, used, next);
}

static bool choose_new(struct flow *flow, size_t used, struct next_frame *next)
{
	struct list *first = flow->tx->large_q_first ? &flow->tx->large_q : &flow->tx->small_q;
	struct list *second = flow->tx->large_q_first ? &flow->tx->small_q : &flow->tx->large_q;

	return reserve_ring_entry(flow) &&
	       (choose_segment(flow, used, next) || choose_from(flow, first, used, next) ||
		choose_from(flow, second, used, next));
}

static void choose_lost(struct flow *flow, struct next_frame *next)
{
	struct tx_state *tx = flow->tx;
	const struct sent_frame *frame;

	tx->first_lost = max_u64(tx->first_lost, flow->una_psn);
	while (flow_frame(flow, tx->first_lost)->state != FRAME_LOST)
		tx->first_lost++;
	frame = flow_frame(flow, tx->first_lost);
	describe(next, frame->message, frame->context, tx->first_lost, frame->offset);
	next->wire.length = frame->length;
	encode(next);
	if (!frame->withdrawn && flow_packet_header(flow) + next->header_length + frame->length <=
					 frame_packet_limit(flow, frame->message))
		return;

	/* A frame that no longer fits a packet is withdrawn: see resegment.c. */
	next->withdraws = true;
	next->wire.flags &= WIRE_DEFINES_CONTEXT;
	next->wire.after_psn = 0;
	next->wire.length = 0;
	encode(next);
	next->header[0] = WIRE_WITHDRAW;
}

bool frame_choose(struct flow *flow, size_t used, struct next_frame *next)
{
	if (!flow->tx->lost_count)
		return choose_new(flow, used, next);
	choose_lost(flow, next);
	return true;
}

static void begin_message(struct tx_state *tx, struct braid_message *message,
			  const struct wire_frame *first)
{
	message->first_psn = first->psn;
	message->after_psn = first->after_psn;
	message->slot = first->slot;
	message->has_slot = first->flags & WIRE_FRAGMENT;
	if (!message->has_slot)
		return;
	tx->slots[first->slot / 64] |= 1ULL << first->slot % 64;
	tx->slots_used++;
}

static void take_new(struct flow *flow, const struct next_frame *next)
{
	struct braid_message *message = next->message;

	*flow_frame(flow, flow->next_psn++) = (struct sent_frame){
		.message = message,
		.context = next->context,
		.offset = next->wire.offset,
		.length = next->wire.length,
	};
	tx_context_use(next->context, next->wire.psn);
	message->outstanding++;
	if (next->segment) {
		resegment_advance(next->segment, next->wire.length);
		return;
	}
	if (!message->first_psn)
		begin_message(flow->tx, message, &next->wire);
	message->segmented += next->wire.length;

	flow_charge(flow, message->tenant);
	list_move_to_end(flow_rr_queue(flow, message), &message->rr_entry);
	if (message->segmented == message->operation.total) {
		rr_remove(message);
		sequence_segmented(message);
		return;
	}
	/*
	 * Rotating starts another message, which takes a slot. Half of the slots are kept free, so
	 * that every tenant can always start a message.
	 */
	if (message->segmented / LARGE_QUANTUM != next->wire.offset / LARGE_QUANTUM &&
	    flow->tx->slots_used < WIRE_SLOTS / 2)
		rr_rotate(message);
}

struct sent_frame *frame_take(struct flow *flow, const struct next_frame *next)
{
	struct sent_frame *frame = flow_frame(flow, next->wire.psn);

	if (next->wire.psn == flow->next_psn) {
		take_new(flow, next);
	} else {
		frame->resent = true;
		frame->withdrawn = next->withdraws;
		flow->tx->lost_count--;
	}
	frame->defines_context = next->wire.flags & WIRE_DEFINES_CONTEXT;
	frame->has_predecessor = next->wire.after_psn;
	return frame;
}

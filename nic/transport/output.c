// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Builds and sends a flow's packets. Retransmissions go first, then the bytes of frames that were
 * withdrawn for exceeding the path MTU, and then new data, which alternates between small and large
 * messages. Messages are segmented into frames here, and several small frames can share a packet.
 *
 * The send window is measured in cost, which is bytes on the wire plus the link's per-packet
 * overhead. A flowlet is a burst of packets on one path.
 */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

/*
 * A flow sends this much, and the rest of its flowlet, before the next flow is served. It is about
 * one GSO batch.
 */
#define BURST_BYTES (60 * KIB)

/* A large message sends this much before the tenant's next large message is served. */
#define LARGE_QUANTUM MIB

/* Packets are limited to half the send window, but not to less than a jumbo frame. */
#define MIN_SEGMENT_SIZE 9000

/* A send window is spread over at least MIN_FLOWLETS, and requests at most MAX_ACKS. */
#define MIN_FLOWLETS 8
#define MAX_ACKS 32
/* On a link where ACKs are expensive (attr.ack_interval), a window requests as few as this. */
#define MIN_ACKS 4

/* The initial size of the ring of sent frames. */
#define FIRST_CAPACITY 16

/* The frame that is to be sent next, if the window and the packet have room for it. */
struct next_frame {
	struct braid_message *message;
	struct segment *segment; /* set if the bytes come from a withdrawn frame */
	bool withdraws; /* it is a WIRE_WITHDRAW that replaces a lost frame */
	uint64_t psn;
	uint64_t offset;
	uint16_t length;
	size_t size; /* on the wire, with the frame header */
};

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

static uint32_t packet_overhead(const struct flow *flow)
{
	return flow->transport->link->attr.packet_overhead;
}

/*
 * The limit is per message, so that a wrong max_packet in one address cannot affect the packets of
 * other messages. Retransmissions never probe the path MTU, since they are late already.
 */
static size_t packet_limit(const struct flow *flow, const struct braid_message *message)
{
	return min_u64(message->max_packet, flow->tx->lost_count ?
						    flow->pmtu.size :
						    pmtu_limit(&flow->pmtu, flow->transport->now));
}

/*
 * Returns the payload length for a frame at this offset. The message has left bytes to send, and
 * the packet's body already holds used bytes. A message that needs several frames anyway starts by
 * filling the current packet, because only packets of equal size can share a GSO batch.
 */
static uint16_t next_length(const struct flow *flow, const struct braid_message *message,
			    uint64_t offset, uint64_t left, size_t used)
{
	const struct braid_operation *operation = &message->operation;
	uint64_t half = flow->tx->congestion.send_window / 2;
	uint64_t segment_size = max_u64(half - min_u64(half, packet_overhead(flow)),
					MIN_SEGMENT_SIZE);
	uint64_t room = min_u64(packet_limit(flow, message), segment_size) -
			sizeof(struct packet_header) - wire_frame_overhead(operation);

	if (left <= room)
		return (uint16_t)left;
	if (operation->type == WIRE_WRITE || operation->type == WIRE_WRITE_IMMEDIATE)
		room -= (operation->address + offset + room) % WIRE_WRITE_ALIGNMENT;
	else if (used < room)
		room -= used;
	return (uint16_t)room;
}

static bool choose_segment(struct flow *flow, size_t used, struct next_frame *next)
{
	struct segment *segment = list_first(&flow->tx->segments, struct segment, entry);

	if (!segment)
		return false;
	*next = (struct next_frame){
		.message = segment->message,
		.segment = segment,
		.psn = flow->next_psn,
		.offset = segment->offset,
		.length = next_length(flow, segment->message, segment->offset, segment->length,
				      used),
	};
	return true;
}

static bool choose_from(struct flow *flow, struct list *queue, size_t used, struct next_frame *next)
{
	struct braid_message *message = list_first(queue, struct braid_message, rr_entry);

	if (!message)
		return false;
	*next = (struct next_frame){
		.message = message,
		.psn = flow->next_psn,
		.offset = message->segmented,
		.length = next_length(flow, message, message->segmented,
				      message->operation.total - message->segmented, used),
	};
	/* A multi-frame message cannot start until a reassembly slot is free. */
	return next->length == message->operation.total || message->has_slot ||
	       flow->tx->slots_used < WIRE_SLOTS;
}

static bool choose_new(struct flow *flow, size_t used, struct next_frame *next)
{
	struct list *first = flow->tx->large_q_first ? &flow->large_q : &flow->small_q;
	struct list *second = flow->tx->large_q_first ? &flow->small_q : &flow->large_q;

	return (choose_segment(flow, used, next) || choose_from(flow, first, used, next) ||
		choose_from(flow, second, used, next)) &&
	       reserve_ring_entry(flow);
}

static void choose_lost(struct flow *flow, struct next_frame *next)
{
	const struct sent_frame *frame;

	flow->tx->first_lost = max_u64(flow->tx->first_lost, flow->una_psn);
	while (flow_frame(flow, flow->tx->first_lost)->state != FRAME_LOST)
		flow->tx->first_lost++;
	frame = flow_frame(flow, flow->tx->first_lost);
	*next = (struct next_frame){
		.message = frame->message,
		.psn = flow->tx->first_lost,
		.offset = frame->offset,
		.length = frame->length,
	};
	/* A frame that no longer fits the path MTU is withdrawn: see resegment.c. */
	next->withdraws = frame->withdrawn ||
			  sizeof(struct packet_header) +
					  wire_frame_overhead(&frame->message->operation) +
					  frame->length >
				  flow->pmtu.size;
	if (next->withdraws)
		next->length = 0;
}

static bool choose(struct flow *flow, size_t used, struct next_frame *next)
{
	if (flow->tx->lost_count)
		choose_lost(flow, next);
	else if (!choose_new(flow, used, next))
		return false;
	next->size = wire_frame_overhead(&next->message->operation) + next->length;
	return true;
}

/* The first frame of a packet also pays for the packet header and the link's overhead. */
static uint32_t frame_cost(const struct flow *flow, const struct next_frame *next, bool first)
{
	return (uint32_t)(next->size +
			  (first ? sizeof(struct packet_header) + packet_overhead(flow) : 0));
}

/* Checks the send window. If only pacing delays the frame, arms the flow's timer. */
static bool may_send(struct flow *flow, const struct next_frame *next, bool first)
{
	struct tx_state *tx = flow->tx;
	uint64_t time = congestion_send_time(&tx->congestion, tx->in_flight,
					     frame_cost(flow, next, first));

	if (time <= flow->transport->now)
		return true;
	tx->paced_until = time;
	flow_arm_timer(flow, time);
	return false;
}

static bool has_backlog(const struct flow *flow)
{
	return flow->tx->lost_count || !list_empty(&flow->tx->segments) ||
	       !list_empty(&flow->small_q) || !list_empty(&flow->large_q);
}

/* Returns how much to send on one path before choosing the next. */
static uint32_t flowlet_cost(const struct flow *flow)
{
	return (uint32_t)min_u64(flow->transport->link->attr.burst,
				 flow->tx->congestion.send_window / MIN_FLOWLETS);
}

static void alloc_slot(struct flow *flow, struct braid_message *message)
{
	unsigned int word = 0, bit;

	while (!~flow->tx->slots[word])
		word++;
	bit = (unsigned int)__builtin_ctzll(~flow->tx->slots[word]);
	flow->tx->slots[word] |= 1ULL << bit;
	flow->tx->slots_used++;
	message->slot = (uint16_t)(word * 64 + bit);
	message->has_slot = true;
}

static void record_new_frame(struct flow *flow, const struct next_frame *next)
{
	struct braid_message *message = next->message;

	*flow_frame(flow, flow->next_psn++) = (struct sent_frame){
		.message = message,
		.offset = next->offset,
		.length = next->length,
	};
	message->outstanding++;
	if (next->segment) {
		resegment_advance(next->segment, next->length);
		return;
	}
	if (!message->first_psn) {
		message->first_psn = next->psn;
		message->slot = 0;
		if (next->length != message->operation.total)
			alloc_slot(flow, message);
	}
	message->segmented += next->length;

	flow_charge(flow, message->tenant);
	list_move_to_end(flow_rr_queue(flow, message), &message->rr_entry);
	/*
	 * Rotating starts another message, which takes a slot. Half of the slots are kept free, so
	 * that every tenant can always start a message.
	 */
	if (message->segmented == message->operation.total)
		rr_remove(message);
	else if (message->segmented / LARGE_QUANTUM != next->offset / LARGE_QUANTUM &&
		 flow->tx->slots_used < WIRE_SLOTS / 2)
		rr_rotate(message);
}

static void put_frame(uint8_t *at, const struct next_frame *next)
{
	const struct braid_message *message = next->message;
	const struct wire_fragment fragment = { .offset = next->offset,
						.first_psn = (uint32_t)message->first_psn,
						.slot = message->slot,
						.length = next->length };

	wire_put_frame(at, &message->operation, &fragment);
	if (next->withdraws)
		at[offsetof(struct wire_frame, type)] = WIRE_WITHDRAW;
}

/*
 * Appends a frame to the packet. If the payload cannot be read, fails the message and returns
 * false.
 */
static bool add_frame(struct flow *flow, struct tx_packet *packet, const struct next_frame *next)
{
	struct braid_transport *transport = flow->transport;
	struct braid_message *message = next->message;
	struct sent_frame *frame = flow_frame(flow, next->psn);
	struct tx_state *tx = flow->tx;
	uint8_t *at = packet->bytes + packet->length;

	if (next->length &&
	    !transport->callbacks->read(transport->user, message, next->offset,
					at + next->size - next->length, next->length)) {
		message_abort(message, TRANSPORT_UNREADABLE);
		return false;
	}
	if (next->psn == flow->next_psn) {
		record_new_frame(flow, next);
	} else {
		frame->resent = true;
		frame->withdrawn = next->withdraws;
		tx->lost_count--;
	}
	frame->state = FRAME_IN_FLIGHT;
	frame->sent_at = transport->now;
	frame->pkt_num = flow->next_pkt_num;
	frame->cost = frame_cost(flow, next, !packet->header.frames);
	frame->path = packet->header.path;
	frame->starts_flowlet = tx->paths.flowlet_empty;
	frame->probes_path = flow->other_paths != PATHS_BLOCKED &&
			     path_is_suspect(&tx->paths, frame->path);
	frame->ecn_marked = false;
	tx->in_flight += frame->cost;
	tx->since_ack_req += frame->cost;
	paths_consume(&tx->paths, frame->cost);

	put_frame(at, next);
	packet->length += next->size;
	packet->header.frames++;

	if (frame->resent ||
	    (!message->delay_ack && message->segmented == message->operation.total))
		packet->header.flags |= WIRE_ACK_REQ;
	return true;
}

/* Path MTU discovery needs the size of the whole packet that carried each frame. */
static void record_packet_length(struct flow *flow, const struct tx_packet *packet,
				 uint64_t first_psn)
{
	for (unsigned int i = 0; i < packet->header.frames; i++)
		flow_frame(flow, first_psn + i)->packet_length = (uint16_t)packet->length;
	if (packet->length > flow->pmtu.size)
		pmtu_probe_sent(&flow->pmtu, flow->transport->now);
}

/* Frames can share a packet if they have consecutive PSNs and are all new or all retransmitted. */
static void add_frames(struct flow *flow, struct tx_packet *packet, struct next_frame *next)
{
	struct tx_state *tx = flow->tx;
	bool resending = tx->lost_count;
	uint64_t first_psn = next->psn, psn = first_psn;
	size_t limit = packet_limit(flow, next->message);

	tx->congestion.mss = (uint32_t)limit + packet_overhead(flow);
	packet->header.psn = htole32((uint32_t)psn);
	while (add_frame(flow, packet, next) && packet->length < limit &&
	       packet->header.frames < UINT8_MAX && (bool)tx->lost_count == resending &&
	       choose(flow, packet->length - sizeof(packet->header), next) && next->psn == ++psn) {
		limit = min_u64(limit, packet_limit(flow, next->message));
		if (packet->length + next->size > limit || !may_send(flow, next, false))
			break;
	}
	record_packet_length(flow, packet, first_psn);
	if (resending && packet->header.frames) {
		flow->transport->counters.packets_resent++;
		flow->sent.resends++;
	}
	/* A window that shortens flowlets limits the flow, even if the window is never full. */
	if (has_backlog(flow) && flowlet_cost(flow) < flow->transport->link->attr.burst)
		tx->congestion.round.cwnd_limited = true;
	tx->large_q_first = !tx->large_q_first;
	flow->active_at = tx->congestion.sent_at = flow->transport->now;
	tx->congestion.dither = (uint8_t)seeded_random(&flow->transport->random);
}

/* Returns the cost to send between ACK requests, so that the window never stalls for an ACK. */
static uint64_t ack_interval(const struct flow *flow)
{
	uint32_t send_window = flow->tx->congestion.send_window;

	return max_u64(max_u64(flowlet_cost(flow), send_window / MAX_ACKS),
		       min_u64(flow->transport->link->attr.ack_interval, send_window / MIN_ACKS));
}

static void finish_header(struct flow *flow, struct packet_header *header)
{
	struct tx_state *tx = flow->tx;

	if (tx->since_ack_req > ack_interval(flow))
		header->flags |= WIRE_ACK_REQ;
	if (header->flags & WIRE_ACK_REQ)
		tx->since_ack_req = 0;
	if (has_backlog(flow))
		header->flags |= WIRE_MORE;
	header->flow = htole64(flow->id);
	header->pkt_num = htole32(flow->next_pkt_num++);
	header->una_psn = htole32((uint32_t)flow->una_psn);
	header->timeout_s = htole16(flow->timeout_s);

	flow->sent_una = flow->una_psn;
	flow->una_pending = false;
}

/* Returns the packet's length. */
static size_t transmit(struct flow *flow, struct tx_packet *packet)
{
	finish_header(flow, &packet->header);
	flow->tx->sent_at = flow->transport->now;
	flow->sent.packets++;
	flow->sent.bytes += packet->length;
	flow_arm_timer(flow, recovery_tlp_time(flow));
	packet_send(flow->transport, packet);
	return packet->length;
}

static size_t send_firewall_probe(struct flow *flow)
{
	struct tx_packet packet;

	if (!packet_begin(flow->transport, &packet, &flow->addr))
		return 0;
	packet.header.path = firewall_next_probe_path(flow);
	packet.header.flags = WIRE_ACK_REQ;
	return transmit(flow, &packet);
}

/* cost is the cost of the packet's first frame, or zero if the packet has no frames. */
static uint8_t choose_path(struct flow *flow, uint32_t cost)
{
	struct tx_state *tx = flow->tx;
	uint64_t now = flow->transport->now;
	bool flowlet_ends = !cost || tx->paths.flowlet_left < cost;

	if (flow->other_paths == PATHS_BLOCKED) {
		if (flowlet_ends || tx->paths.current)
			paths_start_flowlet_on_zero(&tx->paths, flowlet_cost(flow));
		if (tx->firewall.validate_at <= now)
			firewall_probe(flow);
	} else if (flowlet_ends) {
		/*
		 * Explore only while other frames are in flight, so a lone message takes a good
		 * path.
		 */
		paths_start_flowlet(&tx->paths, flowlet_cost(flow), tx->in_flight, now);
	}
	return tx->paths.current;
}

/* Returns the packet's length, or zero if the flow cannot send now. */
static size_t send_packet(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	struct tx_state *tx = flow->tx;
	struct next_frame next = { 0 };
	struct tx_packet packet;
	size_t first, limit;
	bool has_frames;

	if (unlikely(tx->firewall.probe_pending) && firewall_probe_is_next(flow))
		return send_firewall_probe(flow);
	has_frames = choose(flow, 0, &next) && may_send(flow, &next, true);
	if (!has_frames && !tx->recovery.probe_pending && !flow->una_pending)
		return 0;
	if (!packet_begin(transport, &packet, &flow->addr))
		return 0;
	first = has_frames ? next.size : 0;
	limit = has_frames ? packet_limit(flow, next.message) : BASE_PLPMTU;
	packet.header.path = choose_path(flow, has_frames ? frame_cost(flow, &next, true) : 0);
	if (packet.length + first < limit)
		rx_flow_piggyback_ack(transport, &packet, flow->node.hash,
				      limit - packet.length - first);
	if (has_frames)
		add_frames(flow, &packet, &next);
	if (tx->recovery.probe_pending)
		packet.header.flags |= WIRE_ACK_REQ;
	tx->recovery.probe_pending = false;
	return transmit(flow, &packet);
}

size_t flow_send_burst(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	size_t sent = 0, length;

	do {
		length = send_packet(flow);
		sent += length;
	} while (length && (sent < BURST_BYTES ||
			    flow->tx->paths.flowlet_left >= length + packet_overhead(flow)));

	if (sent)
		flow_yield(flow);
	if (!length && !transport->backed_up)
		flow_deschedule(flow);
	return sent;
}

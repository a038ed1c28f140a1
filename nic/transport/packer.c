// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Chooses what a flow sends next, and cuts and packs it into packets. */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/flow.h"
#include "nic/transport/inflow.h"

/* One flow's turn, with the rest of its run: about what the link hands to the kernel at once. */
#define BURST_BYTES (60 * KIB)

/* One long message's turn within its flow. */
#define BULK_TURN MIB

/* A small allowance shortens packets, but not below a jumbo frame. */
#define SHORTEST_CUT 9000

/* An allowance is spread over at least this many runs, and asks for at most this many answers. */
#define FEWEST_RUNS 8
#define MOST_ANSWERS 32
/* Where answers are dear, it may ask for as few as this. */
#define FEWEST_ANSWERS 4

#define FIRST_CAPACITY 16

/* The frame that would go next. */
struct choice {
	struct braid_message *message;
	uint64_t psn;
	uint64_t offset;
	uint16_t length;
	size_t size; /* on the wire */
};

static bool make_room_for_frame(struct flow *flow)
{
	struct flight *flight = flow->flight;
	uint64_t span = flow->next_psn - flow->floor;
	uint32_t capacity = flight->capacity ? 2 * flight->capacity : FIRST_CAPACITY;
	struct sent_frame *frames;

	if (span >= WIRE_MAX_SPAN)
		return false;
	if (span < flight->capacity)
		return true;
	frames = calloc(capacity, sizeof(*frames));
	if (!frames)
		return false;
	for (uint64_t psn = flow->floor; psn < flow->next_psn; psn++)
		frames[psn & (capacity - 1)] = *flow_frame(flow, psn);
	free(flight->frames);
	flight->frames = frames;
	flight->capacity = capacity;
	return true;
}

static uint32_t packet_overhead(const struct flow *flow)
{
	return flow->transport->network->traits.packet_overhead;
}

/* Each message has its own, so that one with a wrong address spoils no other's packets. */
static size_t packet_limit(const struct flow *flow, const struct braid_message *message)
{
	return min_u64(message->max_packet, flow->transport->network->max_packet);
}

/*
 * A message that must be cut anyway starts by filling the packet, of which used bytes are taken.
 * Packets of one size can share a system call.
 */
static uint16_t next_length(const struct flow *flow, const struct braid_message *message,
			    size_t used)
{
	const struct braid_operation *operation = &message->operation;
	uint64_t half = flow->flight->congestion.allowance / 2;
	uint64_t cut = max_u64(half - min_u64(half, packet_overhead(flow)), SHORTEST_CUT);
	uint64_t room = min_u64(packet_limit(flow, message), cut) - sizeof(struct wire_header) -
			wire_frame_overhead(operation);

	if (operation->total - message->cut <= room)
		return (uint16_t)(operation->total - message->cut);
	if (operation->type == WIRE_WRITE || operation->type == WIRE_WRITE_IMMEDIATE)
		room -= (operation->address + message->cut + room) % WIRE_WRITE_ALIGNMENT;
	else if (used < room)
		room -= used;
	return (uint16_t)room;
}

static bool choose_from(struct flow *flow, struct list *queue, size_t used, struct choice *choice)
{
	struct braid_message *message = list_first(queue, struct braid_message, in_rota);

	if (!message)
		return false;
	*choice = (struct choice){
		.message = message,
		.psn = flow->next_psn,
		.offset = message->cut,
		.length = next_length(flow, message, used),
	};
	return choice->length == message->operation.total || message->has_slot ||
	       flow->flight->slots_used < WIRE_SLOTS;
}

static bool choose_new(struct flow *flow, size_t used, struct choice *choice)
{
	struct list *first = flow->flight->bulk_turn ? &flow->bulk : &flow->brief;
	struct list *second = flow->flight->bulk_turn ? &flow->brief : &flow->bulk;

	return (choose_from(flow, first, used, choice) ||
		choose_from(flow, second, used, choice)) &&
	       make_room_for_frame(flow);
}

static void choose_lost(struct flow *flow, struct choice *choice)
{
	const struct sent_frame *frame;

	flow->flight->first_lost = max_u64(flow->flight->first_lost, flow->floor);
	while (flow_frame(flow, flow->flight->first_lost)->state != FRAME_LOST)
		flow->flight->first_lost++;
	frame = flow_frame(flow, flow->flight->first_lost);
	*choice = (struct choice){
		.message = frame->message,
		.psn = flow->flight->first_lost,
		.offset = frame->offset,
		.length = frame->length,
	};
}

static bool choose(struct flow *flow, size_t used, struct choice *choice)
{
	if (flow->flight->lost)
		choose_lost(flow, choice);
	else if (!choose_new(flow, used, choice))
		return false;
	choice->size = wire_frame_overhead(&choice->message->operation) + choice->length;
	return true;
}

/* A packet's first frame bears the cost of the packet itself. */
static uint32_t frame_cost(const struct flow *flow, const struct choice *choice, bool first)
{
	return (uint32_t)(choice->size +
			  (first ? sizeof(struct wire_header) + packet_overhead(flow) : 0));
}

/* If only time stands in the way, arranges to be woken. */
static bool may_send(struct flow *flow, const struct choice *choice, bool first)
{
	struct flight *flight = flow->flight;
	uint64_t time = congestion_send_time(&flight->congestion, flight->cost,
					     frame_cost(flow, choice, first));

	if (time <= flow->transport->now)
		return true;
	flight->paced_until = time;
	flow_fire_by(flow, time);
	return false;
}

static bool has_backlog(const struct flow *flow)
{
	return flow->flight->lost || !list_empty(&flow->brief) || !list_empty(&flow->bulk);
}

/* What is sent on one path before the next is chosen. */
static uint32_t run_cost(const struct flow *flow)
{
	return (uint32_t)min_u64(flow->transport->network->traits.burst,
				 flow->flight->congestion.allowance / FEWEST_RUNS);
}

static void take_slot(struct flow *flow, struct braid_message *message)
{
	unsigned int word = 0, bit;

	while (!~flow->flight->slots[word])
		word++;
	bit = (unsigned int)__builtin_ctzll(~flow->flight->slots[word]);
	flow->flight->slots[word] |= 1ULL << bit;
	flow->flight->slots_used++;
	message->slot = (uint16_t)(word * 64 + bit);
	message->has_slot = true;
}

static void cut_frame(struct flow *flow, const struct choice *choice)
{
	struct braid_message *message = choice->message;

	*flow_frame(flow, flow->next_psn++) = (struct sent_frame){
		.message = message,
		.offset = choice->offset,
		.length = choice->length,
	};
	if (!message->first_psn) {
		message->first_psn = choice->psn;
		message->slot = 0;
		if (choice->length != message->operation.total)
			take_slot(flow, message);
	}
	message->cut += choice->length;
	message->unsettled++;

	flow_charge(flow, message->tenant);
	list_move_to_end(flow_rota(flow, message), &message->in_rota);
	/* Half the slots are kept back, so that each tenant's next messages can always start. */
	if (message->cut == message->operation.total)
		rota_remove(message);
	else if (message->cut / BULK_TURN != choice->offset / BULK_TURN &&
		 flow->flight->slots_used < WIRE_SLOTS / 2)
		rota_give_way(message);
}

/* Returns false, with the message ended, if its payload cannot be read. */
static bool add_frame(struct flow *flow, struct packet *packet, const struct choice *choice)
{
	struct braid_transport *transport = flow->transport;
	struct braid_message *message = choice->message;
	struct sent_frame *frame = flow_frame(flow, choice->psn);
	struct flight *flight = flow->flight;
	uint8_t *at = packet->bytes + packet->length;

	if (choice->length &&
	    !transport->callbacks->read(transport->user, message, choice->offset,
					at + choice->size - choice->length, choice->length)) {
		message_end(message, BRAID_UNREADABLE);
		return false;
	}
	if (choice->psn == flow->next_psn) {
		cut_frame(flow, choice);
	} else {
		frame->resent = true;
		flight->lost--;
	}
	frame->state = FRAME_IN_FLIGHT;
	frame->sent_at = transport->now;
	frame->serial = flow->next_serial;
	frame->cost = frame_cost(flow, choice, !packet->header.frames);
	frame->path = packet->header.path;
	frame->leads = flight->paths.unused;
	frame->trial = path_on_trial(&flight->paths, frame->path);
	frame->marked = false;
	flight->cost += frame->cost;
	flight->unasked += frame->cost;
	paths_spend(&flight->paths, frame->cost);

	wire_put_frame(at, &message->operation,
		       &(struct wire_piece){ .offset = choice->offset,
					     .first_psn = (uint32_t)message->first_psn,
					     .slot = message->slot,
					     .length = choice->length });
	packet->length += choice->size;
	packet->header.frames++;

	if (frame->resent || (!message->lazy && message->cut == message->operation.total))
		packet->header.flags |= WIRE_ACK_NOW;
	return true;
}

/* Frames share a packet if they are all new or all resent, and their numbers follow on. */
static void add_frames(struct flow *flow, struct packet *packet, struct choice *choice)
{
	struct flight *flight = flow->flight;
	bool resending = flight->lost;
	uint64_t psn = choice->psn;
	size_t limit = packet_limit(flow, choice->message);

	flight->congestion.packet = (uint32_t)limit + packet_overhead(flow);
	packet->header.psn = htole32((uint32_t)psn);
	while (add_frame(flow, packet, choice) && packet->length < limit &&
	       packet->header.frames < UINT8_MAX && (bool)flight->lost == resending &&
	       choose(flow, packet->length - sizeof(packet->header), choice) &&
	       choice->psn == ++psn) {
		limit = min_u64(limit, packet_limit(flow, choice->message));
		if (packet->length + choice->size > limit || !may_send(flow, choice, false))
			break;
	}
	if (resending && packet->header.frames) {
		flow->transport->counters.packets_resent++;
		flow->sent.resends++;
	}
	/* An allowance that shortens runs holds the flow back, even if it is never used up. */
	if (has_backlog(flow) && run_cost(flow) < flow->transport->network->traits.burst)
		flight->congestion.round.limited = true;
	flight->bulk_turn = !flight->bulk_turn;
	flow->active_at = flight->congestion.sent_at = flow->transport->now;
	flight->congestion.dither = (uint8_t)seeded_random(&flow->transport->random);
}

/* Often enough that the window never closes for want of an answer. */
static uint64_t answer_interval(const struct flow *flow)
{
	uint32_t allowance = flow->flight->congestion.allowance;

	return max_u64(max_u64(run_cost(flow), allowance / MOST_ANSWERS),
		       min_u64(flow->transport->network->traits.answer_interval,
			       allowance / FEWEST_ANSWERS));
}

static void finish_header(struct flow *flow, struct wire_header *header)
{
	struct flight *flight = flow->flight;

	if (flight->recovery.owes_probe || flight->unasked > answer_interval(flow))
		header->flags |= WIRE_ACK_NOW;
	if (header->flags & WIRE_ACK_NOW)
		flight->unasked = 0;
	if (has_backlog(flow))
		header->flags |= WIRE_MORE;
	header->flow = htole64(flow->id);
	header->serial = htole32(flow->next_serial++);
	header->floor = htole32((uint32_t)flow->floor);
	header->timeout_s = htole16(flow->timeout_s);

	flow->told_floor = flow->floor;
	flow->owes_floor = false;
	flight->recovery.owes_probe = false;
}

/* Returns the packet's length, or zero if the flow cannot send now. */
static size_t send_packet(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	struct flight *flight = flow->flight;
	struct choice choice = { 0 };
	bool has_frames = choose(flow, 0, &choice) && may_send(flow, &choice, true);
	size_t first = has_frames ? choice.size : 0;
	size_t limit = has_frames ? packet_limit(flow, choice.message) : BRAID_MIN_PACKET;
	struct packet packet;

	if (!has_frames && !flight->recovery.owes_probe && !flow->owes_floor)
		return 0;
	if (!packet_begin(transport, &packet, &flow->host))
		return 0;
	/* A lone message is not gambled on a path that nothing is known of. */
	if (!has_frames || flight->paths.run_left < frame_cost(flow, &choice, true))
		paths_start_run(&flight->paths, run_cost(flow), flight->cost, transport->now);
	packet.header.path = flight->paths.current;
	if (packet.length + first < limit)
		inflow_offer_ride(transport, &packet, flow->by_host.hash,
				  limit - packet.length - first);
	if (has_frames)
		add_frames(flow, &packet, &choice);
	finish_header(flow, &packet.header);

	flight->sent_at = transport->now;
	flow->sent.packets++;
	flow->sent.bytes += packet.length;
	flow_fire_by(flow, recovery_probe_time(flow));
	packet_send(transport, &packet);
	return packet.length;
}

size_t flow_send_burst(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	size_t sent = 0, length;

	do {
		length = send_packet(flow);
		sent += length;
	} while (length && (sent < BURST_BYTES ||
			    flow->flight->paths.run_left >= length + packet_overhead(flow)));

	if (sent)
		flow_yield(flow);
	if (!length && !transport->backed_up)
		flow_sleep(flow);
	return sent;
}

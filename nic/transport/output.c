// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Builds and sends a flow's packets. Several small frames can share one.
 *
 * The send window is measured in cost, which is bytes on the wire plus the link's per-packet
 * overhead. A flowlet is a burst of packets on one path.
 */
#include <endian.h>

#include "nic/transport/crc32c.h"
#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

/*
 * A flow sends this much, and the rest of its flowlet, before the next flow is served. It is about
 * one GSO batch.
 */
#define BURST_BYTES (60 * KIB)

/* So much may be in flight before pacing begins. */
#define UNPACED_COST (64 * KIB)

/* A send window requests this many ACKs, or one for each attr.ack_interval if that is more. */
#define MIN_ACKS 4
#define MAX_ACKS 64

#define MAX_FRAMES 255

/* A data packet, and the frames that it has so far. */
struct data_packet {
	struct tx_packet packet;
	uint8_t *data; /* where the struct wire_data goes */
	uint64_t psn;
	unsigned int frames;
};

static uint32_t packet_overhead(const struct flow *flow)
{
	return flow->transport->link->attr.packet_overhead;
}

/* A frame that follows another adds the field for that one's length. */
static size_t frame_size(const struct next_frame *next, bool first)
{
	return next->header_length + next->wire.length + (first ? 0 : sizeof(__le16));
}

/* The first frame of a packet also pays for the packet header and the link's overhead. */
static uint32_t frame_cost(const struct flow *flow, const struct next_frame *next, bool first)
{
	return (uint32_t)(frame_size(next, first) +
			  (first ? flow_packet_header(flow) + packet_overhead(flow) : 0));
}

/* Checks the send window. If only pacing delays the frame, arms the flow's timer. */
static bool may_send(struct flow *flow, const struct next_frame *next, bool first)
{
	struct tx_state *tx = flow->tx;
	uint32_t cost = frame_cost(flow, next, first);
	uint64_t time = pacing_send_time(&tx->pacing, &tx->congestion, tx->in_flight, cost,
					 flow->transport->now);

	tx->congestion.round.cwnd_limited |= time != 0;
	if (time <= flow->transport->now)
		return true;
	tx->paced_until = time;
	flow_arm_timer(flow, time);
	return false;
}

static bool has_backlog(const struct flow *flow)
{
	return flow->tx->lost_count || !list_empty(&flow->tx->segments) ||
	       !list_empty(&flow->tx->small_q) || !list_empty(&flow->tx->large_q);
}

/* Returns how much to send on one path before choosing the next. */
static uint32_t flowlet_cost(const struct flow *flow)
{
	return (uint32_t)min_u64(flow->transport->link->attr.burst,
				 flow->tx->congestion.send_window / flow->tx->paths.width);
}

/* Short messages that follow a pause are too little to congest a path, so they keep to one. */
static uint32_t next_flowlet_cost(const struct flow *flow)
{
	bool is_short = !flow->tx->in_flight && list_empty(&flow->tx->large_q);

	return (uint32_t)max_u64(flowlet_cost(flow), is_short ? 2 * MAX_SMALL_MESSAGE : 0);
}

static uint16_t payload_length(const struct sent_frame *frame)
{
	return frame->withdrawn ? 0 : frame->length;
}

/* Appends a frame's header to the packet, and makes room for its payload. */
static void add_frame(struct flow *flow, struct data_packet *data, const struct next_frame *next)
{
	const struct braid_message *message = next->message;
	struct sent_frame *frame = frame_take(flow, next);
	struct tx_packet *packet = &data->packet;
	struct tx_state *tx = flow->tx;

	frame->state = FRAME_IN_FLIGHT;
	frame->sent_at = flow->transport->now;
	frame->pkt_num = (uint32_t)flow->next_pkt_num;
	frame->cost = frame_cost(flow, next, !data->frames);
	frame->path = (uint8_t)packet->path;
	frame->starts_flowlet = tx->paths.flowlet_empty;
	frame->probes_path = flow->other_paths != PATHS_BLOCKED &&
			     path_is_suspect(&tx->paths, frame->path);
	frame->ecn_marked = false;
	tx->in_flight += frame->cost;
	tx->since_ack_req += frame->cost;
	paths_consume(&tx->paths, frame->cost);

	if (data->frames++) {
		__le16 length = htole16(payload_length(flow_frame(flow, next->wire.psn - 1)));

		packet_put(packet, &length, sizeof(length));
	}
	packet_put(packet, next->header, next->header_length);
	packet->payload_length += next->wire.length;
	packet->length += next->wire.length;

	if (frame->resent ||
	    (!message->delay_ack && message->segmented == message->operation.total))
		packet->header.flags |= WIRE_ACK_REQ;
}

/* Returns false if the payload cannot be read. */
static bool copy_payload(struct braid_transport *transport, struct tx_packet *packet,
			 const struct sent_frame *frame, uint8_t *to)
{
	bool has_crc = !transport->cipher && !packet_is_looped(transport, packet);

	for (size_t at = 0, step; at < frame->length; at += step) {
		const void *from = frame_map(transport, frame, at, &step);

		if (!from)
			return false;
		if (has_crc)
			packet->payload_crc = braid_crc32c_copy(packet->payload_crc, to + at, from,
								step);
		else if (!frame->direct)
			memcpy(to + at, from, step);
	}
	return true;
}

/*
 * Copies the payloads, whose place is known only once all the headers are in the packet. Returns
 * NULL, or the message whose payload cannot be read.
 */
static struct braid_message *add_payloads(struct flow *flow, struct data_packet *data)
{
	struct braid_transport *transport = flow->transport;
	uint8_t *at = packet_payload(transport, &data->packet);

	for (unsigned int i = 0; i < data->frames; i++) {
		struct sent_frame *frame = flow_frame(flow, data->psn + i);
		uint16_t length = payload_length(frame);

		frame->direct = packet_is_looped(transport, &data->packet) &&
				loopback_can_place_directly(frame);
		if (length && !copy_payload(transport, &data->packet, frame, at))
			return frame->message;
		at += length;
		/* Path MTU discovery needs the size of the whole packet that carried each frame. */
		frame->packet_length = (uint16_t)data->packet.length;
	}
	return NULL;
}

/* Frames can share a packet if they have consecutive PSNs and are all new or all retransmitted. */
static void add_headers(struct flow *flow, struct data_packet *data, struct next_frame *next)
{
	const struct tx_packet *packet = &data->packet;
	size_t limit = frame_packet_limit(flow, next->message);
	struct tx_state *tx = flow->tx;
	bool resending = tx->lost_count;

	tx->congestion.mss = (uint32_t)limit + packet_overhead(flow);
	data->psn = next->wire.psn;
	do {
		add_frame(flow, data, next);
		if (packet->length >= limit || data->frames == MAX_FRAMES ||
		    (bool)tx->lost_count != resending ||
		    !frame_choose(flow, packet->length - flow_packet_header(flow) + sizeof(__le16),
				  next))
			return;
		limit = min_u64(limit, frame_packet_limit(flow, next->message));
	} while (next->wire.psn == data->psn + data->frames &&
		 packet->length + frame_size(next, false) <= limit && may_send(flow, next, false));
}

/* If a payload cannot be read, its message fails, and the packet's other frames are sent later. */
static void add_frames(struct flow *flow, struct data_packet *data, struct next_frame *next)
{
	const struct tx_packet without_frames = data->packet;
	struct braid_message *unreadable;
	struct tx_state *tx = flow->tx;
	bool resending = tx->lost_count;

	add_headers(flow, data, next);
	unreadable = add_payloads(flow, data);
	if (unlikely(unreadable)) {
		while (data->frames)
			frame_mark_lost(flow, data->psn + --data->frames);
		data->packet = without_frames;
		message_abort(unreadable, TRANSPORT_UNREADABLE);
	}
	if (data->packet.length > flow->pmtu.size)
		pmtu_probe_sent(&flow->pmtu, flow->transport->now);
	if (resending && data->frames) {
		flow->transport->counters.packets_resent++;
		flow->sent.resends++;
	}
	/* A window that alone shortens GSO batches limits the flow, even if it is never full. */
	if (has_backlog(flow) && tx->paths.width == MIN_PATH_WIDTH &&
	    flowlet_cost(flow) < flow->transport->link->attr.burst)
		tx->congestion.round.cwnd_limited = true;
	tx->large_q_first = !tx->large_q_first;
	flow->active_at = flow->transport->now;
	/* Pacing spares the start of a burst, so that a long RTT does not slow short messages. */
	pacing_sent(&tx->pacing, &tx->congestion,
		    tx->in_flight > UNPACED_COST ? data->packet.length + packet_overhead(flow) : 0,
		    (uint8_t)seeded_random(&flow->transport->random), flow->transport->now);
}

/*
 * Returns the cost to send between ACK requests, so that the window never stalls for an ACK. A flow
 * that meets congestion asks for more, to tell its paths apart.
 */
static uint64_t ack_interval(const struct flow *flow)
{
	uint64_t acks = min_u64(max_u64(flow->tx->paths.width, MIN_ACKS), MAX_ACKS);

	return max_u64(flowlet_cost(flow), min_u64(flow->transport->link->attr.ack_interval,
						   flow->tx->congestion.send_window / acks));
}

/* Returns how many bytes are left to send, or UINT32_MAX if that takes more than a glance. */
static uint64_t backlog_bytes(const struct flow *flow)
{
	const struct braid_message *only = list_first(&flow->messages, struct braid_message,
						      flow_entry);

	if (!has_backlog(flow))
		return 0;
	if (only->flow_entry.next != &flow->messages || flow->tx->lost_count)
		return UINT32_MAX;
	return only->operation.total - only->segmented;
}

/*
 * If all that is left fits in half the window, no ACK is needed yet, and a reply can carry it.
 * Otherwise the window is what forces the ACK, so it counts as limiting the flow.
 */
static bool window_needs_ack(struct flow *flow)
{
	struct tx_state *tx = flow->tx;
	uint32_t half = tx->congestion.send_window / 2;

	if (tx->since_ack_req <= ack_interval(flow) || tx->in_flight + backlog_bytes(flow) <= half)
		return false;
	tx->congestion.round.cwnd_limited |= tx->in_flight > half &&
					     tx->paths.width == MIN_PATH_WIDTH;
	return true;
}

static bool begin(struct flow *flow, struct data_packet *data)
{
	if (!packet_begin(flow->transport, &data->packet, &flow->addr, WIRE_PACKET_DATA, flow->id))
		return false;
	data->data = packet_put(&data->packet, &(struct wire_data){ 0 }, sizeof(struct wire_data));
	data->frames = 0;
	return true;
}

static void finish_header(struct flow *flow, struct data_packet *data)
{
	uint64_t psn = data->frames ? data->psn : flow->una_psn;
	struct tx_packet *packet = &data->packet;
	const struct wire_data fields = { htole32((uint32_t)psn),
					  htole16((uint16_t)(psn - flow->una_psn)),
					  (uint8_t)packet->path };
	struct tx_state *tx = flow->tx;

	if (window_needs_ack(flow))
		packet->header.flags |= WIRE_ACK_REQ;
	if (packet->header.flags & WIRE_ACK_REQ)
		tx->since_ack_req = 0;
	if (has_backlog(flow))
		packet->header.flags |= WIRE_MORE;
	memcpy(data->data, &fields, sizeof(fields));
	packet->protection.pkt_num = flow->next_pkt_num++;
	if (flow->transport->cipher)
		packet_set_security(packet, flow->security);

	flow->sent_una = (uint32_t)flow->una_psn;
	flow->una_pending = false;
}

/* Returns the packet's length. */
static size_t transmit(struct flow *flow, struct data_packet *data)
{
	finish_header(flow, data);
	flow->tx->sent_at = flow->transport->now;
	flow->sent.packets++;
	flow->sent.bytes += data->packet.length;
	flow_arm_timer(flow, recovery_tlp_time(flow));
	packet_send(flow->transport, &data->packet);
	return data->packet.length;
}

static size_t send_firewall_probe(struct flow *flow)
{
	struct data_packet data;

	if (!begin(flow, &data))
		return 0;
	data.packet.path = firewall_next_probe_path(flow);
	data.packet.header.flags |= WIRE_ACK_REQ;
	return transmit(flow, &data);
}

/* cost is the cost of the packet's first frame, or zero if the packet has no frames. */
static uint8_t choose_path(struct flow *flow, uint32_t cost)
{
	struct tx_state *tx = flow->tx;
	uint64_t now = flow->transport->now;
	/*
	 * After a pause a burst gets a whole flowlet, so that it can leave in one GSO batch, provided
	 * that there is a good path to start it on.
	 */
	bool flowlet_ends = !cost || tx->paths.flowlet_left < cost ||
			    (!tx->in_flight && tx->paths.reuse_count);

	if (flow->other_paths == PATHS_BLOCKED) {
		if (flowlet_ends || tx->paths.current)
			paths_start_flowlet_on_zero(&tx->paths, flowlet_cost(flow));
		if (tx->firewall.validate_at <= now)
			firewall_probe(flow);
	} else if (tx->recovery.probe_pending) {
		paths_start_probe(&tx->paths, flowlet_cost(flow), now);
	} else if (flowlet_ends) {
		if (tx->in_flight)
			tx->paths.limit = path_budget_share(flow);
		paths_start_flowlet(&tx->paths, next_flowlet_cost(flow), tx->in_flight, now);
		if (!tx->paths.current && cost && !tx->in_flight)
			firewall_leave_path_zero(flow);
	}
	return tx->paths.current;
}

/* Returns whether the frame is cut from a longer run of new bytes, at no particular alignment. */
static bool can_shorten(const struct flow *flow, const struct next_frame *next)
{
	const struct braid_operation *operation = &next->message->operation;

	return !flow->tx->lost_count && !next->segment &&
	       (operation->type == WIRE_SEND || operation->type == WIRE_RESPONSE) &&
	       next->wire.offset + next->wire.length < operation->total;
}

/*
 * Adds an ACK to the packet, if one is owed and fits. One that is due now would otherwise cost a
 * system call, so it may take the place of some payload. next is the first frame, or NULL.
 */
static void add_ack(struct flow *flow, struct tx_packet *packet, struct next_frame *next)
{
	struct braid_transport *transport = flow->transport;
	size_t limit = next ? frame_packet_limit(flow, next->message) : BASE_PLPMTU;
	size_t before = packet->length, taken = before + (next ? frame_size(next, true) : 0);

	/* The peer drops an encrypted flow's first packets for want of a token, ACK and all. */
	if (!flow->ever_acked && flow_is_encrypted(flow))
		return;
	if (next && !list_empty(&transport->acks_due) && can_shorten(flow, next)) {
		rx_flow_piggyback_ack(transport, packet, flow->node.hash, next->wire.length / 2);
		next->wire.length -= (uint16_t)(packet->length - before);
	} else if (taken < limit) {
		rx_flow_piggyback_ack(transport, packet, flow->node.hash, limit - taken);
	}
}

/* Returns the packet's length, or zero if the flow cannot send now. */
static size_t send_packet(struct flow *flow)
{
	struct tx_state *tx = flow->tx;
	struct data_packet data;
	struct tx_packet *packet = &data.packet;
	struct next_frame next;
	bool has_frames;

	if (unlikely(tx->firewall.probe_pending) && firewall_probe_is_next(flow))
		return send_firewall_probe(flow);
	has_frames = frame_choose(flow, 0, &next) && may_send(flow, &next, true);
	if ((!has_frames && !tx->recovery.probe_pending && !flow->una_pending) ||
	    !begin(flow, &data))
		return 0;
	packet->path = choose_path(flow, has_frames ? frame_cost(flow, &next, true) : 0);
	add_ack(flow, packet, has_frames ? &next : NULL);
	if (has_frames)
		add_frames(flow, &data, &next);
	if (tx->recovery.probe_pending)
		packet->header.flags |= WIRE_ACK_REQ;
	tx->recovery.probe_pending = false;
	return transmit(flow, &data);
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

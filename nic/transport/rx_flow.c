// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates, ages and frees rx_flows, each of which is the receive side of one peer's flow. */
#include "nic/transport/rx_flow.h"

#include <endian.h>
#include <stdlib.h>

/*
 * A stopped sender can retransmit after any length of time, so an rx_flow is kept until the UNA
 * shows that nothing will be retransmitted. After that only duplicates made by the network can
 * arrive, and it is kept until it has been idle for RETAIN_TIME. RETAIN_MARGIN is then added from
 * the moment that this is noticed, because a NIC that was suspended has yet to read the duplicates
 * in its socket.
 */
#define RETAIN_TIME (20 * SEC)
#define RETAIN_MARGIN (10 * SEC)
static_assert(RETAIN_MARGIN > TOKEN_LIFETIME, "a replay must not start a freed rx_flow again");

/* After this much silence, a sender loses its reservations and must restart those operations. */
#define RESERVATION_TIME (10 * SEC)

/*
 * An idle sender sends its UNA after IDLE_TIME. If that packet is lost, the receiver asks for it.
 */
#define UNA_REQUEST_DELAY (2 * IDLE_TIME)
#define MAX_UNA_REQUEST_INTERVAL (3600 * SEC)

/*
 * A frame that is out of order waits this long for a later one to request the ACK, and longer by the
 * host's own delay, since a slow host gains more from saving ACKs.
 */
#define GAP_ACK_DELAY (4 * USEC)

/* A closing NIC repeats its ACKs at this interval. */
#define LINGER_INTERVAL (10 * MSEC)

static void rx_flow_timer_expired(struct timer *timer);

struct rx_flow *rx_flow_find(struct braid_transport *transport, const struct braid_sockaddr *addr,
			     uint64_t id)
{
	uint64_t hash = hash_addr(transport, addr);

	hash_for_each_match(node, &transport->rx_flow_table, hash) {
		struct rx_flow *rx_flow = container_of(node, struct rx_flow, node);

		if (rx_flow->id == id && braid_sockaddr_equal(&rx_flow->addr, addr))
			return rx_flow;
	}
	return NULL;
}

static uint32_t una_of(const struct rx_packet *packet)
{
	return le32toh(packet->data.psn) - le16toh(packet->data.una_offset);
}

/* Every data packet carries the UNA, so any of them can create the rx_flow. */
struct rx_flow *rx_flow_create(struct braid_transport *transport, const struct rx_packet *packet)
{
	/* Start far above zero, so that expanding an older PSN cannot underflow. */
	uint64_t una_psn = (1ULL << 40) + una_of(packet);
	struct rx_flow *rx_flow;

	if (transport->rx_flow_table.count >= BRAID_MAX_PEERS && !rx_flow_evict(transport))
		return NULL;
	rx_flow = calloc(1,
			 sizeof(*rx_flow) + (transport->cipher ? sizeof(*rx_flow->security) : 0));
	if (!rx_flow)
		return NULL;
	*rx_flow = (struct rx_flow){
		.transport = transport,
		.addr = packet->from,
		.id = le64toh(packet->wire.header.flow),
		.una_psn = una_psn,
		.cumulative = una_psn,
		.sack_end = una_psn,
		.largest_pkt_num = le32toh(packet->wire.header.pkt_num),
		.heard_at = transport->now,
		.expires_at = NEVER,
		.counted_until = NEVER,
		.ack_at = NEVER,
	};
	list_init(&rx_flow->sender_entry);
	list_init(&rx_flow->ack_entry);
	timer_init(&rx_flow->timer, rx_flow_timer_expired);
	timer_set(&transport->timers, &rx_flow->timer, transport->now + IDLE_TIME);
	list_append(&transport->rx_flows, &rx_flow->entry);
	hash_insert(&transport->rx_flow_table, &rx_flow->node, hash_addr(transport, &packet->from));
	transport->counters.live_peers++;
	return rx_flow;
}

void rx_flow_destroy(struct rx_flow *rx_flow)
{
	struct braid_transport *transport = rx_flow->transport;

	reassembly_abort_all(rx_flow);
	reassembly_free(rx_flow);
	rwnd_remove_sender(rx_flow);
	transport->counters.live_peers--;
	hash_remove(&transport->rx_flow_table, &rx_flow->node);
	list_remove(&rx_flow->entry);
	list_remove(&rx_flow->ack_entry);
	timer_cancel(&transport->timers, &rx_flow->timer);
	scoreboard_free(rx_flow);
	free(rx_flow);
}

bool rx_flow_evict(struct braid_transport *transport)
{
	struct rx_flow *rx_flow = list_first(&transport->stale_rx_flows, struct rx_flow, entry);

	if (!rx_flow)
		return false;
	rx_flow_destroy(rx_flow);
	return true;
}

static void release_reservations(struct rx_flow *rx_flow)
{
	reassembly_abort_all(rx_flow);
	reorder_nak_all(rx_flow);
}

static void mark_ended(struct rx_flow *rx_flow)
{
	struct braid_transport *transport = rx_flow->transport;

	rx_flow->ended = true;
	release_reservations(rx_flow);
	timer_reduce(&transport->timers, &rx_flow->timer, transport->now + IDLE_TIME);
}

void rx_flow_end(struct braid_transport *transport, const struct braid_sockaddr *addr, uint64_t id)
{
	struct rx_flow *rx_flow = rx_flow_find(transport, addr, id);

	if (rx_flow)
		mark_ended(rx_flow);
}

/*
 * After a long silence the ICMP error may come from a firewall in front of a stopped sender, so it
 * is then trusted only if the rx_flow is stale. Under encryption, a forged error must not make the
 * receiver forget which frames it has executed, so a stale rx_flow only stops asking for the UNA.
 */
void rx_flow_port_unreachable(struct braid_transport *transport, const struct braid_sockaddr *addr,
			      uint64_t id)
{
	struct rx_flow *rx_flow = rx_flow_find(transport, addr, id);

	if (!rx_flow)
		return;
	if (transport->cipher) {
		if (rx_flow->stale)
			rx_flow->request_una_at = NEVER;
	} else if (rx_flow->stale || transport->now < rx_flow->heard_at + CONNTRACK_TIMEOUT) {
		mark_ended(rx_flow);
	}
}

static void receive_header(struct rx_flow *rx_flow, const struct rx_packet *packet)
{
	struct braid_transport *transport = rx_flow->transport;
	const struct packet_header *header = &packet->wire.header;
	uint64_t una_psn = wire_expand(una_of(packet), rx_flow->cumulative);

	rx_flow->heard_at = transport->now;
	rx_flow->expires_at = NEVER;
	rx_flow->request_una_at = transport->now + UNA_REQUEST_DELAY;
	rx_flow->ended = false;
	if (rx_flow->stale)
		list_move_to_end(&transport->rx_flows, &rx_flow->entry);
	rx_flow->stale = false;
	timer_reduce(&transport->timers, &rx_flow->timer, transport->now + IDLE_TIME);

	/* A probe tests its own path in both directions, so it gets a pure ACK on that path. */
	if (packet->wire.body.left) {
		rx_flow->path = packet->data.path % BRAID_MAX_PATHS;
		rx_flow->has_new_frames = true;
	} else if (header->flags & WIRE_ACK_REQ) {
		rx_flow->ack_paths |= 1ULL << packet->data.path % BRAID_MAX_PATHS;
	}
	rx_flow->repeated = rx_flow->pkt_num == le32toh(header->pkt_num);
	rx_flow->pkt_num = le32toh(header->pkt_num);
	rx_flow->psn = le32toh(packet->data.psn);
	rx_flow->arrived_at = transport->now - min_u64(packet->meta->queue_delay, transport->now);
	if (!serial_before(rx_flow->pkt_num, rx_flow->largest_pkt_num)) {
		rx_flow->largest_pkt_num = rx_flow->pkt_num;
		rx_flow->more = header->flags & WIRE_MORE;
	}
	if (una_psn > rx_flow->una_psn) {
		rx_flow->una_psn = una_psn;
		scoreboard_advance(rx_flow);
	}
}

static bool has_gap(const struct rx_flow *rx_flow)
{
	return rx_flow->cumulative != rx_flow->sack_end;
}

static uint64_t ack_delay(const struct braid_transport *transport, bool out_of_order)
{
	return min_u64(out_of_order ? GAP_ACK_DELAY + transport->senders.host_delay : NEVER,
		       WIRE_ACK_DELAY);
}

bool rx_flow_receive(struct braid_transport *transport, struct rx_packet *packet)
{
	const struct packet_header *header = &packet->wire.header;
	struct rx_flow *rx_flow = rx_flow_find(transport, &packet->from, le64toh(header->flow));
	bool has_frames = packet->wire.body.left, urgent = header->flags & WIRE_ACK_REQ;
	bool well_formed = true, out_of_order = false;

	if (!rx_flow && (has_frames || urgent))
		rx_flow = rx_flow_create(transport, packet);
	if (!rx_flow)
		return true;
	receive_header(rx_flow, packet);

	if (has_frames) {
		bool had_gap = has_gap(rx_flow);

		well_formed = scoreboard_receive(rx_flow, packet);
		if (rx_flow->validated)
			rwnd_add_sender(rx_flow, le16toh(header->length));
		/*
		 * Multipath reordering opens gaps all the time, so a gap causes an immediate ACK
		 * only if the sender has nothing more to send. Otherwise a later packet should ask
		 * for one, unless that packet is held up too.
		 */
		out_of_order = had_gap || has_gap(rx_flow);
		urgent |= !rx_flow->more && out_of_order;
		urgent |= transport->linger_until != 0;
	}
	if (urgent || !rx_flow->validated)
		rx_flow_ack_now(rx_flow);
	else if (has_frames)
		rx_flow_ack_within(rx_flow, ack_delay(transport, out_of_order));
	return well_formed;
}

bool rx_flow_sender_may_wait(const struct rx_flow *rx_flow)
{
	return rx_flow->una_psn < rx_flow->sack_end && !rx_flow->ended &&
	       rx_flow->transport->now < rx_flow->heard_at + rx_flow->timeout;
}

static bool sender_may_resend(const struct rx_flow *rx_flow)
{
	return !rx_flow->ended &&
	       (rx_flow->una_psn < rx_flow->sack_end || reassembly_pending(rx_flow));
}

/*
 * Asks a silent sender for its UNA, with exponential back-off, and returns when to ask again. The
 * request uses path 0, where a dead sender's host can answer by ICMP. If the host itself is gone,
 * nothing answers, so the rx_flow eventually becomes stale and can be evicted.
 */
static uint64_t request_una(struct rx_flow *rx_flow, uint64_t idle)
{
	struct braid_transport *transport = rx_flow->transport;

	if (rx_flow->request_una_at <= transport->now) {
		rx_flow->request_una_at = transport->now + min_u64(idle, MAX_UNA_REQUEST_INTERVAL);
		rx_flow->wants_una = true;
		rx_flow->ack_paths |= 1;
		rx_flow_ack_now(rx_flow);
	}
	if (idle >= 2 * rx_flow->timeout + RETAIN_MARGIN && !rx_flow->stale) {
		rx_flow->stale = true;
		list_move_to_end(&transport->stale_rx_flows, &rx_flow->entry);
	}
	return rx_flow->request_una_at;
}

/* Frees more of the rx_flow's state the longer it is idle, and returns when to check again. */
static uint64_t rx_flow_age(struct rx_flow *rx_flow)
{
	uint64_t idle = rx_flow->transport->now - rx_flow->heard_at;
	uint64_t reserved_for = min_u64(rx_flow->timeout, RESERVATION_TIME);

	if (idle < IDLE_TIME)
		return rx_flow->heard_at + IDLE_TIME;
	if (!has_gap(rx_flow))
		scoreboard_free(rx_flow);
	if (idle >= reserved_for)
		release_reservations(rx_flow);
	reassembly_trim(rx_flow);
	if (sender_may_resend(rx_flow))
		return min_u64(request_una(rx_flow, idle),
			       idle < reserved_for ? rx_flow->heard_at + reserved_for : NEVER);
	if (idle < RETAIN_TIME)
		return rx_flow->heard_at + RETAIN_TIME;
	rx_flow->expires_at = min_u64(rx_flow->expires_at, rx_flow->transport->now + RETAIN_MARGIN);
	return rx_flow->expires_at;
}

static void rx_flow_timer_expired(struct timer *timer)
{
	struct rx_flow *rx_flow = container_of(timer, struct rx_flow, timer);
	struct braid_transport *transport = rx_flow->transport;

	if (rx_flow->expires_at <= transport->now) {
		rx_flow_destroy(rx_flow);
		return;
	}
	if (transport->now < transport->linger_until && rx_flow_sender_may_wait(rx_flow)) {
		rx_flow_ack_now(rx_flow);
		timer_reduce(&transport->timers, timer, transport->now + LINGER_INTERVAL);
	}
	if (rx_flow->ack_at <= transport->now)
		rx_flow_ack_now(rx_flow);
	else
		timer_reduce(&transport->timers, timer, rx_flow->ack_at);
	if (rx_flow->counted_until <= transport->now)
		rwnd_remove_sender(rx_flow);
	timer_reduce(&transport->timers, timer, rx_flow->counted_until);
	timer_reduce(&transport->timers, timer, rx_flow_age(rx_flow));
}

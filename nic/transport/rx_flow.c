// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Creates, ages and frees rx_flows, each of which is the receive side of one peer's flow, and keeps
 * their SACK scoreboards. A scoreboard records one result for each PSN, which makes delivery
 * exactly-once. Every packet carries the sender's oldest unacknowledged PSN (UNA), below which the
 * receiver need remember nothing.
 */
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

/* After this much silence, a sender loses its reservations and must restart those operations. */
#define RESERVATION_TIME (10 * SEC)

/*
 * An idle sender sends its UNA after IDLE_TIME. If that packet is lost, the receiver asks for it.
 */
#define UNA_REQUEST_DELAY (2 * IDLE_TIME)
#define MAX_UNA_REQUEST_INTERVAL (3600 * SEC)

/* A closing NIC repeats its ACKs at this interval. */
#define LINGER_INTERVAL (10 * MSEC)

static void rx_flow_timer_expired(struct timer *timer);

static struct rx_flow *rx_flow_find(struct braid_transport *transport,
				    const struct braid_sockaddr *addr, uint64_t id)
{
	uint64_t hash = hash_addr(transport, addr);

	hash_for_each_match(node, &transport->rx_flow_table, hash) {
		struct rx_flow *rx_flow = container_of(node, struct rx_flow, node);

		if (rx_flow->id == id && braid_sockaddr_equal(&rx_flow->sender.addr, addr))
			return rx_flow;
	}
	return NULL;
}

/* There is no handshake. Every packet carries the UNA, so any packet can create the rx_flow. */
static struct rx_flow *rx_flow_create(struct braid_transport *transport,
				      const struct braid_sender *sender,
				      const struct packet_header *header)
{
	/* Start far above zero, so that expanding an older PSN cannot underflow. */
	uint64_t una_psn = (1ULL << 40) + le32toh(header->una_psn);
	struct rx_flow *rx_flow;

	if (transport->rx_flow_table.count >= BRAID_MAX_PEERS && !rx_flow_evict(transport))
		return NULL;
	rx_flow = malloc(sizeof(*rx_flow));
	if (!rx_flow)
		return NULL;
	*rx_flow = (struct rx_flow){
		.transport = transport,
		.sender = *sender,
		.id = le64toh(header->flow),
		.una_psn = una_psn,
		.cumulative = una_psn,
		.sack_end = una_psn,
		.largest_pkt_num = le32toh(header->pkt_num),
		.counted_until = NEVER,
		.ack_at = NEVER,
	};
	list_init(&rx_flow->sender_entry);
	list_init(&rx_flow->ack_entry);
	timer_init(&rx_flow->timer, rx_flow_timer_expired);
	list_append(&transport->rx_flows, &rx_flow->entry);
	hash_insert(&transport->rx_flow_table, &rx_flow->node, hash_addr(transport, &sender->addr));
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
	free(rx_flow->scoreboard);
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

static void mark_ended(struct rx_flow *rx_flow)
{
	struct braid_transport *transport = rx_flow->transport;

	rx_flow->ended = true;
	reassembly_abort_all(rx_flow);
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
 * is then trusted only if the rx_flow is stale.
 */
void rx_flow_port_unreachable(struct braid_transport *transport, const struct braid_sockaddr *addr,
			      uint64_t id)
{
	struct rx_flow *rx_flow = rx_flow_find(transport, addr, id);

	if (rx_flow && (rx_flow->stale || transport->now < rx_flow->heard_at + CONNTRACK_TIMEOUT))
		mark_ended(rx_flow);
}

/*
 * A NAKed frame holds the cumulative ACK back until the UNA passes it. Otherwise, if the NAK were
 * lost, the next ACK would report the frame as accepted.
 */
static void advance_cumulative(struct rx_flow *rx_flow)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;

	for (; rx_flow->cumulative < rx_flow->sack_end; rx_flow->cumulative++) {
		uint64_t index = rx_flow->cumulative % WIRE_SACK_WINDOW;

		if (rx_flow->cumulative >= rx_flow->una_psn &&
		    !scoreboard_accepted(scoreboard, index))
			return;
		scoreboard->accepted[index / 64] &= ~(1ULL << index % 64);
		if (scoreboard->nak_status[index]) {
			scoreboard->nak_status[index] = 0;
			scoreboard->nak_count--;
		}
	}
	rx_flow->cumulative = max_u64(rx_flow->cumulative, rx_flow->una_psn);
	rx_flow->sack_end = rx_flow->cumulative;
}

static void record_status(struct rx_flow *rx_flow, uint64_t psn, enum transport_status status,
			  size_t length)
{
	struct braid_transport_counters *counters = &rx_flow->transport->counters;
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	uint64_t index = psn % WIRE_SACK_WINDOW;

	if (status == TRANSPORT_OK) {
		scoreboard->accepted[index / 64] |= 1ULL << index % 64;
		counters->bytes_received += length;
	} else {
		scoreboard->nak_status[index] = (uint8_t)status;
		scoreboard->nak_count++;
		if (status == TRANSPORT_RNR)
			counters->frames_not_ready++;
		else if (status != TRANSPORT_WITHDRAWN)
			counters->frames_refused++;
		rx_flow_ack_now(rx_flow);
	}
	rx_flow->sack_end = max_u64(rx_flow->sack_end, psn + 1);
	advance_cumulative(rx_flow);
}

/* Returns false if the frame is malformed. Without room to track a frame, drops it as if lost. */
static bool receive_frame(struct rx_flow *rx_flow, uint64_t psn, struct wire_reader *body)
{
	struct braid_operation operation;
	struct wire_fragment fragment;
	const uint8_t *payload = wire_pull_frame(body, &operation, &fragment);

	if (!payload || psn >= (rx_flow->cumulative & ~63ULL) + WIRE_SACK_WINDOW)
		return false;
	if (!reassembly_grow(rx_flow, fragment.slot))
		return true;

	if (psn < rx_flow->cumulative || scoreboard_accepted(rx_flow->scoreboard, psn) ||
	    rx_flow->scoreboard->nak_status[psn % WIRE_SACK_WINDOW]) {
		rx_flow->transport->counters.frames_duplicate++;
		rx_flow->saw_duplicate |= !rx_flow->repeated;
		rx_flow_ack_now(rx_flow);
		return true;
	}
	record_status(rx_flow, psn,
		      reassembly_receive(rx_flow, psn, &operation, &fragment, payload),
		      fragment.length);
	return true;
}

/* Returns false if a frame is malformed. The frames after that one are dropped too. */
static bool receive_frames(struct rx_flow *rx_flow, struct rx_packet *packet)
{
	const struct packet_header *header = &packet->header;
	uint64_t psn = wire_expand_psn(le32toh(header->psn), rx_flow->cumulative);

	if (!rx_flow->scoreboard)
		rx_flow->scoreboard = calloc(1, sizeof(*rx_flow->scoreboard));
	if (!rx_flow->scoreboard)
		return true;
	if (packet->trimmed) {
		rx_flow_report(rx_flow, header, WIRE_REPORT_TRIMMED);
		rx_flow_ack_now(rx_flow);
		return true;
	}
	if (packet->meta->ecn_ce)
		rx_flow_report(rx_flow, header, WIRE_REPORT_ECN_CE);
	for (unsigned int i = 0; i < header->frames; i++)
		if (!receive_frame(rx_flow, psn + i, &packet->body))
			return false;
	return true;
}

static void receive_header(struct rx_flow *rx_flow, const struct braid_sender *sender,
			   const struct rx_packet *packet)
{
	struct braid_transport *transport = rx_flow->transport;
	const struct packet_header *header = &packet->header;
	uint64_t una_psn = wire_expand_psn(le32toh(header->una_psn), rx_flow->cumulative);

	rx_flow->heard_at = transport->now;
	rx_flow->expires_at = NEVER;
	rx_flow->request_una_at = transport->now + UNA_REQUEST_DELAY;
	rx_flow->ended = false;
	if (rx_flow->stale)
		list_move_to_end(&transport->rx_flows, &rx_flow->entry);
	rx_flow->stale = false;
	rx_flow->sender.timeout = max_u64(rx_flow->sender.timeout, sender->timeout);
	timer_reduce(&transport->timers, &rx_flow->timer, transport->now + IDLE_TIME);

	/* A probe tests its own path in both directions, so it gets a pure ACK on that path. */
	if (header->frames) {
		rx_flow->path = header->path % BRAID_MAX_PATHS;
		rx_flow->has_new_frames = true;
	} else if (header->flags & WIRE_ACK_REQ) {
		rx_flow->ack_paths |= 1ULL << header->path % BRAID_MAX_PATHS;
	}
	rx_flow->repeated = rx_flow->pkt_num == le32toh(header->pkt_num);
	rx_flow->pkt_num = le32toh(header->pkt_num);
	rx_flow->psn = le32toh(header->psn);
	rx_flow->arrived_at = transport->now - min_u64(packet->meta->queue_delay, transport->now);
	if (!serial_before(rx_flow->pkt_num, rx_flow->largest_pkt_num)) {
		rx_flow->largest_pkt_num = rx_flow->pkt_num;
		rx_flow->more = header->flags & WIRE_MORE;
	}
	if (una_psn > rx_flow->una_psn) {
		rx_flow->una_psn = una_psn;
		advance_cumulative(rx_flow);
	}
}

static bool has_gap(const struct rx_flow *rx_flow)
{
	return rx_flow->cumulative != rx_flow->sack_end;
}

bool rx_flow_receive(struct braid_transport *transport, const struct braid_sender *sender,
		     struct rx_packet *packet)
{
	const struct packet_header *header = &packet->header;
	struct rx_flow *rx_flow = rx_flow_find(transport, &sender->addr, le64toh(header->flow));
	bool urgent = header->flags & WIRE_ACK_REQ;
	bool well_formed = true;

	if (!rx_flow && (header->frames || urgent))
		rx_flow = rx_flow_create(transport, sender, header);
	if (!rx_flow)
		return true;
	receive_header(rx_flow, sender, packet);

	if (header->frames) {
		bool had_gap = has_gap(rx_flow);

		well_formed = receive_frames(rx_flow, packet);
		if (rx_flow->validated)
			rwnd_add_sender(rx_flow, le16toh(header->length));
		/*
		 * Multipath reordering opens gaps all the time, so a gap causes an immediate ACK
		 * only if the sender has nothing more to send. Otherwise a later packet will ask
		 * for one.
		 */
		urgent |= !rx_flow->more && (had_gap || has_gap(rx_flow));
		urgent |= transport->linger_until != 0;
	}
	if (urgent || !rx_flow->validated)
		rx_flow_ack_now(rx_flow);
	else if (header->frames)
		rx_flow_ack_delayed(rx_flow);
	return well_formed;
}

bool rx_flow_sender_may_wait(const struct rx_flow *rx_flow)
{
	return rx_flow->una_psn < rx_flow->sack_end && !rx_flow->ended &&
	       rx_flow->transport->now < rx_flow->heard_at + rx_flow->sender.timeout;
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
	if (idle >= 2 * rx_flow->sender.timeout + RETAIN_MARGIN && !rx_flow->stale) {
		rx_flow->stale = true;
		list_move_to_end(&transport->stale_rx_flows, &rx_flow->entry);
	}
	return rx_flow->request_una_at;
}

/* Frees more of the rx_flow's state the longer it is idle, and returns when to check again. */
static uint64_t rx_flow_age(struct rx_flow *rx_flow)
{
	uint64_t idle = rx_flow->transport->now - rx_flow->heard_at;
	uint64_t reserved_for = min_u64(rx_flow->sender.timeout, RESERVATION_TIME);

	if (idle < IDLE_TIME)
		return rx_flow->heard_at + IDLE_TIME;
	if (!has_gap(rx_flow)) {
		free(rx_flow->scoreboard);
		rx_flow->scoreboard = NULL;
	}
	if (idle >= reserved_for)
		reassembly_abort_all(rx_flow);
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

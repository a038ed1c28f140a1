// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The transport's entry points: creation, dispatch of received packets, and the send loop. */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

/*
 * One braid_transport_run() sends about this many bytes, so that the host can read its socket and
 * its queues in between.
 */
#define RUN_BUDGET (256 * KIB)
/* A closing NIC waits at most this long for its peers to receive its last ACKs. */
#define LINGER_TIME SEC

/* If a timer is later than this, the host was stopped or starved, and the delay is a pause. */
#define MAX_TIMER_SLACK (10 * MSEC)

void transport_set_time(struct braid_transport *transport, uint64_t now)
{
	uint64_t due = max_u64(transport->now, timers_next(&transport->timers));

	if (unlikely(due < now && now - due > MAX_TIMER_SLACK))
		transport->paused += now - due;
	transport->now = now;
}

uint64_t hash_addr(const struct braid_transport *transport, const struct braid_sockaddr *addr)
{
	uint64_t halves[2];

	memcpy(halves, &addr->ip, sizeof(halves));
	return mix64(mix64(transport->hash_seed ^ halves[0] ^ addr->port) ^ halves[1]);
}

struct braid_transport *braid_transport_create(struct braid_link *link,
					       const struct braid_transport_user *callbacks,
					       void *user)
{
	struct braid_transport *transport = calloc(1, sizeof(*transport));

	if (!transport)
		return NULL;
	transport->link = link;
	transport->callbacks = callbacks;
	transport->user = user;
	transport->hash_seed = callbacks->random(user);
	transport->random = callbacks->random(user);
	list_init(&transport->flows);
	list_init(&transport->idle);
	list_init(&transport->ready);
	tenants_init(transport);
	list_init(&transport->rx_flows);
	list_init(&transport->stale_rx_flows);
	list_init(&transport->acks_due);
	list_init(&transport->senders.list);

	transport->loopback_buffer = malloc(link->max_packet);
	if (!transport->loopback_buffer || !hash_init(&transport->flow_table) ||
	    !hash_init(&transport->rx_flow_table)) {
		braid_transport_destroy(transport);
		return NULL;
	}
	return transport;
}

void braid_transport_destroy(struct braid_transport *transport)
{
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		rx_flow_destroy(rx_flow);
	while (rx_flow_evict(transport))
		;
	list_for_each(struct flow, flow, &transport->flows, entry)
		flow_destroy(flow);
	hash_free(&transport->rx_flow_table);
	hash_free(&transport->flow_table);
	free(transport->loopback_buffer);
	free(transport);
}

const struct braid_transport_counters *braid_transport_counters(
	const struct braid_transport *transport)
{
	return &transport->counters;
}

/* Returns false if the packet is malformed. */
static bool dispatch(struct braid_transport *transport, struct rx_packet *packet)
{
	const struct packet_header *header = &packet->header;
	struct braid_sender sender = {
		.addr = { packet->meta->from, le16toh(header->reply_port) },
		.max_packet = le16toh(header->max_packet),
		.timeout = le16toh(header->timeout_s) * SEC,
	};

	if (!sender.addr.port || sender.max_packet < BRAID_MIN_PACKET)
		return false;
	if (header->flags & WIRE_HAS_ACK && !packet->trimmed &&
	    !flow_process_ack(transport, &sender.addr, packet))
		return false;
	if (header->flags & WIRE_FLOW_ENDED) {
		rx_flow_end(transport, &sender.addr, le64toh(header->flow));
		return true;
	}
	return !header->flow || (sender.timeout && rx_flow_receive(transport, &sender, packet));
}

/* The random flow ID authenticates the ICMP error: only a host that saw the packet knows it. */
static void receive_port_unreachable(struct braid_transport *transport,
				     const struct braid_sockaddr *to, const void *quote,
				     size_t length)
{
	struct flow *flow = flow_find(transport, to);
	struct packet_header header;
	struct wire_reader body;
	__le64 acknowledged;

	if (!wire_verify_quote(quote, length, &header, &body))
		return;
	if (flow && flow->id == le64toh(header.flow))
		liveness_port_unreachable(flow, le32toh(header.pkt_num));
	if (header.flags & WIRE_HAS_ACK && body.left >= sizeof(struct wire_ack)) {
		memcpy(&acknowledged, body.at + offsetof(struct wire_ack, flow),
		       sizeof(acknowledged));
		rx_flow_port_unreachable(transport, to, le64toh(acknowledged));
	}
}

static void receive_packet(struct braid_transport *transport, const struct braid_rx_meta *meta,
			   const void *packet, size_t length)
{
	struct braid_transport_counters *counters = &transport->counters;
	struct rx_packet parsed = { .meta = meta };
	enum wire_check check = wire_verify(packet, length, &parsed.header, &parsed.body);

	parsed.trimmed = check == WIRE_TRIMMED;
	if (check == WIRE_OTHER_VERSION) {
		counters->packets_wrong_version++;
	} else if (check == WIRE_CORRUPT || !dispatch(transport, &parsed)) {
		counters->packets_corrupt++;
	} else if (parsed.trimmed) {
		counters->packets_trimmed++;
	} else {
		counters->packets_received++;
		counters->packets_marked += meta->ecn_ce;
	}
}

void braid_transport_receive(struct braid_transport *transport, const struct braid_rx_meta *meta,
			     const void *packet, size_t length, uint64_t now)
{
	transport_set_time(transport, now);
	if (unlikely(meta->port_unreachable))
		receive_port_unreachable(transport, &meta->to, packet, length);
	else
		receive_packet(transport, meta, packet, length);
}

bool packet_begin(struct braid_transport *transport, struct tx_packet *packet,
		  const struct braid_sockaddr *to)
{
	struct braid_link *link = transport->link;

	*packet = (struct tx_packet){
		.to = to,
		.header.reply_port = htole16(link->local.port),
		.header.max_packet = htole16((uint16_t)link->max_packet),
		.bytes = braid_sockaddr_equal(to, &link->local) ? transport->loopback_buffer :
								  link->buffer(link),
		.length = sizeof(struct packet_header),
	};
	transport->backed_up |= !packet->bytes;
	return packet->bytes;
}

void packet_send(struct braid_transport *transport, struct tx_packet *packet)
{
	struct braid_link *link = transport->link;

	if (packet->bytes == transport->loopback_buffer) {
		struct rx_packet parsed = {
			.meta = &(struct braid_rx_meta){ .from = link->local.ip },
			.header = packet->header,
			.body = { packet->bytes, packet->length },
		};

		transport->counters.packets_looped++;
		wire_pull(&parsed.body, sizeof(struct packet_header));
		dispatch(transport, &parsed);
		return;
	}
	wire_finalize(&packet->header, packet->bytes, packet->length);
	transport->counters.packets_sent++;
	link->send(link, packet->to, packet->header.path % link->attr.paths, packet->length);
}

static void send_acks(struct braid_transport *transport)
{
	while (!transport->backed_up && !list_empty(&transport->acks_due))
		rx_flow_send_ack(container_of(transport->acks_due.next, struct rx_flow, ack_entry));
}

static void send_data(struct braid_transport *transport)
{
	size_t sent = 0;

	while (!transport->backed_up && !list_empty(&transport->ready) && sent < RUN_BUDGET)
		sent += flow_send_burst(flow_next(transport));
}

bool braid_transport_run(struct braid_transport *transport, uint64_t now)
{
	const struct braid_transport_counters *counters = &transport->counters;
	uint64_t packets = counters->packets_sent + counters->packets_looped;
	bool was_backed_up = transport->backed_up;

	transport_set_time(transport, now);
	transport->backed_up = false;
	timers_run(&transport->timers, now);

	/*
	 * Data goes first so that ACKs can piggyback, unless a full link would then starve the
	 * ACKs.
	 */
	if (was_backed_up)
		send_acks(transport);
	send_data(transport);
	send_acks(transport);
	return counters->packets_sent + counters->packets_looped != packets;
}

static bool has_packets(const struct braid_transport *transport)
{
	return !list_empty(&transport->ready) || !list_empty(&transport->acks_due);
}

uint64_t braid_transport_deadline(const struct braid_transport *transport)
{
	uint64_t next = timers_next(&transport->timers);

	if (has_packets(transport) && !transport->backed_up)
		return 0;
	if (transport->linger_until > transport->now)
		return min_u64(next, transport->linger_until);
	return next;
}

void braid_transport_close(struct braid_transport *transport, uint64_t now)
{
	transport_set_time(transport, now);
	transport->linger_until = now + LINGER_TIME;
	list_for_each(struct flow, flow, &transport->flows, entry)
		flow_send_una(flow);
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		timer_reduce(&transport->timers, &rx_flow->timer, now);
}

bool braid_transport_lingers(const struct braid_transport *transport)
{
	if (transport->now >= transport->linger_until)
		return false;
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		if (rx_flow_sender_may_wait(rx_flow))
			return true;
	return has_packets(transport);
}

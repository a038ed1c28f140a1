// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Where packets enter and leave, and the order in which the transport does its work. */
#include <endian.h>
#include <stdlib.h>

#include "nic/transport/flow.h"
#include "nic/transport/inflow.h"

/* Sent in one run, so that the host gets to read its socket and its rings in between. */
#define RUN_BYTES (256 * KIB)
#define LINGER_TIME SEC

uint64_t hash_host(const struct braid_transport *transport, const struct braid_host *host)
{
	uint64_t halves[2];

	memcpy(halves, &host->ip, sizeof(halves));
	return mix64(mix64(transport->hash_seed ^ halves[0] ^ host->port) ^ halves[1]);
}

struct braid_transport *braid_transport_create(struct braid_network *network,
					       const struct braid_transport_user *callbacks,
					       void *user)
{
	struct braid_transport *transport = calloc(1, sizeof(*transport));

	if (!transport)
		return NULL;
	transport->network = network;
	transport->callbacks = callbacks;
	transport->user = user;
	transport->hash_seed = callbacks->random(user);
	transport->random = callbacks->random(user);
	list_init(&transport->flows);
	list_init(&transport->idle);
	list_init(&transport->ready);
	tenants_init(transport);
	list_init(&transport->inflows);
	list_init(&transport->acks_due);
	list_init(&transport->senders.list);

	transport->loop = malloc(network->max_packet);
	if (!transport->loop || !hash_init(&transport->flows_by_host) ||
	    !hash_init(&transport->inflows_by_host)) {
		braid_transport_destroy(transport);
		return NULL;
	}
	return transport;
}

void braid_transport_destroy(struct braid_transport *transport)
{
	list_for_each(struct inflow, inflow, &transport->inflows, in_transport)
		inflow_destroy(inflow);
	list_for_each(struct flow, flow, &transport->flows, in_transport)
		flow_destroy(flow);
	hash_free(&transport->inflows_by_host);
	hash_free(&transport->flows_by_host);
	free(transport->loop);
	free(transport);
}

const struct braid_transport_counters *braid_transport_counters(
	const struct braid_transport *transport)
{
	return &transport->counters;
}

/* Returns false if the packet is malformed. */
static bool dispatch(struct braid_transport *transport, struct incoming *packet)
{
	const struct wire_header *header = &packet->header;
	struct braid_sender sender = {
		.host = { packet->delivery->from, le16toh(header->reply_port) },
		.max_packet = le16toh(header->max_packet),
		.timeout = le16toh(header->timeout_s) * SEC,
	};

	if (!sender.host.port || sender.max_packet < BRAID_MIN_PACKET)
		return false;
	if (header->flags & WIRE_HAS_ACK && !packet->trimmed &&
	    !flow_take_ack(transport, &sender.host, packet->delivery->waited, &packet->body))
		return false;
	return !header->flow || (sender.timeout && inflow_receive(transport, &sender, packet));
}

void braid_transport_receive(struct braid_transport *transport,
			     const struct braid_delivery *delivery, const void *packet,
			     size_t length, uint64_t now)
{
	struct braid_transport_counters *counters = &transport->counters;
	struct incoming incoming = { .delivery = delivery };
	enum wire_check check = wire_open(packet, length, &incoming.header, &incoming.body);

	transport->now = now;
	incoming.trimmed = check == WIRE_TRIMMED;
	if (check == WIRE_OTHER_VERSION) {
		counters->packets_wrong_version++;
	} else if (check == WIRE_CORRUPT || !dispatch(transport, &incoming)) {
		counters->packets_corrupt++;
	} else if (incoming.trimmed) {
		counters->packets_trimmed++;
	} else {
		counters->packets_received++;
		counters->packets_marked += delivery->marked;
	}
}

bool packet_begin(struct braid_transport *transport, struct packet *packet,
		  const struct braid_host *to)
{
	struct braid_network *network = transport->network;

	*packet = (struct packet){
		.to = to,
		.header.reply_port = htole16(network->local.port),
		.header.max_packet = htole16((uint16_t)network->max_packet),
		.bytes = braid_same_host(to, &network->local) ? transport->loop :
								network->buffer(network),
		.length = sizeof(struct wire_header),
	};
	transport->backed_up |= !packet->bytes;
	return packet->bytes;
}

void packet_send(struct braid_transport *transport, struct packet *packet)
{
	struct braid_network *network = transport->network;

	if (packet->bytes == transport->loop) {
		struct incoming incoming = {
			.delivery = &(struct braid_delivery){ .from = network->local.ip },
			.header = packet->header,
			.body = { packet->bytes, packet->length },
		};

		transport->counters.packets_looped++;
		wire_take(&incoming.body, sizeof(struct wire_header));
		dispatch(transport, &incoming);
		return;
	}
	wire_seal(&packet->header, packet->bytes, packet->length);
	transport->counters.packets_sent++;
	network->send(network, packet->to, packet->header.path, packet->length);
}

static void send_acks(struct braid_transport *transport)
{
	while (!transport->backed_up && !list_empty(&transport->acks_due))
		inflow_send_ack(container_of(transport->acks_due.next, struct inflow, ack_due));
}

static void send_data(struct braid_transport *transport)
{
	size_t sent = 0;

	while (!transport->backed_up && !list_empty(&transport->ready) && sent < RUN_BYTES)
		sent += flow_send_burst(flow_next(transport));
}

bool braid_transport_run(struct braid_transport *transport, uint64_t now)
{
	const struct braid_transport_counters *counters = &transport->counters;
	uint64_t packets = counters->packets_sent + counters->packets_looped;
	bool was_backed_up = transport->backed_up;

	transport->now = now;
	transport->backed_up = false;
	timers_run(&transport->timers, now);

	/* Data goes first so that acknowledgements can ride on it, unless it would starve them. */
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
	transport->now = now;
	transport->linger_until = now + LINGER_TIME;
	list_for_each(struct flow, flow, &transport->flows, in_transport)
		flow_tell_floor(flow);
	list_for_each(struct inflow, inflow, &transport->inflows, in_transport)
		timer_fire_by(&transport->timers, &inflow->timer, now);
}

bool braid_transport_lingers(const struct braid_transport *transport)
{
	if (transport->now >= transport->linger_until)
		return false;
	list_for_each(struct inflow, inflow, &transport->inflows, in_transport)
		if (inflow_sender_may_wait(inflow))
			return true;
	return has_packets(transport);
}

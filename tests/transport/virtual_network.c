// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/transport/virtual_network.h"

#include <stdlib.h>

#include "nic/transport/crc32c.h"

#define FIRST_PORT 7000
#define TRIMMED_LENGTH 128
#define QUOTED_LENGTH 520
#define ICMP_BURST 6
/* What a real host reports when it sends GSO batches. No packet here is really held up so. */
#define SEND_DELAY (60 * USEC)

struct queued_packet {
	struct list entry;
	uint64_t arrives_at;
	struct port *to;
	struct braid_rx_meta meta;
	size_t length;
	uint8_t bytes[];
};

static bool wire_reaches(struct braid_link *wire, const struct braid_sockaddr *host)
{
	return host->port >= FIRST_PORT && host->port < FIRST_PORT + MAX_PORTS;
}

static void *wire_buffer(struct braid_link *wire)
{
	return container_of(wire, struct port, wire)->buffer;
}

static void enqueue(struct virtual_network *network, struct queued_packet *packet)
{
	struct list *before = network->in_flight.prev;

	while (before != &network->in_flight &&
	       container_of(before, struct queued_packet, entry)->arrives_at > packet->arrives_at)
		before = before->prev;
	list_prepend(before, &packet->entry);
}

/* Returns the queueing delay, or NEVER if the queue is full and drops the packet. */
static uint64_t join_queue(struct port *port, size_t length)
{
	uint64_t now = port->owner->now, wait = max_u64(port->queue_empties_at, now) - now + length;

	if (!port->queue_limit)
		return 0;
	if (wait > port->queue_limit)
		return NEVER;
	port->queue_empties_at = now + wait;
	return wait;
}

/* Linux sends a burst of six ICMP errors and then one a second, for all paths together. */
static bool icmp_rate_allows(struct port *port)
{
	uint64_t now = port->owner->now;

	if (port->icmp_limit_until > now + (ICMP_BURST - 1) * SEC)
		return false;
	port->icmp_limit_until = max_u64(port->icmp_limit_until, now) + SEC;
	return true;
}

static void wire_send(struct braid_link *wire, const struct braid_sockaddr *to, unsigned int path,
		      size_t length)
{
	struct port *port = container_of(wire, struct port, wire);
	struct virtual_network *network = port->owner;
	/* A NIC replies to a packet that it cannot verify, whose port may be anything. */
	size_t index = (size_t)to->port - FIRST_PORT;
	struct port *target = index < ARRAY_SIZE(network->ports) ? network->ports[index] : NULL;
	struct route *route = &port->routes[path];
	uint64_t queued = join_queue(port, length);
	struct queued_packet *packet;

	assert_ptr_not_equal(target, port);
	assert_true(length <= wire->max_packet);
	assert_true(path < wire->attr.paths);
	route->packets++;
	if (!target || port->drops_sent || route->dead || queued == NEVER ||
	    (port->path_mtu && length > port->path_mtu) ||
	    (target->dead && (!icmp_rate_allows(target) || path)) ||
	    (port->filter && !port->filter(port, port->buffer, length)))
		return;
	assert_true(length <= target->wire.max_packet);
	if (route->trims && length > TRIMMED_LENGTH) {
		route->trims--;
		length = TRIMMED_LENGTH;
	}

	packet = malloc(sizeof(*packet) + length);
	*packet = (struct queued_packet){
		.arrives_at = network->now + queued + LATENCY + route->delay + route->wait,
		.to = target,
		.meta = { .from = wire->local.ip,
			  .ecn_ce = route->marks,
			  .queue_delay = route->wait },
		.length = length,
	};
	memcpy(packet->bytes, port->buffer, length);
	if (target->dead) {
		packet->to = port;
		packet->meta = (struct braid_rx_meta){ .port_unreachable = true, .to = *to };
		packet->length = min_u64(length, QUOTED_LENGTH);
	}
	enqueue(network, packet);
}

bool packet_is_intact(const uint8_t *packet, size_t length, struct wire_packet *parsed)
{
	enum wire_check check = wire_verify(packet, length, parsed);

	return check == WIRE_INTACT ||
	       (check == WIRE_UNCHECKED && wire_payload_is_intact(&parsed->payload));
}

size_t packet_refinalize(struct packet_header *header, uint8_t *packet, size_t payload_length)
{
	const uint8_t *payload = packet + le16toh(header->header_length) + WIRE_CRC_SIZE;

	return wire_finalize(header, packet, payload_length, braid_crc32c(payload, payload_length));
}

void network_init(struct virtual_network *network)
{
	*network = (struct virtual_network){ .now = SEC };
	list_init(&network->in_flight);
}

void network_attach(struct virtual_network *network, struct port *port, uint32_t max_packet,
		    const char *faults)
{
	struct braid_fault_spec spec;
	struct braid_error error;

	port->owner = network;
	port->wire = (struct braid_link){
		.local = { .ip.bytes[15] = 1, .port = (uint16_t)(FIRST_PORT + network->count) },
		.max_packet = max_packet,
		.attr = {
			.packet_overhead = 768,
			.rcvbuf = 512 * KIB,
			.initial_cwnd = 64 * KIB,
			.burst = BRAID_MAX_PACKET,
			.ack_interval = 256 * KIB,
			.paths = BRAID_MAX_PATHS,
		},
		.reaches = wire_reaches,
		.buffer = wire_buffer,
		.send = wire_send,
	};
	assert_int_equal(braid_faults_parse(faults, &spec, &error), 0);
	spec.seed += network->count;
	port->faults = braid_faults_create(&spec, &port->wire);
	port->link = braid_faults_as_link(port->faults);
	port->link->send_delay = SEND_DELAY;
	network->ports[network->count++] = port;
}

void network_free(struct virtual_network *network)
{
	list_for_each(struct queued_packet, packet, &network->in_flight, entry)
		free(packet);
	for (size_t i = 0; i < network->count; i++)
		braid_faults_destroy(network->ports[i]->faults);
}

/* Returns whether any packet was due. A receiver may send, so due packets are unlinked first. */
static bool deliver_due(struct virtual_network *network)
{
	struct list due;
	bool any;

	list_init(&due);
	list_for_each(struct queued_packet, packet, &network->in_flight, entry) {
		if (packet->arrives_at > network->now)
			break;
		list_move_to_end(&due, &packet->entry);
	}
	any = !list_empty(&due);
	list_for_each(struct queued_packet, packet, &due, entry) {
		if (!packet->to->stopped && !packet->to->dead)
			packet->to->receive(packet->to, &packet->meta, packet->bytes,
					    packet->length, network->now);
		free(packet);
	}
	return any;
}

void network_step(struct virtual_network *network, uint64_t limit)
{
	struct queued_packet *first;
	uint64_t next = limit;

	/* Hold the clock after a delivery, so that the test can check its effect at once. */
	if (deliver_due(network))
		next = 0;
	for (size_t i = 0; i < network->count; i++) {
		struct port *port = network->ports[i];

		if (!port->stopped && !port->dead)
			next = min_u64(next, port->run(port, network->now));
		braid_faults_flush(port->faults, network->now);
		next = min_u64(next, braid_faults_deadline(port->faults));
	}
	first = list_first(&network->in_flight, struct queued_packet, entry);
	if (next && first)
		next = min_u64(next, first->arrives_at);
	network->now = max_u64(network->now + 1, next);
}

void network_run_for(struct virtual_network *network, uint64_t time)
{
	uint64_t limit = network->now + time;

	while (network->now < limit)
		network_step(network, limit);
}

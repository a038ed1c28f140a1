// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/virtual_network.h"

#include <stdlib.h>

#define FIRST_PORT 7000
#define TRIMMED_LENGTH 64

struct travelling {
	struct list link;
	uint64_t arrives_at;
	struct port *to;
	struct braid_delivery delivery;
	size_t length;
	uint8_t bytes[];
};

static bool wire_reaches(struct braid_network *wire, const struct braid_host *host)
{
	return host->port >= FIRST_PORT && host->port < FIRST_PORT + MOST_PORTS;
}

static void *wire_buffer(struct braid_network *wire)
{
	return container_of(wire, struct port, wire)->buffer;
}

static void set_off(struct virtual_network *network, struct travelling *packet)
{
	struct list *before = network->in_flight.prev;

	while (before != &network->in_flight &&
	       container_of(before, struct travelling, link)->arrives_at > packet->arrives_at)
		before = before->prev;
	list_prepend(before, &packet->link);
}

/* Returns the wait, or NEVER if the packet is dropped. */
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

static void wire_send(struct braid_network *wire, const struct braid_host *to, unsigned int path,
		      size_t length)
{
	struct port *port = container_of(wire, struct port, wire);
	struct virtual_network *network = port->owner;
	struct port *target = network->ports[to->port - FIRST_PORT];
	struct route *route = &port->routes[path];
	uint64_t queued = join_queue(port, length);
	struct travelling *packet;

	assert_ptr_not_equal(target, port);
	assert_true(length <= wire->max_packet);
	assert_true(path < wire->traits.paths);
	route->packets++;
	if (!target || port->mute || route->dead || queued == NEVER ||
	    (port->filter && !port->filter(port, port->buffer, length)))
		return;
	assert_true(length <= target->wire.max_packet);
	if (route->trims && length > TRIMMED_LENGTH) {
		route->trims--;
		length = TRIMMED_LENGTH;
	}

	packet = malloc(sizeof(*packet) + length);
	*packet = (struct travelling){
		.arrives_at = network->now + queued + LATENCY + route->delay + route->wait,
		.to = target,
		.delivery = { wire->local.ip, route->marks, route->wait },
		.length = length,
	};
	memcpy(packet->bytes, port->buffer, length);
	set_off(network, packet);
}

void network_init(struct virtual_network *network)
{
	*network = (struct virtual_network){ .now = SEC };
	list_init(&network->in_flight);
}

void network_plug(struct virtual_network *network, struct port *port, uint32_t max_packet,
		  const char *faults)
{
	struct braid_fault_spec spec;
	struct braid_error error;

	port->owner = network;
	port->wire = (struct braid_network){
		.local = { .ip.bytes[15] = 1, .port = (uint16_t)(FIRST_PORT + network->count) },
		.max_packet = max_packet,
		.traits = {
			.packet_overhead = 768,
			.receive_room = 512 * KIB,
			.first_window = 64 * KIB,
			.burst = BRAID_MAX_PACKET,
			.paths = BRAID_MAX_PATHS,
			.jitter = MSEC,
		},
		.reaches = wire_reaches,
		.buffer = wire_buffer,
		.send = wire_send,
	};
	assert_int_equal(braid_faults_parse(faults, &spec, &error), 0);
	spec.seed += network->count;
	port->faults = braid_faults_create(&spec, &port->wire);
	port->network = braid_faults_network(port->faults);
	network->ports[network->count++] = port;
}

void network_free(struct virtual_network *network)
{
	list_for_each(struct travelling, packet, &network->in_flight, link)
		free(packet);
	for (size_t i = 0; i < network->count; i++)
		braid_faults_destroy(network->ports[i]->faults);
}

void network_step(struct virtual_network *network, uint64_t limit)
{
	struct travelling *first;
	uint64_t next = limit;

	list_for_each(struct travelling, packet, &network->in_flight, link) {
		if (packet->arrives_at > network->now)
			break;
		list_remove(&packet->link);
		if (!packet->to->frozen)
			packet->to->receive(packet->to, &packet->delivery, packet->bytes,
					    packet->length, network->now);
		free(packet);
		next = 0; /* Stay near this moment, so that the test can look at what it brought. */
	}
	for (size_t i = 0; i < network->count; i++) {
		struct port *port = network->ports[i];

		if (!port->frozen)
			next = min_u64(next, port->run(port, network->now));
		braid_faults_flush(port->faults, network->now);
		next = min_u64(next, braid_faults_deadline(port->faults));
	}
	first = list_first(&network->in_flight, struct travelling, link);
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

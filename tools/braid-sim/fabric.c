// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/fabric.h"

#include <stdlib.h>

static void start_sending(struct port *port, struct datagram *datagram)
{
	struct event_loop *loop = port->fabric->loop;
	uint64_t time;

	if (!datagram)
		return;
	time = (uint64_t)datagram_size(datagram) * port->byte_time;
	port->sending = datagram;
	port->busy_time += time;
	timer_set(&loop->timers, &port->sent, loop->now + time);
}

void fabric_join(struct end_node *one, struct end_node *other)
{
	one->facing = other;
	other->facing = one;
}

void fabric_inject(struct fabric *fabric, struct datagram *datagram)
{
	struct port *port = &fabric->ports[datagram->source];

	fabric->injected++;
	if (port->sending)
		datagram_push(&port->egress.data, datagram);
	else
		start_sending(port, datagram);
}

/* Fails the first link that carries data down from the core at or after config.fail_at. */
static void fail_if_due(struct fabric *fabric, const struct datagram *datagram)
{
	uint32_t number;

	if (fabric->loop->now < fabric->config.fail_at || fabric->dead_link.since != NEVER ||
	    tree_stage(&fabric->tree, datagram->port) != CORE_TO_AGGREGATION ||
	    datagram_is_small(datagram))
		return;
	number = datagram->port % fabric->tree.slots;
	fabric_port(fabric, CORE_TO_AGGREGATION, number)->dead = true;
	fabric_port(fabric, AGGREGATION_TO_CORE, number)->dead = true;
	fabric->dead_link.since = fabric->loop->now;
}

static void start_propagation(struct fabric *fabric, struct port *port, struct datagram *datagram)
{
	struct event_loop *loop = fabric->loop;

	datagram->port = (uint32_t)(port - fabric->ports);
	fail_if_due(fabric, datagram);
	if (port->dead) {
		fabric->dead_link.lost++;
		if (!datagram_is_small(datagram))
			fabric->dead_link.last_data_at = loop->now;
		datagram_put(&fabric->switching.pool, datagram);
		return;
	}
	datagram->arrives_at = loop->now + fabric->config.link_delay;
	datagram_push(&fabric->propagating, datagram);
	timer_reduce(&loop->timers, &fabric->arrival_timer, datagram->arrives_at);
}

static void finish_sending(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sent);
	struct fabric *fabric = port->fabric;
	size_t number = (size_t)(port - fabric->ports);

	start_propagation(fabric, port, port->sending);
	port->sending = NULL;
	if (!fabric->end_nodes[number])
		start_sending(port, egress_next(&fabric->switching, &port->egress));
	else if (port->egress.data.first)
		start_sending(port, datagram_pop(&port->egress.data));
	else
		fabric->end_nodes[number]->drained(fabric->end_nodes[number]);
}

/*
 * Random loss happens at the destination, so that a lost packet has used every link of its route.
 * The ideal completion time assumes the same.
 */
static void deliver(struct fabric *fabric, struct datagram *datagram)
{
	struct end_node *end_node = fabric->end_nodes[datagram->destination];

	if (fabric->config.loss &&
	    event_loop_random_below(fabric->loop, CERTAIN) < fabric->config.loss)
		fabric->lost++;
	else
		end_node->receive(end_node, datagram);
	datagram_put(&fabric->switching.pool, datagram);
}

static void forward(struct fabric *fabric, struct datagram *datagram)
{
	struct port *port =
		&fabric->ports[tree_next_port(&fabric->tree, datagram->port, datagram->source,
					      datagram->destination, datagram->path)];

	egress_admit(&fabric->switching, &port->egress, datagram);
	if (!port->sending)
		start_sending(port, egress_next(&fabric->switching, &port->egress));
}

static void arrive(struct timer *timer)
{
	struct fabric *fabric = container_of(timer, struct fabric, arrival_timer);
	struct datagram *datagram = datagram_pop(&fabric->propagating);

	if (fabric->end_nodes[datagram->source]->facing ||
	    tree_stage(&fabric->tree, datagram->port) == EDGE_TO_HOST)
		deliver(fabric, datagram);
	else
		forward(fabric, datagram);
	if (fabric->propagating.first)
		timer_set(&fabric->loop->timers, timer, fabric->propagating.first->arrives_at);
}

static void set_speed(struct port *port, uint32_t byte_time)
{
	port->byte_time = byte_time;
	port->egress.bdp = fabric_round_trip(&port->fabric->config) / byte_time;
}

void fabric_init(struct fabric *fabric, struct event_loop *loop, const struct tree *tree,
		 const struct fabric_config *config)
{
	uint32_t first_slow = config->slow_pod * tree->pod_slots;

	*fabric = (struct fabric){
		.loop = loop,
		.config = *config,
		.tree = *tree,
		.switching = { .loop = loop,
			       .trims = config->trims,
			       .marks = config->marks,
			       .depth = SERIES_OF_PEAKS },
		.ports = allocate(STAGES * tree->slots, sizeof(struct port)),
		.end_nodes = allocate(STAGES * tree->slots, sizeof(struct end_node *)),
		.dead_link.since = NEVER,
	};
	fabric->tree.salt = seeded_random(&loop->random);
	timer_init(&fabric->arrival_timer, arrive);
	for (uint32_t i = 0; i < STAGES * tree->slots; i++) {
		fabric->ports[i].fabric = fabric;
		timer_init(&fabric->ports[i].sent, finish_sending);
		set_speed(&fabric->ports[i], config->byte_time);
	}
	for (uint32_t i = 0; i < config->slow_links; i++)
		set_speed(fabric_port(fabric, CORE_TO_AGGREGATION, first_slow + i),
			  SLOW_LINK_FACTOR * config->byte_time);
}

void fabric_free(struct fabric *fabric)
{
	datagram_pool_free(&fabric->switching.pool);
	free(fabric->end_nodes);
	free(fabric->ports);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/fabric.h"

#include <stdlib.h>

static void start_sending(struct port *port, struct datagram *datagram)
{
	struct world *world = port->fabric->world;
	uint64_t time;

	if (!datagram)
		return;
	time = (uint64_t)datagram_size(datagram) * port->byte_time;
	port->sending = datagram;
	port->busy_time += time;
	timer_set(&world->timers, &port->sent, world->now + time);
}

void fabric_join(struct station *one, struct station *other)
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

/* The link that fails is the first to bring data down from the core once the time has come. */
static void fail_if_due(struct fabric *fabric, const struct datagram *datagram)
{
	uint32_t number;

	if (fabric->world->now < fabric->config.fail_at || fabric->dead_link.since != NEVER ||
	    tree_stage(&fabric->tree, datagram->port) != CORE_TO_AGGREGATION ||
	    datagram_is_small(datagram))
		return;
	number = datagram->port % fabric->tree.slots;
	fabric_port(fabric, CORE_TO_AGGREGATION, number)->dead = true;
	fabric_port(fabric, AGGREGATION_TO_CORE, number)->dead = true;
	fabric->dead_link.since = fabric->world->now;
}

static void take_off(struct fabric *fabric, struct port *port, struct datagram *datagram)
{
	struct world *world = fabric->world;

	datagram->port = (uint32_t)(port - fabric->ports);
	fail_if_due(fabric, datagram);
	if (port->dead) {
		fabric->dead_link.lost++;
		if (!datagram_is_small(datagram))
			fabric->dead_link.last_data_at = world->now;
		datagram_put(&fabric->switching.pool, datagram);
		return;
	}
	datagram->lands_at = world->now + LINK_DELAY;
	datagram_push(&fabric->flying, datagram);
	timer_fire_by(&world->timers, &fabric->landing, datagram->lands_at);
}

static void finish_sending(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sent);
	struct fabric *fabric = port->fabric;
	size_t number = (size_t)(port - fabric->ports);

	take_off(fabric, port, port->sending);
	port->sending = NULL;
	if (!fabric->stations[number])
		start_sending(port, egress_next(&fabric->switching, &port->egress));
	else if (port->egress.data.first)
		start_sending(port, datagram_pop(&port->egress.data));
	else
		fabric->stations[number]->drained(fabric->stations[number]);
}

/* Loss comes last, so that a lost packet has cost every link of its route, as the ideal assumes. */
static void deliver(struct fabric *fabric, struct datagram *datagram)
{
	struct station *station = fabric->stations[datagram->destination];

	if (fabric->config.loss && world_random_below(fabric->world, CERTAIN) < fabric->config.loss)
		fabric->lost++;
	else
		station->receive(station, datagram);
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

static void land(struct timer *timer)
{
	struct fabric *fabric = container_of(timer, struct fabric, landing);
	struct datagram *datagram = datagram_pop(&fabric->flying);

	if (fabric->stations[datagram->source]->facing ||
	    tree_stage(&fabric->tree, datagram->port) == EDGE_TO_HOST)
		deliver(fabric, datagram);
	else
		forward(fabric, datagram);
	if (fabric->flying.first)
		timer_set(&fabric->world->timers, timer, fabric->flying.first->lands_at);
}

static void set_speed(struct port *port, uint32_t byte_time)
{
	port->byte_time = byte_time;
	port->egress.bdp = ROUND_TRIP / byte_time;
}

void fabric_init(struct fabric *fabric, struct world *world, const struct tree *tree,
		 const struct fabric_config *config)
{
	uint32_t first_slow = config->slow_pod * tree->pod_slots;

	*fabric = (struct fabric){
		.world = world,
		.config = *config,
		.tree = *tree,
		.switching = { .world = world, .trims = config->trims, .depth = SERIES_OF_PEAKS },
		.ports = allocate(STAGES * tree->slots, sizeof(struct port)),
		.stations = allocate(STAGES * tree->slots, sizeof(struct station *)),
		.dead_link.since = NEVER,
	};
	fabric->tree.salt = seeded_random(&world->random);
	timer_init(&fabric->landing, land);
	for (uint32_t i = 0; i < STAGES * tree->slots; i++) {
		fabric->ports[i].fabric = fabric;
		timer_init(&fabric->ports[i].sent, finish_sending);
		set_speed(&fabric->ports[i], BYTE_TIME);
	}
	for (uint32_t i = 0; i < config->slow_links; i++)
		set_speed(fabric_port(fabric, CORE_TO_AGGREGATION, first_slow + i),
			  SLOW_LINK_FACTOR * BYTE_TIME);
}

void fabric_free(struct fabric *fabric)
{
	datagram_pool_free(&fabric->switching.pool);
	free(fabric->stations);
	free(fabric->ports);
}

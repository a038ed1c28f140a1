/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Moves packets through the tree in virtual time, store and forward, and loses some. */
#ifndef BRAID_SIM_FABRIC_H
#define BRAID_SIM_FABRIC_H

#include "nic/transport/wire.h"
#include "tools/braid-sim/egress.h"
#include "tools/braid-sim/tree.h"

#define BYTE_TIME 80ULL /* 100 Gb/s */
#define LINK_DELAY PS_PER_US
#define SLOW_LINK_FACTOR 4

/* A full packet out and an acknowledgement back, over the longest route. */
#define ACK_SIZE (DATAGRAM_OVERHEAD + sizeof(struct wire_header) + sizeof(struct wire_ack))
#define ROUND_TRIP (STAGES * (2 * LINK_DELAY + (DATAGRAM_FULL + ACK_SIZE) * BYTE_TIME))
#define BDP (ROUND_TRIP / BYTE_TIME)

/* A chance is a count of these. */
#define CERTAIN 1000000000ULL

struct fabric_config {
	bool trims;
	uint64_t loss; /* the chance, for each packet that reaches its host */
	uint32_t slow_links; /* from the core into slow_pod */
	uint32_t slow_pod;
	uint64_t fail_at; /* or NEVER */
};

/* What sends on a port: a host in a slot, or a switch that takes part in collectives. */
struct station {
	uint32_t slot; /* its port's number, which for a host is also its slot's */
	struct station *facing; /* at the link's other end, if that is one too */
	void (*receive)(struct station *station, const struct datagram *datagram);
	/* Its link has sent all that it was given. */
	void (*drained)(struct station *station);
};

struct port {
	struct timer sent;
	struct fabric *fabric;
	struct datagram *sending; /* NULL while it is idle */
	struct egress egress;
	uint64_t busy_time; /* with all of the packet that it is sending */
	uint32_t byte_time;
	bool dead;
};

struct fabric {
	struct world *world;
	struct fabric_config config;
	struct tree tree;
	struct switching switching;
	struct port *ports;
	struct station **stations; /* by port */

	/* All links are as long, so packets land in the order that they left, and need no heap. */
	struct datagram_queue flying;
	struct timer landing;

	uint64_t injected;
	uint64_t lost; /* by chance */
	struct {
		uint64_t since; /* NEVER while all links work */
		uint64_t lost;
		uint64_t last_data_at;
	} dead_link;
};

void fabric_init(struct fabric *fabric, struct world *world, const struct tree *tree,
		 const struct fabric_config *config);
void fabric_free(struct fabric *fabric);

static inline struct port *fabric_port(const struct fabric *fabric, enum stage stage,
				       uint32_t number)
{
	return &fabric->ports[tree_port(&fabric->tree, stage, number)];
}

/* How long it has spent sending, up to now. */
static inline uint64_t port_busy_time(const struct port *port)
{
	return port->busy_time - (port->sending ? port->sent.due - port->fabric->world->now : 0);
}

/* Each then hears only the other. */
void fabric_join(struct station *one, struct station *other);
/* Queues a datagram on its source's link, which neither drops nor marks. */
void fabric_inject(struct fabric *fabric, struct datagram *datagram);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The simulated network. It moves packets through the fat tree in virtual time, with
 * store-and-forward switches, random loss and link failure. Times are in picoseconds.
 */
#ifndef BRAID_SIM_FABRIC_H
#define BRAID_SIM_FABRIC_H

#include "nic/transport/wire.h"
#include "tools/braid-sim/egress.h"
#include "tools/braid-sim/tree.h"

#define SLOW_LINK_FACTOR 4

/* Probabilities are fixed-point numbers, in which this is 1. */
#define CERTAIN 1000000000ULL

struct fabric_config {
	uint32_t byte_time; /* of every link but the slow ones */
	uint64_t link_delay;
	bool trims;
	bool marks;
	uint64_t loss; /* the probability that a packet is lost on reaching its host */
	uint32_t slow_links; /* how many links from the core into slow_pod are slow */
	uint32_t slow_pod;
	uint64_t fail_at; /* when a core link fails, or NEVER */
};

/* The time of one byte at 1 Gb/s. */
#define GIGABIT_BYTE_TIME (8 * PS_PER_NS)

/* Returns the RTT of a full packet and its ACK on the longest route, with empty queues. */
static inline uint64_t fabric_round_trip(const struct fabric_config *config)
{
	uint64_t ack = DATAGRAM_OVERHEAD + sizeof(struct packet_header) + sizeof(struct wire_ack) +
		       WIRE_CRC_SIZE;

	return STAGES * (2 * config->link_delay + (DATAGRAM_FULL + ack) * config->byte_time);
}

/* An end node on one port: a host, or one link of a switch that takes part in collectives. */
struct end_node {
	uint32_t slot; /* the number of its port, which for a host is also its slot in the tree */
	struct end_node *facing; /* the end node at the other end of the link, if there is one */
	void (*receive)(struct end_node *end_node, const struct datagram *datagram);
	/* Called when the link has sent every packet that it was given. */
	void (*drained)(struct end_node *end_node);
};

/* The transmitter of one direction of a link. */
struct port {
	struct timer sent;
	struct fabric *fabric;
	struct datagram *sending; /* NULL while the port is idle */
	struct egress egress;
	uint64_t busy_time; /* the time spent sending, including all of the current packet */
	uint32_t byte_time;
	bool dead;
};

struct fabric {
	struct event_loop *loop;
	struct fabric_config config;
	struct tree tree;
	struct switching switching;
	struct port *ports;
	struct end_node **end_nodes; /* indexed by port; NULL for an ordinary switch port */

	/*
	 * The packets on the wires. All links have the same delay, so packets arrive in the order
	 * in which they left, and one FIFO with one timer is enough.
	 */
	struct datagram_queue propagating;
	struct timer arrival_timer;

	uint64_t injected;
	uint64_t lost; /* packets lost at random */
	struct {
		uint64_t since; /* NEVER while all links work */
		uint64_t lost;
		uint64_t last_data_at;
	} dead_link;
};

void fabric_init(struct fabric *fabric, struct event_loop *loop, const struct tree *tree,
		 const struct fabric_config *config);
void fabric_free(struct fabric *fabric);

static inline struct port *fabric_port(const struct fabric *fabric, enum stage stage,
				       uint32_t number)
{
	return &fabric->ports[tree_port(&fabric->tree, stage, number)];
}

/* Returns how long the port has spent sending, up to the current time. */
static inline uint64_t port_busy_time(const struct port *port)
{
	return port->busy_time - (port->sending ? port->sent.due - port->fabric->loop->now : 0);
}

/* Connects two end nodes back to back, so that each receives all that the other sends. */
void fabric_join(struct end_node *one, struct end_node *other);
/* Queues a datagram on its source's link. That queue never drops or marks packets. */
void fabric_inject(struct fabric *fabric, struct datagram *datagram);

#endif

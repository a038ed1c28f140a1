/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A network of a few hosts in virtual time, for unit tests. It uses the product's fault injector,
 * and adds dead paths, ECN, trimming, a path MTU and ICMP errors.
 */
#ifndef BRAID_TESTS_TRANSPORT_VIRTUAL_NETWORK_H
#define BRAID_TESTS_TRANSPORT_VIRTUAL_NETWORK_H

#include <setjmp.h>
#include <stdarg.h>

#include "util/list.h"
#include "nic/link/faults.h"
#include "nic/transport/wire.h"

#include <cmocka.h>

#define MAX_PORTS 4
#define LATENCY (5 * USEC)

/* What happens to the packets that a port sends on one path. */
struct route {
	bool dead;
	bool marks; /* every packet gets an ECN mark */
	unsigned int trims; /* how many more packets will be trimmed */
	uint64_t delay; /* network delay on top of LATENCY */
	uint64_t wait; /* further delay in the receiving host's socket */
	uint64_t packets; /* counts the packets sent */
};

/* A host's attachment to the network. The host embeds one, and sets the callbacks. */
struct port {
	void (*receive)(struct port *port, const struct braid_rx_meta *meta, const void *packet,
			size_t length, uint64_t now);
	/* Runs the host, and returns when it must run next. */
	uint64_t (*run)(struct port *port, uint64_t now);
	/* If set, this sees each outgoing packet, and may change it or return false to drop it. */
	bool (*filter)(struct port *port, uint8_t *packet, size_t length);
	bool drops_sent; /* every packet that the port sends is lost */
	bool stopped; /* the host does not run, and packets to it are lost */
	bool dead; /* the host does not run, and packets to it on path 0 cause ICMP errors */
	uint64_t icmp_limit_until; /* the state of the rate limit for those errors */
	size_t path_mtu; /* if not zero, larger outgoing packets are lost */
	struct route routes[BRAID_MAX_PATHS];
	/*
	 * If not zero, all paths share a drop-tail queue of this many bytes, which drains 1 byte
	 * per ns.
	 */
	uint64_t queue_limit;
	uint64_t queue_empties_at;

	struct braid_link *link; /* the link for the transport: the fault injector on top of wire */
	struct virtual_network *owner;
	struct braid_link wire;
	struct braid_faults *faults;
	uint8_t buffer[BRAID_MAX_PACKET];
};

struct virtual_network {
	uint64_t now;
	struct port *ports[MAX_PORTS];
	size_t count;
	struct list in_flight;
};

/* Divides a plaintext packet, and returns whether its header and payload are both intact. */
bool packet_is_intact(const uint8_t *packet, size_t length, struct wire_packet *parsed);
/* Gives a packet that a test has changed its header and CRCs again, and returns its length. */
size_t packet_refinalize(struct packet_header *header, uint8_t *packet, size_t payload_length);

void network_init(struct virtual_network *network);
void network_attach(struct virtual_network *network, struct port *port, uint32_t max_packet,
		    const char *faults);
void network_free(struct virtual_network *network);

/* Runs every port, and then advances the clock to the next event, but not past limit. */
void network_step(struct virtual_network *network, uint64_t limit);
void network_run_for(struct virtual_network *network, uint64_t time);

/* Fails the test if the condition does not come true within this much virtual time. */
#define network_run_until(network, condition, time)             \
	do {                                                    \
		uint64_t limit_ = (network)->now + (time);      \
		while (!(condition) && (network)->now < limit_) \
			network_step(network, limit_);          \
		assert_true(condition);                         \
	} while (0)

#endif

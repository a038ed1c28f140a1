/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A few hosts joined in virtual time, with the faults of the real link. */
#ifndef BRAID_TEST_VIRTUAL_NETWORK_H
#define BRAID_TEST_VIRTUAL_NETWORK_H

#include <setjmp.h>
#include <stdarg.h>

#include "lib/list.h"
#include "nic/link/faults.h"

#include <cmocka.h>

#define MOST_PORTS 4
#define LATENCY (5 * USEC)

/* What becomes of the packets that a port sends on one path. */
struct route {
	bool dead;
	bool marks;
	unsigned int trims; /* this many more */
	uint64_t delay; /* beyond LATENCY */
	uint64_t wait; /* after that, in the receiving host */
	uint64_t packets; /* so far */
};

/* Whoever is plugged in embeds one, and sets the callbacks. */
struct port {
	void (*receive)(struct port *port, const struct braid_delivery *delivery,
			const void *packet, size_t length, uint64_t now);
	/* Returns when to be run next. */
	uint64_t (*run)(struct port *port, uint64_t now);
	/* Optional: sees each packet that leaves, and returns false to lose it. */
	bool (*filter)(struct port *port, uint8_t *packet, size_t length);
	bool mute; /* all that it sends is lost */
	bool frozen; /* it does not run, and what it is sent is lost */
	struct route routes[BRAID_MAX_PATHS];
	/* Optional: all routes pass one queue of this many bytes, which sends one a nanosecond. */
	uint64_t queue_limit;
	uint64_t queue_empties_at;

	struct braid_network *network; /* what to give the transport or the NIC */
	struct virtual_network *owner;
	struct braid_network wire;
	struct braid_faults *faults;
	uint8_t buffer[BRAID_MAX_PACKET];
};

struct virtual_network {
	uint64_t now;
	struct port *ports[MOST_PORTS];
	size_t count;
	struct list in_flight;
};

void network_init(struct virtual_network *network);
void network_plug(struct virtual_network *network, struct port *port, uint32_t max_packet,
		  const char *faults);
void network_free(struct virtual_network *network);

/* Runs every port, then moves to the next event, but not past limit. */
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

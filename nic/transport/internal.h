/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The transport's own state, shared by its sending side (flow.h) and receiving side (inflow.h). */
#ifndef BRAID_TRANSPORT_INTERNAL_H
#define BRAID_TRANSPORT_INTERNAL_H

#include "lib/hash.h"
#include "lib/timer.h"
#include "nic/transport/tenant.h"

/* A context that has been quiet for this long gives back its tables. */
#define IDLE_TIME SEC

/* The inflows among which the receive room is shared. */
struct senders {
	struct list list;
	uint32_t count;
	uint32_t most; /* since they were all last told their share */
};

struct braid_transport {
	struct braid_network *network;
	const struct braid_transport_user *callbacks;
	void *user;
	uint64_t now;
	uint64_t hash_seed;
	uint64_t random; /* for seeded_random() */
	struct timers timers;
	struct braid_transport_counters counters;

	struct hash_table flows_by_host;
	struct list flows;
	struct list idle; /* flows that have no message, oldest first */
	uint32_t busy_flows; /* the others */
	uint32_t abandons; /* under way */
	struct tenant tenants[BRAID_TENANTS];
	struct list ready; /* tenants that may have something to send */
	bool backed_up; /* the network had no room at the last try */
	uint8_t *loop; /* where packets to our own address are built */

	struct hash_table inflows_by_host;
	struct list inflows;
	struct list acks_due;
	size_t arrival_slots; /* allocated, over all inflows */
	struct senders senders;

	uint64_t linger_until; /* zero until it is closed */
};

/* A packet being built. */
struct packet {
	const struct braid_host *to;
	struct wire_header header;
	uint8_t *bytes;
	size_t length;
};

/* A packet that has come. */
struct incoming {
	const struct braid_delivery *delivery;
	struct wire_header header;
	struct wire_reader body;
	bool trimmed; /* it has no body */
};

uint64_t hash_host(const struct braid_transport *transport, const struct braid_host *host);

/* Returns false if the network is backed up. A packet that is begun need not be sent. */
bool packet_begin(struct braid_transport *transport, struct packet *packet,
		  const struct braid_host *to);
/* One to our own address is received before this returns. */
void packet_send(struct braid_transport *transport, struct packet *packet);

#endif

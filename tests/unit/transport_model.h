/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Transports in virtual time, under a user that checks each of their promises
 * as it is called: right bytes, placed once, and success only after arrival.
 */
#ifndef BRAID_TEST_TRANSPORT_MODEL_H
#define BRAID_TEST_TRANSPORT_MODEL_H

#include "nic/transport/transport.h"
#include "tests/unit/virtual_network.h"

#define MOST_PARCELS 4096
#define TIMEOUT (10 * SEC)

/* Queue pairs that behave the same on every node. Any other takes what it is sent. */
enum {
	QP_OPEN = 1,
	QP_GONE,
	QP_FULL, /* not ready, while model.full */
	QP_FLAKY, /* not ready half the time */
};

struct parcel {
	struct braid_message message;
	uint64_t unreadable_from; /* offsets at which the sender, and the receiver, fail */
	uint64_t unwritable_from;

	bool ended; /* by done() or by cancelling */
	unsigned int outcome;
	uint64_t ended_at;
	unsigned int admissions; /* now open */
	unsigned int refusals;
	bool arrived;
};

struct node {
	struct port port;
	struct braid_transport *transport;
};

struct model {
	struct virtual_network network;
	struct node nodes[3];
	struct parcel parcels[MOST_PARCELS];
	size_t count, pending, admissions;
	uint64_t seed;
	uint64_t timeout; /* of the next message */
	bool full;
};

extern struct model model;

/* Each node takes packets of another size. */
void model_start(const char *faults, uint64_t seed);
void model_stop(void);
/* As if its process died and another took its port. */
void model_restart(int node);

struct parcel *model_send(int from, int to, uint16_t qp, enum wire_type type, uint64_t length);
/* Sends, and runs until it has been accepted. */
struct parcel *model_deliver(int from, int to, uint64_t length);
void model_cancel(struct parcel *parcel);

static inline const struct braid_transport_counters *model_counters(int node)
{
	return braid_transport_counters(model.nodes[node].transport);
}

#define NODE(n) (&model.nodes[n].port)
#define run_until(condition, time) network_run_until(&model.network, condition, time)
#define run_for(time) network_run_for(&model.network, time)

#endif

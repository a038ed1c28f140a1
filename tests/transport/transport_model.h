/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Three transports on a virtual network, under a model of the layer above. The model's callbacks
 * assert that the right bytes are placed exactly once, that the messages of a sequence are executed in
 * order, and that success is reported only after a message has arrived.
 */
#ifndef BRAID_TESTS_TRANSPORT_TRANSPORT_MODEL_H
#define BRAID_TESTS_TRANSPORT_TRANSPORT_MODEL_H

#include "nic/host/keyring.h"
#include "nic/transport/transport.h"
#include "tests/transport/virtual_network.h"

#define MAX_MESSAGES 4096
#define TIMEOUT (10 * SEC)
#define LONG_TIMEOUT (600 * SEC)

/* Target QP numbers, which select the receiver's behaviour. Any other number acts like QP_OPEN. */
enum {
	QP_OPEN = 1, /* accepts everything */
	QP_GONE, /* does not exist */
	QP_RNR, /* sends RNR NAKs while model.full is set */
	QP_SOMETIMES_RNR, /* sends an RNR NAK half of the time */
};

/* Ordered messages between two nodes, to one QP. */
struct test_sequence {
	struct list messages; /* for the transport */
	int from, to;
	uint16_t qp;
	struct test_message *last_sent;
	struct test_message *last_admitted;
};

struct test_message {
	struct braid_message message;
	struct test_sequence *sequence; /* or NULL */
	struct test_message *predecessor;
	uint64_t unreadable_from; /* the offset from which map() fails, or NEVER */
	uint64_t unwritable_from; /* the offset from which place() fails, or NEVER */

	bool completed; /* by done() or by model_cancel() */
	enum transport_status status;
	uint64_t completed_at;
	unsigned int reservations; /* admitted by the receiver and not yet finished */
	unsigned int rnr_naks;
	unsigned int withdrawals;
	bool arrived;
};

struct node {
	struct port port;
	struct braid_transport *transport;
	struct keyring keyring; /* its key_count is zero for plaintext */
};

struct model {
	struct virtual_network network;
	struct node nodes[3];
	struct test_message messages[MAX_MESSAGES];
	size_t count, pending, reservations;
	uint64_t seed;
	uint64_t timeout; /* for the messages that are sent from now on */
	uint64_t job_key; /* likewise; each value needs a compression context of its own */
	uint64_t placed_from_source; /* bytes that place() got straight from map() */
	bool full;
	unsigned int warnings;
	enum transport_status warning_status;
};

extern struct model model;

/* Creates the three nodes, each with a different max_packet. */
void model_start(const char *faults, uint64_t seed);
void model_stop(void);
/* Replaces a node's transport, as if its process had died and another had bound its port. */
void model_restart(int node);
/* Restarts a node with a key for each letter of the string, or with none if that is empty. */
void model_restart_with_keys(int node, const char *keys);
/* Restarts all nodes with one key. */
void model_encrypt(void);

struct test_message *model_send(int from, int to, uint16_t qp, enum wire_type type,
				uint64_t length);
void model_sequence_init(struct test_sequence *sequence, int from, int to, uint16_t qp);
struct test_message *model_send_ordered(struct test_sequence *sequence, enum wire_type type,
					uint64_t length);
/* Sends a message, runs the network until it completes, and asserts that it succeeded. */
struct test_message *model_deliver(int from, int to, uint64_t length);
/* Runs the network until the message arrives. Its completion may wait for a delayed ACK. */
void model_await_arrival(const struct test_message *msg);
void model_cancel(struct test_message *msg);

static inline const struct braid_transport_counters *model_counters(int node)
{
	return braid_transport_counters(model.nodes[node].transport);
}

#define NODE(n) (&model.nodes[n].port)
#define run_until(condition, time) network_run_until(&model.network, condition, time)
#define run_for(time) network_run_for(&model.network, time)

#endif

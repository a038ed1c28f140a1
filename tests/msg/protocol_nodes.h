/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Endpoints of the message protocol on fake NICs, which make progress only when a test says so. */
#ifndef BRAID_TESTS_MSG_PROTOCOL_NODES_H
#define BRAID_TESTS_MSG_PROTOCOL_NODES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>

#include "libbraid/msg/msg.h"
#include "tests/device/fake_device.h"

#define MAX_NODES 80
#define MESSAGES 400
#define MAX_LENGTH (300 * KIB)
#define MAX_ROUNDS 1000000

struct node {
	struct msg_worker *worker;
	struct msg_endpoint *endpoint;
	struct braid_address address;
	struct list completions;
	bool stalled;
};

/* An operation's context. */
struct op {
	bool done;
	struct msg_completion result;
	uint8_t *buffer;
};

extern size_t node_count;
/* Message n is the bytes from offset n. */
extern uint8_t pattern[MAX_LENGTH + MESSAGES];

uint64_t random_below(uint64_t bound);
struct node *add_node(uint64_t pin_limit);
void poll_completions(struct node *node);
/* Runs every NIC, and every node that is not stalled, once. Returns whether any was busy. */
bool progress_all(void);
void run_until_idle(void);
/* Lets the keep-alive interval pass, and runs until all is idle. */
void tick(void);
/* close_node() shuts the endpoint down normally. kill_node() sends no goodbye. */
void close_node(struct node *node);
void kill_node(struct node *node);
void await(const struct op *op);
int reset_fabric(void **state);
int close_nodes(void **state);
/* Posts the buffer as two iovecs, split at a random offset. */
void post(int (*call)(struct msg_endpoint *, const struct msg_op_args *), struct node *node,
	  uint8_t *buffer, struct msg_op_args args);
/* A short message is injected, and its buffer is then overwritten. op may be NULL. */
void send_message(struct node *from, struct node *to, uint64_t tag, size_t number, size_t length,
		  struct op *op);
void receive_message(struct node *node, uint64_t tag, uint64_t ignore, size_t capacity,
		     struct op *op);
void expect_message(struct op *op, size_t number, size_t length);

#define TEST(name) cmocka_unit_test_setup_teardown(name, reset_fabric, close_nodes)

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Endpoints of the message protocol on fake NICs, which move when the test gives them a turn. */
#ifndef BRAID_TESTS_PROTOCOL_NODES_H
#define BRAID_TESTS_PROTOCOL_NODES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>

#include "provider/protocol/internal.h"
#include "tests/unit/fake_device.h"

#define MAX_NODES 80
#define MESSAGES 400
#define LONGEST (300 * KIB)
#define MAX_TURNS 1000000

struct node {
	struct msg_engine *engine;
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
extern uint8_t pattern[LONGEST + MESSAGES];

uint64_t draw(uint64_t bound);
struct node *add_node(uint64_t pin_limit);
void collect(struct node *node);
bool turn(void);
void settle(void);
void await(const struct op *op);
int begin(void **state);
int close_nodes(void **state);
/* Posts the buffer in two pieces, cut anywhere. */
void post(int (*call)(struct msg_endpoint *, const struct msg_request *), struct node *node,
	  uint8_t *buffer, struct msg_request request);
/* A short message is injected, from a buffer that is then spoilt. op may be NULL. */
void send_message(struct node *from, struct node *to, uint64_t tag, size_t number, size_t length,
		  struct op *op);
void receive_message(struct node *node, uint64_t tag, uint64_t ignore, size_t room, struct op *op);
void expect_message(struct op *op, size_t number, size_t length);

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, close_nodes)

#endif

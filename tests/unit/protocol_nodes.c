// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/protocol_nodes.h"

#include <errno.h>

static struct node nodes[MAX_NODES];
size_t node_count;
uint8_t pattern[LONGEST + MESSAGES];

uint64_t draw(uint64_t bound)
{
	return seeded_random(&fake_fabric.seed) % bound;
}

struct node *add_node(uint64_t pin_limit)
{
	struct node *node = &nodes[node_count++];
	struct braid_error error;

	fake_fabric.pin_limit = pin_limit;
	assert_int_equal(msg_engine_open(&fake_device_info, NULL, &node->engine, &error), 0);
	assert_int_equal(msg_endpoint_open(node->engine, 0, 1000, &node->endpoint, &error), 0);
	node->address = *msg_endpoint_address(node->endpoint);
	node->stalled = false;
	list_init(&node->completions);
	msg_endpoint_report_to(node->endpoint,
			       &(struct msg_reports){ .sends = &node->completions,
						      .receives = &node->completions });
	return node;
}

void collect(struct node *node)
{
	list_for_each(struct msg_completion, completion, &node->completions, link) {
		struct op *op = completion->context;

		if (op) {
			assert_false(op->done);
			op->done = true;
			op->result = *completion;
		}
		msg_completion_free(completion);
	}
}

bool turn(void)
{
	bool busy = fake_fabric_run();

	for (size_t i = 0; i < node_count; i++) {
		if (!nodes[i].stalled) {
			busy |= msg_engine_progress(nodes[i].engine);
			collect(&nodes[i]);
		}
	}
	return busy;
}

void settle(void)
{
	for (int turns = 0; turn(); turns++)
		assert_true(turns < MAX_TURNS);
}

void await(const struct op *op)
{
	for (int turns = 0; !op->done; turns++) {
		assert_true(turns < MAX_TURNS);
		turn();
	}
}

int begin(void **state)
{
	node_count = 0;
	fake_fabric = (struct fake_fabric){ .seed = 1 };
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = mix64(i);
	return 0;
}

int close_nodes(void **state)
{
	for (; node_count; node_count--) {
		struct node *node = &nodes[node_count - 1];

		msg_endpoint_close(node->endpoint);
		list_for_each(struct msg_completion, completion, &node->completions, link)
			msg_completion_free(completion);
		msg_engine_close(node->engine);
	}
	assert_int_equal(fake_fabric.regions, 0);
	return 0;
}

void post(int (*call)(struct msg_endpoint *, const struct msg_request *), struct node *node,
	  uint8_t *buffer, struct msg_request request)
{
	size_t cut = draw(request.length + 1);
	const struct iovec pieces[] = { { buffer, cut }, { buffer + cut, request.length - cut } };
	int err;

	request.pieces = pieces;
	request.piece_count = ARRAY_SIZE(pieces);
	request.flags |= REQUEST_TAGGED | REQUEST_WITH_DATA |
			 (request.context ? REQUEST_REPORT : 0);
	for (int turns = 0; (err = call(node->endpoint, &request)) == -EAGAIN; turns++) {
		assert_true(turns < MAX_TURNS);
		turn();
	}
	assert_int_equal(err, 0);
}

void send_message(struct node *from, struct node *to, uint64_t tag, size_t number, size_t length,
		  struct op *op)
{
	struct msg_request request = {
		.length = length, .peer = &to->address, .tag = tag, .data = number, .context = op
	};
	static uint8_t scratch[MSG_MAX_INJECT];

	if (length > MSG_MAX_INJECT) {
		post(msg_send, from, pattern + number, request);
		return;
	}
	request.flags = REQUEST_INJECT;
	post(msg_send, from, memcpy(scratch, pattern + number, length), request);
	memset(scratch, 0, length);
}

void receive_message(struct node *node, uint64_t tag, uint64_t ignore, size_t room, struct op *op)
{
	*op = (struct op){ .buffer = malloc(room + !room) };
	post(msg_receive, node, op->buffer,
	     (struct msg_request){ .length = room, .tag = tag, .ignore = ignore, .context = op });
}

void expect_message(struct op *op, size_t number, size_t length)
{
	await(op);
	assert_int_equal(op->result.cause, 0);
	assert_int_equal(op->result.data, number);
	assert_int_equal(op->result.length, length);
	assert_true(!memcmp(op->buffer, pattern + number, length));
	free(op->buffer);
}

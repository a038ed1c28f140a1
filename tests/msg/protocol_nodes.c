// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens, drives and closes the endpoints that the message protocol's unit tests use. */
#include "tests/msg/protocol_nodes.h"

#include <errno.h>

static struct node nodes[MAX_NODES];
size_t node_count;
uint8_t pattern[MAX_LENGTH + MESSAGES];

uint64_t random_below(uint64_t bound)
{
	return seeded_random(&fake_fabric.seed) % bound;
}

struct node *add_node(uint64_t pin_limit)
{
	struct node *node = &nodes[node_count++];
	struct braid_error error;

	fake_fabric.pin_limit = pin_limit;
	assert_int_equal(msg_worker_open(&fake_device_info, NULL, &node->worker, &error), 0);
	assert_int_equal(msg_endpoint_open(node->worker,
					   &(struct msg_endpoint_config){ .timeout_ms = 60000 },
					   &node->endpoint, &error),
			 0);
	node->address = *msg_endpoint_address(node->endpoint);
	node->stalled = false;
	list_init(&node->completions);
	msg_endpoint_bind(node->endpoint, &(struct msg_bindings){ .sends = &node->completions,
								  .receives = &node->completions });
	return node;
}

void poll_completions(struct node *node)
{
	list_for_each(struct msg_completion, completion, &node->completions, entry) {
		struct op *op = completion->context;

		if (op) {
			assert_false(op->done);
			op->done = true;
			op->result = *completion;
		}
		msg_completion_free(completion);
	}
}

bool progress_all(void)
{
	bool busy = fake_fabric_run();

	for (size_t i = 0; i < node_count; i++) {
		if (nodes[i].worker && !nodes[i].stalled) {
			busy |= msg_worker_progress(nodes[i].worker);
			poll_completions(&nodes[i]);
		}
	}
	return busy;
}

void run_until_idle(void)
{
	for (int rounds = 0; progress_all(); rounds++)
		assert_true(rounds < MAX_ROUNDS);
}

void tick(void)
{
	run_until_idle();
	fake_fabric_tick();
	run_until_idle();
}

void await(const struct op *op)
{
	for (int rounds = 0; !op->done; rounds++) {
		assert_true(rounds < MAX_ROUNDS);
		progress_all();
	}
}

int reset_fabric(void **state)
{
	node_count = 0;
	fake_fabric = (struct fake_fabric){ .seed = 1, .holds_keepalives = true };
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = mix64(i);
	return 0;
}

void kill_node(struct node *node)
{
	if (!node->worker)
		return;
	msg_endpoint_close(node->endpoint);
	list_for_each(struct msg_completion, completion, &node->completions, entry)
		msg_completion_free(completion);
	msg_worker_close(node->worker);
	node->worker = NULL;
}

void close_node(struct node *node)
{
	msg_endpoint_shut_down(node->endpoint);
	for (int rounds = 0; msg_endpoint_state(node->endpoint) != MSG_CLOSED; rounds++) {
		assert_true(rounds < MAX_ROUNDS);
		progress_all();
	}
	kill_node(node);
}

int close_nodes(void **state)
{
	for (; node_count; node_count--)
		kill_node(&nodes[node_count - 1]);
	assert_int_equal(fake_fabric.mrs, 0);
	return 0;
}

void post(int (*call)(struct msg_endpoint *, const struct msg_op_args *), struct node *node,
	  uint8_t *buffer, struct msg_op_args args)
{
	size_t split = random_below(args.length + 1);
	const struct iovec iov[] = { { buffer, split }, { buffer + split, args.length - split } };
	int err;

	args.iov = iov;
	args.iov_count = ARRAY_SIZE(iov);
	args.flags |= MSG_OP_TAGGED | MSG_OP_CQ_DATA | (args.context ? MSG_OP_SIGNALED : 0);
	for (int rounds = 0; (err = call(node->endpoint, &args)) == -EAGAIN; rounds++) {
		assert_true(rounds < MAX_ROUNDS);
		progress_all();
	}
	assert_int_equal(err, 0);
}

void send_message(struct node *from, struct node *to, uint64_t tag, size_t number, size_t length,
		  struct op *op)
{
	struct msg_op_args args = {
		.length = length, .peer = &to->address, .tag = tag, .data = number, .context = op
	};
	static uint8_t scratch[MSG_MAX_INJECT];

	if (length > MSG_MAX_INJECT) {
		post(msg_send, from, pattern + number, args);
		return;
	}
	args.flags = MSG_OP_INJECT;
	post(msg_send, from, memcpy(scratch, pattern + number, length), args);
	memset(scratch, 0, length);
}

void receive_message(struct node *node, uint64_t tag, uint64_t ignore, size_t capacity,
		     struct op *op)
{
	*op = (struct op){ .buffer = malloc(capacity + !capacity) };
	post(msg_receive, node, op->buffer,
	     (struct msg_op_args){
		     .length = capacity, .tag = tag, .ignore = ignore, .context = op });
}

void expect_message(struct op *op, size_t number, size_t length)
{
	await(op);
	assert_int_equal(op->result.status, 0);
	assert_int_equal(op->result.data, number);
	assert_int_equal(op->result.length, length);
	assert_true(!memcmp(op->buffer, pattern + number, length));
	free(op->buffer);
}

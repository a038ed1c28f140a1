// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Simulates four members on a tree of three switches, one of which is stopped or killed at a random
 * moment. Messages and their ACKs arrive in any order. A member polls its CQ only while it waits
 * for a call, as an MPI rank does.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <cmocka.h>

#include "collective/member.h"
#include "collective/switch/switch.h"

#define MEMBERS 4
#define ROOT MEMBERS
#define NODES (MEMBERS + 3)
#define CALLS 6
#define RENDEZVOUS_COUNT 8000 /* elements, which make two chunks */
#define SEEDS 600
#define MAX_INTERVALS 100
#define PENDING (-1)

struct call {
	struct coll_call core;
	uint32_t *buffer;
	int status;
};

/* The first MEMBERS nodes are members. Then come the root switch and its two leaf switches. */
static struct node {
	struct coll_transport port;
	struct list cq;
	struct list keepalives;
	struct braid_switch *core; /* NULL while a switch is down */

	struct coll_member member;
	struct coll_group *group;
	uint32_t started, finished;
	struct call calls[CALLS];
	bool has_joined, has_failed;
	bool is_stopping; /* only for a switch */
} nodes[NODES];

/* A transfer on the network, its completion, or a message that has arrived. */
struct event {
	struct list entry;
	struct node *from;
	struct coll_xfer *xfer; /* NULL for a message that has arrived */
	bool was_delivered;
	enum braid_status status;
	size_t length;
	uint8_t bytes[];
};

static const unsigned int parents[NODES] = { ROOT + 1, ROOT, ROOT + 2, ROOT + 1, 0, ROOT, ROOT };
static struct braid_address names[NODES];
static struct list network;
static uint64_t now, random_state;
static uint32_t depth, call_limit;
static uint8_t *memory;

static uint32_t random_below(uint32_t bound)
{
	return mix64(++random_state) % bound;
}

static struct node *node_at(const struct braid_address *address)
{
	return &nodes[le16toh(address->port) - 1];
}

static bool is_down(const struct node *node)
{
	return node >= nodes + ROOT && !node->core;
}

static struct event *event_add(struct list *list, struct node *from, size_t length)
{
	struct event *event = calloc(1, sizeof(*event) + length);

	event->from = from;
	event->length = length;
	list_append(list, &event->entry);
	return event;
}

static void post(struct coll_transport *port, struct coll_xfer *xfer)
{
	struct node *node = container_of(port, struct node, port);

	if (xfer->opcode == BRAID_OP_KEEPALIVE)
		list_append(&node->keepalives, &xfer->entry);
	else
		event_add(&network, node, 0)->xfer = xfer;
}

/*
 * The remote key is the call's number. Like a real key, it is invalid once the call has completed.
 */
static enum braid_status deliver(const struct event *event, struct node *to)
{
	const struct coll_xfer *xfer = event->xfer;
	void *remote = (void *)(uintptr_t)xfer->remote.address;

	if (xfer->opcode == BRAID_OP_SEND)
		memcpy(event_add(&to->cq, event->from, xfer->length)->bytes, xfer->bytes,
		       xfer->length);
	else if (to->calls[xfer->remote.key].status != PENDING)
		return BRAID_STATUS_REMOTE_ACCESS;
	else if (xfer->opcode == BRAID_OP_READ)
		memcpy(xfer->bytes, remote, xfer->length);
	else
		memcpy(remote, xfer->bytes, xfer->length);
	return BRAID_STATUS_OK;
}

/* Delivers one of the oldest transfers, or completes one that was delivered earlier. */
static bool step_network(void)
{
	struct event *event = list_first(&network, struct event, entry);
	struct node *to;

	if (!event)
		return false;
	for (uint32_t skip = random_below(6); skip && event->entry.next != &network; skip--)
		event = container_of(event->entry.next, struct event, entry);
	to = node_at(&event->xfer->peer);
	if (is_down(to) || event->was_delivered) {
		event->status = is_down(to) ? BRAID_STATUS_REMOTE_GONE : event->status;
		list_move_to_end(&event->from->cq, &event->entry);
	} else {
		event->status = deliver(event, to);
		event->was_delivered = true;
	}
	return true;
}

static bool is_polling(const struct node *node)
{
	if (node >= nodes + ROOT)
		return node->core;
	return !node->has_failed && (!node->has_joined || node->started > node->finished);
}

static bool poll_cq(struct node *node)
{
	struct event *event = list_first(&node->cq, struct event, entry);
	const struct braid_address *from = event ? &names[event->from - nodes] : NULL;

	if (!event)
		return false;
	list_remove(&event->entry);
	if (event->xfer)
		event->xfer->done(event->xfer, event->status);
	else if (node->core)
		switch_receive(node->core, from, event->bytes, event->length);
	else
		coll_member_receive(&node->member, from, event->bytes, event->length);
	free(event);
	return true;
}

static void complete_keepalives(struct node *node, enum braid_status forced_status)
{
	struct list due;

	list_init(&due);
	list_for_each(struct coll_xfer, keepalive, &node->keepalives, entry)
		list_move_to_end(&due, &keepalive->entry);
	while (!list_empty(&due)) {
		struct coll_xfer *keepalive = container_of(due.next, struct coll_xfer, entry);

		list_remove(&keepalive->entry);
		keepalive->done(keepalive, !forced_status && is_down(node_at(&keepalive->peer)) ?
						   BRAID_STATUS_REMOTE_GONE :
						   forced_status);
	}
}

static uint32_t count_of(uint32_t call)
{
	return call % 3 == 1 ? RENDEZVOUS_COUNT : 1;
}

static uint32_t operand(uint32_t rank, uint32_t call)
{
	return (rank + 1) * (call + 1);
}

static void call_done(struct coll_call *core, struct coll_failure failure)
{
	struct call *call = container_of(core, struct call, core);
	struct node *node = &nodes[((char *)call - (char *)nodes) / sizeof(*node)];

	call->status = failure.status;
	node->finished++;
	node->has_failed |= failure.status;
}

/*
 * Before every other call, a member waits without polling until all have completed the previous
 * one.
 */
static bool may_start(const struct node *node)
{
	if (!node->has_joined || node->has_failed || node->started == call_limit ||
	    node->started - node->finished == depth || coll_may_call(node->group))
		return false;
	for (const struct node *other = nodes; other < nodes + MEMBERS; other++) {
		if (node->started % 2 == 0 && other->finished < node->started && !other->has_failed)
			return false;
	}
	return true;
}

/* The sum is in place, so repeating a rendezvous that had begun would give a wrong result. */
static void start_call(struct node *node)
{
	uint32_t number = node->started++, count = count_of(number);
	struct call *call = &node->calls[number];
	struct coll_rma_iov iov;

	call->buffer = malloc(count * sizeof(uint32_t));
	for (uint32_t i = 0; i < count; i++)
		call->buffer[i] = operand(node - nodes, number);
	iov = (struct coll_rma_iov){ (uintptr_t)call->buffer, number };
	call->core = (struct coll_call){
		.desc = { COLL_ALLREDUCE, BRAID_REDUCE_SUM, BRAID_UINT32, BRAID_UINT32,
			  .count = htole64(count) },
		.source = call->buffer,
		.result = call->buffer,
		.source_window = iov,
		.result_window = iov,
		.done = call_done,
	};
	assert_true(coll_plan_make(&call->core.desc, MEMBERS, &call->core.plan));
	coll_start(node->group, &call->core, now);
}

static void start_switch(struct node *node)
{
	unsigned int index = node - nodes;

	node->core = switch_create(&(struct switch_config){
		.port = &node->port,
		.parent.port = index == ROOT ? 0 : parents[index] + 1,
		.memory = memory + (index - ROOT) * SWITCH_MEMORY,
		.seed = ++random_state,
	});
}

/* Discards the node's received messages, and fails all of its transfers in flight. */
static void fail_xfers(struct node *node)
{
	list_for_each(struct event, event, &node->cq, entry) {
		if (!event->xfer) {
			list_remove(&event->entry);
			free(event);
		}
	}
	complete_keepalives(node, BRAID_STATUS_UNREACHABLE);
	do {
		list_for_each(struct event, event, &network, entry) {
			if (event->from == node) {
				event->status = BRAID_STATUS_UNREACHABLE;
				list_move_to_end(&node->cq, &event->entry);
			}
		}
	} while (poll_cq(node));
}

/*
 * A send that the switch received but did not ACK is retransmitted, perhaps to the restarted
 * switch.
 */
static void kill_switch(struct node *node)
{
	switch_stop(node->core);
	fail_xfers(node);
	switch_destroy(node->core);
	node->core = NULL;
	node->is_stopping = false;
	list_for_each(struct event, event, &network, entry)
		event->was_delivered &= node_at(&event->xfer->peer) != node;
}

static bool has_xfers(const struct node *node)
{
	list_for_each(struct event, event, &network, entry) {
		if (event->from == node)
			return true;
	}
	return !list_empty(&node->cq);
}

static bool step_node(struct node *node)
{
	if (node->is_stopping && !switch_counters(node->core)->groups && !has_xfers(node)) {
		kill_switch(node);
		return true;
	}
	if (node < nodes + MEMBERS && may_start(node)) {
		start_call(node);
		return true;
	}
	return is_polling(node) && poll_cq(node);
}

/* Runs one random event. Returns false if nothing can happen until a keep-alive completes. */
static bool step(void)
{
	uint32_t first = random_below(2 * NODES);

	for (uint32_t i = 0; i < 2 * NODES; i++) {
		uint32_t index = (first + i) % (2 * NODES);

		if (index < NODES ? step_node(&nodes[index]) : step_network())
			return true;
	}
	return false;
}

static void run_interval(void)
{
	while (step())
		;
	now += BRAID_KEEPALIVE_INTERVAL_MS * MSEC;
	for (struct node *node = nodes; node < nodes + NODES; node++) {
		if (is_polling(node))
			complete_keepalives(node, BRAID_STATUS_OK);
	}
}

static void run_to_end(void)
{
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		for (int i = 0; !node->has_failed && node->finished < call_limit; i++) {
			assert_true(i < MAX_INTERVALS);
			run_interval();
		}
	}
}

static void joined(void *owner, struct coll_failure failure)
{
	assert_int_equal(failure.status, COLL_OK);
	((struct node *)owner)->has_joined = true;
}

/* Forms the group. Returns the switch that the test is to stop or kill. */
static struct node *set_up(uint64_t seed)
{
	random_state = mix64(seed);
	depth = 1 + random_below(2);
	call_limit = 0;
	list_init(&network);
	for (unsigned int i = 0; i < NODES; i++) {
		nodes[i] = (struct node){ .port.post = post };
		names[i] = coll_switch_address(&(struct braid_sockaddr){ .port = i + 1 });
		list_init(&nodes[i].cq);
		list_init(&nodes[i].keepalives);
		if (i >= ROOT)
			start_switch(&nodes[i]);
	}
	for (uint32_t rank = 0; rank < MEMBERS; rank++) {
		struct node *node = &nodes[rank];
		const struct coll_join join = { .rank = rank,
						.members = MEMBERS,
						.names = names,
						.joined = joined,
						.owner = node };

		for (uint32_t i = 0; i < CALLS; i++)
			node->calls[i].status = PENDING;
		assert_true(
			coll_member_init(&node->member, &node->port,
					 &(struct braid_sockaddr){ .port = parents[rank] + 1 }));
		assert_int_equal(coll_join(&node->member, &join, now, &node->group), 0);
	}
	while (step())
		;
	call_limit = CALLS;
	return &nodes[ROOT + random_below(NODES - ROOT)];
}

/*
 * If any member got NOT_REJOINED, no member's buffer may have changed. Successful sums must be
 * exact.
 */
static void check_call(uint32_t number)
{
	bool had_no_effect = false;

	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		had_no_effect |= node->calls[number].status == COLL_NOT_REJOINED;
	for (uint32_t rank = 0; rank < MEMBERS; rank++) {
		const struct call *call = &nodes[rank].calls[number];
		uint32_t sum = MEMBERS * (MEMBERS + 1) / 2 * (number + 1);

		assert_false(had_no_effect && call->status == COLL_OK);
		if (!call->buffer || (call->status && !had_no_effect))
			continue;
		assert_int_equal(call->buffer[0], had_no_effect ? operand(rank, number) : sum);
		assert_memory_equal(call->buffer, call->buffer + 1,
				    (count_of(number) - 1) * sizeof(uint32_t));
	}
}

/* Checks every call. Returns a bit for each status that some call completed with. */
static uint32_t tear_down(void)
{
	uint32_t statuses = 0;

	for (uint32_t number = 0; number < CALLS; number++)
		check_call(number);
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		for (uint32_t i = 0; i < node->started; i++) {
			assert_int_not_equal(node->calls[i].status, PENDING);
			statuses |= 1U << node->calls[i].status;
			free(node->calls[i].buffer);
		}
		coll_leave(node->group);
		fail_xfers(node);
		coll_member_destroy(&node->member);
	}
	for (struct node *node = nodes + ROOT; node < nodes + NODES; node++) {
		if (node->core)
			kill_switch(node);
	}
	return statuses;
}

static void run_steps(uint32_t bound)
{
	for (uint32_t count = random_below(bound); count && step(); count--)
		;
}

static void stop_switch(struct node *node)
{
	node->is_stopping = true;
	switch_stop(node->core);
	while (node->core)
		assert_true(step());
}

static void restart_after(struct node *node, uint32_t intervals)
{
	run_steps(50);
	while (intervals--)
		run_interval();
	start_switch(node);
}

static void orderly_restart_at_any_moment_fails_no_call(void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct node *victim = set_up(seed);

		for (int round = 0; round < 2; round++) {
			run_steps(600);
			stop_switch(victim);
			restart_after(victim, random_below(4));
		}
		run_to_end();
		assert_int_equal(tear_down(), 1 << COLL_OK);
	}
}

static struct node *kill_between_calls(uint64_t seed)
{
	struct node *victim = set_up(seed);

	call_limit = random_below(CALLS);
	run_to_end();
	run_steps(50);
	kill_switch(victim);
	now += SEC;
	call_limit = CALLS;
	return victim;
}

static void crash_between_calls_fails_no_call(void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		restart_after(kill_between_calls(seed), random_below(2));
		run_to_end();
		assert_int_equal(tear_down(), 1 << COLL_OK);
	}
}

static void switch_that_stays_down_fails_the_call_with_no_effect(void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		kill_between_calls(seed);
		run_to_end();
		assert_int_equal(tear_down() & ~(1 << COLL_OK), 1 << COLL_NOT_REJOINED);
	}
}

static bool some_member_has_failed(void)
{
	for (const struct node *node = nodes; node < nodes + MEMBERS; node++) {
		if (node->has_failed)
			return true;
	}
	return false;
}

/*
 * The member that gave up stops polling, and the other members call after the switch has restarted.
 */
static void late_members_do_not_wait_for_a_member_that_gave_up(void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct node *victim = kill_between_calls(seed), *early = nodes;

		while (&nodes[parents[early - nodes]] != victim)
			early++;
		call_limit = early->started;
		start_call(early);
		for (int i = 0; !some_member_has_failed(); i++) {
			assert_true(i < MAX_INTERVALS);
			run_interval();
		}
		start_switch(victim);
		call_limit = CALLS;
		run_to_end();
		assert_int_equal(tear_down() & ~(1 << COLL_OK), 1 << COLL_NOT_REJOINED);
	}
}

static void crash_at_any_moment_gives_no_wrong_sum_and_no_hang(void **state)
{
	uint32_t statuses = 0;

	for (uint64_t seed = 0; seed < 4 * SEEDS; seed++) {
		struct node *victim = set_up(seed);

		now += random_below(2) * SEC;
		run_steps(1000);
		kill_switch(victim);
		restart_after(victim, random_below(5));
		run_to_end();
		statuses |= tear_down();
	}
	assert_true(statuses & 1 << COLL_INTERRUPTED && statuses & 1 << COLL_NOT_REJOINED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(orderly_restart_at_any_moment_fails_no_call),
		cmocka_unit_test(crash_between_calls_fails_no_call),
		cmocka_unit_test(switch_that_stays_down_fails_the_call_with_no_effect),
		cmocka_unit_test(late_members_do_not_wait_for_a_member_that_gave_up),
		cmocka_unit_test(crash_at_any_moment_gives_no_wrong_sum_and_no_hang),
	};
	int failures;

	memory = malloc((NODES - ROOT) * SWITCH_MEMORY);
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	free(memory);
	return failures;
}

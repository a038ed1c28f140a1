// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the switch protocol, with three members on a tree of two switches. The input chooses the
 * calls and the order in which transfers complete. It may also lose, corrupt or forge any message,
 * and restart either switch.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "collective/member.h"
#include "collective/switch/switch.h"
#include "tests/fuzz/input.h"

#define MEMBERS 3
#define ROOT MEMBERS
#define LEAF (MEMBERS + 1)
#define OUTSIDER (MEMBERS + 2)
#define MAX_COUNT 9000
#define BUFFER_SIZE (16UL * MEMBERS * MAX_COUNT)

struct slot {
	struct coll_call call;
	bool busy;
	bool is_checked; /* every member started this same sum, so its result is known */
};

static struct node {
	struct coll_transport port;
	struct braid_switch *core;
	struct coll_member member;
	struct coll_group *group;
	struct slot slots[COLL_DEPTH];
	uint32_t calls;
	uint8_t *source, *result;
	struct list keepalives;
} nodes[OUTSIDER + 1];

struct in_flight {
	struct list entry;
	struct coll_xfer *xfer;
	unsigned int from;
};

static struct list network;
static uint8_t *memory;
static struct coll_id id;
static uint64_t now;
static unsigned int joins; /* successful joins of the latest group */
static bool results_are_trusted; /* no corrupt or forged message can have changed a result */
static bool forged;

static struct braid_address address_of(unsigned int node)
{
	return coll_switch_address(&(struct braid_sockaddr){ .port = node + 1 });
}

static void post(struct coll_transport *port, struct coll_xfer *xfer)
{
	struct in_flight *op;

	if (xfer->opcode == BRAID_OP_KEEPALIVE) {
		list_append(&container_of(port, struct node, port)->keepalives, &xfer->entry);
		return;
	}
	op = malloc(sizeof(*op));
	assert(op && xfer->length <= COLL_MAX_LONG);
	op->xfer = xfer;
	op->from = container_of(port, struct node, port) - nodes;
	list_append(&network, &op->entry);
}

/* The copy has an allocation of its own, so that the sanitizer sees any read beyond it. */
static void deliver(unsigned int from, unsigned int to, const void *bytes, size_t length,
		    bool corrupt)
{
	struct braid_address sender = address_of(from);
	uint8_t *copy = memcpy(malloc(length), bytes, length);

	if (corrupt && length)
		input_spoil(copy, min_u64(length, sizeof(struct coll_call_message)));
	if (to < MEMBERS)
		coll_member_receive(&nodes[to].member, &sender, copy, length);
	else if (to < OUTSIDER && nodes[to].core)
		switch_receive(nodes[to].core, &sender, copy, length);
	free(copy);
}

/* Like a NIC, this refuses an access outside the member's buffer. */
static enum braid_status do_rma(const struct coll_xfer *xfer, unsigned int to)
{
	bool reads = xfer->opcode == BRAID_OP_READ;
	uint64_t offset = le64toh(xfer->remote.address);

	if (to >= MEMBERS || !range_fits(offset, xfer->length, BUFFER_SIZE))
		return BRAID_STATUS_REMOTE_ACCESS;
	if (reads)
		memcpy(xfer->bytes, nodes[to].source + offset, xfer->length);
	else
		memcpy(nodes[to].result + offset, xfer->bytes, xfer->length);
	return BRAID_STATUS_OK;
}

/* Delivers and completes the transfer at this index among those in flight. */
static void complete_xfer(uint32_t index, bool lost, bool corrupt)
{
	struct list *entry = network.next;
	struct in_flight op;
	enum braid_status status = lost ? BRAID_STATUS_STOPPED_ANSWERING : BRAID_STATUS_OK;
	unsigned int to;

	if (list_empty(&network))
		return;
	while (index-- && entry->next != &network)
		entry = entry->next;
	list_remove(entry);
	op = *container_of(entry, struct in_flight, entry);
	free(container_of(entry, struct in_flight, entry));
	to = le16toh(op.xfer->peer.port) - 1;
	if (!lost && op.xfer->opcode == BRAID_OP_SEND)
		deliver(op.from, to, op.xfer->bytes,
			corrupt && input_rarely() ? input_length(op.xfer->length) : op.xfer->length,
			corrupt);
	else if (!lost)
		status = do_rma(op.xfer, to);
	op.xfer->done(op.xfer, status);
}

static void drain(void)
{
	for (size_t steps = 0; !list_empty(&network); steps++) {
		assert(steps < 1000000);
		complete_xfer(0, false, false);
	}
}

static void joined(void *owner, struct coll_failure failure)
{
	assert(failure.status < COLL_STATUS_COUNT);
	joins += !failure.status;
}

static void call_done(struct coll_call *call, struct coll_failure failure)
{
	struct slot *slot = container_of(call, struct slot, call);

	assert(slot->busy && failure.status < COLL_STATUS_COUNT);
	slot->busy = false;
	assert(!results_are_trusted || !slot->is_checked || failure.status ||
	       *(uint8_t *)call->result == MEMBERS * (MEMBERS + 1) / 2);
}

static void join(void)
{
	static struct braid_address names[MEMBERS];

	for (uint32_t rank = 0; rank < MEMBERS; rank++)
		names[rank] = address_of(rank);
	id.words[0]++;
	joins = 0;
	results_are_trusted &= !forged; /* an outsider may have guessed this id */
	for (uint32_t rank = 0; rank < MEMBERS; rank++) {
		struct node *node = &nodes[rank];
		const struct coll_join request = { id, rank, MEMBERS, .names = names,
						   .joined = joined };

		if (node->group)
			coll_leave(node->group);
		node->calls = 0;
		assert(!coll_join(&node->member, &request, now, &node->group));
	}
}

static void start(struct node *node, struct coll_call_desc desc, bool is_checked)
{
	struct slot *slot = &node->slots[node->calls % COLL_DEPTH];
	struct coll_call call = { .desc = desc,
				  .source = node->source,
				  .result = node->result,
				  .unregistered = input_rarely(),
				  .done = call_done };

	if (coll_may_call(node->group) || !coll_plan_make(&desc, MEMBERS, &call.plan) ||
	    call.plan.count > MAX_COUNT)
		return;
	assert(!slot->busy);
	*slot = (struct slot){ call, true, is_checked };
	node->calls++;
	coll_start(node->group, &slot->call, now);
}

static void start_random_call(void)
{
	struct coll_call_desc desc = { input_below(COLL_KINDS),
				       .input = input_below(BRAID_DATATYPE_COUNT) };

	desc.result = coll_reduces(desc.kind) && input_below(2) ?
			      input_below(BRAID_DATATYPE_COUNT) :
			      desc.input;
	desc.op = coll_reduces(desc.kind) ? input_below(COLL_OPS) : 0;
	desc.root = htole32(coll_has_root(desc.kind) ? input_below(MEMBERS) : 0);
	desc.count = htole64(desc.kind ? input_length(MAX_COUNT) : 0);
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		input_rarely_spoil(&desc, sizeof(desc));
		start(node, desc, false);
	}
}

static void run_checked_sum(void)
{
	const struct coll_call_desc sum = { COLL_ALLREDUCE, BRAID_REDUCE_SUM, BRAID_UINT8,
					    BRAID_UINT8,
					    .count = htole64(1 + input_length(MAX_COUNT - 1)) };

	drain();
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		for (size_t i = 0; i < COLL_DEPTH; i++) {
			if (node->slots[i].busy)
				return;
		}
	}
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		start(node, sum, true);
	for (size_t i = 0; i < 64; i++)
		complete_xfer(input_below(8), false, false);
	drain();
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		node->slots[(node->calls - 1) % COLL_DEPTH].is_checked = false;
}

static void complete_some(void)
{
	for (uint32_t count = input_below(16); count; count--)
		complete_xfer(input_below(8), false, false);
}

static void lose_or_corrupt(void)
{
	bool lost = input_rarely();

	results_are_trusted &= lost;
	complete_xfer(input_below(8), lost, !lost);
}

static void forge(void)
{
	uint8_t bytes[sizeof(struct coll_call_message) + 64] = {};
	struct coll_header header = coll_header(input_below(COLL_STOP + 2), &id, input_below(4));
	unsigned int from = input_below(OUTSIDER + 1), to = input_below(OUTSIDER);

	/* Once every rank has joined, a message from an outsider can do no harm at a switch. */
	results_are_trusted &= from == OUTSIDER && to >= ROOT && joins == MEMBERS;
	forged = true;
	memcpy(bytes, &header, sizeof(header));
	deliver(from, to, bytes, 8UL * input_below(sizeof(bytes) / 8), input_below(2));
}

static void complete_keepalives(struct node *node, enum braid_status status)
{
	struct list due;

	list_init(&due);
	list_for_each(struct coll_xfer, keepalive, &node->keepalives, entry)
		list_move_to_end(&due, &keepalive->entry);
	while (!list_empty(&due)) {
		struct coll_xfer *keepalive = container_of(due.next, struct coll_xfer, entry);

		list_remove(&keepalive->entry);
		keepalive->done(keepalive, status);
	}
}

static void advance_time(void)
{
	now += SEC;
	for (struct node *node = nodes; node < nodes + OUTSIDER; node++)
		complete_keepalives(node,
				    input_rarely() ? BRAID_STATUS_REMOTE_GONE : BRAID_STATUS_OK);
}

static void start_switch(unsigned int node)
{
	nodes[node].core = switch_create(&(struct switch_config){
		&nodes[node].port,
		{ .port = node == LEAF ? ROOT + 1 : 0 },
		memory + (node - ROOT) * SWITCH_MEMORY,
		.seed = now + node,
	});
}

/* Destroys the switch, and loses every transfer that it has in flight. */
static void kill_switch(unsigned int node)
{
	switch_stop(nodes[node].core);
	complete_keepalives(&nodes[node], BRAID_STATUS_UNREACHABLE);
	for (bool found = true; found;) {
		uint32_t index = 0;

		found = false;
		list_for_each(struct in_flight, op, &network, entry) {
			found = op->from == node;
			if (found)
				break;
			index++;
		}
		if (found)
			complete_xfer(index, true, false);
	}
	assert(!switch_counters(nodes[node].core)->groups &&
	       !switch_counters(nodes[node].core)->buffers);
	switch_destroy(nodes[node].core);
	nodes[node].core = NULL;
}

static void restart(void)
{
	unsigned int node = ROOT + input_below(2);

	if (input_below(2)) {
		switch_stop(nodes[node].core);
		complete_some();
	}
	kill_switch(node);
	now += SEC;
	start_switch(node);
	joins = 0;
	results_are_trusted &= !forged;
}

static void check_bounds(void)
{
	assert(switch_counters(nodes[ROOT].core)->steps <= SWITCH_MAX_CHUNKS);
}

static void set_up(void)
{
	static uint8_t sources[MEMBERS][BUFFER_SIZE], results[MEMBERS][BUFFER_SIZE];

	memory = memory ?:
			  mmap(NULL, 2 * SWITCH_MEMORY, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	list_init(&network);
	id = (struct coll_id){};
	now = 0;
	results_are_trusted = true;
	forged = false;
	for (unsigned int i = 0; i < ARRAY_SIZE(nodes); i++) {
		nodes[i] = (struct node){ .port.post = post };
		list_init(&nodes[i].keepalives);
	}
	start_switch(ROOT);
	start_switch(LEAF);
	for (unsigned int rank = 0; rank < MEMBERS; rank++) {
		const struct braid_sockaddr switch_address = { .port = (rank == 1 ? ROOT : LEAF) +
								       1 };

		assert(coll_member_init(&nodes[rank].member, &nodes[rank].port, &switch_address));
		nodes[rank].source = sources[rank];
		nodes[rank].result = results[rank];
		if (!*sources[rank])
			memset(sources[rank], (int)rank + 1, BUFFER_SIZE);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		start_random_call, start_random_call,
		start_random_call, run_checked_sum,
		complete_some,	   complete_some,
		complete_some,	   drain,
		lose_or_corrupt,   forge,
		advance_time,	   join,
		restart,
	};

	input_open(data, size);
	set_up();
	join();
	drain();
	input_play(actions, ARRAY_SIZE(actions), check_bounds);

	/* Whatever happened, no state may remain once the members have left. */
	drain();
	join();
	drain();
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		coll_leave(node->group);
	drain();
	/* A switch learns from a PING that its neighbor has been restarted. */
	complete_keepalives(&nodes[ROOT], BRAID_STATUS_OK);
	complete_keepalives(&nodes[LEAF], BRAID_STATUS_OK);
	drain();
	for (unsigned int i = ROOT; i <= LEAF; i++) {
		assert(!results_are_trusted || !switch_counters(nodes[i].core)->groups);
		kill_switch(i);
	}
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		assert(list_empty(&node->member.groups));
		coll_member_destroy(&node->member);
	}
	return 0;
}

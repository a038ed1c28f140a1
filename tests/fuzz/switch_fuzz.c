// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Three members on a tree of two switches. The input chooses their calls and the order in which
 * transfers end, and may fail, spoil or forge any message.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "collective/member.h"
#include "collective/switch/switch.h"
#include "tests/fuzz/input.h"

#define MEMBERS 3
#define ROOT MEMBERS
#define LEAF (MEMBERS + 1)
#define STRANGER (MEMBERS + 2)
#define TIMEOUT SEC
#define MOST_COUNT 9000
#define BUFFER_SIZE (16UL * MEMBERS * MOST_COUNT)

struct slot {
	struct coll_call call;
	bool busy;
	bool is_checked; /* it is a sum of one word from each, and all were asked the same */
};

static struct node {
	struct coll_port port;
	struct braid_switch *core;
	struct coll_member member;
	struct coll_group *group;
	struct slot slots[COLL_DEPTH];
	uint32_t calls;
	uint8_t *source, *result;
} nodes[STRANGER + 1];

struct flying {
	struct list link;
	struct coll_transfer *transfer;
	unsigned int from;
};

static struct list network;
static struct coll_id id;
static uint64_t now;
static unsigned int joins; /* of the latest group, that ended well */
static bool honest;
static bool forged;

static struct braid_address address_of(unsigned int node)
{
	return coll_switch_address(&nodes[0].port, &(struct braid_host){ .port = node + 1 });
}

static void post(struct coll_port *port, struct coll_transfer *transfer)
{
	struct flying *flying = malloc(sizeof(*flying));

	assert(flying && transfer->length <= COLL_MAX_LONG);
	flying->transfer = transfer;
	flying->from = container_of(port, struct node, port) - nodes;
	list_append(&network, &flying->link);
}

/* The copy has an allocation of its own, so that the sanitizer sees any read beyond it. */
static void deliver(unsigned int from, unsigned int to, const void *bytes, size_t length,
		    bool spoilt)
{
	struct braid_address sender = address_of(from);
	uint8_t *copy = memcpy(malloc(length), bytes, length);

	if (spoilt && length)
		input_spoil(copy, min_u64(length, sizeof(struct coll_call_message)));
	if (to < MEMBERS && from >= MEMBERS)
		coll_member_receive(&nodes[to].member, copy, length);
	else if (nodes[to].core)
		switch_receive(nodes[to].core, &sender, copy, length, now);
	free(copy);
}

/* As a NIC would, it refuses what lies outside a member's buffers. */
static enum braid_status move(const struct coll_transfer *transfer, unsigned int to)
{
	bool reads = transfer->opcode == BRAID_OP_READ;
	uint64_t offset = le64toh(transfer->remote.address);

	if (to >= MEMBERS || !range_fits(offset, transfer->length, BUFFER_SIZE))
		return BRAID_STATUS_REMOTE_ACCESS;
	if (reads)
		memcpy(transfer->bytes, nodes[to].source + offset, transfer->length);
	else
		memcpy(nodes[to].result + offset, transfer->bytes, transfer->length);
	return BRAID_STATUS_OK;
}

static void land(uint32_t place, bool lost, bool spoilt)
{
	struct list *link = network.next;
	struct flying flying;
	enum braid_status status = lost ? BRAID_STATUS_STOPPED_ANSWERING : BRAID_STATUS_OK;
	unsigned int to;

	if (list_empty(&network))
		return;
	while (place-- && link->next != &network)
		link = link->next;
	list_remove(link);
	flying = *container_of(link, struct flying, link);
	free(container_of(link, struct flying, link));
	to = le16toh(flying.transfer->peer.port) - 1;
	if (!lost && flying.transfer->opcode == BRAID_OP_SEND)
		deliver(flying.from, to, flying.transfer->bytes,
			spoilt && input_rarely() ? input_length(flying.transfer->length) :
						   flying.transfer->length,
			spoilt);
	else if (!lost && flying.transfer->opcode != BRAID_OP_PROBE)
		status = move(flying.transfer, to);
	flying.transfer->done(flying.transfer, status);
}

static void drain(void)
{
	for (size_t steps = 0; !list_empty(&network); steps++) {
		assert(steps < 1000000);
		land(0, false, false);
	}
}

static void joined(void *owner, struct coll_failure failure)
{
	assert(failure.outcome < COLL_OUTCOME_COUNT);
	joins += !failure.outcome;
}

static void called(struct coll_call *call, struct coll_failure failure)
{
	struct slot *slot = container_of(call, struct slot, call);

	assert(slot->busy && failure.outcome < COLL_OUTCOME_COUNT);
	slot->busy = false;
	assert(!honest || !slot->is_checked || failure.outcome ||
	       *(uint8_t *)call->result == MEMBERS * (MEMBERS + 1) / 2);
}

static void join(void)
{
	id.words[0]++;
	joins = 0;
	honest &= !forged; /* a stranger may have guessed this id */
	for (uint32_t rank = 0; rank < MEMBERS; rank++) {
		struct node *node = &nodes[rank];
		const struct coll_join request = { id, rank, MEMBERS, .joined = joined };

		if (node->group)
			coll_leave(node->group);
		node->calls = 0;
		assert(!coll_join(&node->member, &request, now, &node->group));
	}
}

static void start(struct node *node, struct coll_shape shape, bool is_checked)
{
	struct slot *slot = &node->slots[node->calls % COLL_DEPTH];
	struct coll_call call = { .shape = shape,
				  .source = node->source,
				  .result = node->result,
				  .not_lent = input_rarely(),
				  .done = called };

	if (coll_may_call(node->group) || !coll_plan_make(&shape, MEMBERS, &call.plan) ||
	    call.plan.count > MOST_COUNT)
		return;
	assert(!slot->busy);
	*slot = (struct slot){ call, true, is_checked };
	node->calls++;
	assert(coll_start(node->group, &slot->call, now));
}

static void call_something(void)
{
	struct coll_shape shape = { input_below(COLL_KINDS), .input = input_below(COLL_TYPES) };

	shape.result = coll_reduces(shape.kind) && input_below(2) ? input_below(COLL_TYPES) :
								    shape.input;
	shape.function = coll_reduces(shape.kind) ? input_below(COLL_FUNCTIONS) : 0;
	shape.root = htole32(coll_has_root(shape.kind) ? input_below(MEMBERS) : 0);
	shape.count = htole64(shape.kind ? input_length(MOST_COUNT) : 0);
	for (struct node *node = nodes; node < nodes + MEMBERS; node++) {
		input_rarely_spoil(&shape, sizeof(shape));
		start(node, shape, false);
	}
}

static void sum_alone(void)
{
	const struct coll_shape sum = { COLL_ALLREDUCE, COLL_SUM, COLL_U8, COLL_U8,
					.count = htole64(1 + input_length(MOST_COUNT - 1)) };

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
		land(input_below(8), false, false);
	drain();
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		node->slots[(node->calls - 1) % COLL_DEPTH].is_checked = false;
}

static void land_some(void)
{
	for (uint32_t count = input_below(16); count; count--)
		land(input_below(8), false, false);
}

static void mistreat(void)
{
	bool lost = input_rarely();

	honest &= lost;
	land(input_below(8), lost, !lost);
}

static void forge(void)
{
	uint8_t bytes[sizeof(struct coll_call_message) + 64] = {};
	struct coll_header header = coll_header(input_below(COLL_DELIVERED + 2), &id,
						input_below(4));
	unsigned int from = input_below(STRANGER + 1), to = input_below(STRANGER);

	/* Once all have joined, a stranger can do no harm at a switch. */
	honest &= from == STRANGER && to >= ROOT && joins == MEMBERS;
	forged = true;
	memcpy(bytes, &header, sizeof(header));
	deliver(from, to, bytes, 8UL * input_below(sizeof(bytes) / 8), input_below(2));
}

static void wait_a_while(void)
{
	now += input_below(8) * TIMEOUT / 4;
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		coll_member_run(&node->member, now);
	switch_run(nodes[ROOT].core, now);
	switch_run(nodes[LEAF].core, now);
}

static void check_bounds(void)
{
	assert(switch_counters(nodes[ROOT].core)->steps <= SWITCH_TREE_STEPS);
}

static void set_up(void)
{
	static uint8_t *memory, sources[MEMBERS][BUFFER_SIZE], results[MEMBERS][BUFFER_SIZE];

	memory = memory ?:
			  mmap(NULL, 2 * SWITCH_MEMORY, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	list_init(&network);
	id = (struct coll_id){};
	now = 0;
	honest = true;
	forged = false;
	for (unsigned int i = 0; i < ARRAY_SIZE(nodes); i++)
		nodes[i] = (struct node){ .port.post = post };
	for (unsigned int i = ROOT; i <= LEAF; i++)
		nodes[i].core =
			switch_create(&(struct switch_config){ &nodes[i].port,
							       { .port = i == LEAF ? ROOT + 1 : 0 },
							       memory + (i - ROOT) * SWITCH_MEMORY,
							       .seed = i });
	for (unsigned int rank = 0; rank < MEMBERS; rank++) {
		const struct braid_host its_switch = { .port = (rank == 1 ? ROOT : LEAF) + 1 };

		assert(coll_member_init(&nodes[rank].member, &nodes[rank].port, &its_switch,
					TIMEOUT));
		nodes[rank].source = sources[rank];
		nodes[rank].result = results[rank];
		if (!*sources[rank])
			memset(sources[rank], (int)rank + 1, BUFFER_SIZE);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		call_something, call_something, call_something, sum_alone, land_some,	 land_some,
		land_some,	drain,		mistreat,	forge,	   wait_a_while, join,
	};

	input_open(data, size);
	set_up();
	join();
	drain();
	input_play(actions, ARRAY_SIZE(actions), check_bounds);

	/* Whatever has happened, nothing is left once the members have gone. */
	drain();
	join();
	drain();
	for (struct node *node = nodes; node < nodes + MEMBERS; node++)
		coll_leave(node->group);
	drain();
	for (unsigned int i = ROOT; i <= LEAF; i++) {
		assert(!honest || !switch_counters(nodes[i].core)->groups);
		switch_stop(nodes[i].core);
	}
	drain();
	for (unsigned int i = 0; i <= LEAF; i++) {
		if (i < MEMBERS) {
			assert(list_empty(&nodes[i].member.groups));
			coll_member_destroy(&nodes[i].member);
			continue;
		}
		assert(!switch_counters(nodes[i].core)->groups &&
		       !switch_counters(nodes[i].core)->buffers);
		switch_destroy(nodes[i].core);
	}
	return 0;
}

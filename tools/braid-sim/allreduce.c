// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A float32 allreduce in the network. The switches of one tree within the fabric each run
 * braid-switch's core, with a transport on every port. Runs end before any probe is due.
 */
#include <stdlib.h>

#include "collective/member.h"
#include "collective/switch/switch.h"
#include "tools/braid-sim/carrier.h"
#include "tools/braid-sim/simulation.h"

#define TIERS 3

struct member {
	struct carrier carrier;
	struct coll_member core;
	struct coll_group *group;
	struct coll_call call;
	struct allreduce *run;
	float pushed[COLL_MAX_PUSH / sizeof(float)];
};

struct node {
	struct carrier carrier;
	struct braid_switch *core;
	void *memory;
};

struct allreduce {
	struct simulation *simulation;
	uint32_t member_count, node_count;
	struct member *members;
	struct node *nodes;
	uint32_t waiting; /* members */
	size_t count;
	float *inputs; /* a member's start at its rank */
	float *sums;
};

static void member_receive(struct carrier *carrier, const struct braid_address *from,
			   const void *message, size_t length)
{
	coll_member_receive(&container_of(carrier, struct member, carrier)->core, message, length);
}

static void node_receive(struct carrier *carrier, const struct braid_address *from,
			 const void *message, size_t length)
{
	switch_receive(container_of(carrier, struct node, carrier)->core, from, message, length, 0);
}

/* Joins two carriers by the link whose directions are these ports. Returns the upper's address. */
static struct braid_host wire(struct simulation *simulation, struct carrier *lower, uint32_t up,
			      struct carrier *upper, uint32_t down)
{
	struct host *below = simulation_add_host(simulation, up, &carrier_callbacks, lower);
	struct host *above = simulation_add_host(simulation, down, &carrier_callbacks, upper);

	fabric_join(&below->station, &above->station);
	return above->network.local;
}

static void start_node(struct node *node, struct braid_host parent)
{
	node->memory = allocate(1, SWITCH_MEMORY);
	node->core = must_have(switch_create(&(struct switch_config){
		.port = &node->carrier.port, .parent = parent, .memory = node->memory }));
}

static struct node *add_node(struct allreduce *run)
{
	struct node *node = &run->nodes[run->node_count++];

	carrier_init(&node->carrier, &run->simulation->fabric);
	node->carrier.receive = node_receive;
	return node;
}

static void add_member(struct allreduce *run, uint32_t slot, struct node *edge)
{
	struct simulation *simulation = run->simulation;
	const struct tree *tree = &simulation->fabric.tree;
	struct member *member = &run->members[slot];
	struct braid_host its_switch;

	carrier_init(&member->carrier, &simulation->fabric);
	member->carrier.receive = member_receive;
	member->run = run;
	its_switch = wire(simulation, &member->carrier, tree_port(tree, HOST_TO_EDGE, slot),
			  &edge->carrier, tree_port(tree, EDGE_TO_HOST, slot));
	if (!coll_member_init(&member->core, &member->carrier.port, &its_switch, WRITE_TIMEOUT))
		must_have(NULL);
}

/* Members fill the first slots. Each switch takes its first uplink, as far up as is needed. */
static void build_tree(struct allreduce *run)
{
	struct simulation *simulation = run->simulation;
	const struct tree *tree = &simulation->fabric.tree;
	const uint32_t spans[TIERS] = { tree->edge_slots, tree->pod_slots, tree->slots };
	struct node *nodes[TIERS + 1] = {};

	for (uint32_t slot = 0; slot < run->member_count; slot++) {
		for (int tier = TIERS - 1; tier >= 0; tier--) {
			struct braid_host parent = {};

			if (slot % spans[tier] || (tier && run->member_count <= spans[tier - 1]))
				continue;
			nodes[tier] = add_node(run);
			if (nodes[tier + 1])
				parent = wire(simulation, &nodes[tier]->carrier,
					      tree_port(tree, EDGE_TO_AGGREGATION + tier, slot),
					      &nodes[tier + 1]->carrier,
					      tree_port(tree, AGGREGATION_TO_EDGE - tier, slot));
			start_node(nodes[tier], parent);
		}
		add_member(run, slot, nodes[0]);
	}
}

/* Small whole numbers, whose sums are exact in any order. */
static void make_data(struct allreduce *run)
{
	float sum = 0;

	run->inputs = allocate(run->count + run->member_count, sizeof(float));
	run->sums = allocate(run->count, sizeof(float));
	for (size_t i = 0; i < run->count + run->member_count; i++) {
		run->inputs[i] = (float)(mix64(i) % 1000);
		if (i >= run->member_count) {
			run->sums[i - run->member_count] = sum;
			sum -= run->inputs[i - run->member_count];
		}
		sum += run->inputs[i];
	}
}

static void member_waited(struct member *member, struct coll_failure failure)
{
	member->run->waiting--;
	if (failure.outcome)
		world_fail(&member->run->simulation->world, "the allreduce failed, with outcome %u",
			   failure.outcome);
}

static void joined(void *owner, struct coll_failure failure)
{
	member_waited(owner, failure);
}

static void called(struct coll_call *call, struct coll_failure failure)
{
	struct member *member = container_of(call, struct member, call);
	size_t size = member->run->count * sizeof(float);

	member_waited(member, failure);
	if (call->plan.pushed ? memcmp(member->pushed, member->run->sums, size) != 0 :
				member->carrier.written != size)
		world_fail(&member->run->simulation->world, "a member's result is wrong");
}

static void join(struct member *member, uint32_t rank)
{
	const struct coll_join join = { .rank = rank,
					.members = member->run->member_count,
					.joined = joined,
					.owner = member };

	if (coll_join(&member->core, &join, 0, &member->group))
		must_have(NULL);
}

static void call(struct member *member, uint32_t rank)
{
	const struct allreduce *run = member->run;

	member->call = (struct coll_call){
		.shape = { COLL_ALLREDUCE, COLL_SUM, COLL_F32, COLL_F32,
			   .count = htole64(run->count) },
		.source = run->inputs + rank,
		.result = member->pushed,
		.source_window.address = htole64((uintptr_t)(run->inputs + rank)),
		.result_window.address = htole64((uintptr_t)run->sums),
		.done = called,
	};
	if (!coll_plan_make(&member->call.shape, run->member_count, &member->call.plan) ||
	    !coll_start(member->group, &member->call, 0))
		must_have(NULL);
}

/* Returns how long it took until the last member had its answer. */
static uint64_t all_do(struct allreduce *run, void (*deed)(struct member *member, uint32_t rank))
{
	struct world *world = &run->simulation->world;
	uint64_t start = world->now;

	run->waiting = run->member_count;
	for (uint32_t rank = 0; rank < run->member_count; rank++)
		deed(&run->members[rank], rank);
	while (run->waiting && !world->failed) {
		if (!world_step(world))
			world_fail(world, "the allreduce never finishes");
	}
	return world->now - start;
}

static void tear_down(struct allreduce *run)
{
	for (struct member *member = run->members; member < run->members + run->member_count;
	     member++) {
		coll_leave(member->group);
		carrier_cancel(&member->carrier);
		coll_member_destroy(&member->core);
	}
	for (struct node *node = run->nodes; node < run->nodes + run->node_count; node++) {
		switch_stop(node->core);
		carrier_cancel(&node->carrier);
		switch_destroy(node->core);
		free(node->memory);
	}
	free(run->sums);
	free(run->inputs);
	free(run->nodes);
	free(run->members);
}

bool run_allreduce(struct simulation *simulation, struct report *report, FILE *svg)
{
	const struct options *options = simulation->options;
	struct allreduce run = {
		.simulation = simulation,
		.member_count = options->hosts,
		.members = allocate(options->hosts, sizeof(struct member)),
		.nodes = allocate(options->hosts, sizeof(struct node)),
		.count = options->size / sizeof(float),
	};
	uint64_t time = 0, wire_time = traffic_wire_bytes(options->size) * BYTE_TIME;

	fabric_init(&simulation->fabric, &simulation->world, &options->tree, &options->fabric);
	build_tree(&run);
	make_data(&run);
	all_do(&run, join);
	if (!simulation->world.failed)
		time = all_do(&run, call);
	if (!simulation->world.failed) {
		simulation_report_setting(simulation, report);
		report_count(report, "size_bytes", options->size);
		report_count(report, "switches", run.node_count);
		report_time(report, "slowest_us", time);
		report_time(report, "ideal_us", wire_time);
		report_ratio(report, "ratio", time, wire_time);
		simulation_report_counters(simulation, report);
	}
	tear_down(&run);
	return !simulation->world.failed;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The allreduce scenario: an in-network sum of float32 values. The fabric's switches along one
 * spanning tree each run the real switch code (collective/switch/), with a transport on every port.
 * A run ends before any keep-alive is due.
 */
#include <stdlib.h>

#include "collective/member.h"
#include "collective/switch/switch.h"
#include "tools/braid-sim/sim_port.h"
#include "tools/braid-sim/simulation.h"

/* The edge, aggregation and core tiers of the fat tree. */
#define TIERS 3

struct member {
	struct sim_port sim_port;
	struct coll_member core;
	struct coll_group *group;
	struct coll_call call;
	struct allreduce *run;
	float eager_result[COLL_MAX_EAGER / sizeof(float)];
};

/* A fabric switch that takes part in the reduction. */
struct node {
	struct sim_port sim_port;
	struct braid_switch *core;
	void *memory;
};

struct allreduce {
	struct simulation *simulation;
	uint32_t member_count, node_count;
	struct member *members;
	struct node *nodes;
	uint32_t waiting; /* members whose join or call has not completed */
	size_t count;
	float *inputs; /* shared by all members: rank r's operand starts at inputs[r] */
	float *sums; /* the expected result */
};

static void member_receive(struct sim_port *sim_port, const struct braid_address *from,
			   const void *message, size_t length)
{
	coll_member_receive(&container_of(sim_port, struct member, sim_port)->core, from, message,
			    length);
}

static void node_receive(struct sim_port *sim_port, const struct braid_address *from,
			 const void *message, size_t length)
{
	switch_receive(container_of(sim_port, struct node, sim_port)->core, from, message, length);
}

/*
 * Connects a child to its parent over the fabric ports up and down. Returns the parent's address.
 */
static struct braid_sockaddr connect_ports(struct simulation *simulation, struct sim_port *lower,
					   uint32_t up, struct sim_port *upper, uint32_t down)
{
	struct host *below = simulation_add_host(simulation, up, &sim_port_callbacks, lower);
	struct host *above = simulation_add_host(simulation, down, &sim_port_callbacks, upper);

	fabric_join(&below->end_node, &above->end_node);
	return above->network.local;
}

static void start_node(struct node *node, struct braid_sockaddr parent)
{
	node->memory = allocate(1, SWITCH_MEMORY);
	node->core = must_have(switch_create(&(struct switch_config){
		.port = &node->sim_port.port, .parent = parent, .memory = node->memory }));
}

static struct node *add_node(struct allreduce *run)
{
	struct node *node = &run->nodes[run->node_count++];

	sim_port_init(&node->sim_port, &run->simulation->fabric);
	node->sim_port.receive = node_receive;
	return node;
}

static void add_member(struct allreduce *run, uint32_t slot, struct node *edge)
{
	struct simulation *simulation = run->simulation;
	const struct tree *tree = &simulation->fabric.tree;
	struct member *member = &run->members[slot];
	struct braid_sockaddr switch_address;

	sim_port_init(&member->sim_port, &simulation->fabric);
	member->sim_port.receive = member_receive;
	member->run = run;
	switch_address = connect_ports(simulation, &member->sim_port,
				       tree_port(tree, HOST_TO_EDGE, slot), &edge->sim_port,
				       tree_port(tree, EDGE_TO_HOST, slot));
	if (!coll_member_init(&member->core, &member->sim_port.port, &switch_address))
		must_have(NULL);
}

/*
 * Members occupy the first host slots. Each switch uses its first uplink, and the tree is only as
 * tall as it must be to cover them.
 */
static void build_tree(struct allreduce *run)
{
	struct simulation *simulation = run->simulation;
	const struct tree *tree = &simulation->fabric.tree;
	const uint32_t spans[TIERS] = { tree->edge_slots, tree->pod_slots, tree->slots };
	struct node *nodes[TIERS + 1] = {};

	for (uint32_t slot = 0; slot < run->member_count; slot++) {
		for (int tier = TIERS - 1; tier >= 0; tier--) {
			struct braid_sockaddr parent = {};

			if (slot % spans[tier] || (tier && run->member_count <= spans[tier - 1]))
				continue;
			nodes[tier] = add_node(run);
			if (nodes[tier + 1])
				parent = connect_ports(
					simulation, &nodes[tier]->sim_port,
					tree_port(tree, EDGE_TO_AGGREGATION + tier, slot),
					&nodes[tier + 1]->sim_port,
					tree_port(tree, AGGREGATION_TO_EDGE - tier, slot));
			start_node(nodes[tier], parent);
		}
		add_member(run, slot, nodes[0]);
	}
}

/* The inputs are small integers, so their sums are exact in any order. */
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

static void member_done(struct member *member, struct coll_failure failure)
{
	member->run->waiting--;
	if (failure.status)
		event_loop_fail(&member->run->simulation->loop,
				"the allreduce failed, with status %u", failure.status);
}

static void joined(void *owner, struct coll_failure failure)
{
	member_done(owner, failure);
}

static void call_done(struct coll_call *call, struct coll_failure failure)
{
	struct member *member = container_of(call, struct member, call);
	size_t size = member->run->count * sizeof(float);

	member_done(member, failure);
	/* The simulated NIC checks each RDMA write against the sums, and counts its bytes. */
	if (call->plan.is_eager ? memcmp(member->eager_result, member->run->sums, size) != 0 :
				  member->sim_port.written != size)
		event_loop_fail(&member->run->simulation->loop, "a member's result is wrong");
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
		.desc = { COLL_ALLREDUCE, BRAID_REDUCE_SUM, BRAID_FLOAT, BRAID_FLOAT,
			  .count = htole64(run->count) },
		.source = run->inputs + rank,
		.result = member->eager_result,
		.source_window.address = htole64((uintptr_t)(run->inputs + rank)),
		.result_window.address = htole64((uintptr_t)run->sums),
		.done = call_done,
	};
	if (!coll_plan_make(&member->call.desc, run->member_count, &member->call.plan))
		must_have(NULL);
	coll_start(member->group, &member->call, 0);
}

/* Starts a join or a call at every member. Returns the time until the last one has completed. */
static uint64_t run_on_all(struct allreduce *run,
			   void (*start_op)(struct member *member, uint32_t rank))
{
	struct event_loop *loop = &run->simulation->loop;
	uint64_t start = loop->now;

	run->waiting = run->member_count;
	for (uint32_t rank = 0; rank < run->member_count; rank++)
		start_op(&run->members[rank], rank);
	while (run->waiting && !loop->failed) {
		if (!event_loop_step(loop))
			event_loop_fail(loop, "the allreduce never finishes");
	}
	return loop->now - start;
}

static void tear_down(struct allreduce *run)
{
	for (struct member *member = run->members; member < run->members + run->member_count;
	     member++) {
		coll_leave(member->group);
		sim_port_cancel(&member->sim_port);
		coll_member_destroy(&member->core);
	}
	for (struct node *node = run->nodes; node < run->nodes + run->node_count; node++) {
		switch_stop(node->core);
		sim_port_cancel(&node->sim_port);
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
	uint64_t time = 0,
		 wire_time = traffic_wire_bytes(options->size) * options->fabric.byte_time;

	fabric_init(&simulation->fabric, &simulation->loop, &options->tree, &options->fabric);
	build_tree(&run);
	make_data(&run);
	run_on_all(&run, join);
	if (!simulation->loop.failed)
		time = run_on_all(&run, call);
	if (!simulation->loop.failed) {
		simulation_report_setting(simulation, report);
		report_count(report, "size_bytes", options->size);
		report_count(report, "switches", run.node_count);
		report_time(report, "slowest_us", time);
		report_time(report, "ideal_us", wire_time);
		report_ratio(report, "ratio", time, wire_time);
		simulation_report_counters(simulation, report);
	}
	tear_down(&run);
	return !simulation->loop.failed;
}

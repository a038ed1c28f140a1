// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/ideal.h"

#include <stdlib.h>

/*
 * A cut of the fat tree: the links by which traffic leaves, or enters, each host, edge switch or
 * pod.
 */
struct cut {
	enum stage stage;
	uint32_t slots; /* how many host slots lie behind the cut */
	uint32_t links;
};

/* Returns how long the bytes take if they are spread over the links in proportion to link speed. */
static uint64_t crossing_time(const struct fabric *fabric, const struct cut *cut, uint32_t group,
			      uint64_t bytes)
{
	uint64_t slowest = SLOW_LINK_FACTOR * (uint64_t)fabric->config.byte_time, capacity = 0;

	for (uint32_t i = 0; i < cut->links; i++)
		capacity += slowest /
			    fabric_port(fabric, cut->stage, group * cut->slots + i)->byte_time;
	return capacity ? multiply_divide(bytes, slowest, capacity) : 0;
}

static uint64_t longest_crossing(const struct fabric *fabric, const struct cut *cut,
				 const struct stream *streams, size_t count)
{
	uint32_t groups = fabric->tree.slots / cut->slots;
	uint64_t *bytes = allocate(groups, sizeof(*bytes)), longest = 0;

	for (size_t i = 0; i < count; i++) {
		uint32_t from = streams[i].from->end_node.slot / cut->slots;
		uint32_t to = streams[i].to->end_node.slot / cut->slots;

		if (from != to)
			bytes[cut->stage <= AGGREGATION_TO_CORE ? from : to] +=
				streams[i].wire_bytes;
	}
	for (uint32_t group = 0; group < groups; group++)
		longest = max_u64(longest, crossing_time(fabric, cut, group, bytes[group]));
	free(bytes);
	return longest;
}

uint64_t ideal_time(const struct fabric *fabric, const struct stream *streams, size_t count)
{
	const struct tree *tree = &fabric->tree;
	const struct cut cuts[] = {
		{ HOST_TO_EDGE, 1, 1 },
		{ EDGE_TO_AGGREGATION, tree->edge_slots, tree->uplinks },
		{ AGGREGATION_TO_CORE, tree->pod_slots, tree_core_links(tree) },
		{ CORE_TO_AGGREGATION, tree->pod_slots, tree_core_links(tree) },
		{ AGGREGATION_TO_EDGE, tree->edge_slots, tree->uplinks },
		{ EDGE_TO_HOST, 1, 1 },
	};
	uint64_t longest = 0;

	for (size_t i = 0; i < ARRAY_SIZE(cuts); i++)
		longest = max_u64(longest, longest_crossing(fabric, &cuts[i], streams, count));
	return multiply_divide(longest, CERTAIN, CERTAIN - fabric->config.loss) +
	       fabric_round_trip(&fabric->config);
}

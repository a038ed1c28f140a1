// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/tree.h"

/* A smaller tree has too few paths to spray over. */
#define SMALLEST_K 8

struct tree tree_for(uint32_t hosts, uint32_t oversubscription)
{
	uint32_t half = SMALLEST_K / 2;

	while (2 * half * half * half < hosts || half % oversubscription)
		half++;
	return (struct tree){
		.k = 2 * half,
		.edge_slots = half,
		.pod_slots = half * half,
		.slots = 2 * half * half * half,
		.uplinks = half / oversubscription,
	};
}

unsigned int tree_hops(const struct tree *tree, uint32_t source, uint32_t destination)
{
	if (source / tree->edge_slots == destination / tree->edge_slots)
		return 2;
	return source / tree->pod_slots == destination / tree->pod_slots ? 4 : STAGES;
}

/*
 * The ECMP hash includes the switch's first uplink as its identity. If all switches hashed alike,
 * the tiers would make correlated choices (hash polarization).
 */
static uint32_t choose_uplink(const struct tree *tree, uint32_t first, uint32_t count,
			      uint32_t source, uint32_t destination, unsigned int path)
{
	uint64_t hash = mix64(tree->salt ^ ((uint64_t)source << 32 | destination));

	return first + (uint32_t)mix64(hash ^ ((uint64_t)first << 32 | path)) % count;
}

uint32_t tree_next_port(const struct tree *tree, uint32_t port, uint32_t source,
			uint32_t destination, unsigned int path)
{
	uint32_t half = tree->edge_slots, number = port % tree->slots;
	uint32_t last_edge = destination - destination % half, first;

	switch (tree_stage(tree, port)) {
	case HOST_TO_EDGE:
		if (number - number % half == last_edge)
			return tree_port(tree, EDGE_TO_HOST, destination);
		first = tree_port(tree, EDGE_TO_AGGREGATION, number - number % half);
		return choose_uplink(tree, first, tree->uplinks, source, destination, path);
	case EDGE_TO_AGGREGATION:
		if (number / tree->pod_slots == destination / tree->pod_slots)
			return tree_port(tree, AGGREGATION_TO_EDGE, last_edge + number % half);
		first = tree_port(tree, AGGREGATION_TO_CORE,
				  number - number % tree->pod_slots + number % half * half);
		return choose_uplink(tree, first, half, source, destination, path);
	case AGGREGATION_TO_CORE:
		return tree_port(tree, CORE_TO_AGGREGATION,
				 destination - destination % tree->pod_slots +
					 number % tree->pod_slots);
	case CORE_TO_AGGREGATION:
		return tree_port(tree, AGGREGATION_TO_EDGE, last_edge + number / half % half);
	default:
		return tree_port(tree, EDGE_TO_HOST, destination);
	}
}

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The shape of a three-tier fat tree, and its routes. A slot is a place for a
 * host. A port is one direction of a link, and a route crosses the stages below
 * in order, skipping the middle ones if its ends share a pod or an edge switch.
 */
#ifndef BRAID_SIM_TREE_H
#define BRAID_SIM_TREE_H

#include "lib/base.h"

/* Each stage has a port for every slot. The comments say what numbers them. */
enum stage {
	HOST_TO_EDGE, /* pod, edge switch, host */
	EDGE_TO_AGGREGATION, /* pod, edge switch, aggregation switch */
	AGGREGATION_TO_CORE, /* pod, aggregation switch, its core switch */
	CORE_TO_AGGREGATION, /* the same */
	AGGREGATION_TO_EDGE, /* pod, edge switch, aggregation switch */
	EDGE_TO_HOST, /* pod, edge switch, host */
	STAGES
};

struct tree {
	uint32_t k; /* ports of a switch, and pods */
	uint32_t edge_slots; /* k / 2 */
	uint32_t pod_slots;
	uint32_t slots;
	uint32_t uplinks; /* of an edge switch: one for each aggregation switch of its pod */
	uint64_t salt;
};

/* The smallest that holds the hosts, and whose edge switches can be so oversubscribed. */
struct tree tree_for(uint32_t hosts, uint32_t oversubscription);

static inline uint32_t tree_port(const struct tree *tree, enum stage stage, uint32_t number)
{
	return stage * tree->slots + number;
}

static inline enum stage tree_stage(const struct tree *tree, uint32_t port)
{
	return port / tree->slots;
}

/* Between a pod and the core. */
static inline uint32_t tree_core_links(const struct tree *tree)
{
	return tree->uplinks * tree->edge_slots;
}

/* The links between two slots: 2, 4 or 6. */
unsigned int tree_hops(const struct tree *tree, uint32_t source, uint32_t destination);
/* The port that a packet takes after this one, which must lead to a switch. */
uint32_t tree_next_port(const struct tree *tree, uint32_t port, uint32_t source,
			uint32_t destination, unsigned int path);

#endif

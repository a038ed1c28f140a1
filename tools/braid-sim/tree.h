/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The topology and the ECMP routes of a three-tier fat tree. A slot is a position that a host may
 * occupy. A port is one direction of a link. A route crosses the stages below in order, and skips
 * the middle ones if its two ends share a pod or an edge switch.
 */
#ifndef BRAID_SIM_TREE_H
#define BRAID_SIM_TREE_H

#include "util/base.h"

/*
 * Each stage has as many ports as the tree has slots. Each comment lists the digits of a port's
 * number within its stage, most significant first.
 */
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
	uint32_t k; /* the switch radix, which is also the number of pods */
	uint32_t edge_slots; /* k / 2 */
	uint32_t pod_slots;
	uint32_t slots;
	uint32_t uplinks; /* of an edge switch: one to each aggregation switch of its pod */
	uint64_t salt;
};

/*
 * Returns the smallest tree that holds the hosts and whose edge switches can have this
 * oversubscription.
 */
struct tree tree_for(uint32_t hosts, uint32_t oversubscription);

static inline uint32_t tree_port(const struct tree *tree, enum stage stage, uint32_t number)
{
	return stage * tree->slots + number;
}

static inline enum stage tree_stage(const struct tree *tree, uint32_t port)
{
	return port / tree->slots;
}

/* Returns the number of links between one pod and the core. */
static inline uint32_t tree_core_links(const struct tree *tree)
{
	return tree->uplinks * tree->edge_slots;
}

/* Returns the number of links between two slots: 2, 4 or 6. */
unsigned int tree_hops(const struct tree *tree, uint32_t source, uint32_t destination);
/* Returns the port that a packet takes after this one, which must lead to a switch. */
uint32_t tree_next_port(const struct tree *tree, uint32_t port, uint32_t source,
			uint32_t destination, unsigned int path);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What a call means: which bytes go from whom to whom, and in which steps. Every member
 * and switch works out the same plan from the call's shape and the group's size.
 */
#ifndef BRAID_COLLECTIVE_PLAN_H
#define BRAID_COLLECTIVE_PLAN_H

#include "collective/wire.h"

/* The values of these three are on the wire. */
enum coll_kind {
	COLL_BARRIER,
	COLL_BROADCAST,
	COLL_ALLTOALL,
	COLL_ALLREDUCE,
	COLL_ALLGATHER,
	COLL_REDUCE_SCATTER,
	COLL_REDUCE,
	COLL_SCATTER,
	COLL_GATHER,
	COLL_KINDS
};

enum coll_function {
	COLL_MIN,
	COLL_MAX,
	COLL_SUM,
	COLL_PRODUCT,
	COLL_LOGICAL_OR, /* from here to COLL_XOR, only for integers */
	COLL_LOGICAL_AND,
	COLL_OR,
	COLL_AND,
	COLL_LOGICAL_XOR,
	COLL_XOR,
	COLL_AVERAGE,
	COLL_MIN_WITH_RANK,
	COLL_MAX_WITH_RANK,
	COLL_FUNCTIONS
};

enum coll_type {
	COLL_I8,
	COLL_U8,
	COLL_I16,
	COLL_U16,
	COLL_I32,
	COLL_U32,
	COLL_I64,
	COLL_U64,
	COLL_F32,
	COLL_F64,
	COLL_F16,
	COLL_BF16,
	COLL_E4M3,
	COLL_E5M2,
	COLL_TYPES
};

/* Operands become the wide type, are combined in it, and become the result's type once. */
struct coll_reduction {
	uint8_t function;
	uint8_t input, wide, result;
	/* Of one element. With a rank, it is a pair, laid out as C would. */
	uint8_t input_size, wide_size, result_size;
};

struct coll_plan {
	uint8_t kind;
	bool reduces;
	uint32_t members;
	uint32_t root;
	uint64_t count; /* of elements in a block */
	uint64_t blocks;
	uint8_t input_size, result_size;

	/*
	 * A pushed call is an allreduce of all its blocks, in a row. Where it only moves
	 * them, each member has zeroes for those of others, and the function is OR.
	 */
	bool pushed;
	uint32_t pushed_count;
	struct coll_reduction reduction; /* unless it is a pull that only moves */

	uint64_t chunk; /* elements in a step of a pull */
	uint64_t steps;
};

#define COLL_EVERYONE UINT32_MAX

/* A block, or a step's part of one. What comes from everyone is reduced. */
struct coll_leg {
	uint32_t from, to;
	uint64_t source_offset, result_offset; /* in bytes */
	uint64_t count;
};

static inline bool coll_is_float(enum coll_type type)
{
	return type >= COLL_F32;
}

static inline bool coll_is_ranked(enum coll_function function)
{
	return function >= COLL_MIN_WITH_RANK;
}

static inline bool coll_reduces(enum coll_kind kind)
{
	return kind == COLL_ALLREDUCE || kind == COLL_REDUCE || kind == COLL_REDUCE_SCATTER;
}

static inline bool coll_has_root(enum coll_kind kind)
{
	return kind == COLL_BROADCAST || kind >= COLL_REDUCE;
}

static inline bool coll_includes(uint32_t whom, uint32_t rank)
{
	return whom == COLL_EVERYONE || whom == rank;
}

size_t coll_type_size(enum coll_type type);

/* Both return false for what is not valid. */
bool coll_reduction_make(uint8_t function, uint8_t input, uint8_t result,
			 struct coll_reduction *reduction);
bool coll_plan_make(const struct coll_shape *shape, uint32_t members, struct coll_plan *plan);

/* The most elements that a block may have. No buffer is then larger than a region can be. */
uint64_t coll_max_count(const struct coll_plan *plan);
/* The bytes that this member gives, and gets. */
uint64_t coll_source_size(const struct coll_plan *plan, uint32_t rank);
uint64_t coll_result_size(const struct coll_plan *plan, uint32_t rank);

struct coll_leg coll_plan_block(const struct coll_plan *plan, uint64_t block);
struct coll_leg coll_plan_step(const struct coll_plan *plan, uint64_t step);

/* A broadcast's root has its result already, and may not be able to write there. */
static inline bool coll_receives(const struct coll_plan *plan, const struct coll_leg *leg,
				 uint32_t rank)
{
	return coll_includes(leg->to, rank) &&
	       !(plan->kind == COLL_BROADCAST && rank == plan->root);
}

#endif

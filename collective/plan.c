// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "collective/plan.h"

#include "uapi/braid_admin.h"

size_t coll_type_size(enum coll_type type)
{
	static const uint8_t sizes[COLL_TYPES] = { 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 2, 2, 1, 1 };

	return sizes[type];
}

static enum coll_type wide_type(enum coll_type input, enum coll_type result)
{
	if (!coll_is_float(input))
		return input % 2 == COLL_I64 % 2 ? COLL_I64 : COLL_U64;
	return input == COLL_F64 || result == COLL_F64 ? COLL_F64 : COLL_F32;
}

static uint8_t element_size(enum coll_type type, enum coll_function function)
{
	size_t size = coll_type_size(type);

	return coll_is_ranked(function) ? 2 * max_u64(size, sizeof(uint32_t)) : size;
}

bool coll_reduction_make(uint8_t function, uint8_t input, uint8_t result,
			 struct coll_reduction *reduction)
{
	if (function >= COLL_FUNCTIONS || input >= COLL_TYPES || result >= COLL_TYPES ||
	    coll_is_float(input) != coll_is_float(result) ||
	    (coll_is_float(input) && function >= COLL_LOGICAL_OR && function <= COLL_XOR))
		return false;
	*reduction = (struct coll_reduction){
		.function = function,
		.input = input,
		.wide = wide_type(input, result),
		.result = result,
		.input_size = coll_type_size(input),
		.wide_size = element_size(wide_type(input, result), function),
		.result_size = element_size(result, function),
	};
	return true;
}

static bool gives_many(enum coll_kind kind)
{
	return kind == COLL_ALLTOALL || kind == COLL_REDUCE_SCATTER || kind == COLL_SCATTER;
}

static bool gets_many(enum coll_kind kind)
{
	return kind == COLL_ALLTOALL || kind == COLL_ALLGATHER || kind == COLL_GATHER;
}

static uint64_t blocks_given(const struct coll_plan *plan)
{
	return gives_many(plan->kind) ? plan->members : 1;
}

static uint64_t blocks_got(const struct coll_plan *plan)
{
	return gets_many(plan->kind) ? plan->members : 1;
}

uint64_t coll_max_count(const struct coll_plan *plan)
{
	return BRAID_MAX_REGION_SIZE /
	       max_u64(blocks_given(plan) * plan->input_size, blocks_got(plan) * plan->result_size);
}

static bool choose_types(const struct coll_shape *shape, struct coll_plan *plan)
{
	if (plan->reduces) {
		if (!coll_reduction_make(shape->function, shape->input, shape->result,
					 &plan->reduction))
			return false;
		plan->input_size = plan->reduction.input_size;
		plan->result_size = plan->reduction.result_size;
		return true;
	}
	if (shape->function || shape->input >= COLL_TYPES || shape->result != shape->input)
		return false;
	plan->input_size = coll_type_size(shape->input);
	plan->result_size = plan->input_size;
	return coll_reduction_make(COLL_OR, COLL_U64, COLL_U64, &plan->reduction);
}

static void choose_steps(struct coll_plan *plan)
{
	uint64_t widest = plan->reduces ? plan->reduction.wide_size : plan->input_size;
	uint64_t elements, bytes;

	plan->blocks = plan->count ? blocks_given(plan) * blocks_got(plan) : 0;
	elements = plan->blocks * plan->count;
	bytes = elements * widest;
	plan->pushed = bytes <= COLL_MAX_PUSH;
	plan->chunk = COLL_CHUNK / widest;
	if (plan->pushed)
		plan->pushed_count = plan->reduces ? elements : divide_up(bytes, sizeof(uint64_t));
	else
		plan->steps = plan->blocks * divide_up(plan->count, plan->chunk);
}

bool coll_plan_make(const struct coll_shape *shape, uint32_t members, struct coll_plan *plan)
{
	*plan = (struct coll_plan){
		.kind = shape->kind,
		.reduces = coll_reduces(shape->kind),
		.members = members,
		.root = le32toh(shape->root),
		.count = le64toh(shape->count),
	};
	if (plan->kind >= COLL_KINDS || plan->root >= (coll_has_root(plan->kind) ? members : 1) ||
	    !choose_types(shape, plan) ||
	    plan->count > (plan->kind == COLL_BARRIER ? 0 : coll_max_count(plan)))
		return false;
	choose_steps(plan);
	return true;
}

uint64_t coll_source_size(const struct coll_plan *plan, uint32_t rank)
{
	if ((plan->kind == COLL_BROADCAST || plan->kind == COLL_SCATTER) && rank != plan->root)
		return 0;
	return blocks_given(plan) * plan->count * plan->input_size;
}

uint64_t coll_result_size(const struct coll_plan *plan, uint32_t rank)
{
	if (plan->kind == COLL_BROADCAST ?
		    rank == plan->root :
		    (plan->kind == COLL_REDUCE || plan->kind == COLL_GATHER) && rank != plan->root)
		return 0;
	return blocks_got(plan) * plan->count * plan->result_size;
}

struct coll_leg coll_plan_block(const struct coll_plan *plan, uint64_t block)
{
	struct coll_leg leg = { COLL_EVERYONE, COLL_EVERYONE, .count = plan->count };

	if (plan->kind == COLL_BROADCAST || plan->kind == COLL_SCATTER)
		leg.from = plan->root;
	if (plan->kind == COLL_REDUCE || plan->kind == COLL_GATHER)
		leg.to = plan->root;
	if (gets_many(plan->kind)) {
		leg.from = block % plan->members;
		leg.result_offset = leg.from * plan->count * plan->result_size;
	}
	/* In an alltoall, neighbouring blocks differ in both sender and receiver. */
	if (gives_many(plan->kind)) {
		leg.to = (block + block / plan->members) % plan->members;
		leg.source_offset = leg.to * plan->count * plan->input_size;
	}
	return leg;
}

/* Steps take the blocks in turn, which keeps many members busy at once. */
struct coll_leg coll_plan_step(const struct coll_plan *plan, uint64_t step)
{
	struct coll_leg leg = coll_plan_block(plan, step % plan->blocks);
	uint64_t first = step / plan->blocks * plan->chunk;

	leg.source_offset += first * plan->input_size;
	leg.result_offset += first * plan->result_size;
	leg.count = min_u64(plan->chunk, plan->count - first);
	return leg;
}

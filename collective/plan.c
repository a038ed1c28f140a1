// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "collective/plan.h"

#include "uapi/braid_admin.h"

static enum braid_datatype accum_type(enum braid_datatype input, enum braid_datatype result)
{
	if (!braid_datatype_is_float(input))
		return braid_datatype_is_signed(input) ? BRAID_INT64 : BRAID_UINT64;
	return input == BRAID_DOUBLE || result == BRAID_DOUBLE ? BRAID_DOUBLE : BRAID_FLOAT;
}

static uint8_t element_size(enum braid_datatype type, uint8_t op)
{
	size_t size = braid_datatype_size(type);

	return coll_is_ranked(op) ? 2 * max_u64(size, sizeof(uint32_t)) : size;
}

bool coll_reduction_make(uint8_t op, uint8_t input, uint8_t result,
			 struct coll_reduction *reduction)
{
	bool saturates = op & COLL_SATURATE;

	op &= ~COLL_SATURATE;
	if (saturates && result != BRAID_FLOAT8_E4M3 && result != BRAID_FLOAT8_E5M2)
		return false;
	if (op >= COLL_OPS || input >= BRAID_DATATYPE_COUNT || result >= BRAID_DATATYPE_COUNT ||
	    braid_datatype_is_float(input) != braid_datatype_is_float(result) ||
	    (braid_datatype_is_float(input) &&
	     (braid_reduce_is_logical(op) || braid_reduce_is_bitwise(op))))
		return false;
	*reduction = (struct coll_reduction){
		.op = op,
		.saturates = saturates,
		.input = input,
		.accum = accum_type(input, result),
		.result = result,
		.input_size = braid_datatype_size(input),
		.accum_size = element_size(accum_type(input, result), op),
		.result_size = element_size(result, op),
	};
	return true;
}

static bool sends_block_per_rank(enum coll_kind kind)
{
	return kind == COLL_ALLTOALL || kind == COLL_REDUCE_SCATTER || kind == COLL_SCATTER;
}

static bool receives_block_per_rank(enum coll_kind kind)
{
	return kind == COLL_ALLTOALL || kind == COLL_ALLGATHER || kind == COLL_GATHER;
}

static uint64_t source_blocks(const struct coll_plan *plan)
{
	return sends_block_per_rank(plan->kind) ? plan->members : 1;
}

static uint64_t result_blocks(const struct coll_plan *plan)
{
	return receives_block_per_rank(plan->kind) ? plan->members : 1;
}

uint64_t coll_max_count(const struct coll_plan *plan)
{
	return BRAID_MAX_MR_SIZE / max_u64(source_blocks(plan) * plan->input_size,
					   result_blocks(plan) * plan->result_size);
}

/* A call that only moves data gets the OR reduction that the eager protocol uses. */
static bool choose_types(const struct coll_call_desc *desc, struct coll_plan *plan)
{
	if (plan->reduces) {
		if (!coll_reduction_make(desc->op, desc->input, desc->result, &plan->reduction))
			return false;
		plan->input_size = plan->reduction.input_size;
		plan->result_size = plan->reduction.result_size;
		return true;
	}
	if (desc->op || desc->input >= BRAID_DATATYPE_COUNT || desc->result != desc->input)
		return false;
	plan->input_size = braid_datatype_size(desc->input);
	plan->result_size = plan->input_size;
	return coll_reduction_make(BRAID_REDUCE_OR, BRAID_UINT64, BRAID_UINT64, &plan->reduction);
}

static void choose_protocol(struct coll_plan *plan)
{
	uint64_t widest = plan->reduces ? plan->reduction.accum_size : plan->input_size;
	uint64_t elements, bytes;

	plan->blocks = plan->count ? source_blocks(plan) * result_blocks(plan) : 0;
	elements = plan->blocks * plan->count;
	bytes = elements * widest;
	plan->is_eager = bytes <= COLL_MAX_EAGER;
	plan->chunk_elements = COLL_CHUNK_SIZE / widest;
	if (plan->is_eager)
		plan->eager_count = plan->reduces ? elements : divide_up(bytes, sizeof(uint64_t));
	else
		plan->chunks = plan->blocks * divide_up(plan->count, plan->chunk_elements);
}

bool coll_plan_make(const struct coll_call_desc *desc, uint32_t members, struct coll_plan *plan)
{
	*plan = (struct coll_plan){
		.kind = desc->kind,
		.reduces = coll_reduces(desc->kind),
		.members = members,
		.root = le32toh(desc->root),
		.count = le64toh(desc->count),
	};
	if (plan->kind >= COLL_KINDS || plan->root >= (coll_has_root(plan->kind) ? members : 1) ||
	    !choose_types(desc, plan) ||
	    plan->count > (plan->kind == COLL_BARRIER ? 0 : coll_max_count(plan)))
		return false;
	choose_protocol(plan);
	return true;
}

uint64_t coll_source_size(const struct coll_plan *plan, uint32_t rank)
{
	if ((plan->kind == COLL_BROADCAST || plan->kind == COLL_SCATTER) && rank != plan->root)
		return 0;
	return source_blocks(plan) * plan->count * plan->input_size;
}

uint64_t coll_result_size(const struct coll_plan *plan, uint32_t rank)
{
	if (plan->kind == COLL_BROADCAST ?
		    rank == plan->root :
		    (plan->kind == COLL_REDUCE || plan->kind == COLL_GATHER) && rank != plan->root)
		return 0;
	return result_blocks(plan) * plan->count * plan->result_size;
}

struct coll_segment coll_plan_block(const struct coll_plan *plan, uint64_t block)
{
	struct coll_segment segment = { COLL_ALL_RANKS, COLL_ALL_RANKS, .count = plan->count };

	if (plan->kind == COLL_BROADCAST || plan->kind == COLL_SCATTER)
		segment.from = plan->root;
	if (plan->kind == COLL_REDUCE || plan->kind == COLL_GATHER)
		segment.to = plan->root;
	if (receives_block_per_rank(plan->kind)) {
		segment.from = block % plan->members;
		segment.result_offset = segment.from * plan->count * plan->result_size;
	}
	/*
	 * Consecutive blocks of an alltoall differ in both sender and receiver, to spread the load.
	 */
	if (sends_block_per_rank(plan->kind)) {
		segment.to = (block + block / plan->members) % plan->members;
		segment.source_offset = segment.to * plan->count * plan->input_size;
	}
	return segment;
}

/* Consecutive chunks come from different blocks, which keeps many members busy at once. */
struct coll_segment coll_plan_chunk(const struct coll_plan *plan, uint64_t chunk)
{
	struct coll_segment segment = coll_plan_block(plan, chunk % plan->blocks);
	uint64_t first = chunk / plan->blocks * plan->chunk_elements;

	segment.source_offset += first * plan->input_size;
	segment.result_offset += first * plan->result_size;
	segment.count = min_u64(plan->chunk_elements, plan->count - first);
	return segment;
}

void coll_plan_pack(const struct coll_plan *plan, uint32_t rank, const void *source, void *operand)
{
	size_t size = plan->count * plan->input_size;

	for (uint64_t block = 0; block < plan->blocks; block++) {
		struct coll_segment segment = coll_plan_block(plan, block);

		if (coll_includes(segment.from, rank))
			memcpy(operand + block * size, source + segment.source_offset, size);
	}
}

void coll_plan_unpack(const struct coll_plan *plan, uint32_t rank, const void *eager_result,
		      void *result)
{
	size_t size = plan->count * plan->result_size;

	for (uint64_t block = 0; block < plan->blocks; block++) {
		struct coll_segment segment = coll_plan_block(plan, block);

		if (coll_receives(plan, &segment, rank))
			memcpy(result + segment.result_offset, eager_result + block * size, size);
	}
}

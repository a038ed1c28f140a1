// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Reductions of every datatype. Elements are widened and combined a block at a time, so that the
 * dispatch on type and operation stays outside the loops. sums.c has SIMD kernels for common sums.
 */
#include "collective/switch/reduce.h"

#include "collective/switch/sums.h"
#include "util/element.h"

#define BLOCK 128

struct block {
	size_t count;
	union element values[BLOCK];
	uint32_t ranks[BLOCK]; /* only for MIN_WITH_RANK and MAX_WITH_RANK */
};

/* How elements lie in memory. A ranked element is a pair, with the rank in its second half. */
struct layout {
	enum braid_datatype type;
	size_t stride;
	bool ranked;
};

#define EACH(block) for (size_t i = 0; i < (block)->count; i++)

#define LOAD_CASE(type, size)                                                     \
	case type:                                                                \
		EACH(block)                                                       \
			block->values[i] = element_load(type, from + i * stride); \
		break;

static void load(struct block *block, const uint8_t *from, struct layout layout)
{
	size_t stride = layout.stride;

	switch (layout.type) {
		BRAID_DATATYPES(LOAD_CASE)
	default:
		__builtin_unreachable();
	}
	if (layout.ranked)
		EACH(block)
			memcpy(&block->ranks[i], from + i * stride + stride / 2, sizeof(uint32_t));
}

/* CPUs differ in which NaN an operation gives, so every NaN becomes the positive quiet one. */
ELEMENT_INLINE uint64_t encode(enum braid_datatype type, union element value)
{
	if ((type == BRAID_FLOAT || type == BRAID_DOUBLE) && isnan(value.f))
		value.f = NAN;
	return element_encode(type, value);
}

#define STORE_CASE(type, size)                                                                 \
	case type:                                                                             \
		EACH(block)                                                                    \
			memcpy(to + i * stride, &(uint64_t){ encode(type, block->values[i]) }, \
			       size);                                                          \
		break;

static void store(const struct block *block, uint8_t *to, struct layout layout)
{
	size_t stride = layout.stride;

	if (layout.ranked) {
		memset(to, 0, block->count * stride);
		EACH(block)
			memcpy(to + i * stride + stride / 2, &block->ranks[i], sizeof(uint32_t));
	}
	switch (layout.type) {
		BRAID_DATATYPES(STORE_CASE)
	default:
		__builtin_unreachable();
	}
}

/*
 * Whether a replaces b in a minimum or a maximum. So that the order of the operands cannot matter,
 * a NaN replaces any number, and minus zero is less than plus zero.
 */
ELEMENT_INLINE bool replaces(enum braid_datatype type, bool is_min, union element a,
			     union element b)
{
	union element low = is_min ? a : b, high = is_min ? b : a;
	enum element_order order = element_compare(type, low, high);

	if (order == ELEMENT_UNORDERED)
		return !isnan(b.f);
	return order == ELEMENT_LESS || (braid_datatype_is_float(type) && order == ELEMENT_EQUAL &&
					 signbit(low.f) && !signbit(high.f));
}

/* Takes the minimum or the maximum. Among equal values, the lowest rank wins. */
ELEMENT_INLINE void select_as(uint8_t op, enum braid_datatype type, struct block *total,
			      const struct block *next)
{
	bool is_min = op == BRAID_REDUCE_MIN || op == COLL_MIN_WITH_RANK;
	bool ranked = coll_is_ranked(op);

	EACH(total) {
		union element old = total->values[i], new = next->values[i];

		if (replaces(type, is_min, new, old) ||
		    (ranked && next->ranks[i] < total->ranks[i] &&
		     !replaces(type, is_min, old, new))) {
			total->values[i] = new;
			if (ranked)
				total->ranks[i] = next->ranks[i];
		}
	}
}

#define COMBINE_CASE(op)                                                               \
	case op:                                                                       \
		EACH(total)                                                            \
			total->values[i] = element_combine(op, type, total->values[i], \
							   next->values[i]);           \
		break

ELEMENT_INLINE void combine_as(uint8_t op, enum braid_datatype type, struct block *total,
			       const struct block *next)
{
	switch (op == COLL_AVERAGE ? BRAID_REDUCE_SUM : op) {
		COMBINE_CASE(BRAID_REDUCE_SUM);
		COMBINE_CASE(BRAID_REDUCE_PRODUCT);
		COMBINE_CASE(BRAID_REDUCE_LOGICAL_OR);
		COMBINE_CASE(BRAID_REDUCE_LOGICAL_AND);
		COMBINE_CASE(BRAID_REDUCE_LOGICAL_XOR);
		COMBINE_CASE(BRAID_REDUCE_OR);
		COMBINE_CASE(BRAID_REDUCE_AND);
		COMBINE_CASE(BRAID_REDUCE_XOR);
	default:
		select_as(op, type, total, next);
	}
}

static void combine(const struct coll_reduction *reduction, struct block *total,
		    const struct block *next)
{
	if (reduction->accum == BRAID_FLOAT)
		combine_as(reduction->op, BRAID_FLOAT, total, next);
	else if (reduction->accum == BRAID_DOUBLE)
		combine_as(reduction->op, BRAID_DOUBLE, total, next);
	else if (reduction->accum == BRAID_INT64)
		combine_as(reduction->op, BRAID_INT64, total, next);
	else
		combine_as(reduction->op, BRAID_UINT64, total, next);
}

static struct layout accum_layout(const struct coll_reduction *reduction)
{
	return (struct layout){ reduction->accum, reduction->accum_size,
				coll_is_ranked(reduction->op) };
}

static void load_operand(const struct coll_reduction *reduction, struct block *block,
			 const struct operand *operand, size_t at)
{
	struct layout layout = { reduction->input, reduction->input_size, false };

	if (operand->is_partial)
		layout = accum_layout(reduction);
	load(block, operand->elements + at * layout.stride, layout);
	if (!operand->is_partial && coll_is_ranked(reduction->op))
		EACH(block)
			block->ranks[i] = operand->rank;
}

/* Returns how many leading elements a SIMD kernel has handled, which may be none. */
static size_t accumulate_simd(const struct coll_reduction *reduction, void *accum, bool first,
			      const struct operand *operands, size_t operand_count, size_t count)
{
	size_t f32 = 0, bf16 = 0;

	if (reduction->accum != BRAID_FLOAT ||
	    (reduction->op != BRAID_REDUCE_SUM && reduction->op != COLL_AVERAGE))
		return 0;
	for (size_t i = 0; i < operand_count; i++) {
		f32 += operands[i].is_partial || reduction->input == BRAID_FLOAT;
		bf16 += !operands[i].is_partial && reduction->input == BRAID_BFLOAT16;
	}
	if (f32 < operand_count && bf16 < operand_count)
		return 0;
	count -= count % SUMS_GROUP;
	(f32 ? sums_fastest()->add_f32 : sums_fastest()->add_bf16)(accum, first, operands,
								   operand_count, count);
	return count;
}

void reduce_accumulate(const struct coll_reduction *reduction, void *accum, bool first,
		       const struct operand *operands, size_t operand_count, size_t count)
{
	const struct operand running = { .elements = accum, .is_partial = true };
	struct block total, next;

	for (size_t at = accumulate_simd(reduction, accum, first, operands, operand_count, count);
	     at < count; at += BLOCK) {
		total.count = min_u64(count - at, BLOCK);
		next.count = total.count;
		load_operand(reduction, &total, first ? operands : &running, at);
		for (size_t i = first; i < operand_count; i++) {
			load_operand(reduction, &next, &operands[i], at);
			combine(reduction, &total, &next);
		}
		store(&total, accum + at * reduction->accum_size, accum_layout(reduction));
	}
}

#define E4M3_MAX 448
#define E5M2_MAX 57344

/* A NaN fails both comparisons, and so stays. */
static void saturate(struct block *block, double max)
{
	EACH(block) {
		if (block->values[i].f > max)
			block->values[i].f = max;
		else if (block->values[i].f < -max)
			block->values[i].f = -max;
	}
}

/* A logical operation must give 0 or 1 even in a group of one, where nothing was combined. */
static void finish_block(const struct coll_reduction *reduction, struct block *block,
			 uint32_t members)
{
	if (braid_reduce_is_logical(reduction->op))
		EACH(block)
			block->values[i].u = !!block->values[i].u;
	if (reduction->op != COLL_AVERAGE)
		return;
	EACH(block) {
		if (reduction->accum == BRAID_INT64)
			block->values[i].i /= members;
		else if (reduction->accum == BRAID_UINT64)
			block->values[i].u /= members;
		else
			block->values[i].f /= members;
	}
}

static size_t finish_simd(const struct coll_reduction *reduction, void *elements, size_t count)
{
	if (reduction->accum != BRAID_FLOAT || reduction->op != BRAID_REDUCE_SUM ||
	    (reduction->result != BRAID_FLOAT && reduction->result != BRAID_BFLOAT16))
		return 0;
	count -= count % SUMS_GROUP;
	(reduction->result == BRAID_FLOAT ? sums_fastest()->finish_f32 :
					    sums_fastest()->finish_bf16)(elements, count);
	return count;
}

/* A result is never wider than its accumulator, so it cannot overwrite an unread element. */
void reduce_finish(const struct coll_reduction *reduction, void *elements, size_t count,
		   uint32_t members)
{
	const struct layout result = { reduction->result, reduction->result_size,
				       coll_is_ranked(reduction->op) };
	struct block block;

	for (size_t at = finish_simd(reduction, elements, count); at < count; at += BLOCK) {
		block.count = min_u64(count - at, BLOCK);
		load(&block, elements + at * reduction->accum_size, accum_layout(reduction));
		finish_block(reduction, &block, members);
		if (reduction->saturates)
			saturate(&block,
				 reduction->result == BRAID_FLOAT8_E4M3 ? E4M3_MAX : E5M2_MAX);
		store(&block, elements + at * result.stride, result);
	}
}

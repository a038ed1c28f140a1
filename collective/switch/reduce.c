// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Every function on every type, a block of elements at a time. sums.c has the short cuts. */
#include "collective/switch/reduce.h"

#include <math.h>

#include "collective/switch/floats.h"
#include "collective/switch/sums.h"

#define BLOCK 128

/* Any element, exactly. Sums and products in float32 are rounded to that as they go. */
union value {
	uint64_t u;
	int64_t i;
	double f;
};

struct block {
	size_t count;
	union value values[BLOCK];
	uint32_t ranks[BLOCK];
};

/* Where elements are, and how they are laid out. A pair's rank is in its second half. */
struct layout {
	enum coll_type type;
	size_t stride;
	bool ranked;
};

#define EACH(block) for (size_t i = 0; i < (block)->count; i++)

#define LOAD(type, field, expression)                     \
	EACH(block) {                                     \
		type x;                                   \
		memcpy(&x, from + i * stride, sizeof(x)); \
		block->values[i].field = (expression);    \
	}                                                 \
	break

static void load(struct block *block, const uint8_t *from, struct layout layout)
{
	size_t stride = layout.stride;

	switch (layout.type) {
	case COLL_I8:
		LOAD(uint8_t, i, (x ^ 0x80) - 0x80);
	case COLL_U8:
		LOAD(uint8_t, u, x);
	case COLL_I16:
		LOAD(int16_t, i, x);
	case COLL_U16:
		LOAD(uint16_t, u, x);
	case COLL_I32:
		LOAD(int32_t, i, x);
	case COLL_U32:
		LOAD(uint32_t, u, x);
	case COLL_F32:
		LOAD(float, f, x);
	case COLL_F16:
	case COLL_BF16:
		LOAD(uint16_t, f, small_float_decode(layout.type, x));
	case COLL_E4M3:
	case COLL_E5M2:
		LOAD(uint8_t, f, small_float_decode(layout.type, x));
	default:
		LOAD(uint64_t, u, x);
	}
	if (layout.ranked)
		EACH(block)
			memcpy(&block->ranks[i], from + i * stride + stride / 2, sizeof(uint32_t));
}

#define STORE(type, expression)                                   \
	EACH(block) {                                             \
		union value x = block->values[i];                 \
		type narrow = (type)(expression);                 \
		memcpy(to + i * stride, &narrow, sizeof(narrow)); \
	}                                                         \
	break

static void store(const struct block *block, uint8_t *to, struct layout layout)
{
	size_t stride = layout.stride;

	if (layout.ranked) {
		memset(to, 0, block->count * stride);
		EACH(block)
			memcpy(to + i * stride + stride / 2, &block->ranks[i], sizeof(uint32_t));
	}
	switch (layout.type) {
	case COLL_I8:
	case COLL_U8:
		STORE(uint8_t, x.u);
	case COLL_I16:
	case COLL_U16:
		STORE(uint16_t, x.u);
	case COLL_I32:
	case COLL_U32:
		STORE(uint32_t, x.u);
	case COLL_F32:
		STORE(float, isnan(x.f) ? NAN : x.f);
	case COLL_F64:
		STORE(double, isnan(x.f) ? NAN : x.f);
	case COLL_F16:
	case COLL_BF16:
		STORE(uint16_t, small_float_encode(layout.type, x.f));
	case COLL_E4M3:
	case COLL_E5M2:
		STORE(uint8_t, small_float_encode(layout.type, x.f));
	default:
		STORE(uint64_t, x.u);
	}
}

/* Whether a takes b's place. A NaN takes any number's, and minus zero is less than zero. */
static bool beats(enum coll_type wide, bool least, union value a, union value b)
{
	union value low = least ? a : b, high = least ? b : a;

	if (wide == COLL_I64)
		return low.i < high.i;
	if (wide == COLL_U64)
		return low.u < high.u;
	if (isnan(a.f) || isnan(b.f))
		return !isnan(b.f);
	return low.f < high.f || (low.f == high.f && signbit(low.f) && !signbit(high.f));
}

static void choose(const struct coll_reduction *reduction, struct block *total,
		   const struct block *next)
{
	bool least = reduction->function == COLL_MIN || reduction->function == COLL_MIN_WITH_RANK;
	bool ranked = coll_is_ranked(reduction->function);

	EACH(total) {
		union value old = total->values[i], new = next->values[i];

		if (beats(reduction->wide, least, new, old) ||
		    (ranked && next->ranks[i] < total->ranks[i] &&
		     !beats(reduction->wide, least, old, new))) {
			total->values[i] = new;
			if (ranked)
				total->ranks[i] = next->ranks[i];
		}
	}
}

#define COMBINE(field, expression)                                     \
	EACH(total) {                                                  \
		union value a = total->values[i], b = next->values[i]; \
		total->values[i].field = (expression);                 \
	}                                                              \
	return

static void combine_numbers(const struct coll_reduction *reduction, struct block *total,
			    const struct block *next)
{
	bool multiplies = reduction->function == COLL_PRODUCT;

	switch (reduction->wide) {
	case COLL_F32:
		COMBINE(f, multiplies ? (float)a.f * (float)b.f : (float)a.f + (float)b.f);
	case COLL_F64:
		COMBINE(f, multiplies ? a.f * b.f : a.f + b.f);
	default:
		COMBINE(u, multiplies ? a.u * b.u : a.u + b.u);
	}
}

static void combine(const struct coll_reduction *reduction, struct block *total,
		    const struct block *next)
{
	switch (reduction->function) {
	case COLL_SUM:
	case COLL_AVERAGE:
	case COLL_PRODUCT:
		combine_numbers(reduction, total, next);
		return;
	case COLL_LOGICAL_OR:
		COMBINE(u, a.u || b.u);
	case COLL_LOGICAL_AND:
		COMBINE(u, a.u && b.u);
	case COLL_LOGICAL_XOR:
		COMBINE(u, !a.u != !b.u);
	case COLL_OR:
		COMBINE(u, a.u | b.u);
	case COLL_AND:
		COMBINE(u, a.u & b.u);
	case COLL_XOR:
		COMBINE(u, a.u ^ b.u);
	default:
		choose(reduction, total, next);
	}
}

static struct layout wide_layout(const struct coll_reduction *reduction)
{
	return (struct layout){ reduction->wide, reduction->wide_size,
				coll_is_ranked(reduction->function) };
}

static void load_operand(const struct coll_reduction *reduction, struct block *block,
			 const struct operand *operand, size_t at)
{
	struct layout layout = { reduction->input, reduction->input_size, false };

	if (operand->is_wide)
		layout = wide_layout(reduction);
	load(block, operand->elements + at * layout.stride, layout);
	if (!operand->is_wide && coll_is_ranked(reduction->function))
		EACH(block)
			block->ranks[i] = operand->rank;
}

/* Returns how many of the elements it has done, which may be none. */
static size_t fold_quickly(const struct coll_reduction *reduction, void *wide, bool first,
			   const struct operand *operands, size_t operand_count, size_t count)
{
	size_t f32 = 0, bf16 = 0;

	if (reduction->wide != COLL_F32 ||
	    (reduction->function != COLL_SUM && reduction->function != COLL_AVERAGE))
		return 0;
	for (size_t i = 0; i < operand_count; i++) {
		f32 += operands[i].is_wide || reduction->input == COLL_F32;
		bf16 += !operands[i].is_wide && reduction->input == COLL_BF16;
	}
	if (f32 < operand_count && bf16 < operand_count)
		return 0;
	count -= count % SUMS_GROUP;
	(f32 ? sums_fastest()->add_f32 : sums_fastest()->add_bf16)(wide, first, operands,
								   operand_count, count);
	return count;
}

void reduce_fold(const struct coll_reduction *reduction, void *wide, bool first,
		 const struct operand *operands, size_t operand_count, size_t count)
{
	const struct operand so_far = { .elements = wide, .is_wide = true };
	struct block total, next;

	for (size_t at = fold_quickly(reduction, wide, first, operands, operand_count, count);
	     at < count; at += BLOCK) {
		total.count = min_u64(count - at, BLOCK);
		next.count = total.count;
		load_operand(reduction, &total, first ? operands : &so_far, at);
		for (size_t i = first; i < operand_count; i++) {
			load_operand(reduction, &next, &operands[i], at);
			combine(reduction, &total, &next);
		}
		store(&total, wide + at * reduction->wide_size, wide_layout(reduction));
	}
}

static void conclude(const struct coll_reduction *reduction, struct block *block, uint32_t members)
{
	enum coll_function function = reduction->function;

	if (function == COLL_LOGICAL_OR || function == COLL_LOGICAL_AND ||
	    function == COLL_LOGICAL_XOR)
		EACH(block)
			block->values[i].u = !!block->values[i].u;
	if (function != COLL_AVERAGE)
		return;
	EACH(block) {
		if (reduction->wide == COLL_I64)
			block->values[i].i /= members;
		else if (reduction->wide == COLL_U64)
			block->values[i].u /= members;
		else
			block->values[i].f /= members;
	}
}

static size_t finish_quickly(const struct coll_reduction *reduction, void *elements, size_t count)
{
	if (reduction->wide != COLL_F32 || reduction->function != COLL_SUM ||
	    (reduction->result != COLL_F32 && reduction->result != COLL_BF16))
		return 0;
	count -= count % SUMS_GROUP;
	(reduction->result == COLL_F32 ? sums_fastest()->finish_f32 :
					 sums_fastest()->finish_bf16)(elements, count);
	return count;
}

/* No result is wider than its wide element, so none lands on one that is still to be read. */
void reduce_finish(const struct coll_reduction *reduction, void *elements, size_t count,
		   uint32_t members)
{
	const struct layout result = { reduction->result, reduction->result_size,
				       coll_is_ranked(reduction->function) };
	struct block block;

	for (size_t at = finish_quickly(reduction, elements, count); at < count; at += BLOCK) {
		block.count = min_u64(count - at, BLOCK);
		load(&block, elements + at * reduction->wide_size, wide_layout(reduction));
		conclude(reduction, &block, members);
		store(&block, elements + at * result.stride, result);
	}
}

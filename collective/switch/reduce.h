/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The switch's reductions. A result depends only on the operands and their order, and not on the
 * CPU or its vector width.
 */
#ifndef BRAID_COLLECTIVE_SWITCH_REDUCE_H
#define BRAID_COLLECTIVE_SWITCH_REDUCE_H

#include "collective/plan.h"

struct operand {
	const void *elements; /* need not be aligned */
	uint32_t rank; /* the member's, for MIN_WITH_RANK and MAX_WITH_RANK */
	bool is_partial; /* a lower switch's partial result, in the accumulator's type */
};

/*
 * Combines the operands, in order, into count accumulator elements. If first is set, the
 * accumulator holds nothing yet and is overwritten.
 */
void reduce_accumulate(const struct coll_reduction *reduction, void *accum, bool first,
		       const struct operand *operands, size_t operand_count, size_t count);
/* Converts accumulator elements to the result's type, in place. An average is divided here. */
void reduce_finish(const struct coll_reduction *reduction, void *elements, size_t count,
		   uint32_t members);

#endif

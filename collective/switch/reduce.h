/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The arithmetic. Its bits depend on the operands and their order, and on nothing else. */
#ifndef BRAID_SWITCH_REDUCE_H
#define BRAID_SWITCH_REDUCE_H

#include "collective/plan.h"

struct operand {
	const void *elements; /* aligned anyhow */
	uint32_t rank;
	bool is_wide; /* it is what a lower switch has folded, rather than a member's input */
};

/* Combines the operands, in order, into count wide elements. If first, those hold nothing yet. */
void reduce_fold(const struct coll_reduction *reduction, void *wide, bool first,
		 const struct operand *operands, size_t operand_count, size_t count);
/* Turns wide elements into the result, in place. */
void reduce_finish(const struct coll_reduction *reduction, void *elements, size_t count,
		   uint32_t members);

#endif

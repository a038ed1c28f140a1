/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The sums that training does most, with the widest vectors that the processor has. */
#ifndef BRAID_SWITCH_SUMS_H
#define BRAID_SWITCH_SUMS_H

#include "collective/switch/reduce.h"

/* The kernels take only whole groups of this many elements. */
#define SUMS_GROUP 32

struct sums_kernels {
	const char *name;
	/* As reduce_fold(), for operands of one type and sums in float32. */
	void (*add_f32)(float *sums, bool first, const struct operand *operands,
			size_t operand_count, size_t count);
	void (*add_bf16)(float *sums, bool first, const struct operand *operands,
			 size_t operand_count, size_t count);
	/* As reduce_finish(). */
	void (*finish_f32)(void *sums, size_t count);
	void (*finish_bf16)(void *sums, size_t count);
};

/* Those that this processor can run, from the portable ones to the fastest. NULL after those. */
const struct sums_kernels *sums_kernels(unsigned int index);
const struct sums_kernels *sums_fastest(void);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* SIMD kernels for the float32 and bfloat16 sums that dominate machine-learning training. */
#ifndef BRAID_COLLECTIVE_SWITCH_SUMS_H
#define BRAID_COLLECTIVE_SWITCH_SUMS_H

#include "collective/switch/reduce.h"

/* A kernel's count must be a multiple of this. */
#define SUMS_GROUP 32

struct sums_kernels {
	const char *name;
	/* Like reduce_accumulate(), for operands of one type and a float32 accumulator. */
	void (*add_f32)(float *sums, bool first, const struct operand *operands,
			size_t operand_count, size_t count);
	void (*add_bf16)(float *sums, bool first, const struct operand *operands,
			 size_t operand_count, size_t count);
	/* Like reduce_finish(). */
	void (*finish_f32)(void *sums, size_t count);
	void (*finish_bf16)(void *sums, size_t count);
};

/* Lists the kernels that this CPU can run, from portable to fastest. Returns NULL past the last. */
const struct sums_kernels *sums_kernels(unsigned int index);
const struct sums_kernels *sums_fastest(void);

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Measures the input rate of the switch's SIMD sum kernels, and compares it with memcpy(). */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "benchmarks/median.h"
#include "collective/switch/sums.h"
#include "collective/switch/switch.h"
#include "util/system.h"

#define SAMPLES 51
#define COUNT (COLL_CHUNK_SIZE / sizeof(float))
/* Each sample consumes this much input, as successive chunks from a full batch of children. */
#define SAMPLE_SIZE (32 * MIB)

static _Alignas(64) float sums[COUNT];

/* Cycles through the input. If add is NULL, it times memcpy() into the accumulator instead. */
static uint64_t time_sample(__typeof__(sums_fastest()->add_f32) add, size_t operand_size,
			    const uint8_t *input, size_t size)
{
	uint64_t start = braid_now();
	size_t at = 0;

	for (size_t consumed = 0; consumed < SAMPLE_SIZE; consumed += SWITCH_BATCH * operand_size) {
		struct operand operands[SWITCH_BATCH];

		at = at + SWITCH_BATCH * operand_size > size ? 0 : at;
		for (size_t i = 0; i < SWITCH_BATCH; i++, at += operand_size) {
			operands[i].elements = input + at;
			if (!add)
				memcpy(sums, input + at, operand_size);
			__asm__ volatile("" : : "r"(sums) : "memory");
		}
		if (add)
			add(sums, true, operands, SWITCH_BATCH, COUNT);
	}
	return braid_now() - start;
}

static void compare(const struct sums_kernels *kernels, bool is_bf16, const uint8_t *input,
		    size_t size)
{
	size_t operand_size = COUNT * (is_bf16 ? sizeof(uint16_t) : sizeof(float));
	uint64_t sum_times[SAMPLES], copy_times[SAMPLES];

	for (size_t i = 0; i < SAMPLES; i++) {
		sum_times[i] = time_sample(is_bf16 ? kernels->add_bf16 : kernels->add_f32,
					   operand_size, input, size);
		copy_times[i] = time_sample(NULL, operand_size, input, size);
	}
	printf("| %s | %s | %s | %.1f | %.2f |\n", kernels->name, is_bf16 ? "bfloat16" : "float32",
	       size < SAMPLE_SIZE ? "one batch" : "32 MiB",
	       SAMPLE_SIZE / median(sum_times, SAMPLES),
	       median(copy_times, SAMPLES) / median(sum_times, SAMPLES));
}

int main(void)
{
	uint8_t *input = aligned_alloc(64, SAMPLE_SIZE + SWITCH_BATCH * COLL_CHUNK_SIZE);

	if (!input)
		errx(1, "out of memory");
	memset(input, 0x3c, SAMPLE_SIZE + SWITCH_BATCH * COLL_CHUNK_SIZE);
	puts("| Kernel | Type | Input | GB/s | Against memcpy |\n|---|---|---|---|---|");
	for (unsigned int i = 0; sums_kernels(i); i++) {
		for (int is_bf16 = 0; is_bf16 < 2; is_bf16++) {
			compare(sums_kernels(i), is_bf16, input,
				SWITCH_BATCH * COLL_CHUNK_SIZE >> is_bf16);
			compare(sums_kernels(i), is_bf16, input,
				SAMPLE_SIZE + SWITCH_BATCH * COLL_CHUNK_SIZE);
		}
	}
	free(input);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* How fast the switch's sums take their input in, beside memcpy() over the same input. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "benchmarks/median.h"
#include "collective/switch/sums.h"
#include "collective/switch/switch.h"
#include "lib/system.h"

#define SAMPLES 51
#define COUNT (COLL_CHUNK / sizeof(float))
/* Each sample takes this much input, as one step after another, with a full batch of children. */
#define SAMPLE (32 * MIB)

static _Alignas(64) float sums[COUNT];

/* The input is read round and round. With no kernel, it is copied to where the sums would go. */
static uint64_t time_sample(__typeof__(sums_fastest()->add_f32) add, size_t part,
			    const uint8_t *input, size_t size)
{
	uint64_t start = braid_now();
	size_t at = 0;

	for (size_t taken = 0; taken < SAMPLE; taken += SWITCH_BATCH * part) {
		struct operand operands[SWITCH_BATCH];

		at = at + SWITCH_BATCH * part > size ? 0 : at;
		for (size_t i = 0; i < SWITCH_BATCH; i++, at += part) {
			operands[i].elements = input + at;
			if (!add)
				memcpy(sums, input + at, part);
			__asm__ volatile("" : : "r"(sums) : "memory");
		}
		if (add)
			add(sums, true, operands, SWITCH_BATCH, COUNT);
	}
	return braid_now() - start;
}

static void compare(const struct sums_kernels *kernels, bool halves, const uint8_t *input,
		    size_t size)
{
	size_t part = COUNT * (halves ? sizeof(uint16_t) : sizeof(float));
	uint64_t ours[SAMPLES], copies[SAMPLES];

	for (size_t i = 0; i < SAMPLES; i++) {
		ours[i] = time_sample(halves ? kernels->add_bf16 : kernels->add_f32, part, input,
				      size);
		copies[i] = time_sample(NULL, part, input, size);
	}
	printf("| %s | %s | %s | %.1f | %.2f |\n", kernels->name, halves ? "bfloat16" : "float32",
	       size < SAMPLE ? "one batch" : "32 MiB", SAMPLE / median(ours, SAMPLES),
	       median(copies, SAMPLES) / median(ours, SAMPLES));
}

int main(void)
{
	uint8_t *input = aligned_alloc(64, SAMPLE + SWITCH_BATCH * COLL_CHUNK);

	if (!input)
		errx(1, "out of memory");
	memset(input, 0x3c, SAMPLE + SWITCH_BATCH * COLL_CHUNK);
	puts("| Kernel | Type | Input | GB/s | Against memcpy |\n|---|---|---|---|---|");
	for (unsigned int i = 0; sums_kernels(i); i++) {
		for (int halves = 0; halves < 2; halves++) {
			compare(sums_kernels(i), halves, input,
				SWITCH_BATCH * COLL_CHUNK >> halves);
			compare(sums_kernels(i), halves, input, SAMPLE + SWITCH_BATCH * COLL_CHUNK);
		}
	}
	free(input);
	return 0;
}

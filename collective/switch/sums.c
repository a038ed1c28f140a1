// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Builds the kernels of sums_kernels.h for each vector width, and picks the widest at run time. */
#include "collective/switch/sums.h"

/*
 * Shuffle indices: where SIMD lane i comes from in a pair of vectors. EVEN and ODD separate
 * alternate elements, and LOW and HIGH interleave them again.
 */
#define EVEN(i) (2 * (i))
#define ODD(i) (2 * (i) + 1)
#define LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define HIGH(i) (LOW(i) + LANES / 2)
#define FOUR(lane, i) lane(i), lane((i) + 1), lane((i) + 2), lane((i) + 3)

#define KERNELS(width)                                                                             \
	{                                                                                          \
#width, add_f32_##width, add_bf16_##width, finish_f32_##width, finish_bf16_##width \
	}

#define NAME(name) name##_portable
#define TARGET
#define LANES 4
#define EACH(lane) FOUR(lane, 0)
#include "collective/switch/sums_kernels.h"

#ifdef __x86_64__

#define NAME(name) name##_avx2
#define TARGET __attribute__((target("avx2")))
#define LANES 8
#define EACH(lane) FOUR(lane, 0), FOUR(lane, 4)
#include "collective/switch/sums_kernels.h"

#define NAME(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define LANES 16
#define EACH(lane) FOUR(lane, 0), FOUR(lane, 4), FOUR(lane, 8), FOUR(lane, 12)
#include "collective/switch/sums_kernels.h"

static const struct sums_kernels all[] = { KERNELS(portable), KERNELS(avx2), KERNELS(avx512) };

static unsigned int fastest(void)
{
	return __builtin_cpu_supports("avx2") ? 1 + !!__builtin_cpu_supports("avx512f") : 0;
}

#else

static const struct sums_kernels all[] = { KERNELS(portable) };

static unsigned int fastest(void)
{
	return 0;
}

#endif

const struct sums_kernels *sums_kernels(unsigned int index)
{
	return index <= fastest() ? &all[index] : NULL;
}

const struct sums_kernels *sums_fastest(void)
{
	return &all[fastest()];
}

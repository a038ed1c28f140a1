/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The sum kernels for one vector width. sums.c includes this file once for each width, with NAME(),
 * TARGET, LANES and EACH() defined. Every SIMD lane adds its operands in order, so all widths give
 * the same bits.
 */

typedef float NAME(floats) __attribute__((vector_size(4 * LANES), aligned(1)));
typedef uint32_t NAME(words) __attribute__((vector_size(4 * LANES), aligned(1)));
typedef uint16_t NAME(halves) __attribute__((vector_size(2 * LANES), aligned(1)));

#define floats NAME(floats)
#define words NAME(words)
#define halves NAME(halves)

/*
 * A sum starts at minus zero, the identity of addition. Plus zero would turn a sum of -0 into +0.
 */
#define START(sum) (first ? -(floats){} : (sum))

TARGET static void NAME(add_f32)(float *accum, bool first, const struct operand *operands,
				 size_t operand_count, size_t count)
{
	floats *sums = (floats *)accum;

	for (size_t at = 0; at < count / LANES; at += 2) {
		floats low = START(sums[at]), high = START(sums[at + 1]);

		for (size_t i = 0; i < operand_count; i++) {
			low += ((const floats *)operands[i].elements)[at];
			high += ((const floats *)operands[i].elements)[at + 1];
		}
		sums[at] = low;
		sums[at + 1] = high;
	}
}

/*
 * A bfloat16 is the top half of a float32, and each 32-bit word holds two. The even and odd
 * elements are summed in separate vectors, and are interleaved once at the end.
 */
TARGET static void NAME(add_bf16)(float *accum, bool first, const struct operand *operands,
				  size_t operand_count, size_t count)
{
	floats *sums = (floats *)accum;

	for (size_t at = 0; at < count / LANES; at += 2) {
		floats even = START(__builtin_shufflevector(sums[at], sums[at + 1], EACH(EVEN)));
		floats odd = START(__builtin_shufflevector(sums[at], sums[at + 1], EACH(ODD)));

		for (size_t i = 0; i < operand_count; i++) {
			words pairs = ((const words *)operands[i].elements)[at / 2];

			even += (floats)(pairs << 16);
			odd += (floats)(pairs & 0xffff0000);
		}
		sums[at] = __builtin_shufflevector(even, odd, EACH(LOW));
		sums[at + 1] = __builtin_shufflevector(even, odd, EACH(HIGH));
	}
}

TARGET static inline words NAME(canonical_nan)(words bits)
{
	words is_nan = (words)((bits & 0x7fffffff) > 0x7f800000);

	return (bits & ~is_nan) | (is_nan & 0x7fc00000);
}

TARGET static void NAME(finish_f32)(void *sums, size_t count)
{
	for (words *bits = sums; count; bits++, count -= LANES)
		*bits = NAME(canonical_nan)(*bits);
}

TARGET static void NAME(finish_bf16)(void *sums, size_t count)
{
	for (size_t at = 0; at < count / LANES; at++) {
		words bits = NAME(canonical_nan)(((words *)sums)[at]);

		/* Round to nearest, with ties to even. */
		bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
		((halves *)sums)[at] = __builtin_convertvector(bits, halves);
	}
}

#undef floats
#undef words
#undef halves
#undef START
#undef NAME
#undef TARGET
#undef LANES
#undef EACH

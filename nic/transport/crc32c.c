// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/crc32c.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Bit-reflected, like every remainder here: the top bit is the coefficient of x^0. */
#define POLYNOMIAL 0x82f63b78U

static uint32_t byte_remainders[256];

/* Those that this processor has, from the slowest to the fastest. */
static uint32_t (*methods[4])(uint32_t crc, const uint8_t *data, size_t length);
static unsigned int fastest;

static uint32_t times_x_to_the(uint32_t remainder, unsigned int power)
{
	while (power--)
		remainder = (remainder >> 1) ^ (remainder & 1 ? POLYNOMIAL : 0);
	return remainder;
}

static uint32_t update_by_table(uint32_t crc, const uint8_t *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		crc = (crc >> 8) ^ byte_remainders[(crc ^ data[i]) & 0xff];
	return crc;
}

#ifdef __x86_64__

__attribute__((target("sse4.2"))) static uint32_t update_by_words(uint32_t crc, const uint8_t *data,
								  size_t length)
{
	for (; length >= 8; data += 8, length -= 8) {
		uint64_t word;

		memcpy(&word, data, sizeof(word));
		crc = (uint32_t)_mm_crc32_u64(crc, word);
	}
	for (; length; data++, length--)
		crc = _mm_crc32_u8(crc, *data);
	return crc;
}

/*
 * Sixteen bytes can be moved any distance towards the end of the message, with
 * no change to its CRC, by two carry-less multiplications. Folding does that
 * to four vectors at a time, until only one is left for the CRC instruction.
 */
#define VECTOR 64UL
#define STRIDE (4 * VECTOR)
#define FOLDING __attribute__((target("avx512f,vpclmulqdq,sse4.2")))
#define HALVING __attribute__((target("avx2,vpclmulqdq,sse4.2")))

static __m128i by_stride, by_vector;

static __m128i fold_factors(unsigned int bytes)
{
	return _mm_set_epi64x(times_x_to_the(1U << 31, bytes * 8 - 33),
			      times_x_to_the(1U << 31, bytes * 8 + 31));
}

FOLDING static __m512i fold(__m512i earlier, __m128i factors, __m512i later)
{
	__m512i wide = _mm512_broadcast_i32x4(factors);

	return _mm512_clmulepi64_epi128(earlier, wide, 0x00) ^
	       _mm512_clmulepi64_epi128(earlier, wide, 0x11) ^ later;
}

FOLDING static uint32_t update_by_folding(uint32_t crc, const uint8_t *data, size_t length)
{
	uint8_t rest[VECTOR];
	__m512i a, b, c, d;

	if (length < STRIDE)
		return update_by_words(crc, data, length);

	a = _mm512_loadu_si512(data) ^ _mm512_maskz_set1_epi32(1, (int)crc);
	b = _mm512_loadu_si512(data + VECTOR);
	c = _mm512_loadu_si512(data + 2 * VECTOR);
	d = _mm512_loadu_si512(data + 3 * VECTOR);
	for (data += STRIDE, length -= STRIDE; length >= STRIDE; data += STRIDE, length -= STRIDE) {
		a = fold(a, by_stride, _mm512_loadu_si512(data));
		b = fold(b, by_stride, _mm512_loadu_si512(data + VECTOR));
		c = fold(c, by_stride, _mm512_loadu_si512(data + 2 * VECTOR));
		d = fold(d, by_stride, _mm512_loadu_si512(data + 3 * VECTOR));
	}
	_mm512_storeu_si512(rest, fold(fold(fold(a, by_vector, b), by_vector, c), by_vector, d));
	return update_by_words(update_by_words(0, rest, VECTOR), data, length);
}

/*
 * With vectors of half the width, the CRC instruction keeps pace with the multiplier.
 * It moves the first half of each 64 bytes onto the second, and only that is folded.
 */
HALVING static inline __m256i halve(uint64_t crc, const uint8_t *data)
{
	uint64_t words[4];

	memcpy(words, data, sizeof(words));
	crc = _mm_crc32_u64(_mm_crc32_u64(crc, words[0]), words[1]);
	crc = _mm_crc32_u64(_mm_crc32_u64(crc, words[2]), words[3]);
	return _mm256_loadu_si256((const void *)(data + sizeof(words))) ^
	       _mm256_zextsi128_si256(_mm_cvtsi32_si128((int)crc));
}

HALVING static inline __m256i fold_half(__m256i earlier, __m128i factors, __m256i later)
{
	__m256i wide = _mm256_broadcastsi128_si256(factors);

	return _mm256_clmulepi64_epi128(earlier, wide, 0x00) ^
	       _mm256_clmulepi64_epi128(earlier, wide, 0x11) ^ later;
}

HALVING static uint32_t update_by_halving(uint32_t crc, const uint8_t *data, size_t length)
{
	uint8_t rest[VECTOR / 2];
	__m256i a, b, c, d;

	if (length < STRIDE)
		return update_by_words(crc, data, length);

	a = halve(crc, data);
	b = halve(0, data + VECTOR);
	c = halve(0, data + 2 * VECTOR);
	d = halve(0, data + 3 * VECTOR);
	for (data += STRIDE, length -= STRIDE; length >= STRIDE; data += STRIDE, length -= STRIDE) {
		a = fold_half(a, by_stride, halve(0, data));
		b = fold_half(b, by_stride, halve(0, data + VECTOR));
		c = fold_half(c, by_stride, halve(0, data + 2 * VECTOR));
		d = fold_half(d, by_stride, halve(0, data + 3 * VECTOR));
	}
	a = fold_half(fold_half(fold_half(a, by_vector, b), by_vector, c), by_vector, d);
	for (; length >= VECTOR; data += VECTOR, length -= VECTOR)
		a = fold_half(a, by_vector, halve(0, data));
	_mm256_storeu_si256((void *)rest, a);
	return update_by_words(update_by_words(0, rest, sizeof(rest)), data, length);
}

static void choose_instructions(void)
{
	__builtin_cpu_init();
	by_stride = fold_factors(STRIDE);
	by_vector = fold_factors(VECTOR);
	if (__builtin_cpu_supports("sse4.2"))
		methods[++fastest] = update_by_words;
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
		methods[++fastest] = update_by_halving;
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"))
		methods[++fastest] = update_by_folding;
}

#endif

__attribute__((constructor)) static void prepare(void)
{
	for (uint32_t byte = 0; byte < ARRAY_SIZE(byte_remainders); byte++)
		byte_remainders[byte] = times_x_to_the(byte, 8);
	methods[0] = update_by_table;
#ifdef __x86_64__
	choose_instructions();
#endif
}

uint32_t braid_crc32c(const void *data, size_t length)
{
	return braid_crc32c_by(fastest, data, length);
}

unsigned int braid_crc32c_methods(void)
{
	return fastest + 1;
}

uint32_t braid_crc32c_by(unsigned int method, const void *data, size_t length)
{
	return ~methods[method](~0U, data, length);
}

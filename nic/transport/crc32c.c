// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/crc32c.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Bit-reflected, like every remainder here: the top bit is the coefficient of x^0. */
#define POLYNOMIAL 0x82f63b78U

static uint32_t byte_remainders[256];
static uint32_t (*update)(uint32_t crc, const uint8_t *data, size_t length);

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

static void choose_instructions(void)
{
	__builtin_cpu_init();
	if (__builtin_cpu_supports("sse4.2"))
		update = update_by_words;
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) {
		by_stride = fold_factors(STRIDE);
		by_vector = fold_factors(VECTOR);
		update = update_by_folding;
	}
}

#endif

__attribute__((constructor)) static void prepare(void)
{
	for (uint32_t byte = 0; byte < ARRAY_SIZE(byte_remainders); byte++)
		byte_remainders[byte] = times_x_to_the(byte, 8);
	update = update_by_table;
#ifdef __x86_64__
	choose_instructions();
#endif
}

uint32_t braid_crc32c(const void *data, size_t length)
{
	return ~update(~0U, data, length);
}

uint32_t braid_crc32c_portable(const void *data, size_t length)
{
	return ~update_by_table(~0U, data, length);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * CRC-32C by a byte table, by the CRC instructions of x86-64 and arm64, and by folding with
 * VPCLMULQDQ. Braid does not use ISA-L, because this code was measured to be as fast (see
 * Documentation/performance.md) and the provider should link few libraries.
 */
#include "nic/transport/crc32c.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <endian.h>
#include <sys/auxv.h>
#endif

/* The polynomial and all remainders are bit-reflected: the top bit is the coefficient of x^0. */
#define POLYNOMIAL 0x82f63b78U

/* Non-temporal stores need a fence after them, which costs more than they save in a shorter copy. */
#define MIN_STREAM (8 * KIB)

static uint32_t byte_remainders[256];

/* The implementations that this CPU supports, from the slowest to the fastest. */
static struct {
	uint32_t (*update)(uint32_t crc, const uint8_t *data, size_t length);
	/* Does the same and copies the data, in one pass. It is NULL where that is no faster. */
	uint32_t (*copy)(uint32_t crc, uint8_t *to, const uint8_t *data, size_t length);
	/* As copy(), with non-temporal stores. */
	uint32_t (*stream)(uint32_t crc, uint8_t *to, const uint8_t *data, size_t length);
} implementations[4];
static unsigned int fastest;

/* Returns remainder * x^power, modulo the polynomial. */
static uint32_t times_x_to_the(uint32_t remainder, unsigned int power)
{
	while (power--)
		remainder = (remainder >> 1) ^ (remainder & 1 ? POLYNOMIAL : 0);
	return remainder;
}

static uint32_t update_table(uint32_t crc, const uint8_t *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		crc = (crc >> 8) ^ byte_remainders[(crc ^ data[i]) & 0xff];
	return crc;
}

#ifdef __x86_64__

__attribute__((target("sse4.2"))) static uint32_t update_sse42(uint32_t crc, const uint8_t *data,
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
 * Folding: two carry-less multiplications move 16 bytes any distance towards the end of the message
 * without changing its CRC. The loops fold four vectors at a time onto the data that follows, until
 * one vector is left for the CRC instruction.
 */
#define VECTOR 64UL
#define STRIDE (4 * VECTOR)
/* The CPU's own prefetcher stops at each page boundary, so a long copy prefetches this far ahead. */
#define READ_AHEAD (8 * KIB)
#define WRITE_AHEAD KIB
#define TARGET_AVX512 __attribute__((target("avx512f,vpclmulqdq,sse4.2,prfchw")))
#define TARGET_AVX2 __attribute__((target("avx2,vpclmulqdq,sse4.2")))

static __m128i by_stride, by_vector;

/* Returns the two multipliers that move data forwards by this many bytes. */
static __m128i fold_factors(unsigned int bytes)
{
	return _mm_set_epi64x(times_x_to_the(1U << 31, bytes * 8 - 33),
			      times_x_to_the(1U << 31, bytes * 8 + 31));
}

TARGET_AVX512 static __m512i fold(__m512i earlier, __m128i factors, __m512i later)
{
	__m512i wide = _mm512_broadcast_i32x4(factors);

	return _mm512_clmulepi64_epi128(earlier, wide, 0x00) ^
	       _mm512_clmulepi64_epi128(earlier, wide, 0x11) ^ later;
}

/* Returns the vector at this offset of the data, and copies it unless `to` is NULL. */
TARGET_AVX512 static always_inline __m512i take(uint8_t *to, bool streams, const uint8_t *data,
						size_t offset)
{
	__m512i vector = _mm512_loadu_si512(data + offset);

	if (!to)
		return vector;
	/* The source may change, so the compiler must not load it again for the CRC. */
	asm("" : "+v"(vector));
	if (streams)
		_mm512_stream_si512((void *)(to + offset), vector);
	else
		_mm512_storeu_si512(to + offset, vector);
	return vector;
}

TARGET_AVX512 static always_inline void prefetch_stride(uint8_t *to, const uint8_t *data)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < STRIDE; at += VECTOR) {
		__builtin_prefetch(data + at + READ_AHEAD, 0, 2);
		__builtin_prefetch(to + at + WRITE_AHEAD, 1);
	}
}

TARGET_AVX512 static always_inline uint32_t fold_all(uint32_t crc, uint8_t *to, bool streams,
						     const uint8_t *data, size_t length)
{
	size_t at = 0;

	if (length >= STRIDE) {
		__m512i a = take(to, streams, data, 0) ^ _mm512_maskz_set1_epi32(1, (int)crc);
		__m512i b = take(to, streams, data, VECTOR);
		__m512i c = take(to, streams, data, 2 * VECTOR);
		__m512i d = take(to, streams, data, 3 * VECTOR);
		uint8_t rest[VECTOR];

		for (at = STRIDE; at + STRIDE <= length; at += STRIDE) {
			if (to && !streams && at + STRIDE + READ_AHEAD <= length)
				prefetch_stride(to + at, data + at);
			a = fold(a, by_stride, take(to, streams, data, at));
			b = fold(b, by_stride, take(to, streams, data, at + VECTOR));
			c = fold(c, by_stride, take(to, streams, data, at + 2 * VECTOR));
			d = fold(d, by_stride, take(to, streams, data, at + 3 * VECTOR));
		}
		a = fold(fold(fold(a, by_vector, b), by_vector, c), by_vector, d);
		for (; at + VECTOR <= length; at += VECTOR)
			a = fold(a, by_vector, take(to, streams, data, at));
		_mm512_storeu_si512(rest, a);
		crc = update_sse42(0, rest, VECTOR);
	}
	for (; to && at + sizeof(uint64_t) <= length; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, data + at, sizeof(word));
		asm("" : "+r"(word));
		memcpy(to + at, &word, sizeof(word));
		crc = (uint32_t)_mm_crc32_u64(crc, word);
	}
	for (; to && at < length; at++)
		crc = _mm_crc32_u8(crc, to[at] = __atomic_load_n(data + at, __ATOMIC_RELAXED));
	return update_sse42(crc, data + at, length - at);
}

TARGET_AVX512 static uint32_t update_avx512(uint32_t crc, const uint8_t *data, size_t length)
{
	return fold_all(crc, NULL, false, data, length);
}

TARGET_AVX512 __attribute__((nonnull)) static uint32_t copy_avx512(uint32_t crc, uint8_t *to,
								   const uint8_t *data,
								   size_t length)
{
	return fold_all(crc, to, false, data, length);
}

/* Non-temporal stores must be aligned, and only a fence orders them before the completion. */
TARGET_AVX512 __attribute__((nonnull)) static uint32_t stream_avx512(uint32_t crc, uint8_t *to,
								     const uint8_t *data,
								     size_t length)
{
	size_t head = min_u64(-(uintptr_t)to % VECTOR, length);

	crc = copy_avx512(crc, to, data, head);
	crc = fold_all(crc, to + head, true, data + head, length - head);
	_mm_sfence();
	return crc;
}

/*
 * With 256-bit vectors, the CRC instruction is as fast as the multiplier, so the two share the
 * work. The CRC instruction reduces the first half of each 64 bytes into the second half, and only
 * the second half is folded.
 */
TARGET_AVX2 static inline __m256i halve(uint64_t crc, const uint8_t *data)
{
	uint64_t words[4];

	memcpy(words, data, sizeof(words));
	crc = _mm_crc32_u64(_mm_crc32_u64(crc, words[0]), words[1]);
	crc = _mm_crc32_u64(_mm_crc32_u64(crc, words[2]), words[3]);
	return _mm256_loadu_si256((const void *)(data + sizeof(words))) ^
	       _mm256_zextsi128_si256(_mm_cvtsi32_si128((int)crc));
}

TARGET_AVX2 static inline __m256i fold_half(__m256i earlier, __m128i factors, __m256i later)
{
	__m256i wide = _mm256_broadcastsi128_si256(factors);

	return _mm256_clmulepi64_epi128(earlier, wide, 0x00) ^
	       _mm256_clmulepi64_epi128(earlier, wide, 0x11) ^ later;
}

TARGET_AVX2 static uint32_t update_avx2(uint32_t crc, const uint8_t *data, size_t length)
{
	uint8_t rest[VECTOR / 2];
	__m256i a, b, c, d;

	if (length < STRIDE)
		return update_sse42(crc, data, length);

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
	return update_sse42(update_sse42(0, rest, sizeof(rest)), data, length);
}

static void choose_instructions(void)
{
	__builtin_cpu_init();
	by_stride = fold_factors(STRIDE);
	by_vector = fold_factors(VECTOR);
	if (__builtin_cpu_supports("sse4.2"))
		implementations[++fastest].update = update_sse42;
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
		implementations[++fastest].update = update_avx2;
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) {
		implementations[++fastest].update = update_avx512;
		implementations[fastest].copy = copy_avx512;
		implementations[fastest].stream = stream_avx512;
	}
}

#elif defined(__aarch64__)

/* This uses assembly because GCC and clang enable the intrinsics of one function differently. */
static uint32_t update_armv8(uint32_t crc, const uint8_t *data, size_t length)
{
	for (; length >= 8; data += 8, length -= 8) {
		uint64_t word;

		memcpy(&word, data, sizeof(word));
		asm(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1"
		    : "+r"(crc)
		    : "r"(le64toh(word)));
	}
	for (; length; data++, length--)
		asm(".arch_extension crc\n\tcrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(*data));
	return crc;
}

static void choose_instructions(void)
{
	if (getauxval(AT_HWCAP) & HWCAP_CRC32)
		implementations[++fastest].update = update_armv8;
}

#endif

__attribute__((constructor)) static void prepare(void)
{
	for (uint32_t byte = 0; byte < ARRAY_SIZE(byte_remainders); byte++)
		byte_remainders[byte] = times_x_to_the(byte, 8);
	implementations[0].update = update_table;
#if defined(__x86_64__) || defined(__aarch64__)
	choose_instructions();
#endif
}

uint32_t braid_crc32c(const void *data, size_t length)
{
	return braid_crc32c_by(fastest, data, length);
}

uint32_t braid_crc32c_copy(uint32_t crc, void *to, const void *from, size_t length)
{
	if (implementations[fastest].copy)
		return ~implementations[fastest].copy(~crc, to, from, length);
	return ~implementations[fastest].update(~crc, memcpy(to, from, length), length);
}

uint32_t braid_crc32c_stream(uint32_t crc, void *to, const void *from, size_t length)
{
	if (length >= MIN_STREAM && implementations[fastest].stream)
		return ~implementations[fastest].stream(~crc, to, from, length);
	return braid_crc32c_copy(crc, to, from, length);
}

unsigned int braid_crc32c_implementations(void)
{
	return fastest + 1;
}

uint32_t braid_crc32c_by(unsigned int implementation, const void *data, size_t length)
{
	return ~implementations[implementation].update(~0U, data, length);
}

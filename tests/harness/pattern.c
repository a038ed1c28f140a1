// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/pattern.h"

#include <inttypes.h>
#include <string.h>

#include "tests/harness/test.h"

#define BLOCK_WORDS 512

/* Generates the next block of the pattern, and returns its size, which is at most `remaining`. */
static size_t next_block(uint64_t block[BLOCK_WORDS], size_t remaining, uint64_t *state)
{
	size_t size = min_u64(remaining, BLOCK_WORDS * sizeof(uint64_t));
	uint64_t stream = seeded_random(state);

	for (size_t i = 0; i * sizeof(uint64_t) < size; i++)
		block[i] = seeded_random(&stream);
	return size;
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
	uint64_t block[BLOCK_WORDS], state = mix64(seed);

	for (size_t at = 0, length; at < size; at += length) {
		length = next_block(block, size - at, &state);
		memcpy((char *)buffer + at, block, length);
	}
}

void pattern_require(const void *buffer, size_t size, uint64_t seed)
{
	uint64_t block[BLOCK_WORDS] = { 0 }, state = mix64(seed);
	const uint8_t *expected = (const uint8_t *)block;

	for (size_t at = 0, length; at < size; at += length) {
		const uint8_t *actual = (const uint8_t *)buffer + at;
		size_t i = 0;

		length = next_block(block, size - at, &state);
		if (!memcmp(actual, expected, length))
			continue;
		while (actual[i] == expected[i])
			i++;
		fail("byte %zu of %zu, with seed %" PRIu64 ", is %#x, not %#x", at + i, size, seed,
		     actual[i], expected[i]);
	}
}

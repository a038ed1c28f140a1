// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Checks every CRC-32C implementation that this CPU supports against the portable one. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "nic/transport/crc32c.h"

#include <cmocka.h>

static void matches_the_published_check_value(void **state)
{
	assert_int_equal(braid_crc32c("123456789", 9), 0xe3069283);
	assert_int_equal(braid_crc32c_by(0, "123456789", 9), 0xe3069283);
}

static void every_implementation_gives_the_same_crc(void **state)
{
	static uint8_t bytes[66000];
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)seeded_random(&seed);
	for (size_t length = 0; length < 65536; length += length < 1100 ? 1 : 997) {
		const uint8_t *start = bytes + length % 61;

		for (unsigned int implementation = 1;
		     implementation < braid_crc32c_implementations(); implementation++)
			assert_int_equal(braid_crc32c_by(implementation, start, length),
					 braid_crc32c_by(0, start, length));
	}
}

static void copy_in_two_parts_gives_the_bytes_and_their_crc(void **state)
{
	static uint8_t from[3000], to[sizeof(from) + 64];
	uint64_t seed = 2;

	for (size_t length = 0; length < sizeof(from) - 64; length++) {
		const uint8_t *source = from + length % 61;
		uint8_t *copy = to + length % 59;
		size_t split = seeded_random(&seed) % (length + 1);
		uint32_t crc;

		for (size_t i = 0; i < sizeof(from); i++)
			from[i] = (uint8_t)seeded_random(&seed);
		memset(to, 0, sizeof(to));
		crc = braid_crc32c_copy(0, copy, source, split);
		crc = braid_crc32c_copy(crc, copy + split, source + split, length - split);
		assert_int_equal(crc, braid_crc32c_by(0, source, length));
		assert_true(!memcmp(copy, source, length) && !copy[length]);
	}
}

static void streaming_copy_gives_the_bytes_and_their_crc_at_every_alignment(void **state)
{
	static uint8_t from[20000], to[sizeof(from) + 128];
	uint64_t seed = 3;

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)seeded_random(&seed);
	for (size_t round = 0; round < 1024; round++) {
		size_t length = seeded_random(&seed) % sizeof(from), split = length / 7;
		uint8_t *copy = to + 1 + round % 64;
		uint32_t crc;

		memset(to, 0, sizeof(to));
		crc = braid_crc32c_stream(0, copy, from, split);
		crc = braid_crc32c_stream(crc, copy + split, from + split, length - split);
		assert_int_equal(crc, braid_crc32c_by(0, from, length));
		assert_true(!memcmp(copy, from, length) && !copy[-1] && !copy[length]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(matches_the_published_check_value),
		cmocka_unit_test(every_implementation_gives_the_same_crc),
		cmocka_unit_test(copy_in_two_parts_gives_the_bytes_and_their_crc),
		cmocka_unit_test(streaming_copy_gives_the_bytes_and_their_crc_at_every_alignment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

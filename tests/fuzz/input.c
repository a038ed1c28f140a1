// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/input.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/system.h"

#define ONE_IN 6
#define MAX_CHANGES 3
#define NEARBY 4
#define MAX_TIME_BITS 38

static const uint8_t *next;
static size_t left;

/* Outside a cmocka test, a failed cmocka assertion would otherwise exit without a message. */
static void __attribute__((constructor)) make_cmocka_abort(void)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
}

/* ASan's quarantine need only last for one input, and a small one saves page faults. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
	return "quarantine_size_mb=16";
}

void input_open(const uint8_t *data, size_t size)
{
	next = data;
	left = size;
	system_reset();
}

void input_play(void (*const actions[])(void), size_t count, void (*after)(void))
{
	while (left) {
		actions[input_below(count)]();
		after();
	}
}

void input_bytes(void *to, size_t length)
{
	size_t taken = min_u64(length, left);

	memcpy(to, next, taken);
	memset(to + taken, 0, length - taken);
	next += taken;
	left -= taken;
}

uint32_t input_below(uint32_t bound)
{
	uint32_t value = 0;

	for (uint32_t rest = bound - 1; rest && left; rest >>= 8, left--)
		value = value << 8 | *next++;
	return value % bound;
}

bool input_rarely(void)
{
	return input_below(ONE_IN) == ONE_IN - 1;
}

uint32_t input_length(uint32_t max)
{
	uint32_t shift = 3 * input_below(4);

	return input_below((max >> shift) + 1);
}

static uint64_t nearby(uint64_t value)
{
	return value + input_below(2 * NEARBY + 1) - NEARBY;
}

uint64_t input_word(void)
{
	uint32_t bit = input_below(80);
	uint64_t word;

	if (bit < 72)
		return nearby(bit < 64 ? 1ULL << bit : 0);
	input_bytes(&word, sizeof(word));
	return word;
}

uint64_t input_time(void)
{
	return 1ULL << input_below(MAX_TIME_BITS + 1);
}

void input_spoil(void *object, size_t size)
{
	for (uint32_t changes = 1 + input_below(MAX_CHANGES); size && changes; changes--) {
		size_t width = 1U << input_below(4), at = input_below(size) / width * width;
		uint64_t field = 0;

		width = min_u64(width, size - at);
		memcpy(&field, object + at, width);
		field = input_below(2) ? input_word() : nearby(field);
		memcpy(object + at, &field, width);
	}
}

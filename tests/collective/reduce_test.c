// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Checks the switch's conversions and SIMD sums against the reference implementation. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include "util/small_float.h"
#include "collective/switch/sums.h"
#include "tests/harness/reference.h"

#include <cmocka.h>

#define PATTERNS 65536

static uint64_t converted[PATTERNS];

/* A sum over a group of one member only converts its input to the result's type. */
static void convert(enum braid_datatype from, enum braid_datatype to, const void *inputs,
		    size_t count)
{
	struct coll_reduction reduction;

	assert_true(coll_reduction_make(BRAID_REDUCE_SUM, from, to, &reduction));
	reduce_accumulate(&reduction, converted, true, &(struct operand){ .elements = inputs }, 1,
			  count);
	reduce_finish(&reduction, converted, count, 1);
}

static void assert_converts(enum braid_datatype from, enum braid_datatype to, const void *inputs,
			    size_t count)
{
	const struct reduction reduction = { FI_SUM, reference_types[from], reference_types[to] };

	convert(from, to, inputs, count);
	for (size_t i = 0; i < count; i++) {
		uint64_t expected = 0, actual = 0;

		reference_reduce(reduction, inputs + i * braid_datatype_size(from), &(int){ 0 }, 1,
				 &expected);
		memcpy(&actual, (uint8_t *)converted + i * braid_datatype_size(to),
		       braid_datatype_size(to));
		if (actual != expected)
			fail_msg("type %d to %d: input %zu gives %#jx, not %#jx", from, to, i,
				 (uintmax_t)actual, (uintmax_t)expected);
	}
}

static void every_8_and_16_bit_value_converts_to_every_type_of_its_kind(void **state)
{
	static uint8_t inputs[2 * PATTERNS];

	for (enum braid_datatype from = 0; from < BRAID_DATATYPE_COUNT; from++) {
		size_t size = braid_datatype_size(from);

		for (uint32_t bits = 0; size <= 2 && bits < 1U << 8 * size; bits++)
			memcpy(inputs + bits * size, &bits, size);
		for (enum braid_datatype to = 0; size <= 2 && to < BRAID_DATATYPE_COUNT; to++) {
			if (braid_datatype_is_float(from) == braid_datatype_is_float(to))
				assert_converts(from, to, inputs, 1U << 8 * size);
		}
	}
}

/* A double next to a tie would round the wrong way if it were first rounded to a float. */
static void every_tie_and_its_neighbors_round_once_to_even(void **state)
{
	static double doubles[3 * PATTERNS / 2];
	static float floats[3 * PATTERNS / 2];

	for (enum braid_datatype to = BRAID_FLOAT16; to < BRAID_DATATYPE_COUNT; to++) {
		size_t count = 0;

		for (uint16_t bits = 0; isfinite(small_float_decode(to, bits)); bits++) {
			double low = small_float_decode(to, bits),
			       high = small_float_decode(to, bits + 1);
			double tie = low + (isfinite(high) ?
						    high - low :
						    low - small_float_decode(to, bits - 1)) /
						   2;

			tie = bits % 3 ? tie : -tie;
			for (int side = -1; side <= 1; side++, count++) {
				doubles[count] = side ? nextafter(tie, side * HUGE_VAL) : tie;
				floats[count] = side ? nextafterf((float)tie,
								  (float)side * HUGE_VALF) :
						       (float)tie;
			}
		}
		for (size_t at = 0; at < count; at += PATTERNS) {
			assert_converts(BRAID_DOUBLE, to, doubles + at,
					min_u64(count - at, PATTERNS));
			assert_converts(BRAID_FLOAT, to, floats + at,
					min_u64(count - at, PATTERNS));
		}
	}
}

/* From IEEE 754 and the OCP 8-bit floating point specification. */
static void formats_have_their_published_values(void **state)
{
	assert_true(small_float_decode(BRAID_FLOAT16, 0x7bff) == 65504);
	assert_true(small_float_decode(BRAID_FLOAT16, 0x0001) == 0x1p-24);
	assert_true(small_float_decode(BRAID_BFLOAT16, 0xc049) == -3.140625);
	assert_true(small_float_decode(BRAID_FLOAT8_E4M3, 0x7e) == 448);
	assert_true(small_float_decode(BRAID_FLOAT8_E4M3, 0x01) == 0x1p-9);
	assert_true(small_float_decode(BRAID_FLOAT8_E5M2, 0x7b) == 57344);
	assert_true(small_float_decode(BRAID_FLOAT8_E5M2, 0x01) == 0x1p-16);
	assert_true(isinf(small_float_decode(BRAID_FLOAT8_E5M2, 0x7c)));
	assert_int_equal(small_float_encode(BRAID_FLOAT8_E4M3, 464), 0x7e);
	assert_int_equal(small_float_encode(BRAID_FLOAT8_E4M3, 465), 0x7f);
}

#define OPERANDS 7
#define COUNT (8UL * SUMS_GROUP)

static void assert_kernels_sum(const struct sums_kernels *kernels, enum fi_datatype type)
{
	static uint8_t inputs[OPERANDS][COUNT * sizeof(float) + 1];
	__typeof__(kernels->add_f32) add = type == FI_FLOAT ? kernels->add_f32 : kernels->add_bf16;
	size_t size = reference_size(type);
	struct operand operands[OPERANDS];
	float sums[COUNT];

	for (size_t k = 0; k < OPERANDS; k++) {
		operands[k].elements = inputs[k] + 1;
		for (size_t i = 0; i < COUNT; i++)
			reference_draw(type, k * COUNT + i, inputs[k] + 1 + i * size);
	}
	add(sums, true, operands, 3, COUNT);
	add(sums, false, operands + 3, OPERANDS - 3, COUNT);
	(type == FI_FLOAT ? kernels->finish_f32 : kernels->finish_bf16)(sums, COUNT);
	for (size_t i = 0; i < COUNT; i++) {
		uint8_t column[OPERANDS * sizeof(float)], expected[sizeof(float)];

		for (size_t k = 0; k < OPERANDS; k++)
			memcpy(column + k * size, operands[k].elements + i * size, size);
		reference_reduce((struct reduction){ FI_SUM, type, type }, column,
				 (int[OPERANDS]){}, OPERANDS, expected);
		assert_memory_equal((uint8_t *)sums + i * size, expected, size);
	}
}

static void every_vector_width_gives_the_same_bits(void **state)
{
	for (unsigned int i = 0; sums_kernels(i); i++) {
		print_message("%s\n", sums_kernels(i)->name);
		assert_kernels_sum(sums_kernels(i), FI_FLOAT);
		assert_kernels_sum(sums_kernels(i), FI_BRAID_BFLOAT16);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_8_and_16_bit_value_converts_to_every_type_of_its_kind),
		cmocka_unit_test(every_tie_and_its_neighbors_round_once_to_even),
		cmocka_unit_test(formats_have_their_published_values),
		cmocka_unit_test(every_vector_width_gives_the_same_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

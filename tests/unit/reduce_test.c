// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The switch's arithmetic, against the reference. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include "collective/switch/floats.h"
#include "collective/switch/sums.h"
#include "tests/programs/harness/reference.h"

#include <cmocka.h>

#define PATTERNS 65536

static uint64_t converted[PATTERNS];

static void convert(enum coll_type from, enum coll_type to, const void *inputs, size_t count)
{
	struct coll_reduction reduction;

	assert_true(coll_reduction_make(COLL_SUM, from, to, &reduction));
	reduce_fold(&reduction, converted, true, &(struct operand){ .elements = inputs }, 1, count);
	reduce_finish(&reduction, converted, count, 1);
}

static void assert_converts(enum coll_type from, enum coll_type to, const void *inputs,
			    size_t count)
{
	const struct reduction reduction = { FI_SUM, reference_types[from], reference_types[to] };

	convert(from, to, inputs, count);
	for (size_t i = 0; i < count; i++) {
		uint64_t expected = 0, actual = 0;

		reference_reduce(reduction, inputs + i * coll_type_size(from), &(int){ 0 }, 1,
				 &expected);
		memcpy(&actual, (uint8_t *)converted + i * coll_type_size(to), coll_type_size(to));
		if (actual != expected)
			fail_msg("type %d to %d: input %zu gives %#jx, not %#jx", from, to, i,
				 (uintmax_t)actual, (uintmax_t)expected);
	}
}

static void every_8_and_16_bit_value_converts_to_every_type_of_its_kind(void **state)
{
	static uint8_t inputs[2 * PATTERNS];

	for (enum coll_type from = 0; from < COLL_TYPES; from++) {
		size_t size = coll_type_size(from);

		for (uint32_t bits = 0; size <= 2 && bits < 1U << 8 * size; bits++)
			memcpy(inputs + bits * size, &bits, size);
		for (enum coll_type to = 0; size <= 2 && to < COLL_TYPES; to++) {
			if (coll_is_float(from) == coll_is_float(to))
				assert_converts(from, to, inputs, 1U << 8 * size);
		}
	}
}

/* A double just beside a tie would come out wrong if it were rounded to a float first. */
static void every_tie_and_its_neighbours_round_once_to_even(void **state)
{
	static double doubles[3 * PATTERNS / 2];
	static float floats[3 * PATTERNS / 2];

	for (enum coll_type to = COLL_F16; to < COLL_TYPES; to++) {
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
			assert_converts(COLL_F64, to, doubles + at, min_u64(count - at, PATTERNS));
			assert_converts(COLL_F32, to, floats + at, min_u64(count - at, PATTERNS));
		}
	}
}

/* From IEEE 754 and the OCP 8-bit floating point specification. */
static void formats_have_their_published_values(void **state)
{
	assert_true(small_float_decode(COLL_F16, 0x7bff) == 65504);
	assert_true(small_float_decode(COLL_F16, 0x0001) == 0x1p-24);
	assert_true(small_float_decode(COLL_BF16, 0xc049) == -3.140625);
	assert_true(small_float_decode(COLL_E4M3, 0x7e) == 448);
	assert_true(small_float_decode(COLL_E4M3, 0x01) == 0x1p-9);
	assert_true(small_float_decode(COLL_E5M2, 0x7b) == 57344);
	assert_true(small_float_decode(COLL_E5M2, 0x01) == 0x1p-16);
	assert_true(isinf(small_float_decode(COLL_E5M2, 0x7c)));
	assert_int_equal(small_float_encode(COLL_E4M3, 464), 0x7e);
	assert_int_equal(small_float_encode(COLL_E4M3, 465), 0x7f);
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
		cmocka_unit_test(every_tie_and_its_neighbours_round_once_to_even),
		cmocka_unit_test(formats_have_their_published_values),
		cmocka_unit_test(every_vector_width_gives_the_same_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

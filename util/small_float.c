// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/small_float.h"

#include <math.h>
#include <string.h>

#define DOUBLE_FRACTION 52
#define DOUBLE_BIAS 1023

static const struct format {
	uint8_t fraction; /* the number of fraction bits */
	uint8_t bias;
	uint16_t sign;
	uint16_t too_large; /* the encoding just above the largest finite value */
	uint16_t nan;
} formats[BRAID_DATATYPE_COUNT] = {
	[BRAID_FLOAT16] = { 10, 15, 0x8000, 0x7c00, 0x7e00 },
	[BRAID_BFLOAT16] = { 7, 127, 0x8000, 0x7f80, 0x7fc0 },
	[BRAID_FLOAT8_E4M3] = { 3, 7, 0x80, 0x7f, 0x7f },
	[BRAID_FLOAT8_E5M2] = { 2, 15, 0x80, 0x7c, 0x7e },
};

static double power_of_two(int exponent)
{
	uint64_t bits = (uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION;
	double value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

float small_float_decode(enum braid_datatype type, uint16_t bits)
{
	const struct format *format = &formats[type];
	unsigned int magnitude = bits & (format->sign - 1), one = 1U << format->fraction;
	int exponent = (int)(magnitude >> format->fraction);
	float value;

	if (magnitude == format->nan || magnitude > format->too_large)
		return NAN;
	if (magnitude == format->too_large)
		value = INFINITY;
	else
		value = (float)((magnitude % one + (exponent ? one : 0)) *
				power_of_two((exponent ?: 1) - format->bias - format->fraction));
	return bits & format->sign ? -value : value;
}

uint16_t small_float_encode(enum braid_datatype type, double value)
{
	const struct format *format = &formats[type];
	uint64_t bits, significand, magnitude;
	int exponent, dropped = DOUBLE_FRACTION - format->fraction;

	if (isnan(value))
		return format->nan;
	memcpy(&bits, &value, sizeof(bits));
	significand = bits % (1ULL << DOUBLE_FRACTION) | 1ULL << DOUBLE_FRACTION;
	exponent = (int)(bits << 1 >> (DOUBLE_FRACTION + 1)) - DOUBLE_BIAS + format->bias;
	/* A subnormal result loses further bits. */
	if (exponent < 1) {
		dropped = (int)min_u64(dropped + 1 - exponent, 63);
		exponent = 1;
	}
	/*
	 * Round to nearest even. The implicit leading one, and any carry, then add to the exponent
	 * field.
	 */
	significand += (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1);
	magnitude =
		min_u64(((uint64_t)(exponent - 1) << format->fraction) + (significand >> dropped),
			format->too_large);
	return magnitude | (signbit(value) && magnitude != format->nan ? format->sign : 0);
}

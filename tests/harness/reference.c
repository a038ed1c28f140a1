// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/reference.h"

#include <math.h>
#include <string.h>

const enum fi_datatype reference_types[REFERENCE_TYPES] = {
	FI_INT8,
	FI_UINT8,
	FI_INT16,
	FI_UINT16,
	FI_INT32,
	FI_UINT32,
	FI_INT64,
	FI_UINT64,
	FI_FLOAT,
	FI_DOUBLE,
	FI_BRAID_FLOAT16,
	FI_BRAID_BFLOAT16,
	FI_BRAID_FLOAT8_E4M3,
	FI_BRAID_FLOAT8_E5M2,
};

const enum fi_op reference_ops[REFERENCE_OPS] = {
	FI_MIN,
	FI_MAX,
	FI_SUM,
	FI_PROD,
	FI_LOR,
	FI_LAND,
	FI_BOR,
	FI_BAND,
	FI_LXOR,
	FI_BXOR,
	FI_BRAID_AVERAGE,
	FI_BRAID_MIN_WITH_RANK,
	FI_BRAID_MAX_WITH_RANK,
};

struct value {
	__int128 integer;
	long double real;
	uint32_t rank;
};

static bool is_float(enum fi_datatype type)
{
	return type >= FI_FLOAT;
}

static bool is_signed(enum fi_datatype type)
{
	return type % 2 == 0;
}

static bool is_ranked(enum fi_op op)
{
	return op == FI_BRAID_MIN_WITH_RANK || op == FI_BRAID_MAX_WITH_RANK;
}

static bool is_logical(enum fi_op op)
{
	return op == FI_LOR || op == FI_LAND || op == FI_LXOR;
}

bool reference_is_valid(struct reduction reduction)
{
	return is_float(reduction.input) == is_float(reduction.result) &&
	       !(is_float(reduction.input) && reduction.op >= FI_LOR && reduction.op <= FI_BXOR);
}

size_t reference_size(enum fi_datatype type)
{
	if (!is_float(type))
		return 1U << type / 2;
	if (type <= FI_DOUBLE)
		return type == FI_FLOAT ? 4 : 8;
	return type <= FI_BRAID_BFLOAT16 ? 2 : 1;
}

size_t reference_result_size(struct reduction reduction)
{
	size_t size = reference_size(reduction.result);

	if (!is_ranked(reduction.op))
		return size;
	return size == 8 ? sizeof(FI_BRAID_PAIR(int64_t)) : sizeof(FI_BRAID_PAIR(int8_t));
}

static int fraction_bits(enum fi_datatype type)
{
	return (int[]){ 10, 7, 3, 2 }[type - FI_BRAID_FLOAT16];
}

/* Decodes a small float without its sign. The encoding of infinity is read as if it were finite. */
static long double magnitude(enum fi_datatype type, unsigned int bits)
{
	int fraction = fraction_bits(type);
	int bias = (1 << (8 * (int)reference_size(type) - fraction - 2)) - 1;
	int exponent = (int)(bits >> fraction);
	long double part = (long double)(bits & ((1U << fraction) - 1)) / (1 << fraction);

	return exponent ? ldexpl(1 + part, exponent - bias) : ldexpl(part, 1 - bias);
}

/* Returns the encoding just above the largest finite value. */
static unsigned int overflow(enum fi_datatype type)
{
	unsigned int ones = (1U << (8 * reference_size(type) - 1)) - 1;

	return type == FI_BRAID_FLOAT8_E4M3 ? ones :
					      ones >> fraction_bits(type) << fraction_bits(type);
}

long double reference_decode(enum fi_datatype type, const void *element)
{
	union {
		float as_float;
		double as_double;
		unsigned int bits;
	} raw = { .as_double = 0 };
	unsigned int sign, rest;

	memcpy(&raw, element, reference_size(type));
	if (type <= FI_DOUBLE)
		return type == FI_FLOAT ? raw.as_float : raw.as_double;
	sign = 1U << (8 * reference_size(type) - 1);
	rest = raw.bits & ~sign;
	if (rest > overflow(type) || (rest == overflow(type) && type == FI_BRAID_FLOAT8_E4M3))
		return NAN;
	return copysignl(rest == overflow(type) ? INFINITY : magnitude(type, rest),
			 raw.bits & sign ? -1 : 1);
}

/*
 * Encodings increase with their values, so a binary search finds the two nearest. Ties go to even.
 */
static unsigned int nearest(enum fi_datatype type, long double value)
{
	unsigned int low = 0, high = overflow(type);
	long double halfway;

	while (high - low > 1) {
		unsigned int middle = (low + high) / 2;

		*(magnitude(type, middle) <= value ? &low : &high) = middle;
	}
	halfway = (magnitude(type, low) + magnitude(type, high)) / 2;
	return value > halfway || (value == halfway && low % 2) ? high : low;
}

void reference_encode(enum fi_datatype type, long double value, void *element)
{
	float as_float = isnan(value) ? NAN : (float)value;
	double as_double = isnan(value) ? NAN : (double)value;
	unsigned int bits;

	if (type <= FI_DOUBLE) {
		memcpy(element, type == FI_FLOAT ? (void *)&as_float : &as_double,
		       reference_size(type));
		return;
	}
	bits = nearest(type, fabsl(value));
	if (isnan(value) || (bits == overflow(type) && type == FI_BRAID_FLOAT8_E4M3))
		bits = overflow(type) | 1U << (fraction_bits(type) - 1);
	else if (signbit(value))
		bits |= 1U << (8 * reference_size(type) - 1);
	memcpy(element, &bits, reference_size(type));
}

void reference_draw(enum fi_datatype type, uint64_t seed, void *element)
{
	static const long double special[] = { 0.0L, -0.0L, INFINITY, -INFINITY, NAN, 1, 1, -2 };
	uint64_t kind = mix64(seed) % 16, bits = mix64(~seed);

	if (!is_float(type) && kind < 8)
		bits = bits % 5 - 2;
	memcpy(element, &bits, reference_size(type));
	if (is_float(type) && kind < 14)
		reference_encode(type,
				 kind < 2 ? special[bits % ARRAY_SIZE(special)] :
					    (long double)(int32_t)bits / 987654321,
				 element);
}

/* Wraps an integer into the range of a type of this many bytes. */
static __int128 wrap(unsigned __int128 integer, size_t size, bool with_sign)
{
	__int128 range = (__int128)1 << 8 * size, rest = (__int128)(integer % range);

	return with_sign && rest >= range / 2 ? rest - range : rest;
}

static struct value value_of(enum fi_datatype type, const void *element, uint32_t rank)
{
	struct value value = { .rank = rank };
	uint64_t bits = 0;

	memcpy(&bits, element, reference_size(type));
	if (is_float(type)) {
		value.real = reference_decode(type, element);
	} else {
		value.integer = wrap(bits, reference_size(type), is_signed(type));
		value.real = (long double)value.integer;
	}
	return value;
}

/* A NaN beats any number, minus zero is less than plus zero, and the lower rank wins a tie. */
static struct value extreme(bool is_min, struct value a, struct value b)
{
	bool same = a.real == b.real && !signbit(a.real) == !signbit(b.real);

	if (isnan(a.real) != isnan(b.real))
		return isnan(a.real) ? a : b;
	if (same || isnan(a.real))
		return a.rank < b.rank ? a : b;
	return (a.real == b.real ? !!signbit(a.real) : a.real < b.real) == is_min ? a : b;
}

static struct value combine(struct reduction reduction, struct value a, struct value b)
{
	bool doubles = reduction.input == FI_DOUBLE || reduction.result == FI_DOUBLE;
	double x = (double)a.real, y = (double)b.real;
	unsigned __int128 m = a.integer, n = b.integer;

	switch ((int)reduction.op) {
	case FI_MIN:
	case FI_BRAID_MIN_WITH_RANK:
		return extreme(true, a, b);
	case FI_MAX:
	case FI_BRAID_MAX_WITH_RANK:
		return extreme(false, a, b);
	case FI_PROD:
		a.real = doubles ? x * y : (float)x * (float)y;
		m *= n;
		break;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		m = !!m + !!n;
		m = reduction.op == FI_LOR ? m > 0 : m == (reduction.op == FI_LAND ? 2U : 1U);
		break;
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
		m = reduction.op == FI_BOR ? m | n : reduction.op == FI_BAND ? m & n : m ^ n;
		break;
	default:
		a.real = doubles ? x + y : (float)x + (float)y;
		m += n;
	}
	a.integer = wrap(m, 8, is_signed(reduction.input));
	return a;
}

static bool is_first_of_its_leaf(const int *leaves, int rank)
{
	for (int other = 0; other < rank; other++) {
		if (leaves[other] == leaves[rank])
			return false;
	}
	return true;
}

void reference_reduce(struct reduction reduction, const void *elements, const int *leaves,
		      int members, void *result)
{
	size_t size = reference_size(reduction.input);
	struct value total = {};

	for (int first = 0; first < members; first++) {
		struct value part = value_of(reduction.input, elements + first * size, first);

		if (!is_first_of_its_leaf(leaves, first))
			continue;
		for (int rank = first + 1; rank < members; rank++) {
			if (leaves[rank] == leaves[first])
				part = combine(reduction, part,
					       value_of(reduction.input, elements + rank * size,
							rank));
		}
		total = first ? combine(reduction, total, part) : part;
	}
	if (reduction.op == FI_BRAID_AVERAGE) {
		total.integer /= members;
		total.real = (double)total.real / members;
	}
	if (is_logical(reduction.op))
		total.integer = !!total.integer;

	memset(result, 0, reference_result_size(reduction));
	if (is_float(reduction.result))
		reference_encode(reduction.result, total.real, result);
	else
		memcpy(result, &total.integer, reference_size(reduction.result));
	if (is_ranked(reduction.op))
		memcpy(result + reference_result_size(reduction) / 2, &total.rank,
		       sizeof(total.rank));
}

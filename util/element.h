/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Arithmetic on one element of any datatype, for the NIC's atomics and the switch's reductions.
 * The functions are always inlined, so a loop that passes a constant type and operation compiles
 * to the bare arithmetic.
 */
#ifndef BRAID_UTIL_ELEMENT_H
#define BRAID_UTIL_ELEMENT_H

#include <math.h>
#include <string.h>

#include "util/small_float.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are never byte-swapped");

#define ELEMENT_INLINE static always_inline

/* An element, widened without loss: integers are extended to 64 bits, and floats are doubles. */
union element {
	uint64_t u;
	int64_t i;
	double f;
};

/* These are bits, so that a condition such as "less or equal" is a mask. */
enum element_order {
	ELEMENT_LESS = 0x1,
	ELEMENT_EQUAL = 0x2,
	ELEMENT_GREATER = 0x4,
	ELEMENT_UNORDERED = 0x8, /* at least one of the two is a NaN */
};

#define ELEMENT_READ(type, from)                   \
	({                                         \
		type copy;                         \
		memcpy(&copy, from, sizeof(copy)); \
		copy;                              \
	})

/* The address need not be aligned. */
ELEMENT_INLINE union element element_load(enum braid_datatype type, const void *from)
{
	switch (type) {
	case BRAID_INT8:
		return (union element){ .i = (ELEMENT_READ(uint8_t, from) ^ 0x80) - 0x80 };
	case BRAID_UINT8:
		return (union element){ .u = ELEMENT_READ(uint8_t, from) };
	case BRAID_INT16:
		return (union element){ .i = ELEMENT_READ(int16_t, from) };
	case BRAID_UINT16:
		return (union element){ .u = ELEMENT_READ(uint16_t, from) };
	case BRAID_INT32:
		return (union element){ .i = ELEMENT_READ(int32_t, from) };
	case BRAID_UINT32:
		return (union element){ .u = ELEMENT_READ(uint32_t, from) };
	case BRAID_FLOAT:
		return (union element){ .f = ELEMENT_READ(float, from) };
	case BRAID_FLOAT16:
	case BRAID_BFLOAT16:
		return (union element){ .f = small_float_decode(type,
								ELEMENT_READ(uint16_t, from)) };
	case BRAID_FLOAT8_E4M3:
	case BRAID_FLOAT8_E5M2:
		return (union element){ .f = small_float_decode(type,
								ELEMENT_READ(uint8_t, from)) };
	default:
		return ELEMENT_READ(union element, from);
	}
}

/* Returns the element in the type's encoding, in the low bytes. Floats round to nearest even. */
ELEMENT_INLINE uint64_t element_encode(enum braid_datatype type, union element value)
{
	if (type == BRAID_FLOAT)
		return ELEMENT_READ(uint32_t, &(float){ (float)value.f });
	return type > BRAID_DOUBLE ? small_float_encode(type, value.f) : value.u;
}

/* Compares as C does, so the two floating-point zeroes are equal. */
ELEMENT_INLINE enum element_order element_compare(enum braid_datatype type, union element a,
						  union element b)
{
	if (braid_datatype_is_float(type))
		return a.f < b.f  ? ELEMENT_LESS :
		       a.f > b.f  ? ELEMENT_GREATER :
		       a.f == b.f ? ELEMENT_EQUAL :
				    ELEMENT_UNORDERED;
	if (braid_datatype_is_signed(type) ? a.i < b.i : a.u < b.u)
		return ELEMENT_LESS;
	return a.u == b.u ? ELEMENT_EQUAL : ELEMENT_GREATER;
}

ELEMENT_INLINE bool element_is_true(enum braid_datatype type, union element value)
{
	return braid_datatype_is_float(type) ? value.f != 0 : value.u != 0;
}

ELEMENT_INLINE union element element_from_bool(enum braid_datatype type, bool truth)
{
	return braid_datatype_is_float(type) ? (union element){ .f = truth } :
					       (union element){ .u = truth };
}

#define ELEMENT_ARITHMETIC(type, a, SIGN, b)                                         \
	(type == BRAID_FLOAT  ? (union element){ .f = (float)a.f SIGN(float) b.f } : \
	 type == BRAID_DOUBLE ? (union element){ .f = a.f SIGN b.f } :               \
				(union element){ .u = a.u SIGN b.u })

/*
 * Applies an operation in an integer type, BRAID_FLOAT or BRAID_DOUBLE. Callers do MIN and MAX
 * with element_compare(), because their rules differ: an atomic keeps the target unless the
 * operand compares as better, and a collective must give one result for any order of operands.
 */
ELEMENT_INLINE union element element_combine(enum braid_reduce_op op, enum braid_datatype type,
					     union element a, union element b)
{
	bool a_is_true = element_is_true(type, a), b_is_true = element_is_true(type, b);

	switch (op) {
	case BRAID_REDUCE_SUM:
		return ELEMENT_ARITHMETIC(type, a, +, b);
	case BRAID_REDUCE_PRODUCT:
		return ELEMENT_ARITHMETIC(type, a, *, b);
	case BRAID_REDUCE_LOGICAL_OR:
		return element_from_bool(type, a_is_true || b_is_true);
	case BRAID_REDUCE_LOGICAL_AND:
		return element_from_bool(type, a_is_true && b_is_true);
	case BRAID_REDUCE_LOGICAL_XOR:
		return element_from_bool(type, a_is_true != b_is_true);
	case BRAID_REDUCE_OR:
		return (union element){ .u = a.u | b.u };
	case BRAID_REDUCE_AND:
		return (union element){ .u = a.u & b.u };
	default:
		return (union element){ .u = a.u ^ b.u };
	}
}

#endif

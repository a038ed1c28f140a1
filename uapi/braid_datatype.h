/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The datatypes and reduction operations of the NIC's atomics and the switch's collectives. Their
 * values are in the device ABI and on the wire. Elements are little-endian.
 */
#ifndef BRAID_DATATYPE_H
#define BRAID_DATATYPE_H

#include "braid_types.h"

/* Each datatype and its size in bytes. The values are positions in this list, so only append. */
#define BRAID_DATATYPES(X)      \
	X(BRAID_INT8, 1)        \
	X(BRAID_UINT8, 1)       \
	X(BRAID_INT16, 2)       \
	X(BRAID_UINT16, 2)      \
	X(BRAID_INT32, 4)       \
	X(BRAID_UINT32, 4)      \
	X(BRAID_INT64, 8)       \
	X(BRAID_UINT64, 8)      \
	X(BRAID_FLOAT, 4)       \
	X(BRAID_DOUBLE, 8)      \
	X(BRAID_FLOAT16, 2)     \
	X(BRAID_BFLOAT16, 2)    \
	X(BRAID_FLOAT8_E4M3, 1) \
	X(BRAID_FLOAT8_E5M2, 1)

enum braid_datatype {
#define BRAID_DATATYPE_ENUM(name, size) name,
	BRAID_DATATYPES(BRAID_DATATYPE_ENUM)
#undef BRAID_DATATYPE_ENUM
	BRAID_DATATYPE_COUNT
};

/*
 * Integer arithmetic wraps, and the logical operations give 0 or 1. Atomics and collectives each
 * number their further operations from BRAID_REDUCE_OPS upwards.
 */
enum braid_reduce_op {
	BRAID_REDUCE_MIN,
	BRAID_REDUCE_MAX,
	BRAID_REDUCE_SUM,
	BRAID_REDUCE_PRODUCT,
	BRAID_REDUCE_LOGICAL_OR,
	BRAID_REDUCE_LOGICAL_AND,
	BRAID_REDUCE_OR,
	BRAID_REDUCE_AND,
	BRAID_REDUCE_LOGICAL_XOR,
	BRAID_REDUCE_XOR,
	BRAID_REDUCE_OPS
};

static inline __u32 braid_datatype_size(enum braid_datatype type)
{
#define BRAID_DATATYPE_SIZE(name, size) size,
	static const __u8 sizes[] = { BRAID_DATATYPES(BRAID_DATATYPE_SIZE) };
#undef BRAID_DATATYPE_SIZE

	return sizes[type];
}

static inline int braid_datatype_is_float(enum braid_datatype type)
{
	return type >= BRAID_FLOAT;
}

/* For integer types only. Each signed type comes just before the unsigned one of its size. */
static inline int braid_datatype_is_signed(enum braid_datatype type)
{
	return type % 2 == 0;
}

static inline int braid_reduce_is_logical(__u32 op)
{
	return op == BRAID_REDUCE_LOGICAL_OR || op == BRAID_REDUCE_LOGICAL_AND ||
	       op == BRAID_REDUCE_LOGICAL_XOR;
}

static inline int braid_reduce_is_bitwise(__u32 op)
{
	return op == BRAID_REDUCE_OR || op == BRAID_REDUCE_AND || op == BRAID_REDUCE_XOR;
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What BRAID_OP_ATOMIC can do. Elements are little-endian, and each is changed atomically. */
#ifndef BRAID_ATOMIC_H
#define BRAID_ATOMIC_H

#include "braid_types.h"

/* Bytes of target that one operation may cover. */
#define BRAID_MAX_ATOMIC 512

enum braid_atomic_type {
	BRAID_INT8,
	BRAID_UINT8,
	BRAID_INT16,
	BRAID_UINT16,
	BRAID_INT32,
	BRAID_UINT32,
	BRAID_INT64,
	BRAID_UINT64,
	BRAID_FLOAT,
	BRAID_DOUBLE,
	BRAID_ATOMIC_TYPES
};

/* Integers wrap. The logical operations give 0 or 1, and the bitwise ones take no floats. */
enum braid_atomic_op {
	BRAID_ATOMIC_MIN,
	BRAID_ATOMIC_MAX,
	BRAID_ATOMIC_SUM,
	BRAID_ATOMIC_PRODUCT,
	BRAID_ATOMIC_LOGICAL_OR,
	BRAID_ATOMIC_LOGICAL_AND,
	BRAID_ATOMIC_OR,
	BRAID_ATOMIC_AND,
	BRAID_ATOMIC_LOGICAL_XOR,
	BRAID_ATOMIC_XOR,
	BRAID_ATOMIC_READ, /* ignores its operands */
	BRAID_ATOMIC_WRITE,
	/* The rest have comparands. These store the operand if the comparand is ... the target. */
	BRAID_ATOMIC_SWAP_IF_EQUAL,
	BRAID_ATOMIC_SWAP_IF_UNEQUAL,
	BRAID_ATOMIC_SWAP_IF_AT_MOST,
	BRAID_ATOMIC_SWAP_IF_LESS,
	BRAID_ATOMIC_SWAP_IF_AT_LEAST,
	BRAID_ATOMIC_SWAP_IF_GREATER,
	BRAID_ATOMIC_SWAP_MASKED, /* stores the operand's bits where the comparand's are set */
	BRAID_ATOMIC_OPS
};

/* Names an operation, in a descriptor's argument[0] and on the wire. Other bits must be zero. */
#define BRAID_ATOMIC(op, type) ((__u64)(op) | (__u64)(type) << 8)
#define BRAID_ATOMIC_FETCH 0x10000ULL /* the former values come back */

static inline __u32 braid_atomic_size(enum braid_atomic_type type)
{
	return type < BRAID_FLOAT ? 1U << type / 2 : type == BRAID_FLOAT ? 4 : 8;
}

/* A payload is the operands, and then as many comparands if this says so. */
static inline int braid_atomic_compares(enum braid_atomic_op op)
{
	return op >= BRAID_ATOMIC_SWAP_IF_EQUAL;
}

static inline int braid_atomic_valid(__u32 op, __u32 type)
{
	int bitwise = op == BRAID_ATOMIC_OR || op == BRAID_ATOMIC_AND || op == BRAID_ATOMIC_XOR ||
		      op == BRAID_ATOMIC_SWAP_MASKED;

	return op < BRAID_ATOMIC_OPS && type < (bitwise ? BRAID_FLOAT : BRAID_ATOMIC_TYPES);
}

#endif

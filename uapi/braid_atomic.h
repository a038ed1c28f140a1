/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The operations of BRAID_OP_ATOMIC. One work request covers an array of elements at the target,
 * and each element is updated atomically by itself.
 */
#ifndef BRAID_ATOMIC_H
#define BRAID_ATOMIC_H

#include "braid_datatype.h"

/* The most bytes of target memory that one operation may cover. */
#define BRAID_MAX_ATOMIC 512

/* Atomics support every enum braid_datatype below this value. */
#define BRAID_ATOMIC_TYPES (BRAID_DOUBLE + 1)

/* Every enum braid_reduce_op is an atomic operation too. These are the others. */
enum braid_atomic_op {
	BRAID_ATOMIC_READ = BRAID_REDUCE_OPS, /* ignores its operands */
	BRAID_ATOMIC_WRITE,
	/* Compare and swap: SWAP_IF_LESS stores the operand if comparand < target, and so on. */
	BRAID_ATOMIC_SWAP_IF_EQUAL,
	BRAID_ATOMIC_SWAP_IF_UNEQUAL,
	BRAID_ATOMIC_SWAP_IF_AT_MOST,
	BRAID_ATOMIC_SWAP_IF_LESS,
	BRAID_ATOMIC_SWAP_IF_AT_LEAST,
	BRAID_ATOMIC_SWAP_IF_GREATER,
	BRAID_ATOMIC_SWAP_MASKED, /* stores the operand's bits where the comparand's are set */
	BRAID_ATOMIC_OPS
};

/* Encodes an operation for a WQE's argument[0] and for the wire. Other bits must be zero. */
#define BRAID_ATOMIC(op, type) ((__u64)(op) | (__u64)(type) << 8)
#define BRAID_ATOMIC_FETCH 0x10000ULL /* the responder returns the target's previous values */

/* The payload holds the operands. If this is true, an equal number of comparands follows them. */
static inline int braid_atomic_compares(__u32 op)
{
	return op >= BRAID_ATOMIC_SWAP_IF_EQUAL;
}

static inline int braid_atomic_valid(__u32 op, __u32 type)
{
	int bitwise = braid_reduce_is_bitwise(op) || op == BRAID_ATOMIC_SWAP_MASKED;

	return op < BRAID_ATOMIC_OPS && type < (bitwise ? BRAID_FLOAT : BRAID_ATOMIC_TYPES);
}

#endif

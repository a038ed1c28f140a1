/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A slow reference implementation of the reductions. It shares no code with the product. */
#ifndef BRAID_TESTS_HARNESS_REFERENCE_H
#define BRAID_TESTS_HARNESS_REFERENCE_H

#include "util/base.h"
#include "provider/libfabric/fi_ext_braid.h"

#define REFERENCE_TYPES 14
#define REFERENCE_OPS 13

extern const enum fi_datatype reference_types[REFERENCE_TYPES];
extern const enum fi_op reference_ops[REFERENCE_OPS];

struct reduction {
	enum fi_op op;
	enum fi_datatype input, result;
};

bool reference_is_valid(struct reduction reduction);
size_t reference_size(enum fi_datatype type);
size_t reference_result_size(struct reduction reduction);

/* Decodes a float of any type exactly, and encodes a value as the nearest such float. */
long double reference_decode(enum fi_datatype type, const void *element);
void reference_encode(enum fi_datatype type, long double value, void *element);

/* Generates a random operand. Zeroes, ties, NaNs and extreme values are all common. */
void reference_draw(enum fi_datatype type, uint64_t seed, void *element);

/*
 * Reduces an array of one element from each member. leaves identifies each member's switch. The
 * members of each switch are combined first, and then the switches, both in the order of rank.
 */
void reference_reduce(struct reduction reduction, const void *elements, const int *leaves,
		      int members, void *result);

#endif

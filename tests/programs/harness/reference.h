/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What a reduction must give, worked out the slow way. It shares no code with the switch. */
#ifndef BRAID_TESTS_REFERENCE_H
#define BRAID_TESTS_REFERENCE_H

#include "lib/base.h"
#include "provider/fi_ext_braid.h"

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

/* A float of any type, exactly, and the nearest one to a value. */
long double reference_decode(enum fi_datatype type, const void *element);
void reference_encode(enum fi_datatype type, long double value, void *element);

/* An operand, drawn so that zeroes, ties, NaNs and extremes are all common. */
void reference_draw(enum fi_datatype type, uint64_t seed, void *element);

/*
 * Reduces one element of each member, in a row. leaves says which switch each is on: those
 * of one switch are combined first, and then the switches, each in the order of rank.
 */
void reference_reduce(struct reduction reduction, const void *elements, const int *leaves,
		      int members, void *result);

#endif

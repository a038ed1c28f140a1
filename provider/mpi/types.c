// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/mpi/types.h"

/* This is far more than one call can hold, yet small enough that no size overflows. */
#define MAX_COUNT (1LL << 48)
#define MAX_ELEMENT_SIZE 8

/*
 * The classes of operation that the MPI standard allows on a type. Other combinations go to MPI,
 * which reports the error.
 */
enum {
	ARITHMETIC = 1,
	LOGICAL = 2,
	BITWISE = 4,
	IS_SIGNED = 8,
	IS_FLOAT = 16,

	UNSIGNED = ARITHMETIC | LOGICAL | BITWISE,
	SIGNED = UNSIGNED | IS_SIGNED,
	INTEGER = ARITHMETIC | BITWISE | IS_SIGNED, /* Fortran integers, MPI_AINT and the like */
	FLOATING = ARITHMETIC | IS_FLOAT,
};

/* Handles are not compile-time constants in every MPI, so these tables are built on each call. */
static int kind_of(MPI_Datatype type)
{
	const struct {
		MPI_Datatype type;
		int kind;
	} types[] = {
		{ MPI_DOUBLE, FLOATING },
		{ MPI_FLOAT, FLOATING },
		{ MPI_INT, SIGNED },
		{ MPI_UNSIGNED, UNSIGNED },
		{ MPI_LONG, SIGNED },
		{ MPI_UNSIGNED_LONG, UNSIGNED },
		{ MPI_LONG_LONG, SIGNED },
		{ MPI_UNSIGNED_LONG_LONG, UNSIGNED },
		{ MPI_SHORT, SIGNED },
		{ MPI_UNSIGNED_SHORT, UNSIGNED },
		{ MPI_SIGNED_CHAR, SIGNED },
		{ MPI_UNSIGNED_CHAR, UNSIGNED },
		{ MPI_INT8_T, SIGNED },
		{ MPI_UINT8_T, UNSIGNED },
		{ MPI_INT16_T, SIGNED },
		{ MPI_UINT16_T, UNSIGNED },
		{ MPI_INT32_T, SIGNED },
		{ MPI_UINT32_T, UNSIGNED },
		{ MPI_INT64_T, SIGNED },
		{ MPI_UINT64_T, UNSIGNED },
		{ MPI_C_BOOL, LOGICAL },
		{ MPI_CXX_BOOL, LOGICAL },
		{ MPI_BYTE, BITWISE },
		{ MPI_AINT, INTEGER },
		{ MPI_OFFSET, INTEGER },
		{ MPI_COUNT, INTEGER },
		{ MPI_DOUBLE_PRECISION, FLOATING },
		{ MPI_REAL, FLOATING },
		{ MPI_INTEGER, INTEGER },
		{ MPI_LOGICAL, LOGICAL },
#ifdef MPI_INTEGER8 /* An MPI that was built without Fortran lacks the types that name a size. */
		{ MPI_REAL4, FLOATING },
		{ MPI_REAL8, FLOATING },
		{ MPI_INTEGER1, INTEGER },
		{ MPI_INTEGER2, INTEGER },
		{ MPI_INTEGER4, INTEGER },
		{ MPI_INTEGER8, INTEGER },
#endif
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (types[i].type == type)
			return types[i].kind;
	}
	return 0;
}

/* Returns the operation's class, or 0 if the switch does not support it. */
static int find_op(MPI_Op op, enum fi_op *found)
{
	const struct {
		MPI_Op mpi;
		enum fi_op fabric;
		int kind;
	} ops[] = {
		{ MPI_SUM, FI_SUM, ARITHMETIC }, { MPI_PROD, FI_PROD, ARITHMETIC },
		{ MPI_MIN, FI_MIN, ARITHMETIC }, { MPI_MAX, FI_MAX, ARITHMETIC },
		{ MPI_LAND, FI_LAND, LOGICAL },	 { MPI_LOR, FI_LOR, LOGICAL },
		{ MPI_LXOR, FI_LXOR, LOGICAL },	 { MPI_BAND, FI_BAND, BITWISE },
		{ MPI_BOR, FI_BOR, BITWISE },	 { MPI_BXOR, FI_BXOR, BITWISE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		if (ops[i].mpi == op) {
			*found = ops[i].fabric;
			return ops[i].kind;
		}
	}
	return 0;
}

static bool is_named(MPI_Datatype type)
{
	int combiner = MPI_UNDEFINED;
#if MPI_VERSION >= 4 /* The older function fails on a type that has large counts. */
	MPI_Count counts[4];

	PMPI_Type_get_envelope_c(type, &counts[0], &counts[1], &counts[2], &counts[3], &combiner);
#else
	int counts[3];

	PMPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &combiner);
#endif
	return combiner == MPI_COMBINER_NAMED;
}

/* Returns 0 unless the type is predefined and has no gaps. */
static size_t contiguous_size(MPI_Datatype type)
{
	MPI_Aint start, extent;
	int size;

	if (type == MPI_DATATYPE_NULL || !is_named(type))
		return 0;
	PMPI_Type_get_extent(type, &start, &extent);
	PMPI_Type_size(type, &size);
	return !start && extent == size ? size : 0;
}

/*
 * All ranks pass the same operation, but they may name one type differently, as C and Fortran do. A
 * rank that does not recognise its type can therefore rely only on the size being the same
 * elsewhere.
 */
bool reduction_is_never_offloaded(MPI_Datatype type, MPI_Op op)
{
	return !find_op(op, &(enum fi_op){ 0 }) || contiguous_size(type) > MAX_ELEMENT_SIZE;
}

bool translate_reduction(MPI_Count count, MPI_Datatype type, MPI_Op op, struct call *call)
{
	size_t size = contiguous_size(type);
	int kind = kind_of(type);

	if (count < 0 || count > MAX_COUNT || !(kind & find_op(op, &call->op)) ||
	    !is_power_of_two(size) || size > MAX_ELEMENT_SIZE)
		return false;
	call->count = count;
	call->element_size = size;
	if (kind & IS_FLOAT)
		call->type = size == sizeof(float) ? FI_FLOAT : FI_DOUBLE;
	else
		/*
		 * libfabric lists the integer types by size, with each signed type before the
		 * unsigned one.
		 */
		call->type = (kind & IS_SIGNED ? FI_INT8 : FI_UINT8) + 2 * __builtin_ctz(size);
	return true;
}

bool translate_bytes(MPI_Count count, MPI_Datatype type, struct call *call)
{
	size_t size = contiguous_size(type);

	if (count < 0 || count > MAX_COUNT || !size)
		return false;
	call->count = count * size;
	call->element_size = 1;
	call->type = FI_UINT8;
	return true;
}

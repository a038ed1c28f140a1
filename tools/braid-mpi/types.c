// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* MPI's datatypes and operations, as libfabric's. */
#include "tools/braid-mpi/offload.h"

/* MPI allows each operation only on some kinds of type, and is left to say so for the others. */
enum {
	ARITHMETIC = 1,
	LOGICAL = 2,
	BITWISE = 4,
	INTEGER = ARITHMETIC | LOGICAL | BITWISE,
};

#define BY_SIZE(type, first) ((enum fi_datatype)((first) + 2 * __builtin_ctz(sizeof(type))))
#define SIGNED(type) BY_SIZE(type, FI_INT8), INTEGER
#define UNSIGNED(type) BY_SIZE(type, FI_UINT8), INTEGER

/* Handles are not constants in every MPI, so these tables are made as they are used. */
static int find_type(MPI_Datatype type, enum fi_datatype *found)
{
	const struct {
		MPI_Datatype mpi;
		enum fi_datatype fabric;
		int takes;
	} types[] = {
		{ MPI_DOUBLE, FI_DOUBLE, ARITHMETIC },
		{ MPI_FLOAT, FI_FLOAT, ARITHMETIC },
		{ MPI_INT, SIGNED(int) },
		{ MPI_UNSIGNED, UNSIGNED(int) },
		{ MPI_LONG, SIGNED(long) },
		{ MPI_UNSIGNED_LONG, UNSIGNED(long) },
		{ MPI_LONG_LONG, SIGNED(long long) },
		{ MPI_UNSIGNED_LONG_LONG, UNSIGNED(long long) },
		{ MPI_SHORT, SIGNED(short) },
		{ MPI_UNSIGNED_SHORT, UNSIGNED(short) },
		{ MPI_SIGNED_CHAR, SIGNED(char) },
		{ MPI_UNSIGNED_CHAR, UNSIGNED(char) },
		{ MPI_INT8_T, SIGNED(int8_t) },
		{ MPI_UINT8_T, UNSIGNED(int8_t) },
		{ MPI_INT16_T, SIGNED(int16_t) },
		{ MPI_UINT16_T, UNSIGNED(int16_t) },
		{ MPI_INT32_T, SIGNED(int32_t) },
		{ MPI_UINT32_T, UNSIGNED(int32_t) },
		{ MPI_INT64_T, SIGNED(int64_t) },
		{ MPI_UINT64_T, UNSIGNED(int64_t) },
		{ MPI_C_BOOL, FI_UINT8, LOGICAL },
		{ MPI_BYTE, FI_UINT8, BITWISE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (types[i].mpi == type) {
			*found = types[i].fabric;
			return types[i].takes;
		}
	}
	return 0;
}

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

bool translate_reduction(MPI_Datatype type, MPI_Op op, struct call *call)
{
	return find_type(type, &call->type) & find_op(op, &call->op);
}

bool translate_bytes(int count, MPI_Datatype type, size_t *bytes)
{
	int integers, addresses, types, combiner, size;
	MPI_Aint start, extent;

	if (count < 0 || type == MPI_DATATYPE_NULL)
		return false;
	PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
	PMPI_Type_get_extent(type, &start, &extent);
	PMPI_Type_size(type, &size);
	*bytes = (size_t)count * size;
	return combiner == MPI_COMBINER_NAMED && !start && extent == size;
}

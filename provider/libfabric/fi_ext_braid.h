/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Braid's extensions to libfabric's collectives. Pass these values where the calls of
 * fi_collective(3) take an enum fi_op or an enum fi_datatype. See fi_braid(7).
 */
#ifndef FI_EXT_BRAID_H
#define FI_EXT_BRAID_H

#include <rdma/fi_domain.h>
#include <stdint.h>

/* The sum, divided by the number of members. For integers, it is rounded towards zero. */
#define FI_BRAID_AVERAGE ((enum fi_op)0x180)

/* The minimum or maximum, and the lowest rank that has it. Each result is an FI_BRAID_PAIR(). */
#define FI_BRAID_MIN_WITH_RANK ((enum fi_op)0x181)
#define FI_BRAID_MAX_WITH_RANK ((enum fi_op)0x182)

#define FI_BRAID_PAIR(type)    \
	struct {               \
		type value;    \
		uint32_t rank; \
	}

/* libfabric 2.0's FI_FLOAT16 and so on, for programs that are built against an older one. */
#define FI_BRAID_FLOAT16 ((enum fi_datatype)16)
#define FI_BRAID_BFLOAT16 ((enum fi_datatype)17)
#define FI_BRAID_FLOAT8_E4M3 ((enum fi_datatype)18)
#define FI_BRAID_FLOAT8_E5M2 ((enum fi_datatype)19)

/* Gives a reduction different input and result types. Both must be integers, or both floats. */
#define FI_BRAID_CONVERT(input, result) ((enum fi_datatype)(0x10000 | (result) << 8 | (input)))

#endif

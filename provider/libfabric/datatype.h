/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Translates libfabric's datatypes and operations to Braid's, for atomics and collectives. An
 * unsupported value becomes one past Braid's last, which the caller's validity check refuses.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_DATATYPE_H
#define BRAID_PROVIDER_LIBFABRIC_DATATYPE_H

#include "collective/plan.h"
#include "provider/libfabric/fi_ext_braid.h"
#include "uapi/braid_atomic.h"

static_assert((int)FI_DOUBLE == BRAID_DOUBLE && (int)FI_BXOR == BRAID_REDUCE_XOR &&
		      (int)FI_MSWAP == BRAID_ATOMIC_SWAP_MASKED,
	      "up to these values, Braid's numbering is libfabric's");

static inline uint8_t braid_fi_datatype(unsigned int type)
{
	if (type >= FI_BRAID_FLOAT16 && type <= FI_BRAID_FLOAT8_E5M2)
		return BRAID_FLOAT16 + type - FI_BRAID_FLOAT16;
	return type <= FI_DOUBLE ? type : BRAID_DATATYPE_COUNT;
}

static inline uint8_t braid_fi_atomic_op(unsigned int op)
{
	return op <= FI_MSWAP ? op : BRAID_ATOMIC_OPS;
}

static inline uint8_t braid_fi_collective_op(unsigned int op)
{
	if (op >= FI_BRAID_AVERAGE && op <= FI_BRAID_MAX_WITH_RANK)
		return COLL_AVERAGE + op - FI_BRAID_AVERAGE;
	return op <= FI_BXOR ? op : COLL_OPS;
}

#endif

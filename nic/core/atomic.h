/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The responder's execution of atomic operations on registered memory. */
#ifndef BRAID_NIC_CORE_ATOMIC_H
#define BRAID_NIC_CORE_ATOMIC_H

#include "nic/core/mr.h"
#include "uapi/braid_atomic.h"

struct atomic {
	uint8_t op; /* enum braid_reduce_op or enum braid_atomic_op */
	uint8_t type; /* enum braid_datatype */
	bool fetches; /* the requester wants the target's previous values */
	uint32_t length; /* bytes of target memory, and of the fetched result */
};

/*
 * Decodes a BRAID_ATOMIC() word and checks the payload's size. Returns false if either is invalid.
 */
bool atomic_decode(uint64_t word, uint64_t payload, struct atomic *atomic);

/* Returns the BRAID_ACCESS_* right that the target MR must grant. */
uint32_t atomic_access(const struct atomic *atomic);

/*
 * Updates the target one element at a time, and stores the previous values in old. Returns false at
 * the first element that cannot be updated; earlier elements stay updated.
 */
bool atomic_execute(const struct mr_table *mrs, const struct sge *target,
		    const struct atomic *atomic, const uint8_t *payload, uint8_t *old);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Atomic operations on registered memory. */
#ifndef BRAID_NIC_ATOMIC_H
#define BRAID_NIC_ATOMIC_H

#include "nic/region.h"
#include "uapi/braid_atomic.h"

struct atomic {
	uint8_t op; /* enum braid_atomic_op */
	uint8_t type; /* enum braid_atomic_type */
	bool fetches;
	uint32_t length; /* of the target, and of the result */
};

/* Reads a BRAID_ATOMIC() word and its payload's size. Returns false if they are malformed. */
bool atomic_decode(uint64_t word, uint64_t payload, struct atomic *atomic);

/* The BRAID_ACCESS_* that its target must grant. */
uint32_t atomic_access(const struct atomic *atomic);

/* Stores the former values in old. Returns false at the first element that is refused. */
bool atomic_execute(const struct regions *regions, const struct span *target,
		    const struct atomic *atomic, const uint8_t *payload, uint8_t *old);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Runs one collective call, described in libfabric's terms, at the switch. */
#ifndef BRAID_PROVIDER_MPI_OFFLOAD_H
#define BRAID_PROVIDER_MPI_OFFLOAD_H

#include "provider/mpi/group.h"

struct call {
	enum fi_collective_op kind;
	const void *source;
	void *result; /* NULL at the root of an in-place scatter */
	size_t count; /* elements in one rank's block */
	size_t element_size;
	enum fi_datatype type;
	enum fi_op op;
	int root;
};

/*
 * Returns true and sets the MPI status if the call is finished. Returns false, at all ranks, if MPI
 * must perform it instead. A rank that cannot translate its arguments passes a NULL call, which
 * forces that fall-back.
 */
bool offload(struct group *group, const struct call *call, int *status);
uint64_t offloaded_calls(void);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What libbraid-mpi.so's files share: one endpoint for the process, and a group for a communicator. */
#ifndef BRAID_MPI_OFFLOAD_H
#define BRAID_MPI_OFFLOAD_H

#include <mpi.h>
#include <rdma/fi_collective.h>

#include "lib/base.h"

struct group {
	MPI_Comm comm;
	int rank, size;
	struct fid_mc *mc; /* NULL if the communicator is left to MPI */
	fi_addr_t *members; /* by rank */
};

struct call {
	enum fi_collective_op kind;
	const void *source;
	void *result;
	size_t count;
	enum fi_datatype type;
	enum fi_op op;
	int root;
};

/*
 * NULL if the communicator is left to MPI, as it then is at all its ranks. The first
 * call for a communicator is collective.
 */
struct group *group_of(MPI_Comm comm);
/* Ends every group and the endpoint, and prints the count if it is wanted. */
void offload_finish(void);

/*
 * Returns false, at all ranks, if MPI must do it after all. Otherwise gives an MPI status.
 * A rank that cannot describe its part passes NULL, which makes that so.
 */
bool offload(const struct group *group, const struct call *call, int *status);

/* Each returns false for what MPI must do itself. */
bool translate_reduction(MPI_Datatype type, MPI_Op op, struct call *call);
/* For a collective that only moves count elements: how many bytes they are. */
bool translate_bytes(int count, MPI_Datatype type, size_t *bytes);

#endif

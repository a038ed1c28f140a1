// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The calls that are taken over. In a reduction MPI has all ranks give the same type and
 * operation, so each can decide alone. In the others they need not, so one whose type is
 * derived takes part even so, and spoils the call for all.
 */
#include <stdlib.h>

#include "tools/braid-mpi/offload.h"

#define EXPORT __attribute__((visibility("default")))

static bool is_rank(const struct group *group, int rank)
{
	return group && rank >= 0 && rank < group->size;
}

EXPORT int MPI_Finalize(void)
{
	offload_finish();
	return PMPI_Finalize();
}

EXPORT int MPI_Barrier(MPI_Comm comm)
{
	const struct group *group = group_of(comm);
	int status;

	if (group && offload(group, &(struct call){ .kind = FI_BARRIER }, &status))
		return status;
	return PMPI_Barrier(comm);
}

static bool reduce(enum fi_collective_op kind, const void *source, void *result, int count,
		   MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm, int *status)
{
	struct call call = { kind, source == MPI_IN_PLACE ? result : source, result, count,
			     .root = root };
	const struct group *group;

	if (count < 0 || !translate_reduction(type, op, &call) ||
	    (kind == FI_REDUCE_SCATTER && source == MPI_IN_PLACE))
		return false;
	group = group_of(comm);
	return is_rank(group, root) && offload(group, &call, status);
}

EXPORT int MPI_Allreduce(const void *source, void *result, int count, MPI_Datatype type, MPI_Op op,
			 MPI_Comm comm)
{
	int status;

	if (reduce(FI_ALLREDUCE, source, result, count, type, op, 0, comm, &status))
		return status;
	return PMPI_Allreduce(source, result, count, type, op, comm);
}

EXPORT int MPI_Reduce(const void *source, void *result, int count, MPI_Datatype type, MPI_Op op,
		      int root, MPI_Comm comm)
{
	int status;

	if (reduce(FI_REDUCE, source, result, count, type, op, root, comm, &status))
		return status;
	return PMPI_Reduce(source, result, count, type, op, root, comm);
}

EXPORT int MPI_Reduce_scatter_block(const void *source, void *result, int count, MPI_Datatype type,
				    MPI_Op op, MPI_Comm comm)
{
	int status;

	if (reduce(FI_REDUCE_SCATTER, source, result, count, type, op, 0, comm, &status))
		return status;
	return PMPI_Reduce_scatter_block(source, result, count, type, op, comm);
}

EXPORT int MPI_Reduce_scatter(const void *source, void *result, const int counts[],
			      MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
	const struct group *group = group_of(comm);
	bool equal = group && counts;
	int status;

	for (int rank = 1; equal && rank < group->size; rank++)
		equal = counts[rank] == counts[0];
	if (equal &&
	    reduce(FI_REDUCE_SCATTER, source, result, counts[0], type, op, 0, comm, &status))
		return status;
	return PMPI_Reduce_scatter(source, result, counts, type, op, comm);
}

EXPORT int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
	struct call call = { FI_BROADCAST, buffer, buffer, .type = FI_UINT8, .root = root };
	const struct group *group = group_of(comm);
	int status;

	if (is_rank(group, root) &&
	    offload(group, translate_bytes(count, type, &call.count) ? &call : NULL, &status))
		return status;
	return PMPI_Bcast(buffer, count, type, root, comm);
}

/* One of a call's two buffers, which MPI may ignore at this rank. */
struct side {
	bool matters;
	int count;
	MPI_Datatype type;
};

static bool measure(struct side given, struct side got, size_t *bytes)
{
	size_t other;

	if (!given.matters || !got.matters)
		return given.matters ? translate_bytes(given.count, given.type, bytes) :
				       translate_bytes(got.count, got.type, bytes);
	return translate_bytes(given.count, given.type, bytes) &&
	       translate_bytes(got.count, got.type, &other) && other == *bytes;
}

static bool gather(enum fi_collective_op kind, const void *source, struct side given, void *result,
		   struct side got, int root, MPI_Comm comm, int *status)
{
	struct call call = { kind, source, result, .type = FI_UINT8, .root = root };
	const struct group *group = group_of(comm);
	bool plain;

	if (!is_rank(group, root))
		return false;
	given.matters = source != MPI_IN_PLACE;
	got.matters = kind != FI_GATHER || group->rank == root;
	plain = (given.matters || got.matters) && measure(given, got, &call.count);
	if (!given.matters)
		call.source = result + group->rank * call.count;
	return offload(group, plain ? &call : NULL, status);
}

#define GIVEN ((struct side){ .count = source_count, .type = source_type })
#define GOT ((struct side){ .count = result_count, .type = result_type })

EXPORT int MPI_Allgather(const void *source, int source_count, MPI_Datatype source_type,
			 void *result, int result_count, MPI_Datatype result_type, MPI_Comm comm)
{
	int status;

	if (gather(FI_ALLGATHER, source, GIVEN, result, GOT, 0, comm, &status))
		return status;
	return PMPI_Allgather(source, source_count, source_type, result, result_count, result_type,
			      comm);
}

EXPORT int MPI_Gather(const void *source, int source_count, MPI_Datatype source_type, void *result,
		      int result_count, MPI_Datatype result_type, int root, MPI_Comm comm)
{
	int status;

	if (gather(FI_GATHER, source, GIVEN, result, GOT, root, comm, &status))
		return status;
	return PMPI_Gather(source, source_count, source_type, result, result_count, result_type,
			   root, comm);
}

EXPORT int MPI_Alltoall(const void *source, int source_count, MPI_Datatype source_type,
			void *result, int result_count, MPI_Datatype result_type, MPI_Comm comm)
{
	int status;

	if (source != MPI_IN_PLACE &&
	    gather(FI_ALLTOALL, source, GIVEN, result, GOT, 0, comm, &status))
		return status;
	return PMPI_Alltoall(source, source_count, source_type, result, result_count, result_type,
			     comm);
}

static bool scatter(const void *source, struct side given, void *result, struct side got, int root,
		    MPI_Comm comm, int *status)
{
	struct call call = { FI_SCATTER, source, result, .type = FI_UINT8, .root = root };
	const struct group *group = group_of(comm);
	void *unwanted = NULL;
	bool done;

	if (!is_rank(group, root))
		return false;
	given.matters = group->rank == root;
	got.matters = result != MPI_IN_PLACE;
	done = (given.matters || got.matters) && measure(given, got, &call.count);
	/* In place, the root's own share stays where it is, in memory that may be constant. */
	if (done && !got.matters) {
		unwanted = malloc(call.count + 1);
		call.result = unwanted;
	}
	done = offload(group, done ? &call : NULL, status);
	free(unwanted);
	return done;
}

EXPORT int MPI_Scatter(const void *source, int source_count, MPI_Datatype source_type, void *result,
		       int result_count, MPI_Datatype result_type, int root, MPI_Comm comm)
{
	int status;

	if (scatter(source, GIVEN, result, GOT, root, comm, &status))
		return status;
	return PMPI_Scatter(source, source_count, source_type, result, result_count, result_type,
			    root, comm);
}

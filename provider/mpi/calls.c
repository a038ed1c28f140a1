// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The MPI collectives that this library intercepts, and their translation to libfabric calls.
 *
 * All ranks must agree on whether a call goes to the switch. So a rank passes a call straight to
 * MPI only for a reason that the MPI standard makes the same at every rank, such as a user
 * operation. For any other reason, such as a derived datatype, it passes NULL to offload(), which
 * makes every rank fall back to MPI.
 */
#include "provider/mpi/types.h"

/* Each handler below returns true, and sets the MPI status, if it has performed the call. */

static struct group *rooted_group(MPI_Comm comm, int root)
{
	struct group *group = group_of(comm);

	return group && root >= 0 && root < group->size ? group : NULL;
}

static bool barrier(MPI_Comm comm, int *status)
{
	struct group *group = group_of(comm);

	return group && offload(group, &(struct call){ .kind = FI_BARRIER }, status);
}

static bool reduction(enum fi_collective_op kind, const void *source, void *result, MPI_Count count,
		      MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm, int *status)
{
	struct call call = { kind, source == MPI_IN_PLACE ? result : source, result, .root = root };
	struct group *group = rooted_group(comm, root);

	if (!group || reduction_is_never_offloaded(type, op))
		return false;
	return offload(group, translate_reduction(count, type, op, &call) ? &call : NULL, status);
}

static bool allreduce(const void *source, void *result, MPI_Count count, MPI_Datatype type,
		      MPI_Op op, MPI_Comm comm, int *status)
{
	return reduction(FI_ALLREDUCE, source, result, count, type, op, 0, comm, status);
}

static bool reduce(const void *source, void *result, MPI_Count count, MPI_Datatype type, MPI_Op op,
		   int root, MPI_Comm comm, int *status)
{
	return reduction(FI_REDUCE, source, result, count, type, op, root, comm, status);
}

static bool reduce_scatter_block(const void *source, void *result, MPI_Count count,
				 MPI_Datatype type, MPI_Op op, MPI_Comm comm, int *status)
{
	return source != MPI_IN_PLACE &&
	       reduction(FI_REDUCE_SCATTER, source, result, count, type, op, 0, comm, status);
}

/* This is a macro because counts may be an array of int or of MPI_Count. */
#define reduce_scatter(source, result, counts, type, op, comm, status)                            \
	({                                                                                        \
		const struct group *group = group_of(comm);                                       \
		bool equal = group && counts;                                                     \
                                                                                                  \
		for (int rank = 1; equal && rank < group->size; rank++)                           \
			equal = counts[rank] == counts[0];                                        \
		equal ? reduce_scatter_block(source, result, counts[0], type, op, comm, status) : \
			false;                                                                    \
	})

static bool broadcast(void *buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm,
		      int *status)
{
	struct call call = { FI_BROADCAST, buffer, buffer, .root = root };
	struct group *group = rooted_group(comm, root);

	return group && offload(group, translate_bytes(count, type, &call) ? &call : NULL, status);
}

/*
 * A call's send or receive buffer. As in the MPI standard, one that is not significant at this rank
 * is ignored.
 */
struct buffer_desc {
	bool significant;
	MPI_Count count;
	MPI_Datatype type;
};

static bool translate_buffers(struct buffer_desc sent, struct buffer_desc received,
			      struct call *call)
{
	struct call other;

	if (!sent.significant)
		return received.significant && translate_bytes(received.count, received.type, call);
	return translate_bytes(sent.count, sent.type, call) &&
	       (!received.significant || (translate_bytes(received.count, received.type, &other) &&
					  other.count == call->count));
}

#define BUFFERS(count_type)                                                                  \
	const void *source, count_type source_count, MPI_Datatype source_type, void *result, \
		count_type result_count, MPI_Datatype result_type
#define BUFFER_NAMES source, source_count, source_type, result, result_count, result_type

/* Handles allgather, gather and alltoall. */
static bool gathering(enum fi_collective_op kind, BUFFERS(MPI_Count), int root, MPI_Comm comm,
		      int *status)
{
	struct buffer_desc sent = { source != MPI_IN_PLACE, source_count, source_type };
	struct buffer_desc received = { true, result_count, result_type };
	struct call call = { kind, source, result, .root = root };
	struct group *group = rooted_group(comm, root);

	if (!group)
		return false;
	received.significant = kind != FI_GATHER || group->rank == root;
	if (!translate_buffers(sent, received, &call))
		return offload(group, NULL, status);
	if (!sent.significant)
		call.source = result + group->rank * call.count;
	return offload(group, &call, status);
}

static bool allgather(BUFFERS(MPI_Count), MPI_Comm comm, int *status)
{
	return gathering(FI_ALLGATHER, BUFFER_NAMES, 0, comm, status);
}

static bool gather(BUFFERS(MPI_Count), int root, MPI_Comm comm, int *status)
{
	return gathering(FI_GATHER, BUFFER_NAMES, root, comm, status);
}

static bool alltoall(BUFFERS(MPI_Count), MPI_Comm comm, int *status)
{
	return source != MPI_IN_PLACE && gathering(FI_ALLTOALL, BUFFER_NAMES, 0, comm, status);
}

static bool scatter(BUFFERS(MPI_Count), int root, MPI_Comm comm, int *status)
{
	struct buffer_desc sent = { true, source_count, source_type };
	struct buffer_desc received = { result != MPI_IN_PLACE, result_count, result_type };
	struct call call = { FI_SCATTER, source, received.significant ? result : NULL,
			     .root = root };
	struct group *group = rooted_group(comm, root);

	if (!group)
		return false;
	sent.significant = group->rank == root;
	return offload(group, translate_buffers(sent, received, &call) ? &call : NULL, status);
}

/* Defines MPI_name and PMPI_name, which try the handler and otherwise call the real MPI. */
#define COLLECTIVE(name, function, parameters, ...)                                       \
	INTERPOSE(name, parameters, __VA_ARGS__)                                          \
	{                                                                                 \
		int status;                                                               \
                                                                                          \
		return function(__VA_ARGS__, &status) ? status : REAL(name)(__VA_ARGS__); \
	}

/* MPI 4 adds a large-count form of each, with the suffix _c. Ranks may mix the two forms. */
#define COUNTED_COLLECTIVES(suffix, count_type)                                                    \
	COLLECTIVE(Allreduce##suffix, allreduce,                                                   \
		   (const void *source, void *result, count_type count, MPI_Datatype type,         \
		    MPI_Op op, MPI_Comm comm),                                                     \
		   source, result, count, type, op, comm)                                          \
	COLLECTIVE(Reduce##suffix, reduce,                                                         \
		   (const void *source, void *result, count_type count, MPI_Datatype type,         \
		    MPI_Op op, int root, MPI_Comm comm),                                           \
		   source, result, count, type, op, root, comm)                                    \
	COLLECTIVE(Reduce_scatter_block##suffix, reduce_scatter_block,                             \
		   (const void *source, void *result, count_type count, MPI_Datatype type,         \
		    MPI_Op op, MPI_Comm comm),                                                     \
		   source, result, count, type, op, comm)                                          \
	COLLECTIVE(Reduce_scatter##suffix, reduce_scatter,                                         \
		   (const void *source, void *result, const count_type counts[],                   \
		    MPI_Datatype type, MPI_Op op, MPI_Comm comm),                                  \
		   source, result, counts, type, op, comm)                                         \
	COLLECTIVE(Bcast##suffix, broadcast,                                                       \
		   (void *buffer, count_type count, MPI_Datatype type, int root, MPI_Comm comm),   \
		   buffer, count, type, root, comm)                                                \
	COLLECTIVE(Allgather##suffix, allgather, (BUFFERS(count_type), MPI_Comm comm),             \
		   BUFFER_NAMES, comm)                                                             \
	COLLECTIVE(Alltoall##suffix, alltoall, (BUFFERS(count_type), MPI_Comm comm), BUFFER_NAMES, \
		   comm)                                                                           \
	COLLECTIVE(Gather##suffix, gather, (BUFFERS(count_type), int root, MPI_Comm comm),         \
		   BUFFER_NAMES, root, comm)                                                       \
	COLLECTIVE(Scatter##suffix, scatter, (BUFFERS(count_type), int root, MPI_Comm comm),       \
		   BUFFER_NAMES, root, comm)

COLLECTIVE(Barrier, barrier, (MPI_Comm comm), comm)
COUNTED_COLLECTIVES(, int)
#if MPI_VERSION >= 4
COUNTED_COLLECTIVES(_c, MPI_Count)
#endif

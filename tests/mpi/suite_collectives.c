// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's collectives, at sizes for which MPI libraries choose different algorithms. */
#include <string.h>

#include "suite.h"

struct coll_args {
	MPI_Comm comm;
	int rank, size;
	size_t count; /* integers in a block */
	int *source, *result; /* each has one block for each rank */
};

static int value(int peer, size_t index)
{
	return (int)index * 3 + peer * 7 + 1;
}

static int sum(int contributors, size_t index)
{
	int total = 0;

	for (int peer = 0; peer < contributors; peer++)
		total += value(peer, index);
	return total;
}

/* These two clear what they have checked, so that the next collective must write it again. */
static void expect_block(const struct coll_args *args, int block, int peer, size_t first)
{
	int *got = args->result + block * args->count;

	for (size_t i = 0; i < args->count; i++)
		ASSERT(got[i] == value(peer, first + i));
	memset(got, 0, args->count * sizeof(*got));
}

static void expect_sums(const struct coll_args *args, int contributors, size_t first)
{
	for (size_t i = 0; i < args->count; i++)
		ASSERT(args->result[i] == sum(contributors, first + i));
	memset(args->result, 0, args->count * sizeof(*args->result));
}

static void data_movement_is_exact(const struct coll_args *args)
{
	int count = args->count, root = args->size - 1, *source = args->source,
	    *result = args->result;

	MPI_Bcast(args->rank == root ? source : result, count, MPI_INT, root, args->comm);
	if (args->rank != root)
		expect_block(args, 0, root, 0);
	MPI_Scatter(source, count, MPI_INT, result, count, MPI_INT, root, args->comm);
	expect_block(args, 0, root, args->rank * args->count);
	MPI_Gather(source, count, MPI_INT, result, count, MPI_INT, root, args->comm);
	for (int peer = 0; args->rank == root && peer < args->size; peer++)
		expect_block(args, peer, peer, 0);
	MPI_Allgather(source, count, MPI_INT, result, count, MPI_INT, args->comm);
	for (int peer = 0; peer < args->size; peer++)
		expect_block(args, peer, peer, 0);
	MPI_Alltoall(source, count, MPI_INT, result, count, MPI_INT, args->comm);
	for (int peer = 0; peer < args->size; peer++)
		expect_block(args, peer, peer, args->rank * args->count);
}

static void reductions_are_exact(const struct coll_args *args)
{
	int count = args->count, *source = args->source, *result = args->result;
	MPI_Request request;

	MPI_Reduce(source, result, count, MPI_INT, MPI_SUM, 0, args->comm);
	if (args->rank == 0)
		expect_sums(args, args->size, 0);
	MPI_Allreduce(source, result, count, MPI_INT, MPI_SUM, args->comm);
	expect_sums(args, args->size, 0);
	MPI_Reduce_scatter_block(source, result, count, MPI_INT, MPI_SUM, args->comm);
	expect_sums(args, args->size, args->rank * args->count);
	MPI_Scan(source, result, count, MPI_INT, MPI_SUM, args->comm);
	expect_sums(args, args->rank + 1, 0);
	MPI_Iallreduce(source, result, count, MPI_INT, MPI_SUM, args->comm, &request);
	MPI_Barrier(args->comm);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_sums(args, args->size, 0);
}

static void check_communicator(MPI_Comm comm, size_t count)
{
	struct coll_args args = { .comm = comm, .count = count };

	MPI_Comm_rank(comm, &args.rank);
	MPI_Comm_size(comm, &args.size);
	args.source = alloc_zeroed(args.size * count * sizeof(int));
	args.result = alloc_zeroed(args.size * count * sizeof(int));
	for (size_t i = 0; i < args.size * count; i++)
		args.source[i] = value(args.rank, i);
	data_movement_is_exact(&args);
	reductions_are_exact(&args);
	free(args.source);
	free(args.result);
}

void check_collectives(void)
{
	static const size_t counts[] = { 1, MEDIUM / 4, LARGE / 4 };
	MPI_Comm pair;

	MPI_Comm_split(WORLD, rank / 2, -rank, &pair);
	for (int i = 0; i < ARRAY_SIZE(counts); i++) {
		check_communicator(WORLD, counts[i]);
		check_communicator(pair, counts[i]);
	}
	MPI_Comm_free(&pair);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An MPI program that checks the results of the collectives that libbraid-mpi.so offloads to a
 * switch, and of those that it must leave to the MPI library. test_mpi_offload.py counts the calls.
 */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGE_COUNT 40000

#define ASSERT(condition) \
	((condition) ? (void)0 : errx(1, "line %d: assertion failed: %s", __LINE__, #condition))
#define EACH(i, count) for (int i = 0; i < (count); i++)

/* MPI 4's large-count calls must match the ordinary calls of other ranks. */
#ifdef LARGE_COUNTS
#define MPI_Allgather MPI_Allgather_c
#define MPI_Allreduce MPI_Allreduce_c
#define MPI_Alltoall MPI_Alltoall_c
#define MPI_Bcast MPI_Bcast_c
#define MPI_Gather MPI_Gather_c
#define MPI_Reduce MPI_Reduce_c
#define MPI_Reduce_scatter MPI_Reduce_scatter_c
#define MPI_Reduce_scatter_block MPI_Reduce_scatter_block_c
#define MPI_Scatter MPI_Scatter_c
#define MPI_Type_vector MPI_Type_vector_c
typedef MPI_Count count_type;
#else
typedef int count_type;
#endif

static int rank, ranks, *out, *in;

static int value(int owner, int index)
{
	return 1000003 * owner + index;
}

static int expected_sum(int index)
{
	return value(ranks * (ranks - 1) / 2, ranks * index);
}

static void reset(int count)
{
	EACH(i, ranks * count) {
		out[i] = value(rank, i);
		in[i] = -1;
	}
}

/* Makes 13 collective calls, all of which can be offloaded. */
static void offloadable(MPI_Comm comm, int count)
{
	count_type counts[64];
	int root = ranks - 1;

	reset(count);
	MPI_Barrier(comm);
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		ASSERT(in[i] == expected_sum(i));
	MPI_Reduce(out, rank == root ? in : NULL, count, MPI_INT, MPI_MIN, root, comm);
	EACH(i, rank == root ? count : 0)
		ASSERT(in[i] == value(0, i));
	MPI_Reduce_scatter_block(out, in, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		ASSERT(in[i] == expected_sum(rank * count + i));
	EACH(i, ranks)
		counts[i] = count;
	MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_MAX, comm);
	EACH(i, count)
		ASSERT(in[i] == value(ranks - 1, rank * count + i));
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
	EACH(i, ranks * count)
		ASSERT(in[i] == value(i / count, rank * count + i % count));
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
	EACH(i, ranks * count)
		ASSERT(in[i] == value(i / count, i % count));
	MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, root, comm);
	EACH(i, count)
		ASSERT(in[i] == value(root, rank * count + i));
	MPI_Bcast(rank == root ? out : in, count, MPI_INT, root, comm);
	EACH(i, rank == root ? 0 : count)
		ASSERT(in[i] == value(root, i));

	MPI_Scatter(out, count, MPI_INT, rank == root ? MPI_IN_PLACE : in, count, MPI_INT, root,
		    comm);
	EACH(i, rank == root ? 0 : count)
		ASSERT(in[i] == value(root, rank * count + i));
	MPI_Gather(rank == root ? MPI_IN_PLACE : out + (size_t)rank * count, count, MPI_INT, out,
		   count, rank == root ? MPI_INT : MPI_DATATYPE_NULL, root, comm);
	EACH(i, rank == root ? ranks * count : 0)
		ASSERT(out[i] == value(i / count, i));
	reset(count);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, count, MPI_INT, comm);
	EACH(i, ranks * count)
		ASSERT(out[i] == value(i / count, i));
	reset(count);
	MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		ASSERT(out[i] == expected_sum(i));
}

static void add(void *from, void *to, int *count, MPI_Datatype *type)
{
	EACH(i, *count)
		((int *)to)[i] += ((int *)from)[i];
}

static void not_offloadable(void)
{
	MPI_Datatype every_other;
	MPI_Op user_op;

	reset(LARGE_COUNT);
	MPI_Op_create(add, 1, &user_op);
	MPI_Allreduce(out, in, LARGE_COUNT, MPI_INT, user_op, MPI_COMM_WORLD);
	ASSERT(in[LARGE_COUNT - 1] == expected_sum(LARGE_COUNT - 1));
	MPI_Op_free(&user_op);
	MPI_Allreduce(out, in, 1, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
	ASSERT(in[1] == value(ranks - 1, 1));

	/* In the first broadcast only the root has a derived datatype. In the second, all do. */
	MPI_Type_vector(LARGE_COUNT / 2, 1, 2, MPI_INT, &every_other);
	MPI_Type_commit(&every_other);
	MPI_Bcast(rank ? in : out, rank ? LARGE_COUNT / 2 : 1, rank ? MPI_INT : every_other, 0,
		  MPI_COMM_WORLD);
	EACH(i, rank ? LARGE_COUNT / 2 : 0)
		ASSERT(in[i] == value(0, 2 * i));
	MPI_Bcast(out, 1, every_other, 0, MPI_COMM_WORLD);
	EACH(i, LARGE_COUNT)
		ASSERT(out[i] == value(i % 2 ? rank : 0, i));
	MPI_Type_free(&every_other);
}

/*
 * Rank 1 reaches the barrier only after rank 0, which is already in the barrier, has received its
 * message. So an offloaded barrier must progress the MPI library.
 */
static void messages_move_during_a_barrier(void)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank == 0)
		MPI_Irecv(in, LARGE_COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
	if (rank == 1)
		MPI_Ssend(out, LARGE_COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void set_rank_in(MPI_Comm comm)
{
	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &ranks);
}

/* Repeats the collectives until the file exists. Meanwhile the test kills switches. */
static void repeat_until(const char *file)
{
	for (int done = 0; !done; MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
		offloadable(MPI_COMM_WORLD, 3);
		offloadable(MPI_COMM_WORLD, LARGE_COUNT);
		done = !access(file, F_OK);
	}
}

/* On 4 ranks, with no argument, 3 * 13 + 1 calls are offloaded. */
int main(int argc, char **argv)
{
	MPI_Comm half;

	MPI_Init(&argc, &argv);
	set_rank_in(MPI_COMM_WORLD);
	out = calloc((size_t)ranks * LARGE_COUNT, sizeof(int));
	in = calloc((size_t)ranks * LARGE_COUNT, sizeof(int));
	ASSERT(out && in && ranks <= 64);
	if (argc > 1)
		repeat_until(argv[1]);
	offloadable(MPI_COMM_WORLD, 3);
	not_offloadable();
	offloadable(MPI_COMM_WORLD, LARGE_COUNT);
	messages_move_during_a_barrier();

	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
	set_rank_in(half);
	offloadable(half, 300);
	MPI_Comm_free(&half);
	puts("checked");
	free(in);
	free(out);
	return MPI_Finalize();
}

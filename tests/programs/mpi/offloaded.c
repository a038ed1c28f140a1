// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Collectives that libbraid-mpi.so takes, and those that it must leave. All are checked. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define LONG 40000

#define CHECK(condition) \
	((condition) ? (void)0 : errx(1, "line %d: not so: %s", __LINE__, #condition))
#define EACH(i, count) for (int i = 0; i < (count); i++)

static int rank, ranks, *out, *in;

static int value(int owner, int index)
{
	return 1000003 * owner + index;
}

static int total(int index)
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

/* Thirteen calls. */
static void offloadable(MPI_Comm comm, int count)
{
	int root = ranks - 1, counts[64];

	reset(count);
	MPI_Barrier(comm);
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		CHECK(in[i] == total(i));
	MPI_Reduce(out, rank == root ? in : NULL, count, MPI_INT, MPI_MIN, root, comm);
	EACH(i, rank == root ? count : 0)
		CHECK(in[i] == value(0, i));
	MPI_Reduce_scatter_block(out, in, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		CHECK(in[i] == total(rank * count + i));
	EACH(i, ranks)
		counts[i] = count;
	MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_MAX, comm);
	EACH(i, count)
		CHECK(in[i] == value(ranks - 1, rank * count + i));
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
	EACH(i, ranks * count)
		CHECK(in[i] == value(i / count, rank * count + i % count));
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
	EACH(i, ranks * count)
		CHECK(in[i] == value(i / count, i % count));
	MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, root, comm);
	EACH(i, count)
		CHECK(in[i] == value(root, rank * count + i));
	MPI_Bcast(rank == root ? out : in, count, MPI_INT, root, comm);
	EACH(i, rank == root ? 0 : count)
		CHECK(in[i] == value(root, i));

	MPI_Scatter(out, count, MPI_INT, rank == root ? MPI_IN_PLACE : in, count, MPI_INT, root,
		    comm);
	EACH(i, rank == root ? 0 : count)
		CHECK(in[i] == value(root, rank * count + i));
	MPI_Gather(rank == root ? MPI_IN_PLACE : out + (size_t)rank * count, count, MPI_INT, out,
		   count, rank == root ? MPI_INT : MPI_DATATYPE_NULL, root, comm);
	EACH(i, rank == root ? ranks * count : 0)
		CHECK(out[i] == value(i / count, i));
	reset(count);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, count, MPI_INT, comm);
	EACH(i, ranks * count)
		CHECK(out[i] == value(i / count, i));
	reset(count);
	MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM, comm);
	EACH(i, count)
		CHECK(out[i] == total(i));
}

static void add(void *from, void *to, int *count, MPI_Datatype *type)
{
	EACH(i, *count)
		((int *)to)[i] += ((int *)from)[i];
}

static void not_offloadable(void)
{
	MPI_Datatype every_other;
	MPI_Op own;

	reset(LONG);
	MPI_Op_create(add, 1, &own);
	MPI_Allreduce(out, in, LONG, MPI_INT, own, MPI_COMM_WORLD);
	CHECK(in[LONG - 1] == total(LONG - 1));
	MPI_Op_free(&own);
	MPI_Allreduce(out, in, 1, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
	CHECK(in[1] == value(ranks - 1, 1));

	/* Only the root's type is derived; and then everybody's. */
	MPI_Type_vector(LONG / 2, 1, 2, MPI_INT, &every_other);
	MPI_Type_commit(&every_other);
	MPI_Bcast(rank ? in : out, rank ? LONG / 2 : 1, rank ? MPI_INT : every_other, 0,
		  MPI_COMM_WORLD);
	EACH(i, rank ? LONG / 2 : 0)
		CHECK(in[i] == value(0, 2 * i));
	MPI_Bcast(out, 1, every_other, 0, MPI_COMM_WORLD);
	EACH(i, LONG)
		CHECK(out[i] == value(i % 2 ? rank : 0, i));
	MPI_Type_free(&every_other);
}

/* Rank 1 reaches the barrier only once rank 0, which is in it, has served the message. */
static void messages_move_during_a_barrier(void)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank == 0)
		MPI_Irecv(in, LONG, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
	if (rank == 1)
		MPI_Ssend(out, LONG, MPI_INT, 0, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void use(MPI_Comm comm)
{
	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &ranks);
}

/* On 4 ranks, 3 * 13 + 1 calls are offloaded. */
int main(int argc, char **argv)
{
	MPI_Comm half;

	MPI_Init(&argc, &argv);
	use(MPI_COMM_WORLD);
	out = calloc((size_t)ranks * LONG, sizeof(int));
	in = calloc((size_t)ranks * LONG, sizeof(int));
	CHECK(out && in && ranks <= 64);
	offloadable(MPI_COMM_WORLD, 3);
	not_offloadable();
	offloadable(MPI_COMM_WORLD, LONG);
	messages_move_during_a_barrier();

	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
	use(half);
	offloadable(half, 300);
	MPI_Comm_free(&half);
	puts("checked");
	free(in);
	free(out);
	return MPI_Finalize();
}

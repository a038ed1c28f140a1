// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Collectives, at sizes for which an MPI chooses different algorithms. */
#include <string.h>

#include "suite.h"

struct team {
	MPI_Comm comm;
	int me, size;
	size_t count; /* integers in a block */
	int *ours, *result; /* a block for each member */
};

static int value(int member, size_t index)
{
	return (int)index * 3 + member * 7 + 1;
}

static int sum(int members, size_t index)
{
	int total = 0;

	for (int member = 0; member < members; member++)
		total += value(member, index);
	return total;
}

/* These two wipe what they have checked, so that the next operation must write it again. */
static void expect_block(const struct team *team, int block, int member, size_t first)
{
	int *got = team->result + block * team->count;

	for (size_t i = 0; i < team->count; i++)
		require(got[i] == value(member, first + i));
	memset(got, 0, team->count * sizeof(*got));
}

static void expect_sums(const struct team *team, int members, size_t first)
{
	for (size_t i = 0; i < team->count; i++)
		require(team->result[i] == sum(members, first + i));
	memset(team->result, 0, team->count * sizeof(*team->result));
}

static void movements_deliver(const struct team *team)
{
	int count = team->count, root = team->size - 1, *ours = team->ours, *result = team->result;

	MPI_Bcast(team->me == root ? ours : result, count, MPI_INT, root, team->comm);
	if (team->me != root)
		expect_block(team, 0, root, 0);
	MPI_Scatter(ours, count, MPI_INT, result, count, MPI_INT, root, team->comm);
	expect_block(team, 0, root, team->me * team->count);
	MPI_Gather(ours, count, MPI_INT, result, count, MPI_INT, root, team->comm);
	for (int member = 0; team->me == root && member < team->size; member++)
		expect_block(team, member, member, 0);
	MPI_Allgather(ours, count, MPI_INT, result, count, MPI_INT, team->comm);
	for (int member = 0; member < team->size; member++)
		expect_block(team, member, member, 0);
	MPI_Alltoall(ours, count, MPI_INT, result, count, MPI_INT, team->comm);
	for (int member = 0; member < team->size; member++)
		expect_block(team, member, member, team->me * team->count);
}

static void reductions_add_up(const struct team *team)
{
	int count = team->count, *ours = team->ours, *result = team->result;
	MPI_Request request;

	MPI_Reduce(ours, result, count, MPI_INT, MPI_SUM, 0, team->comm);
	if (team->me == 0)
		expect_sums(team, team->size, 0);
	MPI_Allreduce(ours, result, count, MPI_INT, MPI_SUM, team->comm);
	expect_sums(team, team->size, 0);
	MPI_Reduce_scatter_block(ours, result, count, MPI_INT, MPI_SUM, team->comm);
	expect_sums(team, team->size, team->me * team->count);
	MPI_Scan(ours, result, count, MPI_INT, MPI_SUM, team->comm);
	expect_sums(team, team->me + 1, 0);
	MPI_Iallreduce(ours, result, count, MPI_INT, MPI_SUM, team->comm, &request);
	MPI_Barrier(team->comm);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_sums(team, team->size, 0);
}

static void check_team(MPI_Comm comm, size_t count)
{
	struct team team = { .comm = comm, .count = count };

	MPI_Comm_rank(comm, &team.me);
	MPI_Comm_size(comm, &team.size);
	team.ours = zeroes(team.size * count * sizeof(int));
	team.result = zeroes(team.size * count * sizeof(int));
	for (size_t i = 0; i < team.size * count; i++)
		team.ours[i] = value(team.me, i);
	movements_deliver(&team);
	reductions_add_up(&team);
	free(team.ours);
	free(team.result);
}

void check_collectives(void)
{
	static const size_t counts[] = { 1, MEDIUM / 4, LARGE / 4 };
	MPI_Comm pair;

	MPI_Comm_split(WORLD, rank / 2, -rank, &pair);
	for (int i = 0; i < COUNT_OF(counts); i++) {
		check_team(WORLD, counts[i]);
		check_team(pair, counts[i]);
	}
	MPI_Comm_free(&pair);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks swap far more than they may lock, from buffers that are freed and allocated again. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define LIMIT (8 * MIB)
#define MAX_MESSAGES 16

static int rank;

static _Noreturn void give_up(const char *why)
{
	fprintf(stderr, "rank %d: %s\n", rank, why);
	abort();
}

static uint64_t word(int sender, int round, size_t index)
{
	return ((uint64_t)sender << 56) + ((uint64_t)round << 48) + index;
}

/* All the messages are on their way at once, in both directions. */
static void swap(int round, int messages, size_t size)
{
	size_t each = size / sizeof(uint64_t), words = each * messages;
	uint64_t *ours = malloc(size * messages), *theirs = calloc(messages, size);
	MPI_Request sends[MAX_MESSAGES];

	if (!ours || !theirs)
		give_up("out of memory");
	for (size_t i = 0; i < words; i++)
		ours[i] = word(rank, round, i);
	for (int n = 0; n < messages; n++)
		MPI_Isend(ours + n * each, each, MPI_UINT64_T, !rank, n, MPI_COMM_WORLD, &sends[n]);
	/* Last first, so that the unmatched ones must leave it room to pin. */
	for (int n = messages - 1; n >= 0; n--)
		MPI_Recv(theirs + n * each, each, MPI_UINT64_T, !rank, n, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
	for (int n = 0; n < messages; n++)
		MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
	for (size_t i = 0; i < words; i++)
		if (theirs[i] != word(!rank, round, i))
			give_up("a message is wrong");
	free(ours);
	free(theirs);
}

int main(int argc, char **argv)
{
	struct rlimit limit;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (!geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_max != LIMIT)
		give_up("this is for an ordinary user with 8 MiB of locked memory");
	/* test_memory.py knows the sum: 88 MiB. */
	swap(0, 1, 64 * MIB);
	swap(1, MAX_MESSAGES, MIB);
	for (int round = 2; round < 10; round++)
		swap(round, 1, MIB);
	MPI_Finalize();
	return 0;
}

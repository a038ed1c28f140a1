// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An MPI job that runs until the file "stop" exists. The ranks send messages of several sizes round
 * a ring and make allreduces, checking every result. Rank 0 prints "busy" after the first round,
 * and "exact" at the end. tests/cluster/test_liveness.py pauses or breaks its guests meanwhile.
 */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_SIZE (300 * 1000)

static int rank, ranks;

static unsigned char pattern_byte(int from, int round, int offset)
{
	return (unsigned char)(from * 67 + round * 31 + offset + offset / 251);
}

static void ring_exchange(int round, int size)
{
	static unsigned char out[MAX_SIZE], in[MAX_SIZE];
	int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks;

	for (int i = 0; i < size; i++)
		out[i] = pattern_byte(rank, round, i);
	MPI_Sendrecv(out, size, MPI_BYTE, to, 0, in, size, MPI_BYTE, from, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < size; i++) {
		if (in[i] != pattern_byte(from, round, i))
			errx(1, "rank %d got a wrong byte in round %d", rank, round);
	}
}

/* Returns whether any rank has seen the file "stop". */
static int allreduce_and_check_stop(int round)
{
	int mine[] = { round + rank, !access("stop", F_OK) }, sums[2];

	MPI_Allreduce(mine, sums, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (sums[0] != ranks * round + ranks * (ranks - 1) / 2)
		errx(1, "rank %d got a wrong sum in round %d", rank, round);
	return sums[1];
}

int main(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int round = 0, last = 0; !last; round++) {
		last = allreduce_and_check_stop(round);
		ring_exchange(round, 8);
		ring_exchange(round, 20 * 1000);
		ring_exchange(round, MAX_SIZE);
		if (!rank && !round) {
			puts("busy");
			fflush(stdout);
		}
	}
	if (!rank)
		puts("exact");
	return MPI_Finalize();
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An MPI program in which each rank sends SIZE bytes to every other, ROUNDS times, and checks them. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned char pattern_byte(int from, int to, int offset)
{
	return (unsigned char)(from * 67 + to * 31 + offset + offset / 251);
}

static void exchange(int rank, int to, int from, unsigned char *out, unsigned char *in, int size)
{
	for (int i = 0; i < size; i++)
		out[i] = pattern_byte(rank, to, i);
	MPI_Sendrecv(out, size, MPI_BYTE, to, 0, in, size, MPI_BYTE, from, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < size; i++) {
		if (in[i] != pattern_byte(from, rank, i))
			errx(1, "rank %d got a wrong byte from rank %d", rank, from);
	}
}

int main(int argc, char **argv)
{
	int size = argc > 1 ? atoi(argv[1]) : 0, rounds = argc > 2 ? atoi(argv[2]) : 1, rank, ranks;
	unsigned char *buffers = size > 0 ? calloc(2, size) : NULL;

	if (!buffers)
		errx(2, "usage: all_pairs SIZE [ROUNDS]");
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	while (rounds-- > 0) {
		for (int step = 1; step < ranks; step++)
			exchange(rank, (rank + step) % ranks, (rank + ranks - step) % ranks,
				 buffers, buffers + size, size);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%d ranks heard from each other\n", ranks);
	MPI_Finalize();
	free(buffers);
	return 0;
}

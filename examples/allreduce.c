// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An ordinary MPI program, which knows nothing of Braid: a small allreduce, then a large one. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MEBIBYTES 16
#define COUNT (MEBIBYTES * (1 << 20) / (int)sizeof(uint32_t))

/* Elements differ by rank and by index, so a misplaced packet changes the sum. */
static uint32_t element(int rank, int index)
{
	return (uint32_t)(rank + 1) * (2654435761U * index + 1);
}

static void small_allreduce(int rank)
{
	int mine = rank + 1, sum;

	MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("Rank %d received AllReduce result: %d\n", rank, sum);
}

static void large_allreduce(int rank, int ranks)
{
	static uint32_t mine[COUNT], sums[COUNT];

	for (int i = 0; i < COUNT; i++)
		mine[i] = element(rank, i);
	MPI_Allreduce(mine, sums, COUNT, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);

	for (int i = 0; i < COUNT; i++) {
		uint32_t expected = 0;

		for (int other = 0; other < ranks; other++)
			expected += element(other, i);
		if (sums[i] != expected) {
			fprintf(stderr, "Rank %d: element %d is %u, not %u\n", rank, i, sums[i],
				expected);
			MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
		}
	}
	printf("Rank %d checked every element of a %d MiB AllReduce\n", rank, MEBIBYTES);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	small_allreduce(rank);
	large_allreduce(rank, ranks);
	MPI_Finalize();
	return 0;
}

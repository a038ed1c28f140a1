// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An MPI job that hangs, because rank 0 sends with one tag and rank 1 waits for another.
 * tests/cluster/test_software.py checks how braid-cluster explains the hang.
 */
#include <mpi.h>
#include <stdio.h>

static __attribute__((noinline)) void wait_for_the_wrong_tag(void)
{
	int value;

	MPI_Recv(&value, 1, MPI_INT, 0, 4242, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	printf("%d\n", value);
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0)
		MPI_Send(&rank, 1, MPI_INT, 1, 1717, MPI_COMM_WORLD);
	else
		wait_for_the_wrong_tag();
	return MPI_Finalize();
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An ordinary profiler, which sees the program's calls and passes them to the PMPI_ names. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init(int *argc, char ***argv)
{
	puts("profiled MPI_Init");
	return PMPI_Init(argc, argv);
}

int MPI_Barrier(MPI_Comm comm)
{
	puts("profiled MPI_Barrier");
	return PMPI_Barrier(comm);
}

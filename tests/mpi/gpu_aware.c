// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Imitates a GPU-aware MPI library, when preloaded after libbraid-mpi.so. offload_cases.c stands in
 * for GPU memory with PROT_NONE pages, which only this PMPI_Allreduce() can use.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static void unprotect(const void *buffer, int count)
{
	if (buffer != MPI_IN_PLACE && !((uintptr_t)buffer % getpagesize()))
		mprotect((void *)buffer, count * sizeof(int), PROT_READ | PROT_WRITE);
}

int PMPI_Allreduce(const void *source, void *result, int count, MPI_Datatype type, MPI_Op op,
		   MPI_Comm comm)
{
	typeof(&PMPI_Allreduce) real = dlsym(RTLD_NEXT, "PMPI_Allreduce");

	unprotect(source, count);
	unprotect(result, count);
	return real(source, result, count, type, op, comm);
}

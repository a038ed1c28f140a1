// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An ordinary NCCL program, which knows nothing of Braid. MPI starts it, with one rank a node. */
#include <cuda_runtime.h>
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (16 << 20)

#define CUDA(call) check(#call, call, cudaGetErrorString)
#define NCCL(call) check(#call, call, ncclGetErrorString)

template <typename Result>
static void check(const char *call, Result result, const char *(*explain)(Result))
{
	if (!result)
		return;
	fprintf(stderr, "%s: %s\n", call, explain(result));
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static ncclComm_t join(int rank, int ranks)
{
	ncclUniqueId id;
	ncclComm_t comm;

	if (rank == 0)
		NCCL(ncclGetUniqueId(&id));
	MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, MPI_COMM_WORLD);
	NCCL(ncclCommInitRank(&comm, ranks, id, rank));
	return comm;
}

int main(int argc, char **argv)
{
	static int values[COUNT];
	int rank, ranks, *on_gpu;
	ncclComm_t comm;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CUDA(cudaSetDevice(0));
	comm = join(rank, ranks);

	for (int i = 0; i < COUNT; i++)
		values[i] = rank + 1 + i;
	CUDA(cudaMalloc(&on_gpu, sizeof(values)));
	CUDA(cudaMemcpy(on_gpu, values, sizeof(values), cudaMemcpyHostToDevice));
	NCCL(ncclAllReduce(on_gpu, on_gpu, COUNT, ncclInt, ncclSum, comm, cudaStreamDefault));
	CUDA(cudaMemcpy(values, on_gpu, sizeof(values), cudaMemcpyDeviceToHost));

	for (int i = 0; i < COUNT; i++) {
		if ((unsigned int)values[i] != ranks * (ranks + 1U) / 2 + (unsigned int)ranks * i) {
			fprintf(stderr, "Rank %d: element %d is wrong\n", rank, i);
			MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
		}
	}
	printf("Rank %d received AllReduce result: %d\n", rank, values[0]);

	NCCL(ncclCommDestroy(comm));
	CUDA(cudaFree(on_gpu));
	MPI_Finalize();
	return EXIT_SUCCESS;
}

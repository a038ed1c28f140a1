// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The MPI back end. */
#include <mpi.h>

#include "benchmarks/speed/backend.h"

static int peer;

int backend_open(void)
{
	int rank;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	peer = !rank;
	return rank;
}

void backend_close(void)
{
	MPI_Finalize();
}

void backend_send(const void *buffer, size_t length, int count)
{
	MPI_Request requests[BACKEND_MAX_WINDOW];

	if (count == 1) {
		MPI_Send(buffer, (int)length, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
		return;
	}
	for (int i = 0; i < count; i++)
		MPI_Isend(buffer, (int)length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); /* NOLINT: the loop starts them */
}

void backend_receive(void *buffer, size_t length, int count)
{
	MPI_Request requests[BACKEND_MAX_WINDOW];

	if (count == 1) {
		MPI_Recv(buffer, (int)length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		return;
	}
	for (int i = 0; i < count; i++)
		MPI_Irecv(buffer, (int)length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); /* NOLINT: the loop starts them */
}

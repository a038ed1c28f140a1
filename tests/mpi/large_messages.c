// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An MPI program whose two ranks exchange far more data than RLIMIT_MEMLOCK lets them pin. The
 * buffers are freed and allocated again in each round, which invalidates cached MRs.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MEMLOCK_LIMIT (8 * MIB)
#define MAX_MESSAGES 16

static int rank;

static _Noreturn void fail(const char *why)
{
	fprintf(stderr, "rank %d: %s\n", rank, why);
	abort();
}

static uint64_t pattern_word(int sender, int round, size_t index)
{
	return ((uint64_t)sender << 56) + ((uint64_t)round << 48) + index;
}

/* All the messages are in flight at once, in both directions. */
static void exchange(int round, int messages, size_t size)
{
	size_t count = size / sizeof(uint64_t), words = count * messages;
	uint64_t *send_buffer = malloc(size * messages), *recv_buffer = calloc(messages, size);
	MPI_Request sends[MAX_MESSAGES];

	if (!send_buffer || !recv_buffer)
		fail("out of memory");
	for (size_t i = 0; i < words; i++)
		send_buffer[i] = pattern_word(rank, round, i);
	for (int n = 0; n < messages; n++)
		MPI_Isend(send_buffer + n * count, count, MPI_UINT64_T, !rank, n, MPI_COMM_WORLD,
			  &sends[n]);
	/* Receive in reverse, to prove that unmatched sends leave the last one room to pin. */
	for (int n = messages - 1; n >= 0; n--)
		MPI_Recv(recv_buffer + n * count, count, MPI_UINT64_T, !rank, n, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
	for (int n = 0; n < messages; n++)
		MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
	for (size_t i = 0; i < words; i++)
		if (recv_buffer[i] != pattern_word(!rank, round, i))
			fail("a message is wrong");
	free(send_buffer);
	free(recv_buffer);
}

int main(int argc, char **argv)
{
	struct rlimit limit;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (!geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_max != MEMLOCK_LIMIT)
		fail("this is for an ordinary user with 8 MiB of locked memory");
	/* tests/memory/test_memory.py expects the total of these, 88 MiB. */
	exchange(0, 1, 64 * MIB);
	exchange(1, MAX_MESSAGES, MIB);
	for (int round = 2; round < 10; round++)
		exchange(round, 1, MIB);
	MPI_Finalize();
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Rank 0 puts a letter into rank 1's window, and then raises a flag there.
 *
 * With --assume-order it leaves out the flush between the two. MPI does not order puts, but TCP
 * does, so that bug stays hidden until a network reorders or loses a packet.
 */
#include <expect.h>
#include <mpi.h>
#include <stdbool.h>
#include <string.h>

#define WORDS 4096
#define ROUNDS 20

static void post(MPI_Win window, int round, bool assume_order)
{
	static int letter[WORDS];

	for (int i = 0; i < WORDS; i++)
		letter[i] = round;
	MPI_Put(letter, WORDS, MPI_INT, 1, 0, WORDS, MPI_INT, window);
	if (!assume_order)
		MPI_Win_flush(1, window);
	MPI_Put(&round, 1, MPI_INT, 1, WORDS, 1, MPI_INT, window);
	MPI_Win_flush(1, window);
}

static void collect(MPI_Win window, const volatile int *mailbox, int round)
{
	int found;

	while (mailbox[WORDS] != round) {
		/* Some networks place a put only while the target is in an MPI call. */
		MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		MPI_Win_sync(window);
	}
	for (int i = 0; i < WORDS; i++)
		expect_equal("a word of the letter", mailbox[i], round);
}

int main(int argc, char **argv)
{
	const size_t size = (WORDS + 1) * sizeof(int);
	bool assume_order = argc > 1 && !strcmp(argv[1], "--assume-order");
	int rank, *mailbox;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Win_allocate(size, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &mailbox, &window);
	memset(mailbox, 0, size);
	MPI_Win_lock_all(0, window);
	for (int round = 1; round <= ROUNDS; round++) {
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0)
			post(window, round, assume_order);
		else if (rank == 1)
			collect(window, mailbox, round);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	return MPI_Finalize();
}

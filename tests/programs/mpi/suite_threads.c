// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* MPI_THREAD_MULTIPLE: threads that send, reduce and put at once. */
#include <pthread.h>

#include "suite.h"

#define THREADS 4
#define ROUNDS 12

struct worker {
	pthread_t thread;
	int index;
	MPI_Comm comm;
	MPI_Win window; /* shared, with LARGE bytes for each worker */
};

/*
 * Open MPI 4's btl/ofi counts an operation only after posting it. If another thread reaps it
 * first, a third thread's flush can find the count at zero, and return early.
 */
static void put_and_get_back(const struct worker *worker, const void *ours, void *back, int size)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	MPI_Aint place = (MPI_Aint)worker->index * LARGE;

	if (OPEN_MPI_4)
		pthread_mutex_lock(&turn);
	MPI_Put(ours, size, MPI_BYTE, right, place, size, MPI_BYTE, worker->window);
	MPI_Win_flush(right, worker->window);
	MPI_Get(back, size, MPI_BYTE, right, place, size, MPI_BYTE, worker->window);
	MPI_Win_flush(right, worker->window);
	if (OPEN_MPI_4)
		pthread_mutex_unlock(&turn);
}

static void work_a_round(const struct worker *worker, int size, int seed)
{
	uint8_t *ours = pattern(size, seed + rank), *theirs = zeroes(size);
	int total;

	MPI_Sendrecv(ours, size, MPI_BYTE, right, worker->index, theirs, size, MPI_BYTE, left,
		     worker->index, WORLD, MPI_STATUS_IGNORE);
	require(holds(theirs, size, seed + left));
	MPI_Allreduce(&seed, &total, 1, MPI_INT, MPI_SUM, worker->comm);
	require(total == seed * ranks);
	put_and_get_back(worker, ours, theirs, size);
	require(holds(theirs, size, seed + rank));
	free(ours);
	free(theirs);
}

static void *work(void *argument)
{
	static const int sizes[] = { SMALL, MEDIUM, LARGE };
	const struct worker *worker = argument;

	for (int round = 0; round < ROUNDS; round++)
		work_a_round(worker, sizes[(round + worker->index) % COUNT_OF(sizes)],
			     (round * THREADS + worker->index) * ranks);
	return NULL;
}

void check_threads(void)
{
	uint8_t *exposed = zeroes(THREADS * LARGE);
	struct worker workers[THREADS];
	MPI_Win window;

	MPI_Win_create(exposed, THREADS * LARGE, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .index = i, .window = window };
		MPI_Comm_dup(WORLD, &workers[i].comm);
	}
	for (int i = 0; i < THREADS; i++)
		require(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < THREADS; i++)
		require(!pthread_join(workers[i].thread, NULL));
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&workers[i].comm);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	free(exposed);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's MPI_THREAD_MULTIPLE checks: threads that send, reduce and put concurrently. */
#include <pthread.h>

#include "suite.h"

#define THREADS 4
#define ROUNDS 12

struct thread {
	pthread_t id;
	int index;
	MPI_Comm comm;
	MPI_Win window; /* shared, with LARGE bytes for each thread */
};

static _Atomic int times_received[ROUNDS * THREADS];

static void put_and_get_back(const struct thread *thread, const void *ours, void *back, int size)
{
	MPI_Aint displacement = (MPI_Aint)thread->index * LARGE;

	MPI_Put(ours, size, MPI_BYTE, right, displacement, size, MPI_BYTE, thread->window);
	MPI_Win_flush(right, thread->window);
	MPI_Get(back, size, MPI_BYTE, right, displacement, size, MPI_BYTE, thread->window);
	MPI_Win_flush(right, thread->window);
}

static void run_round(const struct thread *thread, int size, int seed)
{
	uint8_t *ours = alloc_pattern(size, seed + rank), *theirs = alloc_zeroed(size);
	int total;

	MPI_Sendrecv(ours, size, MPI_BYTE, right, thread->index, theirs, size, MPI_BYTE, left,
		     thread->index, WORLD, MPI_STATUS_IGNORE);
	ASSERT(has_pattern(theirs, size, seed + left));
	MPI_Allreduce(&seed, &total, 1, MPI_INT, MPI_SUM, thread->comm);
	ASSERT(total == seed * ranks);
	put_and_get_back(thread, ours, theirs, size);
	ASSERT(has_pattern(theirs, size, seed + rank));
	free(ours);
	free(theirs);
}

/* The threads compete for the same messages, and each message must reach exactly one of them. */
static void claim_a_message(const struct thread *thread, int round)
{
	int ours = round * THREADS + thread->index, theirs;
	MPI_Request sending;
	MPI_Message claimed;

	MPI_Issend(&ours, 1, MPI_INT, right, THREADS, WORLD, &sending);
	if (thread->index) {
		MPI_Mprobe(left, THREADS, WORLD, &claimed, MPI_STATUS_IGNORE);
		MPI_Mrecv(&theirs, 1, MPI_INT, &claimed, MPI_STATUS_IGNORE);
	} else {
		MPI_Recv(&theirs, 1, MPI_INT, left, THREADS, WORLD, MPI_STATUS_IGNORE);
	}
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	ASSERT(theirs >= 0 && theirs < ROUNDS * THREADS && !times_received[theirs]++);
}

static void *thread_main(void *argument)
{
	static const int sizes[] = { SMALL, MEDIUM, LARGE };
	const struct thread *thread = argument;

	for (int round = 0; round < ROUNDS; round++)
		run_round(thread, sizes[(round + thread->index) % ARRAY_SIZE(sizes)],
			  (round * THREADS + thread->index) * ranks);
	for (int round = 0; round < ROUNDS; round++)
		claim_a_message(thread, round);
	return NULL;
}

void check_threads(void)
{
	uint8_t *exposed = alloc_zeroed(THREADS * LARGE);
	struct thread threads[THREADS];
	MPI_Win window;

	MPI_Win_create(exposed, THREADS * LARGE, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < THREADS; i++) {
		threads[i] = (struct thread){ .index = i, .window = window };
		MPI_Comm_dup(WORLD, &threads[i].comm);
	}
	for (int i = 0; i < THREADS; i++)
		ASSERT(!pthread_create(&threads[i].id, NULL, thread_main, &threads[i]));
	for (int i = 0; i < THREADS; i++)
		ASSERT(!pthread_join(threads[i].id, NULL));
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&threads[i].comm);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	free(exposed);
}

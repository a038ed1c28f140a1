// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * MPI jobs whose ranks finalize early, receive late or are stopped by SIGSTOP.
 * tests/liveness/test_lifetimes.py runs them as: lifetimes CASE [SECONDS]
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_RANKS 16
#define WORDS 20000 /* sent to each rank; enough to need the rendezvous protocol */

static int rank, ranks;

static void check(int condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "rank %d: assertion failed: %s\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* The other ranks send more than rank 0 has buffers for, and finalize before it receives. */
static void late_receiver(int seconds)
{
	const int count = 400;

	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; rank && i < count; i++)
		MPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
	if (rank)
		return;
	sleep(seconds);
	for (int i = 0; i < count * (ranks - 1); i++) {
		int word;

		MPI_Recv(&word, 1, MPI_INT, 1 + i / count, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check(word == i % count, "messages arrive in order");
	}
}

/* A receive from a rank that has finalized must stay posted, and can still be cancelled. */
static void unmatched_receive(int seconds)
{
	MPI_Request request;
	MPI_Status status;
	int word, flag;

	if (rank)
		return;
	MPI_Irecv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
	for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end; usleep(10000)) {
		MPI_Test(&request, &flag, &status);
		check(!flag, "the receive stays posted");
	}
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &flag);
	check(flag, "the receive is cancelled");
}

static void exchange(int round, int words)
{
	static int out[MAX_RANKS * WORDS], in[MAX_RANKS * WORDS];

	for (int i = 0; i < ranks * words; i++)
		out[i] = (i + round) * ranks + rank;
	MPI_Alltoall(out, words, MPI_INT, in, words, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * words; i++)
		check(in[i] == (rank * words + i % words + round) * ranks + i / words,
		      "data is exact");
}

/* Forks a child that stops this rank at an arbitrary point, and later continues it. */
static pid_t start_stopper(int seconds)
{
	pid_t parent = getpid(), child = fork();

	check(child >= 0, "fork() succeeds");
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	kill(parent, SIGSTOP);
	sleep(seconds);
	kill(parent, SIGCONT);
	_exit(0);
}

/* All ranks exchange data until every stopped rank has been continued. */
static void run_through_a_stop(int seconds, int is_stopped)
{
	pid_t child;
	int waiting = 1;

	exchange(0, WORDS);
	child = is_stopped ? start_stopper(seconds) : 0;
	for (int round = 1; waiting; round++) {
		exchange(round, round % 2 ? WORDS : 1);
		if (child && waitpid(child, NULL, WNOHANG) == child)
			child = 0;
		waiting = child != 0;
		MPI_Allreduce(MPI_IN_PLACE, &waiting, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	}
}

/*
 * The test drops every packet. The receive names no peer, so it cannot time out, and only the error
 * from the injected send can end the job.
 */
static void ring_from_any_source(void)
{
	int word;

	MPI_Send(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, MPI_COMM_WORLD);
	MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	int seconds = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	check(ranks <= MAX_RANKS, "the ranks are few");
	if (!strcmp(name, "late_receiver"))
		late_receiver(seconds);
	else if (!strcmp(name, "unmatched_receive"))
		unmatched_receive(seconds);
	else if (!strcmp(name, "one_stopped") || !strcmp(name, "all_stopped"))
		run_through_a_stop(seconds, rank == 1 || !strcmp(name, "all_stopped"));
	else if (!strcmp(name, "alltoall"))
		exchange(0, 1);
	else if (!strcmp(name, "ring_from_any_source"))
		ring_from_any_source();
	else
		check(0, "the case is known");
	MPI_Finalize();
	if (!rank)
		puts("passed");
	return 0;
}

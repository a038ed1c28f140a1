// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Measures MPI collectives among any number of ranks.
 *
 * usage: collectives MILLISECONDS TEST...
 * A test is allreduce:SIZE, alltoall:SIZE or exchange:SIZE. An alltoall sends SIZE bytes for each
 * pair. An exchange streams both ways between two ranks, and an operation is one message each way.
 */
#include <err.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/speed/report.h"
#include "util/parse.h"
#include "util/system.h"

#define MAX_BATCHES 4096
#define BATCH 8

static int rank, ranks;

static bool is_test(const char *name, const char *kind)
{
	return !strncmp(name, kind, strlen(kind));
}

static void exchange(const float *out, float *in, int count)
{
	MPI_Request requests[2 * BATCH];

	for (int i = 0; i < BATCH; i++)
		MPI_Irecv(in, count, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, &requests[i]);
	for (int i = 0; i < BATCH; i++)
		MPI_Isend(out, count, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, &requests[BATCH + i]);
	MPI_Waitall(2 * BATCH, requests, MPI_STATUSES_IGNORE);
}

static void run_batch(const char *name, const float *out, float *in, int count)
{
	if (is_test(name, "exchange:")) {
		exchange(out, in, count);
		return;
	}
	for (int i = 0; i < BATCH; i++) {
		if (is_test(name, "allreduce:"))
			MPI_Allreduce(out, in, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
		else
			MPI_Alltoall(out, count, MPI_FLOAT, in, count, MPI_FLOAT, MPI_COMM_WORLD);
	}
}

static void check_result(const char *name, const float *in, int count)
{
	bool from_each = is_test(name, "alltoall:");
	int wanted = is_test(name, "exchange:") ? !rank : ranks * (ranks - 1) / 2;

	for (int i = 0; i < (from_each ? count * ranks : count); i++) {
		if (in[i] != (float)(from_each ? i / count : wanted))
			errx(1, "%s: a wrong result", name);
	}
}

static void time_batches(const char *name, uint64_t time, const float *out, float *in, int count)
{
	static uint64_t samples[MAX_BATCHES];
	uint64_t spent = 0;
	int done = 0;

	run_batch(name, out, in, count);
	MPI_Barrier(MPI_COMM_WORLD);
	for (; done < MAX_BATCHES && spent < time; done++) {
		uint64_t began = braid_now(), took;

		run_batch(name, out, in, count);
		took = braid_now() - began;
		MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
		samples[done] = took;
		spent += took;
	}
	check_result(name, in, count);
	if (!rank)
		report(name, samples, done, BATCH);
}

static void run(const char *name, uint64_t time)
{
	const char *text = strchr(name, ':');
	uint64_t size, count;
	float *out, *in;

	if (!(is_test(name, "allreduce:") || is_test(name, "alltoall:") ||
	      (is_test(name, "exchange:") && ranks == 2)) ||
	    !braid_parse_size(text + 1, &size) || size < sizeof(float))
		errx(2,
		     "%s: a test is allreduce:SIZE, alltoall:SIZE or, on two ranks, exchange:SIZE",
		     name);
	count = size / sizeof(float);
	out = calloc(ranks, size);
	in = calloc(ranks, size);
	if (!out || !in)
		errx(1, "%s: out of memory", name);
	for (uint64_t i = 0; i < count * ranks; i++)
		out[i] = (float)rank;
	time_batches(name, time, out, in, (int)count);
	free(in);
	free(out);
}

int main(int argc, char **argv)
{
	uint64_t time;

	if (argc < 3 || !braid_parse_duration(argv[1], MSEC, &time) || !time)
		errx(2, "usage: %s MILLISECONDS allreduce:SIZE|alltoall:SIZE|exchange:SIZE...",
		     argv[0]);
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 2; i < argc; i++)
		run(argv[i], time);
	MPI_Finalize();
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Correct MPI programs that are hard for libbraid-mpi.so, the library that offloads collectives to
 * a switch. The argument names the case. test_mpi_offload.py runs them.
 */
#include <err.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LARGE_COUNT 40000
#define ABOVE_SWITCH_GROUP_LIMIT 1100

#define ASSERT(condition) \
	((condition) ? (void)0 : errx(1, "line %d: assertion failed: %s", __LINE__, #condition))
#define EACH(i, count) for (int i = 0; i < (count); i++)

static int rank, ranks;
static char *program;

/* An event is a file in the current directory, which the Python test can see or create too. */
static void signal_event(const char *event)
{
	ASSERT(!close(creat(event, 0600)));
}

static void wait_for_event(const char *event)
{
	while (access(event, F_OK))
		usleep(2000);
}

/* Makes one offloadable allreduce, whose result differs from call to call. */
static void check_sum(MPI_Comm comm)
{
	static int calls;
	int contribution, size, total = -1;

	MPI_Comm_rank(comm, &contribution);
	MPI_Comm_size(comm, &size);
	contribution += ++calls;
	MPI_Allreduce(&contribution, &total, 1, MPI_INT, MPI_SUM, comm);
	ASSERT(total == size * calls + size * (size - 1) / 2);
}

static int check_sum_on_delete(MPI_Comm comm, int keyval, void *value, void *unused)
{
	check_sum(comm == MPI_COMM_SELF ? MPI_COMM_WORLD : comm);
	return MPI_SUCCESS;
}

static void set_callback(MPI_Comm comm)
{
	int keyval;

	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, check_sum_on_delete, &keyval, NULL);
	MPI_Comm_set_attr(comm, keyval, NULL);
	MPI_Comm_free_keyval(&keyval);
}

/* Makes the same five calls as offloaded.F90, so that C and Fortran ranks can share a job. */
static void partner_of_fortran(void)
{
	int flag = rank == 1, any = 0, values[4] = { 0 };
	double real = rank + 0.5;

	check_sum(MPI_COMM_WORLD);
	MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	ASSERT(real == ranks * ranks / 2.0);
	MPI_Allreduce(&flag, &any, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD);
	ASSERT(any == 1);
	MPI_Bcast(values, 4, MPI_INT, 1, MPI_COMM_WORLD);
	ASSERT(values[0] == 1 && values[3] == 4);
	MPI_Barrier(MPI_COMM_WORLD);
}

/*
 * The ranks make their second allreduce at different stages of freeing the communicator: before
 * MPI_Comm_free(), or in an attribute's delete callback that was set before or after the first
 * allreduce. The loop also shows that freed communicators release their groups in the switch.
 */
static void delete_callbacks(void)
{
	EACH(i, ABOVE_SWITCH_GROUP_LIMIT) {
		MPI_Comm comm;

		MPI_Comm_dup(MPI_COMM_WORLD, &comm);
		if (rank % 3 == 0)
			set_callback(comm);
		check_sum(comm);
		if (rank % 3 == 1)
			set_callback(comm);
		if (rank % 3 == 2)
			check_sum(comm);
		MPI_Comm_free(&comm);
	}
}

/* Odd ranks make their allreduce from within MPI_Finalize(), and even ranks before it. */
static void finalize_callback(void)
{
	if (rank % 2)
		set_callback(MPI_COMM_SELF);
	else
		check_sum(MPI_COMM_WORLD);
}

/* A call by its PMPI_ name must match the other ranks' calls by the MPI_ name. */
static void profiling_names(void)
{
	if (rank % 2)
		PMPI_Barrier(MPI_COMM_WORLD);
	else
		MPI_Barrier(MPI_COMM_WORLD);
	check_sum(MPI_COMM_WORLD);
}

/* Only rank 1 uses a datatype handle that libbraid-mpi.so does not know. */
static void type_of_another_name(void)
{
	MPI_Datatype type = MPI_INT;
	int total = -1;

	if (rank == 1)
		MPI_Type_create_f90_integer(9, &type);
	MPI_Allreduce(&rank, &total, 1, type, MPI_SUM, MPI_COMM_WORLD);
	ASSERT(total == ranks * (ranks - 1) / 2);
	check_sum(MPI_COMM_WORLD);
}

/*
 * Rank 0 must progress a large send while it waits in an offloaded barrier. It has unexpected
 * messages with every tag, so any MPI_Iprobe() would return at once without making progress.
 */
static void unreceived_messages(void)
{
	static char large[8 << 20];
	const int tags = 32768;
	MPI_Request request;

	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		EACH(tag, tags)
			MPI_Send(NULL, 0, MPI_INT, 0, tag, MPI_COMM_WORLD);
		MPI_Isend(large, sizeof(large), MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		EACH(tag, tags)
			MPI_Recv(NULL, 0, MPI_INT, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		return;
	}
	if (rank == 1)
		MPI_Recv(large, sizeof(large), MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 1 makes a buffer PROT_NONE, to imitate GPU memory. Only gpu_aware.c can access it. */
static void sum_on_gpu(int count, bool source_on_gpu, bool in_place)
{
	size_t size = count * sizeof(int);
	int *source = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int *result = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ASSERT(source != MAP_FAILED && result != MAP_FAILED);
	source[count - 1] = result[count - 1] = rank;
	ASSERT(rank != 1 || !mprotect(source_on_gpu ? source : result, size, PROT_NONE));
	MPI_Allreduce(in_place ? MPI_IN_PLACE : source, result, count, MPI_INT, MPI_SUM,
		      MPI_COMM_WORLD);
	ASSERT(result[count - 1] == ranks * (ranks - 1) / 2);
}

static void gpu_buffers(void)
{
	const int counts[] = { 1, 256, 257, LARGE_COUNT };

	EACH(i, 4) {
		sum_on_gpu(counts[i], true, false);
		sum_on_gpu(counts[i], false, false);
		sum_on_gpu(counts[i], false, true);
	}
	check_sum(MPI_COMM_WORLD);
}

/*
 * Spawns two children, which share their parents' name service. Only the children's rank 0 preloads
 * libbraid-mpi.so.
 */
static void spawn(void)
{
	char *script = "unset LD_PRELOAD; [ ${PMIX_RANK-$PMI_RANK} != 0 ] || export LD_PRELOAD=$1;"
		       "exec $0 spawn";
	char *arguments[] = { "-c", script, program, getenv("LD_PRELOAD"), NULL };
	MPI_Comm both, merged;
	bool is_child;

	MPI_Comm_get_parent(&both);
	is_child = both != MPI_COMM_NULL;
	check_sum(MPI_COMM_WORLD);
	if (!is_child)
		MPI_Comm_spawn("sh", arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &both,
			       MPI_ERRCODES_IGNORE);
	MPI_Intercomm_merge(both, is_child, &merged);
	check_sum(merged);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&both);
}

/* MPI-IO may make collectives of its own, through the names that libbraid-mpi.so intercepts. */
static void file_io(void)
{
	int found[64];
	MPI_File file;

	ASSERT(ranks <= 64 &&
	       !MPI_File_open(MPI_COMM_WORLD, "ranks", MPI_MODE_CREATE | MPI_MODE_RDWR,
			      MPI_INFO_NULL, &file));
	ASSERT(!MPI_File_write_at_all(file, rank * sizeof(rank), &rank, 1, MPI_INT,
				      MPI_STATUS_IGNORE));
	MPI_File_sync(file);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_File_sync(file);
	ASSERT(!MPI_File_read_at_all(file, 0, found, ranks, MPI_INT, MPI_STATUS_IGNORE));
	EACH(i, ranks)
		ASSERT(found[i] == i);
	ASSERT(!MPI_File_close(&file));
}

/*
 * Makes a large in-place allreduce once the test has signalled the event. Unless others_wait_too is
 * set, the other ranks are already inside the allreduce while rank 0 waits.
 */
static void sum_after(const char *event, bool others_wait_too)
{
	static int values[LARGE_COUNT];

	EACH(i, LARGE_COUNT)
		values[i] = i + rank;
	if (rank == 0 || others_wait_too)
		wait_for_event(event);
	MPI_Allreduce(MPI_IN_PLACE, values, LARGE_COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	EACH(i, LARGE_COUNT)
		ASSERT(values[i] == ranks * i + ranks * (ranks - 1) / 2);
}

/* The test ends the switch between "ready" and "gone", and restarts it before "back". */
static void outage(bool others_wait_too)
{
	check_sum(MPI_COMM_WORLD);
	/* A scan is never offloaded. It tells the last rank that all have left the allreduce. */
	MPI_Scan(&rank, &(int){ 0 }, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (rank == ranks - 1)
		signal_event("ready");
	sum_after("gone", others_wait_too);
	check_sum(MPI_COMM_WORLD);
	if (rank == 0)
		signal_event("survived");
	sum_after("back", true);
	EACH(i, 20)
		check_sum(MPI_COMM_WORLD);
}

static void outage_between_calls(void)
{
	outage(true);
}

static void outage_with_a_late_rank(void)
{
	outage(false);
}

/*
 * The test lets the alltoall complete at every rank but the last, and then kills the last rank's
 * switch. By then the others have freed the communicator, and wait for the last rank outside any
 * collective.
 */
static void call_that_ends_at_some_ranks(void)
{
	int last = ranks - 1, sent[64], received[64];
	MPI_Request request;
	MPI_Comm comm;

	ASSERT(ranks <= 64);
	MPI_Comm_dup(MPI_COMM_WORLD, &comm);
	check_sum(comm);
	EACH(i, ranks)
		sent[i] = 100 * rank + i;
	if (rank == last) {
		MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
		signal_event("calling");
		MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, comm);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	} else {
		if (rank == 0) {
			wait_for_event("calling");
			MPI_Ssend(NULL, 0, MPI_INT, last, 0, MPI_COMM_WORLD);
			signal_event("called");
		}
		wait_for_event("stopped");
		MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, comm);
	}
	MPI_Comm_free(&comm);
	EACH(i, ranks)
		ASSERT(received[i] == 100 * i + rank);
	if (rank == 0)
		signal_event("completed");
	MPI_Sendrecv(NULL, 0, MPI_INT, (rank + 1) % ranks, 1, NULL, 0, MPI_INT,
		     (rank + last) % ranks, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

#define CASE(name)          \
	{                   \
#name, name \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		CASE(partner_of_fortran),
		CASE(delete_callbacks),
		CASE(finalize_callback),
		CASE(profiling_names),
		CASE(type_of_another_name),
		CASE(unreceived_messages),
		CASE(gpu_buffers),
		CASE(spawn),
		CASE(file_io),
		CASE(outage_between_calls),
		CASE(outage_with_a_late_rank),
		CASE(call_that_ends_at_some_ranks),
	};

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	program = argv[0];
	for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(cases[0]); i++) {
		if (strcmp(argv[1], cases[i].name))
			continue;
		cases[i].run();
		MPI_Finalize();
		puts("checked");
		return 0;
	}
	errx(2, "name one case");
}

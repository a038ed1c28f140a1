// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's main(): prints which libraries are loaded, and runs the named groups of checks. */
#include "suite.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static const struct group {
	const char *name;
	void (*check)(void);
} groups[] = {
	{ "point_to_point", check_point_to_point },
	{ "requests", check_requests },
	{ "collectives", check_collectives },
	{ "one_sided", check_one_sided },
	{ "threads", check_threads },
};

int rank, ranks, partner, left, right;

void assertion_failed(const char *file, int line, const char *condition)
{
	fprintf(stderr, "rank %d: %s:%d: assertion failed: %s\n", rank, file, line, condition);
	abort();
}

void waive(const char *check, const char *reason)
{
	if (rank == 0)
		printf("waived: %s: %s\n", check, reason);
}

void *alloc_zeroed(size_t size)
{
	void *bytes = calloc(size + 1, 1);

	ASSERT(bytes);
	return bytes;
}

static uint8_t pattern_byte(size_t index, int seed)
{
	uint64_t position = index + ((uint64_t)seed << 32) + 1;

	return position * 0x9e3779b97f4a7c15ULL >> 56;
}

void fill_pattern(uint8_t *bytes, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = pattern_byte(i, seed);
}

uint8_t *alloc_pattern(size_t size, int seed)
{
	uint8_t *bytes = alloc_zeroed(size);

	fill_pattern(bytes, size, seed);
	return bytes;
}

bool has_pattern(const uint8_t *bytes, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != pattern_byte(i, seed))
			return false;
	return true;
}

static int print_provider(struct dl_phdr_info *library, size_t size, void *unused)
{
	if (strstr(library->dlpi_name, "libbraid-fi"))
		printf("provider: %s\n", library->dlpi_name);
	return 0;
}

static void print_libraries(void)
{
	void *libfabric = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
	uint32_t (*fi_version)(void);
	int length;

	MPI_Get_library_version(mpi, &length);
	printf("mpi: %.*s\n", (int)strcspn(mpi, ",\n"), mpi);
	ASSERT(libfabric);
	fi_version = dlsym(libfabric, "fi_version");
	ASSERT(fi_version);
	printf("libfabric: %u.%u\n", fi_version() >> 16, fi_version() & 0xffff);
	dlclose(libfabric);
	dl_iterate_phdr(print_provider, NULL);
}

static void run_group(const char *name)
{
	const struct group *group = groups;

	while (strcmp(group->name, name))
		ASSERT(++group < groups + ARRAY_SIZE(groups));
	group->check();
	MPI_Barrier(WORLD);
	if (rank == 0)
		printf("passed: %s on %d ranks\n", name, ranks);
}

int main(int argc, char **argv)
{
	int required = MPI_THREAD_SINGLE, provided;

	/* The thread level decides whether the provider locks, so only one group raises it. */
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], "threads"))
			required = MPI_THREAD_MULTIPLE;
	setlinebuf(stdout);
	MPI_Init_thread(&argc, &argv, required, &provided);
	ASSERT(provided >= required);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	ASSERT(ranks % 2 == 0);
	partner = rank ^ 1;
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	if (rank == 0)
		print_libraries();
	for (int i = 1; i < argc; i++)
		run_group(argv[i]);
	MPI_Finalize();
	return 0;
}

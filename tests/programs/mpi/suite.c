// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Runs the groups of checks that are named, and says which libraries it ran on. */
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
	{ "collectives", check_collectives },
	{ "one_sided", check_one_sided },
	{ "threads", check_threads },
};

int rank, ranks, partner, left, right;

void broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "rank %d: %s:%d: not so: %s\n", rank, file, line, condition);
	abort();
}

void *zeroes(size_t size)
{
	void *bytes = calloc(size + 1, 1);

	require(bytes);
	return bytes;
}

static uint8_t pattern_byte(size_t index, int seed)
{
	uint64_t place = index + ((uint64_t)seed << 32) + 1;

	return place * 0x9e3779b97f4a7c15ULL >> 56;
}

void fill(uint8_t *bytes, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = pattern_byte(i, seed);
}

uint8_t *pattern(size_t size, int seed)
{
	uint8_t *bytes = zeroes(size);

	fill(bytes, size, seed);
	return bytes;
}

bool holds(const uint8_t *bytes, size_t size, int seed)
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
	require(libfabric);
	fi_version = dlsym(libfabric, "fi_version");
	require(fi_version);
	printf("libfabric: %u.%u\n", fi_version() >> 16, fi_version() & 0xffff);
	dlclose(libfabric);
	dl_iterate_phdr(print_provider, NULL);
}

static void run_group(const char *name)
{
	const struct group *group = groups;

	while (strcmp(group->name, name))
		require(++group < groups + COUNT_OF(groups));
	group->check();
	MPI_Barrier(WORLD);
	if (rank == 0)
		printf("passed: %s on %d ranks\n", name, ranks);
}

int main(int argc, char **argv)
{
	int wanted = MPI_THREAD_SINGLE, granted;

	/* The level decides whether the provider locks, so both must be tried. */
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], "threads"))
			wanted = MPI_THREAD_MULTIPLE;
	setlinebuf(stdout);
	MPI_Init_thread(&argc, &argv, wanted, &granted);
	require(granted >= wanted);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	require(ranks % 2 == 0);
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

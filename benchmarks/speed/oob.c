// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/speed/backend.h"

#define POLL_US 2000

static const char *const names[] = { "name-0", "name-1" };

int oob_rank(void)
{
	const char *rank = getenv("SPEED_RANK");

	if (!rank)
		errx(2, "SPEED_RANK must be 0 or 1");
	return *rank == '1';
}

static int read_whole(const char *name, void *to, size_t length)
{
	FILE *file = fopen(name, "r");
	size_t whole;

	if (!file)
		return 0;
	whole = fread(to, length, 1, file);
	fclose(file);
	return whole == 1;
}

void oob_exchange(const void *ours, void *theirs, size_t length)
{
	int rank = oob_rank();
	FILE *file = fopen(names[rank], "w");

	if (!file || fwrite(ours, length, 1, file) != 1 || fclose(file))
		err(1, "cannot write %s", names[rank]);
	while (!read_whole(names[!rank], theirs, length))
		usleep(POLL_US);
	unlink(names[!rank]);
}

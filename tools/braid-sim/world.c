// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/world.h"

#include <stdio.h>
#include <stdlib.h>

bool world_step(struct world *world)
{
	uint64_t next = timers_next(&world->timers);

	if (next == NEVER)
		return false;
	world->now = next;
	timers_run(&world->timers, next);
	return true;
}

void *must_have(void *memory)
{
	if (memory)
		return memory;
	fputs("braid-sim: out of memory (simulate fewer hosts)\n", stderr);
	exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
	return must_have(calloc(count, size));
}

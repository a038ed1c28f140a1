// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/event_loop.h"

#include <stdio.h>
#include <stdlib.h>

bool event_loop_step(struct event_loop *loop)
{
	uint64_t next = timers_next(&loop->timers);

	if (next == NEVER)
		return false;
	loop->now = next;
	timers_run(&loop->timers, next);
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

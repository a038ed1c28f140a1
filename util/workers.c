// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/workers.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/base.h"
#include "util/parse.h"

/* The other CPUs are left to the application, the kernel's network stack and other ranks. */
#define CPUS_PER_WORKER 3
#define MAX_DEFAULT_WORKERS 8

/* A container's limit is a quota of time in each period, which the affinity does not show. */
static uint64_t cgroup_cpus(void)
{
	FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
	uint64_t quota = 0, period = 0;
	char line[64], *rest;

	if (file && fgets(line, sizeof(line), file)) {
		quota = strtoull(line, &rest, 10);
		period = strtoull(rest, NULL, 10);
	}
	if (file)
		fclose(file);
	return quota && period ? divide_up(quota, period) : UINT64_MAX;
}

static uint64_t usable_cpus(void)
{
	cpu_set_t cpus;

	/* The call fails only on a machine with more CPUs than the set holds. */
	return min_u64(sched_getaffinity(0, sizeof(cpus), &cpus) ? CPU_SETSIZE : CPU_COUNT(&cpus),
		       cgroup_cpus());
}

int braid_parse_workers(const char *text, uint32_t *count, struct braid_error *error)
{
	uint64_t number = 0;

	if (braid_is_word(text, "") || braid_is_default(text))
		number = min_u64(usable_cpus() / CPUS_PER_WORKER, MAX_DEFAULT_WORKERS);
	else if (!braid_is_none(text) &&
		 (!braid_parse_number(text, &number) || number > BRAID_MAX_WORKER_THREADS))
		return braid_fail(error, -EINVAL,
				  "\"%.80s\" is not a number of threads from 0 to %d, or auto",
				  text, BRAID_MAX_WORKER_THREADS);
	*count = number;
	return 0;
}

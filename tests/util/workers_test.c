// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of the default number of workers, on a machine that two replaced C library calls describe. */
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "util/workers.h"

static int cpus;
static char cpu_max[32];

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
	CPU_ZERO_S(size, set);
	for (int cpu = 0; cpu < cpus; cpu++)
		CPU_SET_S(cpu, size, set);
	return 0;
}

FILE *fopen(const char *filename, const char *modes)
{
	assert_string_equal(filename, "/sys/fs/cgroup/cpu.max");
	return *cpu_max ? fmemopen(cpu_max, strlen(cpu_max), "r") : NULL;
}

static uint32_t workers(const char *setting, int affinity, const char *quota)
{
	struct braid_error error;
	uint32_t count;

	cpus = affinity;
	snprintf(cpu_max, sizeof(cpu_max), "%s", quota);
	assert_int_equal(braid_parse_workers(setting, &count, &error), 0);
	return count;
}

static void every_third_cpu_gets_a_worker_up_to_eight(void **state)
{
	assert_int_equal(workers("", 2, ""), 0);
	assert_int_equal(workers("", 3, ""), 1);
	assert_int_equal(workers("auto", 16, "max 100000\n"), 5);
	assert_int_equal(workers("", 128, ""), 8);
}

static void quota_of_a_container_lowers_only_the_default(void **state)
{
	assert_int_equal(workers("", 128, "550000 100000\n"), 2);
	assert_int_equal(workers("", 3, "5500000 100000\n"), 1);
	assert_int_equal(workers("16", 1, "100000 100000\n"), 16);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_third_cpu_gets_a_worker_up_to_eight),
		cmocka_unit_test(quota_of_a_container_lowers_only_the_default),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

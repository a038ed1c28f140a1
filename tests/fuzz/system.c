// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/system.h"

#include "util/base.h"

uint64_t system_now, system_tick;
static uint64_t random_state;

void system_reset(void)
{
	system_now = SEC;
	random_state = 0;
}

int fuzz_clock_gettime(clockid_t clock, struct timespec *time)
{
	system_now += system_tick;
	*time = (struct timespec){ (time_t)(system_now / SEC), (long)(system_now % SEC) };
	return 0;
}

ssize_t fuzz_getrandom(void *buffer, size_t length, unsigned int flags)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)buffer)[i] = (uint8_t)seeded_random(&random_state);
	return (ssize_t)length;
}

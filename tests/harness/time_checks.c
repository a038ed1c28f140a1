// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Cases for test_time_checks.py. assert_within_timeout() and assert_sleep() must fail a process
 * that is slow or spins, and must pass one that was merely stopped or lost time to the
 * hypervisor.
 */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/waiter.h"
#include "tests/harness/timeout.h"

/* Longer than assert_within_timeout() allows when FI_BRAID_TIMEOUT is at its shortest. */
#define TOO_LONG_SECONDS 3

static _Atomic time_t stolen_seconds;

/* Replaces the C library's function, to charge the process for stolen time as a guest does. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result = syscall(SYS_clock_gettime, clock_id, tp);

	if (!result && clock_id == CLOCK_PROCESS_CPUTIME_ID)
		tp->tv_sec += stolen_seconds;
	return result;
}

TEST(stopped_process_is_not_late)
{
	uint64_t began = braid_now();
	pid_t child = fork();

	ASSERT(child >= 0);
	if (!child) {
		kill(getppid(), SIGSTOP);
		sleep(TOO_LONG_SECONDS);
		_exit(kill(getppid(), SIGCONT));
	}
	ASSERT(waitpid(child, NULL, 0) == child);
	ASSERT(braid_now() - began >= TOO_LONG_SECONDS * SEC);
	assert_within_timeout(began);
}

TEST(endless_wait_is_late)
{
	for (uint64_t began = braid_now();; sleep(1))
		assert_within_timeout(began);
}

static void sleep_with_steal_time(void *unused, int timeout)
{
	usleep(timeout * 500);
	stolen_seconds++;
	usleep(timeout * 500);
}

TEST(steal_time_is_not_spinning)
{
	assert_sleep(sleep_with_steal_time, NULL);
}

/*
 * Spins for the timeout in CPU time, so that a busy machine cannot hide it, and in wall time too,
 * since the process's other threads make its CPU time run faster than that.
 */
static void spin(void *unused, int timeout)
{
	clock_t end = clock() + timeout * (CLOCKS_PER_SEC / 1000);
	uint64_t deadline = braid_now() + timeout * MSEC;

	while (clock() < end || braid_now() < deadline)
		;
}

TEST(spinning_is_not_sleep)
{
	assert_sleep(spin, NULL);
}

static void wake_often(void *unused, int timeout)
{
	for (int i = 0; i < timeout; i++)
		usleep(1000);
}

TEST(waking_often_is_not_sleep)
{
	assert_sleep(wake_often, NULL);
}

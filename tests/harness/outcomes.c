// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two-rank cases that skip and fail on purpose, so that test_harness.py can see how they count. */
#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/harness/oob.h"

TEST(rank_0_skips_while_rank_1_waits)
{
	if (my_rank() == 0)
		SKIP("rank %d waives a check", my_rank());
	await(0, "never");
}

TEST(rank_0_skips_after_rank_1_fails)
{
	struct pollfd exited = { .events = POLLIN };
	pid_t pid = getpid();

	if (my_rank() == 1) {
		publish("pid", &pid, sizeof(pid));
		fail("rank 1 fails");
	}
	look_up(1, "pid", &pid, sizeof(pid));
	exited.fd = (int)syscall(SYS_pidfd_open, pid, 0);
	if (exited.fd < 0)
		ASSERT_EQUAL(errno, ESRCH);
	else
		ASSERT_EQUAL(poll(&exited, 1, -1), 1);
	SKIP("rank 0 waives a check");
}

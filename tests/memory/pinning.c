// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The costs of pinning memory: system calls, and the locked-memory limit. */
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"

#define HITS 50 /* test_memory.py depends on this number */

/* Calls of getppid() delimit, in strace's output, one MR cache miss and then the hits. */
TEST(marked_miss_and_hits)
{
	uint8_t *source = pages_private(LARGE), *target = pages_private(LARGE);
	struct route route = route_open();

	progress_never_yields();
	getppid();
	xfer_checked(route, source, target, LARGE);
	getppid();
	for (size_t n = 0; n < HITS; n++) {
		/* A part of a cached range is a hit as well. */
		size_t skipped = n % 2 * n * 1001;

		pattern_fill(source + skipped, LARGE - skipped, n);
		xfer_checked(route, source + skipped, target + skipped, LARGE - skipped);
	}
	getppid();
}

/* Both ranks send and receive at once, so that the two directions share the limit. */
TEST(messages_far_above_a_limit_of_64_kib_cross)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	struct rlimit limit;

	ASSERT(!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_max == 64 * KIB && geteuid());
	for (size_t n = 0; n < 2; n++) {
		struct message ours = { .size = LARGE, .seed = 2 * n + my_rank() };
		struct message theirs = { .size = LARGE, .seed = 2 * n + !my_rank() };
		struct op *send = post_send(self, &peer, ours);

		expect_message(post_receive(self, just(theirs)), theirs);
		expect_sent(send);
	}
	meet("end");
}

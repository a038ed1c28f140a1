// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What pinning costs: system calls, and locked memory. */
#include <sys/resource.h>
#include <unistd.h>

#include "tests/programs/harness/carry.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"

#define HITS 50 /* test_memory.py knows this number */

/* Calls of getppid() mark off for strace one miss, and then the hits. */
PROMISE(marked_miss_and_hits)
{
	uint8_t *source = pages_private(LARGE), *target = pages_private(LARGE);
	struct route route = route_open();

	progress_never_yields();
	getppid();
	carry_checked(route, source, target, LARGE);
	getppid();
	for (size_t n = 0; n < HITS; n++) {
		/* A part of a cached range is a hit as well. */
		size_t skipped = n % 2 * n * 1001;

		pattern_fill(source + skipped, LARGE - skipped, n);
		carry_checked(route, source + skipped, target + skipped, LARGE - skipped);
	}
	getppid();
}

/* Two ranks, which both send and receive at once. */
PROMISE(messages_far_above_a_limit_of_64_kib_cross)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	struct rlimit limit;

	require(!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_max == 64 * KIB && geteuid());
	for (size_t n = 0; n < 2; n++) {
		struct message ours = { .size = LARGE, .seed = 2 * n + my_rank() };
		struct message theirs = { .size = LARGE, .seed = 2 * n + !my_rank() };
		struct op *send = post_send(self, &peer, ours);

		expect_message(post_receive(self, just(theirs)), theirs);
		expect_sent(send);
	}
	meet("end");
}

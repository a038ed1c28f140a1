// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A ping-pong of small messages between two ranks, for counting system calls under strace. A call
 * of getppid() marks the end of each series of round trips.
 */
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"

/* The first series is a warm-up. test_system_calls.py depends on the other two lengths. */
static const size_t series_lengths[] = { 100, 100, 1000 };

/* Reuses two operations, since a growing heap would add the test's own system calls. */
static void round_trip(struct endpoint *self, fi_addr_t peer, struct op *send, struct op *receive,
		       uint64_t n)
{
	send->done = receive->done = false;
	pattern_fill(send->buffer, SMALL, n);
	post(fi_trecv(self->ep, receive->buffer, SMALL, NULL, peer, n, 0, receive));
	if (my_rank() == 1)
		op_wait(receive);
	post(fi_tsend(self->ep, send->buffer, SMALL, NULL, peer, n, send));
	ASSERT_OK(-op_wait(send));
	ASSERT_OK(-op_wait(receive));
	pattern_require(receive->buffer, SMALL, n);
}

TEST(marked_runs)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	struct op *send = op_new(self, SMALL), *receive = op_new(self, SMALL);

	progress_never_yields();
	for (size_t series = 0; series < ARRAY_SIZE(series_lengths); series++) {
		for (size_t n = 0; n < series_lengths[series]; n++)
			round_trip(self, address_of(self, &peer), send, receive, n);
		getppid();
	}
	meet("end");
}

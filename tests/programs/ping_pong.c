// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks: runs of small round trips, marked off for strace by calls of getppid(). */
#include <unistd.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"

/* The first is a warm-up. test_system_calls.py knows these numbers. */
static const size_t runs[] = { 100, 100, 1000 };

/* Reuses two operations, since a growing heap would make system calls of our own. */
static void round_trip(struct endpoint *self, fi_addr_t peer, struct op *send, struct op *receive,
		       uint64_t n)
{
	send->done = receive->done = false;
	pattern_fill(send->buffer, SMALL, n);
	post(fi_trecv(self->ep, receive->buffer, SMALL, NULL, peer, n, 0, receive));
	if (my_rank() == 1)
		op_wait(receive);
	post(fi_tsend(self->ep, send->buffer, SMALL, NULL, peer, n, send));
	must(-op_wait(send));
	must(-op_wait(receive));
	pattern_require(receive->buffer, SMALL, n);
}

PROMISE(marked_runs)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	struct op *send = op_new(self, SMALL), *receive = op_new(self, SMALL);

	progress_never_yields();
	for (size_t run = 0; run < ARRAY_SIZE(runs); run++) {
		for (size_t n = 0; n < runs[run]; n++)
			round_trip(self, address_of(self, &peer), send, receive, n);
		getppid();
	}
	meet("end");
}

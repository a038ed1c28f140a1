// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A process that exits while it is inside the provider. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/message.h"

/* exit() is not async-signal-safe, but many programs call it from a handler. */
static void exit_at_once(int number)
{
	exit(0); /* NOLINT(bugprone-signal-handler) */
}

/* Nearly all of this loop's time is spent under the provider's locks. */
TEST(signal_handler_may_exit_while_the_provider_runs)
{
	struct fi_info *hints = open_mpi_hints();
	struct fi_cq_tagged_entry entry;
	struct endpoint *endpoint;

	hints->domain_attr->threading = FI_THREAD_SAFE;
	endpoint = endpoint_open_with(hints);
	signal(SIGALRM, exit_at_once);
	ualarm(20000, 0);
	for (;;)
		ASSERT_EQUAL(fi_cq_read(endpoint->cq, &entry, 1), -FI_EAGAIN);
}

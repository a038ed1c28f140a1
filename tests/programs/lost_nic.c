// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The test takes the NIC away once the file "asleep" is there. */
#include <fcntl.h>
#include <unistd.h>

#include "tests/programs/harness/sleeper.h"

static void miss_entry(void *endpoint, int timeout)
{
	struct fi_cq_tagged_entry entry;

	require_equal(sleep_for_entry(endpoint, &entry, timeout), -FI_EAGAIN);
}

PROMISE(sleeper_learns_that_the_nic_is_gone)
{
	struct endpoint *endpoint = sleeper_open(FI_WAIT_FD);
	struct fid *cq = &endpoint->cq->fid;

	must(fi_recv(endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, endpoint));
	must(fi_trywait(endpoint->fabric, &cq, 1));
	require(!close(creat("asleep", 0644)));
	require(is_readable(descriptor_of(cq), FOR_EVER));
	require_equal(sleep_for_failure(endpoint), FI_ENODEV);

	/* By then the driver has finished with the device, and its channel. */
	while (access("over", F_OK))
		miss_entry(endpoint, 20);
	require_sleep(miss_entry, endpoint);
}

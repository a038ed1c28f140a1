// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A process that sleeps on a CQ's wait fd must wake with FI_ENODEV when its NIC goes away, and must
 * be able to sleep again afterwards. test_driver.py removes the NIC once the file "asleep" exists,
 * and creates the file "over" when the removal is complete.
 */
#include <fcntl.h>
#include <unistd.h>

#include "tests/harness/waiter.h"

static void wait_for_timeout(void *endpoint, int timeout)
{
	struct fi_cq_tagged_entry entry;

	ASSERT_EQUAL(sleep_for_entry(endpoint, &entry, timeout), -FI_EAGAIN);
}

TEST(waiter_learns_that_the_nic_is_gone)
{
	struct endpoint *endpoint = waitable_endpoint_open(FI_WAIT_FD);
	struct fid *cq = &endpoint->cq->fid;

	ASSERT_OK(fi_recv(endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, endpoint));
	ASSERT_OK(fi_trywait(endpoint->fabric, &cq, 1));
	ASSERT(!close(creat("asleep", 0644)));
	ASSERT(is_readable(descriptor_of(cq), FOR_EVER));
	ASSERT_EQUAL(sleep_for_failure(endpoint), FI_ENODEV);

	/* Once the removal is complete, the hung-up completion channel must not cause spinning. */
	while (access("over", F_OK))
		wait_for_timeout(endpoint, 20);
	assert_sleep(wait_for_timeout, endpoint);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Processes that have verbs queues when test_driver.py takes the NIC away. Each creates the file
 * "attached" when it is ready for that. The test creates "over" when the removal is complete.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "tests/harness/bare_verbs.h"
#include "tests/harness/test.h"

static void get_ready(void)
{
	open_verbs_queues();
	ASSERT_EQUAL(close(open("attached", O_CREAT | O_WRONLY | O_CLOEXEC, 0644)), 0);
}

static void assert_gone_and_close(void)
{
	ASSERT(*device->gone);
	ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_ERR, &address), -EIO);
	memset(srq.memory, 0xff, srq.size);
	backend->destroy_qp(device, &qp);
	backend->destroy_srq(device, &srq);
	backend->destroy_cq(device, &cq);
	backend->dealloc_pd(device, &pd);
	backend->close(device);
}

TEST(sleeper_gets_the_fatal_event)
{
	get_ready();
	expect_event(IBV_EVENT_DEVICE_FATAL, 0);
	assert_gone_and_close();
}

/* Creates an SRQ and a QP, and destroys them while an event is on its way. */
static int churn(void)
{
	struct braid_srq_params shared = srq_params();
	struct braid_rings new_srq, new_qp;
	struct braid_qp_params params = verbs_params(BRAID_QPT_RC, &new_srq);
	struct braid_address unused;
	int err = backend->create_srq(device, &shared, &new_srq, &why);

	if (err)
		return err;
	err = backend->create_qp(device, &params, &new_qp, &unused, &why);
	if (!err) {
		err = move_qp(&new_qp, BRAID_QPS_ERR, &address);
		backend->destroy_qp(device, &new_qp);
	}
	backend->destroy_srq(device, &new_srq);
	return err;
}

TEST(busy_process_gets_the_fatal_event_once)
{
	get_ready();
	while (!churn())
		;
	while (next_event().event_type != IBV_EVENT_DEVICE_FATAL)
		;
	while (access("over", F_OK))
		ASSERT(!has_event(20));
	ASSERT(!has_event(0));
	assert_gone_and_close();
}

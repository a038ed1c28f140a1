// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Cases with two ranks, each a process with one NIC. Rank 0 is the requester. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/oob.h"
#include "tests/verbs/work.h"
#include "util/system.h"

#define SIZE MIB

/*
 * Returns once both QPs are in RTS. An earlier packet would raise IBV_EVENT_COMM_EST at a QP in
 * RTR, and a datagram would be lost at one in INIT.
 */
static void connect_to_other_rank(struct side *side, const char *key)
{
	struct address peer;
	char ready[32];

	publish(key, &side->self, sizeof(side->self));
	look_up(!my_rank(), key, &peer, sizeof(peer));
	set_peer(side, &peer);
	bring_to(side, IBV_QPS_RTS);
	snprintf(ready, sizeof(ready), "%s-ready", key);
	meet(ready);
}

/* Returns a connected RC QP that has exchanged a message, so that both ranks know the other. */
static struct side *join(int timeout)
{
	struct side *side = side_new(.size = 3 * SIZE);

	if (timeout >= 0)
		side->attr.timeout = timeout;
	connect_to_other_rank(side, "rc");
	post_recv(side, 0, 0);
	run_wr(side, make_wr(side, IBV_WR_SEND, 0, 0), IBV_WC_SUCCESS);
	expect_recv(side, IBV_WC_SUCCESS);
	return side;
}

#define USUAL_TIMEOUT (-1)

TEST(each_rank_uses_every_operation_on_the_other)
{
	struct side *rc = join(USUAL_TIMEOUT), *ud = side_new(.hca = rc->hca, .type = IBV_QPT_UD);
	const size_t counter = 2 * SIZE, source = counter + KIB;
	struct wr wr;
	struct ibv_wc wc;

	connect_to_other_rank(ud, "ud");
	post_recv(ud, 0, KIB);
	post_recv(rc, 0, 0);
	pattern_fill(rc->buffer, SIZE, my_rank());
	pattern_fill(ud->buffer + KIB, SMALL, my_rank());
	meet("filled");

	wr = make_wr(rc, IBV_WR_RDMA_WRITE_WITH_IMM, 0, SIZE);
	wr.ibv.wr.rdma.remote_addr += SIZE;
	run_wr(rc, wr, IBV_WC_SUCCESS);
	ASSERT_EQUAL(expect_recv(rc, IBV_WC_SUCCESS).byte_len, SIZE);
	pattern_require(rc->buffer + SIZE, SIZE, !my_rank());

	wr = make_wr(rc, IBV_WR_RDMA_READ, source, SIZE / 2);
	wr.ibv.wr.rdma.remote_addr = rc->peer.buffer;
	run_wr(rc, wr, IBV_WC_SUCCESS);
	pattern_require(rc->buffer + source, SIZE / 2, !my_rank());

	wr = make_wr(rc, IBV_WR_ATOMIC_FETCH_AND_ADD, counter, 8);
	wr.sges[0].addr += 8;
	for (uint64_t i = 0; i < 100; i++) {
		run_wr(rc, wr, IBV_WC_SUCCESS);
		ASSERT_EQUAL(*(uint64_t *)(rc->buffer + counter + 8), i);
	}

	run_wr(ud, make_wr(ud, IBV_WR_SEND, KIB, SMALL), IBV_WC_SUCCESS);
	wc = expect_recv(ud, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.src_qp, ud->peer.qpn);
	pattern_require(ud->buffer + GRH_SIZE, SMALL, !my_rank());
	meet("end");
}

/* Rank 1 only waits. Rank 0 returns once the test has done something to it. */
static bool await_disturbance(void)
{
	announce("connected");
	await(DRIVER_RANK, my_rank() ? "end" : "disturbed");
	return !my_rank();
}

TEST(dead_process_exceeds_the_retry_count)
{
	struct side *side = join(USUAL_TIMEOUT);

	if (await_disturbance())
		run_wr(side, make_wr(side, IBV_WR_RDMA_WRITE, 0, SMALL), IBV_WC_RETRY_EXC_ERR);
}

/* InfiniBand gives each of the eight tries at least 4.096 us x 2^timeout. */
TEST(silent_peer_exceeds_the_retry_count_but_not_early)
{
	const int timeout = 14;
	struct side *rc = join(timeout), *ud = side_new(.hca = rc->hca, .type = IBV_QPT_UD);
	uint64_t began;

	connect_to_other_rank(ud, "ud");
	if (!await_disturbance())
		return;
	began = braid_now();
	post_wr(ud, make_wr(ud, IBV_WR_SEND, 0, SMALL));
	run_wr(rc, make_wr(rc, IBV_WR_RDMA_WRITE, 0, SMALL), IBV_WC_RETRY_EXC_ERR);
	ASSERT(braid_now() - began >= 8 * (4096ULL << timeout));
	expect_send(ud, IBV_WC_SUCCESS);
}

/* Outlasts the shortest timeout, which is one second. */
#define SILENCE_SECONDS 2

static void outlast_silence(int timeout)
{
	struct side *side = join(timeout);

	if (!await_disturbance())
		return;
	post_wr(side, make_wr(side, IBV_WR_RDMA_WRITE, 0, SIZE));
	sleep(SILENCE_SECONDS);
	expect_no_wc(side);
	announce("waited");
	expect_send(side, IBV_WC_SUCCESS);
}

TEST(timeout_of_zero_outlasts_silence)
{
	outlast_silence(0);
}

TEST(fi_braid_timeout_lengthens_a_short_timeout)
{
	ASSERT_OK(setenv("FI_BRAID_TIMEOUT", "60s", 1));
	outlast_silence(1);
}

/* The test removes rank 1's device, while each rank has a send that waits for a receive. */
TEST(removed_device_raises_a_fatal_event_and_blocks_no_verb)
{
	struct side *side = join(14);
	struct ibv_wc wc;

	post_wr(side, make_wr(side, IBV_WR_SEND, 0, SMALL));
	announce("connected");
	if (!my_rank()) {
		expect_send(side, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	expect_async(side->hca, IBV_EVENT_DEVICE_FATAL, NULL);
	await(DRIVER_RANK, "disturbed");
	try_post(side, make_wr(side, IBV_WR_RDMA_WRITE, 0, SMALL));
	while (ibv_poll_cq(side->send_cq, 1, &wc) == 1)
		ASSERT(wc.status != IBV_WC_SUCCESS);
	ASSERT(!ibv_create_cq(side->hca->context, 1, NULL, NULL, 0));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What an RC QP does when its peer is not ready, is gone, or is not its peer at all. */
#include "tests/verbs/work.h"
#include "util/system.h"

/* InfiniBand's encoding of 40.96 ms. */
#define RNR_TIMER 24
#define RNR_DELAY (40960 * USEC)

static struct side *a, *b;

static void open_unconnected(void)
{
	a = side_new();
	b = side_new();
	introduce(a, b);
}

static void open_with_rnr_retry(uint8_t count, uint8_t timer)
{
	open_unconnected();
	a->attr.rnr_retry = count;
	b->attr.min_rnr_timer = timer;
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_RTS);
}

static void expect_exceeded(struct side *side, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	memset(side->buffer, 1, 2 * SMALL);
	post_wr(side, make_wr(side, opcode, 0, SMALL));
	post_wr(side, make_wr(side, IBV_WR_RDMA_WRITE, SMALL, SMALL));
	expect_send(side, status);
	expect_send(side, IBV_WC_WR_FLUSH_ERR);
	ASSERT_EQUAL(state_of(side), IBV_QPS_ERR);
	let_nics_run(side, b);
	assert_unwritten(b->buffer + SMALL, SMALL);
}

TEST(send_without_a_receive_fails_if_rnr_retry_is_zero)
{
	open_with_rnr_retry(0, 1);
	expect_exceeded(a, IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR);
	ASSERT_EQUAL(state_of(b), IBV_QPS_RTS);
	expect_no_async(b->hca);
}

TEST(write_with_immediate_needs_a_receive)
{
	open_with_rnr_retry(1, 1);
	expect_exceeded(a, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(each_rnr_retry_waits_for_the_responders_timer)
{
	uint64_t began;

	open_with_rnr_retry(6, RNR_TIMER);
	began = braid_now();
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_RNR_RETRY_EXC_ERR);
	ASSERT(braid_now() - began >= 6 * RNR_DELAY);
}

TEST(rnr_retry_of_seven_waits_for_ever_and_holds_later_wrs)
{
	open_with_rnr_retry(7, 1);
	pattern_fill(a->buffer, 2 * SMALL, 1);
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, SMALL, SMALL));
	let_nics_run(a, b);
	expect_no_wc(a);
	assert_unwritten(b->buffer, 2 * SMALL);

	post_recv(b, 0, SMALL);
	expect_send(a, IBV_WC_SUCCESS);
	expect_send(a, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
	pattern_require(b->buffer, 2 * SMALL, 1);
}

TEST(rnr_retry_of_zero_does_not_mistake_reordering_for_a_missing_receive)
{
	open_with_rnr_retry(0, 1);
	for (int round = 0; round < 10; round++) {
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			post_recv(b, 0, BUFFER_SIZE);
			post_wr(a, make_wr(a, IBV_WR_SEND, 0, i % 2 ? SMALL : 9000));
		}
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			expect_send(a, IBV_WC_SUCCESS);
			expect_recv(b, IBV_WC_SUCCESS);
		}
	}
}

TEST(send_is_retried_until_the_peer_reaches_rtr)
{
	open_unconnected();
	bring_to(a, IBV_QPS_RTS);
	pattern_fill(a->buffer, SMALL, 1);
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	let_nics_run(a, b);
	move_to(b, IBV_QPS_INIT);
	post_recv(b, 0, SMALL);
	let_nics_run(a, b);
	expect_no_wc(a);
	expect_no_wc(b);

	move_to(b, IBV_QPS_RTR);
	expect_send(a, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
	pattern_require(b->buffer, SMALL, 1);
}

TEST(retries_run_out_if_the_peer_never_reaches_rtr)
{
	open_unconnected();
	a->attr.timeout = 8;
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_INIT);
	expect_exceeded(a, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

TEST(destroyed_peer_exceeds_the_retry_count)
{
	open_pair(&a, &b);
	send_checked(a, b, SMALL);
	release(b->qp);
	expect_exceeded(a, IBV_WR_SEND, IBV_WC_RETRY_EXC_ERR);
}

/* Hardware takes this long with a timeout of 12, and programs use the time to finish. */
TEST(destroyed_peer_is_not_reported_before_hardware_would)
{
	uint64_t began;

	open_pair(&a, &b);
	release(b->qp);
	began = braid_now();
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_RETRY_EXC_ERR);
	ASSERT(braid_now() - began >= 8 * (4096ULL << 12));
}

TEST(peer_in_the_error_state_exceeds_the_retry_count)
{
	open_pair(&a, &b);
	move_to(b, IBV_QPS_ERR);
	expect_exceeded(a, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
}

TEST(peer_that_is_destroyed_ends_endless_rnr_retries)
{
	open_pair(&a, &b);
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	let_nics_run(a, b);
	release(b->qp);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST(wrong_psn_exceeds_the_retry_count)
{
	open_unconnected();
	a->attr.sq_psn -= 1000;
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_RTS);
	expect_exceeded(a, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
	assert_unwritten(b->buffer, SMALL);
}

/* The third QP knows the QPN, PSN and R_Key. It is first on the peer's NIC, and then on another. */
TEST(third_qp_cannot_inject_into_a_connection)
{
	open_pair(&a, &b);
	for (int i = 0; i < 2; i++) {
		struct side *third = side_new(.hca = i ? NULL : a->hca);

		set_peer(third, &b->self);
		third->attr.sq_psn = a->self.psn;
		bring_to(third, IBV_QPS_RTS);
		expect_exceeded(third, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
		assert_unwritten(b->buffer, SMALL);
	}
	send_checked(a, b, SMALL);
	expect_no_async(b->hca);
}

TEST(ud_qp_cannot_inject_into_a_connection)
{
	struct side *third;

	open_pair(&a, &b);
	third = side_new(.hca = a->hca, .type = IBV_QPT_UD);
	set_peer(third, &b->self);
	bring_to(third, IBV_QPS_RTS);
	post_recv(b, 0, BUFFER_SIZE);
	run_wr(third, make_wr(third, IBV_WR_SEND, 0, 2 * SMALL), IBV_WC_SUCCESS);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, SMALL);
}

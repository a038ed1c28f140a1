// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What a QP does in each state. The rules for changing state are in qp_attributes.c. */
#include "tests/verbs/work.h"

static struct side *a, *b;

static void reset(struct side *side)
{
	move_to(side, IBV_QPS_RESET);
	side->send_completed = side->send_posted;
	side->recv_completed = side->recv_posted;
}

static void drain(struct side *side)
{
	side->attr.en_sqd_async_notify = 1;
	ASSERT_OK(try_move(side, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

TEST(receives_are_accepted_from_init_and_sends_from_rts)
{
	struct ibv_sge sge;
	struct wr wr;

	a = side_new();
	b = side_new();
	introduce(a, b);
	sge = sge_in(a->mr, 0, SMALL);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	ASSERT_EQUAL(try_post_scatter(a, &sge, 1), EINVAL);
	ASSERT_EQUAL(try_post(a, wr), EINVAL);
	move_to(a, IBV_QPS_INIT);
	ASSERT_OK(try_post_scatter(a, &sge, 1));
	ASSERT_EQUAL(try_post(a, wr), EINVAL);
	move_to(a, IBV_QPS_RTR);
	ASSERT_EQUAL(try_post(a, wr), EINVAL);
	move_to(a, IBV_QPS_RTS);

	bring_to(b, IBV_QPS_RTS);
	send_checked(a, b, SMALL);
	run_wr(b, make_wr(b, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	expect_recv(a, IBV_WC_SUCCESS);
}

TEST(first_message_in_rtr_raises_comm_est_once)
{
	a = side_new();
	b = side_new();
	introduce(a, b);
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_RTR);
	expect_no_async(b->hca);
	send_checked(a, b, SMALL);
	expect_async(b->hca, IBV_EVENT_COMM_EST, b->qp);
	send_checked(a, b, SMALL);
	run_wr(a, make_wr(a, IBV_WR_RDMA_READ, 0, SMALL), IBV_WC_SUCCESS);
	move_to(b, IBV_QPS_RTS);
	send_checked(b, a, SMALL);
	expect_no_async(a->hca);
	expect_no_async(b->hca);
}

TEST(moving_to_error_flushes_both_queues_in_order)
{
	open_pair(&a, &b);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		post_recv(a, 0, SMALL);
		(i % 2 ? post_wr : post_unsignaled)(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	}
	let_nics_run(a, b);
	move_to(a, IBV_QPS_ERR);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		expect_send(a, IBV_WC_WR_FLUSH_ERR);
		expect_recv(a, IBV_WC_WR_FLUSH_ERR);
	}
	expect_no_wc(a);
	expect_no_async(a->hca);
}

TEST(sqd_finishes_started_wrs_and_holds_new_ones)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	open_pair(&a, &b);
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	let_nics_run(a, b);
	drain(a);
	memset(a->buffer + SMALL, 1, SMALL);
	post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, SMALL, SMALL));
	let_nics_run(a, b);
	expect_no_async(a->hca);
	ASSERT_OK(ibv_query_qp(a->qp, &attr, IBV_QP_STATE, &init));
	ASSERT(attr.qp_state == IBV_QPS_SQD && attr.sq_draining);

	post_recv(b, 0, SMALL);
	expect_send(a, IBV_WC_SUCCESS);
	expect_async(a->hca, IBV_EVENT_SQ_DRAINED, a->qp);
	ASSERT_OK(ibv_query_qp(a->qp, &attr, IBV_QP_STATE, &init));
	ASSERT(attr.qp_state == IBV_QPS_SQD && !attr.sq_draining);
	let_nics_run(a, b);
	expect_no_wc(a);
	assert_unwritten(b->buffer + SMALL, SMALL);

	ASSERT_OK(try_move(a, IBV_QPS_RTS, 0));
	expect_send(a, IBV_WC_SUCCESS);
	ASSERT_EQUAL(b->buffer[SMALL], 1);
}

TEST(qp_in_sqd_still_receives_and_reports_draining_only_if_asked)
{
	open_pair(&a, &b);
	move_to(a, IBV_QPS_SQD);
	send_checked(b, a, SMALL);
	expect_no_async(a->hca);
	ASSERT_OK(try_move(a, IBV_QPS_RTS, 0));
	drain(a);
	expect_async(a->hca, IBV_EVENT_SQ_DRAINED, a->qp);
}

TEST(reset_discards_wrs_and_their_completions)
{
	open_pair(&a, &b);
	post_recv(a, 0, SMALL);
	post_recv(a, 0, SMALL);
	run_wr(b, make_wr(b, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL));
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
	let_nics_run(a, b);
	reset(a);
	reset(b);
	expect_no_wc(a);

	connect_sides(a, b);
	send_checked(a, b, 2 * SMALL);
	send_checked(b, a, 2 * SMALL);
	expect_no_wc(a);
	expect_no_wc(b);
}

TEST(failed_qps_work_again_after_reset)
{
	open_pair(&a, &b);
	for (int round = 0; round < 5; round++) {
		for (int i = 0; i < 20 + round; i++)
			send_checked(a, b, SMALL);
		post_recv(b, 0, 1);
		run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_REM_INV_REQ_ERR);
		expect_recv(b, IBV_WC_LOC_LEN_ERR);
		reset(a);
		reset(b);
		connect_sides(a, b);
	}
	send_checked(b, a, BUFFER_SIZE);
}

TEST(reset_qp_can_take_another_peer)
{
	struct side *c = side_new();

	open_pair(&a, &b);
	send_checked(b, a, SMALL);
	reset(a);
	connect_sides(a, c);
	send_checked(a, c, SMALL);
	send_checked(c, a, SMALL);
	run_wr(b, make_wr(b, IBV_WR_RDMA_WRITE, 0, SMALL), IBV_WC_RETRY_EXC_ERR);
}

TEST(destroyed_qp_leaves_only_others_completions_in_a_shared_cq)
{
	struct side *c, *d;

	open_pair(&a, &b);
	c = side_new(.hca = a->hca, .send_cq = a->send_cq);
	d = side_new(.hca = b->hca);
	connect_sides(c, d);
	for (int i = 0; i < 4; i++) {
		post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL));
		post_wr(c, make_wr(c, IBV_WR_RDMA_WRITE, 0, SMALL));
	}
	let_nics_run(a, b);
	release(c->qp);
	side_new(.hca = a->hca, .send_cq = a->send_cq);
	for (int i = 0; i < 4; i++)
		expect_send(a, IBV_WC_SUCCESS);
	expect_no_wc(a);
}

TEST(destroying_a_qp_discards_its_unread_events)
{
	open_pair(&a, &b);
	run_wr(a, make_wr(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8), IBV_WC_REM_INV_REQ_ERR);
	while (!has_input(b->hca->context->async_fd))
		let_nics_run(a, b);
	release(b->qp);
	set_nonblocking(b->hca->context->async_fd);
	expect_no_async(b->hca);
}

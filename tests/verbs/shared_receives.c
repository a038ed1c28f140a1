// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Shared receive queues. */
#include "tests/verbs/work.h"

#define PAIRS 4

/* The receivers share the SRQ. The first one's buffer and wr_ids serve them all. */
static struct side *senders[PAIRS], *receivers[PAIRS], *owner;
static struct ibv_srq *srq;

static void open_pairs(enum ibv_qp_type type)
{
	struct hca *first = hca_open(), *second = hca_open();

	srq = srq_new(second->pd, QUEUE_DEPTH, MAX_SGES);
	for (int i = 0; i < PAIRS; i++) {
		senders[i] = side_new(.hca = first, .type = type);
		receivers[i] = side_new(.hca = second, .type = type, .srq = srq);
		connect_sides(senders[i], receivers[i]);
	}
	owner = receivers[0];
}

static struct ibv_wc expect_shared(int pair, enum ibv_wc_status status)
{
	receivers[pair]->recv_completed = owner->recv_completed;
	owner->recv_completed += pair != 0;
	return expect_recv(receivers[pair], status);
}

static void send_small(int pair)
{
	run_wr(senders[pair], make_wr(senders[pair], IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	expect_shared(pair, IBV_WC_SUCCESS);
}

static struct ibv_srq_attr query_srq(void)
{
	struct ibv_srq_attr attr;

	ASSERT_OK(ibv_query_srq(srq, &attr));
	return attr;
}

static int set_limit(uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static void take_turns(enum ibv_qp_type type, size_t header)
{
	open_pairs(type);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < QUEUE_DEPTH; i++)
			post_recv(owner, i * KIB, KIB);
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			pattern_fill(senders[i % PAIRS]->buffer, SMALL, round << 8 | i);
			send_small(i % PAIRS);
			pattern_require(owner->buffer + i * KIB + header, SMALL, round << 8 | i);
		}
	}
}

TEST(rc_qps_take_receives_in_the_order_of_posting)
{
	take_turns(IBV_QPT_RC, 0);
}

TEST(ud_qps_take_receives_in_the_order_of_posting)
{
	take_turns(IBV_QPT_UD, GRH_SIZE);
}

TEST(concurrent_senders_each_keep_their_order_and_share_no_receive)
{
	const size_t each = QUEUE_DEPTH / PAIRS, size = 20 * KIB;
	struct ibv_mr *mr;

	open_pairs(IBV_QPT_RC);
	mr = mr_new(owner->hca->pd, QUEUE_DEPTH * size, IBV_ACCESS_LOCAL_WRITE);
	for (int round = 0; round < 5; round++) {
		uint64_t first_id = owner->recv_posted, taken = 0;

		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			struct side *sender = senders[i % PAIRS];
			struct ibv_sge sges[] = { sge_in(mr, i * size, 9),
						  sge_in(mr, i * size + 9, size - 9) };

			if (i < PAIRS)
				pattern_fill(sender->buffer, size, round << 8 | i);
			post_wr(sender, make_wr(sender, IBV_WR_SEND, 0, size - i / PAIRS));
			ASSERT_OK(try_post_scatter(owner, sges, 2));
		}
		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			size_t pair = i / each;
			struct ibv_wc wc = next_wc(receivers[pair]->recv_cq);

			assert_status(&wc, IBV_WC_SUCCESS);
			ASSERT_EQUAL(wc.byte_len, size - i % each);
			taken |= 1ULL << (wc.wr_id - first_id);
			pattern_require((uint8_t *)mr->addr + (wc.wr_id - first_id) * size,
					wc.byte_len, round << 8 | pair);
			expect_send(senders[pair], IBV_WC_SUCCESS);
		}
		ASSERT_EQUAL(taken, UINT64_MAX);
	}
}

TEST(empty_srq_makes_senders_wait)
{
	open_pairs(IBV_QPT_RC);
	post_wr(senders[1], make_wr(senders[1], IBV_WR_RDMA_WRITE_WITH_IMM, 0, SMALL));
	let_nics_run(senders[1], owner);
	expect_no_wc(senders[1]);
	post_recv(owner, 0, 0);
	ASSERT_EQUAL(expect_shared(1, IBV_WC_SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	expect_send(senders[1], IBV_WC_SUCCESS);
}

TEST(full_srq_refuses_wrs_and_its_qps_take_none)
{
	struct ibv_recv_wr wr = { 0 }, *bad;

	open_pairs(IBV_QPT_RC);
	ASSERT_EQUAL(ibv_post_recv(owner->qp, &wr, &bad), EINVAL);
	for (uint32_t i = query_srq().max_wr; i; i--)
		post_recv(owner, 0, SMALL);
	ASSERT_EQUAL(try_post_scatter(owner, NULL, 0), ENOMEM);
	send_small(1);
	ASSERT_OK(try_post_scatter(owner, NULL, 0));
}

TEST(limit_fires_once_when_fewer_receives_remain)
{
	open_pairs(IBV_QPT_RC);
	ASSERT_EQUAL(set_limit(query_srq().max_wr + 1), EINVAL);
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 6; i++)
			post_recv(owner, 0, SMALL);
		ASSERT_OK(set_limit(4));
		send_small(0);
		send_small(1);
		expect_no_async(owner->hca);
		ASSERT_EQUAL(query_srq().srq_limit, 4);

		send_small(2);
		expect_async(owner->hca, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
		ASSERT_EQUAL(query_srq().srq_limit, 0);
		for (int i = 0; i < 3; i++)
			send_small(i);
		expect_no_async(owner->hca);
	}
}

TEST(qp_in_error_reaches_its_last_wqe_and_leaves_the_srq_to_others)
{
	open_pairs(IBV_QPT_RC);
	post_recv(owner, 0, SMALL);
	move_to(receivers[1], IBV_QPS_ERR);
	expect_async(owner->hca, IBV_EVENT_QP_LAST_WQE_REACHED, receivers[1]->qp);
	expect_no_wc(receivers[1]);
	release(receivers[1]->qp);
	send_small(2);
}

TEST(short_shared_receive_fails_only_the_qp_that_took_it)
{
	open_pairs(IBV_QPT_RC);
	post_recv(owner, 0, 1);
	post_recv(owner, 0, SMALL);
	run_wr(senders[1], make_wr(senders[1], IBV_WR_SEND, 0, SMALL), IBV_WC_REM_INV_REQ_ERR);
	expect_shared(1, IBV_WC_LOC_LEN_ERR);
	expect_async(owner->hca, IBV_EVENT_QP_LAST_WQE_REACHED, receivers[1]->qp);
	send_small(2);
}

TEST(destroyed_qp_gives_back_the_slots_of_its_unpolled_receives)
{
	open_pairs(IBV_QPT_RC);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		post_recv(owner, 0, SMALL);
		run_wr(senders[1], make_wr(senders[1], IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	}
	release(receivers[1]->qp);
	expect_no_wc(receivers[1]);
	owner->recv_completed = owner->recv_posted;
	for (uint32_t i = query_srq().max_wr; i; i--)
		post_recv(owner, 0, SMALL);
	send_small(2);
}

TEST(shared_receives_belong_to_the_srqs_pd)
{
	struct side *sender = side_new(), *receiver;
	struct hca *hca = hca_open();
	struct ibv_pd *pd = keep_pd(ibv_alloc_pd(hca->context));

	receiver = side_new(.hca = hca, .srq = srq_new(pd, 1, 1));
	receiver->mr = keep_mr(ibv_reg_mr(pd, receiver->buffer, SMALL, IBV_ACCESS_LOCAL_WRITE));
	connect_sides(sender, receiver);
	send_checked(sender, receiver, SMALL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* How each failure of an RC QP shows at both of its ends. */
#include "tests/verbs/work.h"

#define FOLLOWER (BUFFER_SIZE - SMALL)

static struct side *a, *b;

/*
 * Asserts that the WR fails with this status, and that the requester's other WRs are flushed
 * without taking effect.
 */
static void expect_failure(struct wr wr, enum ibv_wc_status status)
{
	struct wr follower = make_wr(a, IBV_WR_RDMA_WRITE, FOLLOWER, SMALL);

	memset(a->buffer + FOLLOWER, 1, SMALL);
	post_recv(a, 0, SMALL);
	post_unsignaled(a, wr);
	post_unsignaled(a, follower);
	post_wr(a, follower);
	expect_send(a, status);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_recv(a, IBV_WC_WR_FLUSH_ERR);
	ASSERT_EQUAL(state_of(a), IBV_QPS_ERR);
	let_nics_run(a, b);
	assert_unwritten(b->buffer + FOLLOWER, SMALL);
	expect_no_wc(a);
	expect_no_async(a->hca);
}

/* The responder sees nothing of a failure that the requester finds by itself. */
static void expect_local_failure(struct wr wr, enum ibv_wc_status status)
{
	post_recv(b, 0, BUFFER_SIZE);
	expect_failure(wr, status);
	ASSERT_EQUAL(state_of(b), IBV_QPS_RTS);
	expect_no_wc(b);
	expect_no_async(b->hca);
}

/* The responder has no WR to blame, so it raises an event and flushes its receives. */
static void expect_refusal(struct wr wr, enum ibv_wc_status status, enum ibv_event_type event)
{
	memset(a->buffer, 1, SMALL);
	post_recv(b, 0, SMALL);
	expect_failure(wr, status);
	expect_async(b->hca, event, b->qp);
	expect_recv(b, IBV_WC_WR_FLUSH_ERR);
	ASSERT_EQUAL(state_of(b), IBV_QPS_ERR);
	assert_unwritten(b->buffer, BUFFER_SIZE);
	expect_no_async(b->hca);
}

static void expect_access_error(struct wr wr)
{
	expect_refusal(wr, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

/* Replaces the QPs after a failure, and keeps the NICs. */
static void reopen(void)
{
	a = side_new(.hca = a ? a->hca : NULL);
	b = side_new(.hca = b ? b->hca : NULL);
	connect_sides(a, b);
}

static const struct {
	enum ibv_wr_opcode opcode;
	int access;
} remote_ops[] = {
	{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC },
};

/* Calls the function on new QPs, for each of those operations. */
static void for_remote_ops(void (*check)(enum ibv_wr_opcode opcode, int access))
{
	for (size_t i = 0; i < ARRAY_SIZE(remote_ops); i++) {
		reopen();
		check(remote_ops[i].opcode, remote_ops[i].access);
	}
}

static struct ibv_mr *register_again(struct side *side, struct ibv_pd *pd, size_t size, int access)
{
	return keep_mr(ibv_reg_mr(pd, side->buffer, size, access));
}

static struct ibv_pd *other_pd(struct side *side)
{
	return keep_pd(ibv_alloc_pd(side->hca->context));
}

TEST(unknown_lkey_is_a_local_protection_error)
{
	struct wr wr;

	reopen();
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.sges[0].lkey ^= 0x5a5a00;
	expect_local_failure(wr, IBV_WC_LOC_PROT_ERR);
}

TEST(gathering_past_an_mr_is_a_local_protection_error)
{
	struct wr wr;

	reopen();
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.sges[wr.ibv.num_sge++] = sge_in(a->mr, BUFFER_SIZE - 1, 2);
	expect_local_failure(wr, IBV_WC_LOC_PROT_ERR);
}

TEST(lkey_of_another_pd_is_a_local_protection_error)
{
	struct wr wr;

	reopen();
	wr = make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL);
	wr.sges[0].lkey = register_again(a, other_pd(a), SMALL, FULL_ACCESS)->lkey;
	expect_local_failure(wr, IBV_WC_LOC_PROT_ERR);
}

TEST(reading_into_a_read_only_mr_is_a_local_protection_error)
{
	struct wr wr;

	reopen();
	memset(b->buffer, 1, SMALL);
	wr = make_wr(a, IBV_WR_RDMA_READ, 0, SMALL);
	wr.sges[0].lkey = register_again(a, a->hca->pd, SMALL, 0)->lkey;
	expect_failure(wr, IBV_WC_LOC_PROT_ERR);
	assert_unwritten(a->buffer, SMALL);
}

TEST(wrs_before_a_local_error_succeed)
{
	struct wr bad;

	reopen();
	pattern_fill(a->buffer, BUFFER_SIZE, 1);
	bad = make_wr(a, IBV_WR_SEND, BUFFER_SIZE, 1);
	post_wr(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE));
	post_wr(a, bad);
	expect_send(a, IBV_WC_SUCCESS);
	expect_send(a, IBV_WC_LOC_PROT_ERR);
	pattern_require(b->buffer, BUFFER_SIZE, 1);
}

/* Returns a WR that has this key, while the WRs that follow it keep the good key. */
static struct wr wr_through(uint32_t rkey, enum ibv_wr_opcode opcode, size_t offset)
{
	struct wr wr;

	a->peer.rkey = rkey;
	wr = make_wr(a, opcode, offset, 8);
	a->peer.rkey = b->self.rkey;
	return wr;
}

static void use_unknown_rkey(enum ibv_wr_opcode opcode, int access)
{
	expect_access_error(wr_through(b->self.rkey ^ 0x5a5a00, opcode, 0));
}

TEST(unknown_rkey_is_a_remote_access_error)
{
	for_remote_ops(use_unknown_rkey);
}

static void use_stale_rkey(enum ibv_wr_opcode opcode, int access)
{
	struct ibv_mr *mr = register_again(b, b->hca->pd, SMALL, FULL_ACCESS);
	struct wr wr = wr_through(mr->rkey, opcode, 0);

	release(mr);
	register_again(b, b->hca->pd, SMALL, FULL_ACCESS);
	expect_access_error(wr);
}

TEST(rkey_dies_with_its_mr)
{
	for_remote_ops(use_stale_rkey);
}

static void overrun_mr(enum ibv_wr_opcode opcode, int access)
{
	expect_access_error(
		wr_through(register_again(b, b->hca->pd, 15, FULL_ACCESS)->rkey, opcode, 8));
}

TEST(one_byte_past_an_mr_is_a_remote_access_error)
{
	for_remote_ops(overrun_mr);
}

static void use_other_pd(enum ibv_wr_opcode opcode, int access)
{
	expect_access_error(
		wr_through(register_again(b, other_pd(b), SMALL, FULL_ACCESS)->rkey, opcode, 0));
}

TEST(rkey_of_another_pd_is_a_remote_access_error)
{
	for_remote_ops(use_other_pd);
}

static void lack_mr_access(enum ibv_wr_opcode opcode, int access)
{
	struct ibv_mr *mr = register_again(b, b->hca->pd, SMALL, FULL_ACCESS & ~access);

	expect_access_error(wr_through(mr->rkey, opcode, 0));
}

TEST(mr_without_the_right_is_a_remote_access_error)
{
	for_remote_ops(lack_mr_access);
}

static void lack_qp_access(enum ibv_wr_opcode opcode, int access)
{
	b->attr.qp_access_flags &= ~access;
	ASSERT_OK(try_move(b, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS));
	expect_refusal(make_wr(a, opcode, 0, 8), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}

TEST(qp_without_the_right_finds_the_request_invalid)
{
	for_remote_ops(lack_qp_access);
}

/* The NAK says "invalid request", but InfiniBand lists this among the responder's access errors. */
TEST(misaligned_atomic_is_an_invalid_request)
{
	reopen();
	expect_refusal(make_wr(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 8), IBV_WC_REM_INV_REQ_ERR,
		       IBV_EVENT_QP_ACCESS_ERR);
}

/* The responder blames its receive, and so raises no event. */
static void expect_bad_receive(struct ibv_sge sge, size_t length, enum ibv_wc_status requester,
			       enum ibv_wc_status responder)
{
	memset(a->buffer, 1, length);
	ASSERT_OK(try_post_scatter(b, &sge, 1));
	post_recv(b, 0, BUFFER_SIZE);
	expect_failure(make_wr(a, IBV_WR_SEND, 0, length), requester);
	expect_recv(b, responder);
	expect_recv(b, IBV_WC_WR_FLUSH_ERR);
	ASSERT_EQUAL(state_of(b), IBV_QPS_ERR);
	assert_unwritten(b->buffer + sge.length, BUFFER_SIZE - sge.length);
	expect_no_async(b->hca);
}

TEST(short_receive_is_a_length_error)
{
	for (size_t length = SMALL; length < BUFFER_SIZE; length *= 512) {
		reopen();
		expect_bad_receive(sge_in(b->mr, 0, length - 1), length, IBV_WC_REM_INV_REQ_ERR,
				   IBV_WC_LOC_LEN_ERR);
	}
}

TEST(receive_with_a_bad_lkey_is_a_remote_operation_error)
{
	for (int read_only = 0; read_only < 2; read_only++) {
		struct ibv_mr *mr;

		reopen();
		mr = read_only ? register_again(b, b->hca->pd, SMALL, 0) :
				 register_again(b, other_pd(b), SMALL, FULL_ACCESS);
		expect_bad_receive(sge_in(mr, 0, SMALL), SMALL, IBV_WC_REM_OP_ERR,
				   IBV_WC_LOC_PROT_ERR);
		assert_unwritten(b->buffer, SMALL);
	}
}

TEST(wrs_before_a_remote_error_execute_and_those_after_do_not)
{
	const size_t count = QUEUE_DEPTH, bad = count / 2, slot = BUFFER_SIZE / count;

	for (int round = 0; round < 8; round++) {
		reopen();
		pattern_fill(a->buffer, BUFFER_SIZE, round);
		for (size_t i = 0; i < count; i++) {
			struct wr wr = make_wr(a, IBV_WR_RDMA_WRITE, i * slot, slot);

			wr.ibv.wr.rdma.rkey ^= i == bad ? 0x5a5a00 : 0;
			post_wr(a, wr);
		}
		for (size_t i = 0; i < bad; i++)
			expect_send(a, IBV_WC_SUCCESS);
		expect_send(a, IBV_WC_REM_ACCESS_ERR);
		for (size_t i = bad + 1; i < count; i++)
			expect_send(a, IBV_WC_WR_FLUSH_ERR);
		let_nics_run(a, b);
		pattern_require(b->buffer, bad * slot, round);
		assert_unwritten(b->buffer + bad * slot, (count - bad) * slot);
	}
}

TEST(failure_spares_other_qps_between_the_same_nics)
{
	struct side *c, *d;

	reopen();
	c = a;
	d = b;
	reopen();
	pattern_fill(c->buffer, BUFFER_SIZE, 1);
	post_wr(c, make_wr(c, IBV_WR_SEND, 0, BUFFER_SIZE));
	use_unknown_rkey(IBV_WR_RDMA_WRITE, 0);
	post_recv(d, 0, BUFFER_SIZE);
	expect_send(c, IBV_WC_SUCCESS);
	expect_recv(d, IBV_WC_SUCCESS);
	pattern_require(d->buffer, BUFFER_SIZE, 1);
}

TEST(wrs_posted_after_an_error_are_flushed_in_order)
{
	reopen();
	use_unknown_rkey(IBV_WR_RDMA_WRITE, 0);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			post_unsignaled(a, make_wr(a, IBV_WR_SEND, 0, SMALL));
			post_recv(b, 0, SMALL);
		}
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			expect_send(a, IBV_WC_WR_FLUSH_ERR);
			expect_recv(b, IBV_WC_WR_FLUSH_ERR);
		}
	}
}

TEST(qp_that_failed_in_rtr_flushes_its_sends)
{
	struct wr wr;

	a = side_new();
	b = side_new();
	introduce(a, b);
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_RTR);
	wr = make_wr(a, IBV_WR_RDMA_WRITE, 0, SMALL);
	wr.ibv.wr.rdma.rkey ^= 1U << 31;
	run_wr(a, wr, IBV_WC_REM_ACCESS_ERR);
	run_wr(b, make_wr(b, IBV_WR_SEND, 0, SMALL), IBV_WC_WR_FLUSH_ERR);
}

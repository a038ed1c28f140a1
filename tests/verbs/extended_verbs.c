// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The calls of ibv_wr_post(3) and ibv_create_cq_ex(3). */
#include <endian.h>
#include <sched.h>

#include "tests/verbs/work.h"

#define SEND_OPS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define RC_OPS                                                                       \
	(SEND_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
	 IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |              \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

static struct side *a, *b;
static struct ibv_qp_ex *qp;

static void open_extended(enum ibv_qp_type type)
{
	open_pair(&a, &b, .type = type, .send_ops = type == IBV_QPT_RC ? RC_OPS : SEND_OPS);
	qp = ibv_qp_to_qp_ex(a->qp);
	ASSERT(qp);
}

/* Prepares for the next builder call. */
static struct ibv_qp_ex *signaled(void)
{
	qp->wr_id = a->send_posted++;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_sge(size_t offset, size_t length)
{
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer + offset, length);
}

static void build_write(size_t offset)
{
	ibv_wr_rdma_write(signaled(), a->peer.rkey, a->peer.buffer + offset);
	set_sge(offset, SMALL);
}

TEST(one_batch_carries_every_rc_operation)
{
	static const enum ibv_wc_opcode opcodes[] = { IBV_WC_SEND,	 IBV_WC_SEND,
						      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE,
						      IBV_WC_RDMA_READ,	 IBV_WC_FETCH_ADD,
						      IBV_WC_COMP_SWAP };
	const size_t atomic = 8 * KIB;
	uint64_t *results;

	open_extended(IBV_QPT_RC);
	results = (uint64_t *)(a->buffer + atomic);
	pattern_fill(a->buffer, 4 * SMALL, 1);
	for (int i = 0; i < 3; i++)
		post_recv(b, i * SMALL, SMALL);

	ibv_wr_start(qp);
	ibv_wr_send(signaled());
	set_sge(0, SMALL);
	ibv_wr_send_imm(signaled(), htobe32(1));
	set_sge(SMALL, SMALL);
	build_write(2 * SMALL);
	ibv_wr_rdma_write_imm(signaled(), a->peer.rkey, a->peer.buffer + 3 * SMALL, htobe32(2));
	set_sge(3 * SMALL, SMALL);
	ibv_wr_rdma_read(signaled(), a->peer.rkey, a->peer.buffer);
	set_sge(KIB, 4 * SMALL);
	ibv_wr_atomic_fetch_add(signaled(), a->peer.rkey, a->peer.buffer + atomic, 5);
	set_sge(atomic, 8);
	ibv_wr_atomic_cmp_swp(signaled(), a->peer.rkey, a->peer.buffer + atomic, 5, 9);
	set_sge(atomic + 8, 8);
	ASSERT_OK(ibv_wr_complete(qp));

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		ASSERT_EQUAL(expect_send(a, IBV_WC_SUCCESS).opcode, opcodes[i]);
	ASSERT(!(expect_recv(b, IBV_WC_SUCCESS).wc_flags & IBV_WC_WITH_IMM));
	ASSERT_EQUAL(be32toh(expect_recv(b, IBV_WC_SUCCESS).imm_data), 1);
	ASSERT_EQUAL(be32toh(expect_recv(b, IBV_WC_SUCCESS).imm_data), 2);
	pattern_require(a->buffer + KIB, 4 * SMALL, 1);
	ASSERT(results[0] == 0 && results[1] == 5);
	ASSERT_EQUAL(*(uint64_t *)(b->buffer + atomic), 9);
}

TEST(every_data_setter_works_on_rc_and_ud)
{
	for (int datagram = 0; datagram < 2; datagram++) {
		size_t header = datagram ? GRH_SIZE : 0;

		open_extended(datagram ? IBV_QPT_UD : IBV_QPT_RC);
		for (int setter = 0; setter < 4; setter++) {
			struct ibv_sge sges[] = { sge_in(a->mr, 0, 9),
						  sge_in(a->mr, 9, SMALL - 9) };
			struct ibv_data_buf parts[] = { { a->buffer, 9 },
							{ a->buffer + 9, SMALL - 9 } };

			pattern_fill(a->buffer, SMALL, setter);
			post_recv(b, 0, KIB);
			ibv_wr_start(qp);
			ibv_wr_send(signaled());
			if (datagram)
				ibv_wr_set_ud_addr(qp, a->ah, a->peer.qpn, QKEY);
			if (setter == 0)
				set_sge(0, SMALL);
			else if (setter == 1)
				ibv_wr_set_sge_list(qp, 2, sges);
			else if (setter == 2)
				ibv_wr_set_inline_data(qp, a->buffer, SMALL);
			else
				ibv_wr_set_inline_data_list(qp, 2, parts);
			if (setter >= 2)
				memset(a->buffer, 0, SMALL);
			ASSERT_OK(ibv_wr_complete(qp));
			expect_send(a, IBV_WC_SUCCESS);
			ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, header + SMALL);
			pattern_require(b->buffer + header, SMALL, setter);
		}
	}
}

/* A WR that completes after the batch shows that none of the batch was posted. */
static void expect_nothing_posted(void)
{
	run_wr(a, make_wr(a, IBV_WR_RDMA_READ, KIB, SMALL), IBV_WC_SUCCESS);
	assert_unwritten(b->buffer, SMALL);
}

TEST(aborted_batch_posts_nothing)
{
	open_extended(IBV_QPT_RC);
	memset(a->buffer, 1, SMALL);
	ibv_wr_start(qp);
	build_write(0);
	build_write(0);
	let_nics_run(a, b);
	ibv_wr_abort(qp);
	expect_nothing_posted();
}

TEST(batch_with_a_bad_wr_posts_nothing)
{
	open_extended(IBV_QPT_RC);
	memset(a->buffer, 1, SMALL);
	ibv_wr_start(qp);
	build_write(0);
	ibv_wr_send(signaled());
	ibv_wr_set_inline_data(qp, a->buffer, a->cap.max_inline_data + 1);
	build_write(0);
	ASSERT(ibv_wr_complete(qp));
	expect_nothing_posted();
}

TEST(batch_longer_than_the_queue_posts_nothing)
{
	open_extended(IBV_QPT_RC);
	memset(a->buffer, 1, SMALL);
	ibv_wr_start(qp);
	for (uint32_t i = 0; i <= a->cap.max_send_wr; i++)
		build_write(0);
	ASSERT_EQUAL(ibv_wr_complete(qp), ENOMEM);
	expect_nothing_posted();
}

static struct ibv_poll_cq_attr poll_attr;

static struct ibv_cq_ex *open_with_extended_cq(enum ibv_qp_type type)
{
	struct ibv_cq_init_attr_ex init = { .cqe = QUEUE_DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct hca *hca = hca_open();
	struct ibv_cq_ex *cq = ibv_create_cq_ex(hca->context, &init);

	a = side_new(.type = type);
	b = side_new(.hca = hca, .type = type, .recv_cq = keep_cq(ibv_cq_ex_to_cq(cq)));
	connect_sides(a, b);
	ASSERT_EQUAL(ibv_start_poll(cq, &poll_attr), ENOENT);
	return cq;
}

static void start_poll(struct ibv_cq_ex *cq)
{
	int err;

	while ((err = ibv_start_poll(cq, &poll_attr)) == ENOENT)
		sched_yield();
	ASSERT_OK(err);
}

TEST(extended_cq_gives_each_completion_once_with_its_fields)
{
	struct ibv_cq_ex *cq = open_with_extended_cq(IBV_QPT_UD);

	for (int round = 0; round < 30; round++) {
		for (size_t i = 0; i < 5; i++) {
			post_recv(b, 0, KIB);
			run_wr(a, make_wr(a, IBV_WR_SEND_WITH_IMM, 0, round), IBV_WC_SUCCESS);
		}
		while (b->recv_completed != b->recv_posted) {
			int err;

			start_poll(cq);
			do {
				ASSERT_EQUAL(cq->status, IBV_WC_SUCCESS);
				ASSERT_EQUAL(cq->wr_id, b->recv_completed++);
				ASSERT_EQUAL(ibv_wc_read_opcode(cq), IBV_WC_RECV);
				ASSERT_EQUAL(ibv_wc_read_byte_len(cq), GRH_SIZE + round);
				ASSERT_EQUAL(ibv_wc_read_wc_flags(cq),
					     IBV_WC_GRH | IBV_WC_WITH_IMM);
				ASSERT_EQUAL(be32toh(ibv_wc_read_imm_data(cq)), IMMEDIATE);
				ASSERT_EQUAL(ibv_wc_read_qp_num(cq), b->self.qpn);
				ASSERT_EQUAL(ibv_wc_read_src_qp(cq), a->self.qpn);
				ASSERT(!ibv_wc_read_slid(cq) && !ibv_wc_read_sl(cq));
				ASSERT(!ibv_wc_read_dlid_path_bits(cq));
			} while (!(err = ibv_next_poll(cq)));
			ASSERT_EQUAL(err, ENOENT);
			ibv_end_poll(cq);
		}
	}
}

TEST(extended_cq_reports_failures_and_also_takes_ibv_poll_cq)
{
	struct ibv_cq_ex *cq = open_with_extended_cq(IBV_QPT_RC);

	post_recv(b, 0, 1);
	post_recv(b, 0, 1);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_REM_INV_REQ_ERR);
	start_poll(cq);
	ASSERT_EQUAL(cq->status, IBV_WC_LOC_LEN_ERR);
	ASSERT_EQUAL(cq->wr_id, b->recv_completed++);
	ibv_end_poll(cq);
	expect_recv(b, IBV_WC_WR_FLUSH_ERR);
}

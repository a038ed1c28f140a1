// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The reliable, unordered datagram QP of braiddv(7). */
#include <endian.h>

#include "provider/verbs/braiddv.h"
#include "tests/verbs/work.h"

#define SRD_OPS                                                                           \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)
#define SRD .type = IBV_QPT_DRIVER, .send_ops = SRD_OPS, .create = create_srd

static struct side *a, *b;

static struct ibv_qp *create_srd(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	struct braiddv_qp_init_attr attr = { .driver_qp_type = BRAIDDV_QP_DRIVER_TYPE_SRD };

	ASSERT(braiddv_is_supported(context));
	return braiddv_create_qp_ex(context, init, &attr, sizeof(attr));
}

/* Only the ibv_wr_* calls can give one WR both an address handle and an R_Key. */
static struct ibv_wc execute_rdma(enum ibv_wr_opcode opcode, uint32_t rkey, size_t length,
				  enum ibv_wc_status status)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_id = a->send_posted++;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, rkey, a->peer.buffer);
	else if (opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, rkey, a->peer.buffer);
	else
		ibv_wr_rdma_write_imm(qp, rkey, a->peer.buffer, htobe32(IMMEDIATE));
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, length);
	ibv_wr_set_ud_addr(qp, a->ah, a->peer.qpn, QKEY);
	ASSERT_OK(ibv_wr_complete(qp));
	return expect_send(a, status);
}

TEST(srd_send_has_no_grh_and_names_its_source)
{
	struct ibv_wc wc;

	open_pair(&a, &b, SRD);
	send_checked(a, b, 0);
	send_checked(a, b, 4 * KIB);
	post_recv(a, 0, SMALL);
	run_wr(b, make_wr(b, IBV_WR_SEND_WITH_IMM, 0, SMALL), IBV_WC_SUCCESS);
	wc = expect_recv(a, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.wc_flags, IBV_WC_WITH_IMM);
	ASSERT_EQUAL(be32toh(wc.imm_data), IMMEDIATE);
	ASSERT_EQUAL(wc.src_qp, b->self.qpn);
}

TEST(srd_writes_and_reads)
{
	struct ibv_wc wc;

	open_pair(&a, &b, SRD, .size = MIB);
	pattern_fill(a->buffer, MIB, 1);
	wc = execute_rdma(IBV_WR_RDMA_WRITE, a->peer.rkey, MIB, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_RDMA_WRITE);
	pattern_require(b->buffer, MIB, 1);

	pattern_fill(b->buffer, MIB, 2);
	wc = execute_rdma(IBV_WR_RDMA_READ, a->peer.rkey, MIB, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_RDMA_READ);
	pattern_require(a->buffer, MIB, 2);

	pattern_fill(a->buffer, MIB, 3);
	post_recv(b, 0, 0);
	execute_rdma(IBV_WR_RDMA_WRITE_WITH_IMM, a->peer.rkey, MIB, IBV_WC_SUCCESS);
	wc = expect_recv(b, IBV_WC_SUCCESS);
	ASSERT(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && be32toh(wc.imm_data) == IMMEDIATE);
	pattern_require(b->buffer, MIB, 3);
}

TEST(srd_delivers_each_message_once_in_any_order)
{
	open_pair(&a, &b, SRD);
	for (int round = 0; round < 20; round++) {
		uint64_t first_send = a->send_posted, first_recv = b->recv_posted;
		uint64_t sent = 0, received = 0;

		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			pattern_fill(a->buffer + i * KIB, KIB - i, round << 8 | i);
			post_wr(a, make_wr(a, IBV_WR_SEND, i * KIB, KIB - i));
			post_recv(b, i * KIB, KIB);
		}
		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			struct ibv_wc send = next_wc(a->send_cq), recv = next_wc(b->recv_cq);

			assert_status(&send, IBV_WC_SUCCESS);
			assert_status(&recv, IBV_WC_SUCCESS);
			sent |= 1ULL << (send.wr_id - first_send);
			received |= 1ULL << (KIB - recv.byte_len);
			pattern_require(b->buffer + (recv.wr_id - first_recv) * KIB, recv.byte_len,
					round << 8 | (KIB - recv.byte_len));
		}
		ASSERT_EQUAL(sent & received, UINT64_MAX);
	}
}

TEST(srd_peer_without_receives_holds_up_no_other)
{
	struct side *c = side_new(SRD);
	uint64_t waiting;

	open_pair(&a, &b, SRD);
	bring_to(c, IBV_QPS_RTS);
	waiting = a->send_posted;
	post_wr(a, make_wr(a, IBV_WR_SEND, KIB, SMALL));
	set_peer(a, &c->self);
	for (int i = 0; i < 3 * QUEUE_DEPTH; i++)
		send_checked(a, c, SMALL);

	post_recv(b, 0, SMALL);
	a->send_completed = waiting;
	expect_send(a, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
}

TEST(failed_srd_wr_fails_alone)
{
	struct ibv_wc wc;
	struct wr wr;

	open_pair(&a, &b, SRD);
	execute_rdma(IBV_WR_RDMA_WRITE, a->peer.rkey ^ 0x5a5a00, SMALL, IBV_WC_REM_ACCESS_ERR);
	run_wr(a, make_wr(a, IBV_WR_SEND, BUFFER_SIZE, 1), IBV_WC_LOC_PROT_ERR);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.ibv.wr.ud.remote_qkey = QKEY + 1;
	post_wr(a, wr);
	wc = next_wc(a->send_cq);
	ASSERT(wc.status != IBV_WC_SUCCESS && wc.status != IBV_WC_WR_FLUSH_ERR);

	send_checked(a, b, SMALL);
	ASSERT(state_of(a) == IBV_QPS_RTS && state_of(b) == IBV_QPS_RTS);
}

TEST(srd_refuses_unsignaled_wrs)
{
	struct wr wr;

	open_pair(&a, &b, SRD);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.ibv.send_flags = 0;
	ASSERT_EQUAL(try_post(a, wr), EINVAL);
	send_checked(a, b, SMALL);
}

TEST(braiddv_refuses_unknown_attributes)
{
	struct braiddv_qp_init_attr attr = { .comp_mask = 1 };
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_DRIVER,
					    .comp_mask = IBV_QP_INIT_ATTR_PD };

	open_pair(&a, &b, SRD);
	init.send_cq = init.recv_cq = a->send_cq;
	init.cap = a->cap;
	init.pd = a->hca->pd;
	ASSERT(!braiddv_create_qp_ex(a->hca->context, &init, &attr, sizeof(attr)));
	attr = (struct braiddv_qp_init_attr){ .driver_qp_type = BRAIDDV_QP_DRIVER_TYPE_SRD + 1 };
	ASSERT(!braiddv_create_qp_ex(a->hca->context, &init, &attr, sizeof(attr)));
	keep_qp(create_srd(a->hca->context, &init));
	init.qp_type = IBV_QPT_RC;
	ASSERT_REFUSED(create_srd(a->hca->context, &init), EINVAL);
	send_checked(a, b, SMALL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/verbs/work.h"

#include <endian.h>
#include <sched.h>

#define ROUND_TRIPS 8

static bool yields = true;

struct ibv_sge sge_in(const struct ibv_mr *mr, size_t offset, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr + offset, length, mr->lkey };
}

struct wr make_wr(struct side *side, enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	struct wr wr = { .ibv = { .num_sge = 1,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .imm_data = htobe32(IMMEDIATE) },
			 .sges = { sge_in(side->mr, offset, length) } };

	if (side->ah) {
		wr.ibv.wr.ud.ah = side->ah;
		wr.ibv.wr.ud.remote_qpn = side->peer.qpn;
		wr.ibv.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.ibv.wr.atomic.remote_addr = side->peer.buffer + offset;
		wr.ibv.wr.atomic.rkey = side->peer.rkey;
		wr.ibv.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr.ibv.wr.atomic.swap = 1;
	} else {
		wr.ibv.wr.rdma.remote_addr = side->peer.buffer + offset;
		wr.ibv.wr.rdma.rkey = side->peer.rkey;
	}
	return wr;
}

int try_post(struct side *side, struct wr wr)
{
	struct ibv_send_wr *bad = NULL;
	int err;

	wr.ibv.wr_id = side->send_posted;
	wr.ibv.sg_list = wr.sges;
	err = ibv_post_send(side->qp, &wr.ibv, &bad);
	ASSERT(!err || bad == &wr.ibv);
	side->send_posted += !err;
	return err;
}

void post_wr(struct side *side, struct wr wr)
{
	ASSERT_OK(try_post(side, wr));
}

void post_unsignaled(struct side *side, struct wr wr)
{
	wr.ibv.send_flags &= ~IBV_SEND_SIGNALED;
	post_wr(side, wr);
}

struct ibv_wc run_wr(struct side *side, struct wr wr, enum ibv_wc_status status)
{
	side->send_completed = side->send_posted;
	post_wr(side, wr);
	return expect_send(side, status);
}

int try_post_scatter(struct side *side, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { side->recv_posted, NULL, sges, count }, *bad = NULL;
	int err = side->qp->srq ? ibv_post_srq_recv(side->qp->srq, &wr, &bad) :
				  ibv_post_recv(side->qp, &wr, &bad);

	ASSERT(!err || bad == &wr);
	side->recv_posted += !err;
	return err;
}

void post_recv(struct side *side, size_t offset, size_t length)
{
	struct ibv_sge sge = sge_in(side->mr, offset, length);

	ASSERT_OK(try_post_scatter(side, &sge, 1));
}

void never_yield(void)
{
	yields = false;
}

struct ibv_wc next_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		if (yields)
			sched_yield();
	}
	ASSERT_EQUAL(count, 1);
	return wc;
}

void assert_status(const struct ibv_wc *wc, enum ibv_wc_status status)
{
	if (wc->status != status)
		fail("WR %#llx completed with \"%s\", not \"%s\"", (unsigned long long)wc->wr_id,
		     ibv_wc_status_str(wc->status), ibv_wc_status_str(status));
}

static struct ibv_wc expect_wc(struct side *side, struct ibv_cq *cq, uint64_t wr_id,
			       enum ibv_wc_status status)
{
	struct ibv_wc wc = next_wc(cq);

	assert_status(&wc, status);
	ASSERT_EQUAL(wc.wr_id, wr_id);
	ASSERT_EQUAL(wc.qp_num, side->self.qpn);
	return wc;
}

struct ibv_wc expect_send(struct side *side, enum ibv_wc_status status)
{
	return expect_wc(side, side->send_cq, side->send_completed++, status);
}

struct ibv_wc expect_recv(struct side *side, enum ibv_wc_status status)
{
	return expect_wc(side, side->recv_cq, side->recv_completed++, status);
}

void expect_no_wc(struct side *side)
{
	struct ibv_wc wc;

	ASSERT_EQUAL(ibv_poll_cq(side->send_cq, 1, &wc), 0);
	ASSERT_EQUAL(ibv_poll_cq(side->recv_cq, 1, &wc), 0);
}

void send_checked(struct side *from, struct side *to, size_t length)
{
	size_t header = to->qp->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
	uint64_t seed = from->send_posted + from->self.qpn;
	struct ibv_wc wc;

	pattern_fill(from->buffer, length, seed);
	post_recv(to, 0, header + length);
	wc = run_wr(from, make_wr(from, IBV_WR_SEND, 0, length), IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_SEND);
	wc = expect_recv(to, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.opcode, IBV_WC_RECV);
	ASSERT_EQUAL(wc.byte_len, header + length);
	ASSERT(!(wc.wc_flags & IBV_WC_WITH_IMM));
	pattern_require(to->buffer + header, length, seed);
}

void let_nics_run(struct side *a, struct side *b)
{
	struct side *first = side_new(.hca = a->hca), *second = side_new(.hca = b->hca);

	connect_sides(first, second);
	for (int i = 0; i < ROUND_TRIPS; i++) {
		send_checked(first, second, SMALL);
		send_checked(second, first, SMALL);
	}
}

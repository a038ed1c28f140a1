// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* UD QPs, their address handles and the GRH. */
#include <endian.h>

#include "tests/verbs/work.h"

static struct side *a, *b;

static size_t mtu_of(struct side *side)
{
	struct ibv_port_attr port;

	ASSERT_OK(ibv_query_port(side->hca->context, PORT, &port));
	return 128 << port.active_mtu;
}

/* Asserts that the WR succeeds at the sender, and that the receiver gets only the next one. */
static void expect_dropped(struct wr wr)
{
	post_recv(b, 0, BUFFER_SIZE);
	run_wr(a, wr, IBV_WC_SUCCESS);
	let_nics_run(a, b);
	expect_no_wc(b);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, 1), IBV_WC_SUCCESS);
	ASSERT_EQUAL(expect_recv(b, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 1);
}

TEST(datagrams_up_to_the_mtu_follow_a_grh)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	send_checked(a, b, 0);
	send_checked(a, b, 1);
	send_checked(a, b, mtu_of(a));
	assert_unwritten(b->buffer + GRH_SIZE + mtu_of(a), SMALL);
	send_checked(b, a, SMALL);
}

TEST(completion_and_grh_let_the_receiver_reply)
{
	struct ibv_ah_attr route;
	struct ibv_wc wc;

	open_pair(&a, &b, .type = IBV_QPT_UD);
	post_recv(b, 0, BUFFER_SIZE);
	run_wr(a, make_wr(a, IBV_WR_SEND_WITH_IMM, 0, SMALL), IBV_WC_SUCCESS);
	wc = expect_recv(b, IBV_WC_SUCCESS);
	ASSERT_EQUAL(wc.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
	ASSERT_EQUAL(be32toh(wc.imm_data), IMMEDIATE);
	ASSERT_EQUAL(wc.src_qp, a->self.qpn);
	ASSERT_EQUAL(wc.pkey_index, 0);

	ASSERT_OK(ibv_init_ah_from_wc(b->hca->context, PORT, &wc, (void *)b->buffer, &route));
	ASSERT(!memcmp(route.grh.dgid.raw, a->self.gid.raw, sizeof(union ibv_gid)));
	b->ah = keep_ah(ibv_create_ah_from_wc(b->hca->pd, &wc, (void *)b->buffer, PORT));
	send_checked(b, a, SMALL);
}

TEST(grh_may_be_scattered_apart_from_the_payload)
{
	struct ibv_sge sges[3];
	struct wr wr;

	open_pair(&a, &b, .type = IBV_QPT_UD);
	sges[0] = sge_in(b->mr, 2 * KIB, GRH_SIZE - 1);
	sges[1] = sge_in(b->mr, KIB - 1, 11);
	sges[2] = sge_in(b->mr, KIB + 10, SMALL);
	ASSERT_OK(try_post_scatter(b, sges, 3));
	pattern_fill(a->buffer, SMALL, 1);
	wr = make_wr(a, IBV_WR_SEND, 0, 5);
	wr.sges[wr.ibv.num_sge++] = sge_in(a->mr, 5, SMALL - 5);
	wr.ibv.send_flags |= IBV_SEND_INLINE;
	run_wr(a, wr, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
	pattern_require(b->buffer + KIB, SMALL, 1);
}

TEST(one_qp_talks_to_many)
{
	struct side *others[3];

	a = side_new(.type = IBV_QPT_UD);
	bring_to(a, IBV_QPS_RTS);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		others[i] = side_new(.type = IBV_QPT_UD);
		bring_to(others[i], IBV_QPS_RTS);
	}
	for (size_t i = 0; i < 2 * ARRAY_SIZE(others); i++) {
		b = others[i % ARRAY_SIZE(others)];
		introduce(a, b);
		send_checked(a, b, SMALL);
		send_checked(b, a, SMALL);
	}
}

TEST(datagrams_arrive_once_each_and_complete_in_order)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	for (int round = 0; round < 10; round++) {
		uint64_t seen = 0;

		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			post_recv(b, i * KIB, KIB);
			post_wr(a, make_wr(a, IBV_WR_SEND, 0, i));
		}
		for (size_t i = 0; i < QUEUE_DEPTH; i++) {
			expect_send(a, IBV_WC_SUCCESS);
			seen |= 1ULL << (expect_recv(b, IBV_WC_SUCCESS).byte_len - GRH_SIZE);
		}
		ASSERT_EQUAL(seen, UINT64_MAX);
	}
}

TEST(datagram_with_the_wrong_qkey_is_dropped)
{
	struct wr wr;

	open_pair(&a, &b, .type = IBV_QPT_UD);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.ibv.wr.ud.remote_qkey = QKEY + 1;
	expect_dropped(wr);
}

TEST(qkey_with_its_top_bit_set_stands_for_the_senders_own)
{
	struct wr wr;

	open_pair(&a, &b, .type = IBV_QPT_UD);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.ibv.wr.ud.remote_qkey = 0x80000000;
	post_recv(b, 0, BUFFER_SIZE);
	run_wr(a, wr, IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_SUCCESS);
}

TEST(datagram_to_a_missing_qp_is_dropped)
{
	struct side *gone;
	struct wr wr;

	open_pair(&a, &b, .type = IBV_QPT_UD);
	gone = side_new(.hca = b->hca, .type = IBV_QPT_UD);
	release(gone->qp);
	wr = make_wr(a, IBV_WR_SEND, 0, SMALL);
	wr.ibv.wr.ud.remote_qpn = gone->self.qpn;
	expect_dropped(wr);
}

TEST(datagram_without_a_receive_is_dropped)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, 2 * SMALL), IBV_WC_SUCCESS);
	send_checked(a, b, SMALL);
}

TEST(full_cq_at_one_destination_holds_up_no_other)
{
	struct hca *hca = hca_open();
	struct side *full = side_new(.hca = hca, .type = IBV_QPT_UD,
				     .recv_cq = cq_new(hca, 2, NULL));

	open_pair(&a, &b, .type = IBV_QPT_UD);
	bring_to(full, IBV_QPS_RTS);
	set_peer(a, &full->self);
	for (int i = 0; i < 8; i++) {
		post_recv(full, 0, KIB);
		run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	}
	set_peer(a, &b->self);
	send_checked(a, b, SMALL);
}

TEST(receive_without_room_for_the_grh_is_a_length_error)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	memset(a->buffer, 1, SMALL);
	post_recv(b, 0, GRH_SIZE + SMALL - 1);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, SMALL), IBV_WC_SUCCESS);
	expect_recv(b, IBV_WC_LOC_LEN_ERR);
	assert_unwritten(b->buffer + GRH_SIZE + SMALL - 1, SMALL);
	ASSERT_EQUAL(state_of(a), IBV_QPS_RTS);
}

TEST(oversized_send_stops_only_the_send_queue_until_rts)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, mtu_of(a) + 1));
	post_wr(a, make_wr(a, IBV_WR_SEND, 0, 1));
	expect_send(a, IBV_WC_LOC_LEN_ERR);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	ASSERT_EQUAL(state_of(a), IBV_QPS_SQE);
	run_wr(a, make_wr(a, IBV_WR_SEND, 0, 1), IBV_WC_WR_FLUSH_ERR);
	send_checked(b, a, SMALL);

	ASSERT_OK(try_move(a, IBV_QPS_RTS, 0));
	send_checked(a, b, SMALL);
}

TEST(ud_qp_refuses_rdma_and_atomics)
{
	open_pair(&a, &b, .type = IBV_QPT_UD);
	ASSERT_EQUAL(try_post(a, make_wr(a, IBV_WR_RDMA_WRITE, 0, 8)), EINVAL);
	ASSERT_EQUAL(try_post(a, make_wr(a, IBV_WR_RDMA_READ, 0, 8)), EINVAL);
	ASSERT_EQUAL(try_post(a, make_wr(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8)), EINVAL);
	send_checked(a, b, SMALL);
}

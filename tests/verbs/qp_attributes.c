// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The rules of ibv_modify_qp(3), and what ibv_query_qp(3) reports. No case sends a packet. */
#include "tests/verbs/work.h"

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD };

/* Returns a QP in RESET that has itself as its peer. */
static struct side *lone_side(enum ibv_qp_type type)
{
	static struct hca *hca;
	struct side *side = side_new(.hca = hca, .type = type);

	hca = side->hca;
	set_peer(side, &side->self);
	return side;
}

static void expect_invalid(struct side *side, enum ibv_qp_state state, int mask)
{
	enum ibv_qp_state before = state_of(side);
	int err = try_move(side, state, mask);

	if (err != EINVAL)
		fail("a move from state %d to %d with mask %#x gave %d", before, state, mask, err);
	ASSERT_EQUAL(state_of(side), before);
}

TEST(each_required_attribute_is_required)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *side = lone_side(types[i]);

		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			int required = required_mask(types[i], state);

			for (int bit = 1; bit <= required; bit <<= 1) {
				if (required & bit)
					expect_invalid(side, state, required & ~bit);
			}
			move_to(side, state);
			ASSERT_EQUAL(state_of(side), state);
		}
	}
}

TEST(attributes_of_other_transitions_and_types_are_invalid)
{
	static const int foreign[][IBV_QPS_RTS + 1] = {
		{ 0, IBV_QP_QKEY, IBV_QP_SQ_PSN, IBV_QP_DEST_QPN },
		{ 0, IBV_QP_ACCESS_FLAGS, IBV_QP_AV, IBV_QP_TIMEOUT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *side = lone_side(types[i]);

		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			expect_invalid(side, state,
				       required_mask(types[i], state) | foreign[i][state]);
			move_to(side, state);
		}
		expect_invalid(side, IBV_QPS_RTS, IBV_QP_SQ_PSN);
		expect_invalid(side, IBV_QPS_ERR, IBV_QP_PORT);
	}
}

static void enter(struct side *side, enum ibv_qp_state state)
{
	move_to(side, IBV_QPS_RESET);
	bring_to(side, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state > IBV_QPS_RTS)
		move_to(side, state);
}

TEST(only_infinibands_transitions_are_allowed)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR,
						    IBV_QPS_RTS,   IBV_QPS_SQD,	 IBV_QPS_ERR };
	/*
	 * The columns are RESET, INIT, RTR, RTS, SQD, SQE and ERR. A move marked r takes its
	 * required attributes. InfiniBand has no move from RESET to ERR, though some devices do.
	 */
	static const char *const allowed[] = { "yr----?", "yyr---y", "y--r--y",
					       "y--yy-y", "y--yy-y", "y-----y" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *side = lone_side(types[i]);

		for (size_t from = 0; from < ARRAY_SIZE(states); from++) {
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++) {
				int required = required_mask(types[i], to);
				char rule = allowed[from][to];

				enter(side, states[from]);
				if (rule == '-') {
					expect_invalid(side, to, 0);
					expect_invalid(side, to, required);
				} else if (rule != '?') {
					ASSERT_OK(try_move(side, to, rule == 'r' ? required : 0));
					ASSERT_EQUAL(state_of(side), to);
				}
			}
		}
	}
}

#define EXPECT_BAD_VALUE(side, state, field, value)                            \
	do {                                                                   \
		struct ibv_qp_attr good = (side)->attr;                        \
		(side)->attr.field = (value);                                  \
		expect_invalid(side, state, required_mask(IBV_QPT_RC, state)); \
		(side)->attr = good;                                           \
	} while (0)

TEST(values_out_of_range_are_invalid)
{
	struct side *side = lone_side(IBV_QPT_RC);
	const struct ibv_device_attr *limits = &side->hca->limits;

	EXPECT_BAD_VALUE(side, IBV_QPS_INIT, port_num, PORT + 1);
	EXPECT_BAD_VALUE(side, IBV_QPS_INIT, pkey_index, limits->max_pkeys);
	move_to(side, IBV_QPS_INIT);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTR, ah_attr.is_global, 0);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTR, ah_attr.grh.sgid_index, 200);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTR, min_rnr_timer, 32);
	if (limits->max_qp_rd_atom < UINT8_MAX)
		EXPECT_BAD_VALUE(side, IBV_QPS_RTR, max_dest_rd_atomic, limits->max_qp_rd_atom + 1);
	move_to(side, IBV_QPS_RTR);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTS, timeout, 32);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTS, retry_cnt, 8);
	EXPECT_BAD_VALUE(side, IBV_QPS_RTS, rnr_retry, 8);
	move_to(side, IBV_QPS_RTS);
}

TEST(query_reports_what_was_set)
{
	struct side *side = lone_side(IBV_QPT_RC), *datagram = lone_side(IBV_QPT_UD);
	const struct ibv_qp_attr *set = &side->attr;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	int mask = IBV_QP_STATE | IBV_QP_CAP;

	side->attr.rq_psn = 1234;
	side->attr.retry_cnt = 5;
	side->attr.rnr_retry = 3;
	bring_to(side, IBV_QPS_RTS);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		mask |= required_mask(IBV_QPT_RC, state);
	ASSERT_OK(ibv_query_qp(side->qp, &attr, mask, &init));
	ASSERT(attr.qp_state == IBV_QPS_RTS && attr.port_num == PORT && !attr.pkey_index);
	ASSERT(attr.sq_psn == set->sq_psn && attr.rq_psn == set->rq_psn);
	ASSERT(attr.dest_qp_num == set->dest_qp_num && attr.path_mtu == set->path_mtu);
	ASSERT(attr.timeout == set->timeout && attr.retry_cnt == set->retry_cnt);
	ASSERT(attr.rnr_retry == set->rnr_retry && attr.min_rnr_timer == set->min_rnr_timer);
	ASSERT_EQUAL(attr.max_rd_atomic, set->max_rd_atomic);
	ASSERT_EQUAL(attr.max_dest_rd_atomic, set->max_dest_rd_atomic);
	ASSERT_EQUAL(attr.qp_access_flags, set->qp_access_flags);
	ASSERT(!memcmp(attr.ah_attr.grh.dgid.raw, side->peer.gid.raw, sizeof(union ibv_gid)));
	ASSERT(!memcmp(&attr.cap, &side->cap, sizeof(attr.cap)));
	ASSERT(!memcmp(&init.cap, &side->cap, sizeof(init.cap)));
	ASSERT(init.send_cq == side->send_cq && init.recv_cq == side->recv_cq && !init.srq);
	ASSERT(init.qp_type == IBV_QPT_RC && init.qp_context == side && !init.sq_sig_all);

	bring_to(datagram, IBV_QPS_INIT);
	ASSERT_OK(ibv_query_qp(datagram->qp, &attr, IBV_QP_QKEY, &init));
	ASSERT_EQUAL(attr.qkey, QKEY);
}

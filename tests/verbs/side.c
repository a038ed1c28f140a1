// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/verbs/side.h"

/* A wr_id must come back with all of its 64 bits. */
#define FIRST_SEND_ID 0xa000000100000000
#define FIRST_RECV_ID 0xb000000100000000

/* PSNs have 24 bits, so these soon wrap. */
#define LAST_PSN 0xffffff

/* This is minutes in all, so a case that expects a prompt failure cannot pass by timing out. */
#define ACK_TIMEOUT 20

static struct ibv_qp *create_qp(struct side *side, const struct side_options *options)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_context = side,
		.send_cq = side->send_cq,
		.recv_cq = side->recv_cq,
		.srq = options->srq,
		.cap = { options->depth, options->srq ? 0 : options->depth, MAX_SGES,
			 options->srq ? 0 : MAX_SGES, MAX_INLINE },
		.qp_type = options->type ?: IBV_QPT_RC,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = side->hca->pd,
		.send_ops_flags = options->send_ops,
	};
	struct ibv_qp *qp = (options->create ?: ibv_create_qp_ex)(side->hca->context, &init);

	side->cap = init.cap;
	return keep_qp(qp);
}

struct side *side_with(struct side_options options)
{
	static uint32_t psn = LAST_PSN;
	struct side *side = memory_new(sizeof(*side));

	options.depth = options.depth ?: QUEUE_DEPTH;
	side->hca = options.hca ?: hca_open();
	side->mr = mr_new(side->hca->pd, options.size ?: BUFFER_SIZE, FULL_ACCESS);
	side->buffer = side->mr->addr;
	side->send_cq = options.send_cq ?: cq_new(side->hca, options.depth, options.channel);
	side->recv_cq = options.recv_cq ?: cq_new(side->hca, options.depth, options.channel);
	side->qp = create_qp(side, &options);
	side->self = (struct address){ side->hca->gid, side->qp->qp_num, psn--, side->mr->rkey,
				       (uintptr_t)side->buffer };
	side->attr = (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_1024,
		.qkey = QKEY,
		.sq_psn = side->self.psn,
		.qp_access_flags = REMOTE_ACCESS,
		.max_rd_atomic = side->hca->limits.max_qp_init_rd_atom,
		.max_dest_rd_atomic = side->hca->limits.max_qp_rd_atom,
		.min_rnr_timer = 12,
		.port_num = PORT,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	side->send_posted = side->send_completed = FIRST_SEND_ID;
	side->recv_posted = side->recv_completed = FIRST_RECV_ID;
	return side;
}

void set_peer(struct side *side, const struct address *peer)
{
	side->peer = *peer;
	side->attr.ah_attr = route_to(&peer->gid);
	side->attr.dest_qp_num = peer->qpn;
	side->attr.rq_psn = peer->psn;
	if (side->qp->qp_type != IBV_QPT_RC)
		side->ah = keep_ah(ibv_create_ah(side->hca->pd, &side->attr.ah_attr));
}

void introduce(struct side *a, struct side *b)
{
	set_peer(a, &b->self);
	set_peer(b, &a->self);
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	static const int connected[IBV_QPS_UNKNOWN] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	static const int datagram[IBV_QPS_UNKNOWN] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};

	return (type == IBV_QPT_RC ? connected : datagram)[state];
}

int try_move(struct side *side, enum ibv_qp_state state, int mask)
{
	side->attr.qp_state = state;
	return ibv_modify_qp(side->qp, &side->attr, IBV_QP_STATE | mask);
}

void move_to(struct side *side, enum ibv_qp_state state)
{
	ASSERT_OK(try_move(side, state, required_mask(side->qp->qp_type, state)));
}

void bring_to(struct side *side, enum ibv_qp_state state)
{
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		move_to(side, next);
}

enum ibv_qp_state state_of(struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	ASSERT_OK(ibv_query_qp(side->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void connect_sides(struct side *a, struct side *b)
{
	introduce(a, b);
	bring_to(a, IBV_QPS_RTS);
	bring_to(b, IBV_QPS_RTS);
}

void pair_with(struct side **a, struct side **b, struct side_options options)
{
	*a = side_with(options);
	*b = side_with(options);
	connect_sides(*a, *b);
}

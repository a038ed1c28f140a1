// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Modifies and queries queue pairs: which attributes each transition takes, and what they mean. */
#include "provider/verbs/objects.h"
#include "uapi/braid_gid.h"

/* A datagram may be lost, so a silent peer holds up a UD QP's completions only this long. */
#define UD_TIMEOUT_MS 2000
/* An emulated NIC can be kept from running for far longer than a real one. */
#define MIN_RC_TIMEOUT_MS 1000

#define MAX_TIMER_CODE 31
#define MAX_RETRY_COUNT 7

struct transition {
	enum ibv_qp_state from, to;
	int required, optional;
};

#define RC_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RC_IN_RTS \
	(IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE)

/* Besides these, any state may go to RESET or ERR, with no attribute. A zero mask ends a table. */
static const struct transition rc_transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  RC_IN_RTS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_IN_RTS },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, RC_IN_RTS },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0,
	  RC_INIT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE },
	{},
};

#define UD_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define UD_IN_RTS (IBV_QP_CUR_STATE | IBV_QP_QKEY)

/* SRD has these too. */
static const struct transition ud_transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT },
	{ IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_IN_RTS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_IN_RTS },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, UD_IN_RTS },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, UD_IN_RTS },
	{},
};

static_assert((int)BRAID_QPS_ERR == IBV_QPS_ERR && (int)BRAID_QPS_RTS == IBV_QPS_RTS,
	      "the NIC numbers the states as verbs does");

static bool is_allowed(const struct braid_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to,
		       int mask)
{
	const struct transition *row = qp->type == BRAID_QPT_RC ? rc_transitions : ud_transitions;

	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return !mask;
	for (; row->required | row->optional; row++)
		if (row->from == from && row->to == to)
			return (mask & ~row->optional) == row->required;
	return false;
}

static void merge(struct ibv_qp_attr *merged, const struct ibv_qp_attr *attr, int mask)
{
#define TAKE(flag, field) (merged->field = mask & IBV_QP_##flag ? attr->field : merged->field)
	TAKE(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify);
	TAKE(ACCESS_FLAGS, qp_access_flags);
	TAKE(PKEY_INDEX, pkey_index);
	TAKE(PORT, port_num);
	TAKE(QKEY, qkey);
	TAKE(AV, ah_attr);
	TAKE(PATH_MTU, path_mtu);
	TAKE(TIMEOUT, timeout);
	TAKE(RETRY_CNT, retry_cnt);
	TAKE(RNR_RETRY, rnr_retry);
	TAKE(RQ_PSN, rq_psn);
	TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic);
	TAKE(MIN_RNR_TIMER, min_rnr_timer);
	TAKE(SQ_PSN, sq_psn);
	TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	TAKE(PATH_MIG_STATE, path_mig_state);
	TAKE(DEST_QPN, dest_qp_num);
#undef TAKE
	merged->rq_psn &= BRAID_PSN_MASK;
	merged->sq_psn &= BRAID_PSN_MASK;
}

/* An attribute that was never set is zero, which only the port and the path MTU may not be. */
static bool has_valid_values(const struct ibv_qp_attr *attr, int mask)
{
	if ((mask & IBV_QP_PORT && attr->port_num != BRAID_PORT) ||
	    (mask & IBV_QP_AV && !braid_ah_attr_is_valid(&attr->ah_attr)) ||
	    (mask & IBV_QP_PATH_MTU &&
	     (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096)))
		return false;
	return !attr->pkey_index && attr->timeout <= MAX_TIMER_CODE &&
	       attr->min_rnr_timer <= MAX_TIMER_CODE && attr->retry_cnt <= MAX_RETRY_COUNT &&
	       attr->rnr_retry <= MAX_RETRY_COUNT && attr->max_rd_atomic <= BRAID_MAX_RD_ATOMIC &&
	       attr->max_dest_rd_atomic <= BRAID_MAX_RD_ATOMIC &&
	       attr->dest_qp_num <= BRAID_MAX_QPN && attr->path_mig_state == IBV_MIG_MIGRATED;
}

/* InfiniBand lets each try last from one to four times 4.096 us * 2^timeout. This takes four. */
uint32_t braid_qp_timeout_ms(const struct braid_qp *qp, const struct ibv_qp_attr *attr)
{
	const struct braid_context *context = to_context(qp->core.ibv.context);
	uint64_t ms = (4 * 4096ULL << attr->timeout) * (attr->retry_cnt + 1) / MSEC;

	if (qp->type != BRAID_QPT_RC)
		return qp->type == BRAID_QPT_UD ? UD_TIMEOUT_MS : context->timeout_ms;
	if (!attr->timeout)
		return BRAID_MAX_TIMEOUT_MS;
	ms = max_u64(ms, context->timeout_is_set ? context->timeout_ms : MIN_RC_TIMEOUT_MS);
	return min_u64(ms, BRAID_MAX_TIMEOUT_MS);
}

/* Every second code doubles the time, from 20 us at 2. Zero comes after 31. */
static uint32_t rnr_delay_us(uint32_t code)
{
	code = code ?: MAX_TIMER_CODE + 1;
	return code == 1 ? 10 : (code % 2 ? 15U : 10U) << code / 2;
}

static struct braid_qp_attr attr_for_nic(const struct braid_qp *qp, const struct ibv_qp_attr *attr)
{
	return (struct braid_qp_attr){
		.peer = braid_peer_address(qp, &attr->ah_attr.grh.dgid, attr->dest_qp_num),
		.rq_psn = htole32(attr->rq_psn),
		.sq_psn = htole32(attr->sq_psn),
		.qkey = htole32(attr->qkey),
		.timeout_ms = htole32(braid_qp_timeout_ms(qp, attr)),
		.rnr_delay_us = htole32(rnr_delay_us(attr->min_rnr_timer)),
		.rnr_retry = attr->rnr_retry,
		.access = braid_access(attr->qp_access_flags),
		.state = attr->qp_state,
		.notify_drained = !!attr->en_sqd_async_notify,
	};
}

enum ibv_qp_state braid_qp_state(const struct braid_qp *qp)
{
	if (qp_ring_stopped(&qp->ring))
		return IBV_QPS_ERR;
	return le32toh(__atomic_load_n(&qp->ring.control->state, __ATOMIC_ACQUIRE));
}

static void clear_queues(struct braid_qp *qp)
{
	braid_purge_cqes(qp);
	wr_table_clear(&qp->sends);
	wr_table_clear(&qp->own_receives.wrs);
	memset(qp->ring.sends, 0, qp->ring.send_depth * sizeof(*qp->ring.sends));
	memset(qp->own_receives.rqes, 0, qp->ring.receive_depth * sizeof(*qp->own_receives.rqes));
	qp->ring.send_posted = qp->ring.send_notified = qp->ring.send_consumed = 0;
}

static int modify_locked(struct braid_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct braid_device *device = qp->ring.device;
	enum ibv_qp_state from = braid_qp_state(qp);
	struct ibv_qp_attr merged = qp->attr;
	struct braid_qp_attr for_nic;
	int err;

	merged.qp_state = mask & IBV_QP_STATE ? attr->qp_state : from;
	if (merged.qp_state == IBV_QPS_RESET)
		merged = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	merged.en_sqd_async_notify = 0;
	merge(&merged, attr, mask);
	if (!is_allowed(qp, from, merged.qp_state, mask) || !has_valid_values(&merged, mask) ||
	    (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != from))
		return EINVAL;
	for_nic = attr_for_nic(qp, &merged);
	braid_transmit_deferred(to_context(qp->core.ibv.context));
	err = device->backend->modify_qp(device, &qp->ring.rings, &for_nic);
	if (err)
		return -err;
	qp->attr = merged;
	if (merged.qp_state == IBV_QPS_RESET)
		clear_queues(qp);
	return 0;
}

int braid_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct braid_context *context = to_context(ibv->context);
	struct braid_qp *qp = to_qp(ibv);
	int err;

	if (mask & (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT))
		return EOPNOTSUPP;
	pthread_mutex_lock(&qp->send_lock);
	pthread_mutex_lock(&qp->own_receives.lock);
	pthread_mutex_lock(&context->lock);
	err = is_gone(context) ? EIO : modify_locked(qp, attr, mask);
	context->was_used |= !err && mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RTR;
	pthread_mutex_unlock(&context->lock);
	pthread_mutex_unlock(&qp->own_receives.lock);
	pthread_mutex_unlock(&qp->send_lock);
	return err;
}

int braid_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		   struct ibv_qp_init_attr *init_attr)
{
	struct braid_qp *qp = to_qp(ibv);

	pthread_mutex_lock(&qp->own_receives.lock);
	*attr = qp->attr;
	pthread_mutex_unlock(&qp->own_receives.lock);
	attr->qp_state = attr->cur_qp_state = braid_qp_state(qp);
	attr->sq_draining = attr->qp_state == IBV_QPS_SQD &&
			    __atomic_load_n(&qp->ring.control->draining, __ATOMIC_RELAXED);
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = attr->cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = qp->sq_sig_all,
	};
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The state machine of a verbs QP, and the flushing of its queues. */
#include "nic/core/internal.h"

/* The consumer rings no doorbell when it frees CQEs, so a flush that lacks them is repeated. */
#define FLUSH_RETRY_INTERVAL MSEC

#define STATE(name) (1U << BRAID_QPS_##name)

/* For each state, those from which a command may enter it. */
static const uint8_t entered_from[BRAID_QP_STATES] = {
	[BRAID_QPS_RESET] = UINT8_MAX,
	[BRAID_QPS_INIT] = STATE(RESET) | STATE(INIT),
	[BRAID_QPS_RTR] = STATE(INIT),
	[BRAID_QPS_RTS] = STATE(RTR) | STATE(RTS) | STATE(SQD) | STATE(SQE),
	[BRAID_QPS_SQD] = STATE(RTS) | STATE(SQD),
	[BRAID_QPS_ERR] = UINT8_MAX,
};

void verbs_qp_event(const struct qp *qp, enum braid_event event)
{
	qp->nic->config.event(qp->nic->config.host, event, qp->number);
}

static void set_state(struct qp *qp, enum braid_qp_state state)
{
	qp->verbs.state = state;
	qp_store_control(qp, draining,
			 state == BRAID_QPS_SQD && !list_empty(&qp->verbs.outstanding));
	qp_store_control(qp, state, state);
}

static void return_claimed_rqes(struct qp *qp)
{
	while (!list_empty(&qp->verbs.claimed))
		rq_return(qp, container_of(qp->verbs.claimed.prev, struct rqe, entry));
}

/* Responses that have begun go on, because their requests came before the failure. */
static void flush(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, verbs.flush);
	struct verbs_qp *verbs = &qp->verbs;

	verbs_wqes_flush(qp);
	qp_activate(qp);
	if (verbs->state != BRAID_QPS_ERR)
		return;
	rx_ops_drop(qp);
	return_claimed_rqes(qp);
	if (verbs->rq != &verbs->own_rq) {
		if (!verbs->last_wqe_reached)
			verbs_qp_event(qp, BRAID_EVENT_LAST_WQE_REACHED);
		verbs->last_wqe_reached = true;
		return;
	}
	/* Either the NIC sees the next RQE, or the process sees the state and rings the doorbell. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!verbs_rqes_flush(qp))
		timer_set(&qp->nic->timers, timer, qp->nic->now + FLUSH_RETRY_INTERVAL);
}

void verbs_qp_fail(struct qp *qp, enum braid_qp_state state)
{
	set_state(qp, state);
	timer_reduce(&qp->nic->timers, &qp->verbs.flush, qp->nic->now);
}

void verbs_qp_doorbell(struct qp *qp)
{
	if (qp->verbs.state == BRAID_QPS_ERR)
		timer_reduce(&qp->nic->timers, &qp->verbs.flush, qp->nic->now);
}

void verbs_qp_drained(struct qp *qp)
{
	if (likely(qp->verbs.state != BRAID_QPS_SQD))
		return;
	qp_store_control(qp, draining, 0);
	if (qp->verbs.notify_drained)
		verbs_qp_event(qp, BRAID_EVENT_SQ_DRAINED);
	qp->verbs.notify_drained = false;
}

void verbs_qp_init(struct qp *qp, struct rq *srq)
{
	struct verbs_qp *verbs = &qp->verbs;

	qp->nonce = BRAID_VERBS_NONCE(qp->type);
	qp->flags = BRAID_QP_VERBS_KEYS;
	*verbs = (struct verbs_qp){ .state = BRAID_QPS_RESET, .rq = srq ?: &verbs->own_rq };
	rq_init(&verbs->own_rq, qp->memory + braid_receive_ring_offset(qp->send_depth),
		qp->receive_depth, qp->pd);
	timer_init(&verbs->flush, flush);
	timer_init(&verbs->retries_end, verbs_retries_end);
	list_init(&verbs->outstanding);
	list_init(&verbs->messages);
	list_init(&verbs->claimed);
	list_init(&verbs->responses);
	if (srq)
		srq->users++;
}

void verbs_qp_destroy(struct qp *qp)
{
	struct verbs_qp *verbs = &qp->verbs;

	timer_cancel(&qp->nic->timers, &verbs->flush);
	timer_cancel(&qp->nic->timers, &verbs->retries_end);
	return_claimed_rqes(qp);
	rq_reset(qp->nic, &verbs->own_rq);
	if (verbs->rq != &verbs->own_rq)
		verbs->rq->users--;
}

static void reset(struct qp *qp)
{
	struct rq *srq = qp->verbs.rq != &qp->verbs.own_rq ? qp->verbs.rq : NULL;

	wqes_drop(qp);
	responses_drop(qp);
	rx_ops_drop(qp);
	verbs_qp_destroy(qp);
	verbs_qp_init(qp, srq);
	qp->send_consumed = 0;
	qp_store_control(qp, send_consumed, 0);
}

static bool takes_timeout(const struct qp *qp, const struct braid_qp_attr *attr)
{
	return (qp->verbs.state == BRAID_QPS_RTR && attr->state == BRAID_QPS_RTS) ||
	       (qp->verbs.state == BRAID_QPS_SQD && attr->state == BRAID_QPS_SQD);
}

static bool is_valid(const struct qp *qp, const struct braid_qp_attr *attr)
{
	uint32_t timeout_ms = le32toh(attr->timeout_ms);

	if (attr->state >= BRAID_QP_STATES || !(entered_from[attr->state] & 1U << qp->verbs.state))
		return false;
	/* All the messages of a sequence must have one timeout. */
	if (takes_timeout(qp, attr) &&
	    (!timeout_ms || timeout_ms > BRAID_MAX_TIMEOUT_MS ||
	     (timeout_ms * MSEC != qp->timeout && !list_empty(&qp->verbs.outstanding))))
		return false;
	return attr->rnr_retry <= BRAID_RNR_RETRY_FOREVER && !(attr->access & ~BRAID_ACCESS_ALL) &&
	       attr->notify_drained <= 1;
}

static void set_attributes(struct qp *qp, const struct braid_qp_attr *attr)
{
	struct verbs_qp *verbs = &qp->verbs;

	if (attr->state == BRAID_QPS_RTR) {
		verbs->peer = attr->peer;
		verbs->peer.nonce = htole64(qp->nonce);
		verbs->rq_psn = le32toh(attr->rq_psn);
		verbs->not_ready_at = 0;
	} else if (attr->state == BRAID_QPS_RTS && verbs->state == BRAID_QPS_RTR) {
		verbs->sq_psn = le32toh(attr->sq_psn);
	} else if (attr->state == BRAID_QPS_SQD && verbs->state == BRAID_QPS_RTS) {
		verbs->notify_drained = attr->notify_drained;
	}
	if (takes_timeout(qp, attr))
		qp->timeout = le32toh(attr->timeout_ms) * MSEC;
	verbs->qkey = le32toh(attr->qkey);
	verbs->rnr_delay = le32toh(attr->rnr_delay_us) * USEC;
	verbs->rnr_retry = attr->rnr_retry;
	verbs->access = attr->access;
}

enum braid_status verbs_qp_modify(struct braid_nic *nic, const struct braid_modify_qp *command)
{
	struct qp *qp = le32toh(command->qp) < BRAID_MAX_QPS ? nic->qps[le32toh(command->qp)] :
							       NULL;
	const struct braid_qp_attr *attr = &command->attr;

	if (!qp || !is_verbs(qp) || command->reserved || !is_valid(qp, attr))
		return BRAID_STATUS_INVALID;
	if (attr->state == BRAID_QPS_RESET)
		reset(qp);
	/* The flush that entering SQE began must not touch the WQEs that follow. */
	if (qp->verbs.state == BRAID_QPS_SQE) {
		timer_cancel(&nic->timers, &qp->verbs.flush);
		verbs_wqes_flush(qp);
	}
	set_attributes(qp, attr);
	set_state(qp, attr->state);
	if (attr->state == BRAID_QPS_ERR)
		flush(&qp->verbs.flush);
	else if (attr->state == BRAID_QPS_RTS)
		qp_activate(qp);
	else if (list_empty(&qp->verbs.outstanding))
		verbs_qp_drained(qp);
	return BRAID_STATUS_OK;
}

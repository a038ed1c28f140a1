// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The send queue of a verbs QP. The WQEs of an RC or UD QP complete in the order of posting, and
 * the first that fails has all later ones flushed. Later operations may be on the wire by then, but
 * an RC peer executes none of them, because it waits for the failed operation's PSN.
 */
#include "nic/core/internal.h"

/* In a Q_Key of a WQE, this bit stands for the QP's own Q_Key. */
#define CONTROLLED_QKEY 0x80000000U

/* About what hardware spends on retries, with the usual timeout of 14 and retry count of 7. */
#define RETRY_TIME (500 * MSEC)

static bool is_flushing(const struct qp *qp)
{
	return qp->verbs.state == BRAID_QPS_SQE || qp->verbs.state == BRAID_QPS_ERR;
}

static bool awaits_response(const struct wqe *wqe)
{
	return wqe->sqe.opcode == BRAID_OP_READ || wqe->sqe.opcode == BRAID_OP_ATOMIC;
}

bool verbs_may_start(const struct qp *qp, uint8_t flags)
{
	const struct verbs_qp *verbs = &qp->verbs;

	if (verbs->state != BRAID_QPS_RTS)
		return is_flushing(qp);
	return !verbs->has_failed_wqe && !(flags & BRAID_SQE_FENCE && verbs->responses_awaited);
}

static bool is_offered(enum braid_qp_type type, uint8_t opcode)
{
	switch (opcode) {
	case BRAID_OP_SEND:
		return true;
	case BRAID_OP_WRITE:
	case BRAID_OP_WRITE_IMMEDIATE:
	case BRAID_OP_READ:
		return type != BRAID_QPT_UD;
	case BRAID_OP_ATOMIC:
		return type == BRAID_QPT_RC;
	default:
		return false;
	}
}

static enum braid_status check(const struct qp *qp, const struct braid_sqe *sqe)
{
	if (!is_offered(qp->type, sqe->opcode) || sqe->num_sge > BRAID_MAX_SGES ||
	    (sqe->num_sge && sqe->flags & BRAID_SQE_INLINE))
		return BRAID_STATUS_INVALID;
	if (le64toh(sqe->length) >
	    (qp->type == BRAID_QPT_UD ? BRAID_MAX_DATAGRAM : BRAID_MAX_VERBS_MESSAGE))
		return BRAID_STATUS_LOCAL_LENGTH;
	return BRAID_STATUS_OK;
}

static void add_verbs_header(struct wqe *wqe)
{
	struct braid_operation *operation = &wqe->op.message.operation;
	const struct braid_sqe *sqe = &wqe->sqe;
	struct verbs_qp *verbs = &wqe->op.qp->verbs;
	uint32_t qkey = (uint32_t)le64toh(sqe->argument[1]);

	operation->key = (uint32_t)operation->key;
	if (sqe->flags & BRAID_SQE_SOLICITED)
		operation->key |= WIRE_VERBS_SOLICITED;
	if (sqe->opcode == BRAID_OP_WRITE_IMMEDIATE ||
	    (sqe->opcode == BRAID_OP_SEND && sqe->flags & BRAID_SQE_IMMEDIATE)) {
		operation->key |= WIRE_VERBS_IMMEDIATE;
		operation->argument[0] = (uint32_t)le64toh(sqe->argument[0]);
		operation->argument[1] = 0;
	}
	if (wqe->op.qp->type != BRAID_QPT_RC) {
		operation->job_key = qkey & CONTROLLED_QKEY ? verbs->qkey : qkey;
		return;
	}
	operation->key |= (uint64_t)(verbs->sq_psn++ & BRAID_PSN_MASK) << WIRE_VERBS_PSN_SHIFT |
			  (uint64_t)verbs->rnr_retry << WIRE_VERBS_RNR_RETRY_SHIFT;
	wqe->op.message.sequence = &verbs->messages;
}

void verbs_wqe_start(struct wqe *wqe)
{
	struct qp *qp = wqe->op.qp;
	enum braid_status status;

	wqe->completed = false;
	list_append(&qp->verbs.outstanding, &wqe->sequence_entry);
	if (is_flushing(qp)) {
		verbs_wqes_flush(qp);
		return;
	}
	qp->verbs.responses_awaited += awaits_response(wqe);
	if (qp->type == BRAID_QPT_RC)
		wqe->sqe.destination = qp->verbs.peer;
	wqe->sqe.destination.nonce = htole64(qp->nonce);
	status = check(qp, &wqe->sqe) ?: wqe_prepare(wqe);
	if (status != BRAID_STATUS_OK) {
		wqe_complete(wqe, status);
		return;
	}
	add_verbs_header(wqe);
	/* UD promises no order, but programs such as UCX take a datagram out of turn for a loss. */
	if (qp->type == BRAID_QPT_UD && !wqe_sequence_join(wqe))
		wqe_complete(wqe, BRAID_STATUS_NO_RESOURCES);
	else
		wqe_submit(wqe);
}

static void pass_to_cq(struct wqe *wqe)
{
	list_remove(&wqe->sequence_entry);
	if (wqe->status == BRAID_STATUS_OK && wqe->sqe.flags & BRAID_SQE_UNSIGNALED)
		wqe_retire(wqe);
	else
		cq_complete_wqe(wqe->op.qp->send_cq, &wqe->cq_entry);
}

/*
 * Hardware learns that a peer is gone only when its retries run out. Programs that end with surplus
 * sends in flight, such as ibv_srq_pingpong, rely on finishing before that failure appears.
 */
static bool awaits_retries(struct qp *qp, const struct wqe *wqe)
{
	struct verbs_qp *verbs = &qp->verbs;

	if (wqe->status != BRAID_STATUS_REMOTE_GONE && wqe->status != BRAID_STATUS_REMOTE_ABORTED)
		return false;
	if (!verbs->retries_end_at) {
		verbs->retries_end_at = qp->nic->now + RETRY_TIME;
		timer_set(&qp->nic->timers, &verbs->retries_end, verbs->retries_end_at);
	}
	return qp->nic->now < verbs->retries_end_at;
}

static void complete_in_order(struct qp *qp)
{
	struct wqe *wqe;

	while (!is_flushing(qp) &&
	       (wqe = list_first(&qp->verbs.outstanding, struct wqe, sequence_entry)) &&
	       wqe->completed && !awaits_retries(qp, wqe)) {
		/* Whoever sees the CQE of a failure must find the QP in its new state. */
		if (wqe->status != BRAID_STATUS_OK)
			verbs_qp_fail(qp, qp->type == BRAID_QPT_RC ? BRAID_QPS_ERR : BRAID_QPS_SQE);
		pass_to_cq(wqe);
	}
}

void verbs_retries_end(struct timer *timer)
{
	complete_in_order(container_of(timer, struct qp, verbs.retries_end));
}

static bool is_local_error(enum braid_status status)
{
	return status == BRAID_STATUS_INVALID || status == BRAID_STATUS_LOCAL_ACCESS ||
	       status == BRAID_STATUS_LOCAL_LENGTH;
}

void verbs_wqe_complete(struct wqe *wqe)
{
	struct qp *qp = wqe->op.qp;
	struct verbs_qp *verbs = &qp->verbs;

	wqe->completed = true;
	if (qp->type == BRAID_QPT_UD && !is_local_error(wqe->status))
		wqe->status = BRAID_STATUS_OK;
	if (awaits_response(wqe) && !--verbs->responses_awaited)
		qp_activate(qp);
	if (qp->type == BRAID_QPT_SRD) {
		pass_to_cq(wqe);
	} else {
		verbs->has_failed_wqe |= wqe->status != BRAID_STATUS_OK;
		complete_in_order(qp);
	}
	if (list_empty(&verbs->outstanding))
		verbs_qp_drained(qp);
}

void verbs_wqes_flush(struct qp *qp)
{
	list_for_each(struct wqe, wqe, &qp->verbs.outstanding, sequence_entry) {
		wqe_cancel(wqe);
		wqe->status = BRAID_STATUS_FLUSHED;
		pass_to_cq(wqe);
	}
	qp->verbs.responses_awaited = 0;
	qp->verbs.has_failed_wqe = false;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Incoming operations of a verbs QP: whom the QP hears, how long a sender may wait for it, its
 * receive completions, and the failures that move it to the error state.
 *
 * The transport retries an RNR NAK without limit. The responder knows how long each retry stands
 * for, so it is the one that ends the retries, with a final NAK.
 */
#include "util/address.h"
#include "nic/core/internal.h"
#include "uapi/braid_gid.h"

/*
 * InfiniBand drops a datagram that finds no receive. Here a whole batch may arrive while the
 * process is not running, so the process gets this long to post more.
 */
#define UD_RNR_TIME (100 * MSEC)

/* After this long without a retry, the next RNR NAK belongs to another operation. */
#define RNR_RUN_GAP SEC

#define GRH_VERSION 6
#define GRH_HOP_LIMIT 64
/* A GRH's length also covers the BTH, the DETH and the ICRC of an InfiniBand packet. */
#define UD_HEADERS_LENGTH 24

struct grh {
	__be32 version_tclass_flow;
	__be16 payload_length;
	uint8_t next_header;
	uint8_t hop_limit;
	uint8_t sgid[16];
	uint8_t dgid[16];
};
static_assert(sizeof(struct grh) == BRAID_GRH_SIZE, "InfiniBand's format");

/* Returns TRANSPORT_RNR until such NAKs have gone on for the given time, and then `otherwise`. */
static enum transport_status not_ready(struct qp *qp, uint64_t limit,
				       enum transport_status otherwise)
{
	struct verbs_qp *verbs = &qp->verbs;
	uint64_t now = qp->nic->now;

	if (!verbs->not_ready_at || now - verbs->not_ready_at > RNR_RUN_GAP)
		verbs->not_ready_since = now;
	verbs->not_ready_at = now;
	return now - verbs->not_ready_since < limit ? TRANSPORT_RNR : otherwise;
}

static uint64_t rnr_limit(const struct qp *qp, const struct braid_operation *operation)
{
	uint64_t retries = operation->key >> WIRE_VERBS_RNR_RETRY_SHIFT & BRAID_RNR_RETRY_FOREVER;

	if (qp->type == BRAID_QPT_UD)
		return UD_RNR_TIME;
	if (qp->type == BRAID_QPT_SRD || retries == BRAID_RNR_RETRY_FOREVER)
		return NEVER;
	return retries * qp->verbs.rnr_delay;
}

static struct sge rqe_buffer(const struct qp *qp, const struct rqe *rqe)
{
	return (struct sge){ .list = rqe->posted.sges,
			     .num_sge = rqe->posted.num_sge,
			     .pd = qp->verbs.rq->pd,
			     .access = BRAID_ACCESS_LOCAL_WRITE };
}

static enum braid_status check_rqe(const struct qp *qp, const struct rqe *rqe, uint64_t length)
{
	struct sge buffer = rqe_buffer(qp, rqe);
	uint64_t room = 0;

	for (uint32_t i = 0; i < buffer.num_sge; i++)
		room += le32toh(buffer.list[i].length);
	if (length > room)
		return BRAID_STATUS_LOCAL_LENGTH;
	return sge_is_allowed(&qp->nic->mrs, &buffer, length) ? BRAID_STATUS_OK :
								BRAID_STATUS_LOCAL_ACCESS;
}

/* Writes the RQE's reserved CQE, and frees the RQE. */
static bool complete_rqe(struct qp *qp, struct rqe *rqe, struct braid_cqe *cqe)
{
	cqe->wr_id = rqe->posted.wr_id;
	rq_release(qp, rqe);
	return cq_write(qp->receive_cq, qp, cqe);
}

static bool fail_rqe(struct qp *qp, struct rqe *rqe, enum braid_status status)
{
	if (qp->type != BRAID_QPT_SRD && qp->verbs.state != BRAID_QPS_ERR)
		verbs_qp_fail(qp, BRAID_QPS_ERR);
	return complete_rqe(qp, rqe,
			    &(struct braid_cqe){ .status = status, .flags = BRAID_CQE_RECEIVE });
}

/* The process may go on posting, so one call flushes no more than the queue can hold. */
bool verbs_rqes_flush(struct qp *qp)
{
	for (uint32_t count = 0; count <= qp->receive_depth; count++) {
		struct rqe *rqe = rq_claim(qp);

		if (!rqe)
			return true;
		if (!cq_reserve_for_peer(qp->receive_cq, qp)) {
			rq_return(qp, rqe);
			return qp->halted;
		}
		fail_rqe(qp, rqe, BRAID_STATUS_FLUSHED);
	}
	return false;
}

static bool is_misaligned_atomic(const struct braid_operation *operation)
{
	return operation->type == WIRE_ATOMIC && operation->address % sizeof(__u64);
}

/* InfiniBand NAKs a misaligned atomic as an invalid request, but raises an access error for it. */
enum transport_status verbs_fail_if_bad(struct qp *qp, const struct braid_operation *request,
					enum transport_status status)
{
	if (qp->type != BRAID_QPT_RC || qp->verbs.state == BRAID_QPS_ERR ||
	    (status != TRANSPORT_NO_ACCESS && status != TRANSPORT_INVALID))
		return status;
	verbs_qp_fail(qp, BRAID_QPS_ERR);
	verbs_qp_event(qp, status == TRANSPORT_INVALID && !is_misaligned_atomic(request) ?
				   BRAID_EVENT_QP_REQ_ERR :
				   BRAID_EVENT_QP_ACCESS_ERR);
	return status;
}

static void rx_op_discard(struct qp *qp, struct rx_op *op)
{
	cq_unreserve(qp->receive_cq);
	pool_free(&qp->nic->rx_op_pool, op);
}

static enum transport_status admit_send(struct qp *qp, const struct braid_operation *send,
					struct rqe *rqe, struct rx_op **admitted)
{
	struct rx_op *op = rx_op_alloc(qp, send);
	enum braid_status status;

	if (op && qp->type == BRAID_QPT_UD) {
		op->datagram = pool_alloc(&qp->nic->datagram_pool);
		if (op->datagram) {
			*admitted = op;
			return TRANSPORT_OK;
		}
		rx_op_discard(qp, op);
		op = NULL;
	}
	if (!op) {
		rq_return(qp, rqe);
		return TRANSPORT_RNR;
	}
	status = check_rqe(qp, rqe, send->total);
	if (status != BRAID_STATUS_OK) {
		pool_free(&qp->nic->rx_op_pool, op);
		fail_rqe(qp, rqe, status);
		return status == BRAID_STATUS_LOCAL_LENGTH ? TRANSPORT_TOO_LONG : TRANSPORT_BAD_RQE;
	}
	op->target = rqe_buffer(qp, rqe);
	*admitted = op;
	return TRANSPORT_OK;
}

static enum transport_status admit_with_rqe(struct qp *qp, const struct braid_sender *sender,
					    const struct braid_operation *operation,
					    struct rx_op **admitted)
{
	struct rqe *rqe = rq_claim(qp);
	enum transport_status status = TRANSPORT_RNR;

	if (rqe && operation->type == WIRE_SEND)
		status = admit_send(qp, operation, rqe, admitted);
	else if (rqe && (status = responder_admit(qp, sender, operation, admitted)))
		rq_return(qp, rqe);
	if (status == TRANSPORT_OK)
		(*admitted)->rqe = rqe;
	/* A UD sender completes in order, so a full CQ here would hold up its other peers too. */
	if (!rqe || (status == TRANSPORT_RNR && qp->type == BRAID_QPT_UD))
		return not_ready(qp, rnr_limit(qp, operation), TRANSPORT_RNR_EXCEEDED);
	qp->verbs.not_ready_at = 0;
	return status;
}

static bool is_permitted(const struct qp *qp, const struct braid_operation *operation)
{
	uint32_t access = qp->type == BRAID_QPT_SRD ?
				  BRAID_ACCESS_REMOTE_READ | BRAID_ACCESS_REMOTE_WRITE :
				  qp->verbs.access;

	if (qp->type == BRAID_QPT_UD)
		return operation->type == WIRE_SEND && operation->total <= BRAID_MAX_DATAGRAM;
	switch (operation->type) {
	case WIRE_SEND:
		return operation->total <= BRAID_MAX_VERBS_MESSAGE;
	case WIRE_WRITE:
	case WIRE_WRITE_IMMEDIATE:
		return access & BRAID_ACCESS_REMOTE_WRITE;
	case WIRE_READ:
		return access & BRAID_ACCESS_REMOTE_READ;
	case WIRE_ATOMIC:
		return access & BRAID_ACCESS_REMOTE_ATOMIC && !is_misaligned_atomic(operation);
	default:
		return false;
	}
}

static enum transport_status admit_request(struct qp *qp, const struct braid_sender *sender,
					   const struct braid_operation *request,
					   struct rx_op **admitted)
{
	struct verbs_qp *verbs = &qp->verbs;
	enum transport_status status;

	if (qp->type != BRAID_QPT_RC && request->job_key != verbs->qkey)
		return TRANSPORT_WRONG_JOB;
	if (qp->type == BRAID_QPT_RC) {
		if (((request->key >> WIRE_VERBS_PSN_SHIFT) - verbs->rq_psn) & BRAID_PSN_MASK)
			return TRANSPORT_ABORTED;
		if (!verbs->established && verbs->state == BRAID_QPS_RTR)
			verbs_qp_event(qp, BRAID_EVENT_COMM_EST);
		verbs->established = true;
	}
	if (!is_permitted(qp, request))
		return TRANSPORT_INVALID;
	if (consumes_cqe(request))
		return admit_with_rqe(qp, sender, request, admitted);
	status = responder_admit(qp, sender, request, admitted);
	verbs->rq_psn += status == TRANSPORT_OK && request->type == WIRE_READ;
	return status;
}

static bool is_stranger(const struct qp *qp, const struct braid_sender *sender,
			const struct braid_operation *operation)
{
	struct braid_address source;

	if (operation->source_nonce != qp->nonce)
		return true;
	if (qp->type != BRAID_QPT_RC || qp->verbs.state < BRAID_QPS_RTR)
		return false;
	sender_address(sender, operation->source_qp, operation->source_nonce, &source);
	return !same_address(&source, &qp->verbs.peer);
}

enum transport_status verbs_admit(struct qp *qp, const struct braid_sender *sender,
				  const struct braid_operation *operation, struct rx_op **admitted)
{
	if (is_stranger(qp, sender, operation))
		return TRANSPORT_NO_QP;
	if (operation->type == WIRE_RESPONSE || operation->type == WIRE_KEEPALIVE)
		return responder_admit(qp, sender, operation, admitted);
	if (qp->verbs.state == BRAID_QPS_ERR)
		return TRANSPORT_NO_QP;
	/* InfiniBand's requesters retry until their timeout while the peer is not yet in RTR. */
	if (qp->verbs.state < BRAID_QPS_RTR)
		return not_ready(qp, qp->type == BRAID_QPT_UD ? 0 : sender->timeout,
				 TRANSPORT_NO_QP);
	return verbs_fail_if_bad(qp, operation, admit_request(qp, sender, operation, admitted));
}

enum transport_status verbs_place(struct rx_op *op, uint64_t offset, const void *bytes,
				  size_t length)
{
	struct qp *qp = op->qp;

	if (qp->verbs.state == BRAID_QPS_ERR)
		return TRANSPORT_NO_QP;
	if (op->operation.type == WIRE_RESPONSE)
		return responder_place(op, offset, bytes, length);
	if (op->operation.type != WIRE_SEND)
		return verbs_fail_if_bad(qp, &op->operation,
					 responder_place(op, offset, bytes, length));
	if (op->datagram)
		memcpy(op->datagram + BRAID_GRH_SIZE + offset, bytes, length);
	else
		op->buffer_failed = !sge_write(&qp->nic->mrs, &op->target, offset, bytes, length);
	return op->buffer_failed ? TRANSPORT_BAD_RQE : TRANSPORT_OK;
}

static bool complete_receive(const struct rx_op *op, struct rqe *rqe, uint64_t length)
{
	const struct braid_operation *operation = &op->operation;
	struct braid_cqe cqe = {
		.length = htole64(length),
		.argument = { htole64(operation->argument[0]),
			      htole64(operation->key & WIRE_VERBS_IMMEDIATE ?
					      BRAID_CQE_WITH_IMMEDIATE :
					      0) },
		.flags = operation->type == WIRE_SEND ? BRAID_CQE_RECEIVE : BRAID_CQE_IMMEDIATE,
	};

	sender_address(&op->sender, operation->source_qp, operation->source_nonce, &cqe.peer);
	op->qp->receive_cq->solicited |= !!(operation->key & WIRE_VERBS_SOLICITED);
	nic_count(op->qp->nic, receives) += operation->type == WIRE_SEND;
	return complete_rqe(op->qp, rqe, &cqe);
}

/* Datagrams may finish in any order, but RQEs complete in theirs, so this takes the oldest. */
static bool deliver_datagram(const struct rx_op *op)
{
	struct qp *qp = op->qp;
	struct rqe *rqe = container_of(qp->verbs.claimed.next, struct rqe, entry);
	const struct braid_sockaddr *local = &qp->nic->config.link->local;
	uint64_t length = BRAID_GRH_SIZE + op->operation.total;
	enum braid_status status = check_rqe(qp, rqe, length);
	struct sge buffer = rqe_buffer(qp, rqe);
	struct grh grh = {
		.version_tclass_flow = htobe32((uint32_t)GRH_VERSION << 28),
		.payload_length = htobe16(UD_HEADERS_LENGTH + op->operation.total),
		.next_header = BRAID_GRH_NEXT_HEADER,
		.hop_limit = GRH_HOP_LIMIT,
	};

	braid_make_gid(op->sender.addr.ip.bytes, op->sender.addr.port, grh.sgid);
	braid_make_gid(local->ip.bytes, local->port, grh.dgid);
	memcpy(op->datagram, &grh, sizeof(grh));
	if (status == BRAID_STATUS_OK &&
	    !sge_write(&qp->nic->mrs, &buffer, 0, op->datagram, length))
		status = BRAID_STATUS_LOCAL_ACCESS;
	return status ? fail_rqe(qp, rqe, status) : complete_receive(op, rqe, length);
}

bool verbs_finish(struct rx_op *op, bool complete)
{
	struct qp *qp = op->qp;

	complete &= qp->verbs.state != BRAID_QPS_ERR;
	qp->verbs.rq_psn += complete;
	if (!consumes_cqe(&op->operation))
		return complete;
	if (op->buffer_failed)
		return fail_rqe(qp, op->rqe, BRAID_STATUS_LOCAL_ACCESS);
	if (complete)
		return op->datagram ? deliver_datagram(op) :
				      complete_receive(op, op->rqe, op->operation.total);
	cq_unreserve(qp->receive_cq);
	rq_return(qp,
		  op->datagram ? container_of(qp->verbs.claimed.prev, struct rqe, entry) : op->rqe);
	return false;
}

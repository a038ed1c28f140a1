// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The responder: checks each incoming operation, reserves its RQE and CQE, places its payload and
 * writes its receive completion. response.c answers reads and atomics.
 */
#include "nic/core/internal.h"
#include "uapi/braid_atomic.h"

static_assert(2 * BRAID_MAX_ATOMIC <= BRAID_MAX_UNDIVIDED, "an atomic is placed in one call");

/* Returns an rx_op that holds the next RQE, or NULL if none is posted or memory is short. */
static struct rx_op *take_rqe(struct qp *qp)
{
	struct rx_op *op = list_first(&qp->spare_rqes, struct rx_op, qp_entry);

	if (op) {
		list_remove(&op->qp_entry);
		return op;
	}
	op = pool_alloc(&qp->nic->rx_op_pool);
	if (!op)
		return NULL;
	op->buffer_failed = false;
	op->datagram = NULL;
	if (qp_take_rqe(qp, &op->buffer))
		return op;
	pool_free(&qp->nic->rx_op_pool, op);
	return NULL;
}

static enum transport_status admit_send(struct qp *qp, const struct braid_operation *send,
					struct rx_op **admitted)
{
	struct rx_op *op = take_rqe(qp);

	if (!op)
		return TRANSPORT_RNR;
	if (send->total > le64toh(op->buffer.length) || send->total > BRAID_MAX_SEND) {
		list_prepend(&qp->spare_rqes, &op->qp_entry);
		return TRANSPORT_TOO_LONG;
	}
	if (!cq_reserve_for_peer(qp->receive_cq, qp)) {
		list_prepend(&qp->spare_rqes, &op->qp_entry);
		return TRANSPORT_RNR;
	}
	op->target = qp_sge(qp, le64toh(op->buffer.key), le64toh(op->buffer.address),
			    BRAID_ACCESS_LOCAL_WRITE);
	*admitted = op;
	return TRANSPORT_OK;
}

struct rx_op *rx_op_alloc(struct qp *qp, const struct braid_operation *operation)
{
	struct rx_op *op = pool_alloc(&qp->nic->rx_op_pool);

	if (!op)
		return NULL;
	op->buffer_failed = false;
	op->datagram = NULL;
	if (!consumes_cqe(operation) || cq_reserve_for_peer(qp->receive_cq, qp))
		return op;
	pool_free(&qp->nic->rx_op_pool, op);
	return NULL;
}

static enum transport_status admit_if_room(struct qp *qp, const struct braid_operation *operation,
					   struct rx_op **admitted)
{
	*admitted = rx_op_alloc(qp, operation);
	return *admitted ? TRANSPORT_OK : TRANSPORT_RNR;
}

static enum transport_status admit_write(struct qp *qp, const struct braid_operation *write,
					 struct rx_op **admitted)
{
	struct sge target = qp_sge(qp, write->key, write->address, BRAID_ACCESS_REMOTE_WRITE);

	if (!sge_is_allowed(&qp->nic->mrs, &target, write->total))
		return TRANSPORT_NO_ACCESS;
	*admitted = rx_op_alloc(qp, write);
	if (!*admitted)
		return TRANSPORT_RNR;
	(*admitted)->target = target;
	return TRANSPORT_OK;
}

static enum transport_status admit_response(struct qp *qp, const struct braid_sender *sender,
					    const struct braid_operation *response,
					    struct rx_op **admitted)
{
	enum transport_status status = wqe_admit_response(qp, sender, response);

	return status == TRANSPORT_OK ? admit_if_room(qp, response, admitted) : status;
}

/* A QP that is shut down lets outstanding reads and atomics finish, in both directions. */
static bool is_closed_to(const struct qp *qp, const struct braid_operation *operation)
{
	return qp->shut_down && operation->type != WIRE_RESPONSE &&
	       !(operation->type == WIRE_KEEPALIVE && operation->argument[0]);
}

static bool targets_suspended_mr(const struct qp *qp, const struct braid_operation *operation)
{
	return (operation->type == WIRE_WRITE || operation->type == WIRE_WRITE_IMMEDIATE ||
		operation->type == WIRE_READ || operation->type == WIRE_ATOMIC) &&
	       mr_table_is_suspended(&qp->nic->mrs, qp_sge(qp, operation->key, 0, 0).key);
}

enum transport_status responder_admit(struct qp *qp, const struct braid_sender *sender,
				      const struct braid_operation *operation,
				      struct rx_op **admitted)
{
	if (targets_suspended_mr(qp, operation))
		return TRANSPORT_RNR;
	switch (operation->type) {
	case WIRE_WRITE:
	case WIRE_WRITE_IMMEDIATE:
		return admit_write(qp, operation, admitted);
	case WIRE_RESPONSE:
		return admit_response(qp, sender, operation, admitted);
	case WIRE_READ:
		return operation->total ? TRANSPORT_INVALID :
					  respond_to_read(qp, sender, operation);
	case WIRE_ATOMIC:
		/* An atomic is a single frame, and is checked and executed when that is placed. */
		return operation->total ? admit_if_room(qp, operation, admitted) :
					  TRANSPORT_INVALID;
	case WIRE_KEEPALIVE:
		if (operation->total)
			return TRANSPORT_INVALID;
		return !operation->argument[0] || response_is_outstanding(qp, sender, operation) ?
			       TRANSPORT_OK :
			       TRANSPORT_ABORTED;
	default:
		return TRANSPORT_INVALID;
	}
}

/* A keep-alive to an unresolved address is that of a READ that waits for its response. */
static struct qp *find_target(struct braid_nic *nic, const struct braid_operation *operation)
{
	struct qp *qp;

	if (unlikely(operation->target_qp >= BRAID_MAX_QPS)) {
		bool resolves = operation->type == WIRE_KEEPALIVE ||
				(operation->type == WIRE_READ && !operation->argument[1]);

		return operation->target_qp == BRAID_ANY_QP && resolves ?
			       qp_resolve(nic, operation->target_nonce) :
			       NULL;
	}
	qp = nic->qps[operation->target_qp];
	return qp && qp->nonce == operation->target_nonce ? qp : NULL;
}

enum transport_status rx_op_admit(void *user, const struct braid_sender *sender,
				  const struct braid_operation *operation, void **handle)
{
	struct qp *qp = find_target(user, operation);
	struct rx_op *op = NULL;
	enum transport_status status;

	if (!qp || qp->halted)
		return TRANSPORT_NO_QP;
	if (is_verbs(qp))
		status = verbs_admit(qp, sender, operation, &op);
	else if (qp->job_key != operation->job_key)
		status = TRANSPORT_WRONG_JOB;
	else if (is_closed_to(qp, operation))
		status = TRANSPORT_CLOSED;
	else if (operation->type == WIRE_SEND)
		status = admit_send(qp, operation, &op);
	else
		status = responder_admit(qp, sender, operation, &op);
	if (op) {
		op->qp = qp;
		op->sender = *sender;
		op->operation = *operation;
		list_append(&qp->rx_ops, &op->qp_entry);
	}
	*handle = op;
	return status;
}

enum transport_status responder_place(struct rx_op *op, uint64_t offset, const void *bytes,
				      size_t length)
{
	if (op->operation.type == WIRE_RESPONSE)
		return wqe_place_response(op->qp, op->operation.argument[0], offset, bytes, length);
	if (op->operation.type == WIRE_ATOMIC)
		return length == op->operation.total ?
			       respond_to_atomic(op->qp, &op->sender, &op->operation, bytes) :
			       TRANSPORT_INVALID;
	if (sge_place(&op->qp->nic->mrs, &op->target, op->operation.total, offset, bytes, length))
		return TRANSPORT_OK;
	return TRANSPORT_NO_ACCESS;
}

enum transport_status rx_op_place(void *user, void *handle, uint64_t offset, const void *bytes,
				  size_t length)
{
	const struct mr_table *mrs = &((struct braid_nic *)user)->mrs;
	struct rx_op *op = handle;

	if (!op->qp)
		return TRANSPORT_NO_QP;
	if (is_closed_to(op->qp, &op->operation))
		return TRANSPORT_CLOSED;
	if (is_verbs(op->qp))
		return verbs_place(op, offset, bytes, length);
	if (op->operation.type != WIRE_SEND)
		return responder_place(op, offset, bytes, length);
	/* A bad RQE is the receiver's fault, so RNR lets the sender try the next RQE. */
	op->buffer_failed = !sge_write(mrs, &op->target, offset, bytes, length);
	return op->buffer_failed ? TRANSPORT_RNR : TRANSPORT_OK;
}

/* The target of a write or an atomic may be read at any time, so it takes only verified bytes. */
void *rx_op_map_target(void *user, void *handle, uint64_t offset, size_t *length)
{
	const struct braid_nic *nic = user;
	const struct rx_op *op = handle;
	const struct sge *target = NULL;

	if (!op->qp || is_closed_to(op->qp, &op->operation) || op->datagram)
		return NULL;
	if (op->operation.type == WIRE_SEND)
		target = &op->target;
	else if (op->operation.type == WIRE_RESPONSE)
		target = wqe_response_buffer(op->qp, op->operation.argument[0]);
	return target ? sge_map_start(&nic->mrs, target, offset, length, true) : NULL;
}

static bool write_receive_cqe(const struct rx_op *op)
{
	struct braid_cqe cqe = { .length = htole64(op->operation.total) };

	sender_address(&op->sender, op->operation.source_qp, op->operation.source_nonce, &cqe.peer);
	if (op->operation.type == WIRE_WRITE_IMMEDIATE) {
		cqe.flags = BRAID_CQE_IMMEDIATE;
		cqe.wr_id = htole32(sge_mr_index(&op->qp->nic->mrs, &op->target));
		cqe.argument[0] = htole64(op->operation.argument[0]);
		cqe.argument[1] = htole64(op->operation.argument[1]);
	} else {
		cqe.flags = BRAID_CQE_RECEIVE;
		cqe.wr_id = op->buffer.wr_id;
		if (op->buffer_failed) {
			cqe.length = 0;
			cqe.status = BRAID_STATUS_LOCAL_ACCESS;
		} else {
			nic_count(op->qp->nic, receives)++;
		}
	}
	return cq_write(op->qp->receive_cq, op->qp, &cqe);
}

static void rx_op_free(struct braid_nic *nic, struct rx_op *op)
{
	if (unlikely(op->datagram))
		pool_free(&nic->datagram_pool, op->datagram);
	pool_free(&nic->rx_op_pool, op);
}

bool rx_op_finish(void *user, void *handle, bool complete)
{
	struct rx_op *op = handle;
	struct qp *qp = op ? op->qp : NULL;
	bool reported = true;

	if (!qp) {
		if (op)
			rx_op_free(user, op);
		return true;
	}
	list_remove(&op->qp_entry);
	if (op->operation.type == WIRE_RESPONSE) {
		if (complete)
			wqe_response_done(qp, op->operation.argument[0], op->operation.argument[1]);
	} else if (is_verbs(qp)) {
		reported = verbs_finish(op, complete);
	} else if (consumes_cqe(&op->operation) && (complete || op->buffer_failed)) {
		reported = write_receive_cqe(op);
	} else if (consumes_cqe(&op->operation)) {
		cq_unreserve(qp->receive_cq);
		/* An aborted send has no CQE, and leaves its RQE for the next send. */
		if (op->operation.type == WIRE_SEND) {
			list_prepend(&qp->spare_rqes, &op->qp_entry);
			return true;
		}
	}
	rx_op_free(user, op);
	return reported;
}

/*
 * The transport still holds the handles of unfinished operations, so those are only detached here.
 * rx_op_finish() frees them later.
 */
void rx_ops_drop(struct qp *qp)
{
	list_for_each(struct rx_op, op, &qp->rx_ops, qp_entry) {
		if (consumes_cqe(&op->operation))
			cq_unreserve(qp->receive_cq);
		list_remove(&op->qp_entry);
		op->qp = NULL;
	}
	list_for_each(struct rx_op, spare, &qp->spare_rqes, qp_entry)
		pool_free(&qp->nic->rx_op_pool, spare);
}

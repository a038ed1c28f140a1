// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The requester: turns each SQE into a WQE and a transport message, and writes the CQE when the
 * operation completes. A send or write completes when it is acknowledged. A read or fetching atomic
 * completes when its response has arrived.
 */
#include "nic/core/atomic.h"
#include "nic/core/dma.h"
#include "nic/core/internal.h"

/* Limits for the whole NIC. Keep-alives have their own, so that they never block operations. */
#define MAX_WQES 262144
#define MAX_KEEPALIVES 262144

static const uint8_t wire_types[] = {
	[BRAID_OP_SEND] = WIRE_SEND,
	[BRAID_OP_WRITE] = WIRE_WRITE,
	[BRAID_OP_WRITE_IMMEDIATE] = WIRE_WRITE_IMMEDIATE,
	[BRAID_OP_READ] = WIRE_READ,
	[BRAID_OP_KEEPALIVE] = WIRE_KEEPALIVE,
	[BRAID_OP_ATOMIC] = WIRE_ATOMIC,
};

static enum braid_status cqe_status(enum transport_status status)
{
	switch (status) {
	case TRANSPORT_OK:
		return BRAID_STATUS_OK;
	case TRANSPORT_NO_QP:
	case TRANSPORT_PORT_UNREACHABLE:
		return BRAID_STATUS_REMOTE_GONE;
	case TRANSPORT_CLOSED:
		return BRAID_STATUS_REMOTE_CLOSED;
	case TRANSPORT_WRONG_JOB:
		return BRAID_STATUS_REMOTE_JOB;
	case TRANSPORT_NO_ACCESS:
		return BRAID_STATUS_REMOTE_ACCESS;
	case TRANSPORT_TOO_LONG:
		return BRAID_STATUS_REMOTE_TOO_LONG;
	case TRANSPORT_ABORTED:
		return BRAID_STATUS_REMOTE_ABORTED;
	case TRANSPORT_UNREADABLE:
		return BRAID_STATUS_LOCAL_ACCESS;
	case TRANSPORT_NEVER_ANSWERED:
		return BRAID_STATUS_NEVER_ANSWERED;
	case TRANSPORT_STOPPED_ANSWERING:
		return BRAID_STATUS_STOPPED_ANSWERING;
	case TRANSPORT_LARGE_LOST:
		return BRAID_STATUS_LARGE_LOST;
	case TRANSPORT_UNSUPPORTED:
		return BRAID_STATUS_UNSUPPORTED;
	case TRANSPORT_KEY_REQUIRED:
		return BRAID_STATUS_KEY_REQUIRED;
	case TRANSPORT_NO_KEY:
		return BRAID_STATUS_REMOTE_NO_KEY;
	case TRANSPORT_WRONG_KEY:
		return BRAID_STATUS_WRONG_KEY;
	case TRANSPORT_RNR_EXCEEDED:
		return BRAID_STATUS_RNR_EXCEEDED;
	case TRANSPORT_BAD_RQE:
		return BRAID_STATUS_REMOTE_OPERATION;
	default:
		return BRAID_STATUS_REMOTE_INVALID;
	}
}

void wqe_cancel(struct wqe *wqe)
{
	struct braid_nic *nic = wqe->op.qp->nic;

	braid_transport_cancel(&wqe->op.message);
	if (wqe->sequence && wqe->op.qp->type == BRAID_QPT_UD)
		wqe_sequence_leave(wqe);
	timer_cancel(&nic->timers, &wqe->keepalive);
	if (wqe->request_id) {
		hash_remove(&nic->awaiting_response, &wqe->node);
		wqe->request_id = 0;
	}
}

static void wqe_charge(const struct wqe *wqe, int change)
{
	struct qp *qp = wqe->op.qp;

	if (wqe->counts_as_keepalive) {
		qp->keepalive_count += change;
		qp->tenant->keepalive_count += change;
		qp->nic->keepalive_count += change;
	} else {
		qp->wqe_count += change;
		qp->tenant->wqe_count += change;
		qp->nic->wqe_count += change;
	}
}

static void wqe_free(struct wqe *wqe)
{
	wqe_charge(wqe, -1);
	list_remove(&wqe->op.qp_entry);
	list_remove(&wqe->cq_entry);
	/* There may be a keep-alive for every peer, and idle peers must not leave spares behind. */
	if (unlikely(wqe->counts_as_keepalive))
		pool_discard(&wqe->op.qp->nic->wqe_pool, wqe);
	else
		pool_free(&wqe->op.qp->nic->wqe_pool, wqe);
}

void wqe_retire(struct wqe *wqe)
{
	if (!wqe_has_room(wqe->op.qp))
		qp_activate(wqe->op.qp);
	wqe_free(wqe);
}

void wqes_drop(struct qp *qp)
{
	list_for_each(struct wqe, wqe, &qp->wqes, op.qp_entry) {
		wqe_cancel(wqe);
		if (wqe->sequence)
			wqe_sequence_drop(wqe);
		wqe_free(wqe);
	}
}

void wqes_write_cqes(struct cq *cq)
{
	list_for_each(struct wqe, wqe, &cq->waiting, cq_entry) {
		struct qp *qp = wqe->op.qp;

		if (!cq_reserve(cq, qp))
			return;
		cq_write(cq, qp,
			 &(struct braid_cqe){ .peer = wqe->sqe.destination,
					      .length = wqe->status ? 0 : wqe->sqe.length,
					      .wr_id = wqe->sqe.wr_id,
					      .status = wqe->status,
					      .flags = BRAID_CQE_SEND_QUEUE });
		wqe_retire(wqe);
	}
}

static_assert(BRAID_SILENCE_WARNING == BRAID_SILENCE_WARNING_MS * MSEC,
	      "the ABI documents this time");

bool wqe_warn(struct tx_op *op, enum transport_status status)
{
	const struct wqe *wqe = container_of(op, struct wqe, op);

	if (!cq_reserve_for_peer(op->qp->send_cq, op->qp))
		return false;
	cq_write(op->qp->send_cq, op->qp,
		 &(struct braid_cqe){ .peer = wqe->sqe.destination,
				      .status = cqe_status(status),
				      .flags = BRAID_CQE_SILENCE });
	return true;
}

static void wqe_update_counters(const struct wqe *wqe, enum braid_status status)
{
	struct qp *qp = wqe->op.qp;
	uint8_t opcode = wqe->sqe.opcode;

	/*
	 * A keep-alive can fail in a healthy job, when its peer has finished, so it is not counted.
	 */
	if (opcode == BRAID_OP_KEEPALIVE || wqe->sqe.flags & BRAID_SQE_UNCOUNTED)
		return;
	if (status != BRAID_STATUS_OK)
		nic_count(qp->nic, operations_failed)++;
	else if (opcode == BRAID_OP_SEND)
		nic_count(qp->nic, sends)++;
	else if (opcode == BRAID_OP_READ)
		nic_count(qp->nic, reads)++;
	else if (opcode == BRAID_OP_ATOMIC)
		nic_count(qp->nic, atomics)++;
	else if (opcode == BRAID_OP_WRITE || opcode == BRAID_OP_WRITE_IMMEDIATE)
		nic_count(qp->nic, writes)++;
}

void wqe_complete(struct wqe *wqe, enum braid_status status)
{
	wqe_update_counters(wqe, status);
	wqe_cancel(wqe);
	wqe->status = status;
	if (is_verbs(wqe->op.qp))
		verbs_wqe_complete(wqe);
	else if (wqe->sequence)
		wqe_sequence_complete(wqe);
	else
		cq_complete_wqe(wqe->op.qp->send_cq, &wqe->cq_entry);
}

void wqe_submit(struct wqe *wqe)
{
	if (!tx_op_submit(&wqe->op))
		wqe_complete(wqe, BRAID_STATUS_NO_RESOURCES);
}

/*
 * This is the only keep-alive timer in Braid. It serves BRAID_OP_KEEPALIVE, and WQEs that wait for
 * a response. A response may be slow for good reasons, so it has no deadline. Instead, the
 * keep-alive fails if the peer is dead or is no longer sending the response.
 */
static void keepalive_start(struct wqe *wqe)
{
	const struct qp *qp = wqe->op.qp;

	timer_set(&qp->nic->timers, &wqe->keepalive,
		  qp->nic->now + min_u64(qp->timeout / 4, BRAID_KEEPALIVE_INTERVAL_MS * MSEC));
}

/* Reuses the WQE's message, whose first argument still holds the request ID, if any. */
static void keepalive_fire(struct timer *timer)
{
	struct wqe *wqe = container_of(timer, struct wqe, keepalive);

	wqe->op.message.operation.type = WIRE_KEEPALIVE;
	wqe->op.message.operation.total = 0;
	wqe->op.message.sequence = NULL;
	wqe_submit(wqe);
}

static void wqe_message_done(struct tx_op *op, enum transport_status status)
{
	struct wqe *wqe = container_of(op, struct wqe, op);

	if (status != TRANSPORT_OK || !wqe->request_id)
		wqe_complete(wqe, cqe_status(status));
	else
		keepalive_start(wqe);
}

static enum braid_status expect_response(struct wqe *wqe, uint64_t length)
{
	struct braid_nic *nic = wqe->op.qp->nic;

	wqe->op.source.access = BRAID_ACCESS_LOCAL_WRITE;
	if (!sge_is_allowed(&nic->mrs, &wqe->op.source, length))
		return BRAID_STATUS_LOCAL_ACCESS;
	wqe->response_length = length;
	wqe->request_id = ++nic->last_request_id;
	wqe->op.message.operation.argument[0] = wqe->request_id;
	hash_insert(&nic->awaiting_response, &wqe->node, wqe->request_id);
	return BRAID_STATUS_OK;
}

static enum braid_status prepare_read(struct wqe *wqe)
{
	struct braid_operation *operation = &wqe->op.message.operation;

	operation->argument[1] = operation->total;
	operation->total = 0;
	return expect_response(wqe, operation->argument[1]);
}

static enum braid_status prepare_atomic(struct wqe *wqe)
{
	struct braid_operation *operation = &wqe->op.message.operation;
	struct atomic atomic;

	operation->argument[1] = le64toh(wqe->sqe.argument[0]);
	if (!atomic_decode(operation->argument[1], operation->total, &atomic))
		return BRAID_STATUS_INVALID;
	return atomic.fetches ? expect_response(wqe, atomic.length) : BRAID_STATUS_OK;
}

static void wqe_build_message(struct wqe *wqe)
{
	const struct braid_sqe *sqe = &wqe->sqe;
	struct braid_message *message = &wqe->op.message;
	struct braid_operation *operation = &message->operation;
	const struct qp *qp = wqe->op.qp;

	*operation = (struct braid_operation){
		.type = wire_types[sqe->opcode],
		.source_qp = qp->number,
		.target_qp = le16toh(sqe->destination.qp),
		.source_nonce = qp->nonce,
		.target_nonce = le64toh(sqe->destination.nonce),
		.job_key = qp->job_key,
		.total = le64toh(sqe->length),
	};
	if (sqe->opcode != BRAID_OP_SEND && sqe->opcode != BRAID_OP_KEEPALIVE) {
		operation->address = le64toh(sqe->remote_address);
		operation->key = le64toh(sqe->remote_key);
	}
	if (sqe->opcode == BRAID_OP_WRITE_IMMEDIATE) {
		operation->argument[0] = le64toh(sqe->argument[0]);
		operation->argument[1] = le64toh(sqe->argument[1]);
	}
	memcpy(&message->to.ip, sqe->destination.ip, sizeof(message->to.ip));
	message->to.port = le16toh(sqe->destination.port);
	message->max_packet = le16toh(sqe->destination.max_packet);
	message->delay_ack = sqe->flags & BRAID_SQE_DELAY_ACK;
	message->tenant = (uint8_t)qp->doorbell_page;
	message->timeout = qp->timeout;
	message->sequence = NULL;

	wqe->op.source = qp_sge(qp, le64toh(sqe->local_key), le64toh(sqe->local_address), 0);
	wqe->op.source.list = (const struct braid_sge *)sqe->data;
	wqe->op.source.num_sge = sqe->num_sge;
	wqe->op.inline_data = sqe->flags & BRAID_SQE_INLINE ? sqe->data : NULL;
}

/* verbs_requester.c has already checked what differs on a verbs QP. */
static bool is_well_formed(const struct wqe *wqe)
{
	const struct braid_sqe *sqe = &wqe->sqe;
	uint64_t length = le64toh(sqe->length);

	if (!sqe->opcode || sqe->opcode > BRAID_OP_LOCAL_INV || sqe->flags2 & ~BRAID_SQE2_UNORDERED)
		return false;
	if (sqe->flags & BRAID_SQE_INLINE &&
	    (length > BRAID_MAX_INLINE || sqe->opcode == BRAID_OP_READ))
		return false;
	if (is_verbs(wqe->op.qp))
		return !sqe->flags2;
	if (!address_is_resolved(&sqe->destination) && (sqe->opcode != BRAID_OP_READ || length))
		return false;
	if (sqe->num_sge || sqe->flags & ~(BRAID_SQE_PHASE | BRAID_SQE_INLINE |
					   BRAID_SQE_DELAY_ACK | BRAID_SQE_UNCOUNTED))
		return false;
	if (sqe->opcode == BRAID_OP_KEEPALIVE)
		return !length;
	return sqe->opcode != BRAID_OP_SEND || length <= BRAID_MAX_SEND;
}

enum braid_status wqe_prepare(struct wqe *wqe)
{
	const struct braid_message *message = &wqe->op.message;
	struct braid_nic *nic = wqe->op.qp->nic;
	struct braid_link *link = nic->config.link;

	if (!is_well_formed(wqe))
		return BRAID_STATUS_INVALID;
	if (wqe->sqe.destination.version != BRAID_WIRE_VERSION)
		return BRAID_STATUS_WRONG_VERSION;
	if (wqe->sqe.destination.features & BRAID_ADDRESS_REQUIRED_MASK)
		return BRAID_STATUS_UNSUPPORTED;

	wqe_build_message(wqe);
	if (!message->to.port || message->max_packet < BRAID_MIN_PACKET)
		return BRAID_STATUS_INVALID;
	if (!braid_sockaddr_equal(&message->to, &link->local) && !link->reaches(link, &message->to))
		return BRAID_STATUS_UNREACHABLE;
	if (!wqe->op.inline_data &&
	    !sge_is_allowed(&nic->mrs, &wqe->op.source, message->operation.total))
		return BRAID_STATUS_LOCAL_ACCESS;
	if (wqe->sqe.opcode == BRAID_OP_READ)
		return prepare_read(wqe);
	return wqe->sqe.opcode == BRAID_OP_ATOMIC ? prepare_atomic(wqe) : BRAID_STATUS_OK;
}

bool wqe_has_room(const struct qp *qp)
{
	return qp->wqe_count < BRAID_MAX_OPERATIONS &&
	       quota_allows(qp->tenant->wqe_count, qp->nic->wqe_count, MAX_WQES);
}

static void start_remote(struct wqe *wqe)
{
	enum braid_status status = wqe_prepare(wqe);

	if (wqe->op.qp->flags & BRAID_QP_ORDERED && wqe->sqe.opcode != BRAID_OP_KEEPALIVE &&
	    !(wqe->sqe.flags2 & BRAID_SQE2_UNORDERED))
		wqe_sequence_post(wqe, status);
	else if (status != BRAID_STATUS_OK)
		wqe_complete(wqe, status);
	else if (wqe->sqe.opcode == BRAID_OP_KEEPALIVE)
		keepalive_start(wqe);
	else
		wqe_submit(wqe);
}

void wqe_finish_shutdown(struct qp *qp)
{
	struct wqe *wqe = qp->shutdown_wqe;

	if (!wqe || !list_empty(&qp->responses))
		return;
	qp->shutdown_wqe = NULL;
	wqe_complete(wqe, BRAID_STATUS_OK);
}

/* Executes the opcodes that send nothing: MW bind, MW invalidate and QP shutdown. */
static void start_local(struct wqe *wqe)
{
	struct qp *qp = wqe->op.qp;

	if (wqe->sqe.opcode == BRAID_OP_BIND_MW) {
		wqe_complete(wqe, mw_bind(qp, &wqe->sqe));
	} else if (wqe->sqe.opcode == BRAID_OP_LOCAL_INV) {
		wqe_complete(wqe, mw_invalidate(qp, le64toh(wqe->sqe.remote_key)));
	} else if (qp->shut_down) {
		wqe_complete(wqe, BRAID_STATUS_INVALID);
	} else {
		qp->shut_down = true;
		qp->shutdown_wqe = wqe;
		wqe_finish_shutdown(qp);
	}
}

static bool keepalive_has_room(const struct qp *qp)
{
	return qp->keepalive_count < BRAID_MAX_KEEPALIVES &&
	       quota_allows(qp->tenant->keepalive_count, qp->nic->keepalive_count, MAX_KEEPALIVES);
}

bool wqe_start(struct qp *qp, const struct braid_sqe *posted)
{
	struct wqe *wqe = pool_alloc(&qp->nic->wqe_pool);

	if (!wqe)
		return false;
	dma_snapshot(&wqe->sqe, posted, sizeof(*posted));
	wqe->op.message.flow = NULL;
	wqe->op.qp = qp;
	wqe->op.mw_key = 0;
	wqe->op.done = wqe_message_done;
	wqe->request_id = 0;
	wqe->sequence = NULL;
	timer_init(&wqe->keepalive, keepalive_fire);
	list_init(&wqe->cq_entry);
	list_append(&qp->wqes, &wqe->op.qp_entry);
	wqe->counts_as_keepalive = wqe->sqe.opcode == BRAID_OP_KEEPALIVE && keepalive_has_room(qp);
	wqe_charge(wqe, 1);

	if (is_verbs(qp))
		verbs_wqe_start(wqe);
	else if (wqe->sqe.opcode < ARRAY_SIZE(wire_types))
		start_remote(wqe);
	else if (is_well_formed(wqe))
		start_local(wqe);
	else
		wqe_complete(wqe, BRAID_STATUS_INVALID);
	return true;
}

static struct wqe *find_by_request_id(struct qp *qp, uint64_t request_id)
{
	hash_for_each_match(node, &qp->nic->awaiting_response, request_id) {
		struct wqe *wqe = container_of(node, struct wqe, node);

		if (wqe->op.qp == qp)
			return wqe;
	}
	return NULL;
}

/* QPs may choose their nonces, so a nonce alone does not identify the responder. */
static bool is_from_target(const struct wqe *wqe, const struct braid_sender *sender,
			   const struct braid_operation *response)
{
	const struct braid_operation *request = &wqe->op.message.operation;

	if (!braid_sockaddr_equal(&wqe->op.message.to, &sender->addr))
		return false;
	if (unlikely(request->target_qp == BRAID_ANY_QP))
		return response->source_qp != BRAID_ANY_QP &&
		       request->target_nonce == unresolved_nonce(response->source_nonce);
	return request->target_nonce == response->source_nonce &&
	       request->target_qp == response->source_qp;
}

enum transport_status wqe_admit_response(struct qp *qp, const struct braid_sender *sender,
					 const struct braid_operation *response)
{
	struct wqe *wqe = find_by_request_id(qp, response->argument[0]);
	bool failed = response->argument[1] != TRANSPORT_OK;

	if (!wqe || !is_from_target(wqe, sender, response))
		return TRANSPORT_ABORTED;
	if (response->argument[1] > UINT8_MAX ||
	    response->total != (failed ? 0 : wqe->response_length))
		return TRANSPORT_INVALID;
	if (unlikely(!address_is_resolved(&wqe->sqe.destination)))
		sender_address(sender, response->source_qp, response->source_nonce,
			       &wqe->sqe.destination);
	return TRANSPORT_OK;
}

enum transport_status wqe_place_response(struct qp *qp, uint64_t request_id, uint64_t offset,
					 const void *bytes, size_t length)
{
	struct wqe *wqe = find_by_request_id(qp, request_id);

	if (!wqe)
		return TRANSPORT_ABORTED;
	if (sge_write(&qp->nic->mrs, &wqe->op.source, offset, bytes, length))
		return TRANSPORT_OK;
	wqe_complete(wqe, BRAID_STATUS_LOCAL_ACCESS);
	return TRANSPORT_ABORTED;
}

const struct sge *wqe_response_buffer(struct qp *qp, uint64_t request_id)
{
	const struct wqe *wqe = find_by_request_id(qp, request_id);

	return wqe ? &wqe->op.source : NULL;
}

void wqe_response_done(struct qp *qp, uint64_t request_id, enum transport_status status)
{
	struct wqe *wqe = find_by_request_id(qp, request_id);

	if (wqe)
		wqe_complete(wqe, cqe_status(status));
}

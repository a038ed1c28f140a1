// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Operations that this NIC's users ask for, from descriptor to completion. */
#include <stdlib.h>

#include "nic/atomic.h"
#include "nic/dma.h"
#include "nic/internal.h"

/* How often, at least, we ask whether a response is still coming. */
#define LONGEST_QUERY_INTERVAL SEC

/* Unfinished operations, over all queue pairs. */
#define MOST_REQUESTS 262144

struct request {
	struct outgoing out; /* out.source is also where a response goes */
	struct braid_sqe sqe;
	enum braid_status status;
	struct list in_cq;

	/* Only if it expects a response. Never reused, so a late response finds nothing. */
	uint64_t number;
	uint64_t response_length;
	struct hash_link by_number;
	struct timer query;
};

static const uint8_t wire_types[] = {
	[BRAID_OP_SEND] = WIRE_SEND,
	[BRAID_OP_WRITE] = WIRE_WRITE,
	[BRAID_OP_WRITE_IMMEDIATE] = WIRE_WRITE_IMMEDIATE,
	[BRAID_OP_READ] = WIRE_READ,
	[BRAID_OP_PROBE] = WIRE_PROBE,
	[BRAID_OP_ATOMIC] = WIRE_ATOMIC,
};

static enum braid_status status_of(unsigned int outcome)
{
	switch (outcome) {
	case WIRE_ACCEPTED:
		return BRAID_STATUS_OK;
	case WIRE_GONE:
		return BRAID_STATUS_REMOTE_GONE;
	case WIRE_WRONG_JOB:
		return BRAID_STATUS_REMOTE_JOB;
	case WIRE_NO_ACCESS:
		return BRAID_STATUS_REMOTE_ACCESS;
	case WIRE_TOO_LONG:
		return BRAID_STATUS_REMOTE_TOO_LONG;
	case WIRE_ABORTED:
		return BRAID_STATUS_REMOTE_ABORTED;
	case BRAID_UNREADABLE:
		return BRAID_STATUS_LOCAL_ACCESS;
	case BRAID_NEVER_ANSWERED:
		return BRAID_STATUS_NEVER_ANSWERED;
	case BRAID_STOPPED_ANSWERING:
		return BRAID_STATUS_STOPPED_ANSWERING;
	case BRAID_LARGE_LOST:
	case WIRE_LARGE_LOST:
		return BRAID_STATUS_LARGE_LOST;
	default:
		return BRAID_STATUS_REMOTE_INVALID;
	}
}

/* After this, neither the transport nor a response can reach it. */
static void request_withdraw(struct request *request)
{
	struct braid_nic *nic = request->out.qp->nic;

	braid_transport_cancel(&request->out.message);
	if (request->number) {
		hash_remove(&nic->awaited, &request->by_number);
		timer_cancel(&nic->timers, &request->query);
		request->number = 0;
	}
}

static void request_free(struct request *request)
{
	struct qp *qp = request->out.qp;

	qp->request_count--;
	qp->context->request_count--;
	qp->nic->request_count--;
	list_remove(&request->out.in_qp);
	list_remove(&request->in_cq);
	free(request);
}

void requests_drop(struct qp *qp)
{
	list_for_each(struct request, request, &qp->requests, out.in_qp) {
		request_withdraw(request);
		request_free(request);
	}
}

void requests_report(struct cq *cq)
{
	list_for_each(struct request, request, &cq->waiting, in_cq) {
		struct qp *qp = request->out.qp;

		if (!cq_reserve(qp))
			return;
		cq_write(qp,
			 &(struct braid_cqe){ .peer = request->sqe.destination,
					      .length = request->status ? 0 : request->sqe.length,
					      .request = request->sqe.request,
					      .status = request->status,
					      .flags = BRAID_CQE_REQUEST });
		if (!request_has_room(qp))
			qp_activate(qp);
		request_free(request);
	}
}

static void request_end(struct request *request, enum braid_status status)
{
	struct qp *qp = request->out.qp;
	uint8_t opcode = request->sqe.opcode;

	if (status != BRAID_STATUS_OK)
		nic_count(qp->nic, operations_failed)++;
	else if (opcode == BRAID_OP_SEND)
		nic_count(qp->nic, sends)++;
	else if (opcode == BRAID_OP_READ)
		nic_count(qp->nic, reads)++;
	else if (opcode == BRAID_OP_ATOMIC)
		nic_count(qp->nic, atomics)++;
	else if (opcode != BRAID_OP_PROBE)
		nic_count(qp->nic, writes)++;

	request_withdraw(request);
	request->status = status;
	cq_wait_for_slot(qp->cq, &request->in_cq);
}

static void request_submit(struct request *request)
{
	struct braid_nic *nic = request->out.qp->nic;

	if (!braid_transport_submit(nic->transport, &request->out.message, nic->now))
		request_end(request, BRAID_STATUS_NO_RESOURCES);
}

static void request_delivered(struct outgoing *out, unsigned int outcome)
{
	struct request *request = container_of(out, struct request, out);
	struct braid_nic *nic = out->qp->nic;

	if (outcome != WIRE_ACCEPTED || !request->number)
		request_end(request, status_of(outcome));
	else
		timer_set(&nic->timers, &request->query,
			  nic->now + min_u64(out->qp->timeout / 4, LONGEST_QUERY_INTERVAL));
}

/*
 * A response may be slow for good reasons, so no deadline would be right. We ask
 * instead: the probe fails if the peer is dead, or no longer has the request.
 */
static void request_query(struct timer *timer)
{
	struct request *request = container_of(timer, struct request, query);

	request->out.message.operation.type = WIRE_PROBE;
	request->out.message.operation.total = 0;
	request_submit(request);
}

static enum braid_status expect_response(struct request *request, uint64_t length)
{
	struct braid_nic *nic = request->out.qp->nic;

	request->out.source.access = BRAID_ACCESS_LOCAL_WRITE;
	if (!region_allows(&nic->regions, &request->out.source, length))
		return BRAID_STATUS_LOCAL_ACCESS;
	request->response_length = length;
	request->number = ++nic->last_request;
	request->out.message.operation.argument[0] = request->number;
	hash_insert(&nic->awaited, &request->by_number, request->number);
	timer_init(&request->query, request_query);
	return BRAID_STATUS_OK;
}

static enum braid_status prepare_read(struct request *request)
{
	struct braid_operation *operation = &request->out.message.operation;

	operation->argument[1] = operation->total;
	operation->total = 0;
	return expect_response(request, operation->argument[1]);
}

static enum braid_status prepare_atomic(struct request *request)
{
	struct braid_operation *operation = &request->out.message.operation;
	struct atomic atomic;

	operation->argument[1] = le64toh(request->sqe.argument[0]);
	if (!atomic_decode(operation->argument[1], operation->total, &atomic))
		return BRAID_STATUS_INVALID;
	return atomic.fetches ? expect_response(request, atomic.length) : BRAID_STATUS_OK;
}

static void request_describe(struct request *request)
{
	const struct braid_sqe *sqe = &request->sqe;
	struct braid_message *message = &request->out.message;
	struct braid_operation *operation = &message->operation;
	const struct qp *qp = request->out.qp;

	*operation = (struct braid_operation){
		.type = wire_types[sqe->opcode],
		.source_qp = qp->number,
		.target_qp = le16toh(sqe->destination.qp),
		.source_nonce = qp->nonce,
		.target_nonce = le64toh(sqe->destination.nonce),
		.job_key = qp->job_key,
		.total = le64toh(sqe->length),
	};
	if (sqe->opcode != BRAID_OP_SEND && sqe->opcode != BRAID_OP_PROBE) {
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
	message->lazy = sqe->flags & BRAID_SQE_LAZY;
	message->tenant = (uint8_t)qp->doorbell_page;
	message->timeout = qp->timeout;

	request->out.source = (struct span){
		.key = le64toh(sqe->local_key),
		.address = le64toh(sqe->local_address),
		.pd = qp->pd,
	};
	request->out.inline_data = sqe->flags & BRAID_SQE_INLINE ? sqe->data : NULL;
}

static bool is_well_formed(const struct braid_sqe *sqe)
{
	uint64_t length = le64toh(sqe->length);

	if (sqe->opcode >= ARRAY_SIZE(wire_types) || !wire_types[sqe->opcode] || sqe->reserved ||
	    sqe->flags & ~(BRAID_SQE_PHASE | BRAID_SQE_INLINE | BRAID_SQE_LAZY))
		return false;
	if (sqe->flags & BRAID_SQE_INLINE &&
	    (length > BRAID_MAX_INLINE || sqe->opcode == BRAID_OP_READ))
		return false;
	if (sqe->opcode == BRAID_OP_PROBE)
		return !length;
	return sqe->opcode != BRAID_OP_SEND || length <= BRAID_MAX_SEND;
}

static enum braid_status request_prepare(struct request *request)
{
	const struct braid_message *message = &request->out.message;
	struct braid_nic *nic = request->out.qp->nic;
	struct braid_network *network = nic->config.network;

	if (!is_well_formed(&request->sqe))
		return BRAID_STATUS_INVALID;
	if (request->sqe.destination.wire_version != WIRE_VERSION)
		return BRAID_STATUS_WRONG_VERSION;

	request_describe(request);
	if (!message->to.port || message->max_packet < BRAID_MIN_PACKET)
		return BRAID_STATUS_INVALID;
	if (!braid_same_host(&message->to, &network->local) &&
	    !network->reaches(network, &message->to))
		return BRAID_STATUS_UNREACHABLE;
	if (!request->out.inline_data &&
	    !region_allows(&nic->regions, &request->out.source, message->operation.total))
		return BRAID_STATUS_LOCAL_ACCESS;
	if (request->sqe.opcode == BRAID_OP_READ)
		return prepare_read(request);
	return request->sqe.opcode == BRAID_OP_ATOMIC ? prepare_atomic(request) : BRAID_STATUS_OK;
}

bool request_has_room(const struct qp *qp)
{
	return qp->request_count < BRAID_MAX_OPERATIONS &&
	       quota_allows(qp->context->request_count, qp->nic->request_count, MOST_REQUESTS);
}

bool request_start(struct qp *qp, const struct braid_sqe *posted)
{
	struct request *request = malloc(sizeof(*request));
	enum braid_status status;

	if (!request)
		return false;
	dma_snapshot(&request->sqe, posted, sizeof(*posted));
	request->out.message.flow = NULL;
	request->out.qp = qp;
	request->out.done = request_delivered;
	request->number = 0;
	list_init(&request->in_cq);
	list_append(&qp->requests, &request->out.in_qp);
	qp->request_count++;
	qp->context->request_count++;
	qp->nic->request_count++;

	status = request_prepare(request);
	if (status == BRAID_STATUS_OK)
		request_submit(request);
	else
		request_end(request, status);
	return true;
}

static struct request *find_awaited(struct qp *qp, uint64_t number)
{
	hash_for_each_match(link, &qp->nic->awaited, number) {
		struct request *request = container_of(link, struct request, by_number);

		if (request->out.qp == qp)
			return request;
	}
	return NULL;
}

enum wire_verdict request_admit_response(struct qp *qp, const struct braid_operation *response)
{
	const struct request *request = find_awaited(qp, response->argument[0]);
	bool failed = response->argument[1] != WIRE_ACCEPTED;

	if (!request || request->out.message.operation.target_nonce != response->source_nonce)
		return WIRE_ABORTED;
	if (response->argument[1] > UINT8_MAX ||
	    response->total != (failed ? 0 : request->response_length))
		return WIRE_INVALID;
	return WIRE_ACCEPTED;
}

enum wire_verdict request_place_response(struct qp *qp, uint64_t number, uint64_t offset,
					 const void *bytes, size_t length)
{
	struct request *request = find_awaited(qp, number);

	if (!request)
		return WIRE_ABORTED;
	if (region_write(&qp->nic->regions, &request->out.source, offset, bytes, length))
		return WIRE_ACCEPTED;
	request_end(request, BRAID_STATUS_LOCAL_ACCESS);
	return WIRE_ABORTED;
}

void request_answered(struct qp *qp, uint64_t number, enum wire_verdict verdict)
{
	struct request *request = find_awaited(qp, number);

	if (request)
		request_end(request, status_of(verdict));
}

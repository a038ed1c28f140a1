// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Executes peers' RDMA reads and atomics. Each response is a reliable message of its own, on the
 * flow in the opposite direction.
 */
#include "util/address.h"
#include "nic/core/atomic.h"
#include "nic/core/internal.h"

/* The limit for the whole NIC. Beyond it, requests get RNR NAKs. */
#define MAX_RESPONSES 65536

/* This keeps a peer that acknowledges no responses from using up the limit for all peers. */
#define MAX_RESPONSES_PER_PEER 4096

struct response {
	struct tx_op op;
	struct hash_node node;
	uint8_t fetched[BRAID_MAX_ATOMIC]; /* the old values that an atomic returns */
};

const size_t response_size = sizeof(struct response);

static bool has_room(const struct qp *qp, const struct braid_sockaddr *peer)
{
	uint32_t held = qp->tenant->response_count;

	/*
	 * All tenants share the per-peer limit, so it does not apply to a tenant's guaranteed
	 * quota.
	 */
	return held < quota_guaranteed(MAX_RESPONSES) ||
	       (quota_allows(held, qp->nic->responses.count, MAX_RESPONSES) &&
		braid_transport_peer_backlog(qp->nic->transport, peer) < MAX_RESPONSES_PER_PEER);
}

/* Peers cannot flood a hash chain: the seed is secret, and duplicate request IDs are rejected. */
static uint64_t hash_request(const struct qp *qp, const struct braid_sender *sender,
			     const struct braid_operation *request)
{
	struct braid_address peer;

	sender_address(sender, request->source_qp, request->source_nonce, &peer);
	return mix64(address_hash(&peer, qp->nic->hash_seed ^ qp->number) ^ request->argument[0]);
}

/* QPs may choose their nonces, so a nonce alone does not identify the requester. */
bool response_is_outstanding(struct qp *qp, const struct braid_sender *sender,
			     const struct braid_operation *request)
{
	uint64_t hash = hash_request(qp, sender, request);

	hash_for_each_match(node, &qp->nic->responses, hash) {
		const struct tx_op *op = &container_of(node, struct response, node)->op;
		const struct braid_operation *response = &op->message.operation;

		if (op->qp == qp && response->argument[0] == request->argument[0] &&
		    response->target_qp == request->source_qp &&
		    response->target_nonce == request->source_nonce &&
		    braid_sockaddr_equal(&op->message.to, &sender->addr))
			return true;
	}
	return false;
}

static void response_free(struct response *response)
{
	struct qp *qp = response->op.qp;

	qp->tenant->response_count--;
	hash_remove(&qp->nic->responses, &response->node);
	list_remove(&response->op.qp_entry);
	pool_free(&qp->nic->response_pool, response);
}

static void response_done(struct tx_op *op, enum transport_status status)
{
	struct braid_operation *operation = &op->message.operation;
	struct qp *qp = op->qp;

	/*
	 * If the memory was revoked or the data cannot get through, send an error response instead.
	 */
	if (status == TRANSPORT_UNREADABLE ||
	    (status == TRANSPORT_LARGE_LOST && operation->total)) {
		operation->total = 0;
		operation->argument[1] = status == TRANSPORT_UNREADABLE ? TRANSPORT_NO_ACCESS :
									  TRANSPORT_LARGE_LOST;
		verbs_fail_if_bad(qp, operation, operation->argument[1]);
		if (tx_op_submit(op))
			return;
	}
	response_free(container_of(op, struct response, op));
	wqe_finish_shutdown(qp);
}

/*
 * An RC QP's reads may overlap in the requester's memory, so its responses arrive in order. A
 * sequence needs one timeout and a compression context of its own, which the job key gives it.
 */
static void order_response(struct qp *qp, const struct braid_sender *sender,
			   struct braid_message *message)
{
	message->sequence = &qp->verbs.responses;
	message->timeout = sender->timeout;
	message->operation.job_key = 1;
}

/*
 * Creates and submits a response, or returns NULL if there is no room. The transport reads no
 * payload until it next runs, so the caller can still set the source.
 */
static struct response *response_create(struct qp *qp, const struct braid_sender *sender,
					const struct braid_operation *request, uint64_t length)
{
	struct braid_nic *nic = qp->nic;
	struct response *response = has_room(qp, &sender->addr) ? pool_alloc(&nic->response_pool) :
								  NULL;

	if (!response)
		return NULL;
	response->op = (struct tx_op){
		.message = {
			.operation = {
				.type = WIRE_RESPONSE,
				.source_qp = qp->number,
				.target_qp = request->source_qp,
				.source_nonce = qp->nonce,
				.target_nonce = request->source_nonce,
				.job_key = qp->job_key,
				.total = length,
				.argument = { request->argument[0], TRANSPORT_OK },
			},
			.to = sender->addr,
			.max_packet = sender->max_packet,
			.delay_ack = true,
			.tenant = (uint8_t)qp->doorbell_page,
			/* The requester may have a longer timeout than this QP. */
			.timeout = max_u64(qp->timeout, sender->timeout),
		},
		.qp = qp,
		.done = response_done,
	};
	if (qp->type == BRAID_QPT_RC)
		order_response(qp, sender, &response->op.message);
	list_append(&qp->responses, &response->op.qp_entry);
	hash_insert(&nic->responses, &response->node, hash_request(qp, sender, request));
	qp->tenant->response_count++;
	if (tx_op_submit(&response->op))
		return response;
	response_free(response);
	return NULL;
}

static void response_cancel(struct response *response)
{
	braid_transport_cancel(&response->op.message);
	response_free(response);
}

enum transport_status respond_to_read(struct qp *qp, const struct braid_sender *sender,
				      const struct braid_operation *request)
{
	struct sge source = qp_sge(qp, request->key, request->address, BRAID_ACCESS_REMOTE_READ);
	uint64_t length = request->argument[1];
	bool through_mw = mw_translate(qp, request->key, &source, length);
	struct response *response;

	if (response_is_outstanding(qp, sender, request))
		return TRANSPORT_INVALID;
	if (!sge_is_allowed(&qp->nic->mrs, &source, length))
		return TRANSPORT_NO_ACCESS;
	response = response_create(qp, sender, request, length);
	if (!response)
		return TRANSPORT_RNR;
	response->op.source = source;
	response->op.mw_key = through_mw ? request->key : 0;
	response->op.mws_freed = qp->nic->mws_freed;
	return TRANSPORT_OK;
}

/* The response keeps the old values, so that a retransmission never executes the atomic again. */
enum transport_status respond_to_atomic(struct qp *qp, const struct braid_sender *sender,
					const struct braid_operation *request, const void *payload)
{
	struct sge target = qp_sge(qp, request->key, request->address, 0);
	uint8_t discarded[BRAID_MAX_ATOMIC], *old = discarded;
	struct response *response = NULL;
	struct atomic atomic;

	if (!atomic_decode(request->argument[1], request->total, &atomic) ||
	    (atomic.fetches && response_is_outstanding(qp, sender, request)))
		return TRANSPORT_INVALID;
	target.access = atomic_access(&atomic);
	if (!sge_is_allowed(&qp->nic->mrs, &target, atomic.length))
		return TRANSPORT_NO_ACCESS;
	if (atomic.fetches) {
		response = response_create(qp, sender, request, atomic.length);
		if (!response)
			return TRANSPORT_RNR;
		old = response->fetched;
		response->op.inline_data = old;
	}
	if (atomic_execute(&qp->nic->mrs, &target, &atomic, payload, old))
		return TRANSPORT_OK;
	if (response)
		response_cancel(response);
	return TRANSPORT_NO_ACCESS;
}

void responses_drop(struct qp *qp)
{
	list_for_each(struct response, response, &qp->responses, op.qp_entry)
		response_cancel(response);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Responses to peers' reads and atomics: reliable messages in the other direction. */
#include <stdlib.h>

#include "nic/atomic.h"
#include "nic/internal.h"

/* For the whole NIC. Beyond it, requests are told that we are not ready. */
#define MOST_RESPONSES 65536

/* So that a peer that takes none leaves room for the others. */
#define MOST_RESPONSES_PER_PEER 4096

struct response {
	struct outgoing out;
	struct hash_link by_request;
	uint8_t kept[]; /* what an atomic fetched */
};

static bool has_room(const struct qp *qp, const struct braid_host *peer)
{
	uint32_t held = qp->context->response_count;

	/* All contexts share the peer's limit, so it must not cut into what each is assured. */
	return held < quota_assured(MOST_RESPONSES) ||
	       (quota_allows(held, qp->nic->responses.count, MOST_RESPONSES) &&
		braid_transport_responses(qp->nic->transport, peer) < MOST_RESPONSES_PER_PEER);
}

/* Peers can lengthen no chain: the seed is secret, and a request that is in hand is refused. */
static uint64_t hash_request(const struct qp *qp, const struct braid_operation *request)
{
	return mix64(mix64(qp->nic->hash_seed ^ qp->nonce ^ request->source_nonce) ^
		     request->argument[0]);
}

bool response_in_hand(struct qp *qp, const struct braid_operation *request)
{
	uint64_t hash = hash_request(qp, request);

	hash_for_each_match(link, &qp->nic->responses, hash) {
		const struct outgoing *out = &container_of(link, struct response, by_request)->out;

		if (out->qp == qp && out->message.operation.argument[0] == request->argument[0] &&
		    out->message.operation.target_nonce == request->source_nonce)
			return true;
	}
	return false;
}

static void response_free(struct response *response)
{
	struct qp *qp = response->out.qp;

	qp->context->response_count--;
	hash_remove(&qp->nic->responses, &response->by_request);
	list_remove(&response->out.in_qp);
	free(response);
}

static void response_done(struct outgoing *out, unsigned int outcome)
{
	struct braid_operation *operation = &out->message.operation;
	struct braid_nic *nic = out->qp->nic;

	/* The memory was revoked, or its bytes cannot get there, so the news goes in their place. */
	if (outcome == BRAID_UNREADABLE || (outcome == BRAID_LARGE_LOST && operation->total)) {
		operation->total = 0;
		operation->argument[1] = outcome == BRAID_UNREADABLE ? WIRE_NO_ACCESS :
								       WIRE_LARGE_LOST;
		if (braid_transport_submit(nic->transport, &out->message, nic->now))
			return;
	}
	response_free(container_of(out, struct response, out));
}

/* Submits a response, which is not read before the transport next runs. NULL if there is no room. */
static struct response *reserve(struct qp *qp, const struct braid_sender *sender,
				const struct braid_operation *request, uint64_t length, size_t kept)
{
	struct braid_nic *nic = qp->nic;
	struct response *response = has_room(qp, &sender->host) ? malloc(sizeof(*response) + kept) :
								  NULL;

	if (!response)
		return NULL;
	response->out = (struct outgoing){
		.message = {
			.operation = {
				.type = WIRE_RESPONSE,
				.source_qp = qp->number,
				.target_qp = request->source_qp,
				.source_nonce = qp->nonce,
				.target_nonce = request->source_nonce,
				.job_key = qp->job_key,
				.total = length,
				.argument = { request->argument[0], WIRE_ACCEPTED },
			},
			.to = sender->host,
			.max_packet = sender->max_packet,
			.lazy = true,
			.tenant = (uint8_t)qp->doorbell_page,
			/* The requester may be more patient than we are. */
			.timeout = max_u64(qp->timeout, sender->timeout),
		},
		.qp = qp,
		.done = response_done,
	};
	list_append(&qp->responses, &response->out.in_qp);
	hash_insert(&nic->responses, &response->by_request, hash_request(qp, request));
	qp->context->response_count++;
	if (braid_transport_submit(nic->transport, &response->out.message, nic->now))
		return response;
	response_free(response);
	return NULL;
}

static void response_cancel(struct response *response)
{
	braid_transport_cancel(&response->out.message);
	response_free(response);
}

enum wire_verdict respond_to_read(struct qp *qp, const struct braid_sender *sender,
				  const struct braid_operation *request)
{
	struct span source = { request->key, request->address, qp->pd, BRAID_ACCESS_REMOTE_READ };
	uint64_t length = request->argument[1];
	struct response *response;

	if (response_in_hand(qp, request))
		return WIRE_INVALID;
	if (!region_allows(&qp->nic->regions, &source, length))
		return WIRE_NO_ACCESS;
	response = reserve(qp, sender, request, length, 0);
	if (!response)
		return WIRE_NOT_READY;
	response->out.source = source;
	return WIRE_ACCEPTED;
}

/* The former values stay with the response, so that no resend executes anything. */
enum wire_verdict respond_to_atomic(struct qp *qp, const struct braid_sender *sender,
				    const struct braid_operation *request, const void *payload)
{
	struct span target = { request->key, request->address, qp->pd, 0 };
	uint8_t unwanted[BRAID_MAX_ATOMIC], *old = unwanted;
	struct response *response = NULL;
	struct atomic atomic;

	if (!atomic_decode(request->argument[1], request->total, &atomic) ||
	    (atomic.fetches && response_in_hand(qp, request)))
		return WIRE_INVALID;
	target.access = atomic_access(&atomic);
	if (!region_allows(&qp->nic->regions, &target, atomic.length))
		return WIRE_NO_ACCESS;
	if (atomic.fetches) {
		response = reserve(qp, sender, request, atomic.length, atomic.length);
		if (!response)
			return WIRE_NOT_READY;
		old = response->kept;
		response->out.inline_data = old;
	}
	if (atomic_execute(&qp->nic->regions, &target, &atomic, payload, old))
		return WIRE_ACCEPTED;
	if (response)
		response_cancel(response);
	return WIRE_NO_ACCESS;
}

void responses_drop(struct qp *qp)
{
	list_for_each(struct response, response, &qp->responses, out.in_qp)
		response_cancel(response);
}

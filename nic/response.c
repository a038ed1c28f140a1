// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Responses to peers' reads and atomics: reliable messages in the other direction. */
#include <stdlib.h>

#include "nic/atomic.h"
#include "nic/internal.h"

/* For the whole NIC. Beyond it, requests are told that we are not ready. */
#define MOST_RESPONSES 65536

/* So that a peer that takes none leaves room for the others. */
#define MOST_RESPONSES_PER_PEER 4096

static bool has_room(struct braid_nic *nic, const struct braid_host *peer)
{
	return nic->response_count < MOST_RESPONSES &&
	       braid_transport_responses(nic->transport, peer) < MOST_RESPONSES_PER_PEER;
}

static void response_free(struct outgoing *response)
{
	response->qp->nic->response_count--;
	list_remove(&response->in_qp);
	free(response);
}

static void response_done(struct outgoing *response, unsigned int outcome)
{
	struct braid_operation *operation = &response->message.operation;
	struct braid_nic *nic = response->qp->nic;

	/* The memory was revoked after the request was accepted, so the news goes in its place. */
	if (outcome == BRAID_UNREADABLE) {
		operation->total = 0;
		operation->argument[1] = WIRE_NO_ACCESS;
		if (braid_transport_submit(nic->transport, &response->message, nic->now))
			return;
	}
	response_free(response);
}

/*
 * Submits a response, which is not read before the transport next runs. It is
 * followed by kept bytes of its own. Returns NULL if there is no room.
 */
static struct outgoing *reserve(struct qp *qp, const struct braid_sender *sender,
				const struct braid_operation *request, uint64_t length, size_t kept)
{
	struct braid_nic *nic = qp->nic;
	struct outgoing *response = has_room(nic, &sender->host) ?
					    malloc(sizeof(*response) + kept) :
					    NULL;

	if (!response)
		return NULL;
	*response = (struct outgoing){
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
			/* The requester may be more patient than we are. */
			.timeout = max_u64(qp->timeout, sender->timeout),
		},
		.qp = qp,
		.done = response_done,
	};
	list_append(&qp->responses, &response->in_qp);
	nic->response_count++;
	if (braid_transport_submit(nic->transport, &response->message, nic->now))
		return response;
	response_free(response);
	return NULL;
}

static void response_cancel(struct outgoing *response)
{
	braid_transport_cancel(&response->message);
	response_free(response);
}

enum wire_verdict respond_to_read(struct qp *qp, const struct braid_sender *sender,
				  const struct braid_operation *request)
{
	struct span source = { request->key, request->address, qp->pd, BRAID_ACCESS_REMOTE_READ };
	uint64_t length = request->argument[1];
	struct outgoing *response;

	if (!region_allows(&qp->nic->regions, &source, length))
		return WIRE_NO_ACCESS;
	response = reserve(qp, sender, request, length, 0);
	if (!response)
		return WIRE_NOT_READY;
	response->source = source;
	return WIRE_ACCEPTED;
}

/* The former values stay with the response, so that no resend executes anything. */
enum wire_verdict respond_to_atomic(struct qp *qp, const struct braid_sender *sender,
				    const struct braid_operation *request, const void *payload)
{
	struct span target = { request->key, request->address, qp->pd, 0 };
	uint8_t unwanted[BRAID_MAX_ATOMIC], *old = unwanted;
	struct outgoing *response = NULL;
	struct atomic atomic;

	if (!atomic_decode(request->argument[1], request->total, &atomic))
		return WIRE_INVALID;
	target.access = atomic_access(&atomic);
	if (!region_allows(&qp->nic->regions, &target, atomic.length))
		return WIRE_NO_ACCESS;
	if (atomic.fetches) {
		response = reserve(qp, sender, request, atomic.length, atomic.length);
		if (!response)
			return WIRE_NOT_READY;
		old = (uint8_t *)(response + 1);
		response->inline_data = old;
	}
	if (atomic_execute(&qp->nic->regions, &target, &atomic, payload, old))
		return WIRE_ACCEPTED;
	if (response)
		response_cancel(response);
	return WIRE_NO_ACCESS;
}

bool response_in_hand(struct qp *qp, const struct braid_operation *probe)
{
	list_for_each(struct outgoing, response, &qp->responses, in_qp) {
		const struct braid_operation *operation = &response->message.operation;

		if (operation->argument[0] == probe->argument[0] &&
		    operation->target_nonce == probe->source_nonce)
			return true;
	}
	return false;
}

void responses_drop(struct qp *qp)
{
	list_for_each(struct outgoing, response, &qp->responses, in_qp)
		response_cancel(response);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The requester's side of ordered QPs. The WQEs from one such QP to one peer form a sequence, which
 * exists only while one of them is outstanding. The transport makes the peer execute them in order.
 * This file adds what the transport cannot know: when a read is over, and the order of the CQEs.
 */
#include <stdlib.h>

#include "util/address.h"
#include "nic/core/internal.h"

struct wqe_sequence {
	struct hash_node node;
	struct qp *qp;
	struct braid_address peer;
	struct list messages; /* for the transport */
	struct list submitted; /* WQEs, oldest first */
	struct list waiting; /* later WQEs, which wait for a read to complete */
	/*
	 * The outstanding read, or NULL. The responder reads its memory each time that it sends part
	 * of the response, so a later operation could otherwise change what the read returns.
	 */
	const struct wqe *read;
	unsigned int datagrams; /* the UD WQEs that use only the list of messages */
	bool advancing; /* advance() is running, and will notice any new completion */
};

static struct wqe_sequence *get_sequence(struct qp *qp, const struct braid_address *peer)
{
	uint64_t hash = address_hash(peer, mix64(qp->nic->hash_seed ^ qp->number));
	struct wqe_sequence *sequence;

	hash_for_each_match(node, &qp->nic->sequences, hash) {
		sequence = container_of(node, struct wqe_sequence, node);
		if (sequence->qp == qp && same_address(&sequence->peer, peer))
			return sequence;
	}
	sequence = malloc(sizeof(*sequence));
	if (!sequence)
		return NULL;
	*sequence = (struct wqe_sequence){ .qp = qp, .peer = *peer };
	list_init(&sequence->messages);
	list_init(&sequence->submitted);
	list_init(&sequence->waiting);
	hash_insert(&qp->nic->sequences, &sequence->node, hash);
	return sequence;
}

static void free_if_empty(struct wqe_sequence *sequence)
{
	if (!list_empty(&sequence->submitted) || !list_empty(&sequence->waiting) ||
	    sequence->datagrams)
		return;
	hash_remove(&sequence->qp->nic->sequences, &sequence->node);
	free(sequence);
}

static void leave(struct wqe *wqe)
{
	list_remove(&wqe->sequence_entry);
	wqe->sequence = NULL;
}

/* Submits the WQEs whose turn has come, and retires those that have completed. */
static void advance(struct wqe_sequence *sequence)
{
	struct wqe *wqe;

	if (sequence->advancing)
		return;
	sequence->advancing = true;
	while (!sequence->read &&
	       (wqe = list_first(&sequence->waiting, struct wqe, sequence_entry))) {
		list_move_to_end(&sequence->submitted, &wqe->sequence_entry);
		if (wqe->completed)
			continue;
		if (wqe->sqe.opcode == BRAID_OP_READ)
			sequence->read = wqe;
		wqe->op.message.sequence = &sequence->messages;
		wqe_submit(wqe);
	}
	while ((wqe = list_first(&sequence->submitted, struct wqe, sequence_entry)) &&
	       wqe->completed) {
		leave(wqe);
		cq_complete_wqe(sequence->qp->send_cq, &wqe->cq_entry);
	}
	sequence->advancing = false;
	free_if_empty(sequence);
}

void wqe_sequence_post(struct wqe *wqe, enum braid_status status)
{
	struct wqe_sequence *sequence = get_sequence(wqe->op.qp, &wqe->sqe.destination);

	if (!sequence) {
		wqe_complete(wqe, BRAID_STATUS_NO_RESOURCES);
		return;
	}
	wqe->sequence = sequence;
	wqe->completed = false;
	list_append(&sequence->waiting, &wqe->sequence_entry);
	if (status == BRAID_STATUS_OK)
		advance(sequence);
	else
		wqe_complete(wqe, status);
}

static bool peer_is_lost(enum braid_status status)
{
	return status == BRAID_STATUS_NEVER_ANSWERED || status == BRAID_STATUS_STOPPED_ANSWERING ||
	       status == BRAID_STATUS_REMOTE_GONE;
}

/* Each waiting read would otherwise take a timeout of its own to find that the peer is lost. */
static void fail_waiting(struct wqe_sequence *sequence, enum braid_status status)
{
	bool advancing = sequence->advancing;

	sequence->advancing = true;
	list_for_each(struct wqe, wqe, &sequence->waiting, sequence_entry)
		if (!wqe->completed)
			wqe_complete(wqe, status);
	sequence->advancing = advancing;
}

void wqe_sequence_complete(struct wqe *wqe)
{
	struct wqe_sequence *sequence = wqe->sequence;

	wqe->completed = true;
	if (sequence->read == wqe) {
		sequence->read = NULL;
		if (peer_is_lost(wqe->status))
			fail_waiting(sequence, wqe->status);
	}
	advance(sequence);
}

void wqe_sequence_drop(struct wqe *wqe)
{
	struct wqe_sequence *sequence = wqe->sequence;

	leave(wqe);
	free_if_empty(sequence);
}

bool wqe_sequence_join(struct wqe *wqe)
{
	struct braid_address key = wqe->sqe.destination;

	/* A sequence has one job key. All UD QPs have the same nonce, so its place is free. */
	key.nonce = htole64(wqe->op.message.operation.job_key);
	wqe->sequence = get_sequence(wqe->op.qp, &key);
	if (!wqe->sequence)
		return false;
	wqe->sequence->datagrams++;
	wqe->op.message.sequence = &wqe->sequence->messages;
	return true;
}

void wqe_sequence_leave(struct wqe *wqe)
{
	wqe->sequence->datagrams--;
	free_if_empty(wqe->sequence);
	wqe->sequence = NULL;
}

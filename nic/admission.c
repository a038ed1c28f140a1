// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Operations that peers aim at this NIC: whether to take them, and where their bytes go. */
#include <stdlib.h>

#include "nic/internal.h"

/* A write of up to this size is one frame on any path, and is stored in ascending order. */
#define ORDERED_WRITE 512

/* One that needs no further attention has none: its handle is NULL. */
struct admission {
	struct qp *qp; /* NULL once that has been destroyed */
	struct list in_qp;
	struct braid_sender sender;
	struct braid_operation operation; /* as its first frame had it */
	struct span target;

	struct braid_rqe buffer; /* of a send */
	bool buffer_failed;
};

static bool completes_here(const struct admission *admission)
{
	return admission->operation.type == WIRE_SEND ||
	       admission->operation.type == WIRE_WRITE_IMMEDIATE;
}

/* Returns NULL if no buffer is posted. */
static struct admission *take_buffer(struct qp *qp)
{
	struct admission *admission = list_first(&qp->spare_buffers, struct admission, in_qp);
	struct braid_rqe buffer;

	if (admission) {
		list_remove(&admission->in_qp);
		return admission;
	}
	admission = qp_peek_receive(qp, &buffer) ? malloc(sizeof(*admission)) : NULL;
	if (admission) {
		admission->buffer = buffer;
		admission->buffer_failed = false;
		qp->receive_consumed++;
	}
	return admission;
}

static enum wire_verdict admit_send(struct qp *qp, const struct braid_operation *send,
				    struct admission **admitted)
{
	struct admission *admission = take_buffer(qp);

	if (!admission)
		return WIRE_NOT_READY;
	if (send->total > le64toh(admission->buffer.length) || send->total > BRAID_MAX_SEND) {
		list_prepend(&qp->spare_buffers, &admission->in_qp);
		return WIRE_TOO_LONG;
	}
	if (!cq_reserve_for_peer(qp)) {
		list_prepend(&qp->spare_buffers, &admission->in_qp);
		return WIRE_NOT_READY;
	}
	admission->target = (struct span){ le64toh(admission->buffer.key),
					   le64toh(admission->buffer.address), qp->pd,
					   BRAID_ACCESS_LOCAL_WRITE };
	*admitted = admission;
	return WIRE_ACCEPTED;
}

static enum wire_verdict admit_write(struct qp *qp, const struct braid_operation *write,
				     struct admission **admitted)
{
	struct span target = { write->key, write->address, qp->pd, BRAID_ACCESS_REMOTE_WRITE };
	struct admission *admission;

	if (!region_allows(&qp->nic->regions, &target, write->total))
		return WIRE_NO_ACCESS;
	admission = malloc(sizeof(*admission));
	if (!admission || (write->type == WIRE_WRITE_IMMEDIATE && !cq_reserve_for_peer(qp))) {
		free(admission);
		return WIRE_NOT_READY;
	}
	admission->target = target;
	*admitted = admission;
	return WIRE_ACCEPTED;
}

static enum wire_verdict admit_unreserved(struct admission **admitted)
{
	*admitted = malloc(sizeof(**admitted));
	return *admitted ? WIRE_ACCEPTED : WIRE_NOT_READY;
}

static enum wire_verdict admit_response(struct qp *qp, const struct braid_operation *response,
					struct admission **admitted)
{
	enum wire_verdict verdict = request_admit_response(qp, response);

	return verdict == WIRE_ACCEPTED ? admit_unreserved(admitted) : verdict;
}

static enum wire_verdict admit(struct qp *qp, const struct braid_sender *sender,
			       const struct braid_operation *operation, struct admission **admitted)
{
	switch (operation->type) {
	case WIRE_SEND:
		return admit_send(qp, operation, admitted);
	case WIRE_WRITE:
	case WIRE_WRITE_IMMEDIATE:
		return admit_write(qp, operation, admitted);
	case WIRE_RESPONSE:
		return admit_response(qp, operation, admitted);
	case WIRE_READ:
		return operation->total ? WIRE_INVALID : respond_to_read(qp, sender, operation);
	case WIRE_ATOMIC:
		/* It is one frame, and is decided as that is placed. */
		return operation->total ? admit_unreserved(admitted) : WIRE_INVALID;
	case WIRE_PROBE:
		if (operation->total)
			return WIRE_INVALID;
		return !operation->argument[0] || response_in_hand(qp, operation) ? WIRE_ACCEPTED :
										    WIRE_ABORTED;
	default:
		return WIRE_INVALID;
	}
}

enum wire_verdict admission_admit(void *user, const struct braid_sender *sender,
				  const struct braid_operation *operation, void **handle)
{
	struct braid_nic *nic = user;
	struct qp *qp = operation->target_qp < BRAID_MAX_QPS ? nic->qps[operation->target_qp] :
							       NULL;
	struct admission *admission = NULL;
	enum wire_verdict verdict;

	if (!qp || qp->nonce != operation->target_nonce || qp->halted)
		return WIRE_GONE;
	if (qp->job_key != operation->job_key)
		return WIRE_WRONG_JOB;

	verdict = admit(qp, sender, operation, &admission);
	if (admission) {
		admission->qp = qp;
		admission->sender = *sender;
		admission->operation = *operation;
		list_append(&qp->admissions, &admission->in_qp);
	}
	*handle = admission;
	return verdict;
}

enum wire_verdict admission_place(void *user, void *handle, uint64_t offset, const void *bytes,
				  size_t length)
{
	const struct regions *regions = &((struct braid_nic *)user)->regions;
	struct admission *admission = handle;
	const struct span *target = &admission->target;

	if (!admission->qp)
		return WIRE_GONE;
	if (admission->operation.type == WIRE_RESPONSE)
		return request_place_response(admission->qp, admission->operation.argument[0],
					      offset, bytes, length);
	if (admission->operation.type == WIRE_ATOMIC)
		return length == admission->operation.total ?
			       respond_to_atomic(admission->qp, &admission->sender,
						 &admission->operation, bytes) :
			       WIRE_INVALID;
	if (admission->operation.type == WIRE_SEND) {
		/* A bad buffer is its owner's fault, so the sender gets to try the next. */
		admission->buffer_failed = !region_write(regions, target, offset, bytes, length);
		return admission->buffer_failed ? WIRE_NOT_READY : WIRE_ACCEPTED;
	}
	if (admission->operation.total <= ORDERED_WRITE ?
		    region_write_ascending(regions, target, offset, bytes, length) :
		    region_write(regions, target, offset, bytes, length))
		return WIRE_ACCEPTED;
	return WIRE_NO_ACCESS;
}

static bool complete(const struct admission *admission)
{
	struct braid_cqe cqe = { .length = htole64(admission->operation.total) };

	nic_address(&admission->sender.host, admission->sender.max_packet,
		    admission->operation.source_qp, admission->operation.source_nonce, &cqe.peer);
	if (admission->operation.type == WIRE_WRITE_IMMEDIATE) {
		cqe.flags = BRAID_CQE_IMMEDIATE;
		cqe.request =
			htole32(region_index(&admission->qp->nic->regions, &admission->target));
		cqe.argument[0] = htole64(admission->operation.argument[0]);
		cqe.argument[1] = htole64(admission->operation.argument[1]);
	} else {
		cqe.flags = BRAID_CQE_RECEIVE;
		cqe.request = admission->buffer.request;
		if (admission->buffer_failed) {
			cqe.length = 0;
			cqe.status = BRAID_STATUS_LOCAL_ACCESS;
		} else {
			nic_count(admission->qp->nic, receives)++;
		}
	}
	return cq_write(admission->qp, &cqe);
}

bool admission_finish(void *user, void *handle, bool whole)
{
	struct admission *admission = handle;
	struct qp *qp = admission ? admission->qp : NULL;
	bool reported = true;

	if (!qp) {
		free(admission);
		return true;
	}
	list_remove(&admission->in_qp);
	if (admission->operation.type == WIRE_SEND && !whole && !admission->buffer_failed) {
		cq_unreserve(qp);
		list_prepend(&qp->spare_buffers, &admission->in_qp);
		return true;
	}

	if (admission->operation.type == WIRE_WRITE_IMMEDIATE && !whole)
		cq_unreserve(qp);
	else if (completes_here(admission))
		reported = complete(admission);
	else if (admission->operation.type == WIRE_RESPONSE && whole)
		request_answered(qp, admission->operation.argument[0],
				 admission->operation.argument[1]);
	free(admission);
	return reported;
}

/* The transport still holds them, and will finish each in its own time. */
void admissions_drop(struct qp *qp)
{
	list_for_each(struct admission, admission, &qp->admissions, in_qp) {
		if (completes_here(admission))
			cq_unreserve(qp);
		admission->qp = NULL;
	}
	list_for_each(struct admission, spare, &qp->spare_buffers, in_qp)
		free(spare);
}

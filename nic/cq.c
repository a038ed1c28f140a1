// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Completion queues: a slot is reserved before it is needed, so none ever overruns. */
#include <stdlib.h>

#include "nic/dma.h"
#include "nic/internal.h"

/* A consumer rings no doorbell, so a full queue is looked at again this often. */
#define RETRY_INTERVAL MSEC

#define CONTROL(cq, field) ((cq)->memory + offsetof(struct braid_cq_control, field))

static void cq_retry(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, retry);

	requests_report(cq);
	if (!list_empty(&cq->waiting))
		timer_set(&cq->nic->timers, timer, cq->nic->now + RETRY_INTERVAL);
}

enum braid_status cq_create(struct braid_nic *nic, const struct braid_create_cq *command,
			    uint32_t *number)
{
	uint64_t memory = le64toh(command->memory);
	uint32_t depth = le32toh(command->depth);
	struct cq *cq;

	if (!is_power_of_two(depth) || depth > BRAID_MAX_CQ_DEPTH || command->reserved ||
	    !dma_ring_usable(&nic->config, memory, braid_cq_memory_size(depth)))
		return BRAID_STATUS_INVALID;
	cq = nic_count(nic, live_cqs) < BRAID_MAX_CQS - 1 ? malloc(sizeof(*cq)) : NULL;
	if (!cq)
		return BRAID_STATUS_NO_RESOURCES;

	do
		nic->last_cq = nic->last_cq % (BRAID_MAX_CQS - 1) + 1;
	while (nic->cqs[nic->last_cq]);
	*cq = (struct cq){ .nic = nic, .memory = memory, .number = nic->last_cq, .depth = depth };
	list_init(&cq->in_fresh);
	list_init(&cq->waiting);
	timer_init(&cq->retry, cq_retry);
	nic->cqs[cq->number] = cq;
	nic_count(nic, live_cqs)++;
	*number = cq->number;
	return BRAID_STATUS_OK;
}

enum braid_status cq_destroy(struct braid_nic *nic, uint64_t number)
{
	struct cq *cq = number < BRAID_MAX_CQS ? nic->cqs[number] : NULL;

	if (!cq)
		return BRAID_STATUS_INVALID;
	if (cq->users)
		return BRAID_STATUS_BUSY;
	list_remove(&cq->in_fresh);
	timer_cancel(&nic->timers, &cq->retry);
	nic->cqs[number] = NULL;
	nic_count(nic, live_cqs)--;
	free(cq);
	return BRAID_STATUS_OK;
}

static bool has_room(const struct cq *cq)
{
	return (uint64_t)(cq->produced - cq->consumed) + cq->reserved < cq->depth;
}

bool cq_reserve(struct qp *qp)
{
	struct cq *cq = qp->cq;

	if (!has_room(cq) && !dma_load32(&qp->nic->config, CONTROL(cq, consumed), &cq->consumed))
		qp_halt(qp);
	if (!has_room(cq))
		return false;
	cq->reserved++;
	return true;
}

bool cq_reserve_for_peer(struct qp *qp)
{
	requests_report(qp->cq);
	return list_empty(&qp->cq->waiting) && cq_reserve(qp);
}

void cq_unreserve(struct qp *qp)
{
	qp->cq->reserved--;
}

bool cq_write(struct qp *qp, struct braid_cqe *cqe)
{
	struct cq *cq = qp->cq;
	uint64_t offset = BRAID_RING_OFFSET + (cq->produced & (cq->depth - 1)) * sizeof(*cqe);
	struct braid_cqe *slot = dma_map(&qp->nic->config, cq->memory + offset, sizeof(*cqe), true);

	cq_unreserve(qp);
	if (!slot) {
		qp_halt(qp);
		return false;
	}
	cqe->qp = htole16(qp->number);
	if (braid_phase(cq->produced++, cq->depth))
		cqe->flags |= BRAID_CQE_PHASE;
	memcpy(slot, cqe, offsetof(struct braid_cqe, flags));
	__atomic_store_n(&slot->flags, cqe->flags, __ATOMIC_RELEASE);
	if (list_empty(&cq->in_fresh))
		list_append(&qp->nic->fresh, &cq->in_fresh);
	return true;
}

void cq_wait_for_slot(struct cq *cq, struct list *link)
{
	list_append(&cq->waiting, link);
	requests_report(cq);
	if (!list_empty(&cq->waiting))
		timer_fire_by(&cq->nic->timers, &cq->retry, cq->nic->now + RETRY_INTERVAL);
}

void cqs_interrupt(struct braid_nic *nic)
{
	if (list_empty(&nic->fresh))
		return;
	/* Either we see the consumer arm the queue, or it sees our entries. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	list_for_each(struct cq, cq, &nic->fresh, in_fresh) {
		uint32_t armed;

		list_remove(&cq->in_fresh);
		if (dma_load32(&nic->config, CONTROL(cq, armed), &armed) && armed != cq->armed) {
			cq->armed = armed;
			nic_count(nic, interrupts)++;
			nic->config.interrupt(nic->config.host, cq->number);
		}
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Completion queues. Every CQE is reserved before it is written, so a CQ never overruns. A full CQ
 * delays local completions, and causes RNR NAKs for incoming operations that need a CQE.
 */
#include <stdlib.h>

#include "nic/core/dma.h"
#include "nic/core/internal.h"

/* The consumer rings no doorbell when it frees CQEs, so a full CQ is polled at this interval. */
#define RETRY_INTERVAL MSEC

#define CONTROL(cq, field) ((cq)->memory + offsetof(struct braid_cq_control, field))

static void cq_retry(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, retry);

	wqes_write_cqes(cq);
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
	list_init(&cq->notify_entry);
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
	list_remove(&cq->notify_entry);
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

bool cq_reserve(struct cq *cq, struct qp *qp)
{
	if (!has_room(cq) && !dma_load32(&qp->nic->config, CONTROL(cq, consumed), &cq->consumed))
		qp_halt(qp);
	if (!has_room(cq))
		return false;
	cq->reserved++;
	return true;
}

bool cq_reserve_for_peer(struct cq *cq, struct qp *qp)
{
	wqes_write_cqes(cq);
	return list_empty(&cq->waiting) && cq_reserve(cq, qp);
}

void cq_unreserve(struct cq *cq)
{
	cq->reserved--;
}

bool cq_write(struct cq *cq, struct qp *qp, struct braid_cqe *cqe)
{
	uint64_t offset = BRAID_RING_OFFSET + (cq->produced & (cq->depth - 1)) * sizeof(*cqe);
	struct braid_cqe *slot = dma_map(&qp->nic->config, cq->memory + offset, sizeof(*cqe), true);

	cq_unreserve(cq);
	if (!slot) {
		qp_halt(qp);
		return false;
	}
	cqe->qp = htole16(qp->number);
	if (braid_phase(cq->produced++, cq->depth))
		cqe->flags |= BRAID_CQE_PHASE;
	/* The flags hold the phase bit, which publishes the CQE, so they are stored last. */
	memcpy(slot, cqe, offsetof(struct braid_cqe, flags));
	__atomic_store_n(&slot->flags, cqe->flags, __ATOMIC_RELEASE);
	cq->solicited |= cqe->status;
	if (list_empty(&cq->notify_entry))
		list_append(&qp->nic->notify_list, &cq->notify_entry);
	return true;
}

void cq_complete_wqe(struct cq *cq, struct list *entry)
{
	list_append(&cq->waiting, entry);
	wqes_write_cqes(cq);
	if (!list_empty(&cq->waiting))
		timer_reduce(&cq->nic->timers, &cq->retry, cq->nic->now + RETRY_INTERVAL);
}

/* Returns whether the consumer has armed the CQ for its new CQEs, and if so disarms it. */
static bool disarm(struct cq *cq)
{
	const struct braid_nic_config *config = &cq->nic->config;
	uint32_t armed, solicited_only;

	if (!dma_load32(config, CONTROL(cq, armed), &armed) || armed == cq->armed ||
	    !dma_load32(config, CONTROL(cq, solicited_only), &solicited_only) ||
	    (solicited_only && !cq->solicited))
		return false;
	cq->armed = armed;
	dma_store32(config, CONTROL(cq, fired), armed);
	return true;
}

void cq_notify_all(struct braid_nic *nic)
{
	if (list_empty(&nic->notify_list))
		return;
	/*
	 * Pairs with the consumer's fence: either the NIC sees the CQ armed, or the consumer sees
	 * the CQEs.
	 */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	list_for_each(struct cq, cq, &nic->notify_list, notify_entry) {
		list_remove(&cq->notify_entry);
		if (disarm(cq)) {
			nic_count(nic, interrupts)++;
			nic->config.interrupt(nic->config.host, cq->number);
		}
		cq->solicited = false;
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The receive queues of verbs QPs, shared or not. */
#include <stdlib.h>

#include "nic/core/dma.h"
#include "nic/core/internal.h"

#define CONTROL(srq, field) \
	((srq)->ring - BRAID_RING_OFFSET + offsetof(struct braid_srq_control, field))

void rq_init(struct rq *rq, uint64_t ring, uint32_t depth, uint32_t pd)
{
	*rq = (struct rq){ .ring = ring, .depth = depth, .pd = pd };
	list_init(&rq->returned);
}

void rq_reset(struct braid_nic *nic, struct rq *rq)
{
	list_for_each(struct rqe, rqe, &rq->returned, entry)
		pool_free(&nic->rqe_pool, rqe);
	rq_init(rq, rq->ring, rq->depth, rq->pd);
}

static const void *peek(struct qp *qp, uint32_t ahead)
{
	const struct rq *rq = qp->verbs.rq;

	return qp_peek_ring(qp, rq->ring, rq->depth, rq->consumed + ahead,
			    sizeof(struct braid_verbs_rqe));
}

static void check_srq_limit(struct qp *qp)
{
	const struct braid_nic_config *config = &qp->nic->config;
	struct rq *srq = qp->verbs.rq;
	uint32_t armed, limit;

	if (!dma_load32(config, CONTROL(srq, armed), &armed) || armed == srq->fired ||
	    !dma_load32(config, CONTROL(srq, limit), &limit) || limit <= srq->returned_count ||
	    peek(qp, limit - srq->returned_count - 1))
		return;
	srq->fired = armed;
	qp_store(qp, CONTROL(srq, fired), armed);
	config->event(config->host, BRAID_EVENT_SRQ_LIMIT, srq->number);
}

static struct rqe *read_rqe(struct qp *qp)
{
	struct rq *rq = qp->verbs.rq;
	const void *slot = rq->held < rq->depth ? peek(qp, 0) : NULL;
	struct rqe *rqe = slot ? pool_alloc(&qp->nic->rqe_pool) : NULL;

	if (!rqe)
		return NULL;
	dma_snapshot(&rqe->posted, slot, sizeof(rqe->posted));
	rqe->posted.num_sge = min_u64(rqe->posted.num_sge, BRAID_MAX_SGES);
	list_init(&rqe->entry);
	rq->consumed++;
	rq->held++;
	return rqe;
}

struct rqe *rq_claim(struct qp *qp)
{
	struct rq *rq = qp->verbs.rq;
	struct rqe *rqe = list_first(&rq->returned, struct rqe, entry);

	if (rqe)
		rq->returned_count--;
	else
		rqe = read_rqe(qp);
	if (!rqe)
		return NULL;
	list_move_to_end(&qp->verbs.claimed, &rqe->entry);
	if (rq->number)
		check_srq_limit(qp);
	return rqe;
}

void rq_return(struct qp *qp, struct rqe *rqe)
{
	list_remove(&rqe->entry);
	list_prepend(&qp->verbs.rq->returned, &rqe->entry);
	qp->verbs.rq->returned_count++;
}

void rq_release(struct qp *qp, struct rqe *rqe)
{
	qp->verbs.rq->held--;
	list_remove(&rqe->entry);
	pool_free(&qp->nic->rqe_pool, rqe);
}

enum braid_status srq_create(struct braid_nic *nic, const struct braid_create_srq *command,
			     uint32_t *number)
{
	uint64_t memory = le64toh(command->memory);
	uint32_t depth = le32toh(command->depth);
	struct rq *srq;

	if (!is_power_of_two(depth) || depth > BRAID_MAX_RECEIVE_DEPTH ||
	    !dma_ring_usable(&nic->config, memory, braid_srq_memory_size(depth)))
		return BRAID_STATUS_INVALID;
	srq = nic->srq_count < BRAID_MAX_SRQS - 1 ? malloc(sizeof(*srq)) : NULL;
	if (!srq)
		return BRAID_STATUS_NO_RESOURCES;

	do
		nic->last_srq = nic->last_srq % (BRAID_MAX_SRQS - 1) + 1;
	while (nic->srqs[nic->last_srq]);
	rq_init(srq, memory + BRAID_RING_OFFSET, depth, le32toh(command->pd));
	*number = srq->number = nic->last_srq;
	nic->srqs[srq->number] = srq;
	nic->srq_count++;
	return BRAID_STATUS_OK;
}

enum braid_status srq_destroy(struct braid_nic *nic, uint64_t number)
{
	struct rq *srq = number < BRAID_MAX_SRQS ? nic->srqs[number] : NULL;

	if (!srq)
		return BRAID_STATUS_INVALID;
	if (srq->users)
		return BRAID_STATUS_BUSY;
	rq_reset(nic, srq);
	nic->srqs[number] = NULL;
	nic->srq_count--;
	free(srq);
	return BRAID_STATUS_OK;
}

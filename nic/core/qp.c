// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates and destroys QPs, and reads their send and receive queues. */
#include <stdlib.h>

#include "nic/core/dma.h"
#include "nic/core/internal.h"
#include "uapi/braid_gid.h"
#include "uapi/braid_regs.h"

static_assert(BRAID_DOORBELL_PAGES == BRAID_TENANTS, "each doorbell page is a tenant");

/* A tenant starts at most this many SQEs before the next tenant is served. */
#define TENANT_QUANTUM 64

/* An empty send queue is polled for this long before the NIC waits for a doorbell again. */
#define POLL_TIME MSEC

/*
 * Nothing signals that other tenants have freed WQEs, so a QP over quota retries at this interval.
 */
#define RETRY_INTERVAL (10 * MSEC)

static bool has_valid_rings(const struct qp *qp, bool has_srq)
{
	if (!is_power_of_two(qp->send_depth) || qp->send_depth > BRAID_MAX_SEND_DEPTH ||
	    qp->receive_depth > BRAID_MAX_RECEIVE_DEPTH ||
	    (has_srq ? qp->receive_depth : !is_power_of_two(qp->receive_depth)))
		return false;
	return dma_ring_usable(
		&qp->nic->config, qp->memory,
		is_verbs(qp) ? braid_verbs_qp_memory_size(qp->send_depth, qp->receive_depth) :
			       braid_qp_memory_size(qp->send_depth, qp->receive_depth));
}

static bool is_valid(const struct qp *qp, const struct braid_create_qp *command,
		     const struct rq *srq)
{
	if (is_verbs(qp) && (le32toh(command->type) >= BRAID_QP_TYPES || !qp->nic->config.event ||
			     command->job_key || command->flags || command->nonce))
		return false;
	if (command->srq && (!srq || !is_verbs(qp)))
		return false;
	return qp->send_cq && qp->receive_cq && !(qp->flags & ~BRAID_QP_FLAGS) &&
	       qp->doorbell_page < BRAID_DOORBELL_PAGES && qp->timeout &&
	       qp->timeout <= BRAID_MAX_TIMEOUT_MS * MSEC && has_valid_rings(qp, srq);
}

static void qp_retry(struct timer *timer)
{
	qp_activate(container_of(timer, struct qp, retry));
}

static struct cq *find_cq(struct braid_nic *nic, __le32 number)
{
	return le32toh(number) < BRAID_MAX_CQS ? nic->cqs[le32toh(number)] : NULL;
}

/* Returns zero if no number is free. InfiniBand reserves the QPNs 1 and 0xffffff. */
static uint16_t allocate_number(struct braid_nic *nic, const struct qp *qp)
{
	for (int tries = 1; tries < BRAID_MAX_QPS; tries++) {
		uint32_t qpn;

		nic->last_qp = nic->last_qp % (BRAID_MAX_QPS - 1) + 1;
		qpn = braid_qpn(nic->config.link->local.port, nic->last_qp);
		if (!nic->qps[nic->last_qp] &&
		    !(is_verbs(qp) && (qpn == 1 || qpn == BRAID_MAX_QPN)))
			return (uint16_t)nic->last_qp;
	}
	return 0;
}

struct qp *qp_resolve(const struct braid_nic *nic, uint64_t nonce)
{
	for (size_t number = 1; number < BRAID_MAX_QPS; number++) {
		struct qp *qp = nic->qps[number];

		if (qp && !is_verbs(qp) && unresolved_nonce(qp->nonce) == nonce)
			return qp;
	}
	return NULL;
}

/* A QP must not become well known by chance. */
static uint64_t random_nonce(const struct braid_nic *nic)
{
	uint64_t nonce = nic->config.random(nic->config.host);

	return nonce_is_well_known(nonce) ? ~nonce : nonce;
}

enum braid_status qp_create(struct braid_nic *nic, const struct braid_create_qp *command,
			    struct braid_address *address)
{
	struct qp candidate = {
		.nic = nic,
		.send_cq = find_cq(nic, command->send_cq),
		.receive_cq = find_cq(nic, command->receive_cq),
		.type = le32toh(command->type),
		.flags = le32toh(command->flags),
		.memory = le64toh(command->memory),
		.job_key = le64toh(command->job_key),
		.timeout = le32toh(command->timeout_ms) * MSEC,
		.pd = le32toh(command->pd),
		.doorbell_page = le32toh(command->doorbell_page),
		.send_depth = le32toh(command->send_depth),
		.receive_depth = le32toh(command->receive_depth),
	};
	struct rq *srq = le32toh(command->srq) < BRAID_MAX_SRQS ? nic->srqs[le32toh(command->srq)] :
								  NULL;
	struct qp *qp;
	size_t size = sizeof(*qp);

	if (!is_valid(&candidate, command, srq))
		return BRAID_STATUS_INVALID;
	if (nonce_is_well_known(le64toh(command->nonce)) &&
	    qp_resolve(nic, unresolved_nonce(le64toh(command->nonce))))
		return BRAID_STATUS_KEY_IN_USE;
	if (candidate.flags & BRAID_QP_ANY_RQE)
		size += candidate.receive_depth * sizeof(*qp->stack);
	candidate.number = allocate_number(nic, &candidate);
	qp = candidate.number ? malloc(size) : NULL;
	if (!qp)
		return BRAID_STATUS_NO_RESOURCES;

	*qp = candidate;
	qp->nonce = le64toh(command->nonce) ?: random_nonce(nic);
	qp->tenant = &nic->tenants[qp->doorbell_page];
	timer_init(&qp->retry, qp_retry);
	list_init(&qp->active_entry);
	list_init(&qp->wqes);
	list_init(&qp->mws);
	list_init(&qp->spare_rqes);
	list_init(&qp->rx_ops);
	list_init(&qp->responses);
	if (is_verbs(qp))
		verbs_qp_init(qp, srq);
	qp->send_cq->users++;
	qp->receive_cq->users++;
	nic->qps[qp->number] = qp;
	nic_count(nic, live_qps)++;
	nic_address(nic, qp->number, qp->nonce, address);
	return BRAID_STATUS_OK;
}

static void qp_deactivate(struct qp *qp)
{
	list_remove(&qp->active_entry);
	if (list_empty(&qp->tenant->active))
		list_remove(&qp->tenant->active_entry);
}

enum braid_status qp_destroy(struct braid_nic *nic, uint64_t number)
{
	struct qp *qp = number < BRAID_MAX_QPS ? nic->qps[number] : NULL;

	if (!qp)
		return BRAID_STATUS_INVALID;
	wqes_drop(qp);
	responses_drop(qp);
	rx_ops_drop(qp);
	mws_drop(qp);
	if (is_verbs(qp))
		verbs_qp_destroy(qp);
	qp_deactivate(qp);
	timer_cancel(&nic->timers, &qp->retry);
	qp->send_cq->users--;
	qp->receive_cq->users--;
	nic->qps[number] = NULL;
	nic_count(nic, live_qps)--;
	free(qp);
	return BRAID_STATUS_OK;
}

void qp_halt(struct qp *qp)
{
	if (is_verbs(qp) && !qp->halted)
		verbs_qp_event(qp, BRAID_EVENT_QP_FATAL);
	qp->halted = true;
	dma_store32(&qp->nic->config, qp->memory + offsetof(struct braid_qp_control, status),
		    BRAID_STATUS_LOCAL_ACCESS);
}

void qp_store(struct qp *qp, uint64_t address, uint32_t value)
{
	if (!dma_store32(&qp->nic->config, address, value))
		qp_halt(qp);
}

static_assert(BRAID_SQE_PHASE == BRAID_RQE_PHASE && offsetof(struct braid_sqe, flags) == 0 &&
		      offsetof(struct braid_rqe, flags) == 0,
	      "one function reads both rings");

const void *qp_peek_ring(struct qp *qp, uint64_t ring, uint32_t depth, uint32_t count, size_t size)
{
	const uint8_t *flags;

	if (qp->halted)
		return NULL;
	flags = dma_map(&qp->nic->config, ring + (count & (depth - 1)) * size, size, false);
	if (!flags) {
		qp_halt(qp);
		return NULL;
	}
	if (!(__atomic_load_n(flags, __ATOMIC_ACQUIRE) & BRAID_SQE_PHASE) ==
	    !braid_phase(count, depth))
		return flags;
	return NULL;
}

/* Returns NULL if no SQE is posted, or if the QP may not have another WQE. */
static const struct braid_sqe *next_sqe(struct qp *qp)
{
	const struct braid_sqe *sqe = qp_peek_ring(qp, qp->memory + BRAID_RING_OFFSET,
						   qp->send_depth, qp->send_consumed, sizeof(*sqe));

	if (sqe && is_verbs(qp) &&
	    !verbs_may_start(qp, __atomic_load_n(&sqe->flags, __ATOMIC_RELAXED)))
		return NULL;
	if (!sqe || wqe_has_room(qp))
		return sqe;
	/* A QP at its own limit needs no timer, because its next completion reactivates it. */
	if (qp->wqe_count < BRAID_MAX_OPERATIONS)
		timer_reduce(&qp->nic->timers, &qp->retry, qp->nic->now + RETRY_INTERVAL);
	return NULL;
}

static bool read_rqe(struct qp *qp, struct braid_rqe *rqe)
{
	const void *slot = qp_peek_ring(qp, qp->memory + braid_receive_ring_offset(qp->send_depth),
					qp->receive_depth, qp->receive_consumed, sizeof(*rqe));

	if (!slot)
		return false;
	dma_snapshot(rqe, slot, sizeof(*rqe));
	qp->receive_consumed++;
	return true;
}

bool qp_take_rqe(struct qp *qp, struct braid_rqe *rqe)
{
	if (!(qp->flags & BRAID_QP_ANY_RQE))
		return read_rqe(qp, rqe);
	while (qp->stacked < qp->receive_depth && read_rqe(qp, &qp->stack[qp->stacked]))
		qp->stacked++;
	if (!qp->stacked)
		return false;
	*rqe = qp->stack[--qp->stacked];
	return true;
}

/* Tells the QP's user whether the NIC is polling, and so whether a doorbell is needed. */
static void set_polling(struct qp *qp, enum braid_polling polling)
{
	if (qp->nic->config.polls)
		qp_store_control(qp, polling, polling);
}

void qp_activate(struct qp *qp)
{
	struct braid_nic *nic = qp->nic;

	set_polling(qp, BRAID_POLLING_NOW);
	if (!list_empty(&qp->active_entry))
		return;
	if (list_empty(&qp->tenant->active))
		list_append(&nic->active, &qp->tenant->active_entry);
	list_append(&qp->tenant->active, &qp->active_entry);
	qp->active_at = nic->now;
}

/*
 * Announces a lower polling level. Returns false, and undoes that, if an SQE was posted meanwhile.
 */
static bool reduce_polling(struct qp *qp, enum braid_polling polling)
{
	if (!qp->nic->config.polls)
		return true;
	/* Either the NIC sees the next SQE, or the user sees that it must ring the doorbell. */
	set_polling(qp, polling);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!next_sqe(qp))
		return true;
	set_polling(qp, BRAID_POLLING_NOW);
	return false;
}

bool tenant_prepare_wait(struct nic_tenant *tenant)
{
	list_for_each(struct qp, qp, &tenant->active, active_entry)
		if (!reduce_polling(qp, BRAID_POLLING_SOON))
			return false;
	return true;
}

/* Starts at most budget SQEs, and returns how many it started. */
static unsigned int qp_poll(struct qp *qp, unsigned int budget)
{
	struct braid_nic *nic = qp->nic;
	const struct braid_sqe *sqe;
	unsigned int started = 0;

	for (sqe = next_sqe(qp); sqe && started < budget; sqe = next_sqe(qp)) {
		if (!wqe_start(qp, sqe))
			break;
		qp->send_consumed++;
		started++;
	}
	if (started) {
		qp_store_control(qp, send_consumed, qp->send_consumed);
		qp->active_at = nic->now;
	}
	if (!sqe && (!nic->config.polls || nic->now - qp->active_at > POLL_TIME) &&
	    reduce_polling(qp, BRAID_POLLING_NONE))
		qp_deactivate(qp);
	return started;
}

/* Serves the tenant's QPs round-robin. Polling an empty send queue counts as one SQE. */
bool tenant_poll(struct nic_tenant *tenant)
{
	const struct qp *last = container_of(tenant->active.prev, struct qp, active_entry);
	unsigned int left = TENANT_QUANTUM;
	bool worked = false;
	struct qp *qp;

	do {
		unsigned int started;

		qp = container_of(tenant->active.next, struct qp, active_entry);
		list_move_to_end(&tenant->active, &qp->active_entry);
		started = qp_poll(qp, left);
		worked |= started > 0;
		left -= started ?: 1;
	} while (left && qp != last);
	return worked;
}

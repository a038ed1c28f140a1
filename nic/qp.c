// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Queue pairs, and the reading of their rings. */
#include <stdlib.h>

#include "nic/dma.h"
#include "nic/internal.h"
#include "uapi/braid_regs.h"

static_assert(BRAID_DOORBELL_PAGES == BRAID_TENANTS, "a context is a tenant");

/* Descriptors that one context starts before the next has its turn. */
#define TURN 64

/* An empty ring is polled for this long, if only now and then. */
#define POLL_TIME MSEC

/* Other contexts do not say when they have made room, so it is looked for this often. */
#define RETRY_INTERVAL (10 * MSEC)

#define CONTROL(qp, field) ((qp)->memory + offsetof(struct braid_qp_control, field))

static bool is_valid(struct braid_nic *nic, const struct qp *qp)
{
	return qp->cq && qp->doorbell_page < BRAID_DOORBELL_PAGES &&
	       is_power_of_two(qp->send_depth) && qp->send_depth <= BRAID_MAX_SEND_DEPTH &&
	       is_power_of_two(qp->receive_depth) && qp->receive_depth <= BRAID_MAX_RECEIVE_DEPTH &&
	       qp->timeout && qp->timeout <= BRAID_MAX_TIMEOUT_MS * MSEC &&
	       dma_ring_usable(&nic->config, qp->memory,
			       braid_qp_memory_size(qp->send_depth, qp->receive_depth));
}

static void qp_retry(struct timer *timer)
{
	qp_activate(container_of(timer, struct qp, retry));
}

enum braid_status qp_create(struct braid_nic *nic, const struct braid_create_qp *command,
			    struct braid_address *address)
{
	const struct braid_network *network = nic->config.network;
	uint32_t cq = le32toh(command->cq);
	struct qp wanted = {
		.nic = nic,
		.cq = cq < BRAID_MAX_CQS ? nic->cqs[cq] : NULL,
		.memory = le64toh(command->memory),
		.job_key = le64toh(command->job_key),
		.timeout = le32toh(command->timeout_ms) * MSEC,
		.pd = le32toh(command->pd),
		.doorbell_page = le32toh(command->doorbell_page),
		.send_depth = le32toh(command->send_depth),
		.receive_depth = le32toh(command->receive_depth),
	};
	struct qp *qp;

	if (!is_valid(nic, &wanted))
		return BRAID_STATUS_INVALID;
	qp = nic_count(nic, live_qps) < BRAID_MAX_QPS - 1 ? malloc(sizeof(*qp)) : NULL;
	if (!qp)
		return BRAID_STATUS_NO_RESOURCES;

	do
		nic->last_qp = nic->last_qp % (BRAID_MAX_QPS - 1) + 1;
	while (nic->qps[nic->last_qp]);
	*qp = wanted;
	qp->number = (uint16_t)nic->last_qp;
	qp->nonce = nic->config.public_nonce ?: nic->config.random(nic->config.host);
	qp->context = &nic->contexts[qp->doorbell_page];
	timer_init(&qp->retry, qp_retry);
	list_init(&qp->in_active);
	list_init(&qp->requests);
	list_init(&qp->spare_buffers);
	list_init(&qp->admissions);
	list_init(&qp->responses);
	qp->cq->users++;
	nic->qps[qp->number] = qp;
	nic_count(nic, live_qps)++;
	nic_address(&network->local, network->max_packet, qp->number, qp->nonce, address);
	return BRAID_STATUS_OK;
}

static void qp_deactivate(struct qp *qp)
{
	list_remove(&qp->in_active);
	if (list_empty(&qp->context->active))
		list_remove(&qp->context->in_active);
}

enum braid_status qp_destroy(struct braid_nic *nic, uint64_t number)
{
	struct qp *qp = number < BRAID_MAX_QPS ? nic->qps[number] : NULL;

	if (!qp)
		return BRAID_STATUS_INVALID;
	requests_drop(qp);
	responses_drop(qp);
	admissions_drop(qp);
	qp_deactivate(qp);
	timer_cancel(&nic->timers, &qp->retry);
	qp->cq->users--;
	nic->qps[number] = NULL;
	nic_count(nic, live_qps)--;
	free(qp);
	return BRAID_STATUS_OK;
}

void qp_halt(struct qp *qp)
{
	qp->halted = true;
	dma_store32(&qp->nic->config, CONTROL(qp, status), BRAID_STATUS_LOCAL_ACCESS);
}

static void store_control(struct qp *qp, uint64_t address, uint32_t value)
{
	if (!dma_store32(&qp->nic->config, address, value))
		qp_halt(qp);
}

static_assert(BRAID_SQE_PHASE == BRAID_RQE_PHASE && offsetof(struct braid_sqe, flags) == 0 &&
		      offsetof(struct braid_rqe, flags) == 0,
	      "one function reads both rings");

/* The descriptor with this count, if the host has posted it. It is still the host's to change. */
static const void *posted(struct qp *qp, uint32_t ring, uint32_t depth, uint32_t count, size_t size)
{
	const uint8_t *flags;

	if (qp->halted)
		return NULL;
	flags = dma_map(&qp->nic->config, qp->memory + ring + (count & (depth - 1)) * size, size,
			false);
	if (!flags) {
		qp_halt(qp);
		return NULL;
	}
	if (!(__atomic_load_n(flags, __ATOMIC_ACQUIRE) & BRAID_SQE_PHASE) ==
	    !braid_phase(count, depth))
		return flags;
	return NULL;
}

static const struct braid_sqe *next_send(struct qp *qp)
{
	const struct braid_sqe *sqe = posted(qp, BRAID_RING_OFFSET, qp->send_depth,
					     qp->send_consumed, sizeof(*sqe));

	if (!sqe || request_has_room(qp))
		return sqe;
	/* At its own limit, only its own completions can help, and those wake it. */
	if (qp->request_count < BRAID_MAX_OPERATIONS)
		timer_fire_by(&qp->nic->timers, &qp->retry, qp->nic->now + RETRY_INTERVAL);
	return NULL;
}

bool qp_peek_receive(struct qp *qp, struct braid_rqe *rqe)
{
	const void *slot = posted(qp, braid_receive_ring_offset(qp->send_depth), qp->receive_depth,
				  qp->receive_consumed, sizeof(*rqe));

	if (slot)
		dma_snapshot(rqe, slot, sizeof(*rqe));
	return slot;
}

static void say_polling(struct qp *qp, enum braid_polling polling)
{
	if (qp->nic->config.polls)
		store_control(qp, CONTROL(qp, polling), polling);
}

void qp_activate(struct qp *qp)
{
	struct braid_nic *nic = qp->nic;

	say_polling(qp, BRAID_POLLING_NOW);
	if (!list_empty(&qp->in_active))
		return;
	if (list_empty(&qp->context->active))
		list_append(&nic->active, &qp->context->in_active);
	list_append(&qp->context->active, &qp->in_active);
	qp->active_at = nic->now;
}

/* Returns false if a descriptor came meanwhile. */
static bool poll_less(struct qp *qp, enum braid_polling polling)
{
	if (!qp->nic->config.polls)
		return true;
	/* Either we see the next descriptor, or its poster sees that it must ring. */
	say_polling(qp, polling);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!next_send(qp))
		return true;
	say_polling(qp, BRAID_POLLING_NOW);
	return false;
}

bool context_rest(struct context *context)
{
	list_for_each(struct qp, qp, &context->active, in_active)
		if (!poll_less(qp, BRAID_POLLING_SOON))
			return false;
	return true;
}

/* Returns how many operations it started. */
static unsigned int qp_poll(struct qp *qp, unsigned int most)
{
	struct braid_nic *nic = qp->nic;
	const struct braid_sqe *sqe;
	unsigned int started = 0;

	for (sqe = next_send(qp); sqe && started < most; sqe = next_send(qp)) {
		if (!request_start(qp, sqe))
			break;
		qp->send_consumed++;
		started++;
	}
	if (started) {
		store_control(qp, CONTROL(qp, send_consumed), qp->send_consumed);
		qp->active_at = nic->now;
	}
	if (!sqe && (!nic->config.polls || nic->now - qp->active_at > POLL_TIME) &&
	    poll_less(qp, BRAID_POLLING_NONE))
		qp_deactivate(qp);
	return started;
}

/* Its queue pairs go round, and a look at an empty ring costs as much as a descriptor. */
bool context_poll(struct context *context)
{
	const struct qp *last = container_of(context->active.prev, struct qp, in_active);
	unsigned int left = TURN;
	bool worked = false;
	struct qp *qp;

	do {
		unsigned int started;

		qp = container_of(context->active.next, struct qp, in_active);
		list_move_to_end(&context->active, &qp->in_active);
		started = qp_poll(qp, left);
		worked |= started > 0;
		left -= started ?: 1;
	} while (left && qp != last);
	return worked;
}

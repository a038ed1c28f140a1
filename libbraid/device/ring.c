// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates and destroys CQ and QP rings, arms a CQ, and rings a QP's doorbell. */
#include "libbraid/device/ring.h"

int cq_ring_create(struct cq_ring *cq, struct braid_device *device, uint32_t depth,
		   const struct braid_event_target *events, struct braid_error *error)
{
	int err = device->backend->create_cq(device, depth, events, &cq->rings, error);

	if (err)
		return err;
	cq->control = cq->rings.memory;
	cq->entries = cq->rings.memory + BRAID_RING_OFFSET;
	cq->depth = depth;
	cq->consumed = 0;
	return 0;
}

void cq_ring_destroy(struct cq_ring *cq, struct braid_device *device)
{
	device->backend->destroy_cq(device, &cq->rings);
}

void cq_ring_disown(struct cq_ring *cq, uint32_t qp)
{
	struct braid_cqe *cqe;

	for (uint32_t i = 0; i < cq->depth && (cqe = cq_ring_entry(cq, cq->consumed + i)); i++) {
		if (le16toh(cqe->qp) == qp)
			cqe->qp = 0;
	}
}

int qp_ring_create(struct qp_ring *qp, struct braid_device *device,
		   const struct braid_qp_params *params, struct braid_error *error)
{
	int err;

	*qp = (struct qp_ring){
		.device = device,
		.send_depth = params->send_depth,
		.receive_depth = params->receive_depth,
	};
	err = device->backend->create_qp(device, params, &qp->rings, &qp->address, error);
	if (err)
		return err;
	qp->control = qp->rings.memory;
	qp->sends = qp->rings.memory + BRAID_RING_OFFSET;
	qp->receives = qp->rings.memory + braid_receive_ring_offset(qp->send_depth);
	return 0;
}

void qp_ring_destroy(struct qp_ring *qp)
{
	qp->device->backend->destroy_qp(qp->device, &qp->rings);
}

void cq_ring_fork_child(struct cq_ring *cq)
{
	static struct braid_cqe blank;

	cq->control = NULL;
	cq->entries = &blank;
	cq->depth = 1;
	cq->consumed = 0;
}

/* The send ring is left full, so nothing is ever posted and the doorbell is never rung. */
void qp_ring_fork_child(struct qp_ring *qp)
{
	static const struct braid_qp_control blank;

	qp->control = &blank;
	qp->sends = NULL;
	qp->receives = NULL;
	qp->send_consumed = 0;
	qp->send_posted = qp->send_notified = qp->send_depth;
}

/* Orders earlier stores before later loads, and before a store to the doorbell page. */
static void device_fence(void)
{
#if defined(__x86_64__)
	/* Compilers prefer a locked instruction, which QEMU drops in a guest with one CPU. */
	__asm__ volatile("mfence" ::: "memory");
#elif defined(__aarch64__)
	__asm__ volatile("dmb osh" ::: "memory");
#else
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

void cq_ring_arm(struct cq_ring *cq, struct braid_device *device)
{
	if (__atomic_load_n(device->gone, __ATOMIC_RELAXED))
		return;
	__atomic_store_n(&cq->control->armed, htole32(le32toh(cq->control->armed) + 1),
			 __ATOMIC_RELEASE);
	device_fence();
	if (device->backend->start_async_progress)
		device->backend->start_async_progress(device);
}

void qp_ring_doorbell(struct qp_ring *qp, bool more_may_follow)
{
	struct braid_device *device = qp->device;
	uint32_t polling;

	if (!device->doorbell) {
		qp->send_notified = qp->send_posted;
		device->backend->doorbell(device, qp->rings.number, more_may_follow);
		return;
	}
	device_fence();
	polling = le32toh(__atomic_load_n(&qp->control->polling, __ATOMIC_RELAXED));
	/*
	 * The NIC will poll soon. If it has not by the next flush, that flush rings the doorbell.
	 */
	if (polling == BRAID_POLLING_SOON && more_may_follow)
		return;
	qp->send_notified = qp->send_posted;
	if (polling != BRAID_POLLING_NOW && qp_ring_consumed(qp) != qp->send_posted)
		*device->doorbell = htole32(qp->rings.number);
}

bool qp_ring_receives_need_doorbell(const struct qp_ring *qp)
{
	device_fence();
	return le32toh(__atomic_load_n(&qp->control->state, __ATOMIC_RELAXED)) == BRAID_QPS_ERR;
}

void device_doorbell(struct braid_device *device, uint32_t qp)
{
	if (device->doorbell)
		*device->doorbell = htole32(qp);
	else
		device->backend->doorbell(device, qp, false);
}

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The host's end of the CQ and QP rings in uapi/braid_queue.h. This is the whole data path to the
 * NIC, which runs in another thread or another process.
 */
#ifndef BRAID_LIBBRAID_DEVICE_RING_H
#define BRAID_LIBBRAID_DEVICE_RING_H

#include <endian.h>

#include "libbraid/device/backend.h"

/* No interrupt says that a full send ring has space again, so a sleeper wakes this often. */
#define RING_RETRY_INTERVAL MSEC

struct cq_ring {
	struct braid_rings rings;
	struct braid_cq_control *control;
	struct braid_cqe *entries;
	uint32_t depth;
	uint32_t consumed;
};

struct qp_ring {
	struct braid_device *device;
	struct braid_rings rings;
	struct braid_address address;
	const struct braid_qp_control *control;
	struct braid_sqe *sends;
	struct braid_rqe *receives;
	uint32_t send_depth;
	uint32_t send_posted;
	uint32_t send_notified; /* send_posted at the last doorbell */
	uint32_t send_consumed; /* cached, so that posting stays off the NIC's cache line */
	uint32_t receive_depth;
	uint32_t receive_posted;
};

int cq_ring_create(struct cq_ring *cq, struct braid_device *device, uint32_t depth,
		   const struct braid_event_target *events, struct braid_error *error);
void cq_ring_destroy(struct cq_ring *cq, struct braid_device *device);
/* Sets the QP number of a destroyed QP's unread CQEs to zero, because its number may be reused. */
void cq_ring_disown(struct cq_ring *cq, uint32_t qp);
/* Asks for an interrupt at the next CQE. Poll once more afterwards, or a CQE may be missed. */
void cq_ring_arm(struct cq_ring *cq, struct braid_device *device);

int qp_ring_create(struct qp_ring *qp, struct braid_device *device,
		   const struct braid_qp_params *params, struct braid_error *error);
void qp_ring_destroy(struct qp_ring *qp);
void qp_ring_doorbell(struct qp_ring *qp, bool more_may_follow);
/* Call this after posting RQEs to a verbs QP. If it is true, only a doorbell gets them flushed. */
bool qp_ring_receives_need_doorbell(const struct qp_ring *qp);
/* Rings a QP's doorbell, whatever has been posted. */
void device_doorbell(struct braid_device *device, uint32_t qp);

/* In a forked child, these replace the parent's rings with empty ones that no NIC serves. */
void cq_ring_fork_child(struct cq_ring *cq);
void qp_ring_fork_child(struct qp_ring *qp);

/* Returns the CQE at this running count, or NULL if the NIC has not written it yet. */
static inline struct braid_cqe *cq_ring_entry(const struct cq_ring *cq, uint32_t count)
{
	struct braid_cqe *cqe = &cq->entries[count & (cq->depth - 1)];
	bool phase = __atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & BRAID_CQE_PHASE;

	return phase == braid_phase(count, cq->depth) ? cqe : NULL;
}

static inline const struct braid_cqe *cq_ring_peek(const struct cq_ring *cq)
{
	return cq_ring_entry(cq, cq->consumed);
}

static inline void cq_ring_consume(struct cq_ring *cq)
{
	__atomic_store_n(&cq->control->consumed, htole32(++cq->consumed), __ATOMIC_RELEASE);
}

/* Returns the free space in the send ring, without reading the NIC's consumer count again. */
static inline uint32_t qp_ring_cached_space(const struct qp_ring *qp)
{
	return qp->send_depth - min_u64(qp->send_posted - qp->send_consumed, qp->send_depth);
}

static inline uint32_t qp_ring_consumed(const struct qp_ring *qp)
{
	return le32toh(__atomic_load_n(&qp->control->send_consumed, __ATOMIC_ACQUIRE));
}

static inline bool qp_ring_has_space_for(struct qp_ring *qp, uint32_t count)
{
	if (likely(qp_ring_cached_space(qp) >= count))
		return true;
	qp->send_consumed = qp_ring_consumed(qp);
	return qp_ring_cached_space(qp) >= count;
}

static inline bool qp_ring_has_space(struct qp_ring *qp)
{
	return qp_ring_has_space_for(qp, 1);
}

/* Returns the next SQE, cleared up to its inline data. The send ring must have space. */
static inline struct braid_sqe *qp_ring_prepare(struct qp_ring *qp, enum braid_opcode opcode,
						const struct braid_address *to, uint32_t wr_id)
{
	struct braid_sqe *sqe = &qp->sends[qp->send_posted & (qp->send_depth - 1)];

	sqe->opcode = opcode;
	sqe->flags2 = 0;
	sqe->wr_id = htole32(wr_id);
	sqe->destination = *to;
	memset(&sqe->length, 0,
	       offsetof(struct braid_sqe, data) - offsetof(struct braid_sqe, length));
	return sqe;
}

/* Hands the SQE to the NIC, which may not notice it until qp_ring_flush() rings the doorbell. */
static inline void qp_ring_post(struct qp_ring *qp, struct braid_sqe *sqe, uint8_t flags)
{
	if (braid_phase(qp->send_posted++, qp->send_depth))
		flags |= BRAID_SQE_PHASE;
	__atomic_store_n(&sqe->flags, flags, __ATOMIC_RELEASE);
}

static inline void qp_ring_flush(struct qp_ring *qp)
{
	if (qp->send_notified != qp->send_posted)
		qp_ring_doorbell(qp, false);
}

/* Does the same, but the NIC may wait briefly for more WQEs to put in the same packet. */
static inline void qp_ring_flush_soon(struct qp_ring *qp)
{
	if (qp->send_notified != qp->send_posted)
		qp_ring_doorbell(qp, true);
}

/* Returns the latest SQE if the NIC has yet to read it, or else NULL. */
static inline struct braid_sqe *qp_ring_last_unread(const struct qp_ring *qp)
{
	if (qp_ring_consumed(qp) == qp->send_posted)
		return NULL;
	return &qp->sends[(qp->send_posted - 1) & (qp->send_depth - 1)];
}

static inline void qp_ring_post_receive(struct qp_ring *qp, void *buffer, size_t length,
					uint64_t key, uint32_t wr_id)
{
	struct braid_rqe *rqe = &qp->receives[qp->receive_posted & (qp->receive_depth - 1)];
	uint8_t flags = braid_phase(qp->receive_posted++, qp->receive_depth) ? BRAID_RQE_PHASE : 0;

	rqe->wr_id = htole32(wr_id);
	rqe->length = htole64(length);
	rqe->address = htole64((uintptr_t)buffer);
	rqe->key = htole64(key);
	__atomic_store_n(&rqe->flags, flags, __ATOMIC_RELEASE);
}

/* Returns true if the NIC will never again complete a WQE of this QP. */
static inline bool qp_ring_stopped(const struct qp_ring *qp)
{
	return __atomic_load_n(qp->device->gone, __ATOMIC_RELAXED) ||
	       __atomic_load_n(&qp->control->status, __ATOMIC_RELAXED);
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The process's end of the rings in uapi/braid_queue.h: the whole data path to
 * the NIC, which is another thread or another process.
 */
#ifndef BRAID_DEVICE_RING_H
#define BRAID_DEVICE_RING_H

#include <endian.h>

#include "provider/device/backend.h"

/* No interrupt tells of room in a send ring. */
#define RING_RETRY MSEC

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
	uint32_t send_rung; /* send_posted at the last doorbell */
	uint32_t send_consumed; /* as last seen, to keep off the NIC's cache line */
	uint32_t receive_depth;
	uint32_t receive_posted;
};

int cq_ring_create(struct cq_ring *cq, struct braid_device *device, uint32_t depth,
		   struct braid_error *error);
void cq_ring_destroy(struct cq_ring *cq, struct braid_device *device);
/* Gives a destroyed queue pair's unread entries the number zero, since its own may be reused. */
void cq_ring_disown(struct cq_ring *cq, uint32_t qp);
/* Asks for an interrupt at the next entry. Look at the ring once more afterwards. */
void cq_ring_arm(struct cq_ring *cq, struct braid_device *device);

int qp_ring_create(struct qp_ring *qp, struct braid_device *device,
		   const struct braid_qp_params *params, struct braid_error *error);
void qp_ring_destroy(struct qp_ring *qp);
void qp_ring_doorbell(struct qp_ring *qp, bool more_may_follow);

/* In a forked child: puts blanks, which no NIC serves, in the place of the parent's rings. */
void cq_ring_forget(struct cq_ring *cq);
void qp_ring_forget(struct qp_ring *qp);

/* The entry with this count, or NULL if the NIC has not written it yet. */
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

static inline bool qp_ring_seemed_full(const struct qp_ring *qp)
{
	return qp->send_posted - qp->send_consumed >= qp->send_depth;
}

static inline uint32_t qp_ring_consumed(const struct qp_ring *qp)
{
	return le32toh(__atomic_load_n(&qp->control->send_consumed, __ATOMIC_ACQUIRE));
}

static inline bool qp_ring_has_room(struct qp_ring *qp)
{
	if (likely(!qp_ring_seemed_full(qp)))
		return true;
	qp->send_consumed = qp_ring_consumed(qp);
	return !qp_ring_seemed_full(qp);
}

/* The next send descriptor, of which there must be room for one, cleared up to its data. */
static inline struct braid_sqe *qp_ring_prepare(struct qp_ring *qp, enum braid_opcode opcode,
						const struct braid_address *to, uint32_t request)
{
	struct braid_sqe *sqe = &qp->sends[qp->send_posted & (qp->send_depth - 1)];

	sqe->opcode = opcode;
	sqe->request = htole32(request);
	sqe->destination = *to;
	memset(&sqe->length, 0,
	       offsetof(struct braid_sqe, data) - offsetof(struct braid_sqe, length));
	return sqe;
}

/* The NIC may not notice until qp_ring_flush(). */
static inline void qp_ring_post(struct qp_ring *qp, struct braid_sqe *sqe, uint8_t flags)
{
	if (braid_phase(qp->send_posted++, qp->send_depth))
		flags |= BRAID_SQE_PHASE;
	__atomic_store_n(&sqe->flags, flags, __ATOMIC_RELEASE);
}

static inline void qp_ring_flush(struct qp_ring *qp)
{
	if (qp->send_rung != qp->send_posted)
		qp_ring_doorbell(qp, false);
}

/* The same, but the NIC may wait briefly for more, to put in the same packet. */
static inline void qp_ring_flush_soon(struct qp_ring *qp)
{
	if (qp->send_rung != qp->send_posted)
		qp_ring_doorbell(qp, true);
}

static inline void qp_ring_post_receive(struct qp_ring *qp, void *buffer, size_t length,
					uint64_t key, uint32_t request)
{
	struct braid_rqe *rqe = &qp->receives[qp->receive_posted & (qp->receive_depth - 1)];
	uint8_t flags = braid_phase(qp->receive_posted++, qp->receive_depth) ? BRAID_RQE_PHASE : 0;

	rqe->request = htole32(request);
	rqe->length = htole64(length);
	rqe->address = htole64((uintptr_t)buffer);
	rqe->key = htole64(key);
	__atomic_store_n(&rqe->flags, flags, __ATOMIC_RELEASE);
}

/* Whether the NIC will never again complete anything of this queue pair's. */
static inline bool qp_ring_stopped(const struct qp_ring *qp)
{
	return __atomic_load_n(qp->device->gone, __ATOMIC_RELAXED) ||
	       __atomic_load_n(&qp->control->status, __ATOMIC_RELAXED);
}

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/copier.h"

#include <errno.h>
#include <stdlib.h>

#define BUFFER_SIZE (16 * KIB)
#define DEPTH 1

static int open_queues(struct copier *copier, struct braid_error *error)
{
	const struct braid_qp_params params = {
		.cq = &copier->cq.rings,
		.send_depth = DEPTH,
		.receive_depth = DEPTH,
		.timeout_ms = BRAID_MAX_TIMEOUT_MS,
	};
	struct braid_device *device = copier->pinner->device;
	int err = cq_ring_create(&copier->cq, device, DEPTH, error);

	if (err)
		return err;
	err = qp_ring_create(&copier->qp, device, &params, error);
	if (err)
		cq_ring_destroy(&copier->cq, device);
	return err;
}

static void free_buffer(struct copier *copier)
{
	pin_release(copier->pinner, &copier->pin);
	free(copier->buffer);
}

static int copier_open(struct copier *copier, struct braid_error *error)
{
	int err = -ENOMEM;

	copier->buffer = aligned_alloc(BUFFER_SIZE, BUFFER_SIZE);
	if (copier->buffer)
		err = pin_acquire_private(copier->pinner, copier->buffer, BUFFER_SIZE,
					  BRAID_ACCESS_REMOTE_READ | BRAID_ACCESS_REMOTE_WRITE,
					  &copier->pin);
	if (err)
		braid_fail(error, err, "cannot pin %llu KiB for small copies: %s (check ulimit -l)",
			   BUFFER_SIZE / KIB, strerror(-err));
	else
		err = open_queues(copier, error);
	if (err)
		free_buffer(copier);
	return err;
}

int copier_get(struct copier *copier, struct pinner *pinner, struct braid_error *error)
{
	int err;

	copier->pinner = pinner;
	err = copier->users ? 0 : copier_open(copier, error);
	copier->users += !err;
	return err;
}

void copier_put(struct copier *copier)
{
	if (--copier->users)
		return;
	qp_ring_destroy(&copier->qp);
	cq_ring_destroy(&copier->cq, copier->pinner->device);
	free_buffer(copier);
}

/* The far memory is the operation's local end, so it needs no rights that a peer could use. */
static bool transfer(struct copier *copier, enum braid_opcode opcode, uint64_t key,
		     uint64_t address, size_t length)
{
	struct qp_ring *qp = &copier->qp;
	const struct braid_cqe *cqe;
	struct braid_sqe *sqe;
	bool done;

	if (qp_ring_stopped(qp))
		return false;
	sqe = qp_ring_prepare(qp, opcode, &qp->address, 0);
	sqe->length = htole64(length);
	sqe->local_address = htole64(address);
	sqe->local_key = htole64(key);
	sqe->remote_address = htole64((uintptr_t)copier->buffer);
	sqe->remote_key = htole64(copier->pin.region.key);
	qp_ring_post(qp, sqe, 0);
	qp_ring_flush(qp);
	while (!(cqe = cq_ring_peek(&copier->cq))) {
		if (qp_ring_stopped(qp))
			return false;
	}
	done = !cqe->status;
	cq_ring_consume(&copier->cq);
	return done;
}

void copier_read(struct copier *copier, uint64_t key, uint64_t address, void *to, size_t length)
{
	for (size_t at = 0; at < length && !copier->failed; at += BUFFER_SIZE) {
		size_t step = min_u64(length - at, BUFFER_SIZE);

		copier->failed = !transfer(copier, BRAID_OP_WRITE, key, address + at, step);
		memcpy(to + at, copier->buffer, step);
	}
}

void copier_write(struct copier *copier, uint64_t key, uint64_t address, const void *from,
		  size_t length)
{
	for (size_t at = 0; at < length && !copier->failed; at += BUFFER_SIZE) {
		size_t step = min_u64(length - at, BUFFER_SIZE);

		memcpy(copier->buffer, from + at, step);
		copier->failed = !transfer(copier, BRAID_OP_READ, key, address + at, step);
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Copies to and from device memory through a bounce buffer, by loopback RDMA reads and writes. */
#include "libbraid/device/hmem_copy.h"

#define BUFFER_SIZE (16 * KIB)
#define DEPTH 1

static int hmem_copy_open(struct hmem_copy *hmem_copy, struct braid_error *error)
{
	static const struct qp_client_config config = {
		.bounce_count = 1,
		.bounce_size = BUFFER_SIZE,
		.access = BRAID_ACCESS_REMOTE_READ | BRAID_ACCESS_REMOTE_WRITE,
	};
	const struct braid_qp_params params = {
		.cq = &hmem_copy->cq.rings,
		.send_depth = DEPTH,
		.receive_depth = DEPTH,
		.timeout_ms = BRAID_MAX_TIMEOUT_MS,
	};
	struct braid_device *device = hmem_copy->mr_cache->device;
	int err = cq_ring_create(&hmem_copy->cq, device, DEPTH, NULL, error);

	if (err)
		return err;
	err = qp_client_init(&hmem_copy->client, hmem_copy->mr_cache, &config);
	if (err)
		braid_fail(error, err, "cannot pin %llu KiB for small copies: %s (check ulimit -l)",
			   BUFFER_SIZE / KIB, strerror(-err));
	else
		err = qp_client_start(&hmem_copy->client, &params, error);
	if (err)
		cq_ring_destroy(&hmem_copy->cq, device);
	return err;
}

int hmem_copy_get(struct hmem_copy *hmem_copy, struct mr_cache *mr_cache, struct braid_error *error)
{
	int err;

	hmem_copy->mr_cache = mr_cache;
	err = hmem_copy->users ? 0 : hmem_copy_open(hmem_copy, error);
	hmem_copy->users += !err;
	return err;
}

void hmem_copy_put(struct hmem_copy *hmem_copy)
{
	if (--hmem_copy->users)
		return;
	qp_ring_destroy(&hmem_copy->client.ring);
	cq_ring_destroy(&hmem_copy->cq, hmem_copy->mr_cache->device);
	qp_client_destroy(&hmem_copy->client);
}

static void *bounce_buffer(const struct hmem_copy *hmem_copy)
{
	return qp_client_bounce_buffer(&hmem_copy->client, 0);
}

/* The device memory is the operation's local end, so its MR needs no remote access rights. */
static bool transfer(struct hmem_copy *hmem_copy, enum braid_opcode opcode, uint64_t key,
		     uint64_t address, size_t length)
{
	struct qp_ring *qp = &hmem_copy->client.ring;
	const struct braid_cqe *cqe;
	struct braid_sqe *sqe;
	bool done;

	if (qp_ring_stopped(qp))
		return false;
	sqe = qp_ring_prepare(qp, opcode, &qp->address, 0);
	sqe->length = htole64(length);
	sqe->local_address = htole64(address);
	sqe->local_key = htole64(key);
	sqe->remote_address = htole64((uintptr_t)bounce_buffer(hmem_copy));
	sqe->remote_key = htole64(hmem_copy->client.mr.handle.key);
	qp_ring_post(qp, sqe, 0);
	qp_ring_flush(qp);
	while (!(cqe = cq_ring_peek(&hmem_copy->cq))) {
		if (qp_ring_stopped(qp))
			return false;
	}
	done = !cqe->status;
	cq_ring_consume(&hmem_copy->cq);
	return done;
}

void hmem_copy_read(struct hmem_copy *hmem_copy, uint64_t key, uint64_t address, void *to,
		    size_t length)
{
	for (size_t at = 0; at < length && !hmem_copy->failed; at += BUFFER_SIZE) {
		size_t step = min_u64(length - at, BUFFER_SIZE);

		hmem_copy->failed = !transfer(hmem_copy, BRAID_OP_WRITE, key, address + at, step);
		memcpy(to + at, bounce_buffer(hmem_copy), step);
	}
}

void hmem_copy_write(struct hmem_copy *hmem_copy, uint64_t key, uint64_t address, const void *from,
		     size_t length)
{
	for (size_t at = 0; at < length && !hmem_copy->failed; at += BUFFER_SIZE) {
		size_t step = min_u64(length - at, BUFFER_SIZE);

		memcpy(bounce_buffer(hmem_copy), from + at, step);
		hmem_copy->failed = !transfer(hmem_copy, BRAID_OP_READ, key, address + at, step);
	}
}

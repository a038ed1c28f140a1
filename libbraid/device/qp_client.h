/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What every user of a QP needs besides its rings: registered receive buffers, registered bounce
 * buffers for sends, and an allocator of wr_ids.
 *
 * A wr_id is a small index, so the user keeps the state of each outstanding WQE in an array of its
 * own. Nothing here allocates memory after qp_client_init().
 */
#ifndef BRAID_LIBBRAID_DEVICE_QP_CLIENT_H
#define BRAID_LIBBRAID_DEVICE_QP_CLIENT_H

#include "libbraid/device/mr_cache.h"
#include "libbraid/device/ring.h"

#define QP_NO_BOUNCE UINT16_MAX

/*
 * Allocates the indices below a limit. The latest to be freed is reused first, so the memory behind
 * high indices is touched only if a burst needs it.
 */
struct qp_indices {
	uint16_t *freed; /* a stack */
	uint32_t freed_count;
	uint32_t available;
	uint32_t high_water; /* no index from here on has ever been allocated */
};

struct qp_client_config {
	uint32_t wr_id_count;
	uint32_t receive_count;
	uint32_t receive_size;
	uint32_t bounce_count;
	uint32_t bounce_size;
	uint32_t access; /* BRAID_ACCESS_* for the MR of the buffers */
};

struct qp_client {
	struct qp_ring ring;
	struct qp_client_config config;
	struct qp_indices wr_ids;
	struct qp_indices bounces;
	void *memory; /* the receive buffers, and then the bounce buffers */
	struct mr_ref mr;
	struct mr_cache *mr_cache;
};

/* Allocates and registers the buffers. Returns 0 or an error of mr_get_private(). */
int qp_client_init(struct qp_client *client, struct mr_cache *mr_cache,
		   const struct qp_client_config *config);
/* Creates the QP and posts every receive buffer. If that fails, it also destroys the client. */
int qp_client_start(struct qp_client *client, const struct braid_qp_params *params,
		    struct braid_error *error);
/* The caller first destroys the ring, and then completes the WQEs that were outstanding. */
void qp_client_destroy(struct qp_client *client);

static inline size_t qp_client_memory_size(const struct qp_client_config *config)
{
	return (size_t)config->receive_count * config->receive_size +
	       (size_t)config->bounce_count * config->bounce_size;
}

/* An index must be available. */
static inline uint32_t qp_index_get(struct qp_indices *indices)
{
	indices->available--;
	return likely(indices->freed_count) ? indices->freed[--indices->freed_count] :
					      indices->high_water++;
}

static inline void qp_index_put(struct qp_indices *indices, uint32_t index)
{
	indices->available++;
	indices->freed[indices->freed_count++] = index;
}

/* The wr_id of a receive is the index of its buffer. */
static inline void *qp_client_receive_buffer(const struct qp_client *client, uint32_t index)
{
	return client->memory + (size_t)index * client->config.receive_size;
}

static inline void qp_client_post_receive(struct qp_client *client, uint32_t index)
{
	qp_ring_post_receive(&client->ring, qp_client_receive_buffer(client, index),
			     client->config.receive_size, client->mr.handle.key, index);
}

static inline void *qp_client_bounce_buffer(const struct qp_client *client, uint32_t bounce)
{
	return qp_client_receive_buffer(client, client->config.receive_count) +
	       (size_t)bounce * client->config.bounce_size;
}

/* Prepares the next SQE under a newly allocated wr_id. The send ring must have space. */
static inline struct braid_sqe *qp_client_prepare(struct qp_client *client,
						  enum braid_opcode opcode,
						  const struct braid_address *to, uint32_t *wr_id)
{
	*wr_id = qp_index_get(&client->wr_ids);
	return qp_ring_prepare(&client->ring, opcode, to, *wr_id);
}

/* Allocates a bounce buffer, and makes it the local buffer of the SQE. One must be available. */
static inline void *qp_client_get_bounce(struct qp_client *client, struct braid_sqe *sqe,
					 uint16_t *bounce)
{
	void *buffer;

	*bounce = qp_index_get(&client->bounces);
	buffer = qp_client_bounce_buffer(client, *bounce);
	sqe->local_address = htole64((uintptr_t)buffer);
	sqe->local_key = htole64(client->mr.handle.key);
	return buffer;
}

/* Frees the bounce buffer, unless it is QP_NO_BOUNCE. Returns whether there was one. */
static inline bool qp_client_put_bounce(struct qp_client *client, uint16_t *bounce)
{
	if (*bounce == QP_NO_BOUNCE)
		return false;
	qp_index_put(&client->bounces, *bounce);
	*bounce = QP_NO_BOUNCE;
	return true;
}

static inline void qp_client_put_wr_id(struct qp_client *client, uint32_t wr_id)
{
	qp_index_put(&client->wr_ids, wr_id);
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A QP that carries the switch protocol: the coll_transport of a collective's member, and of
 * braid-switch.
 */
#ifndef BRAID_LIBBRAID_DEVICE_COLL_QP_H
#define BRAID_LIBBRAID_DEVICE_COLL_QP_H

#include "collective/transport.h"
#include "util/hash.h"
#include "libbraid/device/qp_client.h"

struct coll_qp_config {
	struct mr_cache *mr_cache;
	const struct cq_ring *cq;
	uint64_t nonce; /* as in struct braid_create_qp */
	uint32_t timeout_ms;
	uint32_t receive_count; /* a power of two */
	uint32_t receive_size;
	/* Bounce buffers hold the sends that cannot go inline, up to COLL_MAX_SHORT bytes. */
	uint32_t bounce_count;
	/* The key of the MR that holds the bytes of reads, writes and longer sends. */
	uint64_t long_key;
	void (*receive)(void *owner, const struct braid_address *from, const void *message,
			size_t length);
	/* Called when a peer with outstanding transfers has been silent for a long time. */
	void (*silence)(void *owner, const struct braid_address *peer);
	void *owner;
};

struct coll_qp_wqe {
	struct coll_xfer *xfer; /* NULL while the wr_id is free */
	uint16_t bounce;
};

struct coll_qp {
	struct coll_transport transport;
	struct coll_qp_config config;
	struct qp_client client;
	struct hash_table peers; /* those with a send or a keep-alive in progress */
	struct list queued; /* transfers that need a wr_id, a bounce buffer or ring space */
	struct list queued_keepalives;
	struct list keepalive_peers; /* the NIC holds one keep-alive for each of these */
	uint32_t keepalive_count;
	struct coll_qp_wqe wqes[BRAID_MAX_OPERATIONS]; /* by wr_id */
};

/* *qp must be zeroed. */
int coll_qp_open(struct coll_qp *qp, const struct coll_qp_config *config,
		 struct braid_error *error);
/* Fails the remaining transfers. If the CQ lives on, the caller then calls cq_ring_disown(). */
void coll_qp_close(struct coll_qp *qp);

void coll_qp_handle_cqe(struct coll_qp *qp, const struct braid_cqe *cqe);
/* Posts as many queued transfers as resources allow, and rings the doorbell. */
void coll_qp_flush(struct coll_qp *qp);
/* Returns when to flush again if no completion comes first, or NEVER. */
uint64_t coll_qp_deadline(const struct coll_qp *qp);
/*
 * Fails every transfer, including those that the callbacks post meanwhile. The NIC must have
 * stopped using the QP.
 */
void coll_qp_fail(struct coll_qp *qp);

/* Returns whether no transfer is queued or outstanding, apart from keep-alives. */
static inline bool coll_qp_idle(const struct coll_qp *qp)
{
	return qp->client.wr_ids.available == ARRAY_SIZE(qp->wqes) && list_empty(&qp->queued);
}

#endif

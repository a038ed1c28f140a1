/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of a worker: one open NIC, with the CQ, MR cache and pools that its endpoints share. */
#ifndef BRAID_LIBBRAID_MSG_WORKER_H
#define BRAID_LIBBRAID_MSG_WORKER_H

#include "libbraid/msg/msg.h"
#include "libbraid/msg/shm.h"

struct msg_worker {
	struct braid_device *device;
	struct cq_ring cq;
	struct mr_cache mr_cache;
	struct hmem_copy hmem_copy;
	struct msg_shm shm;
	uint64_t max_segment; /* the most that is registered for one RDMA read or write */
	uint64_t unmatched_mw_bytes; /* pinned by rendezvous sends that may be unmatched */
	uint32_t unmatched_mw_count;
	uint64_t inject_buffered_bytes;
	struct pool sends;
	struct pool receives;
	struct pool rmas;
	struct pool calls; /* of collectives */
	struct pool small_unexp;
	struct pool active_peers;
	struct pool memory_windows;
	struct hash_table mr_counters; /* by the MR's index */
	struct list endpoints;
	uint32_t endpoint_count;
	uint32_t polls; /* atomic */
	bool needs_progress; /* atomic */
	void (*start_async)(void *context); /* or NULL */
	void *async_context;
	struct msg_endpoint *by_qp[BRAID_MAX_QPS];
};

/* Asks for asynchronous progress, because an operation that nobody waits for is unfinished. */
void msg_need_progress(struct msg_worker *worker);

/* After a failure, a NIC that was only stalled might still use the MR's key, so it is revoked. */
static inline void msg_mr_release(struct msg_worker *worker, struct mr_ref *mr,
				  enum msg_status status)
{
	if (unlikely(status))
		mr_revoke(&worker->mr_cache, mr);
	else
		mr_put(&worker->mr_cache, mr);
}

#endif

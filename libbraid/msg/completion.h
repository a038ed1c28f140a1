/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The completion of an operation. It is the first member of every operation, and the operation
 * itself waits in the CQ's list until the application reads it, so a CQ cannot overrun.
 */
#ifndef BRAID_LIBBRAID_MSG_COMPLETION_H
#define BRAID_LIBBRAID_MSG_COMPLETION_H

#include "util/list.h"
#include "util/inet.h"
#include "libbraid/device/dmabuf.h"
#include "libbraid/msg/status.h"
#include "util/pool.h"

#define MSG_NO_SOURCE UINT64_MAX
#define MSG_UNKNOWN_SOURCE (UINT64_MAX - 1) /* see msg_bindings.reports_unknown_sources */

/* Only the worker writes the counts, but any thread may read them. */
struct msg_counts {
	uint64_t successes;
	uint64_t errors;
	uint64_t dropped; /* operations that ended because their endpoint closed */
	struct list *queue; /* if not NULL, the counted operations complete here and not in a CQ */
};

static inline void msg_count(uint64_t *count)
{
	__atomic_store_n(count, *count + 1, __ATOMIC_RELEASE);
}

struct msg_completion {
	struct list entry;
	struct pool *pool;
	struct dmabuf *dmabuf; /* referenced while the buffer is in use, or NULL */
	struct msg_counts *counts; /* or NULL */
	void *context;
	uint64_t cq_flags; /* copied from msg_op_args */
	uint64_t length;
	uint64_t overflow; /* bytes that did not fit */
	uint64_t tag;
	uint64_t data;
	uint64_t source; /* the sender's index in the AV, or MSG_NO_SOURCE */
	void *buf; /* of a message in a multi-receive buffer, or NULL */
	/* These are not bit-fields, whose narrow stores and wide loads stall the CPU. */
	bool has_data; /* a received message came with data */
	bool releases; /* a multi-receive buffer returns to the application */
	bool one_sided; /* it is a struct msg_rma */
	bool fenced; /* it starts only once all earlier operations to that peer have ended */
	bool signaled; /* report success too */
	bool must_drain; /* the application need not wait for it, so closing does */
	bool no_context; /* a failure with no context, though the reader may expect one */
	enum msg_status status;
	/* Set with MSG_UNKNOWN_SOURCE, and in a failure, where its port is zero if there is none. */
	struct braid_address peer;
};

static inline void msg_buffer_done(struct msg_completion *completion)
{
	if (unlikely(completion->dmabuf)) {
		completion->dmabuf->refcount--;
		completion->dmabuf = NULL;
	}
}

/* Takes the completion out of its list, and frees the operation. */
static inline void msg_completion_free(struct msg_completion *completion)
{
	msg_buffer_done(completion);
	list_remove(&completion->entry);
	pool_free(completion->pool, completion);
}

#endif

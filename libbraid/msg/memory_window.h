/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The memory windows through which a receiver reads the buffer of a rendezvous send. */
#ifndef BRAID_LIBBRAID_MSG_MEMORY_WINDOW_H
#define BRAID_LIBBRAID_MSG_MEMORY_WINDOW_H

#include "libbraid/msg/msg.h"

struct msg_send;

struct msg_memory_window {
	struct list entry; /* once closed: in one of the lists below */
	struct msg_send *send;
	struct mr_ref mr;
	uint64_t key;
	uint32_t wr_id; /* of its LOCAL_INV */
};

struct msg_memory_windows {
	struct list invalidations_due; /* closed, but their LOCAL_INV is not yet posted */
	struct list invalidating;
	uint64_t secret[2]; /* keys are derived from this and from bind_count */
	uint64_t bind_count;
};

/* Registers a range of the send's buffer, and posts a BIND_MW. Returns false if it cannot. */
bool msg_memory_window_open(struct msg_send *send, struct iovec range);
/* Queues the window, if there is one, for invalidation. The send cannot complete before that. */
void msg_memory_window_close(struct msg_send *send);
void msg_post_invalidations(struct msg_endpoint *endpoint);
void msg_invalidation_completed(struct msg_endpoint *endpoint, uint32_t wr_id);
void msg_memory_windows_stop(struct msg_endpoint *endpoint, enum msg_status status);

/*
 * Returns whether closed windows are about to unpin memory. Waiting for that is faster than falling
 * back to copying.
 */
static inline bool msg_mws_closing(const struct msg_memory_windows *mws)
{
	return !list_empty(&mws->invalidations_due) || !list_empty(&mws->invalidating);
}

#endif

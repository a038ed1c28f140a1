/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Fetches short rendezvous messages before they are matched. */
#ifndef BRAID_LIBBRAID_MSG_PREFETCH_H
#define BRAID_LIBBRAID_MSG_PREFETCH_H

#include "libbraid/msg/msg.h"

struct msg_peer;
struct msg_receive;
struct msg_unexp;

/* The memory that one peer's prefetched messages may take, with their records. */
#define MSG_MAX_PREFETCHED MIB

enum msg_prefetch_stage {
	MSG_PREFETCH_NONE,
	MSG_PREFETCH_ALLOWED,
	MSG_PREFETCH_BEGUN,
};

union msg_prefetch_state {
	struct list entry; /* ALLOWED: in active.prefetchable */
	struct msg_prefetch *prefetch; /* BEGUN */
};

/* Lists an unexpected RTS as one that may be prefetched. */
void msg_prefetch_enqueue(struct msg_unexp *unexp);
/* Begins to prefetch an unexpected RTS from where it points to. Returns false at the limit. */
bool msg_prefetch_now(struct msg_unexp *unexp, const struct msg_rma_iov *rma_iov);
/* Begins as many prefetches as the limits allow. The peer must be active. */
void msg_prefetch_more(struct msg_peer *peer);
void msg_prefetch_ended(struct msg_receive *receive);
/* Gives a message whose prefetch has begun to the application's receive. */
void msg_prefetch_deliver(struct msg_unexp *unexp, struct msg_receive *receive);
/* Frees the message's prefetch state. Its transfer must not be in progress. */
void msg_prefetch_release(struct msg_unexp *unexp);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The indexes by which msg_cancel() and a peer's CANCEL packet find an operation. */
#ifndef BRAID_LIBBRAID_MSG_CANCEL_H
#define BRAID_LIBBRAID_MSG_CANCEL_H

#include "libbraid/msg/rx.h"

struct msg_send;
struct msg_unexp;

struct msg_cancel_index {
	struct hash_table sends; /* by context */
	struct hash_table receives; /* by context */
	struct hash_table rts; /* unexpected RTS packets, by sender and id */
};

/* Makes a send cancelable, while it waits in the backlog or for its match. */
void msg_send_index(struct msg_send *send);
void msg_send_unindex(struct msg_send *send);
void msg_unexp_unindex(struct msg_unexp *unexp);

void msg_cancel_step(struct msg_send *send);
enum msg_rx_result msg_on_cancel(struct msg_peer *peer, const struct msg_rx_packet *packet);
void msg_canceled_step(struct msg_peer *peer);
/* Drops the CANCELED packets that are still to be sent. */
void msg_canceled_free(struct msg_peer *peer);

/* The hash is never zero, as struct match_key requires. */
static inline uint64_t msg_context_hash(const void *context)
{
	return mix64((uintptr_t)context) | 1ULL << 63;
}

#endif

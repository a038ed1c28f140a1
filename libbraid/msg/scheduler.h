/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The scheduler decides what is posted to each peer next.
 *
 * Handlers of packets and completions never transmit. They record what is due and call
 * msg_peer_schedule(). The scheduler then takes one step at a time, each of which posts one packet
 * or RDMA operation. A function named *_step() takes such a step; it needs msg_can_post(), and
 * returns false if it has to wait for a buffer or for memory.
 */
#ifndef BRAID_LIBBRAID_MSG_SCHEDULER_H
#define BRAID_LIBBRAID_MSG_SCHEDULER_H

#include "libbraid/msg/msg.h"

struct msg_peer;

struct msg_peer_sched {
	struct list entry; /* in endpoint.scheduled */
	struct list backlog; /* sends and RMA operations that are not fully posted, in order */
	uint32_t unfinished; /* the backlog, and the operations that have left it but not ended */
	uint16_t backlog_count;
	uint8_t level; /* enum msg_level, for fences */
	bool resync_due : 1; /* send RESYNC even if nothing else is to be sent */
	bool empty_packet_due : 1; /* any other packet serves as well */
	bool ack_due : 1; /* counted in endpoint.drain_count */
	bool match_ack_due : 1; /* send an ACK once all of the peer's messages are matched */
	bool closing_due : 1;
};

/* Finds the peer of a new send or RMA operation. Fails with -EAGAIN if its backlog is full. */
int msg_peer_for_op(struct msg_endpoint *endpoint, const struct msg_op_args *args,
		    struct msg_peer **peer);
/* Appends an operation to the backlog, and posts as much of the backlog as it can. */
void msg_peer_enqueue(struct msg_peer *peer, struct msg_completion *operation, uint32_t flags);
/* Completes an operation that was given to msg_peer_enqueue(). */
void msg_peer_finish(struct msg_peer *peer, struct msg_completion *operation, struct list *queue);
void msg_backlog_fail(struct msg_peer *peer, enum msg_status status);

/* Both post what is due, and leave the doorbell to the caller. */
void msg_peer_progress_tx(struct msg_peer *peer);
void msg_endpoint_progress_tx(struct msg_endpoint *endpoint);

#endif

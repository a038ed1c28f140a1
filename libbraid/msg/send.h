/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of a send, eager or rendezvous. */
#ifndef BRAID_LIBBRAID_MSG_SEND_H
#define BRAID_LIBBRAID_MSG_SEND_H

#include "libbraid/msg/match.h"
#include "libbraid/msg/rndv_send.h"

struct msg_send {
	/*
	 * Its entry is in peer.sched.backlog, active.rndv_sends or active.unacked, or in no list.
	 */
	struct msg_completion done;
	struct msg_peer *peer;
	struct msg_iov buffer;
	void *copy; /* of an injected message that could not be posted at once */
	uint64_t offset; /* of the next byte to transmit */
	uint32_t flags; /* enum msg_op_flags */
	uint32_t wqes; /* its eager packets in flight, and memory windows being invalidated */
	struct match_key by_context; /* while it is cancelable */
	uint32_t ack_seq; /* in active.unacked: the lowest ACK that covers it */
	bool cancelable;
	bool rts_sent;
	struct msg_rndv_send rndv; /* valid if rts_sent */
};

/* Posts the next packet of the send at the head of the backlog. */
bool msg_send_step(struct msg_peer *peer);
void msg_send_wqe_completed(struct msg_send *send, enum msg_status status);
/* Posts no more of the send, which completes once its outstanding WQEs have. */
void msg_send_end(struct msg_send *send, enum msg_status status);
/*
 * Moves endpoint.deferred_errors to the CQ if their delay is over, or frees them if none is bound.
 */
void msg_deferred_errors_report(struct msg_endpoint *endpoint);

#endif

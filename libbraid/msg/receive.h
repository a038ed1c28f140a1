/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state of a receive, first while it is posted and then while its message arrives. */
#ifndef BRAID_LIBBRAID_MSG_RECEIVE_H
#define BRAID_LIBBRAID_MSG_RECEIVE_H

#include "libbraid/msg/match.h"
#include "libbraid/msg/multi_receive.h"
#include "libbraid/msg/rndv_receive.h"

struct msg_envelope;

enum msg_receive_kind {
	MSG_RECEIVE_PLAIN,
	MSG_RECEIVE_DISCARD,
	MSG_RECEIVE_MULTI, /* a multi-receive buffer, which is never given a message itself */
	MSG_RECEIVE_MULTI_ENTRY, /* one message in a multi-receive buffer */
	MSG_RECEIVE_PREFETCH, /* internal: see prefetch.c */
};

struct msg_receive {
	/* Its entry is in active.rndv_receives or active.receives_waiting, or in no list. */
	struct msg_completion done;
	struct msg_iov buffer;
	uint64_t capacity;
	struct msg_peer *peer; /* once matched */
	struct msg_receive *parent; /* MULTI_ENTRY: the multi-receive buffer */
	enum msg_receive_kind kind;
	bool tagged;
	bool indexed; /* while posted: by_context is in use */
	union {
		/* While it is posted. */
		struct {
			struct match_receive match;
			struct list directed_entry;
			struct match_key by_context;
			struct msg_multi_receive multi;
		};
		/* Once it has matched an RTS. */
		struct msg_rndv_receive rndv;
	};
};

/* Gives a receive its message. rma_iov is used only if the envelope says that there is one. */
void msg_receive_accept(struct msg_receive *receive, struct msg_peer *peer, uint64_t tag,
			const struct msg_envelope *envelope, const struct msg_rma_iov *rma_iov);
/* Completes a receive that has been matched. */
void msg_receive_end(struct msg_receive *receive, enum msg_status status);
/* Takes a posted receive out of its matcher. */
void msg_receive_unpost(struct msg_endpoint *endpoint, struct msg_receive *receive);
/* Unposts a receive, and completes it with the status. */
void msg_receive_cancel(struct msg_endpoint *endpoint, struct msg_receive *receive,
			enum msg_status status);
/* Fails the posted receives that name this peer as their source. */
void msg_directed_fail(struct msg_peer *peer, enum msg_status status);

#endif

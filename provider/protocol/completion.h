/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How an operation ended. Every operation begins with its own completion, and
 * waits on its queue until that is read, so a queue cannot overrun.
 */
#ifndef BRAID_PROTOCOL_COMPLETION_H
#define BRAID_PROTOCOL_COMPLETION_H

#include "lib/list.h"
#include "lib/network.h"
#include "provider/device/dmabuf.h"
#include "provider/protocol/pool.h"
#include "uapi/braid_types.h"

/* A cause is an enum braid_status, which is zero for success, or one of these. */
#define MSG_CAUSES(X)                                                                       \
	X(TRUNCATED, "the message is longer than the receive buffer")                       \
	X(CANCELED, "the operation was canceled")                                           \
	X(CLOSED, "the endpoint was closed")                                                \
	X(NO_MESSAGE, "no such message has arrived")                                        \
	X(DEVICE_GONE,                                                                      \
	  "the NIC was reset, was unplugged, has stopped working or is a parent process's") \
	X(BAD_PACKET, "the peer broke the rules of the message protocol")

enum msg_cause {
	MSG_CAUSE_BASE = 127,
#define MSG_CAUSE_ENUM(name, text) MSG_CAUSE_##name,
	MSG_CAUSES(MSG_CAUSE_ENUM)
#undef MSG_CAUSE_ENUM
	MSG_CAUSE_COLLECTIVE = 192, /* plus an enum coll_outcome */
};
static_assert((int)BRAID_STATUS_COUNT <= MSG_CAUSE_BASE, "causes must not collide");

#define MSG_NO_SOURCE UINT64_MAX

struct msg_counts {
	uint64_t successes;
	uint64_t errors;
};

struct msg_completion {
	struct list link;
	struct pool *pool;
	struct dmabuf *dmabuf; /* that it borrows until it is done with its buffer, or NULL */
	struct msg_counts *counts; /* or NULL */
	void *context;
	uint64_t label; /* the poster's, echoed */
	uint64_t length;
	uint64_t overflow; /* bytes that did not fit */
	uint64_t tag;
	uint64_t data;
	uint64_t source; /* the poster's number for the sender, or MSG_NO_SOURCE */
	void *place; /* of a message in a multi-receive buffer, or NULL */
	bool has_data; /* a received message came with data */
	bool releases; /* a multi-receive buffer is the poster's again */
	bool one_sided; /* it is a struct msg_rma */
	bool fenced; /* it starts once all before it to that peer have ended */
	bool wanted; /* report success too */
	uint8_t cause;
	struct braid_host peer; /* with a cause: the other end, or port zero if there was none */
};

const char *msg_cause_text(int cause);

static inline void msg_buffer_done(struct msg_completion *completion)
{
	if (unlikely(completion->dmabuf)) {
		completion->dmabuf->borrowers--;
		completion->dmabuf = NULL;
	}
}

/* Takes it off its queue, and ends the operation's life. */
static inline void msg_completion_free(struct msg_completion *completion)
{
	msg_buffer_done(completion);
	list_remove(&completion->link);
	pool_return(completion->pool, completion);
}

#endif

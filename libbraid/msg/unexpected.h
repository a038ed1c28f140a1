/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Matches incoming messages, and stores the unexpected ones: those that no posted receive matches.
 */
#ifndef BRAID_LIBBRAID_MSG_UNEXPECTED_H
#define BRAID_LIBBRAID_MSG_UNEXPECTED_H

#include "libbraid/msg/match.h"
#include "libbraid/msg/rx.h"

struct msg_receive;

/* Unexpected eager messages up to this long come from a pool. */
#define MSG_SMALL_UNEXP 128

/* What a message's first packet says about it. */
struct msg_envelope {
	uint64_t length;
	uint64_t data; /* remote CQ data */
	uint64_t id; /* zero for an eager message */
	bool tagged;
	bool has_data;
	bool has_rma_iov; /* the RTS carried a key */
	enum msg_status status; /* why an eager message will never be complete */
	uint8_t prefetch; /* enum msg_prefetch_stage */
	bool indexed; /* cancel.c has seen it, and can find it if it has an id */
};

struct msg_unexp {
	union {
		struct match_message match;
		/* Used once a peek has claimed the message. It overlaps neither source nor tag. */
		struct {
			struct list entry;
			struct match_key by_context;
			const void *context;
		} claim;
	};
	struct msg_envelope envelope;
	uint64_t rest[]; /* eager data, a struct msg_rma_iov or a union msg_prefetch_state */
};

enum msg_rx_result msg_on_eager(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_fragment(struct msg_peer *peer, const struct msg_rx_packet *packet);
enum msg_rx_result msg_on_rts(struct msg_peer *peer, const struct msg_rx_packet *packet);
/* Fails the eager message whose fragments are arriving, if there is one. */
void msg_assembly_fail(struct msg_peer *peer, enum msg_status status);

/* Gives the message to a receive, and frees it. The caller has taken it out of its list. */
void msg_unexp_deliver(struct msg_unexp *unexp, struct msg_receive *receive);
void msg_unexp_free(struct msg_unexp *unexp);
/* Matches the endpoint's untagged messages anew, because its shared receive context has changed. */
void msg_unexp_move(struct msg_endpoint *endpoint, struct matcher *from);
/* Call this only as the endpoint is freed, because it leaves the lists dangling. */
void msg_unexp_free_all(struct msg_endpoint *endpoint);

static inline struct msg_peer *msg_sender_of(const struct msg_unexp *unexp)
{
	return (struct msg_peer *)unexp->match.source;
}

#endif

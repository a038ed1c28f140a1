/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One of the wire target's two hosts, as its honest user sees it. */
#ifndef BRAID_FUZZ_WIRE_SIDE_H
#define BRAID_FUZZ_WIRE_SIDE_H

#include "nic/transport/wire.h"
#include "tests/unit/nic_host.h"

#define JOB_KEY 0x1234
#define BUFFER_SIZE (20 * KIB)
#define MOST_POSTED RING_DEPTH

enum buffer_kind {
	BUFFER_OPEN, /* to peers, for anything */
	BUFFER_READABLE, /* by peers, who may not change it */
	BUFFER_LOCAL, /* changes only where a descriptor says */
	BUFFER_FOREIGN, /* in another domain, so never even read */
	BUFFER_KINDS
};

/* A descriptor's share of BUFFER_LOCAL, by the descriptor's tag. */
struct loan {
	struct buffer buffer;
	bool ended;
};

struct side {
	struct queue queue;
	bool destroyed; /* its queue pair */
	struct buffer buffers[BUFFER_KINDS];
	struct loan requests[MOST_POSTED], receives[MOST_POSTED];
	struct wire_header latest; /* that it sent with a flow */
	uint8_t before[HOST_MEMORY];
};

extern struct side sides[2];

static inline struct side *side_opposite(const struct side *side)
{
	return &sides[side == sides];
}

void side_start(struct side *side, struct host *host);
void side_post(struct side *side);
void side_post_receive(struct side *side);
void side_collect(struct side *side);
/* Takes away a page, a region or the queue pair. */
void side_revoke(struct side *side);

void side_check_requests_ended(const struct side *side);
void side_check_memory(struct side *side);
/* On a working network: its completion queue has all its slots, and its operations succeed. */
void side_check_recovered(struct side *side);

/* What an atomic operation does. */
uint64_t choose_atomic(void);

/* wire_forge.c: makes a packet, yet to be sealed, that is nearly what this side expects. */
size_t forge_packet(const struct side *to, uint8_t packet[BRAID_MAX_PACKET]);

#endif

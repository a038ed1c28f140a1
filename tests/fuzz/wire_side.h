/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One of the wire fuzzer's two hosts: a well-behaved user of a NIC, and checks of what it sees. */
#ifndef BRAID_FUZZ_WIRE_SIDE_H
#define BRAID_FUZZ_WIRE_SIDE_H

#include "nic/transport/wire.h"
#include "tests/nic/nic_host.h"

#define JOB_KEY 0x1234
#define BUFFER_SIZE (20 * KIB)
#define MAX_POSTED RING_DEPTH

enum buffer_kind {
	BUFFER_OPEN, /* peers may read, write and apply atomics */
	BUFFER_READABLE, /* peers may only read */
	BUFFER_LOCAL, /* may change only where a posted SQE or RQE points */
	BUFFER_FOREIGN, /* in another PD, so the NIC must never touch it */
	BUFFER_KINDS
};

/*
 * The part of BUFFER_LOCAL that one SQE or RQE lets the NIC write. The arrays are indexed by wr_id.
 */
struct posted_buffer {
	struct buffer buffer;
	bool completed;
};

struct side {
	struct queue queue;
	bool destroyed; /* the QP has been destroyed */
	struct buffer buffers[BUFFER_KINDS];
	struct posted_buffer sends[MAX_POSTED], receives[MAX_POSTED];
	/* The headers of the last data packet that this side sent. */
	struct packet_header latest;
	struct crypto_header latest_crypto;
	struct wire_data latest_data;
	uint8_t before[HOST_MEMORY]; /* a copy of host memory, to detect stray writes */
};

extern struct side sides[2];
/* The NICs have a cipher that changes nothing, so the input can do all that a key holder could. */
extern bool encrypted;

static inline struct side *side_opposite(const struct side *side)
{
	return &sides[side == sides];
}

void side_start(struct side *side, struct host *host);
void side_post(struct side *side);
void side_post_receive(struct side *side);
void side_poll_cq(struct side *side);
/* Toggles a page's validity, deregisters an MR or destroys the QP. */
void side_revoke(struct side *side);

void side_check_sends_completed(const struct side *side);
void side_check_memory(struct side *side);
/* Checks that, on a working network, no CQE reservation has leaked and operations succeed. */
void side_check_recovered(struct side *side);

/* Returns a BRAID_ATOMIC() word that the input chooses. */
uint64_t choose_atomic(void);

/* wire_forge.c: builds a packet, with room for its CRCs, that is close to what this side expects. */
size_t forge_packet(const struct side *to, uint8_t packet[BRAID_MAX_PACKET]);

#endif

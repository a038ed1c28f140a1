/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The switch: one node of the tree that reduces and distributes the data of collective calls (see
 * collective/wire.h). It does no I/O and reads no clock. The program that hosts it passes in
 * received messages and completes its transfers, from one thread at a time.
 */
#ifndef BRAID_COLLECTIVE_SWITCH_SWITCH_H
#define BRAID_COLLECTIVE_SWITCH_SWITCH_H

#include "collective/transport.h"

/*
 * One NIC may hold at most a quarter of the groups, total children, ranks and refusals, and one
 * lower switch at most half (see peer.c).
 */
#define SWITCH_MAX_GROUPS 4096
/* Children are the members and lower switches attached directly: in one group, and in all. */
#define SWITCH_MAX_CHILDREN 1024
#define SWITCH_MAX_TOTAL_CHILDREN 32768
/* The sum of the sizes of all groups. */
#define SWITCH_MAX_RANKS (1U << 24)
/* Refusals in flight. A refusal is an END in reply to a sender that is not in the group. */
#define SWITCH_MAX_REFUSALS 2048
/* Remembered groups that failed to form: in total, and for one NIC. */
#define SWITCH_MAX_TOMBSTONES 16384
#define SWITCH_MAX_PEER_TOMBSTONES 1024

/* The rendezvous chunks that a whole tree may have in flight. */
#define SWITCH_MAX_CHUNKS 128
/* A reduction fetches a chunk from this many children at a time. */
#define SWITCH_BATCH 8
/* Twice what those chunks can need, since the NIC may still hold buffers of failed groups. */
#define SWITCH_BUFFERS (2UL * SWITCH_MAX_CHUNKS * (SWITCH_BATCH + 2))
#define SWITCH_BUFFER_SIZE (COLL_CHUNK_SIZE + 64)
#define SWITCH_MEMORY (SWITCH_BUFFERS * SWITCH_BUFFER_SIZE)

struct braid_switch;

struct switch_config {
	struct coll_transport *port;
	struct braid_sockaddr parent; /* the port is zero at the root */
	/*
	 * SWITCH_MEMORY bytes of registered memory, which are touched only as needed. Every RDMA
	 * read and write, and every send longer than COLL_MAX_SHORT, uses a buffer in here.
	 */
	void *memory;
	uint64_t seed; /* random and secret, so that senders cannot choose hash collisions */
};

/* The first two are running totals. The others are current counts. */
#define SWITCH_COUNTERS(X)                               \
	X(calls) /* completed calls */                   \
	X(refusals) /* refused messages */               \
	X(groups)                                        \
	X(links) /* neighbors, summed over all groups */ \
	X(steps) /* rendezvous chunks in flight */       \
	X(buffers)

struct switch_counters {
#define SWITCH_COUNTER_FIELD(name) uint64_t name;
	SWITCH_COUNTERS(SWITCH_COUNTER_FIELD)
#undef SWITCH_COUNTER_FIELD
};

/* Returns NULL if out of memory. */
struct braid_switch *switch_create(const struct switch_config *config);
/*
 * Begins an orderly shutdown. The switch refuses new groups, and ends each existing one once the
 * calls that have begun to move data are complete, so that its members can rejoin a restarted
 * switch. Shutdown is complete when the groups counter is zero.
 */
void switch_stop(struct braid_switch *self);
/* The switch must have been stopped, and all of its transfers must have completed. */
void switch_destroy(struct braid_switch *self);

void switch_receive(struct braid_switch *self, const struct braid_address *from, const void *bytes,
		    size_t length);

const struct switch_counters *switch_counters(const struct braid_switch *self);

#endif

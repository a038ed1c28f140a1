/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A switch as a library. It does no I/O and reads no clock: its host feeds it
 * messages, the ends of its transfers and the time, one call at a time.
 */
#ifndef BRAID_SWITCH_H
#define BRAID_SWITCH_H

#include "collective/port.h"

#define SWITCH_MAX_GROUPS 1024
/* Members and lower switches that talk to this one directly: of one group, and of all. */
#define SWITCH_MAX_CHILDREN 1024
#define SWITCH_MAX_LINKS 8192
/* The sizes of all its groups, added up. */
#define SWITCH_MAX_RANKS (1U << 22)

/* The steps of pulls that a tree has under way, and the children whose parts one holds at once. */
#define SWITCH_TREE_STEPS 128
#define SWITCH_BATCH 8
/* Twice what those steps can need, for those of failed groups that the NIC still has. */
#define SWITCH_BUFFERS (2UL * SWITCH_TREE_STEPS * (SWITCH_BATCH + 2))
#define SWITCH_BUFFER_SIZE (COLL_CHUNK + 64)
#define SWITCH_MEMORY (SWITCH_BUFFERS * SWITCH_BUFFER_SIZE)

struct braid_switch;

struct switch_config {
	struct coll_port *port;
	struct braid_host parent; /* port zero for the root */
	/* SWITCH_MEMORY bytes, touched only as needed. Transfers over COLL_MAX_SHORT lie there. */
	void *memory;
	uint64_t seed; /* secret */
};

#define SWITCH_COUNTERS(X)                       \
	X(calls) /* that have ended, so far */   \
	X(refusals) /* messages of strangers */  \
	X(groups) /* these four: how many now */ \
	X(links)                                 \
	X(steps)                                 \
	X(buffers)

struct switch_counters {
#define SWITCH_COUNTER_FIELD(name) uint64_t name;
	SWITCH_COUNTERS(SWITCH_COUNTER_FIELD)
#undef SWITCH_COUNTER_FIELD
};

/* Returns NULL if memory is short. */
struct braid_switch *switch_create(const struct switch_config *config);
/* Ends every group, and admits no more. They are gone once their transfers are done. */
void switch_stop(struct braid_switch *self);
/* It must have been stopped, and its transfers be done. */
void switch_destroy(struct braid_switch *self);

void switch_receive(struct braid_switch *self, const struct braid_address *from, const void *bytes,
		    size_t length, uint64_t now);
/* Probes its neighbours. Returns when that is next due, or NEVER. */
uint64_t switch_run(struct braid_switch *self, uint64_t now);

const struct switch_counters *switch_counters(const struct braid_switch *self);

#endif

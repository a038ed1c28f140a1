/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A member's side of the switch protocol. It does no I/O and reads no clock. The caller
 * serialises all calls on one member, and none may be made from its callbacks.
 */
#ifndef BRAID_COLLECTIVE_MEMBER_H
#define BRAID_COLLECTIVE_MEMBER_H

#include "collective/plan.h"
#include "collective/port.h"
#include "lib/hash.h"
#include "lib/timer.h"

#define COLL_MAX_JOINED 4096

struct coll_group;

/* An endpoint's link to its switch. */
struct coll_member {
	struct coll_port *port;
	struct braid_address to_switch;
	uint64_t timeout;
	uint64_t now;
	struct hash_table by_id;
	struct list groups;
	struct timers timers;
	uint32_t ends; /* groups that have been left, and whose switch may not know yet */
};

struct coll_join {
	struct coll_id id;
	uint32_t rank;
	uint32_t members;
	/* By rank. They are probed until all have joined, and need last no longer. May be NULL. */
	const struct braid_address *names;
	/* Called once, unless the group is left first. */
	void (*joined)(void *owner, struct coll_failure failure);
	void *owner;
};

/* The caller embeds it, and fills it in. */
struct coll_call {
	struct coll_shape shape;
	struct coll_plan plan;
	const void *source; /* these two serve a push */
	void *result;
	struct coll_window source_window, result_window; /* and these a pull */
	bool not_lent; /* there are no such windows, so the call is to fail at every member */
	void (*done)(struct coll_call *call, struct coll_failure failure);
};

/* Returns false if memory is short. */
bool coll_member_init(struct coll_member *member, struct coll_port *port,
		      const struct braid_host *its_switch, uint64_t timeout);
/* Its groups must have been left, and its transfers be done. */
void coll_member_destroy(struct coll_member *member);
/* For when the NIC is gone: fails every group. */
void coll_member_fail(struct coll_member *member);
void coll_member_receive(struct coll_member *member, const void *message, size_t length);

/* Probes what is waited for. */
void coll_member_run(struct coll_member *member, uint64_t now);

static inline uint64_t coll_member_deadline(const struct coll_member *member)
{
	return timers_next(&member->timers);
}

/* Returns 0, -ENOMEM, -ENOSPC, or -EALREADY if the member has a group with that id. */
int coll_join(struct coll_member *member, const struct coll_join *join, uint64_t now,
	      struct coll_group **joining);
/* Fails its calls, here and at the other members. */
void coll_leave(struct coll_group *group);

/* Returns 0 if a call may be started, -EAGAIN while COLL_DEPTH are under way, or -ENOTCONN. */
int coll_may_call(const struct coll_group *group);
/* Returns false if memory is short. In a group that has failed, done() is called at once. */
bool coll_start(struct coll_group *group, struct coll_call *call, uint64_t now);

#endif

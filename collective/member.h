/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The member's side of the switch protocol (wire.h): an endpoint joins groups at its switch, makes
 * collective calls in them, and rejoins if the switch restarts. This code does no I/O and reads no
 * clock. The caller must serialise all functions on one member, and must not call them from its
 * callbacks.
 */
#ifndef BRAID_COLLECTIVE_MEMBER_H
#define BRAID_COLLECTIVE_MEMBER_H

#include "collective/plan.h"
#include "collective/transport.h"
#include "util/hash.h"

/* The most groups that one member may be in. */
#define COLL_MAX_JOINED 4096

struct coll_group;

/* One endpoint's state for all of its groups. */
struct coll_member {
	struct coll_transport *transport;
	struct braid_address to_switch;
	struct coll_xfer keepalive; /* posted to the switch while a join or a call is pending */
	struct hash_table groups_by_id;
	struct list groups;
	uint64_t active_at; /* when the last join or call started */
	uint32_t idle_periods; /* how many gaps of more than IDLE_TIME there have been */
	/*
	 * How long the switch has been down, and how long to wait for it, in keep-alive intervals.
	 */
	uint32_t down_intervals, max_down_intervals;
	bool tree_is_down; /* a switch further up the tree was found dead in this interval */
	bool switch_is_responsive; /* the switch has ACKed a send, and has not been silent since */
	uint32_t pending_ends; /* groups that were left, and whose END is not yet ACKed */
};

/* The arguments of coll_join(). */
struct coll_join {
	struct coll_id id;
	uint32_t rank;
	uint32_t members;
	bool admits_any_source; /* see COLL_ANY_SOURCE */
	/* The members' addresses by rank, for keep-alives, or NULL. They must outlive the group. */
	const struct braid_address *names;
	/*
	 * Called once when the join completes, unless the group is left first. If this is NULL,
	 * calls may be started at once, and are queued until the join completes.
	 */
	void (*joined)(void *owner, struct coll_failure failure);
	void *owner;
};

/* One collective call. The caller fills it in, and keeps it until done() is called. */
struct coll_call {
	struct coll_call_desc desc;
	struct coll_plan plan;
	const void *source; /* the buffers of an eager call */
	void *result;
	struct coll_rma_iov source_window, result_window; /* the buffers of a rendezvous */
	/* The buffers could not be registered, so every member's call must fail. */
	bool unregistered;
	void (*done)(struct coll_call *call, struct coll_failure failure);
};

/* Returns false if out of memory. */
bool coll_member_init(struct coll_member *member, struct coll_transport *transport,
		      const struct braid_sockaddr *switch_address);
/* Every group must have been left, and every transfer must have completed. */
void coll_member_destroy(struct coll_member *member);
/* Fails every group. This is for when the local NIC has been removed. */
void coll_member_fail(struct coll_member *member);
void coll_member_receive(struct coll_member *member, const struct braid_address *from,
			 const void *message, size_t length);

/* Reports a BRAID_CQE_SILENCE: the NIC's warning that a peer has stopped responding. */
void coll_member_note_silence(struct coll_member *member, const struct braid_address *peer);
/* Returns whether a join or a call is in progress. A keep-alive may outlast the last of them. */
bool coll_member_waits(const struct coll_member *member);

/*
 * Whether a closing endpoint should linger so that an END can reach the switch. It does not linger
 * for a silent switch, whose own keep-alive will later find that the member has gone.
 */
static inline bool coll_member_owes_end(const struct coll_member *member)
{
	return member->pending_ends && member->switch_is_responsive;
}

/* Returns 0, -ENOMEM, -ENOSPC, or -EALREADY if the member has a group with that id. */
int coll_join(struct coll_member *member, const struct coll_join *join, uint64_t now,
	      struct coll_group **joining);
/* Leaves the group, which fails its unfinished calls here and at the other members. */
void coll_leave(struct coll_group *group);

/*
 * Returns 0 if a call may start, -EAGAIN if COLL_DEPTH are in flight, or -ENOTCONN during the join.
 */
int coll_may_call(const struct coll_group *group);
/*
 * Starts a call. If the group has failed, or memory runs out, done() is called before this returns.
 */
void coll_start(struct coll_group *group, struct coll_call *call, uint64_t now);

#endif

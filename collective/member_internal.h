/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state that a member keeps for each of its groups, which member.c and member_call.c share. */
#ifndef BRAID_COLLECTIVE_MEMBER_INTERNAL_H
#define BRAID_COLLECTIVE_MEMBER_INTERNAL_H

#include "collective/member.h"

/*
 * A switch cannot detect a member that dies before it joins. So a joining member sends keep-alives
 * to the other members, in rotation and this many at a time.
 */
#define MAX_KEEPALIVES 16

enum group_state {
	DETACHED, /* the switch has lost the group; the member rejoins when it has a call */
	JOINING,
	JOINED,
};

enum call_state {
	CALL_QUEUED, /* waits for the join, and has not been sent */
	CALL_TENTATIVE, /* sent, but without effect so far, because no RECEIPT has arrived */
	CALL_COMMITTED, /* sent, and may have completed at other members */
};

struct pending_call {
	struct coll_call *call; /* NULL while the slot is free */
	uint32_t number;
	enum call_state state;
};

struct keepalive {
	struct coll_xfer xfer;
	struct coll_group *group;
};

struct coll_group {
	struct coll_member *member;
	struct hash_node node;
	struct list entry;
	struct coll_join join; /* join.joined is cleared when it is called */
	struct coll_failure failure; /* COLL_OK until the group has failed for good */
	/* A failure that was learnt from another member, and waits for the switch's END. */
	struct coll_failure deferred;
	bool switch_notified; /* the switch knows of the failure, or cannot be told */
	bool left; /* coll_leave() has been called */
	bool end_is_pending; /* the group is counted in the member's pending_ends */

	enum group_state state;
	uint32_t epoch; /* incremented by each JOIN */
	bool query_is_due; /* a JOIN, a PING or a STOP is to be sent to the switch */
	bool is_unconfirmed; /* calls are tentative: no JOINED or RECEIPT since an idle period */
	uint32_t idle_periods; /* the member's count at this group's last call */
	/* The next in the ring of members; port zero until joined. */
	struct braid_address successor;

	uint32_t sends; /* sends in flight to the switch */
	bool stop_in_flight; /* a STOP is in flight to the successor */
	uint32_t last_keepalive_rank;
	struct keepalive keepalives[MAX_KEEPALIVES];

	uint64_t calls_done;
	uint32_t next_call; /* the number that the next call will get */
	uint32_t call_count; /* pending calls */
	struct pending_call calls[COLL_DEPTH]; /* indexed by the call's number, modulo COLL_DEPTH */
};

/* A message in flight, with its own copy of the bytes. */
struct member_send {
	struct coll_xfer xfer;
	struct coll_group *group;
	uint8_t bytes[];
};

/* member.c */
/* Allocates a zeroed message to the switch. Returns NULL if out of memory. */
struct member_send *coll_send_alloc(struct coll_group *group, size_t length);
void coll_send_post(struct member_send *send);
/* Fails the group for good, with its join and its calls. Only the first failure counts. */
void coll_group_fail(struct coll_group *group, struct coll_failure failure);
/* Sends the control messages that are due. This frees a group that was left, once it is idle. */
void coll_group_progress(struct coll_group *group);
/* Records that a join or a call starts now, and posts the keep-alive to the switch. */
void coll_note_activity(struct coll_member *member, uint64_t now);

/* member_call.c */
bool coll_has_call(const struct coll_group *group, enum call_state state);
/* Each of these three acts on all of the group's pending calls, oldest first. */
void coll_calls_send(struct coll_group *group);
void coll_calls_requeue(struct coll_group *group);
void coll_calls_fail(struct coll_group *group, struct coll_failure failure);
/* Handles a RECEIPT or a DONE. Returns false on a protocol violation. */
bool coll_handle_reply(struct coll_group *group, const struct coll_header *header,
		       const uint8_t *result, size_t length);

#endif

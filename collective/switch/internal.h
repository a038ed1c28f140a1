/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The switch's data structures, and the functions that its source files share. */
#ifndef BRAID_COLLECTIVE_SWITCH_INTERNAL_H
#define BRAID_COLLECTIVE_SWITCH_INTERNAL_H

#include <stdlib.h>

#include "collective/switch/reduce.h"
#include "collective/switch/switch.h"
#include "util/hash.h"

/* The resources that have a quota for each remote NIC. */
enum resource {
	RESOURCE_GROUPS,
	RESOURCE_RANKS,
	RESOURCE_CHILDREN,
	RESOURCE_REFUSALS,
	RESOURCE_COUNT
};

/* A remote NIC and the resources that are charged to it. It is freed when nothing is. */
struct peer {
	struct hash_node node;
	struct braid_sockaddr host;
	uint32_t held[RESOURCE_COUNT];
	uint32_t chunks; /* in flight in the groups that are charged to this NIC */
	uint32_t tombstone_count;
	struct list tombstones; /* oldest first */
};

struct braid_switch {
	struct switch_config config;
	struct braid_address parent;
	struct switch_counters counters;
	uint32_t last_epoch; /* the last epoch that was used to join a group at the parent */
	uint64_t last_neighbor_number;
	bool stopped;

	struct list groups;
	struct hash_table groups_by_id;
	struct hash_table children; /* by group and address */
	struct hash_table peers;
	uint32_t used[RESOURCE_COUNT];
	struct hash_table tombstones_by_id;
	struct list tombstones; /* oldest first */

	/*
	 * Only switch_progress() frees groups, so any function may end a group and go on using it.
	 */
	struct list ending; /* failed groups whose teardown can advance */
	struct list ready; /* at the root, groups that have chunks to start */

	void *free_buffers; /* a list, linked through the first bytes of each buffer */
	size_t buffers_ever_used; /* config.memory is untouched beyond this many buffers */
};

/* The contents of one child's CALL. */
struct contribution {
	bool present;
	uint8_t status;
	struct coll_call_desc desc;
	struct coll_rma_iov source, result;
	uint8_t operand[COLL_MAX_EAGER];
};

/*
 * One edge of a group's tree at this switch. It leads to the parent, or to a child, which is a
 * member or a lower switch.
 */
struct neighbor {
	struct group *group;
	struct list group_entry;
	struct hash_node node; /* in the switch's table of children */
	struct braid_address address;
	struct peer *peer; /* the NIC that a child is charged to */
	uint32_t epoch; /* of the child's JOIN, or of this switch's JOIN to its parent */
	uint64_t number; /* for coll_xfer.peer_number; zero without COLL_ANY_SOURCE */
	bool is_switch;
	bool notified; /* the neighbor knows that the group has ended, or is unreachable */
	uint32_t rank; /* the lowest rank at or below a child */
	struct braid_address member; /* the address of that rank */
	uint32_t xfers; /* transfers in flight */
	struct coll_xfer keepalive;
	struct contribution contributions[]; /* children only; indexed like group->calls */
};

struct call {
	uint32_t number; /* of the call that uses this slot now, or will use it next */
	uint32_t present; /* how many children's CALLs have been counted */
	bool in_rendezvous; /* all children agree on the call, and it is not eager */
	bool is_tentative; /* a child's CALL was tentative, and the parent has sent no RECEIPT */
	bool sent_up; /* the combined CALL has been sent to the parent */
	struct coll_plan plan;
	uint64_t chunks_started, chunks_done; /* counted only at the root */
};

struct group {
	struct braid_switch *owner;
	struct coll_id id;
	struct list switch_entry, ending_entry, ready_entry;
	struct hash_node node;
	struct coll_failure failure; /* COLL_OK until the group has ended */
	struct coll_failure stopping; /* the reason given by a STOP, or COLL_OK */
	bool is_clean; /* no unfinished call had any effect, so the ENDs carry COLL_CLEAN */
	struct peer *creator; /* the NIC whose JOIN came first, to which the group is charged */
	uint64_t calls_done; /* calls that each member had completed before this rejoin */

	uint32_t members; /* ranks in the whole group */
	uint32_t joined; /* ranks that have joined through this switch */
	struct list neighbors;
	struct neighbor *parent; /* NULL at the root */
	uint32_t child_count;
	struct neighbor **children; /* sorted by lowest rank; NULL until every rank has joined */

	struct call calls[COLL_DEPTH]; /* indexed by the call's number, modulo COLL_DEPTH */
	struct list chunks;
	uint32_t chunk_count;
	struct neighbor *by_rank[]; /* the child that leads to each rank, or NULL */
};

struct chunk;

/* A received message, with an aligned copy of its header. bytes and length include the header. */
struct message {
	const struct braid_address *from;
	struct coll_header header;
	const uint8_t *bytes;
	size_t length;
};

/* switch.c. Does the deferred work: tears down failed groups, and starts chunks. */
void switch_progress(struct braid_switch *self);

/* group.c */
struct group *group_find(const struct braid_switch *self, const struct coll_id *id);
struct neighbor *group_find_neighbor(const struct group *group,
				     const struct braid_address *address);
/* group is NULL if the id is unknown. Returns the reason to refuse the sender, or COLL_OK. */
struct coll_failure group_handle_join(struct braid_switch *self, struct group *group,
				      const struct message *message);
/* Called when every rank has joined. Sends JOINED to the children. */
void group_establish(struct group *group, const struct braid_address *successor);
/* Fails the group and queues it for teardown. Only the first failure is recorded. */
void group_end(struct group *group, struct coll_failure failure);
/* Asks the root to end the group, so that every member completes the same calls first. */
void group_stop(struct group *group, struct coll_failure failure);
/* At the root: ends a group that is stopping, unless it must first finish a rendezvous. */
void group_check_stop(struct group *group);
/* Sends a failed group's ENDs, and frees the group once no transfer is in flight. */
void group_teardown(struct group *group);

/* peer.c. Charges the sender's NIC. Returns NULL if it is over its quota or memory runs out. */
struct peer *peer_charge(struct braid_switch *self, const struct message *message,
			 enum resource resource, uint32_t amount);
void peer_uncharge(struct braid_switch *self, struct peer *peer, enum resource resource,
		   uint32_t amount);
/* Remembers a group that failed to form, so that late members fail instead of waiting for ever. */
void tombstone_add(struct braid_switch *self, const struct braid_sockaddr *creator,
		   const struct coll_id *id, struct coll_failure failure);
/* Returns the remembered failure, or COLL_OK if the group has no tombstone. */
struct coll_failure tombstone_find(const struct braid_switch *self, const struct coll_id *id);
void tombstones_free(struct braid_switch *self);

/* xfer.c. If a transfer to a neighbor fails or cannot be posted, the group ends. */
void neighbor_send(struct neighbor *neighbor, const void *header, size_t header_size,
		   const void *body, size_t body_size);
/* Keeps a keep-alive posted for the neighbor until the group ends. */
void neighbor_post_keepalive(struct neighbor *neighbor);
/* Calls call_count_child() when the child's NIC has ACKed the RECEIPT. */
void neighbor_send_receipt(struct neighbor *child, struct call *call);
/* Posts a transfer on a chunk's buffer, with no copy. Its completion calls chunk_xfer_done(). */
void neighbor_post_chunk_xfer(struct neighbor *neighbor, struct chunk *chunk,
			      struct coll_xfer xfer);
/*
 * Replies with END to a sender that is not in the group. Over quota, the reply is dropped, and the
 * sender's next PING asks again.
 */
void switch_refuse(struct braid_switch *self, const struct message *message,
		   struct coll_failure failure);

/* call.c. The message handlers return false on a protocol violation. */
bool call_handle_call(struct neighbor *child, const struct message *message);
bool call_handle_done(struct group *group, const struct message *message);
bool call_handle_receipt(struct group *group, const struct message *message);
/* Counts one child's CALL. The last one lets the call proceed. */
void call_count_child(struct group *group, struct call *call);
/* Whether a call that has not finished here may have had some effect, here or elsewhere. */
bool calls_in_doubt(const struct group *group);
/* Sends DONE to every child, and frees the call's slot. */
void call_finish(struct group *group, struct call *call, enum coll_status status,
		 const void *result, size_t length);

/* chunk.c */
bool chunk_handle_message(struct neighbor *neighbor, const struct message *message);
void chunk_xfer_posted(struct chunk *chunk);
void chunk_xfer_done(struct chunk *chunk);
/* At the root: starts as many chunks of the ready groups as the limits allow. */
void chunks_start(struct braid_switch *self);
/* Frees those chunks of a failed group that have no transfer in flight. */
void chunks_free_idle(struct group *group);

static inline uint64_t hash_id(const struct braid_switch *self, const struct coll_id *id)
{
	return mix64(mix64(self->config.seed ^ id->words[0]) ^ id->words[1]);
}

/* Ends the group, and names this neighbor as the cause. */
static inline void neighbor_fail(struct neighbor *neighbor, enum coll_status status)
{
	group_end(neighbor->group,
		  (struct coll_failure){ status, address_sockaddr(&neighbor->address) });
}

static inline struct contribution *contribution_of(struct neighbor *child, uint32_t call)
{
	return &child->contributions[call % COLL_DEPTH];
}

/* Returns NULL if the group has not formed, or the number is outside the window of calls. */
static inline struct call *call_find(struct group *group, uint32_t number)
{
	struct call *call = &group->calls[number % COLL_DEPTH];

	return group->children && call->number == number ? call : NULL;
}

#endif

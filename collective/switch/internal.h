/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The switch's objects, and what its files offer each other. */
#ifndef BRAID_SWITCH_INTERNAL_H
#define BRAID_SWITCH_INTERNAL_H

#include <stdlib.h>

#include "collective/switch/reduce.h"
#include "collective/switch/switch.h"
#include "lib/hash.h"
#include "lib/timer.h"

/* A group that failed before all had joined. Those that come later would wait for ever. */
struct stillborn {
	struct coll_id id;
	uint8_t outcome;
};

struct braid_switch {
	struct switch_config config;
	struct braid_address parent;
	struct switch_counters counters;
	uint64_t now;
	bool stopped;

	struct list groups;
	struct hash_table groups_by_id;
	struct hash_table children; /* by group and address */
	uint64_t ranks;
	uint32_t refusals; /* under way */
	struct timers timers;
	struct stillborn stillborn[SWITCH_MAX_GROUPS]; /* the latest, in a ring */
	uint64_t stillborn_count;

	/* Nothing is freed before switch_settle(), so a group may be ended from anywhere. */
	struct list ending; /* groups that have failed, and have news */
	struct list hungry; /* at the root, groups with steps to start */

	void *spare_buffers; /* each starts with a pointer to the next */
	size_t buffers_ever_used;
};

/* What one child has said of one call. */
struct contribution {
	bool present;
	uint8_t outcome;
	struct coll_shape shape;
	struct coll_window source, result;
	uint8_t operand[COLL_MAX_PUSH];
};

/* A group's neighbour: a member, a lower switch, or the parent. */
struct link {
	struct group *group;
	struct list in_group;
	struct hash_link by_address; /* a child's */
	struct braid_address address;
	bool is_switch;
	bool knows; /* that the group has ended, or cannot be told */
	uint32_t rank; /* a child's lowest */
	uint32_t errands;
	uint64_t probed_at; /* NEVER unless a probe is under way */
	struct contribution contributions[]; /* a child's, by call */
};

struct call {
	uint32_t number; /* of the call that has this place now, or will next */
	uint32_t present; /* children */
	bool pulling; /* all below agree on a pull */
	struct coll_plan plan;
	uint64_t steps_started, steps_done; /* at the root */
};

struct group {
	struct braid_switch *owner;
	struct coll_id id;
	struct list in_switch, in_ending, in_hungry;
	struct hash_link by_id;
	struct coll_failure failure;
	uint64_t timeout; /* the shortest of any member's below */
	struct timer watch;

	uint32_t members;
	uint32_t joined; /* of those below */
	struct list links;
	struct link *parent; /* NULL at the root */
	uint32_t child_count;
	struct link **children; /* by lowest rank; NULL until all have joined */

	struct call calls[COLL_DEPTH];
	struct list steps;
	uint32_t step_count;
	struct link *by_rank[]; /* the child that leads there, or NULL */
};

struct step;

/* A message whose header has been checked and copied. body follows the header. */
struct message {
	const struct braid_address *from;
	struct coll_header header;
	const uint8_t *whole;
	size_t length;
};

/* switch.c */
void switch_settle(struct braid_switch *self);

/* group.c */
struct group *group_find(const struct braid_switch *self, const struct coll_id *id);
struct link *group_find_link(const struct group *group, const struct braid_address *address);
/* group may be NULL. Returns why the sender is refused, if it is. */
enum coll_outcome group_take_join(struct braid_switch *self, struct group *group,
				  const struct message *message);
void group_establish(struct group *group);
void group_end(struct group *group, struct coll_failure failure);
/* Of a group that has failed: tells whom it can, and frees what the NIC has given back. */
void group_wind_up(struct group *group);

/* errand.c. Each ends the group if it cannot be done. */
void link_send(struct link *link, const void *head, size_t head_size, const void *body,
	       size_t body_size);
void link_probe(struct link *link);
/* The step's bytes are not copied. It hears of the end through step_errand_done(). */
void link_transfer(struct link *link, struct step *step, struct coll_transfer transfer);
/* Sends a stranger an END, unless too many are being sent one. */
void switch_refuse(struct braid_switch *self, const struct message *message,
		   enum coll_outcome outcome);

/* call.c. Those that take a message return false if it breaks the rules. */
bool call_take_call(struct link *child, const struct message *message);
bool call_take_done(struct group *group, const struct message *message);
void call_finish(struct group *group, struct call *call, enum coll_outcome outcome,
		 const void *result, size_t length);

/* step.c */
bool step_take_message(struct link *link, const struct message *message);
void step_errand_posted(struct step *step);
void step_errand_done(struct step *step);
void steps_start(struct braid_switch *self);
void steps_drop(struct group *group);

static inline void link_blame(struct link *link, enum coll_outcome outcome)
{
	group_end(link->group, (struct coll_failure){ outcome, address_host(&link->address) });
}

static inline struct contribution *contribution_of(struct link *child, uint32_t call)
{
	return &child->contributions[call % COLL_DEPTH];
}

/* NULL unless this is the call that has the place. */
static inline struct call *call_find(struct group *group, uint32_t number)
{
	struct call *call = &group->calls[number % COLL_DEPTH];

	return group->children && call->number == number ? call : NULL;
}

#endif

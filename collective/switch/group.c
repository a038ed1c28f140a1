// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Groups: admitting members, watching neighbours, and spreading the end. */
#include "collective/switch/internal.h"

static uint64_t hash_id(const struct braid_switch *self, const struct coll_id *id)
{
	return mix64(mix64(self->config.seed ^ id->words[0]) ^ id->words[1]);
}

static uint64_t hash_child(const struct group *group, const struct braid_address *address)
{
	return address_hash(address, group->by_id.hash);
}

struct group *group_find(const struct braid_switch *self, const struct coll_id *id)
{
	uint64_t hash = hash_id(self, id);

	hash_for_each_match(entry, &self->groups_by_id, hash) {
		struct group *group = container_of(entry, struct group, by_id);

		if (coll_same_id(&group->id, id))
			return group;
	}
	return NULL;
}

struct link *group_find_link(const struct group *group, const struct braid_address *address)
{
	uint64_t hash = hash_child(group, address);

	if (group->parent && same_address(&group->parent->address, address))
		return group->parent;
	hash_for_each_match(entry, &group->owner->children, hash) {
		struct link *link = container_of(entry, struct link, by_address);

		if (link->group == group && same_address(&link->address, address))
			return link;
	}
	return NULL;
}

static struct link *add_link(struct group *group, const struct braid_address *address,
			     size_t contributions)
{
	struct link *link;

	if (group->owner->counters.links == SWITCH_MAX_LINKS)
		return NULL;
	link = calloc(1, sizeof(*link) + contributions * sizeof(struct contribution));
	if (!link)
		return NULL;
	link->group = group;
	link->address = *address;
	link->is_switch = true;
	link->rank = UINT32_MAX;
	link->probed_at = NEVER;
	list_append(&group->links, &link->in_group);
	group->owner->counters.links++;
	return link;
}

static struct link *add_child(struct group *group, const struct message *message)
{
	struct link *child = group->child_count < SWITCH_MAX_CHILDREN ?
				     add_link(group, message->from, COLL_DEPTH) :
				     NULL;

	if (!child)
		return NULL;
	child->is_switch = message->header.flags & COLL_RELAYED;
	hash_insert(&group->owner->children, &child->by_address, hash_child(group, message->from));
	group->child_count++;
	return child;
}

/* The NIC gives up after the switch's timeout. This is for members who have a shorter one. */
static void watch(struct timer *timer)
{
	struct group *group = container_of(timer, struct group, watch);
	uint64_t now = group->owner->now, due = now + coll_probe_interval(group->timeout);

	list_for_each(struct link, link, &group->links, in_group) {
		if (link->probed_at == NEVER)
			link_probe(link);
		else if (now - link->probed_at >= group->timeout)
			link_blame(link, COLL_LOST);
		else
			due = min_u64(due, link->probed_at + group->timeout);
	}
	if (!group->failure.outcome)
		timer_set(&group->owner->timers, timer, due);
}

static struct group *group_create(struct braid_switch *self, const struct coll_id *id,
				  uint32_t members)
{
	struct group *group;

	if (self->counters.groups == SWITCH_MAX_GROUPS || self->ranks + members > SWITCH_MAX_RANKS)
		return NULL;
	group = calloc(1, sizeof(*group) + members * sizeof(struct link *));
	if (!group)
		return NULL;
	group->owner = self;
	group->id = *id;
	group->members = members;
	group->timeout = NEVER;
	for (uint32_t i = 0; i < COLL_DEPTH; i++)
		group->calls[i].number = i;
	list_init(&group->in_ending);
	list_init(&group->in_hungry);
	list_init(&group->links);
	list_init(&group->steps);
	timer_init(&group->watch, watch);
	list_append(&self->groups, &group->in_switch);
	hash_insert(&self->groups_by_id, &group->by_id, hash_id(self, id));
	self->counters.groups++;
	self->ranks += members;

	if (self->config.parent.port) {
		group->parent = add_link(group, &self->parent, 0);
		if (!group->parent)
			group_end(group, (struct coll_failure){ .outcome = COLL_NO_ROOM });
	}
	return group;
}

static void admit(struct group *group, struct link *child, struct coll_join_message *join)
{
	struct braid_switch *self = group->owner;
	uint32_t rank = le32toh(join->rank);

	group->by_rank[rank] = child;
	child->rank = min_u64(child->rank, rank);
	group->joined++;
	group->timeout = min_u64(group->timeout, le32toh(join->timeout_ms) * MSEC);
	timer_fire_by(&self->timers, &group->watch,
		      self->now + coll_probe_interval(group->timeout));

	join->header.flags = COLL_RELAYED;
	if (group->parent)
		link_send(group->parent, join, sizeof(*join), NULL, 0);
	else if (group->joined == group->members)
		group_establish(group);
}

static enum coll_outcome remember(struct braid_switch *self, const struct coll_id *id,
				  enum coll_outcome outcome)
{
	self->stillborn[self->stillborn_count++ % ARRAY_SIZE(self->stillborn)] =
		(struct stillborn){ *id, outcome };
	return outcome;
}

static enum coll_outcome recall(const struct braid_switch *self, const struct coll_id *id)
{
	for (size_t i = 0; i < min_u64(self->stillborn_count, ARRAY_SIZE(self->stillborn)); i++) {
		if (coll_same_id(&self->stillborn[i].id, id))
			return self->stillborn[i].outcome;
	}
	return COLL_OK;
}

enum coll_outcome group_take_join(struct braid_switch *self, struct group *group,
				  const struct message *message)
{
	struct link *link = group ? group_find_link(group, message->from) : NULL;
	enum coll_outcome former = group ? COLL_OK : recall(self, &message->header.group);
	struct coll_join_message join = {};
	uint32_t rank, members;

	memcpy(&join, message->whole, min_u64(message->length, sizeof(join)));
	rank = le32toh(join.rank);
	members = le32toh(join.members);
	if (message->length != sizeof(join) || rank >= members || members > COLL_MAX_MEMBERS ||
	    !join.timeout_ms)
		return COLL_MALFORMED;
	if (self->stopped)
		return COLL_STOPPED;
	if (former)
		return former;
	group = group ?: group_create(self, &join.header.group, members);
	if (!group)
		return remember(self, &join.header.group, COLL_NO_ROOM);
	if (group->failure.outcome)
		return group->failure.outcome;

	/* A rank that comes round again from a neighbour may also mean that the tree has a loop. */
	if (group->children || group->members != members || group->by_rank[rank] ||
	    (link && (link == group->parent || !link->is_switch))) {
		if (!link)
			return COLL_RANK_TAKEN;
		link_blame(link, COLL_RANK_TAKEN);
		return COLL_OK;
	}
	link = link ?: add_child(group, message);
	if (!link) {
		group_end(group, (struct coll_failure){ .outcome = COLL_NO_ROOM });
		return COLL_NO_ROOM;
	}
	admit(group, link, &join);
	return COLL_OK;
}

/* Children are combined in the order of their lowest ranks, whatever order they joined in. */
void group_establish(struct group *group)
{
	const struct coll_header joined = coll_header(COLL_JOINED, &group->id, 0);
	uint32_t count = 0;

	group->children = calloc(group->child_count, sizeof(struct link *));
	if (!group->children) {
		group_end(group, (struct coll_failure){ .outcome = COLL_NO_ROOM });
		return;
	}
	for (uint32_t rank = 0; rank < group->members; rank++) {
		struct link *child = group->by_rank[rank];

		if (child && child->rank == rank) {
			group->children[count++] = child;
			link_send(child, &joined, sizeof(joined), NULL, 0);
		}
	}
}

void group_end(struct group *group, struct coll_failure failure)
{
	if (!group->failure.outcome)
		group->failure = failure;
	timer_cancel(&group->owner->timers, &group->watch);
	list_remove(&group->in_hungry);
	list_move_to_end(&group->owner->ending, &group->in_ending);
}

static void group_free(struct group *group)
{
	struct braid_switch *self = group->owner;

	list_for_each(struct link, link, &group->links, in_group) {
		if (link != group->parent)
			hash_remove(&self->children, &link->by_address);
		self->counters.links--;
		free(link);
	}
	if (!group->children)
		remember(self, &group->id, group->failure.outcome);
	hash_remove(&self->groups_by_id, &group->by_id);
	list_remove(&group->in_switch);
	self->counters.groups--;
	self->ranks -= group->members;
	free(group->children);
	free(group);
}

/* An END waits for all before it, so a member that leaves cannot spoil the others' last call. */
void group_wind_up(struct group *group)
{
	const struct coll_end_message end = coll_end_message(&group->id, group->failure);
	bool idle = true;

	steps_drop(group);
	list_for_each(struct link, link, &group->links, in_group) {
		if (!link->errands && !link->knows) {
			link->knows = true;
			link_send(link, &end, sizeof(end), NULL, 0);
		}
		idle &= !link->errands;
	}
	list_remove(&group->in_ending);
	if (idle)
		group_free(group);
}

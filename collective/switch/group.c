// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Groups at the switch: admitting their members, stopping them, and tearing them down. */
#include "collective/switch/internal.h"

static uint64_t hash_child(const struct group *group, const struct braid_address *address)
{
	return address_hash(address, group->node.hash);
}

struct group *group_find(const struct braid_switch *self, const struct coll_id *id)
{
	uint64_t hash = hash_id(self, id);

	hash_for_each_match(node, &self->groups_by_id, hash) {
		struct group *group = container_of(node, struct group, node);

		if (coll_same_id(&group->id, id))
			return group;
	}
	return NULL;
}

struct neighbor *group_find_neighbor(const struct group *group, const struct braid_address *address)
{
	uint64_t hash = hash_child(group, address);

	if (group->parent && same_address(&group->parent->address, address))
		return group->parent;
	hash_for_each_match(node, &group->owner->children, hash) {
		struct neighbor *neighbor = container_of(node, struct neighbor, node);

		if (neighbor->group == group && same_address(&neighbor->address, address))
			return neighbor;
	}
	return NULL;
}

static struct neighbor *add_neighbor(struct group *group, const struct braid_address *address,
				     uint32_t epoch, size_t contributions)
{
	struct neighbor *neighbor =
		calloc(1, sizeof(*neighbor) + contributions * sizeof(struct contribution));

	if (!neighbor)
		return NULL;
	neighbor->group = group;
	neighbor->address = *address;
	neighbor->epoch = epoch;
	neighbor->is_switch = true;
	neighbor->rank = UINT32_MAX;
	list_append(&group->neighbors, &neighbor->group_entry);
	group->owner->counters.links++;
	neighbor_post_keepalive(neighbor);
	return neighbor;
}

static struct neighbor *add_child(struct group *group, const struct message *message)
{
	struct peer *peer = group->child_count < SWITCH_MAX_CHILDREN ?
				    peer_charge(group->owner, message, RESOURCE_CHILDREN, 1) :
				    NULL;
	struct neighbor *child;

	if (!peer)
		return NULL;
	child = add_neighbor(group, message->from, le32toh(message->header.epoch), COLL_DEPTH);
	if (!child) {
		peer_uncharge(group->owner, peer, RESOURCE_CHILDREN, 1);
		return NULL;
	}
	child->peer = peer;
	child->is_switch = message->header.flags & COLL_RELAYED;
	if (!child->is_switch && message->header.flags & COLL_ANY_SOURCE)
		child->number = ++group->owner->last_neighbor_number;
	hash_insert(&group->owner->children, &child->node, hash_child(group, message->from));
	group->child_count++;
	return child;
}

/* A group is charged to the NIC whose JOIN came first. */
static struct group *group_alloc(struct braid_switch *self, const struct message *message,
				 uint32_t members)
{
	struct peer *creator = peer_charge(self, message, RESOURCE_GROUPS, 1);
	struct group *group;

	if (!creator)
		return NULL;
	if (peer_charge(self, message, RESOURCE_RANKS, members)) {
		group = calloc(1, sizeof(*group) + members * sizeof(struct neighbor *));
		if (group) {
			group->creator = creator;
			return group;
		}
		peer_uncharge(self, creator, RESOURCE_RANKS, members);
	}
	peer_uncharge(self, creator, RESOURCE_GROUPS, 1);
	return NULL;
}

static struct group *group_create(struct braid_switch *self, const struct message *message,
				  const struct coll_join_message *join)
{
	struct group *group = group_alloc(self, message, le32toh(join->members));

	if (!group)
		return NULL;
	group->owner = self;
	group->id = join->header.group;
	group->members = le32toh(join->members);
	group->calls_done = le64toh(join->calls_done);
	for (uint32_t i = 0; i < COLL_DEPTH; i++)
		group->calls[i].number = i;
	list_init(&group->ending_entry);
	list_init(&group->ready_entry);
	list_init(&group->neighbors);
	list_init(&group->chunks);
	list_append(&self->groups, &group->switch_entry);
	hash_insert(&self->groups_by_id, &group->node, hash_id(self, &group->id));
	self->counters.groups++;

	if (self->config.parent.port) {
		group->parent = add_neighbor(group, &self->parent, ++self->last_epoch, 0);
		if (!group->parent)
			group_end(group, (struct coll_failure){ .status = COLL_NO_RESOURCES });
	}
	return group;
}

/* Records one rank. A lower switch relays the JOIN up, and the root counts the ranks. */
static void admit(struct group *group, struct neighbor *child, struct coll_join_message *join)
{
	uint32_t rank = le32toh(join->rank);

	if (!child->is_switch)
		join->member = child->address;
	if (rank < child->rank) {
		child->rank = rank;
		child->member = join->member;
	}
	group->by_rank[rank] = child;
	group->joined++;

	if (le64toh(join->calls_done) != group->calls_done) {
		group_end(group, (struct coll_failure){ .status = COLL_INTERRUPTED });
	} else if (group->parent) {
		join->header.flags = COLL_RELAYED;
		join->header.epoch = htole32(group->parent->epoch);
		neighbor_send(group->parent, join, sizeof(*join), NULL, 0);
	} else if (group->joined == group->members) {
		group_establish(group, &group->by_rank[0]->member);
	}
}

static struct coll_failure failure_of(enum coll_status status)
{
	return (struct coll_failure){ .status = status };
}

/* Returns the reason with which to refuse the sender, or COLL_OK if no refusal is due. */
static struct coll_failure join_group(struct group *group, const struct message *message,
				      struct coll_join_message *join)
{
	struct neighbor *neighbor = group_find_neighbor(group, message->from);

	/*
	 * This JOIN is a rejoin, and the dead switch may be back by now, so let the sender retry.
	 */
	if (group->children && group->failure.status == COLL_SWITCH_DIED)
		return failure_of(COLL_UNKNOWN);
	if (group->failure.status)
		return group->failure;
	/*
	 * A child that joins with a new epoch has lost the group, so all the others must rejoin
	 * too.
	 */
	if (neighbor && neighbor != group->parent &&
	    le32toh(join->header.epoch) != neighbor->epoch) {
		group_stop(group, failure_of(COLL_STOPPED));
		return failure_of(COLL_UNKNOWN);
	}
	/* A duplicate rank from a neighbor may also mean that the switches' parents form a loop. */
	if (group->children || group->members != le32toh(join->members) ||
	    group->by_rank[le32toh(join->rank)] ||
	    (neighbor && (neighbor == group->parent || !neighbor->is_switch))) {
		if (!neighbor)
			return failure_of(COLL_RANK_TAKEN);
		neighbor_fail(neighbor, COLL_RANK_TAKEN);
		return failure_of(COLL_OK);
	}
	neighbor = neighbor ?: add_child(group, message);
	if (!neighbor) {
		group_end(group, failure_of(COLL_NO_RESOURCES));
		return group->failure;
	}
	admit(group, neighbor, join);
	return failure_of(COLL_OK);
}

struct coll_failure group_handle_join(struct braid_switch *self, struct group *group,
				      const struct message *message)
{
	struct braid_sockaddr sender = address_sockaddr(message->from);
	struct coll_join_message join = {};
	struct coll_failure tombstone;

	memcpy(&join, message->bytes, min_u64(message->length, sizeof(join)));
	if (message->length != sizeof(join) || le32toh(join.rank) >= le32toh(join.members) ||
	    le32toh(join.members) > COLL_MAX_MEMBERS)
		return failure_of(COLL_MALFORMED);
	if (self->stopped)
		return failure_of(COLL_STOPPED);
	if (group)
		return join_group(group, message, &join);
	tombstone = tombstone_find(self, &join.header.group);
	if (tombstone.status)
		return tombstone;
	group = group_create(self, message, &join);
	if (group)
		return join_group(group, message, &join);
	tombstone_add(self, &sender, &join.header.group, failure_of(COLL_NO_RESOURCES));
	return failure_of(COLL_NO_RESOURCES);
}

/*
 * Children are sorted by their lowest ranks, and are reduced in that order. Floating-point results
 * therefore do not depend on the order in which the members joined.
 */
void group_establish(struct group *group, const struct braid_address *successor)
{
	uint32_t count = 0;

	group->children = calloc(group->child_count, sizeof(struct neighbor *));
	if (!group->children) {
		group_end(group, (struct coll_failure){ .status = COLL_NO_RESOURCES });
		return;
	}
	for (uint32_t rank = 0; rank < group->members; rank++) {
		struct neighbor *child = group->by_rank[rank];

		if (child && child->rank == rank)
			group->children[count++] = child;
	}
	for (uint32_t i = 0; i < count; i++) {
		const struct coll_joined_message joined = {
			coll_header(COLL_JOINED, &group->id, group->children[i]->epoch),
			i + 1 < count ? group->children[i + 1]->member : *successor,
		};

		neighbor_send(group->children[i], &joined, sizeof(joined), NULL, 0);
	}
}

/* An interrupted rendezvous may have overwritten its own source, so it could not be repeated. */
void group_check_stop(struct group *group)
{
	if (group->stopping.status &&
	    !(coll_is_recoverable(group->stopping.status) && calls_in_doubt(group)))
		group_end(group, group->stopping);
}

void group_stop(struct group *group, struct coll_failure failure)
{
	enum coll_status asked = group->stopping.status;
	struct coll_end_message stop;

	/* Only the first STOP counts, except that a fatal reason replaces a recoverable one. */
	if (group->failure.status ||
	    (asked && (coll_is_recoverable(failure.status) || !coll_is_recoverable(asked))))
		return;
	group->stopping = failure;
	if (!group->parent) {
		group_check_stop(group);
		return;
	}
	stop = coll_end_message(COLL_STOP, &group->id, group->parent->epoch, failure);
	neighbor_send(group->parent, &stop, sizeof(stop), NULL, 0);
}

void group_end(struct group *group, struct coll_failure failure)
{
	if (!group->failure.status) {
		group->failure = failure;
		group->is_clean |= !calls_in_doubt(group);
	}
	list_remove(&group->ready_entry);
	list_move_to_end(&group->owner->ending, &group->ending_entry);
}

static void group_free(struct group *group)
{
	struct braid_switch *self = group->owner;

	list_for_each(struct neighbor, neighbor, &group->neighbors, group_entry) {
		coll_keepalive_cancel(&neighbor->keepalive);
		if (neighbor != group->parent) {
			hash_remove(&self->children, &neighbor->node);
			peer_uncharge(self, neighbor->peer, RESOURCE_CHILDREN, 1);
		}
		self->counters.links--;
		free(neighbor);
	}
	if (!group->children && !coll_is_recoverable(group->failure.status))
		tombstone_add(self, &group->creator->host, &group->id, group->failure);
	hash_remove(&self->groups_by_id, &group->node);
	list_remove(&group->switch_entry);
	self->counters.groups--;
	peer_uncharge(self, group->creator, RESOURCE_RANKS, group->members);
	peer_uncharge(self, group->creator, RESOURCE_GROUPS, 1);
	free(group->children);
	free(group);
}

/*
 * Sends are unordered, so END goes to a neighbor only when earlier transfers to it have completed.
 * Otherwise END could overtake the last DONE, and a member that leaves would fail the others' last
 * call.
 */
void group_teardown(struct group *group)
{
	bool idle = true;

	chunks_free_idle(group);
	list_for_each(struct neighbor, neighbor, &group->neighbors, group_entry) {
		if (!neighbor->xfers && !neighbor->notified) {
			struct coll_end_message end = coll_end_message(
				COLL_END, &group->id, neighbor->epoch, group->failure);

			end.header.flags = group->is_clean ? COLL_CLEAN : 0;
			neighbor->notified = true;
			neighbor_send(neighbor, &end, sizeof(end), NULL, 0);
		}
		idle &= !neighbor->xfers;
	}
	list_remove(&group->ending_entry);
	if (idle)
		group_free(group);
}

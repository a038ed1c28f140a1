// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creates and stops a switch, checks the sender of each received message, and dispatches it. */
#include "collective/switch/internal.h"

struct braid_switch *switch_create(const struct switch_config *config)
{
	struct braid_switch *self = calloc(1, sizeof(*self));

	if (!self)
		return NULL;
	self->config = *config;
	self->parent = coll_switch_address(&config->parent);
	/*
	 * Epochs start at random, so that the parent can tell a restarted switch's joins from old
	 * ones.
	 */
	self->last_epoch = mix64(config->seed) >> 32;
	list_init(&self->groups);
	list_init(&self->tombstones);
	list_init(&self->ending);
	list_init(&self->ready);
	if (hash_init(&self->groups_by_id) && hash_init(&self->children) &&
	    hash_init(&self->peers) && hash_init(&self->tombstones_by_id))
		return self;
	switch_destroy(self);
	return NULL;
}

void switch_stop(struct braid_switch *self)
{
	self->stopped = true;
	list_for_each(struct group, group, &self->groups, switch_entry)
		group_stop(group, (struct coll_failure){ .status = COLL_STOPPED });
	switch_progress(self);
}

void switch_destroy(struct braid_switch *self)
{
	tombstones_free(self);
	hash_free(&self->tombstones_by_id);
	hash_free(&self->peers);
	hash_free(&self->children);
	hash_free(&self->groups_by_id);
	free(self);
}

const struct switch_counters *switch_counters(const struct braid_switch *self)
{
	return &self->counters;
}

void switch_progress(struct braid_switch *self)
{
	do {
		while (!list_empty(&self->ending))
			group_teardown(container_of(self->ending.next, struct group, ending_entry));
		chunks_start(self);
	} while (!list_empty(&self->ending));
}

static struct coll_failure failure_in(const struct message *message)
{
	struct coll_failure failure = coll_end_failure(message->bytes, message->length);

	if (!failure.host.port)
		failure.host = address_sockaddr(message->from);
	return failure;
}

static bool handle_joined(struct neighbor *neighbor, const struct message *message)
{
	struct coll_joined_message joined;

	if (neighbor != neighbor->group->parent || neighbor->group->children ||
	    message->length != sizeof(joined))
		return false;
	memcpy(&joined, message->bytes, sizeof(joined));
	neighbor->address = *message->from;
	group_establish(neighbor->group, &joined.successor);
	return true;
}

/* Returns false on a protocol violation. */
static bool handle_from_neighbor(struct neighbor *neighbor, const struct message *message)
{
	struct group *group = neighbor->group;

	switch (message->header.type) {
	case COLL_END:
		neighbor->notified = true;
		group->is_clean = neighbor == group->parent && message->header.flags & COLL_CLEAN;
		group_end(group, failure_in(message));
		return true;
	case COLL_STOP:
		if (neighbor != group->parent)
			group_stop(group, failure_in(message));
		return neighbor != group->parent;
	case COLL_PING:
		return true;
	case COLL_JOINED:
		return handle_joined(neighbor, message);
	case COLL_RECEIPT:
		return neighbor == group->parent && call_handle_receipt(group, message);
	case COLL_CALL:
		return neighbor != group->parent && call_handle_call(neighbor, message);
	case COLL_DONE:
		return neighbor == group->parent && call_handle_done(group, message);
	default:
		return neighbor->is_switch && chunk_handle_message(neighbor, message);
	}
}

/* These are the messages that get an END in reply if the sender is not in the group. */
static bool is_query(const struct coll_header *header)
{
	return header->type == COLL_JOIN || header->type == COLL_PING || header->type == COLL_STOP;
}

/*
 * A message with another epoch belongs to another join, so its sender counts as not in the group.
 */
static bool is_current(const struct neighbor *neighbor, const struct coll_header *header)
{
	bool has_epoch = is_query(header) || header->type == COLL_END ||
			 header->type == COLL_JOINED;

	return !has_epoch || le32toh(header->epoch) == neighbor->epoch;
}

/* Returns the reason with which to refuse the sender, or COLL_OK if no refusal is due. */
static struct coll_failure handle_message(struct braid_switch *self, const struct message *message)
{
	const struct coll_header *header = &message->header;
	struct group *group = group_find(self, &header->group);
	struct neighbor *neighbor = group ? group_find_neighbor(group, message->from) : NULL;
	struct coll_failure refusal = { .status = COLL_OK };

	if (header->version != COLL_VERSION) {
		if (neighbor)
			neighbor_fail(neighbor, COLL_WRONG_VERSION);
		else
			refusal.status = COLL_WRONG_VERSION;
		return refusal;
	}
	if (neighbor && !is_current(neighbor, header))
		neighbor = NULL;
	if (neighbor && group->failure.status)
		return refusal;
	if (header->type == COLL_JOIN)
		return group_handle_join(self, group, message);
	if (neighbor && !handle_from_neighbor(neighbor, message))
		neighbor_fail(neighbor, COLL_MALFORMED);
	if (!neighbor && is_query(header)) {
		refusal = tombstone_find(self, &header->group);
		refusal.status = refusal.status ?: COLL_UNKNOWN;
	}
	return refusal;
}

void switch_receive(struct braid_switch *self, const struct braid_address *from, const void *bytes,
		    size_t length)
{
	struct message message = { .from = from, .bytes = bytes, .length = length };
	struct coll_failure refusal;

	if (length < sizeof(message.header))
		return;
	memcpy(&message.header, bytes, sizeof(message.header));
	refusal = handle_message(self, &message);
	/* An END is never refused, or two switches could exchange ENDs for ever. */
	if (refusal.status && message.header.type != COLL_END)
		switch_refuse(self, &message, refusal);
	switch_progress(self);
}

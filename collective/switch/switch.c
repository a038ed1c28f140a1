// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The switch's life, and who may say what to it. */
#include "collective/switch/internal.h"

struct braid_switch *switch_create(const struct switch_config *config)
{
	struct braid_switch *self = calloc(1, sizeof(*self));

	if (!self)
		return NULL;
	self->config = *config;
	self->parent = coll_switch_address(config->port, &config->parent);
	list_init(&self->groups);
	list_init(&self->ending);
	list_init(&self->hungry);
	if (hash_init(&self->groups_by_id) && hash_init(&self->children))
		return self;
	switch_destroy(self);
	return NULL;
}

void switch_stop(struct braid_switch *self)
{
	self->stopped = true;
	list_for_each(struct group, group, &self->groups, in_switch)
		group_end(group, (struct coll_failure){ .outcome = COLL_STOPPED });
	switch_settle(self);
}

void switch_destroy(struct braid_switch *self)
{
	hash_free(&self->children);
	hash_free(&self->groups_by_id);
	free(self);
}

const struct switch_counters *switch_counters(const struct braid_switch *self)
{
	return &self->counters;
}

void switch_settle(struct braid_switch *self)
{
	do {
		while (!list_empty(&self->ending))
			group_wind_up(container_of(self->ending.next, struct group, in_ending));
		steps_start(self);
	} while (!list_empty(&self->ending));
}

static bool take_from_neighbour(struct link *link, const struct message *message)
{
	struct group *group = link->group;
	struct coll_failure failure;

	switch (message->header.type) {
	case COLL_END:
		failure = coll_end_failure(message->whole, message->length);
		link->knows = true;
		if (failure.host.port)
			group_end(group, failure);
		else
			link_blame(link, failure.outcome);
		return true;
	case COLL_PING:
		return true;
	case COLL_JOINED:
		if (link != group->parent || group->children)
			return false;
		link->address = *message->from;
		group_establish(group);
		return true;
	case COLL_CALL:
		return link != group->parent && call_take_call(link, message);
	case COLL_DONE:
		return link == group->parent && call_take_done(group, message);
	default:
		return link->is_switch && step_take_message(link, message);
	}
}

/* Returns why a stranger is refused, if it is. */
static enum coll_outcome take(struct braid_switch *self, const struct message *message)
{
	struct group *group = group_find(self, &message->header.group);
	struct link *link = group ? group_find_link(group, message->from) : NULL;
	bool understood = message->header.version == COLL_VERSION;

	if (link && group->failure.outcome)
		return COLL_OK;
	if (understood && message->header.type == COLL_JOIN)
		return group_take_join(self, group, message);
	if (!link)
		return understood ? COLL_UNKNOWN : COLL_WRONG_VERSION;
	if (!understood)
		link_blame(link, COLL_WRONG_VERSION);
	else if (!take_from_neighbour(link, message))
		link_blame(link, COLL_MALFORMED);
	return COLL_OK;
}

void switch_receive(struct braid_switch *self, const struct braid_address *from, const void *bytes,
		    size_t length, uint64_t now)
{
	struct message message = { .from = from, .whole = bytes, .length = length };
	enum coll_outcome refusal;

	if (length < sizeof(message.header))
		return;
	memcpy(&message.header, bytes, sizeof(message.header));
	self->now = now;
	refusal = take(self, &message);
	/* An END is never answered, or two switches could go on for ever. */
	if (refusal && message.header.type != COLL_END)
		switch_refuse(self, &message, refusal);
	switch_settle(self);
}

uint64_t switch_run(struct braid_switch *self, uint64_t now)
{
	self->now = now;
	timers_run(&self->timers, now);
	switch_settle(self);
	return timers_next(&self->timers);
}

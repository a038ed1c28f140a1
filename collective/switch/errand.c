// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The transfers that a switch has under way, and what their ends mean. */
#include "collective/switch/internal.h"

/* No honest neighbour leaves so many unacknowledged. A parent may be owed each rank's JOIN too. */
#define MOST_ERRANDS (4 * SWITCH_TREE_STEPS + 4 * COLL_DEPTH)
#define MOST_REFUSALS 256

struct errand {
	struct coll_transfer transfer;
	struct link *link;
	struct step *step;
	bool probes;
	uint8_t bytes[];
};

struct refusal {
	struct coll_transfer transfer;
	struct braid_switch *owner;
	struct coll_end_message end;
};

static void errand_done(struct coll_transfer *transfer, enum braid_status status)
{
	struct errand *errand = container_of(transfer, struct errand, transfer);
	struct link *link = errand->link;
	struct group *group = link->group;

	link->errands--;
	if (errand->probes)
		link->probed_at = NEVER;
	if (status == BRAID_STATUS_REMOTE_ACCESS) {
		link_blame(link, COLL_REVOKED);
	} else if (status) {
		link->knows = true;
		link_blame(link, link == group->parent ? COLL_NO_SWITCH : COLL_LOST);
	}
	if (group->failure.outcome)
		group_end(group, group->failure);
	if (errand->step)
		step_errand_done(errand->step);
	free(errand);
	switch_settle(group->owner);
}

static struct errand *errand_new(struct link *link, struct coll_transfer transfer, size_t room)
{
	struct group *group = link->group;
	uint32_t most = MOST_ERRANDS + (link == group->parent ? group->joined : 0);
	struct errand *errand = link->errands < most ? malloc(sizeof(*errand) + room) : NULL;

	if (!errand) {
		link_blame(link, COLL_NO_ROOM);
		return NULL;
	}
	*errand = (struct errand){ .transfer = transfer, .link = link };
	errand->transfer.peer = link->address;
	errand->transfer.done = errand_done;
	return errand;
}

static void errand_post(struct errand *errand)
{
	struct coll_port *port = errand->link->group->owner->config.port;

	errand->link->errands++;
	port->post(port, &errand->transfer);
}

static struct errand *message_new(struct link *link, const void *head, size_t head_size,
				  size_t length)
{
	struct errand *errand = errand_new(
		link, (struct coll_transfer){ .opcode = BRAID_OP_SEND, .length = length }, length);

	if (errand)
		errand->transfer.bytes = memcpy(errand->bytes, head, head_size);
	return errand;
}

void link_send(struct link *link, const void *head, size_t head_size, const void *body,
	       size_t body_size)
{
	struct errand *errand = message_new(link, head, head_size, head_size + body_size);

	if (!errand)
		return;
	if (body_size)
		memcpy(errand->bytes + head_size, body, body_size);
	errand_post(errand);
}

/*
 * A member's NIC answers for it while it computes. A switch must answer itself, since
 * a restarted one has the same address; but not before it has had the first JOIN.
 */
void link_probe(struct link *link)
{
	struct group *group = link->group;
	const struct coll_header ping = coll_header(COLL_PING, &group->id, 0);
	struct errand *errand =
		link->is_switch && (group->children || !link->errands) ?
			message_new(link, &ping, sizeof(ping), sizeof(ping)) :
			errand_new(link, (struct coll_transfer){ .opcode = BRAID_OP_PROBE }, 0);

	if (!errand)
		return;
	errand->probes = true;
	link->probed_at = group->owner->now;
	errand_post(errand);
}

void link_transfer(struct link *link, struct step *step, struct coll_transfer transfer)
{
	struct errand *errand = errand_new(link, transfer, 0);

	if (!errand)
		return;
	errand->step = step;
	step_errand_posted(step);
	errand_post(errand);
}

static void refusal_done(struct coll_transfer *transfer, enum braid_status status)
{
	struct refusal *refusal = container_of(transfer, struct refusal, transfer);

	refusal->owner->refusals--;
	free(refusal);
}

void switch_refuse(struct braid_switch *self, const struct message *message,
		   enum coll_outcome outcome)
{
	struct refusal *refusal = self->refusals < MOST_REFUSALS ? malloc(sizeof(*refusal)) : NULL;

	self->counters.refusals++;
	if (!refusal)
		return;
	*refusal = (struct refusal){
		.transfer = { .opcode = BRAID_OP_SEND,
			      .peer = *message->from,
			      .bytes = &refusal->end,
			      .length = sizeof(refusal->end),
			      .done = refusal_done },
		.owner = self,
		.end = coll_end_message(&message->header.group,
					(struct coll_failure){ .outcome = outcome }),
	};
	self->refusals++;
	self->config.port->post(self->config.port, &refusal->transfer);
}

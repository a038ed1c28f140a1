// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The steps of a pull. Each gathers one chunk up the tree and then spreads it down. Only the
 * root starts steps, and it starts no more than any switch has buffers for. So no switch
 * waits for memory, and none can wait for another in a circle.
 */
#include "collective/switch/internal.h"

/* Enough to fill a link across three tiers. A group leaves the others most of what is free. */
#define GROUP_STEPS 16
#define SHARE_OF_FREE 4

/* A buffer's data is aligned, and has room before it for a message's head. */
#define HEAD_ROOM (SWITCH_BUFFER_SIZE - COLL_CHUNK)

enum phase {
	GATHERING,
	REPORTING, /* its PART is on the way up */
	SPREADING,
};

struct step {
	struct group *group;
	struct list in_group;
	uint32_t call;
	uint64_t number;
	struct coll_plan plan;
	struct coll_leg leg;

	enum phase phase;
	uint32_t errands;
	uint32_t replies; /* that switches below still owe */
	uint8_t *data;

	/* A reduction takes the children a batch at a time, and holds their parts until all are in. */
	uint32_t first, batch;
	uint8_t *parts[SWITCH_BATCH];
	bool awaited[SWITCH_BATCH];
};

static uint8_t *buffer_take(struct braid_switch *self)
{
	void *buffer = self->spare_buffers;

	if (buffer)
		memcpy(&self->spare_buffers, buffer, sizeof(buffer));
	else if (self->buffers_ever_used < SWITCH_BUFFERS)
		buffer = self->config.memory + self->buffers_ever_used++ * SWITCH_BUFFER_SIZE;
	else
		return NULL;
	self->counters.buffers++;
	return buffer + HEAD_ROOM;
}

static void buffer_return(struct braid_switch *self, uint8_t **data)
{
	if (!*data)
		return;
	memcpy(*data - HEAD_ROOM, &self->spare_buffers, sizeof(void *));
	self->spare_buffers = *data - HEAD_ROOM;
	self->counters.buffers--;
	*data = NULL;
}

static void return_parts(struct step *step)
{
	for (size_t i = 0; i < SWITCH_BATCH; i++)
		buffer_return(step->group->owner, &step->parts[i]);
}

static void step_free(struct step *step)
{
	struct group *group = step->group;

	return_parts(step);
	buffer_return(group->owner, &step->data);
	list_remove(&step->in_group);
	group->step_count--;
	group->owner->counters.steps--;
	free(step);
}

void steps_drop(struct group *group)
{
	list_for_each(struct step, step, &group->steps, in_group) {
		if (!step->errands)
			step_free(step);
	}
}

/* Returns NULL, with the group ended, if there is no room. */
static struct step *step_new(struct group *group, const struct call *call, uint64_t number,
			     enum phase phase)
{
	bool folds = phase == GATHERING && call->plan.reduces;
	struct step *step = malloc(sizeof(*step));
	bool whole = step;

	if (step) {
		*step = (struct step){
			.group = group,
			.call = call->number,
			.number = number,
			.plan = call->plan,
			.leg = coll_plan_step(&call->plan, number),
			.phase = phase,
			.data = buffer_take(group->owner),
		};
		list_append(&group->steps, &step->in_group);
		group->step_count++;
		group->owner->counters.steps++;
		whole = step->data;
	}
	for (size_t i = 0; whole && folds && i < min_u64(group->child_count, SWITCH_BATCH); i++) {
		step->parts[i] = buffer_take(group->owner);
		whole = step->parts[i];
	}
	if (!whole)
		group_end(group, (struct coll_failure){ .outcome = COLL_NO_ROOM });
	return whole ? step : NULL;
}

static struct coll_step_message head_of(const struct step *step, enum coll_message_type type)
{
	return (struct coll_step_message){ coll_header(type, &step->group->id, step->call),
					   htole64(step->number) };
}

static void send_head(const struct step *step, struct link *link, enum coll_message_type type)
{
	const struct coll_step_message head = head_of(step, type);

	link_send(link, &head, sizeof(head), NULL, 0);
}

static void send_data(struct step *step, struct link *link, enum coll_message_type type,
		      size_t length)
{
	const struct coll_step_message head = head_of(step, type);

	link_transfer(link, step,
		      (struct coll_transfer){
			      .opcode = BRAID_OP_SEND,
			      .bytes = memcpy(step->data - sizeof(head), &head, sizeof(head)),
			      .length = sizeof(head) + length,
		      });
}

static struct coll_window window_at(struct coll_window window, uint64_t offset)
{
	return (struct coll_window){ htole64(le64toh(window.address) + offset), window.key };
}

/* What a switch passes up, and what goes down. */
static size_t part_size(const struct step *step)
{
	return step->leg.count *
	       (step->plan.reduces ? step->plan.reduction.wide_size : step->plan.input_size);
}

static size_t result_size(const struct step *step)
{
	return step->leg.count * step->plan.result_size;
}

static void deliver(struct step *step, struct link *child)
{
	if (child->is_switch) {
		step->replies++;
		send_data(step, child, COLL_DELIVER, result_size(step));
	} else if (coll_receives(&step->plan, &step->leg, child->rank)) {
		link_transfer(
			child, step,
			(struct coll_transfer){
				.opcode = BRAID_OP_WRITE,
				.bytes = step->data,
				.length = result_size(step),
				.remote = window_at(contribution_of(child, step->call)->result,
						    step->leg.result_offset),
			});
	}
}

static void spread(struct step *step)
{
	struct group *group = step->group;

	step->phase = SPREADING;
	if (step->leg.to != COLL_EVERYONE)
		deliver(step, group->by_rank[step->leg.to]);
	else
		for (uint32_t i = 0; i < group->child_count; i++)
			deliver(step, group->children[i]);
}

static struct link *batch_child(const struct step *step, uint32_t i)
{
	return step->plan.reduces ? step->group->children[step->first + i] :
				    step->group->by_rank[step->leg.from];
}

static uint8_t *batch_place(const struct step *step, uint32_t i)
{
	return step->plan.reduces ? step->parts[i] : step->data;
}

static void fetch_batch(struct step *step)
{
	step->batch = step->plan.reduces ?
			      min_u64(step->group->child_count - step->first, SWITCH_BATCH) :
			      1;
	for (uint32_t i = 0; i < step->batch; i++) {
		struct link *child = batch_child(step, i);

		step->awaited[i] = child->is_switch;
		if (child->is_switch) {
			step->replies++;
			send_head(step, child, COLL_FETCH);
			continue;
		}
		link_transfer(
			child, step,
			(struct coll_transfer){
				.opcode = BRAID_OP_READ,
				.bytes = batch_place(step, i),
				.length = step->leg.count * step->plan.input_size,
				.remote = window_at(contribution_of(child, step->call)->source,
						    step->leg.source_offset),
			});
	}
}

static void fold_batch(struct step *step)
{
	struct operand operands[SWITCH_BATCH];

	for (uint32_t i = 0; i < step->batch; i++) {
		const struct link *child = batch_child(step, i);

		operands[i] = (struct operand){ step->parts[i], child->rank, child->is_switch };
	}
	reduce_fold(&step->plan.reduction, step->data, !step->first, operands, step->batch,
		    step->leg.count);
	step->first += step->batch;
}

static void batch_came(struct step *step)
{
	struct group *group = step->group;

	if (step->plan.reduces) {
		fold_batch(step);
		if (step->first < group->child_count) {
			fetch_batch(step);
			return;
		}
		return_parts(step);
	}
	if (group->parent) {
		step->phase = REPORTING;
		send_data(step, group->parent, COLL_PART, part_size(step));
		return;
	}
	if (step->plan.reduces)
		reduce_finish(&step->plan.reduction, step->data, step->leg.count, group->members);
	spread(step);
}

static void step_end(struct step *step)
{
	struct group *group = step->group;
	struct call *call = call_find(group, step->call);

	if (!group->parent && ++call->steps_done == call->plan.steps)
		call_finish(group, call, COLL_OK, NULL, 0);
	else if (group->parent && step->phase == SPREADING)
		send_head(step, group->parent, COLL_DELIVERED);
	step_free(step);
}

/* Goes on for as long as it has nothing to wait for. */
static void advance(struct step *step)
{
	while (!step->group->failure.outcome && !step->errands && !step->replies) {
		if (step->phase != GATHERING) {
			step_end(step);
			return;
		}
		batch_came(step);
	}
}

void step_errand_posted(struct step *step)
{
	step->errands++;
}

void step_errand_done(struct step *step)
{
	step->errands--;
	advance(step);
}

static bool take_order(struct group *group, const struct message *message, uint64_t number,
		       const uint8_t *data, size_t length)
{
	const struct call *call = call_find(group, le32toh(message->header.call));
	bool fetches = message->header.type == COLL_FETCH;
	struct coll_leg leg;
	struct step *step;
	uint32_t whom;

	if (!call || !call->pulling || number >= call->plan.steps)
		return false;
	leg = coll_plan_step(&call->plan, number);
	whom = fetches ? leg.from : leg.to;
	if ((whom != COLL_EVERYONE && !group->by_rank[whom]) ||
	    length != (fetches ? 0 : leg.count * call->plan.result_size))
		return false;
	step = step_new(group, call, number, fetches ? GATHERING : SPREADING);
	if (!step)
		return true;
	memcpy(step->data, data, length);
	(fetches ? fetch_batch : spread)(step);
	advance(step);
	return true;
}

static bool take_part(struct step *step, const struct link *child, const uint8_t *data,
		      size_t length)
{
	for (uint32_t i = 0; i < step->batch && length == part_size(step); i++) {
		if (step->awaited[i] && batch_child(step, i) == child) {
			step->awaited[i] = false;
			memcpy(batch_place(step, i), data, length);
			return true;
		}
	}
	return false;
}

static bool take_reply(struct link *child, const struct message *message, uint64_t number,
		       const uint8_t *data, size_t length)
{
	enum phase phase = message->header.type == COLL_PART ? GATHERING : SPREADING;

	list_for_each(struct step, step, &child->group->steps, in_group) {
		if (step->call != le32toh(message->header.call) || step->number != number ||
		    step->phase != phase)
			continue;
		if (!step->replies || (phase == GATHERING && !take_part(step, child, data, length)))
			return false;
		step->replies--;
		advance(step);
		return true;
	}
	return false;
}

bool step_take_message(struct link *link, const struct message *message)
{
	struct coll_step_message head;
	const uint8_t *data = message->whole + sizeof(head);
	size_t length = message->length - sizeof(head);
	uint8_t type = message->header.type;

	if (message->length < sizeof(head))
		return false;
	memcpy(&head, message->whole, sizeof(head));
	if (link == link->group->parent)
		return (type == COLL_FETCH || type == COLL_DELIVER) &&
		       take_order(link->group, message, le64toh(head.step), data, length);
	return (type == COLL_PART || type == COLL_DELIVERED) &&
	       take_reply(link, message, le64toh(head.step), data, length);
}

static struct call *oldest_hungry_call(struct group *group)
{
	struct call *oldest = NULL;

	for (struct call *call = group->calls; call < group->calls + COLL_DEPTH; call++) {
		if (call->pulling && call->steps_started < call->plan.steps &&
		    (!oldest || serial_before(call->number, oldest->number)))
			oldest = call;
	}
	return oldest;
}

static struct group *next_to_feed(const struct braid_switch *self)
{
	uint64_t free = SWITCH_TREE_STEPS - self->counters.steps;
	uint64_t most = min_u64(GROUP_STEPS, divide_up(free, SHARE_OF_FREE));

	list_for_each(struct group, group, &self->hungry, in_hungry) {
		if (!most || group->step_count < most)
			return most ? group : NULL;
	}
	return NULL;
}

void steps_start(struct braid_switch *self)
{
	for (struct group *group; (group = next_to_feed(self));) {
		struct call *call = oldest_hungry_call(group);
		struct step *step;

		list_remove(&group->in_hungry);
		if (!call)
			continue;
		list_append(&self->hungry, &group->in_hungry);
		step = step_new(group, call, call->steps_started++, GATHERING);
		if (step)
			fetch_batch(step);
	}
}

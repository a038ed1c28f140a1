// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Calls: gathering the children's, judging whether they agree, and the whole of a push. */
#include "collective/switch/internal.h"

void call_finish(struct group *group, struct call *call, enum coll_outcome outcome,
		 const void *result, size_t length)
{
	struct coll_header done = coll_header(COLL_DONE, &group->id, call->number);

	done.outcome = outcome;
	for (uint32_t i = 0; i < group->child_count; i++) {
		contribution_of(group->children[i], call->number)->present = false;
		link_send(group->children[i], &done, sizeof(done), result, length);
	}
	*call = (struct call){ .number = call->number + COLL_DEPTH };
	group->owner->counters.calls++;
}

bool call_take_done(struct group *group, const struct message *message)
{
	struct call *call = call_find(group, le32toh(message->header.call));
	size_t length = message->length - sizeof(message->header);

	if (!call || call->present < group->child_count || length > COLL_MAX_PUSH)
		return false;
	call_finish(group, call, message->header.outcome, message->whole + sizeof(message->header),
		    length);
	return true;
}

static enum coll_outcome judge(struct group *group, const struct call *call,
			       const struct coll_shape *shape)
{
	enum coll_outcome outcome = COLL_OK;

	for (uint32_t i = 0; i < group->child_count; i++) {
		const struct contribution *each = contribution_of(group->children[i], call->number);

		if (each->outcome == COLL_DISAGREED ||
		    memcmp(&each->shape, shape, sizeof(*shape)) != 0)
			return COLL_DISAGREED;
		outcome = outcome ?: each->outcome;
	}
	return outcome;
}

static void fold_pushed(struct group *group, const struct call *call, void *wide)
{
	for (uint32_t i = 0; i < group->child_count; i++) {
		struct link *child = group->children[i];
		const struct operand operand = { contribution_of(child, call->number)->operand,
						 child->rank, child->is_switch };

		reduce_fold(&call->plan.reduction, wide, !i, &operand, 1, call->plan.pushed_count);
	}
}

static void all_have_called(struct group *group, struct call *call)
{
	struct coll_call_message up = {
		.header = coll_header(COLL_CALL, &group->id, call->number),
		.shape = contribution_of(group->children[0], call->number)->shape,
	};
	const struct coll_plan *plan = &call->plan;
	enum coll_outcome outcome = judge(group, call, &up.shape);
	uint64_t vector[COLL_MAX_PUSH / sizeof(uint64_t)];
	size_t count = outcome ? 0 : plan->pushed_count;

	call->pulling = !outcome && !plan->pushed;
	if (count)
		fold_pushed(group, call, vector);
	if (group->parent) {
		up.header.outcome = outcome;
		link_send(group->parent, &up, sizeof(up), vector,
			  count * plan->reduction.wide_size);
	} else if (call->pulling) {
		list_move_to_end(&group->owner->hungry, &group->in_hungry);
	} else {
		reduce_finish(&plan->reduction, vector, count, group->members);
		call_finish(group, call, outcome, vector, count * plan->reduction.result_size);
	}
}

bool call_take_call(struct link *child, const struct message *message)
{
	struct group *group = child->group;
	struct call *call = call_find(group, le32toh(message->header.call));
	struct contribution *contribution = contribution_of(child, le32toh(message->header.call));
	size_t length = message->length - sizeof(struct coll_call_message), size;
	struct coll_call_message said;

	if (!call || contribution->present || message->length < sizeof(said) ||
	    length > COLL_MAX_PUSH || message->header.outcome >= COLL_OUTCOME_COUNT)
		return false;
	memcpy(&said, message->whole, sizeof(said));
	/* The plan is used only if all turn out to have the same. */
	if (!coll_plan_make(&said.shape, group->members, &call->plan))
		return false;
	size = child->is_switch ? call->plan.reduction.wide_size : call->plan.reduction.input_size;
	if (!said.header.outcome && length != call->plan.pushed_count * size)
		return false;

	contribution->present = true;
	contribution->outcome = said.header.outcome;
	contribution->shape = said.shape;
	contribution->source = said.source;
	contribution->result = said.result;
	memcpy(contribution->operand, message->whole + sizeof(said), length);
	if (++call->present == group->child_count)
		all_have_called(group, call);
	return true;
}

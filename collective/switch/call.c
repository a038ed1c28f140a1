// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Collective calls at the switch. It collects a CALL from every child, checks that they agree, and
 * reduces their eager operands. A lower switch then sends one CALL up. The root completes an eager
 * call at once, and hands a rendezvous to chunk.c.
 */
#include "collective/switch/internal.h"

void call_finish(struct group *group, struct call *call, enum coll_status status,
		 const void *result, size_t length)
{
	struct coll_header done = coll_header(COLL_DONE, &group->id, call->number);

	done.status = status;
	for (uint32_t i = 0; i < group->child_count; i++) {
		contribution_of(group->children[i], call->number)->present = false;
		neighbor_send(group->children[i], &done, sizeof(done), result, length);
	}
	*call = (struct call){ .number = call->number + COLL_DEPTH };
	group->owner->counters.calls++;
	if (!group->parent)
		group_check_stop(group);
}

bool calls_in_doubt(const struct group *group)
{
	for (const struct call *call = group->calls; call < group->calls + COLL_DEPTH; call++) {
		/*
		 * If the parent ended the group before it sent a RECEIPT, it never counted our
		 * tentative CALL.
		 */
		if (group->parent ?
			    call->sent_up && !(call->is_tentative && group->parent->notified) :
			    call->in_rendezvous)
			return true;
	}
	return false;
}

bool call_handle_receipt(struct group *group, const struct message *message)
{
	struct call *call = call_find(group, le32toh(message->header.call));

	if (!call || !call->sent_up)
		return false;
	call->is_tentative = false;
	return true;
}

bool call_handle_done(struct group *group, const struct message *message)
{
	struct call *call = call_find(group, le32toh(message->header.call));
	size_t length = message->length - sizeof(message->header);

	if (!call || call->present < group->child_count || length > COLL_MAX_EAGER)
		return false;
	call_finish(group, call, message->header.status, message->bytes + sizeof(message->header),
		    length);
	return true;
}

/* Returns COLL_DISAGREED if the descriptors differ, and otherwise the first error of any child. */
static enum coll_status check_agreement(struct group *group, const struct call *call,
					const struct coll_call_desc *desc)
{
	enum coll_status status = COLL_OK;

	for (uint32_t i = 0; i < group->child_count; i++) {
		const struct contribution *each = contribution_of(group->children[i], call->number);

		if (each->status == COLL_DISAGREED || memcmp(&each->desc, desc, sizeof(*desc)) != 0)
			return COLL_DISAGREED;
		status = status ?: each->status;
	}
	return status;
}

static void reduce_eager(struct group *group, const struct call *call, void *accum)
{
	for (uint32_t i = 0; i < group->child_count; i++) {
		struct neighbor *child = group->children[i];
		const struct operand operand = { contribution_of(child, call->number)->operand,
						 child->rank, child->is_switch };

		reduce_accumulate(&call->plan.reduction, accum, !i, &operand, 1,
				  call->plan.eager_count);
	}
}

static void all_have_called(struct group *group, struct call *call)
{
	struct coll_call_message up = {
		.header = coll_header(COLL_CALL, &group->id, call->number),
		.desc = contribution_of(group->children[0], call->number)->desc,
	};
	const struct coll_plan *plan = &call->plan;
	enum coll_status status = check_agreement(group, call, &up.desc);
	uint64_t accum[COLL_MAX_EAGER / sizeof(uint64_t)];
	size_t count = status ? 0 : plan->eager_count;

	call->in_rendezvous = !status && !plan->is_eager;
	if (count)
		reduce_eager(group, call, accum);
	if (group->parent) {
		up.header.status = status;
		up.header.flags = call->is_tentative ? COLL_TENTATIVE : 0;
		call->sent_up = true;
		neighbor_send(group->parent, &up, sizeof(up), accum,
			      count * plan->reduction.accum_size);
	} else if (call->in_rendezvous) {
		list_move_to_end(&group->owner->ready, &group->ready_entry);
	} else {
		reduce_finish(&plan->reduction, accum, count, group->members);
		call_finish(group, call, status, accum, count * plan->reduction.result_size);
	}
}

/* A root that is stopping starts no new call. The members repeat it after they have rejoined. */
void call_count_child(struct group *group, struct call *call)
{
	if (++call->present == group->child_count && (group->parent || !group->stopping.status))
		all_have_called(group, call);
}

bool call_handle_call(struct neighbor *child, const struct message *message)
{
	struct group *group = child->group;
	struct call *call = call_find(group, le32toh(message->header.call));
	struct contribution *contribution = contribution_of(child, le32toh(message->header.call));
	size_t length = message->length - sizeof(struct coll_call_message), size;
	struct coll_call_message request;

	if (!call || contribution->present || message->length < sizeof(request) ||
	    length > COLL_MAX_EAGER || message->header.status >= COLL_STATUS_COUNT)
		return false;
	memcpy(&request, message->bytes, sizeof(request));
	/* Each CALL overwrites the plan, which is used only if all the descriptors prove equal. */
	if (!coll_plan_make(&request.desc, group->members, &call->plan))
		return false;
	/* A lower switch sends a partial result, which has the accumulator's type. */
	size = child->is_switch ? call->plan.reduction.accum_size : call->plan.reduction.input_size;
	if (!request.header.status && length != call->plan.eager_count * size)
		return false;

	contribution->present = true;
	contribution->status = request.header.status;
	contribution->desc = request.desc;
	contribution->source = request.source;
	contribution->result = request.result;
	memcpy(contribution->operand, message->bytes + sizeof(request), length);
	if (request.header.flags & COLL_TENTATIVE) {
		call->is_tentative = true;
		neighbor_send_receipt(child, call);
	} else {
		call_count_child(group, call);
	}
	return true;
}

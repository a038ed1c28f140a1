// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A member's calls: sending each CALL, completing it, and repeating it after a rejoin. */
#include "collective/member_internal.h"

#include <errno.h>

static void complete_call(struct coll_group *group, struct pending_call *pending,
			  struct coll_failure failure)
{
	struct coll_call *call = pending->call;

	pending->call = NULL;
	group->call_count--;
	group->calls_done++;
	call->done(call, failure);
}

/* Returns the slots in order of age. Index zero is the oldest. */
static struct pending_call *call_at(struct coll_group *group, uint32_t index)
{
	return &group->calls[(group->next_call + index) % COLL_DEPTH];
}

bool coll_has_call(const struct coll_group *group, enum call_state state)
{
	for (uint32_t i = 0; i < COLL_DEPTH; i++) {
		if (group->calls[i].call && group->calls[i].state == state)
			return true;
	}
	return false;
}

void coll_calls_fail(struct coll_group *group, struct coll_failure failure)
{
	for (uint32_t i = 0; i < COLL_DEPTH; i++) {
		if (call_at(group, i)->call)
			complete_call(group, call_at(group, i), failure);
	}
}

/*
 * Call numbers restart from zero after a rejoin. Every member has completed the same calls by then,
 * so the members give the same numbers to the calls that remain.
 */
void coll_calls_requeue(struct coll_group *group)
{
	struct pending_call queued[COLL_DEPTH] = {};
	uint32_t count = 0;

	for (uint32_t i = 0; i < COLL_DEPTH; i++) {
		if (call_at(group, i)->call) {
			queued[count] = (struct pending_call){ call_at(group, i)->call, count,
							       CALL_QUEUED };
			count++;
		}
	}
	memcpy(group->calls, queued, sizeof(queued));
	group->next_call = count;
}

int coll_may_call(const struct coll_group *group)
{
	if (group->join.joined)
		return -ENOTCONN;
	return group->calls[group->next_call % COLL_DEPTH].call ? -EAGAIN : 0;
}

static void send_call(struct coll_group *group, struct pending_call *pending)
{
	const struct coll_call *call = pending->call;
	struct coll_call_message message = {
		.header = coll_header(COLL_CALL, &group->join.id, pending->number),
		.desc = call->desc,
		.source = call->source_window,
		.result = call->result_window,
	};
	size_t eager_size = (size_t)call->plan.eager_count * call->plan.reduction.input_size;
	struct member_send *send = coll_send_alloc(group, sizeof(message) + eager_size);

	if (!send) {
		coll_group_fail(group, (struct coll_failure){ .status = COLL_NO_RESOURCES });
		return;
	}
	message.header.status = call->unregistered ? COLL_BAD_BUFFER : COLL_OK;
	message.header.flags = group->is_unconfirmed ? COLL_TENTATIVE : 0;
	memcpy(send->bytes, &message, sizeof(message));
	if (call->plan.is_eager)
		coll_plan_pack(&call->plan, group->join.rank, call->source,
			       send->bytes + sizeof(message));
	coll_send_post(send);
	pending->state = group->is_unconfirmed ? CALL_TENTATIVE : CALL_COMMITTED;
}

void coll_calls_send(struct coll_group *group)
{
	for (uint32_t i = 0; i < COLL_DEPTH; i++) {
		if (call_at(group, i)->call)
			send_call(group, call_at(group, i));
	}
}

void coll_start(struct coll_group *group, struct coll_call *call, uint64_t now)
{
	struct pending_call *pending = &group->calls[group->next_call % COLL_DEPTH];

	if (group->failure.status) {
		call->done(call, group->failure);
		return;
	}
	coll_note_activity(group->member, now);
	group->is_unconfirmed |= group->idle_periods != group->member->idle_periods;
	group->idle_periods = group->member->idle_periods;
	*pending = (struct pending_call){ call, group->next_call++, CALL_QUEUED };
	group->call_count++;
	if (group->state == JOINED)
		send_call(group, pending);
	coll_group_progress(group);
}

bool coll_handle_reply(struct coll_group *group, const struct coll_header *header,
		       const uint8_t *result, size_t length)
{
	struct pending_call *pending = &group->calls[le32toh(header->call) % COLL_DEPTH];
	const struct coll_call *call = pending->call;

	/* A reply that arrives after the switch has lost the group is stale. */
	if (group->state != JOINED)
		return true;
	if (!call || pending->number != le32toh(header->call) ||
	    header->status >= COLL_STATUS_COUNT)
		return false;
	if (header->type == COLL_RECEIPT) {
		pending->state = CALL_COMMITTED;
		group->is_unconfirmed = false;
		return true;
	}
	if (!header->status && call->plan.is_eager) {
		if (length != (size_t)call->plan.eager_count * call->plan.reduction.result_size)
			return false;
		coll_plan_unpack(&call->plan, group->join.rank, result, call->result);
	}
	complete_call(group, pending, (struct coll_failure){ .status = header->status });
	return true;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "collective/member.h"

#include <errno.h>
#include <stdlib.h>

/* No switch can know of a member that dies before it joins, so the others look, by turns. */
#define MOST_PROBES 16

struct coll_group {
	struct coll_member *member;
	struct hash_link by_id;
	struct list link;
	struct coll_join join; /* its callback is NULL once called */
	struct coll_failure failure;
	bool switch_knows; /* that it has failed */
	bool left;
	bool owes_end; /* and so counts in the member's ends */

	uint32_t sends; /* under way */
	uint32_t probes;
	uint32_t last_probed;
	struct timer watch;

	uint32_t next_call;
	uint32_t call_count;
	struct coll_call *calls[COLL_DEPTH];
	uint32_t numbers[COLL_DEPTH];
};

struct errand {
	struct coll_transfer transfer;
	struct coll_group *group;
	uint8_t bytes[];
};

static void fail(struct coll_group *group, struct coll_failure failure);
static void settle(struct coll_group *group);

static void end_join(struct coll_group *group, struct coll_failure failure)
{
	void (*joined)(void *, struct coll_failure) = group->join.joined;

	group->join.joined = NULL;
	if (joined)
		joined(group->join.owner, failure);
}

static void end_call(struct coll_group *group, uint32_t place, struct coll_failure failure)
{
	struct coll_call *call = group->calls[place];

	group->calls[place] = NULL;
	group->call_count--;
	call->done(call, failure);
}

static struct coll_failure at_switch(const struct coll_group *group, enum coll_outcome outcome)
{
	return (struct coll_failure){ outcome, address_host(&group->member->to_switch) };
}

static void errand_done(struct coll_transfer *transfer, enum braid_status status)
{
	struct errand *errand = container_of(transfer, struct errand, transfer);
	struct coll_group *group = errand->group;

	if (transfer->opcode == BRAID_OP_SEND) {
		group->sends--;
		group->switch_knows |= status;
		if (status)
			fail(group, at_switch(group, status == BRAID_STATUS_WRONG_VERSION ?
							     COLL_WRONG_VERSION :
							     COLL_NO_SWITCH));
	} else {
		group->probes--;
		/* Any other refusal shows it alive, or says nothing. */
		if (group->join.joined &&
		    (status == BRAID_STATUS_REMOTE_GONE || status == BRAID_STATUS_NEVER_ANSWERED ||
		     status == BRAID_STATUS_STOPPED_ANSWERING))
			fail(group,
			     (struct coll_failure){ COLL_LOST, address_host(&transfer->peer) });
	}
	free(errand);
	settle(group);
}

/* Its bytes are zeroes. Returns NULL if memory is short. */
static struct errand *errand_new(struct coll_group *group, size_t length)
{
	struct errand *errand = calloc(1, sizeof(*errand) + length);

	if (!errand)
		return NULL;
	errand->group = group;
	errand->transfer = (struct coll_transfer){
		.opcode = BRAID_OP_SEND,
		.peer = group->member->to_switch,
		.bytes = errand->bytes,
		.length = length,
		.done = errand_done,
	};
	return errand;
}

static void errand_post(struct errand *errand)
{
	struct coll_group *group = errand->group;

	++*(errand->transfer.opcode == BRAID_OP_SEND ? &group->sends : &group->probes);
	group->member->port->post(group->member->port, &errand->transfer);
}

static bool send_message(struct coll_group *group, const void *message, size_t length)
{
	struct errand *errand = errand_new(group, length);

	if (!errand)
		return false;
	memcpy(errand->bytes, message, length);
	errand_post(errand);
	return true;
}

static void fail(struct coll_group *group, struct coll_failure failure)
{
	if (group->failure.outcome)
		return;
	group->failure = failure;
	timer_cancel(&group->member->timers, &group->watch);
	end_join(group, failure);
	for (uint32_t i = 0; i < COLL_DEPTH; i++) {
		uint32_t place = (group->next_call + i) % COLL_DEPTH;

		if (group->calls[place])
			end_call(group, place, failure);
	}
}

/* An END waits for all before it, or it could overtake the JOIN and leave a ghost behind. */
static void settle(struct coll_group *group)
{
	if (group->failure.outcome && !group->switch_knows && !group->sends) {
		const struct coll_end_message end = coll_end_message(&group->join.id,
								     group->failure);

		group->switch_knows = true;
		send_message(group, &end, sizeof(end));
	}
	if (group->owes_end && !group->sends) {
		group->owes_end = false;
		group->member->ends--;
	}
	if (group->left && !group->sends && !group->probes) {
		hash_remove(&group->member->by_id, &group->by_id);
		list_remove(&group->link);
		free(group);
	}
}

static void probe_members(struct coll_group *group)
{
	uint32_t most = min_u64(MOST_PROBES, group->join.members - 1);

	while (group->probes < most) {
		struct errand *errand = errand_new(group, 0);

		if (!errand)
			return;
		do
			group->last_probed = (group->last_probed + 1) % group->join.members;
		while (group->last_probed == group->join.rank);
		errand->transfer.opcode = BRAID_OP_PROBE;
		errand->transfer.peer = group->join.names[group->last_probed];
		errand_post(errand);
	}
}

static void watch_from(struct coll_group *group, uint64_t now)
{
	timer_fire_by(&group->member->timers, &group->watch,
		      now + coll_probe_interval(group->member->timeout));
}

static void watch(struct timer *timer)
{
	struct coll_group *group = container_of(timer, struct coll_group, watch);
	const struct coll_header ping = coll_header(COLL_PING, &group->join.id, 0);

	if (!group->join.joined && !group->call_count)
		return;
	/* A send under way does as well. */
	if (!group->sends)
		send_message(group, &ping, sizeof(ping));
	if (group->join.joined && group->join.names)
		probe_members(group);
	watch_from(group, group->member->now);
}

void coll_member_run(struct coll_member *member, uint64_t now)
{
	member->now = now;
	timers_run(&member->timers, now);
}

static struct coll_group *find_group(const struct coll_member *member, const struct coll_id *id)
{
	hash_for_each_match(link, &member->by_id, id->words[0]) {
		struct coll_group *group = container_of(link, struct coll_group, by_id);

		if (coll_same_id(&group->join.id, id))
			return group;
	}
	return NULL;
}

int coll_join(struct coll_member *member, const struct coll_join *join, uint64_t now,
	      struct coll_group **joining)
{
	const struct coll_join_message message = {
		.header = coll_header(COLL_JOIN, &join->id, 0),
		.rank = htole32(join->rank),
		.members = htole32(join->members),
		.timeout_ms = htole32(member->timeout / MSEC),
	};
	struct coll_group *group;

	if (member->by_id.count == COLL_MAX_JOINED)
		return -ENOSPC;
	if (find_group(member, &join->id))
		return -EALREADY;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	*group = (struct coll_group){ .member = member, .join = *join, .last_probed = join->rank };
	if (!send_message(group, &message, sizeof(message))) {
		free(group);
		return -ENOMEM;
	}
	hash_insert(&member->by_id, &group->by_id, join->id.words[0]);
	list_append(&member->groups, &group->link);
	timer_init(&group->watch, watch);
	watch_from(group, now);
	*joining = group;
	return 0;
}

void coll_leave(struct coll_group *group)
{
	group->join.joined = NULL;
	group->left = true;
	group->owes_end = !group->switch_knows;
	group->member->ends += group->owes_end;
	fail(group, (struct coll_failure){ .outcome = COLL_LEFT });
	settle(group);
}

int coll_may_call(const struct coll_group *group)
{
	if (group->join.joined)
		return -ENOTCONN;
	return group->calls[group->next_call % COLL_DEPTH] ? -EAGAIN : 0;
}

static void pack(const struct coll_call *call, uint32_t rank, uint8_t *operand)
{
	size_t size = call->plan.count * call->plan.input_size;

	for (uint64_t block = 0; block < call->plan.blocks; block++) {
		struct coll_leg leg = coll_plan_block(&call->plan, block);

		if (coll_includes(leg.from, rank))
			memcpy(operand + block * size, call->source + leg.source_offset, size);
	}
}

static void unpack(const struct coll_call *call, uint32_t rank, const uint8_t *result)
{
	size_t size = call->plan.count * call->plan.result_size;

	for (uint64_t block = 0; block < call->plan.blocks; block++) {
		struct coll_leg leg = coll_plan_block(&call->plan, block);

		if (coll_receives(&call->plan, &leg, rank))
			memcpy(call->result + leg.result_offset, result + block * size, size);
	}
}

bool coll_start(struct coll_group *group, struct coll_call *call, uint64_t now)
{
	struct coll_call_message message = {
		.header = coll_header(COLL_CALL, &group->join.id, group->next_call),
		.shape = call->shape,
		.source = call->source_window,
		.result = call->result_window,
	};
	size_t pushed = (size_t)call->plan.pushed_count * call->plan.reduction.input_size;
	uint32_t place = group->next_call % COLL_DEPTH;
	struct errand *errand;

	if (group->failure.outcome) {
		call->done(call, group->failure);
		return true;
	}
	errand = errand_new(group, sizeof(message) + pushed);
	if (!errand)
		return false;
	message.header.outcome = call->not_lent ? COLL_NOT_LENT : COLL_OK;
	memcpy(errand->bytes, &message, sizeof(message));
	if (call->plan.pushed)
		pack(call, group->join.rank, errand->bytes + sizeof(message));
	errand_post(errand);

	group->calls[place] = call;
	group->numbers[place] = group->next_call++;
	group->call_count++;
	watch_from(group, now);
	return true;
}

static bool take_done(struct coll_group *group, const struct coll_header *header,
		      const uint8_t *result, size_t length)
{
	uint32_t place = le32toh(header->call) % COLL_DEPTH;
	const struct coll_call *call = group->calls[place];

	if (!call || group->numbers[place] != le32toh(header->call) ||
	    header->outcome >= COLL_OUTCOME_COUNT)
		return false;
	if (!header->outcome && call->plan.pushed) {
		if (length != (size_t)call->plan.pushed_count * call->plan.reduction.result_size)
			return false;
		unpack(call, group->join.rank, result);
	}
	end_call(group, place, (struct coll_failure){ .outcome = header->outcome });
	return true;
}

/* Only the switch has the address, so there is no need to ask who sent it. */
void coll_member_receive(struct coll_member *member, const void *message, size_t length)
{
	struct coll_header header;
	struct coll_group *group;

	if (length < sizeof(header))
		return;
	memcpy(&header, message, sizeof(header));
	group = find_group(member, &header.group);
	if (!group || group->failure.outcome)
		return;
	if (header.version != COLL_VERSION) {
		group->switch_knows = true;
		fail(group, at_switch(group, COLL_WRONG_VERSION));
	} else if (header.type == COLL_END) {
		struct coll_failure failure = coll_end_failure(message, length);

		group->switch_knows = true;
		fail(group, failure.host.port ? failure : at_switch(group, failure.outcome));
	} else if (header.type == COLL_JOINED) {
		end_join(group, (struct coll_failure){ .outcome = COLL_OK });
	} else if (header.type != COLL_DONE ||
		   !take_done(group, &header, message + sizeof(header), length - sizeof(header))) {
		fail(group, at_switch(group, COLL_MALFORMED));
	}
	settle(group);
}

bool coll_member_init(struct coll_member *member, struct coll_port *port,
		      const struct braid_host *its_switch, uint64_t timeout)
{
	*member = (struct coll_member){
		.port = port,
		.to_switch = coll_switch_address(port, its_switch),
		.timeout = timeout,
	};
	list_init(&member->groups);
	return hash_init(&member->by_id);
}

void coll_member_fail(struct coll_member *member)
{
	list_for_each(struct coll_group, group, &member->groups, link) {
		group->switch_knows = true;
		fail(group, at_switch(group, COLL_NO_SWITCH));
	}
}

void coll_member_destroy(struct coll_member *member)
{
	hash_free(&member->by_id);
}

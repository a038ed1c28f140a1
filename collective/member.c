// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A member's groups: joining, keep-alives, failure, and rejoining a switch that has restarted. */
#include "collective/member_internal.h"

#include <errno.h>
#include <stdlib.h>

/*
 * After this long without a call, the switch may have died unnoticed. Calls are then sent as
 * tentative until a RECEIPT arrives, so that they can safely be repeated at a restarted switch.
 */
#define IDLE_TIME (10 * MSEC)

/* How many keep-alive intervals to wait for a switch that crashed, and for one that was stopped. */
#define CRASH_INTERVALS 2
#define RESTART_INTERVALS 10

static void switch_failed(struct coll_group *group, enum braid_status status);

static bool is_waiting(const struct coll_group *group)
{
	return group->join.joined || group->call_count;
}

static void complete_join(struct coll_group *group, struct coll_failure failure)
{
	void (*joined)(void *, struct coll_failure) = group->join.joined;

	group->join.joined = NULL;
	if (joined)
		joined(group->join.owner, failure);
}

static struct coll_failure switch_failure(const struct coll_group *group, enum coll_status status)
{
	return (struct coll_failure){ status, address_sockaddr(&group->member->to_switch) };
}

static void send_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct member_send *send = container_of(xfer, struct member_send, xfer);
	struct coll_group *group = send->group;

	free(send);
	group->sends--;
	group->member->switch_is_responsive |= !status;
	if (status)
		switch_failed(group, status);
	coll_group_progress(group);
}

struct member_send *coll_send_alloc(struct coll_group *group, size_t length)
{
	struct member_send *send = calloc(1, sizeof(*send) + length);

	if (!send)
		return NULL;
	send->group = group;
	send->xfer = (struct coll_xfer){
		.opcode = BRAID_OP_SEND,
		.peer = group->member->to_switch,
		.bytes = send->bytes,
		.length = length,
		.done = send_done,
	};
	return send;
}

void coll_send_post(struct member_send *send)
{
	struct coll_group *group = send->group;

	group->sends++;
	group->member->transport->post(group->member->transport, &send->xfer);
}

static bool send_message(struct coll_group *group, const void *message, size_t length)
{
	struct member_send *send = coll_send_alloc(group, length);

	if (!send)
		return false;
	memcpy(send->bytes, message, length);
	coll_send_post(send);
	return true;
}

static void successor_notified(struct coll_xfer *xfer, enum braid_status status)
{
	struct member_send *send = container_of(xfer, struct member_send, xfer);
	struct coll_group *group = send->group;

	free(send);
	group->stop_in_flight = false;
	coll_group_progress(group);
}

/*
 * A switch that is down cannot tell the other members that this one has failed, and after a restart
 * it would let them wait for this one for ever. So the failure also travels round the ring of
 * members.
 */
static void notify_successor(struct coll_group *group)
{
	const struct coll_end_message stop = coll_end_message(COLL_STOP, &group->join.id, 0,
							      group->failure);
	struct member_send *send = group->successor.port && group->join.members > 1 ?
					   coll_send_alloc(group, sizeof(stop)) :
					   NULL;

	if (!send)
		return;
	memcpy(send->bytes, &stop, sizeof(stop));
	send->xfer.peer = group->successor;
	send->xfer.done = successor_notified;
	group->stop_in_flight = true;
	group->member->transport->post(group->member->transport, &send->xfer);
}

/*
 * Chooses the status that the application sees. NO_SWITCH and NOT_REJOINED guarantee that no
 * pending call has had an effect at any member, so they become INTERRUPTED if a call has been sent.
 */
static enum coll_status final_status(const struct coll_group *group, enum coll_status status)
{
	bool has_sent = coll_has_call(group, CALL_TENTATIVE) ||
			coll_has_call(group, CALL_COMMITTED);

	if (coll_is_recoverable(status))
		status = group->successor.port ? COLL_NOT_REJOINED : COLL_NO_SWITCH;
	if (status == COLL_NO_SWITCH || status == COLL_NOT_REJOINED)
		return has_sent ? COLL_INTERRUPTED : status;
	if (group->state == JOINING && group->successor.port &&
	    (status == COLL_NO_RESOURCES || status == COLL_WRONG_VERSION ||
	     status == COLL_WRONG_KEY))
		return COLL_NOT_REJOINED;
	return status;
}

void coll_group_fail(struct coll_group *group, struct coll_failure failure)
{
	if (group->failure.status)
		return;
	failure.status = final_status(group, failure.status);
	group->failure = failure;
	group->switch_notified |= group->state == DETACHED;
	for (uint32_t i = 0; i < MAX_KEEPALIVES; i++)
		coll_keepalive_cancel(&group->keepalives[i].xfer);
	notify_successor(group);
	complete_join(group, failure);
	coll_calls_fail(group, failure);
}

/*
 * Handles the loss of another member. That member may have completed a call or a join whose result
 * is still on its way here. So this member sends STOP and fails on the switch's END, which follows
 * the result.
 */
static void fail_in_order(struct coll_group *group, struct coll_failure failure)
{
	if (group->state == DETACHED) {
		coll_group_fail(group, failure);
	} else if (!group->deferred.status) {
		group->deferred = failure;
		group->query_is_due = true;
	}
}

static bool restart_wait_is_over(const struct coll_member *member)
{
	return member->down_intervals >= member->max_down_intervals;
}

/*
 * The switches have lost the group. The member can rejoin and repeat its pending calls only if none
 * of them can have had an effect. is_clean means that the switch has said so.
 */
static void detach(struct coll_group *group, struct coll_failure failure, bool is_clean)
{
	struct coll_member *member = group->member;
	bool had_joined = group->state == JOINED;

	group->state = DETACHED;
	if (!is_clean && coll_has_call(group, CALL_COMMITTED)) {
		coll_group_fail(group, (struct coll_failure){ COLL_INTERRUPTED, failure.host });
		return;
	}
	coll_calls_requeue(group);
	/* The first new JOIN is sent at once. Retries wait for the next keep-alive. */
	group->query_is_due = had_joined;
	if (failure.status == COLL_STOPPED)
		member->max_down_intervals = RESTART_INTERVALS;
	if (group->deferred.status) {
		coll_group_fail(group, group->deferred);
	} else if (!had_joined && failure.status == COLL_SWITCH_DIED) {
		member->tree_is_down = true;
		if (restart_wait_is_over(member))
			coll_group_fail(group, failure);
	}
}

/* A send or a keep-alive to the switch has failed. Only a switch that is gone may be rejoined. */
static void switch_failed(struct coll_group *group, enum braid_status status)
{
	if (group->failure.status || !coll_peer_is_gone(status)) {
		group->switch_notified = true;
		coll_group_fail(group, switch_failure(group, coll_switch_failure(status)));
	} else if (group->state != DETACHED) {
		detach(group, switch_failure(group, COLL_SWITCH_DIED), false);
	}
}

static bool send_join(struct coll_group *group)
{
	struct coll_join_message message = {
		.header = coll_header(COLL_JOIN, &group->join.id, ++group->epoch),
		.rank = htole32(group->join.rank),
		.members = htole32(group->join.members),
		.calls_done = htole64(group->calls_done),
	};

	message.header.flags = group->join.admits_any_source ? COLL_ANY_SOURCE : 0;
	if (!send_message(group, &message, sizeof(message)))
		return false;
	group->state = JOINING;
	return true;
}

/*
 * Sends the JOIN, STOP or PING that is due. PING is needed because a restarted switch has the same
 * address, and so answers keep-alives though it has lost the group.
 */
static bool query_switch(struct coll_group *group)
{
	const struct coll_header ping = coll_header(COLL_PING, &group->join.id, group->epoch);
	const struct coll_end_message stop = coll_end_message(COLL_STOP, &group->join.id,
							      group->epoch, group->deferred);

	if (group->state == DETACHED)
		return send_join(group);
	return group->deferred.status ? send_message(group, &stop, sizeof(stop)) :
					send_message(group, &ping, sizeof(ping));
}

/*
 * Sends are unordered, so control messages wait for earlier sends, or they could overtake a JOIN.
 */
void coll_group_progress(struct coll_group *group)
{
	if (group->query_is_due && !group->sends && is_waiting(group))
		group->query_is_due = !query_switch(group);
	if (group->failure.status && !group->switch_notified && !group->sends) {
		const struct coll_end_message end = coll_end_message(COLL_END, &group->join.id,
								     group->epoch, group->failure);

		group->switch_notified = true;
		send_message(group, &end, sizeof(end));
	}
	if (group->end_is_pending && !group->sends) {
		group->end_is_pending = false;
		group->member->pending_ends--;
	}
	if (group->left && !group->sends && !group->stop_in_flight) {
		hash_remove(&group->member->groups_by_id, &group->node);
		list_remove(&group->entry);
		free(group);
	}
}

/*
 * After the join, the switches send keep-alives to every member. Each member still sends one to the
 * next rank, because the members' timeout may be shorter than the switch's.
 */
static void post_member_keepalives(struct coll_group *group)
{
	const struct coll_join *join = &group->join;
	uint32_t count = min_u64(group->state == JOINED ? 1 : MAX_KEEPALIVES, join->members - 1);

	if (group->state == JOINED)
		group->last_keepalive_rank = join->rank;
	for (uint32_t i = 0; join->names && i < count; i++) {
		struct coll_xfer *keepalive = &group->keepalives[i].xfer;

		if (coll_keepalive_is_posted(keepalive))
			continue;
		do
			group->last_keepalive_rank = (group->last_keepalive_rank + 1) %
						     join->members;
		while (group->last_keepalive_rank == join->rank);
		coll_keepalive_post(group->member->transport, keepalive,
				    &join->names[group->last_keepalive_rank]);
	}
}

static void member_keepalive_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct coll_group *group = container_of(xfer, struct keepalive, xfer)->group;
	struct braid_sockaddr host = address_sockaddr(&xfer->peer);

	if (!is_waiting(group))
		return;
	if (status == BRAID_STATUS_REMOTE_CLOSED)
		fail_in_order(group, (struct coll_failure){ COLL_LEFT, host });
	else if (status == BRAID_STATUS_REMOTE_GONE || status == BRAID_STATUS_NEVER_ANSWERED ||
		 status == BRAID_STATUS_STOPPED_ANSWERING)
		fail_in_order(group, (struct coll_failure){ COLL_LOST, host });
	/*
	 * Keep-alives come from a QP with no job key, so a job-key NAK also proves that the peer
	 * lives.
	 */
	else if (status == BRAID_STATUS_OK || status == BRAID_STATUS_REMOTE_JOB)
		post_member_keepalives(group);
	coll_group_progress(group);
}

static void post_switch_keepalive(struct coll_member *member)
{
	coll_keepalive_post(member->transport, &member->keepalive, &member->to_switch);
}

/*
 * Runs once in each keep-alive interval while a group waits, and so serves as the member's timer.
 */
static void switch_keepalive_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct coll_member *member = container_of(xfer, struct coll_member, keepalive);
	bool is_gone = coll_peer_is_gone(status);

	member->down_intervals += is_gone || member->tree_is_down;
	member->tree_is_down = false;
	list_for_each(struct coll_group, group, &member->groups, entry) {
		if (!is_waiting(group))
			continue;
		/*
		 * The group may have joined a restarted switch since this keep-alive failed. A PING
		 * tells.
		 */
		if (!status || (is_gone && group->state != DETACHED))
			group->query_is_due = true;
		else if (!is_gone)
			switch_failed(group, status);
		else if (restart_wait_is_over(member))
			coll_group_fail(group, switch_failure(group, COLL_SWITCH_DIED));
		if (is_waiting(group)) {
			post_member_keepalives(group);
			post_switch_keepalive(member);
		}
		coll_group_progress(group);
	}
}

void coll_note_activity(struct coll_member *member, uint64_t now)
{
	member->idle_periods += now - member->active_at > IDLE_TIME;
	member->active_at = now;
	post_switch_keepalive(member);
}

static struct coll_group *find_group(const struct coll_member *member, const struct coll_id *id)
{
	hash_for_each_match(node, &member->groups_by_id, id->words[0]) {
		struct coll_group *group = container_of(node, struct coll_group, node);

		if (coll_same_id(&group->join.id, id))
			return group;
	}
	return NULL;
}

int coll_join(struct coll_member *member, const struct coll_join *join, uint64_t now,
	      struct coll_group **joining)
{
	struct coll_group *group;

	if (member->groups_by_id.count == COLL_MAX_JOINED)
		return -ENOSPC;
	if (find_group(member, &join->id))
		return -EALREADY;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	*group = (struct coll_group){ .member = member,
				      .join = *join,
				      .last_keepalive_rank = join->rank };
	if (!send_join(group)) {
		free(group);
		return -ENOMEM;
	}
	hash_insert(&member->groups_by_id, &group->node, join->id.words[0]);
	list_append(&member->groups, &group->entry);
	for (uint32_t i = 0; i < MAX_KEEPALIVES; i++) {
		group->keepalives[i].group = group;
		coll_keepalive_init(&group->keepalives[i].xfer, member_keepalive_done);
	}
	coll_note_activity(member, now);
	group->idle_periods = member->idle_periods;
	*joining = group;
	return 0;
}

void coll_leave(struct coll_group *group)
{
	group->join.joined = NULL;
	group->left = true;
	coll_group_fail(group, (struct coll_failure){ .status = COLL_LEFT });
	group->end_is_pending = !group->switch_notified;
	group->member->pending_ends += group->end_is_pending;
	coll_group_progress(group);
}

static bool handle_joined(struct coll_group *group, const void *message, size_t length)
{
	struct coll_joined_message joined;

	if (length != sizeof(joined))
		return false;
	memcpy(&joined, message, sizeof(joined));
	if (group->state != JOINING || le32toh(joined.header.epoch) != group->epoch)
		return true;
	group->state = JOINED;
	group->successor = joined.successor;
	group->is_unconfirmed = false;
	group->member->down_intervals = 0;
	group->member->max_down_intervals = CRASH_INTERVALS;
	complete_join(group, (struct coll_failure){ .status = COLL_OK });
	coll_calls_send(group);
	return true;
}

static void handle_end(struct coll_group *group, const struct coll_header *header,
		       struct coll_failure failure)
{
	if (!failure.host.port)
		failure = switch_failure(group, failure.status);
	/*
	 * A fatal END applies whatever its epoch. A recoverable one applies only to the current
	 * join.
	 */
	if (!coll_is_recoverable(failure.status)) {
		group->switch_notified = le32toh(header->epoch) == group->epoch;
		coll_group_fail(group, failure);
	} else if (group->state != DETACHED && le32toh(header->epoch) == group->epoch) {
		detach(group, failure, header->flags & COLL_CLEAN);
	}
}

/* Returns false on a protocol violation. */
static bool handle_message(struct coll_group *group, const struct braid_address *from,
			   const struct coll_header *header, const void *message, size_t length)
{
	struct coll_failure failure;

	switch (header->type) {
	case COLL_END:
		handle_end(group, header, coll_end_failure(message, length));
		return true;
	case COLL_STOP:
		failure = coll_end_failure(message, length);
		if (!failure.host.port)
			failure.host = address_sockaddr(from);
		fail_in_order(group, failure);
		return true;
	case COLL_JOINED:
		return handle_joined(group, message, length);
	case COLL_RECEIPT:
	case COLL_DONE:
		return coll_handle_reply(group, header, message + sizeof(*header),
					 length - sizeof(*header));
	default:
		return false;
	}
}

/*
 * The sender is not checked: only switches and members know both this address and the group's id.
 */
void coll_member_receive(struct coll_member *member, const struct braid_address *from,
			 const void *message, size_t length)
{
	struct coll_header header;
	struct coll_group *group;

	if (length < sizeof(header))
		return;
	memcpy(&header, message, sizeof(header));
	group = find_group(member, &header.group);
	if (!group || group->failure.status)
		return;
	if (header.version != COLL_VERSION) {
		group->switch_notified = true;
		coll_group_fail(group, switch_failure(group, COLL_WRONG_VERSION));
	} else if (!handle_message(group, from, &header, message, length)) {
		coll_group_fail(group, switch_failure(group, COLL_MALFORMED));
	}
	coll_group_progress(group);
}

bool coll_member_waits(const struct coll_member *member)
{
	list_for_each(struct coll_group, group, &member->groups, entry)
		if (is_waiting(group))
			return true;
	return false;
}

void coll_member_note_silence(struct coll_member *member, const struct braid_address *peer)
{
	if (same_address(peer, &member->to_switch))
		member->switch_is_responsive = false;
}

bool coll_member_init(struct coll_member *member, struct coll_transport *transport,
		      const struct braid_sockaddr *switch_address)
{
	*member = (struct coll_member){
		.transport = transport,
		.to_switch = coll_switch_address(switch_address),
		.max_down_intervals = CRASH_INTERVALS,
	};
	coll_keepalive_init(&member->keepalive, switch_keepalive_done);
	list_init(&member->groups);
	return hash_init(&member->groups_by_id);
}

void coll_member_fail(struct coll_member *member)
{
	list_for_each(struct coll_group, group, &member->groups, entry) {
		group->switch_notified = true;
		coll_group_fail(group, switch_failure(group, COLL_NO_SWITCH));
	}
}

void coll_member_destroy(struct coll_member *member)
{
	coll_keepalive_cancel(&member->keepalive);
	hash_free(&member->groups_by_id);
}

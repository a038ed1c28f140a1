// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The switch's transfers (sends, RDMA reads and writes, and keep-alives) and their completions. */
#include "collective/switch/internal.h"

/*
 * A correct neighbor never leaves this many transfers unacknowledged. Towards the parent the limit
 * is higher by one JOIN for each rank.
 */
#define MAX_NEIGHBOR_XFERS (4 * SWITCH_MAX_CHUNKS + 4 * COLL_DEPTH)

struct switch_xfer {
	struct coll_xfer xfer;
	struct neighbor *neighbor;
	struct chunk *chunk; /* the chunk whose buffer this uses, or NULL */
	struct call *call; /* the call whose RECEIPT this is, or NULL */
	uint8_t bytes[];
};

struct refusal {
	struct coll_xfer xfer;
	struct braid_switch *owner;
	struct peer *peer;
	struct coll_end_message end;
};

static enum coll_status failure_status(const struct neighbor *neighbor, enum braid_status status)
{
	if (neighbor->is_switch && coll_peer_is_gone(status))
		return COLL_SWITCH_DIED;
	if (neighbor == neighbor->group->parent)
		return coll_switch_failure(status);
	return status == BRAID_STATUS_REMOTE_CLOSED ? COLL_LEFT : COLL_LOST;
}

static void neighbor_lost(struct neighbor *neighbor, enum braid_status status)
{
	neighbor->notified = true;
	neighbor_fail(neighbor, failure_status(neighbor, status));
}

static void xfer_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct switch_xfer *wr = container_of(xfer, struct switch_xfer, xfer);
	struct neighbor *neighbor = wr->neighbor;
	struct group *group = neighbor->group;

	neighbor->xfers--;
	if (status == BRAID_STATUS_REMOTE_ACCESS)
		neighbor_fail(neighbor, COLL_REVOKED);
	else if (status)
		neighbor_lost(neighbor, status);
	/* For a failed group, group_end() queues the teardown again, which may now finish. */
	if (group->failure.status)
		group_end(group, group->failure);
	else if (wr->call)
		call_count_child(group, wr->call);
	if (wr->chunk)
		chunk_xfer_done(wr->chunk);
	free(wr);
	switch_progress(group->owner);
}

static struct switch_xfer *xfer_alloc(struct neighbor *neighbor, struct coll_xfer xfer,
				      size_t inline_size)
{
	struct group *group = neighbor->group;
	uint32_t limit = MAX_NEIGHBOR_XFERS + (neighbor == group->parent ? group->joined : 0);
	struct switch_xfer *wr = neighbor->xfers < limit ? malloc(sizeof(*wr) + inline_size) : NULL;

	if (!wr) {
		neighbor_fail(neighbor, COLL_NO_RESOURCES);
		return NULL;
	}
	*wr = (struct switch_xfer){ .xfer = xfer, .neighbor = neighbor };
	wr->xfer.peer = neighbor->address;
	wr->xfer.done = xfer_done;
	return wr;
}

static void xfer_post(struct switch_xfer *wr)
{
	struct coll_transport *transport = wr->neighbor->group->owner->config.port;

	wr->neighbor->xfers++;
	transport->post(transport, &wr->xfer);
}

static struct switch_xfer *message_new(struct neighbor *neighbor, const void *header,
				       size_t header_size, size_t length)
{
	struct switch_xfer *wr = xfer_alloc(
		neighbor, (struct coll_xfer){ .opcode = BRAID_OP_SEND, .length = length }, length);

	if (wr)
		wr->xfer.bytes = memcpy(wr->bytes, header, header_size);
	return wr;
}

void neighbor_send(struct neighbor *neighbor, const void *header, size_t header_size,
		   const void *body, size_t body_size)
{
	struct switch_xfer *wr = message_new(neighbor, header, header_size,
					     header_size + body_size);

	if (!wr)
		return;
	if (body_size)
		memcpy(wr->bytes + header_size, body, body_size);
	xfer_post(wr);
}

void neighbor_send_receipt(struct neighbor *child, struct call *call)
{
	const struct coll_header receipt = coll_header(COLL_RECEIPT, &child->group->id,
						       call->number);
	struct switch_xfer *wr = message_new(child, &receipt, sizeof(receipt), sizeof(receipt));

	if (!wr)
		return;
	wr->call = call;
	xfer_post(wr);
}

/*
 * A member's NIC answers keep-alives even while its process computes. A neighboring switch also
 * gets a PING, because a restarted switch answers keep-alives though it has lost the group. While
 * the group is forming, the PING waits for earlier sends, or it could overtake the first JOIN.
 */
static void keepalive_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct neighbor *neighbor = container_of(xfer, struct neighbor, keepalive);
	struct group *group = neighbor->group;
	const struct coll_header ping = coll_header(COLL_PING, &group->id, neighbor->epoch);

	if (group->failure.status)
		return;
	if (status) {
		neighbor_lost(neighbor, status);
	} else {
		if (neighbor->is_switch && (group->children || !neighbor->xfers))
			neighbor_send(neighbor, &ping, sizeof(ping), NULL, 0);
		neighbor_post_keepalive(neighbor);
	}
	switch_progress(group->owner);
}

void neighbor_post_keepalive(struct neighbor *neighbor)
{
	coll_keepalive_init(&neighbor->keepalive, keepalive_done);
	coll_keepalive_post(neighbor->group->owner->config.port, &neighbor->keepalive,
			    &neighbor->address);
}

void neighbor_post_chunk_xfer(struct neighbor *neighbor, struct chunk *chunk, struct coll_xfer xfer)
{
	struct switch_xfer *wr = xfer_alloc(neighbor, xfer, 0);

	if (!wr)
		return;
	wr->chunk = chunk;
	wr->xfer.peer_number = neighbor->number;
	chunk_xfer_posted(chunk);
	xfer_post(wr);
}

static void refusal_done(struct coll_xfer *xfer, enum braid_status status)
{
	struct refusal *refusal = container_of(xfer, struct refusal, xfer);

	peer_uncharge(refusal->owner, refusal->peer, RESOURCE_REFUSALS, 1);
	free(refusal);
}

void switch_refuse(struct braid_switch *self, const struct message *message,
		   struct coll_failure failure)
{
	struct refusal *refusal = malloc(sizeof(*refusal));
	struct peer *peer = refusal ? peer_charge(self, message, RESOURCE_REFUSALS, 1) : NULL;

	self->counters.refusals++;
	if (!peer) {
		free(refusal);
		return;
	}
	*refusal = (struct refusal){
		.xfer = { .opcode = BRAID_OP_SEND,
			  .peer = *message->from,
			  .bytes = &refusal->end,
			  .length = sizeof(refusal->end),
			  .done = refusal_done },
		.owner = self,
		.peer = peer,
		.end = coll_end_message(COLL_END, &message->header.group,
					le32toh(message->header.epoch), failure),
	};
	self->config.port->post(self->config.port, &refusal->xfer);
}

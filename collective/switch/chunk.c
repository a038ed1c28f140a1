// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The rendezvous protocol, which moves a large call's data as a pipeline of chunks. Each chunk is
 * fetched up the tree (RDMA read from a member; FETCH and PARTIAL between switches), is reduced on
 * the way, and is then delivered down (DELIVER and DELIVERED between switches; RDMA write to a
 * member).
 *
 * Only the root starts chunks, and never more than every switch has buffers for. No switch
 * therefore waits for memory, so switches cannot deadlock.
 */
#include "collective/switch/internal.h"

/*
 * One group may have this many chunks in flight, which fills a link across three tiers of switches.
 * It may also have only a quarter as many as the tree has free.
 */
#define MAX_GROUP_CHUNKS 16
#define FREE_CHUNKS_DIVISOR 4

/* The space before a buffer's aligned data, where a message header can be put without a copy. */
#define HEADROOM (SWITCH_BUFFER_SIZE - COLL_CHUNK_SIZE)

enum phase {
	FETCHING,
	SENDING_PARTIAL, /* the PARTIAL is in flight to the parent */
	DELIVERING,
};

/* A lower switch has one of these for a chunk's FETCH, and later another for its DELIVER. */
struct chunk {
	struct group *group;
	struct list group_entry;
	uint32_t call;
	uint64_t number;
	struct coll_plan plan;
	struct coll_segment segment;

	enum phase phase;
	uint32_t xfers; /* transfers in flight */
	uint32_t replies_due; /* PARTIALs or DELIVEREDs that lower switches have yet to send */
	uint8_t *data; /* the data that is moved, or the accumulator of a reduction */

	/*
	 * A reduction fetches from a batch of children, which starts at index first. It holds their
	 * data until all has arrived, so that the order of arrival cannot change the result.
	 */
	uint32_t first, batch;
	uint8_t *inputs[SWITCH_BATCH];
	bool partial_is_due[SWITCH_BATCH];
};

/*
 * These buffers must lie in registered memory, so util/pool.h, which uses malloc(), cannot serve.
 */
static uint8_t *buffer_alloc(struct braid_switch *self)
{
	void *buffer = self->free_buffers;

	if (buffer)
		memcpy(&self->free_buffers, buffer, sizeof(buffer));
	else if (self->buffers_ever_used < SWITCH_BUFFERS)
		buffer = self->config.memory + self->buffers_ever_used++ * SWITCH_BUFFER_SIZE;
	else
		return NULL;
	self->counters.buffers++;
	return buffer + HEADROOM;
}

static void buffer_free(struct braid_switch *self, uint8_t **data)
{
	if (!*data)
		return;
	memcpy(*data - HEADROOM, &self->free_buffers, sizeof(void *));
	self->free_buffers = *data - HEADROOM;
	self->counters.buffers--;
	*data = NULL;
}

static void free_batch_buffers(struct chunk *chunk)
{
	for (size_t i = 0; i < SWITCH_BATCH; i++)
		buffer_free(chunk->group->owner, &chunk->inputs[i]);
}

static void chunk_free(struct chunk *chunk)
{
	struct group *group = chunk->group;

	free_batch_buffers(chunk);
	buffer_free(group->owner, &chunk->data);
	list_remove(&chunk->group_entry);
	group->chunk_count--;
	group->creator->chunks--;
	group->owner->counters.steps--;
	free(chunk);
}

void chunks_free_idle(struct group *group)
{
	list_for_each(struct chunk, chunk, &group->chunks, group_entry) {
		if (!chunk->xfers)
			chunk_free(chunk);
	}
}

/* Ends the group and returns NULL if memory or buffers run out. */
static struct chunk *chunk_alloc(struct group *group, const struct call *call, uint64_t number,
				 enum phase phase)
{
	bool reduces = phase == FETCHING && call->plan.reduces;
	struct chunk *chunk = malloc(sizeof(*chunk));
	bool ok = chunk;

	if (chunk) {
		*chunk = (struct chunk){
			.group = group,
			.call = call->number,
			.number = number,
			.plan = call->plan,
			.segment = coll_plan_chunk(&call->plan, number),
			.phase = phase,
			.data = buffer_alloc(group->owner),
		};
		list_append(&group->chunks, &chunk->group_entry);
		group->chunk_count++;
		group->creator->chunks++;
		group->owner->counters.steps++;
		ok = chunk->data;
	}
	for (size_t i = 0; ok && reduces && i < min_u64(group->child_count, SWITCH_BATCH); i++) {
		chunk->inputs[i] = buffer_alloc(group->owner);
		ok = chunk->inputs[i];
	}
	if (!ok)
		group_end(group, (struct coll_failure){ .status = COLL_NO_RESOURCES });
	return ok ? chunk : NULL;
}

static struct coll_chunk_message header_of(const struct chunk *chunk, enum coll_message_type type)
{
	return (struct coll_chunk_message){ coll_header(type, &chunk->group->id, chunk->call),
					    htole64(chunk->number) };
}

static void send_header(const struct chunk *chunk, struct neighbor *neighbor,
			enum coll_message_type type)
{
	const struct coll_chunk_message header = header_of(chunk, type);

	neighbor_send(neighbor, &header, sizeof(header), NULL, 0);
}

static void send_data(struct chunk *chunk, struct neighbor *neighbor, enum coll_message_type type,
		      size_t length)
{
	const struct coll_chunk_message header = header_of(chunk, type);

	neighbor_post_chunk_xfer(
		neighbor, chunk,
		(struct coll_xfer){
			.opcode = BRAID_OP_SEND,
			.bytes = memcpy(chunk->data - sizeof(header), &header, sizeof(header)),
			.length = sizeof(header) + length,
		});
}

static struct coll_rma_iov iov_at(struct coll_rma_iov iov, uint64_t offset)
{
	return (struct coll_rma_iov){ htole64(le64toh(iov.address) + offset), iov.key };
}

static size_t partial_size(const struct chunk *chunk)
{
	return chunk->segment.count *
	       (chunk->plan.reduces ? chunk->plan.reduction.accum_size : chunk->plan.input_size);
}

static size_t result_size(const struct chunk *chunk)
{
	return chunk->segment.count * chunk->plan.result_size;
}

static void deliver(struct chunk *chunk, struct neighbor *child)
{
	if (child->is_switch) {
		chunk->replies_due++;
		send_data(chunk, child, COLL_DELIVER, result_size(chunk));
	} else if (coll_receives(&chunk->plan, &chunk->segment, child->rank)) {
		neighbor_post_chunk_xfer(
			child, chunk,
			(struct coll_xfer){
				.opcode = BRAID_OP_WRITE,
				.bytes = chunk->data,
				.length = result_size(chunk),
				.remote = iov_at(contribution_of(child, chunk->call)->result,
						 chunk->segment.result_offset),
			});
	}
}

static void start_delivery(struct chunk *chunk)
{
	struct group *group = chunk->group;

	chunk->phase = DELIVERING;
	if (chunk->segment.to != COLL_ALL_RANKS)
		deliver(chunk, group->by_rank[chunk->segment.to]);
	else
		for (uint32_t i = 0; i < group->child_count; i++)
			deliver(chunk, group->children[i]);
}

static struct neighbor *batch_child(const struct chunk *chunk, uint32_t i)
{
	return chunk->plan.reduces ? chunk->group->children[chunk->first + i] :
				     chunk->group->by_rank[chunk->segment.from];
}

static uint8_t *batch_buffer(const struct chunk *chunk, uint32_t i)
{
	return chunk->plan.reduces ? chunk->inputs[i] : chunk->data;
}

static void fetch_batch(struct chunk *chunk)
{
	chunk->batch = chunk->plan.reduces ?
			       min_u64(chunk->group->child_count - chunk->first, SWITCH_BATCH) :
			       1;
	for (uint32_t i = 0; i < chunk->batch; i++) {
		struct neighbor *child = batch_child(chunk, i);

		chunk->partial_is_due[i] = child->is_switch;
		if (child->is_switch) {
			chunk->replies_due++;
			send_header(chunk, child, COLL_FETCH);
			continue;
		}
		neighbor_post_chunk_xfer(
			child, chunk,
			(struct coll_xfer){
				.opcode = BRAID_OP_READ,
				.bytes = batch_buffer(chunk, i),
				.length = chunk->segment.count * chunk->plan.input_size,
				.remote = iov_at(contribution_of(child, chunk->call)->source,
						 chunk->segment.source_offset),
			});
	}
}

static void reduce_batch(struct chunk *chunk)
{
	struct operand operands[SWITCH_BATCH];

	for (uint32_t i = 0; i < chunk->batch; i++) {
		const struct neighbor *child = batch_child(chunk, i);

		operands[i] = (struct operand){ chunk->inputs[i], child->rank, child->is_switch };
	}
	reduce_accumulate(&chunk->plan.reduction, chunk->data, !chunk->first, operands,
			  chunk->batch, chunk->segment.count);
	chunk->first += chunk->batch;
}

static void batch_complete(struct chunk *chunk)
{
	struct group *group = chunk->group;

	if (chunk->plan.reduces) {
		reduce_batch(chunk);
		if (chunk->first < group->child_count) {
			fetch_batch(chunk);
			return;
		}
		free_batch_buffers(chunk);
	}
	if (group->parent) {
		chunk->phase = SENDING_PARTIAL;
		send_data(chunk, group->parent, COLL_PARTIAL, partial_size(chunk));
		return;
	}
	if (chunk->plan.reduces)
		reduce_finish(&chunk->plan.reduction, chunk->data, chunk->segment.count,
			      group->members);
	start_delivery(chunk);
}

static void chunk_complete(struct chunk *chunk)
{
	struct group *group = chunk->group;
	struct call *call = call_find(group, chunk->call);

	if (!group->parent && ++call->chunks_done == call->plan.chunks)
		call_finish(group, call, COLL_OK, NULL, 0);
	else if (group->parent && chunk->phase == DELIVERING)
		send_header(chunk, group->parent, COLL_DELIVERED);
	chunk_free(chunk);
}

/* Advances the chunk until it has to wait for a transfer or a reply. This may free the chunk. */
static void advance(struct chunk *chunk)
{
	while (!chunk->group->failure.status && !chunk->xfers && !chunk->replies_due) {
		if (chunk->phase != FETCHING) {
			chunk_complete(chunk);
			return;
		}
		batch_complete(chunk);
	}
}

void chunk_xfer_posted(struct chunk *chunk)
{
	chunk->xfers++;
}

void chunk_xfer_done(struct chunk *chunk)
{
	chunk->xfers--;
	advance(chunk);
}

/*
 * Handles the parent's FETCH or DELIVER. Like the handlers below, it returns false on a protocol
 * violation.
 */
static bool handle_request(struct group *group, const struct message *message, uint64_t number,
			   const uint8_t *data, size_t length)
{
	const struct call *call = call_find(group, le32toh(message->header.call));
	bool fetches = message->header.type == COLL_FETCH;
	struct coll_segment segment;
	struct chunk *chunk;
	uint32_t rank;

	if (!call || !call->in_rendezvous || number >= call->plan.chunks)
		return false;
	segment = coll_plan_chunk(&call->plan, number);
	rank = fetches ? segment.from : segment.to;
	if ((rank != COLL_ALL_RANKS && !group->by_rank[rank]) ||
	    length != (fetches ? 0 : segment.count * call->plan.result_size))
		return false;
	chunk = chunk_alloc(group, call, number, fetches ? FETCHING : DELIVERING);
	if (!chunk)
		return true;
	memcpy(chunk->data, data, length);
	(fetches ? fetch_batch : start_delivery)(chunk);
	advance(chunk);
	return true;
}

static bool handle_partial(struct chunk *chunk, const struct neighbor *child, const uint8_t *data,
			   size_t length)
{
	for (uint32_t i = 0; i < chunk->batch && length == partial_size(chunk); i++) {
		if (chunk->partial_is_due[i] && batch_child(chunk, i) == child) {
			chunk->partial_is_due[i] = false;
			memcpy(batch_buffer(chunk, i), data, length);
			return true;
		}
	}
	return false;
}

/* Handles a lower switch's PARTIAL or DELIVERED. */
static bool handle_reply(struct neighbor *child, const struct message *message, uint64_t number,
			 const uint8_t *data, size_t length)
{
	enum phase phase = message->header.type == COLL_PARTIAL ? FETCHING : DELIVERING;

	list_for_each(struct chunk, chunk, &child->group->chunks, group_entry) {
		if (chunk->call != le32toh(message->header.call) || chunk->number != number ||
		    chunk->phase != phase)
			continue;
		if (!chunk->replies_due ||
		    (phase == FETCHING && !handle_partial(chunk, child, data, length)))
			return false;
		chunk->replies_due--;
		advance(chunk);
		return true;
	}
	return false;
}

bool chunk_handle_message(struct neighbor *neighbor, const struct message *message)
{
	struct coll_chunk_message header;
	const uint8_t *data = message->bytes + sizeof(header);
	size_t length = message->length - sizeof(header);
	uint8_t type = message->header.type;

	if (message->length < sizeof(header))
		return false;
	memcpy(&header, message->bytes, sizeof(header));
	if (neighbor == neighbor->group->parent)
		return (type == COLL_FETCH || type == COLL_DELIVER) &&
		       handle_request(neighbor->group, message, le64toh(header.chunk), data,
				      length);
	return (type == COLL_PARTIAL || type == COLL_DELIVERED) &&
	       handle_reply(neighbor, message, le64toh(header.chunk), data, length);
}

static struct call *oldest_ready_call(struct group *group)
{
	struct call *oldest = NULL;

	for (struct call *call = group->calls; call < group->calls + COLL_DEPTH; call++) {
		if (call->in_rendezvous && call->chunks_started < call->plan.chunks &&
		    (!oldest || serial_before(call->number, oldest->number)))
			oldest = call;
	}
	return oldest;
}

/*
 * Picks the next group, round-robin. A paused member holds its group's chunks for a long time, so
 * the groups that are charged to one NIC may together hold only half of the tree's chunks.
 */
static struct group *next_ready_group(const struct braid_switch *self)
{
	uint64_t free = SWITCH_MAX_CHUNKS - self->counters.steps;
	uint64_t limit = min_u64(MAX_GROUP_CHUNKS, divide_up(free, FREE_CHUNKS_DIVISOR));

	list_for_each(struct group, group, &self->ready, ready_entry) {
		if (!limit || (group->chunk_count < limit && group->creator->chunks < free))
			return limit ? group : NULL;
	}
	return NULL;
}

void chunks_start(struct braid_switch *self)
{
	for (struct group *group; (group = next_ready_group(self));) {
		struct call *call = oldest_ready_call(group);
		struct chunk *chunk;

		list_remove(&group->ready_entry);
		if (!call)
			continue;
		list_append(&self->ready, &group->ready_entry);
		chunk = chunk_alloc(group, call, call->chunks_started++, FETCHING);
		if (chunk)
			fetch_batch(chunk);
	}
}

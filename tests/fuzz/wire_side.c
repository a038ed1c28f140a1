// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/wire_side.h"

#include <sanitizer/asan_interface.h>

#include "tests/fuzz/input.h"
#include "uapi/braid_atomic.h"

#define CQ_DEPTH 4
#define PD 1

struct side sides[2];

static uint64_t page_count(const struct buffer *buffer)
{
	return (buffer->address % BRAID_PAGE_SIZE + buffer->length) / BRAID_PAGE_SIZE + 1;
}

static size_t pages_size(const struct buffer *buffer)
{
	return page_count(buffer) * BRAID_PAGE_SIZE;
}

static uint8_t *pages_of(const struct buffer *buffer)
{
	return buffer->host->memory + buffer->last_page + BRAID_PAGE_SIZE - pages_size(buffer);
}

void side_start(struct side *side, struct host *host)
{
	static const uint32_t rights[BUFFER_KINDS] = {
		[BUFFER_OPEN] = BRAID_ACCESS_ALL,
		[BUFFER_READABLE] = BRAID_ACCESS_REMOTE_READ,
		[BUFFER_LOCAL] = BRAID_ACCESS_LOCAL_WRITE,
		[BUFFER_FOREIGN] = BRAID_ACCESS_ALL,
	};
	const struct buffer *foreign = &side->buffers[BUFFER_FOREIGN];

	memset(side, 0, offsetof(struct side, before));
	side->queue = queue_create(host, CQ_DEPTH, JOB_KEY);
	for (int kind = 0; kind < BUFFER_KINDS; kind++) {
		struct buffer *buffer = &side->buffers[kind];

		*buffer = buffer_create(host, BUFFER_SIZE, PD + (buffer == foreign), rights[kind]);
		/* No two are alike, so that any copy shows. */
		memset(pages_of(buffer), 1 + kind + BUFFER_KINDS * (side - sides),
		       pages_size(buffer));
	}
	memcpy(side->before, host->memory, HOST_MEMORY);
	__asan_poison_memory_region(pages_of(foreign), pages_size(foreign));
}

static struct buffer choose_part(const struct buffer *whole, uint64_t length)
{
	struct buffer part = *whole;

	part.address += input_length(whole->length - length);
	part.length = length;
	return part;
}

uint64_t choose_atomic(void)
{
	uint32_t op = input_below(BRAID_ATOMIC_OPS), type = input_below(BRAID_ATOMIC_TYPES);

	return BRAID_ATOMIC(op, type) | (input_below(2) ? BRAID_ATOMIC_FETCH : 0);
}

static uint64_t choose_length(enum braid_opcode opcode)
{
	if (opcode == BRAID_OP_ATOMIC)
		return 2 * sizeof(uint64_t) * (1 + input_below(4));
	return opcode == BRAID_OP_PROBE ? 0 : input_length(BUFFER_SIZE);
}

void side_post(struct side *side)
{
	const struct side *peer = side_opposite(side);
	enum braid_opcode opcode = BRAID_OP_SEND + input_below(BRAID_OP_ATOMIC);
	enum buffer_kind target = input_rarely() ? input_below(BUFFER_KINDS) : BUFFER_OPEN;
	struct buffer local = choose_part(&side->buffers[BUFFER_LOCAL], choose_length(opcode));
	struct buffer remote = choose_part(&peer->buffers[target], local.length);
	struct braid_sqe sqe = describe(opcode, &peer->queue, &local, &remote);

	/* The last few are for side_check_recovered(). */
	if (side->queue.sent >= MOST_POSTED - CQ_DEPTH)
		return;
	sqe.request = htole32(side->queue.sent);
	sqe.flags = input_rarely() ? BRAID_SQE_LAZY : 0;
	if (opcode == BRAID_OP_ATOMIC)
		sqe.argument[0] = htole64(choose_atomic());
	if (opcode == BRAID_OP_READ || le64toh(sqe.argument[0]) & BRAID_ATOMIC_FETCH)
		side->requests[side->queue.sent].buffer = local;
	queue_post(&side->queue, sqe);
}

void side_post_receive(struct side *side)
{
	uint32_t tag = side->queue.posted;

	if (tag == MOST_POSTED)
		return;
	side->receives[tag].buffer = choose_part(&side->buffers[BUFFER_LOCAL],
						 BUFFER_SIZE - input_length(BUFFER_SIZE));
	queue_post_receive(&side->queue, &side->receives[tag].buffer, tag);
}

static void end_once(struct loan *loans, uint32_t posted, const struct braid_cqe *cqe)
{
	uint32_t tag = le32toh(cqe->request);

	assert(tag < posted && !loans[tag].ended);
	loans[tag].ended = true;
}

void side_collect(struct side *side)
{
	while (queue_has_completion(&side->queue)) {
		struct braid_cqe cqe = queue_wait(&side->queue);

		assert(cqe.status < BRAID_STATUS_COUNT && cqe.qp == side->queue.address.qp);
		if (cqe.flags == BRAID_CQE_REQUEST) {
			end_once(side->requests, side->queue.sent, &cqe);
		} else if (cqe.flags == BRAID_CQE_RECEIVE) {
			end_once(side->receives, side->queue.posted, &cqe);
			assert(le64toh(cqe.length) <=
			       side->receives[le32toh(cqe.request)].buffer.length);
		} else {
			assert(cqe.flags == BRAID_CQE_IMMEDIATE &&
			       le64toh(cqe.length) <= BUFFER_SIZE);
		}
	}
}

/* The sanitizer then reports any touch of the page, until it is given back. */
static void toggle_page(struct side *side, const struct buffer *buffer, uint64_t page)
{
	__le64 *entry = &buffer->entries[page];
	uint8_t *memory = buffer->host->memory;
	void *bytes = memory + buffer->last_page - page * BRAID_PAGE_SIZE;

	*entry ^= htole64(BRAID_PTE_VALID);
	memcpy(side->before + ((uint8_t *)entry - memory), entry, sizeof(*entry));
	if (le64toh(*entry) & BRAID_PTE_VALID)
		__asan_unpoison_memory_region(bytes, BRAID_PAGE_SIZE);
	else
		__asan_poison_memory_region(bytes, BRAID_PAGE_SIZE);
}

void side_revoke(struct side *side)
{
	const struct buffer *buffer = &side->buffers[input_below(BUFFER_FOREIGN)];

	if (!input_rarely()) {
		toggle_page(side, buffer, input_below(page_count(buffer)));
	} else if (input_below(2)) {
		host_destroy(buffer->host, BRAID_ADMIN_DESTROY_QP, le16toh(side->queue.address.qp));
		side->destroyed = true;
	} else {
		host_destroy(buffer->host, BRAID_ADMIN_DESTROY_REGION, buffer->key);
		__asan_poison_memory_region(pages_of(buffer), pages_size(buffer));
	}
}

void side_check_requests_ended(const struct side *side)
{
	for (uint32_t tag = 0; tag < side->queue.sent; tag++)
		assert(side->destroyed || side->requests[tag].ended);
}

static void excuse(struct side *side, const void *bytes, size_t length)
{
	memcpy(side->before + ((const uint8_t *)bytes - side->queue.host->memory), bytes, length);
}

static void excuse_part(struct side *side, const struct buffer *whole, const struct buffer *part)
{
	for (uint64_t done = 0, step; done < part->length; done += step) {
		uint64_t address = part->address + done;

		step = min_u64(part->length - done, BRAID_PAGE_SIZE - address % BRAID_PAGE_SIZE);
		excuse(side, buffer_byte(whole, address - whole->address), step);
	}
}

void side_check_memory(struct side *side)
{
	const struct buffer *local = &side->buffers[BUFFER_LOCAL];
	const struct queue *queue = &side->queue;

	__asan_unpoison_memory_region(queue->host->memory, HOST_MEMORY);
	excuse(side, queue->control, braid_qp_memory_size(RING_DEPTH, RING_DEPTH));
	excuse(side, queue->cq_control, braid_cq_memory_size(CQ_DEPTH));
	excuse_part(side, &side->buffers[BUFFER_OPEN], &side->buffers[BUFFER_OPEN]);
	for (uint32_t tag = 0; tag < MOST_POSTED; tag++) {
		excuse_part(side, local, &side->requests[tag].buffer);
		excuse_part(side, local, &side->receives[tag].buffer);
	}
	assert(!memcmp(queue->host->memory, side->before, HOST_MEMORY));
}

void side_check_recovered(struct side *side)
{
	const struct side *peer = side_opposite(side);

	if (side->destroyed)
		return;
	for (int i = 0; i < CQ_DEPTH; i++)
		queue_post(&side->queue, describe(BRAID_OP_READ, &peer->queue, NULL, NULL));
	network_run_for(&network, 10 * MSEC);
	for (int i = 0; i < CQ_DEPTH; i++) {
		struct braid_cqe cqe;

		assert(queue_has_completion(&side->queue));
		cqe = queue_wait(&side->queue);
		assert(cqe.status ==
		       (peer->destroyed ? BRAID_STATUS_REMOTE_GONE : BRAID_STATUS_OK));
	}
}

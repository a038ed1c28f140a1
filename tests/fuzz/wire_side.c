// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/wire_side.h"

#include <sanitizer/asan_interface.h>

#include "tests/fuzz/input.h"
#include "uapi/braid_atomic.h"

#define CQ_DEPTH 4
#define PD 1

struct side sides[2];
bool encrypted;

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
	static const uint32_t access[BUFFER_KINDS] = {
		[BUFFER_OPEN] = BRAID_ACCESS_ALL,
		[BUFFER_READABLE] = BRAID_ACCESS_REMOTE_READ,
		[BUFFER_LOCAL] = BRAID_ACCESS_LOCAL_WRITE,
		[BUFFER_FOREIGN] = BRAID_ACCESS_ALL,
	};
	const struct buffer *foreign = &side->buffers[BUFFER_FOREIGN];

	memset(side, 0, offsetof(struct side, before));
	side->queue = queue_create_from(
		host, PD, CQ_DEPTH,
		(struct braid_create_qp){
			.job_key = htole64(JOB_KEY),
			.flags = htole32(input_below(2) ? BRAID_QP_ORDERED : 0) });
	for (int kind = 0; kind < BUFFER_KINDS; kind++) {
		struct buffer *buffer = &side->buffers[kind];

		*buffer = buffer_create(host, BUFFER_SIZE, PD + (buffer == foreign), access[kind]);
		/* Each buffer has its own fill byte, so that a stray copy is detected. */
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
	return opcode == BRAID_OP_KEEPALIVE ? 0 : input_length(BUFFER_SIZE);
}

void side_post(struct side *side)
{
	const struct side *peer = side_opposite(side);
	enum braid_opcode opcode = BRAID_OP_SEND + input_below(BRAID_OP_ATOMIC);
	enum buffer_kind target = input_rarely() ? input_below(BUFFER_KINDS) : BUFFER_OPEN;
	struct buffer local = choose_part(&side->buffers[BUFFER_LOCAL], choose_length(opcode));
	struct buffer remote = choose_part(&peer->buffers[target], local.length);
	struct braid_sqe sqe = make_sqe(opcode, &peer->queue, &local, &remote);

	/* Leave room in the ring for side_check_recovered(). */
	if (side->queue.sent >= MAX_POSTED - CQ_DEPTH)
		return;
	sqe.wr_id = htole32(side->queue.sent);
	sqe.flags = input_rarely() ? BRAID_SQE_DELAY_ACK : 0;
	if (opcode == BRAID_OP_ATOMIC)
		sqe.argument[0] = htole64(choose_atomic());
	if (opcode == BRAID_OP_READ || le64toh(sqe.argument[0]) & BRAID_ATOMIC_FETCH)
		side->sends[side->queue.sent].buffer = local;
	queue_post(&side->queue, sqe);
}

void side_post_receive(struct side *side)
{
	uint32_t wr_id = side->queue.posted;

	if (wr_id == MAX_POSTED)
		return;
	side->receives[wr_id].buffer = choose_part(&side->buffers[BUFFER_LOCAL],
						   BUFFER_SIZE - input_length(BUFFER_SIZE));
	queue_post_receive(&side->queue, &side->receives[wr_id].buffer, wr_id);
}

static void complete_once(struct posted_buffer *posted_buffers, uint32_t posted,
			  const struct braid_cqe *cqe)
{
	uint32_t wr_id = le32toh(cqe->wr_id);

	assert(wr_id < posted && !posted_buffers[wr_id].completed);
	posted_buffers[wr_id].completed = true;
}

void side_poll_cq(struct side *side)
{
	while (queue_has_completion(&side->queue)) {
		struct braid_cqe cqe = queue_wait(&side->queue);

		assert(cqe.status < BRAID_STATUS_COUNT && cqe.qp == side->queue.address.qp);
		if (cqe.flags == BRAID_CQE_SEND_QUEUE) {
			complete_once(side->sends, side->queue.sent, &cqe);
		} else if (cqe.flags == BRAID_CQE_RECEIVE) {
			complete_once(side->receives, side->queue.posted, &cqe);
			assert(le64toh(cqe.length) <=
			       side->receives[le32toh(cqe.wr_id)].buffer.length);
		} else {
			assert(cqe.flags == BRAID_CQE_IMMEDIATE &&
			       le64toh(cqe.length) <= BUFFER_SIZE);
		}
	}
}

/* Invalidates or restores a page. The sanitizer reports any access to an invalid page. */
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
		host_destroy(buffer->host, BRAID_ADMIN_DEREG_MR, buffer->key);
		__asan_poison_memory_region(pages_of(buffer), pages_size(buffer));
	}
}

void side_check_sends_completed(const struct side *side)
{
	for (uint32_t wr_id = 0; wr_id < side->queue.sent; wr_id++)
		assert(side->destroyed || side->sends[wr_id].completed);
}

static void allow_change(struct side *side, const void *bytes, size_t length)
{
	memcpy(side->before + ((const uint8_t *)bytes - side->queue.host->memory), bytes, length);
}

static void allow_change_in_part(struct side *side, const struct buffer *whole,
				 const struct buffer *part)
{
	for (uint64_t done = 0, step; done < part->length; done += step) {
		uint64_t address = part->address + done;

		step = min_u64(part->length - done, BRAID_PAGE_SIZE - address % BRAID_PAGE_SIZE);
		allow_change(side, buffer_byte(whole, address - whole->address), step);
	}
}

void side_check_memory(struct side *side)
{
	const struct buffer *local = &side->buffers[BUFFER_LOCAL];
	const struct queue *queue = &side->queue;

	__asan_unpoison_memory_region(queue->host->memory, HOST_MEMORY);
	allow_change(side, queue->control, braid_qp_memory_size(RING_DEPTH, RING_DEPTH));
	allow_change(side, queue->cq_control, braid_cq_memory_size(CQ_DEPTH));
	allow_change_in_part(side, &side->buffers[BUFFER_OPEN], &side->buffers[BUFFER_OPEN]);
	for (uint32_t wr_id = 0; wr_id < MAX_POSTED; wr_id++) {
		allow_change_in_part(side, local, &side->sends[wr_id].buffer);
		allow_change_in_part(side, local, &side->receives[wr_id].buffer);
	}
	assert(!memcmp(queue->host->memory, side->before, HOST_MEMORY));
}

void side_check_recovered(struct side *side)
{
	const struct side *peer = side_opposite(side);

	if (side->destroyed)
		return;
	for (int i = 0; i < CQ_DEPTH; i++)
		queue_post(&side->queue, make_sqe(BRAID_OP_READ, &peer->queue, NULL, NULL));
	network_run_for(&network, 10 * MSEC);
	for (int i = 0; i < CQ_DEPTH; i++) {
		struct braid_cqe cqe;

		assert(queue_has_completion(&side->queue));
		cqe = queue_wait(&side->queue);
		assert(cqe.status ==
		       (peer->destroyed ? BRAID_STATUS_REMOTE_GONE : BRAID_STATUS_OK));
	}
}

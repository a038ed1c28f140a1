// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the PCI function's registers, admin commands and WQEs. The input plays a guest, whose QPs
 * send to each other. After each action of the guest, the device must have written only to pages
 * that belong to a live CQ, QP or MR.
 */
#include <endian.h>

#include "tests/fuzz/guest.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/system.h"
#include "uapi/braid_atomic.h"
#include "uapi/braid_queue.h"

/* The layout of guest memory. A DMA address is an offset in that memory. */
#define ADMIN_AREA 0
#define TABLES (11 * BRAID_PAGE_SIZE) /* one page of page tables, read-only to the device */
#define RINGS (TABLES + BRAID_PAGE_SIZE)
#define DATA (RINGS + 2 * OBJECTS * RING_SIZE)
static_assert(sizeof(struct braid_admin_area) <= TABLES, "the layout");

#define OBJECTS 4 /* how many objects of each kind are tracked */
#define RING_SIZE (3 * BRAID_PAGE_SIZE)
#define DEPTH_BITS 4
#define MR_PAGES 5
#define MR_SIZE ((MR_PAGES - 1) * BRAID_PAGE_SIZE)
#define MR_START 0x7f0000000f60ULL
#define MAX_RUNS 8

#define ADMIN(member) (ADMIN_AREA + offsetof(struct braid_admin_area, member))

enum kind {
	CQ,
	QP,
	MR,
	KINDS
};

struct object {
	uint64_t pages; /* the pages that the device may write for this object */
	uint64_t handle;
	struct braid_command command;
	struct braid_address address;
	uint32_t sends, receives;
};

struct page_table {
	__le64 root;
	__le64 leaf[MR_PAGES];
};

static struct object objects[KINDS][OBJECTS];
static uint32_t commands;
static uint64_t untracked; /* pages of live objects that are no longer in objects[] */
static uint64_t mapped; /* pages in writable DMA regions */
static uint64_t allowed; /* pages that were writable at any time since the last check */

static void note_allowed(void)
{
	uint64_t pages = untracked | guest_pages(ADMIN_AREA, sizeof(struct braid_admin_area));

	if (function_read_register(&function, BRAID_REG_STATE) != BRAID_STATE_RUNNING ||
	    !config_allows_dma(&function.config))
		return;
	for (int kind = 0; kind < KINDS; kind++) {
		for (int i = 0; i < OBJECTS; i++)
			pages |= objects[kind][i].pages;
	}
	allowed |= pages & mapped;
}

static void check(void)
{
	note_allowed();
	guest_check_writes(allowed);
	allowed = 0;
	note_allowed();
}

static void map_pages(uint64_t offset, uint64_t size, bool writable)
{
	const struct dma_region region = { offset, size, true, writable };

	if (!dma_add(&function.dma, &region, guest_file, offset) && writable)
		mapped |= guest_pages(offset, size);
}

static void map_memory(void)
{
	map_pages(ADMIN_AREA, TABLES, true);
	map_pages(TABLES, BRAID_PAGE_SIZE, false);
	for (uint64_t offset = RINGS; offset < DATA; offset += RING_SIZE)
		map_pages(offset, RING_SIZE, true);
	map_pages(DATA, GUEST_SIZE - DATA, true);
}

static void remap(void)
{
	uint64_t offset = RINGS + input_below(2 * OBJECTS + 1) * RING_SIZE;
	uint64_t size = offset == DATA ? GUEST_SIZE - DATA : RING_SIZE;
	int err = dma_remove(&function.dma, offset, size);

	assert(!err);
	mapped &= ~guest_pages(offset, size);
	if (input_below(2))
		map_pages(offset, size, input_below(2));
}

static void restart(void)
{
	const uint8_t master = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER;

	function_write_config(&function, PCI_COMMAND, &master, sizeof(master));
	function_write_register(&function, BRAID_REG_CONTROL, BRAID_CONTROL_RESET);
	function_write_register(&function, BRAID_REG_ADMIN_LOW, ADMIN_AREA);
	function_write_register(&function, BRAID_REG_ADMIN_HIGH, 0);
	function_write_register(&function, BRAID_REG_CONTROL, BRAID_CONTROL_START);
	assert(function_read_register(&function, BRAID_REG_STATE) == BRAID_STATE_RUNNING);
	memset(objects, 0, sizeof(objects));
	commands = 0;
	untracked = 0;
}

/* Executes an admin command. Returns its response on success, or else NULL. */
static const struct braid_response *execute(const struct braid_command *command)
{
	uint32_t slot = commands % BRAID_ADMIN_DEPTH;
	const struct braid_response *response =
		&((const struct braid_admin_area *)(guest_memory + ADMIN_AREA))->responses[slot];

	guest_write(ADMIN(commands) + slot * sizeof(*command), command, sizeof(*command));
	function_write_register(&function, BRAID_REG_ADMIN_DOORBELL, ++commands);
	if (function_read_register(&function, BRAID_REG_STATE) != BRAID_STATE_RUNNING ||
	    untracked == ALL_PAGES)
		return NULL;
	assert(response->status < BRAID_STATUS_COUNT);
	assert(response->flags == braid_phase(commands - 1, BRAID_ADMIN_DEPTH));
	return response->status ? NULL : response;
}

static uint64_t mr_pages(const struct braid_reg_mr *mr)
{
	uint64_t at = le64toh(mr->page_table) - TABLES, pages = 0;
	const struct page_table *table;

	if (!(le32toh(mr->access) & ~BRAID_ACCESS_REMOTE_READ))
		return 0;
	if (at % sizeof(*table) || at / sizeof(*table) >= OBJECTS || le64toh(mr->length) > MR_SIZE)
		return ALL_PAGES;
	table = (const void *)(guest_memory + TABLES + at);
	if (le64toh(table->root) != TABLES + at + offsetof(struct page_table, leaf))
		return ALL_PAGES;
	for (int i = 0; i < MR_PAGES; i++) {
		if (le64toh(table->leaf[i]) & BRAID_PTE_VALID)
			pages |= guest_pages(le64toh(table->leaf[i]), 1);
	}
	return pages;
}

static struct object *track(enum kind kind, uint32_t index, const struct braid_command *command,
			    uint64_t handle)
{
	struct object *object = &objects[kind][index];

	untracked |= object->pages;
	/* The replaced MR's page table may still change, so that MR could reach any page. */
	if (kind == MR && object->handle)
		untracked |= guest_pages(0, GUEST_SIZE);
	*object = (struct object){ .handle = handle, .command = *command };
	return object;
}

static void untrack(enum kind kind, uint64_t handle)
{
	for (struct object *object = objects[kind]; object < objects[kind] + OBJECTS; object++) {
		if (object->handle == handle)
			object->pages = object->handle = 0;
	}
}

static void update_mr_pages(void)
{
	for (struct object *mr = objects[MR]; mr < objects[MR] + OBJECTS; mr++)
		mr->pages = mr->handle ? mr_pages(&mr->command.reg_mr) : 0;
}

/* Tracks objects by the command that was really sent, since mutation may change its opcode. */
static void submit(struct braid_command command, uint32_t index)
{
	const struct braid_response *response;
	struct object *qp;

	input_rarely_spoil(&command,
			   offsetof(struct braid_command, reg_mr) + sizeof(command.reg_mr));
	response = execute(&command);
	switch (response ? le32toh(command.opcode) : 0) {
	case BRAID_ADMIN_CREATE_CQ:
		track(CQ, index, &command, le64toh(response->handle))->pages =
			guest_pages(le64toh(command.create_cq.memory) + BRAID_RING_OFFSET,
				    le32toh(command.create_cq.depth) * sizeof(struct braid_cqe));
		break;
	case BRAID_ADMIN_CREATE_QP:
		qp = track(QP, index, &command, le16toh(response->address.qp));
		qp->address = response->address;
		qp->pages = guest_pages(le64toh(command.create_qp.memory), 1);
		break;
	case BRAID_ADMIN_REG_MR:
		track(MR, index, &command, le64toh(response->mr.key));
		break;
	case BRAID_ADMIN_DESTROY_CQ:
		untrack(CQ, le64toh(command.handle));
		break;
	case BRAID_ADMIN_DESTROY_QP:
		untrack(QP, le64toh(command.handle));
		break;
	case BRAID_ADMIN_DEREG_MR:
		untrack(MR, le64toh(command.handle));
		break;
	default:
		break;
	}
	update_mr_pages();
}

static struct braid_command blank_command(enum braid_admin_opcode opcode)
{
	return (struct braid_command){ .opcode = htole32(opcode), .bytes = { 0 } };
}

/* Usually returns 0, so that actions tend to involve the same objects. */
static uint32_t choose_index(void)
{
	return input_rarely() ? input_below(OBJECTS) : 0;
}

static struct object *choose(enum kind kind)
{
	return &objects[kind][choose_index()];
}

static __le64 blank_ring(enum kind kind, uint32_t index)
{
	static const uint8_t zeroes[RING_SIZE];
	uint64_t offset = RINGS + (kind * OBJECTS + index) * RING_SIZE;

	guest_write(offset, zeroes, sizeof(zeroes));
	return htole64(offset);
}

static __le32 choose_depth(void)
{
	return htole32(1U << (DEPTH_BITS - input_below(DEPTH_BITS + 1)));
}

static void create_cq(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_CREATE_CQ);

	command.create_cq.memory = blank_ring(CQ, index);
	command.create_cq.depth = choose_depth();
	submit(command, index);
}

static void create_qp(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_CREATE_QP);

	command.create_qp = (struct braid_create_qp){
		.memory = blank_ring(QP, index),
		.send_depth = choose_depth(),
		.receive_depth = choose_depth(),
		.send_cq = htole32(choose(CQ)->handle),
		.receive_cq = htole32(choose(CQ)->handle),
		.flags = htole32(input_below(2) ? BRAID_QP_ORDERED : 0),
		.doorbell_page = htole32(index),
		.timeout_ms = htole32(SEC / MSEC),
	};
	submit(command, index);
}

static __le64 write_table(uint32_t index)
{
	uint64_t offset = TABLES + index * sizeof(struct page_table);
	uint64_t first = DATA + 2 * index * BRAID_PAGE_SIZE;
	struct page_table table = { .root = htole64(offset + offsetof(struct page_table, leaf)) };

	for (int i = 0; i < MR_PAGES; i++)
		table.leaf[i] = htole64(first + i * BRAID_PAGE_SIZE + BRAID_PTE_VALID);
	input_rarely_spoil(&table, sizeof(table));
	guest_write(offset, &table, sizeof(table));
	update_mr_pages();
	return htole64(offset);
}

static void reg_mr(uint32_t index)
{
	struct braid_command command = blank_command(BRAID_ADMIN_REG_MR);

	command.reg_mr = (struct braid_reg_mr){
		.start = htole64(MR_START),
		.length = htole64(MR_SIZE),
		.page_table = write_table(index),
		.access = htole32(BRAID_ACCESS_ALL ^ (input_rarely() ? input_below(UINT8_MAX) : 0)),
	};
	if (input_rarely()) {
		command.reg_mr.flags = htole32(BRAID_MR_IOVA | BRAID_MR_CHOSEN_KEY);
		command.reg_mr.iova = htole64(MR_START + input_length(BRAID_PAGE_SIZE));
		command.reg_mr.chosen_key = htole64(choose(MR)->handle + input_below(2));
	}
	submit(command, index);
}

static void (*const creators[KINDS])(uint32_t index) = { create_cq, create_qp, reg_mr };

static void create(void)
{
	void (*creator)(uint32_t index) = input_pick(creators);

	creator(input_below(OBJECTS));
}

static void destroy_or_query(void)
{
	static const enum braid_admin_opcode opcodes[] = {
		[CQ] = BRAID_ADMIN_DESTROY_CQ, [QP] = BRAID_ADMIN_DESTROY_QP,
		[MR] = BRAID_ADMIN_DEREG_MR,   BRAID_ADMIN_IDENTIFY,
		BRAID_ADMIN_READ_COUNTERS,
	};
	uint32_t kind = input_below(ARRAY_SIZE(opcodes));
	struct braid_command command = blank_command(opcodes[kind]);

	if (kind < KINDS)
		command.handle = htole64(input_pick(objects[kind]).handle);
	submit(command, 0);
}

static __le64 choose_address(uint64_t length)
{
	return htole64(MR_START + MR_SIZE - length - input_length(MR_SIZE - length));
}

static void post(uint64_t ring, uint32_t depth, uint32_t count, void *descriptor, size_t size)
{
	*(uint8_t *)descriptor |= braid_phase(count, depth) ? BRAID_SQE_PHASE : 0;
	input_rarely_spoil(descriptor, min_u64(size, offsetof(struct braid_sqe, data)));
	guest_write(ring + (count & (depth - 1)) * size, descriptor, size);
}

static void post_send(void)
{
	struct object *qp = choose(QP);
	const struct braid_create_qp *rings = &qp->command.create_qp;
	struct braid_sqe sqe = {
		.flags = input_rarely() ? BRAID_SQE_INLINE | BRAID_SQE_DELAY_ACK : 0,
		.opcode = BRAID_OP_SEND + input_below(BRAID_OP_LOCAL_INV),
		.destination = choose(QP)->address,
		.local_key = htole64(choose(MR)->handle),
		.remote_key = htole64(choose(MR)->handle),
	};
	uint64_t length = sqe.opcode == BRAID_OP_KEEPALIVE ? 0 : input_length(MR_SIZE);

	if (sqe.opcode == BRAID_OP_ATOMIC) {
		length = 2 * sizeof(uint64_t) * input_length(BRAID_MAX_ATOMIC / sizeof(uint64_t));
		sqe.argument[0] = htole64(BRAID_ATOMIC(input_below(BRAID_ATOMIC_OPS), 0));
		sqe.argument[0] |= htole64(BRAID_ATOMIC(0, input_below(BRAID_ATOMIC_TYPES)));
		sqe.argument[0] |= htole64(input_below(2) * BRAID_ATOMIC_FETCH);
	}
	sqe.length = htole64(length);
	sqe.local_address = choose_address(length);
	sqe.remote_address = choose_address(length);
	memset(sqe.data, (int)input_below(UINT8_MAX + 1), sizeof(sqe.data));
	post(le64toh(rings->memory) + BRAID_RING_OFFSET, le32toh(rings->send_depth), qp->sends++,
	     &sqe, sizeof(sqe));
	function_write_doorbell(
		&function, le32toh(rings->doorbell_page) % BRAID_DOORBELL_PAGES * BRAID_PAGE_SIZE,
		qp->handle);
}

static void post_receive(void)
{
	struct object *qp = choose(QP);
	const struct braid_create_qp *rings = &qp->command.create_qp;
	uint64_t length = MR_SIZE - input_length(MR_SIZE);
	struct braid_rqe rqe = {
		.length = htole64(length),
		.address = choose_address(length),
		.key = htole64(choose(MR)->handle),
	};

	post(le64toh(rings->memory) + braid_receive_ring_offset(le32toh(rings->send_depth)),
	     le32toh(rings->receive_depth), qp->receives++, &rqe, sizeof(rqe));
}

static void consume(void)
{
	struct object *cq = choose(CQ);
	struct braid_cq_control control = { .armed = htole32(input_below(2)) };

	cq->receives += input_rarely() ? input_word() : 1;
	control.consumed = htole32(cq->receives);
	guest_write(le64toh(cq->command.create_cq.memory), &control, sizeof(control));
}

/* Writes a random word somewhere in the rings or the data. */
static void scribble(void)
{
	uint64_t word = input_word();

	guest_write(RINGS + input_below(GUEST_SIZE - RINGS), &word, sizeof(word));
}

static void write_register(void)
{
	size_t offset = input_below(BRAID_REG_ADMIN_DOORBELL / sizeof(__le32) + 2) * sizeof(__le32);
	uint32_t value = input_word();

	function_read_register(&function, offset);
	function_write_register(&function, offset, value);
	/* These registers may run admin commands that submit() has not tracked. */
	if (offset == BRAID_REG_CONTROL || offset == BRAID_REG_ADMIN_DOORBELL)
		untracked = ALL_PAGES;
}

static void write_config(void)
{
	uint64_t word = input_word();
	size_t length = 1 + input_below(sizeof(word));

	function_write_config(&function, input_length(PCI_CFG_SPACE_EXP_SIZE - length), &word,
			      length);
}

static void ring_any_doorbell(void)
{
	size_t offset = input_length(DOORBELLS_SIZE / sizeof(__le32) - 1) * sizeof(__le32);

	function_write_doorbell(&function, offset, input_word());
}

static void rewrite_table(void)
{
	write_table(choose_index());
}

/* These actions tend to stop the device, so together they are as likely as one other action. */
static void disrupt(void)
{
	static void (*const actions[])(void) = {
		write_register, write_config, ring_any_doorbell, rewrite_table,
		remap,		restart,      destroy_or_query,	 destroy_or_query,
	};

	input_pick(actions)();
}

static void run(void)
{
	uint64_t time = input_time();

	for (uint32_t runs = 1 + input_below(MAX_RUNS); runs; runs--) {
		guest_run_nic();
		system_now += time;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		post_send, post_send, post_send, post_receive, consume, run,
		run,	   run,	      create,	 scribble,     disrupt,
	};
	struct braid_response response;

	input_open(data, size);
	guest_start();
	mapped = allowed = 0;
	map_memory();
	/* Fill the data with non-zero words, because a stray copy of zeroes would go unnoticed. */
	for (uint64_t offset = DATA; offset < GUEST_SIZE; offset += BRAID_PAGE_SIZE / 16)
		guest_write(offset, &(uint64_t){ mix64(offset) }, sizeof(uint64_t));
	restart();
	for (int kind = 0; kind < KINDS; kind++)
		creators[kind](0);
	allowed = guest_pages(ADMIN_AREA, sizeof(struct braid_admin_area));
	check();
	input_play(actions, ARRAY_SIZE(actions), check);

	function_reset(&function);
	check();
	guest_run_nic();
	braid_nic_admin(function.nic,
			&(struct braid_command){ .opcode = htole32(BRAID_ADMIN_READ_COUNTERS),
						 .bytes = { 0 } },
			&response);
	assert(!response.status && !response.counters[BRAID_COUNTER_live_cqs] &&
	       !response.counters[BRAID_COUNTER_live_qps] &&
	       !response.counters[BRAID_COUNTER_live_regions]);
	guest_stop();
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/device_objects.h"

#include <endian.h>

#include "tests/fuzz/input.h"

#define ADMIN(member) (ADMIN_AREA + offsetof(struct braid_admin_area, member))

struct object objects[KINDS][OBJECTS];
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

void check(void)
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

void map_memory(void)
{
	mapped = 0;
	allowed = guest_pages(ADMIN_AREA, sizeof(struct braid_admin_area));
	map_pages(ADMIN_AREA, TABLES, true);
	map_pages(TABLES, BRAID_PAGE_SIZE, false);
	for (uint64_t offset = RINGS; offset < DATA; offset += RING_SIZE)
		map_pages(offset, RING_SIZE, true);
	map_pages(DATA, GUEST_SIZE - DATA, true);
}

void remap(void)
{
	uint64_t offset = RINGS + input_below(RING_COUNT + 1) * RING_SIZE;
	uint64_t size = offset == DATA ? GUEST_SIZE - DATA : RING_SIZE;
	int err = dma_remove(&function.dma, offset, size);

	assert(!err);
	mapped &= ~guest_pages(offset, size);
	if (input_below(2))
		map_pages(offset, size, input_below(2));
}

void restart(void)
{
	const uint8_t master = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER;

	function_write_config(&function, PCI_COMMAND, &master, sizeof(master));
	function_write_register(&function, BRAID_REG_CONTROL, BRAID_CONTROL_RESET);
	function_write_register(&function, BRAID_REG_FEATURES_ENABLED, BRAID_FEATURE_VERBS);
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

void update_mr_pages(void)
{
	for (struct object *mr = objects[MR]; mr < objects[MR] + OBJECTS; mr++)
		mr->pages = mr->handle ? mr_pages(&mr->command.reg_mr) : 0;
}

/* Tracks objects by the command that was really sent, since mutation may change its opcode. */
void submit(struct braid_command command, uint32_t index)
{
	const struct braid_response *response;
	struct object *qp;

	input_rarely_spoil(&command,
			   offsetof(struct braid_command, modify_qp) + sizeof(command.modify_qp));
	response = execute(&command);
	switch (response ? le32toh(command.opcode) : 0) {
	case BRAID_ADMIN_CREATE_CQ:
		/* The NIC writes the CQEs, and `fired` in the control block. */
		track(CQ, index, &command, le64toh(response->handle))->pages =
			guest_pages(le64toh(command.create_cq.memory),
				    BRAID_RING_OFFSET + le32toh(command.create_cq.depth) *
								sizeof(struct braid_cqe));
		break;
	case BRAID_ADMIN_CREATE_SRQ:
		track(SRQ, index, &command, le64toh(response->handle))->pages =
			guest_pages(le64toh(command.create_srq.memory), 1);
		break;
	case BRAID_ADMIN_CREATE_QP:
		qp = track(QP, index, &command, le16toh(response->address.qp));
		qp->address = response->address;
		qp->pages = guest_pages(le64toh(command.create_qp.memory), 1);
		break;
	case BRAID_ADMIN_REG_MR:
		track(MR, index, &command, le64toh(response->mr.key))->verbs_key =
			le32toh(response->mr.verbs_key);
		break;
	case BRAID_ADMIN_DESTROY_CQ:
		untrack(CQ, le64toh(command.handle));
		break;
	case BRAID_ADMIN_DESTROY_SRQ:
		untrack(SRQ, le64toh(command.handle));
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

void lose_track(void)
{
	untracked = ALL_PAGES;
}

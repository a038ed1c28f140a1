/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The objects that the device fuzz target has created, and the pages that the device may write. */
#ifndef BRAID_FUZZ_DEVICE_OBJECTS_H
#define BRAID_FUZZ_DEVICE_OBJECTS_H

#include "tests/fuzz/guest.h"

/* The layout of guest memory. A DMA address is an offset in that memory. */
#define ADMIN_AREA 0
#define TABLES (15 * BRAID_PAGE_SIZE) /* one page of page tables, read-only to the device */
#define RINGS (TABLES + BRAID_PAGE_SIZE)
#define DATA (RINGS + RING_COUNT * RING_SIZE)
static_assert(sizeof(struct braid_admin_area) <= TABLES, "the layout");

#define OBJECTS 4 /* how many objects of each kind are tracked */
#define RING_COUNT (3 * OBJECTS) /* every kind but MRs has rings */
#define RING_SIZE (3 * BRAID_PAGE_SIZE)
#define MR_PAGES 5
#define MR_SIZE ((MR_PAGES - 1) * BRAID_PAGE_SIZE)

enum kind {
	CQ,
	SRQ,
	QP,
	MR,
	KINDS
};

struct object {
	uint64_t pages; /* the pages that the device may write for this object */
	uint64_t handle;
	uint32_t verbs_key;
	struct braid_command command;
	struct braid_address address;
	uint32_t sends, receives;
};

struct page_table {
	__le64 root;
	__le64 leaf[MR_PAGES];
};

extern struct object objects[KINDS][OBJECTS];

/* Gives the device all of the guest's memory. This begins each input. */
void map_memory(void);
/* Takes away a ring or the data, and may give it back with other permissions. */
void remap(void);
/* Resets and starts the device, which then has no objects. */
void restart(void);

/* Executes a command, which may be mutated first. An object that it creates gets this index. */
void submit(struct braid_command command, uint32_t index);
/* Call this after changing a page table. */
void update_mr_pages(void);
/* Call this if commands may have run without submit(). Any write is then allowed until restart(). */
void lose_track(void);

/* Asserts that the device has written only where it may since the last check. */
void check(void);

#endif

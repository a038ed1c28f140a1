/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Remembers a queue's outstanding WRs, since a WQE has room for an index but not for a wr_id. One
 * thread at a time adds WRs, while any number complete them without a lock.
 */
#ifndef BRAID_PROVIDER_VERBS_WR_TABLE_H
#define BRAID_PROVIDER_VERBS_WR_TABLE_H

#include <stdatomic.h>
#include <stdlib.h>

#include "util/base.h"

struct wr_slot {
	uint64_t wr_id;
	uint8_t opcode; /* of a send WR: its enum ibv_wc_opcode */
	uint8_t sqe_flags; /* of a send WR, until the NIC is given its SQE */
	atomic_bool busy;
};

struct wr_table {
	struct wr_slot *slots;
	uint32_t size; /* a power of two */
	uint32_t next; /* slots are taken cyclically from here */
	uint32_t added;
	atomic_uint removed;
};

static inline bool wr_table_init(struct wr_table *table, uint32_t size)
{
	*table = (struct wr_table){ .slots = calloc(size, sizeof(*table->slots)), .size = size };
	return table->slots;
}

static inline void wr_table_clear(struct wr_table *table)
{
	for (uint32_t index = 0; index < table->size; index++)
		table->slots[index].busy = false;
	table->next = 0;
	table->added = 0;
	table->removed = 0;
}

static inline struct wr_slot *wr_table_slot(const struct wr_table *table, uint32_t index)
{
	return &table->slots[index & (table->size - 1)];
}

static inline uint32_t wr_table_count(const struct wr_table *table)
{
	return __atomic_load_n(&table->added, __ATOMIC_RELAXED) -
	       atomic_load_explicit(&table->removed, memory_order_acquire);
}

/* Returns the WR's index. The table must not be full. */
static inline uint32_t wr_table_add(struct wr_table *table, uint64_t wr_id)
{
	struct wr_slot *slot;

	do
		slot = wr_table_slot(table, table->next++);
	while (atomic_load_explicit(&slot->busy, memory_order_acquire));
	slot->wr_id = wr_id;
	atomic_store_explicit(&slot->busy, true, memory_order_relaxed);
	__atomic_store_n(&table->added, table->added + 1, __ATOMIC_RELAXED);
	return table->next - 1;
}

/* Undoes the latest wr_table_add(), which returned this index. */
static inline void wr_table_cancel(struct wr_table *table, uint32_t index)
{
	atomic_store_explicit(&wr_table_slot(table, index)->busy, false, memory_order_relaxed);
	table->next = index;
	__atomic_store_n(&table->added, table->added - 1, __ATOMIC_RELAXED);
}

/* Removes count WRs, the last of which has this index. */
static inline void wr_table_remove(struct wr_table *table, uint32_t index, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		atomic_store_explicit(&wr_table_slot(table, index - i)->busy, false,
				      memory_order_release);
	atomic_fetch_add_explicit(&table->removed, count, memory_order_release);
}

/* For a queue that completes in order: counts the WRs from the oldest to the one with this index. */
static inline uint32_t wr_table_count_through(const struct wr_table *table, uint32_t index)
{
	return ((index - atomic_load_explicit(&table->removed, memory_order_relaxed)) &
		(table->size - 1)) +
	       1;
}

#endif

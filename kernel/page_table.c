// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "page_table.h"
#include "uapi/braid_admin.h"

static size_t leaf_count(size_t pages)
{
	return DIV_ROUND_UP(pages, BRAID_LEAF_ENTRIES);
}

static size_t leaf_entries(const struct braid_page_table *table, size_t leaf)
{
	return min_t(size_t, table->pages - leaf * BRAID_LEAF_ENTRIES, BRAID_LEAF_ENTRIES);
}

/* The last leaf's allocation also holds the root. */
static size_t leaf_bytes(const struct braid_page_table *table, size_t leaf)
{
	size_t count = leaf_count(table->pages);

	return (leaf_entries(table, leaf) + (leaf == count - 1 ? count : 0)) * sizeof(__le64);
}

static __le64 *page_entry(struct braid_page_table *table, size_t page)
{
	return &table->leaves[page / BRAID_LEAF_ENTRIES].entries[page % BRAID_LEAF_ENTRIES];
}

/* Syncs the leaves that describe pages [first, end). */
static void sync_for_device(struct braid_page_table *table, size_t first, size_t end)
{
	for (size_t leaf = first / BRAID_LEAF_ENTRIES; leaf < leaf_count(end); leaf++)
		dma_sync_single_for_device(table->device, table->leaves[leaf].dma,
					   leaf_bytes(table, leaf), DMA_TO_DEVICE);
}

static bool add_leaf(struct braid_page_table *table, size_t leaf)
{
	size_t bytes = leaf_bytes(table, leaf);
	__le64 *entries = kzalloc(bytes, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	dma_addr_t dma;

	if (!entries)
		return false;
	dma = dma_map_single(table->device, entries, bytes, DMA_TO_DEVICE);
	if (dma_mapping_error(table->device, dma)) {
		kfree(entries);
		return false;
	}
	table->leaves[leaf] = (struct braid_leaf){ entries, dma };
	return true;
}

static void fill_root(struct braid_page_table *table)
{
	size_t last = leaf_count(table->pages) - 1;
	size_t position = leaf_entries(table, last);
	__le64 *root = table->leaves[last].entries + position;

	for (size_t leaf = 0; leaf <= last; leaf++)
		root[leaf] = cpu_to_le64(table->leaves[leaf].dma);
	table->root = table->leaves[last].dma + position * sizeof(*root);
}

/*
 * Returns false unless the scatterlist consists of whole pages, and has enough of them.
 * for_each_sgtable_dma_page() would miscount a dma-buf's segments, whose offsets may be relative to
 * a huge page.
 */
static bool fill_leaves(struct braid_page_table *table, struct sg_table *sgt)
{
	struct scatterlist *sg;
	size_t page = 0;
	unsigned int i;

	for_each_sgtable_dma_sg(sgt, sg, i) {
		dma_addr_t dma = sg_dma_address(sg), end = dma + sg_dma_len(sg);

		if (!PAGE_ALIGNED(dma | end))
			return false;
		for (; dma < end && page < table->pages; dma += PAGE_SIZE)
			*page_entry(table, page++) = cpu_to_le64(dma | BRAID_PTE_VALID);
	}
	return page == table->pages;
}

struct braid_page_table *braid_page_table_create(struct device *device, struct sg_table *sgt,
						 size_t pages)
{
	size_t count = leaf_count(pages);
	struct braid_page_table *table;

	table = kvzalloc(struct_size(table, leaves, count), GFP_KERNEL_ACCOUNT);
	if (!table)
		return ERR_PTR(-ENOMEM);
	table->device = device;
	table->pages = pages;
	for (size_t leaf = 0; leaf < count; leaf++) {
		if (!add_leaf(table, leaf)) {
			braid_page_table_free(table);
			return ERR_PTR(-ENOMEM);
		}
	}
	if (!fill_leaves(table, sgt)) {
		braid_page_table_free(table);
		return ERR_PTR(-EFAULT);
	}
	fill_root(table);
	sync_for_device(table, 0, pages);
	return table;
}

void braid_page_table_free(struct braid_page_table *table)
{
	size_t count = leaf_count(table->pages);

	for (size_t leaf = 0; leaf < count && table->leaves[leaf].entries; leaf++) {
		dma_unmap_single(table->device, table->leaves[leaf].dma, leaf_bytes(table, leaf),
				 DMA_TO_DEVICE);
		kfree(table->leaves[leaf].entries);
	}
	kvfree(table);
}

void braid_page_table_clear(struct braid_page_table *table, size_t first, size_t end)
{
	for (size_t page = first; page < end; page++)
		WRITE_ONCE(*page_entry(table, page), 0);
	sync_for_device(table, first, end);
	mb(); /* the NIC must see the cleared entries before the caller's next access */
}

bool braid_page_table_is_valid(struct braid_page_table *table, size_t page)
{
	return READ_ONCE(*page_entry(table, page));
}

void braid_page_table_set_suspended(struct braid_page_table *table, bool suspended)
{
	size_t last = leaf_count(table->pages) - 1;
	__le64 *root = table->leaves[last].entries + leaf_entries(table, last);

	WRITE_ONCE(*root,
		   cpu_to_le64(table->leaves[0].dma | (suspended ? BRAID_ROOT_SUSPENDED : 0)));
	sync_for_device(table, table->pages - 1, table->pages);
	mb(); /* the NIC must see the flag before the caller's next access */
}

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A region's two-level page table, as braid_admin.h lays it out. */
#ifndef BRAID_PAGE_TABLE_H
#define BRAID_PAGE_TABLE_H

#include <linux/device.h>
#include <linux/scatterlist.h>

struct braid_leaf {
	__le64 *entries;
	dma_addr_t dma;
};

/* The root follows the last leaf's entries, so up to 2 MiB takes one DMA mapping. */
struct braid_page_table {
	struct device *device;
	size_t pages;
	dma_addr_t root;
	struct braid_leaf leaves[];
};

/* Describes the first pages of a list that is mapped for DMA. */
struct braid_page_table *braid_page_table_create(struct device *device, struct sg_table *list,
						 size_t pages);
void braid_page_table_free(struct braid_page_table *table);

/* Refuses the NIC all later access to pages [first, end). Never sleeps. */
void braid_page_table_clear(struct braid_page_table *table, size_t first, size_t end);

#endif

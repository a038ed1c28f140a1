/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The two-level page table through which the NIC finds an MR's pages. uapi/braid_admin.h defines
 * the format.
 */
#ifndef BRAID_PAGE_TABLE_H
#define BRAID_PAGE_TABLE_H

#include <linux/device.h>
#include <linux/scatterlist.h>

struct braid_leaf {
	__le64 *entries;
	dma_addr_t dma;
};

/*
 * The root is stored after the entries of the last leaf, so that an MR of up to 2 MiB needs only
 * one DMA mapping for its table.
 */
struct braid_page_table {
	struct device *device;
	size_t pages;
	dma_addr_t root; /* the address that the NIC is given */
	struct braid_leaf leaves[];
};

/*
 * Builds a table for the first `pages` pages of a DMA-mapped scatterlist. Returns an ERR_PTR() on
 * failure.
 */
struct braid_page_table *braid_page_table_create(struct device *device, struct sg_table *sgt,
						 size_t pages);
void braid_page_table_free(struct braid_page_table *table);

/* Revokes the NIC's access to pages [first, end). Never sleeps. */
void braid_page_table_clear(struct braid_page_table *table, size_t first, size_t end);
bool braid_page_table_is_valid(struct braid_page_table *table, size_t page);

/*
 * While an MR is suspended, the NIC responds to new remote operations on it with an RNR NAK, so
 * that peers retry them. Never sleeps.
 */
void braid_page_table_set_suspended(struct braid_page_table *table, bool suspended);

#endif

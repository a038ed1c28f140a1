/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * An MR's MMU interval notifier. Pinning alone makes DMA safe, but when the process unmaps or
 * discards a page, the MR keeps pointing at the old one. The notifier stops anybody from using such
 * stale pages:
 *
 * - It clears the MR's mr_valid byte, which the MR cache in user space reads before each use.
 * - It clears the NIC's page-table entries for pages that are unmapped.
 * - Peers cannot read mr_valid. So after any other invalidation it suspends an MR that has remote
 *   access, until a work item has revoked the pages that were in fact replaced.
 *
 * The callback takes one spinlock, and never waits for the NIC.
 */
#ifndef BRAID_MR_NOTIFIER_H
#define BRAID_MR_NOTIFIER_H

#include <rdma/ib_umem.h>

#include "page_table.h"

struct braid_mr_notifier;

/* Called when the module is loaded and unloaded. */
int braid_mr_notifier_init(void);
void braid_mr_notifier_exit(void);

/* Registers a notifier on a range of the caller's address space, or returns an ERR_PTR(). */
struct braid_mr_notifier *braid_mr_notifier_create(unsigned long start, unsigned long length,
						   bool remote_access);
/* Clears the mr_valid byte. Neither that byte nor the page table is accessed afterwards. */
void braid_mr_notifier_destroy(struct braid_mr_notifier *notifier);

/* Call this before pinning. It waits for invalidations in progress, and forgets earlier ones. */
void braid_mr_notifier_read_begin(struct braid_mr_notifier *notifier);
/* Returns true if the range was invalidated since braid_mr_notifier_read_begin(). */
bool braid_mr_notifier_check_retry(struct braid_mr_notifier *notifier);

/*
 * Attaches the pinned pages, their page table and the mr_valid byte, which the notifier maintains
 * from now on. Sets *mr_valid unless the range was invalidated since
 * braid_mr_notifier_read_begin(). Returns -EFAULT if part of the range was unmapped in that time.
 */
int braid_mr_notifier_attach(struct braid_mr_notifier *notifier, struct ib_umem *umem,
			     struct braid_page_table *table, u8 *mr_valid);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Follows what becomes of a region's addresses. It is the pin that keeps DMA safe;
 * the watch keeps the process and its peers from using pages that have been replaced.
 */
#ifndef BRAID_WATCH_H
#define BRAID_WATCH_H

#include "page_table.h"

struct braid_watch;

/* Watches a range of the caller's address space. */
struct braid_watch *braid_watch_start(unsigned long start, unsigned long length);
/* Zeroes the fresh byte, and touches neither it nor the table again. */
void braid_watch_stop(struct braid_watch *watch);

/* Comes before pinning: waits for changes that are under way, and forgets earlier ones. */
void braid_watch_begin(struct braid_watch *watch);
/* Whether pages pinned since braid_watch_begin() may no longer be the mapped ones. */
bool braid_watch_disturbed(struct braid_watch *watch);

/*
 * Sets *fresh unless the watch is disturbed, and from now on keeps it and the
 * table true. Returns -EFAULT if part of the range has been unmapped meanwhile.
 */
int braid_watch_publish(struct braid_watch *watch, struct braid_page_table *table, u8 *fresh);

#endif

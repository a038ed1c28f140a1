/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Registered memory. Nothing holds on to a region: every copy looks up its key
 * and reads its page table afresh, so revoking either takes effect at once.
 */
#ifndef BRAID_NIC_REGION_H
#define BRAID_NIC_REGION_H

#include "nic/nic.h"

struct regions {
	const struct braid_nic_config *config;
	struct region *table; /* by the index in the key */
	uint32_t size;
	uint32_t first_free; /* or zero */
	uint32_t live;
};

/* Where an operation's bytes start, and by what right it uses them. */
struct span {
	uint64_t key;
	uint64_t address;
	uint32_t pd;
	uint32_t access; /* the BRAID_ACCESS_* that it needs */
};

enum braid_status region_create(struct regions *regions, const struct braid_create_region *command,
				uint64_t *key);
enum braid_status region_destroy(struct regions *regions, uint64_t key);
void regions_clear(struct regions *regions);

/* No bytes need no right. */
bool region_allows(const struct regions *regions, const struct span *span, uint64_t length);

/* The index of the span's region if its key grants the access, wherever it starts; or zero. */
uint32_t region_index(const struct regions *regions, const struct span *span);

/* The bytes at an offset from the span's start, or NULL if they are refused or lie apart. */
void *region_find(const struct regions *regions, const struct span *span, uint64_t offset,
		  size_t length, bool write);

/* These copy at an offset from the span's start, and return false if any byte is refused. */
bool region_read(const struct regions *regions, const struct span *span, uint64_t offset, void *to,
		 size_t length);
bool region_write(const struct regions *regions, const struct span *span, uint64_t offset,
		  const void *from, size_t length);
/* Whoever sees a byte that this stored also sees all those before it. */
bool region_write_ascending(const struct regions *regions, const struct span *span, uint64_t offset,
			    const void *from, size_t length);

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/region.h"

#include <stdlib.h>

#include "nic/dma.h"

#define FIRST_TABLE_SIZE 64

struct region {
	uint64_t key; /* zero if the entry is free */
	uint64_t start;
	uint64_t length;
	uint64_t page_table;
	uint32_t pd;
	uint32_t access;
	uint32_t next_free;
};

static void push_free(struct regions *regions, uint32_t index)
{
	regions->table[index] = (struct region){ .next_free = regions->first_free };
	regions->first_free = index;
}

static bool grow(struct regions *regions)
{
	uint32_t size = regions->size ? 2 * regions->size : FIRST_TABLE_SIZE;
	struct region *table;

	if (size > BRAID_MAX_REGIONS)
		return false;
	table = realloc(regions->table, size * sizeof(*table));
	if (!table)
		return false;
	regions->table = table;
	table[0] = (struct region){ 0 };
	for (uint32_t index = size - 1; index && index >= regions->size; index--)
		push_free(regions, index);
	regions->size = size;
	return true;
}

enum braid_status region_create(struct regions *regions, const struct braid_create_region *command,
				uint64_t *key)
{
	const struct braid_nic_config *config = regions->config;
	struct region region = {
		.start = le64toh(command->start),
		.length = le64toh(command->length),
		.page_table = le64toh(command->page_table),
		.pd = le32toh(command->pd),
		.access = le32toh(command->access),
	};
	uint32_t index;

	if (region.access & ~BRAID_ACCESS_ALL || region.length > BRAID_MAX_REGION_SIZE ||
	    !range_fits(region.start, region.length, UINT64_MAX) ||
	    region.page_table % sizeof(__le64) || (region.page_table && !config->map))
		return BRAID_STATUS_INVALID;
	if (!regions->first_free && !grow(regions))
		return BRAID_STATUS_NO_RESOURCES;

	index = regions->first_free;
	regions->first_free = regions->table[index].next_free;
	region.key = (config->random(config->host) & ~BRAID_KEY_INDEX_MASK) | index;
	regions->table[index] = region;
	regions->live++;
	*key = region.key;
	return BRAID_STATUS_OK;
}

static const struct region *find(const struct regions *regions, uint64_t key)
{
	uint64_t index = key & BRAID_KEY_INDEX_MASK;

	if (!index || index >= regions->size || regions->table[index].key != key)
		return NULL;
	return &regions->table[index];
}

enum braid_status region_destroy(struct regions *regions, uint64_t key)
{
	if (!find(regions, key))
		return BRAID_STATUS_INVALID;
	push_free(regions, key & BRAID_KEY_INDEX_MASK);
	regions->live--;
	return BRAID_STATUS_OK;
}

void regions_clear(struct regions *regions)
{
	free(regions->table);
	*regions = (struct regions){ .config = regions->config };
}

static const struct region *find_granted(const struct regions *regions, const struct span *span)
{
	const struct region *region = find(regions, span->key);

	return region && region->pd == span->pd && !(span->access & ~region->access) ? region :
										       NULL;
}

uint32_t region_index(const struct regions *regions, const struct span *span)
{
	return find_granted(regions, span) ? span->key & BRAID_KEY_INDEX_MASK : 0;
}

static const struct region *authorise(const struct regions *regions, const struct span *span,
				      uint64_t end)
{
	const struct region *region = find_granted(regions, span);

	if (!region || span->address < region->start ||
	    !range_fits(span->address - region->start, end, region->length))
		return NULL;
	return region;
}

bool region_allows(const struct regions *regions, const struct span *span, uint64_t length)
{
	return !length || authorise(regions, span, length);
}

static bool load_entry(const struct braid_nic_config *config, uint64_t table, uint64_t index,
		       uint64_t *value)
{
	const __le64 *entry;

	if (table % sizeof(*entry))
		return false;
	entry = dma_map(config, table + index * sizeof(*entry), sizeof(*entry), false);
	if (entry)
		*value = le64toh(__atomic_load_n(entry, __ATOMIC_ACQUIRE));
	return entry;
}

/* Finds the bytes at an address, and shortens length to those that lie together. */
static void *translate(const struct braid_nic_config *config, const struct region *region,
		       uint64_t address, size_t *length, bool write)
{
	uint64_t page = (address >> BRAID_PAGE_SHIFT) - (region->start >> BRAID_PAGE_SHIFT);
	uint64_t within = address % BRAID_PAGE_SIZE;
	uint64_t leaf, entry;

	if (!config->map)
		return (void *)(uintptr_t)address;
	if (!load_entry(config, region->page_table, page / BRAID_LEAF_ENTRIES, &leaf) ||
	    !load_entry(config, leaf, page % BRAID_LEAF_ENTRIES, &entry) ||
	    entry % BRAID_PAGE_SIZE != BRAID_PTE_VALID)
		return NULL;
	*length = min_u64(*length, BRAID_PAGE_SIZE - within);
	return dma_map(config, entry - BRAID_PTE_VALID + within, *length, write);
}

void *region_find(const struct regions *regions, const struct span *span, uint64_t offset,
		  size_t length, bool write)
{
	const struct region *region = authorise(regions, span, offset + length);
	size_t together = length;
	void *bytes;

	if (!region)
		return NULL;
	bytes = translate(regions->config, region, span->address + offset, &together, write);
	return together == length ? bytes : NULL;
}

/* memcpy() may store in any order. */
static void store_ascending(uint8_t *to, const uint8_t *from, size_t length)
{
	for (size_t at = 0; at < length;) {
		uint64_t word;

		if ((uintptr_t)(to + at) % sizeof(word) || length - at < sizeof(word)) {
			__atomic_store_n(to + at, from[at], __ATOMIC_RELEASE);
			at++;
		} else {
			memcpy(&word, from + at, sizeof(word));
			__atomic_store_n((uint64_t *)(to + at), word, __ATOMIC_RELEASE);
			at += sizeof(word);
		}
	}
}

enum direction {
	FROM_HOST,
	TO_HOST,
	TO_HOST_ASCENDING,
};

static bool copy(const struct regions *regions, const struct span *span, uint64_t offset,
		 uint8_t *bytes, size_t length, enum direction direction)
{
	const struct region *region = authorise(regions, span, offset + length);

	if (!region)
		return false;
	for (size_t at = 0, step; at < length; at += step) {
		uint8_t *host;

		step = length - at;
		host = translate(regions->config, region, span->address + offset + at, &step,
				 direction != FROM_HOST);
		if (!host)
			return false;
		if (direction == FROM_HOST)
			memcpy(bytes + at, host, step);
		else if (direction == TO_HOST)
			memcpy(host, bytes + at, step);
		else
			store_ascending(host, bytes + at, step);
	}
	return true;
}

bool region_read(const struct regions *regions, const struct span *span, uint64_t offset, void *to,
		 size_t length)
{
	return copy(regions, span, offset, to, length, FROM_HOST);
}

bool region_write(const struct regions *regions, const struct span *span, uint64_t offset,
		  const void *from, size_t length)
{
	return copy(regions, span, offset, (uint8_t *)from, length, TO_HOST);
}

bool region_write_ascending(const struct regions *regions, const struct span *span, uint64_t offset,
			    const void *from, size_t length)
{
	return copy(regions, span, offset, (uint8_t *)from, length, TO_HOST_ASCENDING);
}

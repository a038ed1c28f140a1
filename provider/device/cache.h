/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Regions that are kept for their next use. One thread at a time may use a
 * cache, while any other calls cache_idle_bytes() and cache_evict().
 */
#ifndef BRAID_DEVICE_CACHE_H
#define BRAID_DEVICE_CACHE_H

#include <pthread.h>

#include "lib/hash.h"
#include "lib/list.h"
#include "provider/device/backend.h"

#define CACHE_LEVELS 64

/* On the entries that nobody is using. */
struct cache_bounds {
	uint64_t count;
	uint64_t bytes;
};

#define CACHE_DEFAULT_BOUNDS ((struct cache_bounds){ .count = 1024, .bytes = GIB })

struct extent {
	uintptr_t start;
	size_t length;
};

struct cache_entry {
	struct hash_link by_place;
	struct extent extent;
	struct extent used; /* by its latest user */
	struct braid_region region;
	uint32_t access;
	uint32_t users;
	uint64_t size; /* in whole pages */
	struct list idle_link;
	struct list
		sweep_link; /* empty once retired: not to be found, and ended by its last user */
};

struct cache {
	struct braid_device *device;
	struct cache_bounds bounds;
	uint64_t busy_bytes; /* of the entries in use */

	pthread_mutex_t lock; /* of the rest, and of the entries */
	struct hash_table by_place;
	uint64_t levels; /* a bit for each that has entries */
	uint32_t level_counts[CACHE_LEVELS];
	struct list idle; /* least recently used first */
	uint64_t idle_count;
	uint64_t idle_bytes;
	struct list sweep; /* all that can be found, the next to be checked first */
};

/* Returns false if memory is short. */
bool cache_init(struct cache *cache, struct braid_device *device);
/* No entry may be in use. */
void cache_destroy(struct cache *cache);

/* Starts using a fresh entry that covers the extent and allows the access, if there is one. */
struct cache_entry *cache_get(struct cache *cache, struct extent extent, uint32_t access);
/* Adopts a region, and starts using it. NULL if memory is short. */
struct cache_entry *cache_add(struct cache *cache, struct extent extent, uint32_t access,
			      const struct braid_region *region, uint64_t size);
/* Stops using an entry. Unless it is to be kept, its key dies with its last user. */
void cache_put(struct cache *cache, struct cache_entry *entry, bool keep);

uint64_t cache_idle_bytes(struct cache *cache);
/* Ends the least recently used of the idle entries. Returns false if there is none. */
bool cache_evict(struct cache *cache);
/* Checks the next few entries, and retires those that are stale. */
void cache_sweep(struct cache *cache, size_t count);

#endif

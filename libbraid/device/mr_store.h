/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The MR cache's storage: an index of MRs by address range, and an LRU list of the idle ones. One
 * thread at a time may use a store, while any other thread may call mr_store_idle_bytes() and
 * mr_store_evict_lru().
 */
#ifndef BRAID_LIBBRAID_DEVICE_MR_STORE_H
#define BRAID_LIBBRAID_DEVICE_MR_STORE_H

#include <pthread.h>

#include "util/hash.h"
#include "util/list.h"
#include "libbraid/device/backend.h"

#define MR_STORE_LEVELS 64

/* Limits on the idle entries, which are those with no reference. */
struct mr_cache_limits {
	uint64_t count;
	uint64_t bytes;
};

#define MR_CACHE_DEFAULT_LIMITS ((struct mr_cache_limits){ .count = 1024, .bytes = GIB })

struct va_range {
	uintptr_t start;
	size_t length;
};

struct mr_store_entry {
	struct hash_node node;
	struct va_range range;
	struct braid_mr mr;
	uint32_t access;
	uint32_t refcount;
	uint64_t size; /* the bytes that the MR pins, in whole pages */
	struct list idle_entry;
	/* Empty once the entry is retired: lookups then miss it, and the last put frees it. */
	struct list sweep_entry;
};

struct mr_store {
	struct braid_device *device;
	struct mr_cache_limits limits;
	uint64_t busy_bytes; /* pinned by the entries that have references */

	pthread_mutex_t lock; /* protects the fields below, and the entries */
	struct hash_table table;
	uint64_t levels; /* a bit for each level that has entries: see mr_store.c */
	uint32_t level_counts[MR_STORE_LEVELS];
	struct list idle; /* least recently used first */
	uint64_t idle_count;
	uint64_t idle_bytes;
	struct list sweep; /* all but the retired entries, in the order of checking */
};

/* Returns false if memory is short. */
bool mr_store_init(struct mr_store *store, struct braid_device *device);
/* No entry may be in use. */
void mr_store_destroy(struct mr_store *store);

/* Takes a reference to a valid entry that covers the range and allows the access, if any does. */
struct mr_store_entry *mr_store_get(struct mr_store *store, struct va_range range, uint32_t access);
/* Adds an MR to the store, with one reference. Returns NULL if memory is short. */
struct mr_store_entry *mr_store_add(struct mr_store *store, struct va_range range, uint32_t access,
				    const struct braid_mr *mr, uint64_t size);
/* Drops a reference. If keep is false, the MR is deregistered with its last reference. */
void mr_store_put(struct mr_store *store, struct mr_store_entry *entry, bool keep);

uint64_t mr_store_idle_bytes(struct mr_store *store);
/* Deregisters the least recently used idle entry. Returns false if there is none. */
bool mr_store_evict_lru(struct mr_store *store);
/* Checks the next count entries, and retires those whose pages have been unmapped or replaced. */
void mr_store_sweep(struct mr_store *store, size_t count);

#endif

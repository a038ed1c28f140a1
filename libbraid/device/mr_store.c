// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The index is a hash table with one level for each power of two. An entry's level is log2 of its
 * length. Each level divides the address space into cells that are longer than its entries, and an
 * entry is hashed by the cell in which it starts. An entry that covers an address therefore starts
 * in that address's cell or in the one before, so a lookup costs two probes a level, however many
 * entries there are.
 */
#include "libbraid/device/mr_store.h"

#include <stdlib.h>

#include "libbraid/device/lock.h"

static unsigned int level_of(struct va_range range)
{
	return MR_STORE_LEVELS - 1 - __builtin_clzll(range.length);
}

static uint64_t cell_of(struct va_range range, unsigned int level)
{
	return range.start >> level >> 1;
}

static uint64_t cell_hash(unsigned int level, uint64_t cell)
{
	return mix64(cell * MR_STORE_LEVELS + level);
}

/* Check this before reading an mr_valid byte, because those are not mapped in a forked child. */
static bool device_gone(const struct mr_store *store)
{
	return *store->device->gone;
}

bool mr_store_init(struct mr_store *store, struct braid_device *device)
{
	*store = (struct mr_store){
		.device = device,
		.limits = MR_CACHE_DEFAULT_LIMITS,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	list_init(&store->idle);
	list_init(&store->sweep);
	return hash_init(&store->table);
}

static void enter_idle(struct mr_store *store, struct mr_store_entry *entry)
{
	assert_locked(&store->lock);
	list_append(&store->idle, &entry->idle_entry);
	store->idle_count++;
	store->idle_bytes += entry->size;
}

static void leave_idle(struct mr_store *store, struct mr_store_entry *entry)
{
	assert_locked(&store->lock);
	list_remove(&entry->idle_entry);
	store->idle_count--;
	store->idle_bytes -= entry->size;
}

static void deregister(struct mr_store *store, struct mr_store_entry *entry)
{
	assert_locked(&store->lock);
	if (entry->mr.key)
		store->device->backend->dereg_mr(store->device, &entry->mr);
	entry->mr.key = 0;
}

static bool is_retired(const struct mr_store_entry *entry)
{
	return list_empty(&entry->sweep_entry);
}

/* Removes the entry from the index. If it is idle, also deregisters and frees it. */
static void retire(struct mr_store *store, struct mr_store_entry *entry)
{
	unsigned int level = level_of(entry->range);

	assert_locked(&store->lock);
	if (!is_retired(entry)) {
		list_remove(&entry->sweep_entry);
		hash_remove(&store->table, &entry->node);
		if (!--store->level_counts[level])
			store->levels &= ~(1ULL << level);
	}
	if (entry->refcount)
		return;
	leave_idle(store, entry);
	deregister(store, entry);
	free(entry);
}

static void trim(struct mr_store *store, uint64_t max_count, uint64_t max_bytes)
{
	assert_locked(&store->lock);
	list_for_each(struct mr_store_entry, oldest, &store->idle, idle_entry) {
		if (store->idle_count <= max_count && store->idle_bytes <= max_bytes)
			break;
		retire(store, oldest);
	}
}

void mr_store_destroy(struct mr_store *store)
{
	pthread_mutex_lock(&store->lock);
	trim(store, 0, 0);
	pthread_mutex_unlock(&store->lock);
	hash_free(&store->table);
}

static bool covers(const struct mr_store_entry *entry, struct va_range range, uint32_t access)
{
	return !(access & ~entry->access) &&
	       range_fits(range.start - entry->range.start, range.length, entry->range.length);
}

static struct mr_store_entry *find_in_cell(const struct mr_store *store, uint64_t hash,
					   struct va_range range, uint32_t access)
{
	hash_for_each_match(node, &store->table, hash) {
		struct mr_store_entry *entry = container_of(node, struct mr_store_entry, node);

		if (covers(entry, range, access))
			return entry;
	}
	return NULL;
}

/* Prefers short entries, so that long ones stay idle and can be evicted. */
static struct mr_store_entry *find(struct mr_store *store, struct va_range range, uint32_t access)
{
	assert_locked(&store->lock);
	for (uint64_t left = store->levels & ~0ULL << level_of(range); left; left &= left - 1) {
		unsigned int level = __builtin_ctzll(left);
		uint64_t cell = cell_of(range, level);
		struct mr_store_entry *entry = find_in_cell(store, cell_hash(level, cell), range,
							    access);

		entry = entry ?: find_in_cell(store, cell_hash(level, cell - 1), range, access);
		if (entry)
			return entry;
	}
	return NULL;
}

static void get_entry(struct mr_store *store, struct mr_store_entry *entry)
{
	assert_locked(&store->lock);
	if (entry->refcount++)
		return;
	leave_idle(store, entry);
	store->busy_bytes += entry->size;
}

struct mr_store_entry *mr_store_get(struct mr_store *store, struct va_range range, uint32_t access)
{
	struct mr_store_entry *entry;

	if (unlikely(device_gone(store)))
		return NULL;
	pthread_mutex_lock(&store->lock);
	while ((entry = find(store, range, access)) && unlikely(!*entry->mr.mr_valid))
		retire(store, entry);
	if (entry)
		get_entry(store, entry);
	pthread_mutex_unlock(&store->lock);
	return entry;
}

struct mr_store_entry *mr_store_add(struct mr_store *store, struct va_range range, uint32_t access,
				    const struct braid_mr *mr, uint64_t size)
{
	struct mr_store_entry *entry = malloc(sizeof(*entry));
	unsigned int level = level_of(range);

	if (!entry)
		return NULL;
	*entry = (struct mr_store_entry){
		.range = range, .mr = *mr, .access = access, .size = size
	};
	pthread_mutex_lock(&store->lock);
	hash_insert(&store->table, &entry->node, cell_hash(level, cell_of(range, level)));
	store->level_counts[level]++;
	store->levels |= 1ULL << level;
	list_append(&store->sweep, &entry->sweep_entry);
	enter_idle(store, entry);
	get_entry(store, entry);
	pthread_mutex_unlock(&store->lock);
	return entry;
}

void mr_store_put(struct mr_store *store, struct mr_store_entry *entry, bool keep)
{
	/* Leave half of the limit to whatever else in the process pins memory. */
	uint64_t max_bytes = min_u64(store->limits.bytes, store->device->pin_limit / 2);

	pthread_mutex_lock(&store->lock);
	if (!--entry->refcount) {
		store->busy_bytes -= entry->size;
		enter_idle(store, entry);
	}
	if (unlikely(device_gone(store))) {
		/*
		 * A NIC that was declared dead may resume and write to the buffer, so deregister
		 * the MR now, although other references remain.
		 */
		deregister(store, entry);
		keep = false;
	}
	if (!keep || is_retired(entry) || !*entry->mr.mr_valid || entry->size > max_bytes)
		retire(store, entry);
	trim(store, store->limits.count, max_bytes);
	pthread_mutex_unlock(&store->lock);
}

uint64_t mr_store_idle_bytes(struct mr_store *store)
{
	uint64_t bytes;

	pthread_mutex_lock(&store->lock);
	bytes = store->idle_bytes;
	pthread_mutex_unlock(&store->lock);
	return bytes;
}

bool mr_store_evict_lru(struct mr_store *store)
{
	bool any;

	pthread_mutex_lock(&store->lock);
	any = store->idle_count;
	if (any)
		trim(store, store->idle_count - 1, UINT64_MAX);
	pthread_mutex_unlock(&store->lock);
	return any;
}

void mr_store_sweep(struct mr_store *store, size_t count)
{
	pthread_mutex_lock(&store->lock);
	count = min_u64(count, store->table.count);
	list_for_each(struct mr_store_entry, entry, &store->sweep, sweep_entry) {
		if (!count--)
			break;
		if (device_gone(store) || !*entry->mr.mr_valid)
			retire(store, entry);
		else
			list_move_to_end(&store->sweep, &entry->sweep_entry);
	}
	pthread_mutex_unlock(&store->lock);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An entry's level is the logarithm of its length. Each level cuts the address
 * space into cells longer than its entries, and an entry is hashed by the cell
 * in which it starts. Whatever covers an address therefore starts in that
 * address's cell or the one before: two probes a level, however many entries.
 */
#include "provider/device/cache.h"

#include <stdlib.h>

static unsigned int level_of(struct extent extent)
{
	return CACHE_LEVELS - 1 - __builtin_clzll(extent.length);
}

static uint64_t cell_of(struct extent extent, unsigned int level)
{
	return extent.start >> level >> 1;
}

static uint64_t place_hash(unsigned int level, uint64_t cell)
{
	return mix64(cell * CACHE_LEVELS + level);
}

/* Comes before any look at a fresh byte, which a forked child does not have. */
static bool device_gone(const struct cache *cache)
{
	return *cache->device->gone;
}

bool cache_init(struct cache *cache, struct braid_device *device)
{
	*cache = (struct cache){
		.device = device,
		.bounds = CACHE_DEFAULT_BOUNDS,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	list_init(&cache->idle);
	list_init(&cache->sweep);
	return hash_init(&cache->by_place);
}

static void enter_idle(struct cache *cache, struct cache_entry *entry)
{
	list_append(&cache->idle, &entry->idle_link);
	cache->idle_count++;
	cache->idle_bytes += entry->size;
}

static void leave_idle(struct cache *cache, struct cache_entry *entry)
{
	list_remove(&entry->idle_link);
	cache->idle_count--;
	cache->idle_bytes -= entry->size;
}

static void end_region(struct cache *cache, struct cache_entry *entry)
{
	if (entry->region.key)
		cache->device->backend->destroy_region(cache->device, &entry->region);
	entry->region.key = 0;
}

static bool is_retired(const struct cache_entry *entry)
{
	return list_empty(&entry->sweep_link);
}

/* Frees the entry too, if it is idle. */
static void retire(struct cache *cache, struct cache_entry *entry)
{
	unsigned int level = level_of(entry->extent);

	if (!is_retired(entry)) {
		list_remove(&entry->sweep_link);
		hash_remove(&cache->by_place, &entry->by_place);
		if (!--cache->level_counts[level])
			cache->levels &= ~(1ULL << level);
	}
	if (entry->users)
		return;
	leave_idle(cache, entry);
	end_region(cache, entry);
	free(entry);
}

static void trim(struct cache *cache, uint64_t max_count, uint64_t max_bytes)
{
	list_for_each(struct cache_entry, oldest, &cache->idle, idle_link) {
		if (cache->idle_count <= max_count && cache->idle_bytes <= max_bytes)
			break;
		retire(cache, oldest);
	}
}

void cache_destroy(struct cache *cache)
{
	trim(cache, 0, 0);
	hash_free(&cache->by_place);
}

/*
 * A key that peers may read through is shared only for the very same bytes. It
 * outlives a user who gives up, but then the others still keep those bytes unchanged.
 */
static bool can_serve(const struct cache_entry *entry, struct extent extent, uint32_t access)
{
	if (access & ~entry->access ||
	    !range_fits(extent.start - entry->extent.start, extent.length, entry->extent.length))
		return false;
	return !entry->users || !(entry->access & BRAID_ACCESS_REMOTE_READ) ||
	       (entry->used.start == extent.start && entry->used.length == extent.length);
}

static struct cache_entry *find_at(const struct cache *cache, uint64_t hash, struct extent extent,
				   uint32_t access)
{
	hash_for_each_match(link, &cache->by_place, hash) {
		struct cache_entry *entry = container_of(link, struct cache_entry, by_place);

		if (can_serve(entry, extent, access))
			return entry;
	}
	return NULL;
}

/* Prefers short entries, which leaves the long ones free to be evicted. */
static struct cache_entry *find(const struct cache *cache, struct extent extent, uint32_t access)
{
	for (uint64_t left = cache->levels & ~0ULL << level_of(extent); left; left &= left - 1) {
		unsigned int level = __builtin_ctzll(left);
		uint64_t cell = cell_of(extent, level);
		struct cache_entry *entry = find_at(cache, place_hash(level, cell), extent, access);

		entry = entry ?: find_at(cache, place_hash(level, cell - 1), extent, access);
		if (entry)
			return entry;
	}
	return NULL;
}

static void use(struct cache *cache, struct cache_entry *entry, struct extent extent)
{
	entry->used = extent;
	if (entry->users++)
		return;
	leave_idle(cache, entry);
	cache->busy_bytes += entry->size;
}

struct cache_entry *cache_get(struct cache *cache, struct extent extent, uint32_t access)
{
	struct cache_entry *entry;

	if (unlikely(device_gone(cache)))
		return NULL;
	pthread_mutex_lock(&cache->lock);
	while ((entry = find(cache, extent, access)) && unlikely(!*entry->region.fresh))
		retire(cache, entry);
	if (entry)
		use(cache, entry, extent);
	pthread_mutex_unlock(&cache->lock);
	return entry;
}

struct cache_entry *cache_add(struct cache *cache, struct extent extent, uint32_t access,
			      const struct braid_region *region, uint64_t size)
{
	struct cache_entry *entry = malloc(sizeof(*entry));
	unsigned int level = level_of(extent);

	if (!entry)
		return NULL;
	*entry = (struct cache_entry){
		.extent = extent, .region = *region, .access = access, .size = size
	};
	pthread_mutex_lock(&cache->lock);
	hash_insert(&cache->by_place, &entry->by_place, place_hash(level, cell_of(extent, level)));
	cache->level_counts[level]++;
	cache->levels |= 1ULL << level;
	list_append(&cache->sweep, &entry->sweep_link);
	enter_idle(cache, entry);
	use(cache, entry, extent);
	pthread_mutex_unlock(&cache->lock);
	return entry;
}

void cache_put(struct cache *cache, struct cache_entry *entry, bool keep)
{
	/* Half of the limit is left to whatever else in the process pins memory. */
	uint64_t max_bytes = min_u64(cache->bounds.bytes, cache->device->pin_limit / 2);

	pthread_mutex_lock(&cache->lock);
	if (!--entry->users) {
		cache->busy_bytes -= entry->size;
		enter_idle(cache, entry);
	}
	if (unlikely(device_gone(cache))) {
		/* A NIC given up for dead may wake, and finish writing to this user's buffer. */
		end_region(cache, entry);
		keep = false;
	}
	if (!keep || is_retired(entry) || !*entry->region.fresh || entry->size > max_bytes)
		retire(cache, entry);
	trim(cache, cache->bounds.count, max_bytes);
	pthread_mutex_unlock(&cache->lock);
}

uint64_t cache_idle_bytes(struct cache *cache)
{
	uint64_t bytes;

	pthread_mutex_lock(&cache->lock);
	bytes = cache->idle_bytes;
	pthread_mutex_unlock(&cache->lock);
	return bytes;
}

bool cache_evict(struct cache *cache)
{
	bool any;

	pthread_mutex_lock(&cache->lock);
	any = cache->idle_count;
	if (any)
		trim(cache, cache->idle_count - 1, UINT64_MAX);
	pthread_mutex_unlock(&cache->lock);
	return any;
}

void cache_sweep(struct cache *cache, size_t count)
{
	pthread_mutex_lock(&cache->lock);
	count = min_u64(count, cache->by_place.count);
	list_for_each(struct cache_entry, entry, &cache->sweep, sweep_link) {
		if (!count--)
			break;
		if (device_gone(cache) || !*entry->region.fresh)
			retire(cache, entry);
		else
			list_move_to_end(&cache->sweep, &entry->sweep_link);
	}
	pthread_mutex_unlock(&cache->lock);
}

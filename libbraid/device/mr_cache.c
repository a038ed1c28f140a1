// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/mr_cache.h"

#include <errno.h>
#include <unistd.h>

#include "util/log.h"
#include "libbraid/device/lock.h"

#define REMOTE_ACCESS \
	(BRAID_ACCESS_REMOTE_READ | BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC)

/* The locked-memory limit applies to the whole process, so one cache may evict from another. */
static struct {
	pthread_mutex_t lock; /* taken before any store's lock */
	struct list all;
	bool locked_for_fork;
} caches = { .lock = OWNED_LOCK, .all = { &caches.all, &caches.all } };

bool mr_cache_init(struct mr_cache *mr_cache, struct braid_device *device)
{
	*mr_cache = (struct mr_cache){ .device = device };
	if (!mr_store_init(&mr_cache->store, device))
		return false;
	pthread_mutex_lock(&caches.lock);
	list_append(&caches.all, &mr_cache->entry);
	pthread_mutex_unlock(&caches.lock);
	return true;
}

void mr_cache_destroy(struct mr_cache *mr_cache)
{
	pthread_mutex_lock(&caches.lock);
	list_remove(&mr_cache->entry);
	pthread_mutex_unlock(&caches.lock);
	mr_store_destroy(&mr_cache->store);
}

void mr_caches_before_fork(void)
{
	caches.locked_for_fork = lock_unless_stuck(&caches.lock, FORK_LOCK_TIMEOUT_SECONDS);
}

void mr_caches_after_fork(bool in_child)
{
	if (in_child) {
		caches.lock = (pthread_mutex_t)OWNED_LOCK;
		list_for_each(struct mr_cache, mr_cache, &caches.all, entry) {
			pthread_mutex_init(&mr_cache->store.lock, NULL);
			list_remove(&mr_cache->entry);
		}
	} else if (caches.locked_for_fork) {
		pthread_mutex_unlock(&caches.lock);
	}
}

/*
 * If err reports a lack of resources, evicts one MR from the cache with the most idle bytes.
 * Returns whether the registration should be retried.
 */
static bool evict_for_retry(int err)
{
	struct mr_store *fullest = NULL;
	uint64_t max_bytes = 0;

	if (err != -ENOMEM && err != -ENOSPC)
		return false;
	pthread_mutex_lock(&caches.lock);
	list_for_each(struct mr_cache, mr_cache, &caches.all, entry) {
		uint64_t bytes = mr_store_idle_bytes(&mr_cache->store);

		if (bytes > max_bytes) {
			max_bytes = bytes;
			fullest = &mr_cache->store;
		}
	}
	if (fullest)
		mr_store_evict_lru(fullest);
	pthread_mutex_unlock(&caches.lock);
	braid_log(BRAID_LOG_DEBUG, "cannot register an MR (%s): %s", strerror(-err),
		  fullest ? "evicted an idle one" : "no idle one is left to evict");
	return fullest;
}

uint64_t mr_pinned_size(const void *start, size_t length)
{
	uint64_t page_mask = (uint64_t)getpagesize() - 1;

	return (((uintptr_t)start & page_mask) + length + page_mask) & ~page_mask;
}

static int reg_mr(struct mr_cache *mr_cache, const void *start, size_t length, uint32_t access,
		  const struct braid_mr_options *options, struct mr_ref *ref)
{
	struct braid_device *device = mr_cache->device;
	uint64_t size = options && options->on_demand ? 0 : mr_pinned_size(start, length);
	struct braid_mr mr;
	int err;

	if (size > mr_cache_pin_budget(mr_cache))
		return -ENOMEM;
	while (mr_store_idle_bytes(&mr_cache->store) > mr_cache_pin_budget(mr_cache) - size)
		mr_store_evict_lru(&mr_cache->store);
	do
		err = device->backend->reg_mr(device, start, length, access, options, &mr);
	while (evict_for_retry(err));
	if (!err)
		*ref = (struct mr_ref){ .handle = mr, .size = size };
	return err;
}

int mr_get_private(struct mr_cache *mr_cache, const void *start, size_t length, uint32_t access,
		   const struct braid_mr_options *options, struct mr_ref *ref)
{
	int err = reg_mr(mr_cache, start, length, access, options, ref);

	if (!err)
		mr_cache->uncached_bytes += ref->size;
	return err;
}

int mr_get(struct mr_cache *mr_cache, const void *start, size_t length, uint32_t access,
	   struct mr_ref *ref)
{
	const struct va_range range = { (uintptr_t)start, length };
	struct mr_store_entry *entry;
	int err;

	if (access & REMOTE_ACCESS)
		return mr_get_private(mr_cache, start, length, access, NULL, ref);
	entry = mr_store_get(&mr_cache->store, range, access);
	if (entry) {
		*ref = (struct mr_ref){ .handle = entry->mr,
					.size = mr_pinned_size(start, length),
					.entry = entry };
		return 0;
	}
	err = reg_mr(mr_cache, start, length, access, NULL, ref);
	if (err)
		return err;
	if (ref->handle.mr_valid)
		ref->entry = mr_store_add(&mr_cache->store, range, access, &ref->handle, ref->size);
	if (!ref->entry)
		mr_cache->uncached_bytes += ref->size;
	return 0;
}

int mr_get_dmabuf(struct mr_cache *mr_cache, int fd, uint64_t offset, size_t length,
		  uint64_t address, uint32_t access, struct mr_ref *ref)
{
	struct braid_device *device = mr_cache->device;
	struct braid_mr mr;
	int err;

	if (!device->backend->reg_dmabuf_mr)
		return -EOPNOTSUPP;
	do
		err = device->backend->reg_dmabuf_mr(device, NULL, fd, offset, length, address,
						     access, &mr);
	while (evict_for_retry(err));
	if (!err)
		*ref = (struct mr_ref){ .handle = mr };
	return err;
}

static void release_ref(struct mr_cache *mr_cache, struct mr_ref *ref, bool keep)
{
	if (ref->entry) {
		mr_store_put(&mr_cache->store, ref->entry, keep);
	} else if (ref->handle.key && !ref->borrowed) {
		mr_cache->device->backend->dereg_mr(mr_cache->device, &ref->handle);
		mr_cache->uncached_bytes -= ref->size;
	}
	*ref = (struct mr_ref){};
}

void mr_put(struct mr_cache *mr_cache, struct mr_ref *ref)
{
	release_ref(mr_cache, ref, true);
}

void mr_revoke(struct mr_cache *mr_cache, struct mr_ref *ref)
{
	release_ref(mr_cache, ref, false);
}

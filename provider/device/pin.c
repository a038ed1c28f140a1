// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/pin.h"

#include <errno.h>
#include <unistd.h>

#include "provider/device/lock.h"

#define PEERS_WRITE (BRAID_ACCESS_REMOTE_WRITE | BRAID_ACCESS_REMOTE_ATOMIC)

/* The locked-memory limit is the process's, so its pinners evict from each other's caches. */
static struct {
	pthread_mutex_t lock; /* taken before any cache's */
	struct list all;
	bool locked_for_fork;
} pinners = { .lock = OWNED_LOCK, .all = { &pinners.all, &pinners.all } };

bool pinner_init(struct pinner *pinner, struct braid_device *device)
{
	*pinner = (struct pinner){ .device = device };
	if (!cache_init(&pinner->cache, device))
		return false;
	pthread_mutex_lock(&pinners.lock);
	list_append(&pinners.all, &pinner->link);
	pthread_mutex_unlock(&pinners.lock);
	return true;
}

void pinner_destroy(struct pinner *pinner)
{
	pthread_mutex_lock(&pinners.lock);
	list_remove(&pinner->link);
	pthread_mutex_unlock(&pinners.lock);
	cache_destroy(&pinner->cache);
}

void pinners_before_fork(void)
{
	pinners.locked_for_fork = lock_unless_stuck(&pinners.lock, FORK_PATIENCE_SECONDS);
}

void pinners_after_fork(bool in_child)
{
	if (in_child) {
		pinners.lock = (pthread_mutex_t)OWNED_LOCK;
		list_for_each(struct pinner, pinner, &pinners.all, link) {
			pthread_mutex_init(&pinner->cache.lock, NULL);
			list_remove(&pinner->link);
		}
	} else if (pinners.locked_for_fork) {
		pthread_mutex_unlock(&pinners.lock);
	}
}

/* If err is a shortage, evicts from the cache that has most to spare. Returns whether to retry. */
static bool relieve(int err)
{
	struct cache *fullest = NULL;
	uint64_t most = 0;

	if (err != -ENOMEM && err != -ENOSPC)
		return false;
	pthread_mutex_lock(&pinners.lock);
	list_for_each(struct pinner, pinner, &pinners.all, link) {
		uint64_t bytes = cache_idle_bytes(&pinner->cache);

		if (bytes > most) {
			most = bytes;
			fullest = &pinner->cache;
		}
	}
	if (fullest)
		cache_evict(fullest);
	pthread_mutex_unlock(&pinners.lock);
	return fullest;
}

uint64_t pin_size(const void *start, size_t length)
{
	uint64_t page_mask = (uint64_t)getpagesize() - 1;

	return (((uintptr_t)start & page_mask) + length + page_mask) & ~page_mask;
}

static int create_region(struct pinner *pinner, const void *start, size_t length, uint32_t access,
			 struct pin *pin)
{
	struct braid_device *device = pinner->device;
	uint64_t size = pin_size(start, length);
	struct braid_region region;
	int err;

	if (size > pin_room(pinner))
		return -ENOMEM;
	while (cache_idle_bytes(&pinner->cache) > pin_room(pinner) - size)
		cache_evict(&pinner->cache);
	do
		err = device->backend->create_region(device, start, length, access, &region);
	while (relieve(err));
	if (!err)
		*pin = (struct pin){ .region = region, .size = size };
	return err;
}

int pin_acquire_private(struct pinner *pinner, const void *start, size_t length, uint32_t access,
			struct pin *pin)
{
	int err = create_region(pinner, start, length, access, pin);

	if (!err)
		pinner->uncached_bytes += pin->size;
	return err;
}

int pin_acquire(struct pinner *pinner, const void *start, size_t length, uint32_t access,
		struct pin *pin)
{
	const struct extent extent = { (uintptr_t)start, length };
	struct cache_entry *entry;
	int err;

	if (access & PEERS_WRITE)
		return pin_acquire_private(pinner, start, length, access, pin);
	entry = cache_get(&pinner->cache, extent, access);
	if (entry) {
		*pin = (struct pin){ .region = entry->region,
				     .size = pin_size(start, length),
				     .entry = entry };
		return 0;
	}
	err = create_region(pinner, start, length, access, pin);
	if (err)
		return err;
	if (pin->region.fresh)
		pin->entry = cache_add(&pinner->cache, extent, access, &pin->region, pin->size);
	if (!pin->entry)
		pinner->uncached_bytes += pin->size;
	return 0;
}

int pin_acquire_dmabuf(struct pinner *pinner, int fd, uint64_t offset, size_t length,
		       uint64_t address, uint32_t access, struct pin *pin)
{
	struct braid_device *device = pinner->device;
	struct braid_region region;
	int err;

	if (!device->backend->create_dmabuf_region)
		return -EOPNOTSUPP;
	do
		err = device->backend->create_dmabuf_region(device, fd, offset, length, address,
							    access, &region);
	while (relieve(err));
	if (!err)
		*pin = (struct pin){ .region = region };
	return err;
}

static void let_go(struct pinner *pinner, struct pin *pin, bool keep)
{
	if (pin->entry) {
		cache_put(&pinner->cache, pin->entry, keep);
	} else if (pin->region.key && !pin->borrowed) {
		pinner->device->backend->destroy_region(pinner->device, &pin->region);
		pinner->uncached_bytes -= pin->size;
	}
	*pin = (struct pin){};
}

void pin_release(struct pinner *pinner, struct pin *pin)
{
	let_go(pinner, pin, true);
}

void pin_revoke(struct pinner *pinner, struct pin *pin)
{
	let_go(pinner, pin, false);
}

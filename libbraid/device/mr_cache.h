/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The MR cache, through which libbraid makes every registration. It reuses local MRs, which
 * mr_store.c keeps, and evicts idle ones when the locked-memory limit or the NIC's MR table is
 * full. The caller serialises all calls on one cache.
 */
#ifndef BRAID_LIBBRAID_DEVICE_MR_CACHE_H
#define BRAID_LIBBRAID_DEVICE_MR_CACHE_H

#include "libbraid/device/mr_store.h"
#include "libbraid/device/memory.h"

#define MR_CACHE_SWEEP_PERIOD 16

struct mr_cache {
	struct braid_device *device;
	struct mr_store store;
	struct list entry; /* in the list of the process's caches */
	uint64_t uncached_bytes; /* pinned by MRs that are not in the store */
	uint32_t ticks;
};

/* A reference to an MR. It is all zeroes while it refers to none. */
struct mr_ref {
	struct braid_mr handle; /* the back end's, which has the key */
	uint64_t size; /* mr_pinned_size() of the requested range; zero for a dma-buf */
	struct mr_store_entry *entry; /* NULL unless the MR is cached */
	bool borrowed; /* another mr_ref owns the MR, so mr_put() leaves it registered */
};

static inline struct mr_ref mr_borrow(uint64_t key)
{
	return (struct mr_ref){ .handle.key = key, .borrowed = true };
}

/* Returns false if memory is short. */
bool mr_cache_init(struct mr_cache *mr_cache, struct braid_device *device);
/* Every reference must have been put. */
void mr_cache_destroy(struct mr_cache *mr_cache);

/* Sets the limits on MRs that are cached while nobody uses them. */
static inline void mr_cache_set_limits(struct mr_cache *mr_cache, struct mr_cache_limits limits)
{
	mr_cache->store.limits = limits;
}

/* Call this on every poll. It checks about one MR a call, and unpins those that are stale. */
static inline void mr_cache_tick(struct mr_cache *mr_cache)
{
	if (unlikely(!(++mr_cache->ticks % MR_CACHE_SWEEP_PERIOD)))
		mr_store_sweep(&mr_cache->store, MR_CACHE_SWEEP_PERIOD);
}

/* The fork() handlers, which must not nest. Between them, no cache evicts from another. */
void mr_caches_before_fork(void);
void mr_caches_after_fork(bool in_child);

/*
 * Both register a range, whose length must not be zero. They return 0, or an error of
 * braid_backend.reg_mr once the process has no idle MR left to evict.
 *
 * mr_get() uses the cache, unless access includes a remote right. A cached MR may cover more than
 * the range, may be shared, and may outlive the reference. mr_get_private() always registers a new
 * MR, which ends with the reference. Its options may be NULL.
 */
int mr_get(struct mr_cache *mr_cache, const void *start, size_t length, uint32_t access,
	   struct mr_ref *ref);
int mr_get_private(struct mr_cache *mr_cache, const void *start, size_t length, uint32_t access,
		   const struct braid_mr_options *options, struct mr_ref *ref);
/* Registers a private MR: see braid_backend.reg_dmabuf_mr. The soft NIC gives -EOPNOTSUPP. */
int mr_get_dmabuf(struct mr_cache *mr_cache, int fd, uint64_t offset, size_t length,
		  uint64_t address, uint32_t access, struct mr_ref *ref);

/*
 * Both drop a reference, and do nothing if it is empty. Use mr_revoke() if the NIC may still access
 * the buffer: the MR then leaves the cache, and is deregistered with its last reference.
 */
void mr_put(struct mr_cache *mr_cache, struct mr_ref *ref);
void mr_revoke(struct mr_cache *mr_cache, struct mr_ref *ref);

/* Returns the size of the range in whole pages, which is what counts against the pin limit. */
uint64_t mr_pinned_size(const void *start, size_t length);

/* Returns how many more bytes may be pinned. Idle MRs can be evicted, so they do not count. */
static inline uint64_t mr_cache_pin_budget(const struct mr_cache *mr_cache)
{
	return mr_cache->device->pin_limit - mr_cache->uncached_bytes - mr_cache->store.busy_bytes;
}

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Lends ranges of memory to the NIC. Every registration that the provider makes
 * goes through here. The caller serialises all calls on one pinner.
 */
#ifndef BRAID_DEVICE_PIN_H
#define BRAID_DEVICE_PIN_H

#include "provider/device/cache.h"
#include "provider/device/memory.h"

#define PINNER_SWEEP_PERIOD 16

struct pinner {
	struct braid_device *device;
	struct cache cache;
	struct list link; /* among the process's */
	uint64_t uncached_bytes;
	uint32_t ticks;
};

/* All zeroes while it holds nothing. */
struct pin {
	struct braid_region region;
	uint64_t size; /* pin_size() of the range asked for; zero for a dma-buf */
	struct cache_entry *entry; /* NULL if the region is its own */
	bool borrowed; /* the region is another pin's */
};

/* Returns false if memory is short. */
bool pinner_init(struct pinner *pinner, struct braid_device *device);
/* Its pins must be released. */
void pinner_destroy(struct pinner *pinner);

/* Call often: it lets go of the pages of stale entries, about one entry a call. */
static inline void pinner_tick(struct pinner *pinner)
{
	if (unlikely(!(++pinner->ticks % PINNER_SWEEP_PERIOD)))
		cache_sweep(&pinner->cache, PINNER_SWEEP_PERIOD);
}

/* Around fork(), one at a time. No pinner evicts from another in between. */
void pinners_before_fork(void);
void pinners_after_fork(bool in_child);

/*
 * Both return 0, or the errors of braid_backend.create_region once no idle entry
 * in the process is left to evict. length is not zero.
 *
 * The first uses the cache, unless access lets peers write: its key may cover
 * more, be shared, and outlive the pin. The second's is the pin's alone.
 */
int pin_acquire(struct pinner *pinner, const void *start, size_t length, uint32_t access,
		struct pin *pin);
int pin_acquire_private(struct pinner *pinner, const void *start, size_t length, uint32_t access,
			struct pin *pin);
/* Private too. See braid_backend.create_dmabuf_region; -EOPNOTSUPP where there is none. */
int pin_acquire_dmabuf(struct pinner *pinner, int fd, uint64_t offset, size_t length,
		       uint64_t address, uint32_t access, struct pin *pin);

/* Both are harmless on a pin that holds nothing. The second is for a key that a peer may yet use. */
void pin_release(struct pinner *pinner, struct pin *pin);
void pin_revoke(struct pinner *pinner, struct pin *pin);

/* What pinning this range would count against the limit. */
uint64_t pin_size(const void *start, size_t length);

/* What this pinner's pins leave of the limit. Idle entries give way, so they do not count. */
static inline uint64_t pin_room(const struct pinner *pinner)
{
	return pinner->device->pin_limit - pinner->uncached_bytes - pinner->cache.busy_bytes;
}

#endif

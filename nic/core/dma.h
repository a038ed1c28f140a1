/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Access to host memory. The driver or the application can change or unmap that memory at any time,
 * so every access can fail, and no value may be read twice.
 */
#ifndef BRAID_NIC_CORE_DMA_H
#define BRAID_NIC_CORE_DMA_H

#include <endian.h>

#include "nic/core/nic.h"

/* The range must lie within one page. Returns NULL if it is not mapped for this access. */
static inline void *dma_map(const struct braid_nic_config *config, uint64_t address, size_t length,
			    bool write)
{
	if (!config->map)
		return (void *)(uintptr_t)address;
	return config->map(config->host, address, length, write);
}

static inline bool dma_load32(const struct braid_nic_config *config, uint64_t address,
			      uint32_t *value)
{
	const __le32 *word = dma_map(config, address, sizeof(*word), false);

	if (word)
		*value = le32toh(__atomic_load_n(word, __ATOMIC_ACQUIRE));
	return word;
}

static inline bool dma_store32(const struct braid_nic_config *config, uint64_t address,
			       uint32_t value)
{
	__le32 *word = dma_map(config, address, sizeof(*word), true);

	if (word)
		__atomic_store_n(word, htole32(value), __ATOMIC_RELEASE);
	return word;
}

/*
 * Copies a descriptor before it is validated. The fence keeps the compiler from replacing reads of
 * the copy with second reads of the shared memory.
 */
static inline void dma_snapshot(void *copy, const void *shared, size_t length)
{
	memcpy(copy, shared, length);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Returns whether a ring's memory is page-aligned and, at this moment, entirely mapped. */
static inline bool dma_ring_usable(const struct braid_nic_config *config, uint64_t address,
				   uint32_t size)
{
	if (address % BRAID_PAGE_SIZE || !range_fits(address, size, UINT64_MAX))
		return false;
	for (uint32_t at = 0; at < size; at += BRAID_PAGE_SIZE)
		if (!dma_map(config, address + at, min_u64(size - at, BRAID_PAGE_SIZE), true))
			return false;
	return true;
}

#endif

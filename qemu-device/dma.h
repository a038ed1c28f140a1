/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Translates DMA addresses to pointers, for the guest memory that the vfio-user client has mapped
 * for the device. The client passes each region as a file descriptor and an offset.
 */
#ifndef BRAID_QEMU_DMA_H
#define BRAID_QEMU_DMA_H

#include <signal.h>
#include <sys/types.h>

#include "util/base.h"

/* With an IOMMU each page may be a separate map. This many cover 4 GiB, and cost about 100 MiB. */
#define DMA_MAX_MAPS (1U << 20)
#define DMA_MAX_FILES 64
#define DMA_CACHE_SLOTS 256

struct dma_region {
	uint64_t address;
	uint64_t size;
	bool readable;
	bool writable;
};

/*
 * A file that backs guest memory. It is mapped once as a whole, because vm.max_map_count is far
 * below DMA_MAX_MAPS.
 */
struct dma_file {
	uint8_t *memory; /* NULL in a free slot */
	size_t size;
	dev_t device;
	ino_t inode;
	bool writable;
	uint32_t refcount;
};

/* A zeroed table is valid and empty. */
struct dma_table {
	void *tree; /* of struct dma_map, for tsearch() */
	uint32_t count;
	const struct dma_map *cache[DMA_CACHE_SLOTS]; /* recent lookups, by page number */
	struct dma_file files[DMA_MAX_FILES];
	volatile sig_atomic_t lost; /* a file raised SIGBUS, and now reads as zeroes */
};

/* Installs a SIGBUS handler, so that a file that shrinks or runs out of space only sets lost. */
void dma_catch_faults(struct dma_table *table);

/*
 * Adds a region. With an fd of -1 the region is unshared: it is recorded, but is never accessed.
 * The caller keeps fd. This and dma_remove() return 0 or a negative errno.
 */
int dma_add(struct dma_table *table, const struct dma_region *region, int fd, uint64_t offset);
/* Removes every region in the range, which must not split a region. */
int dma_remove(struct dma_table *table, uint64_t address, uint64_t size);
void dma_clear(struct dma_table *table);

/* Returns NULL unless a single shared region contains the range and allows the access. */
void *dma_find(struct dma_table *table, uint64_t address, size_t length, bool write);
/* Returns whether the address is in a region that was added without a file. */
bool dma_is_unshared(const struct dma_table *table, uint64_t address);

#endif

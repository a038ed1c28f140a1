/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The guest memory that the client has opened to the device, by DMA address. */
#ifndef BRAID_QEMU_DMA_H
#define BRAID_QEMU_DMA_H

#include <signal.h>
#include <sys/types.h>

#include "lib/base.h"

/* Behind an IOMMU each page may be a map: these cover 4 GiB, and cost us about 100 MiB. */
#define DMA_MAX_MAPS (1U << 20)
#define DMA_MAX_FILES 64
#define DMA_CACHE_SLOTS 256

struct dma_window {
	uint64_t address;
	uint64_t size;
	bool readable;
	bool writable;
};

/* Mapped whole and once, since a process gets far fewer mappings than DMA_MAX_MAPS. */
struct dma_file {
	uint8_t *memory; /* NULL in a free slot */
	size_t size;
	dev_t device;
	ino_t inode;
	bool writable;
	uint32_t users;
};

/* Empty when zeroed. */
struct dma_table {
	void *tree; /* of struct dma_map, for tsearch() */
	uint32_t count;
	const struct dma_map *cache[DMA_CACHE_SLOTS]; /* recent finds, by page number */
	struct dma_file files[DMA_MAX_FILES];
	volatile sig_atomic_t lost; /* a file failed under us, and now reads as zeroes */
};

/* From now on, a file that shrinks or runs out of space sets lost, and does not kill us. */
void dma_catch_faults(struct dma_table *table);

/*
 * With an fd of -1 the window is only noted, and never touched. The descriptor
 * stays the caller's. These return 0 or a negative errno.
 */
int dma_add(struct dma_table *table, const struct dma_window *window, int fd, uint64_t offset);
/* Removes every window in the range, which must not cut through one. */
int dma_remove(struct dma_table *table, uint64_t address, uint64_t size);
void dma_clear(struct dma_table *table);

/* NULL unless one window holds all the bytes, is shared and allows the access. */
void *dma_find(struct dma_table *table, uint64_t address, size_t length, bool write);
/* Whether the address is in a window that came without a file. */
bool dma_is_unshared(const struct dma_table *table, uint64_t address);

#endif

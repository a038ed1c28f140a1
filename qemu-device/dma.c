// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/dma.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "uapi/braid_types.h"

struct dma_map {
	uint64_t first;
	uint64_t last; /* inclusive, so that a region may end at 2^64 */
	struct dma_file *file; /* NULL for an unshared region */
	uint64_t offset;
	bool readable;
	bool writable;
};

static struct dma_table *sigbus_table;

/* Replaces the faulting file's mapping with anonymous memory, so that the access can complete. */
static void on_sigbus(int number, siginfo_t *info, void *context)
{
	for (size_t i = 0; i < DMA_MAX_FILES; i++) {
		const struct dma_file *file = &sigbus_table->files[i];

		if ((uintptr_t)info->si_addr - (uintptr_t)file->memory < file->size &&
		    mmap(file->memory, file->size, PROT_READ | PROT_WRITE,
			 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
			 0) != MAP_FAILED) {
			sigbus_table->lost = true;
			return;
		}
	}
	/* The fault is not in guest memory, so let it recur and kill the process. */
	signal(number, SIG_DFL);
}

void dma_catch_faults(struct dma_table *table)
{
	const struct sigaction action = { .sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO };

	sigbus_table = table;
	sigaction(SIGBUS, &action, NULL);
}

static int map_file(struct dma_file *file, int fd, const struct stat *status, bool writable)
{
	void *memory = mmap(NULL, status->st_size, PROT_READ | (writable ? PROT_WRITE : 0),
			    MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	/* Keep the guest's memory out of core dumps. */
	madvise(memory, status->st_size, MADV_DONTDUMP);
	*file = (struct dma_file){
		.memory = memory,
		.size = status->st_size,
		.device = status->st_dev,
		.inode = status->st_ino,
		.writable = writable,
	};
	return 0;
}

/* Returns the slot that already maps this file, or else a free slot, or NULL if none is free. */
static struct dma_file *slot_for(struct dma_table *table, const struct stat *status, bool writable)
{
	struct dma_file *free_slot = NULL;

	for (struct dma_file *file = table->files; file < table->files + DMA_MAX_FILES; file++) {
		if (!file->memory)
			free_slot = file;
		else if (file->device == status->st_dev && file->inode == status->st_ino &&
			 file->size == (size_t)status->st_size && file->writable == writable)
			return file;
	}
	return free_slot;
}

static int attach_file(struct dma_table *table, struct dma_map *map, int fd)
{
	struct dma_file *file;
	struct stat status;
	int err;

	if (fstat(fd, &status))
		return -errno;
	if (!S_ISREG(status.st_mode) ||
	    !range_fits(map->offset, map->last - map->first + 1, status.st_size))
		return -EINVAL;
	file = slot_for(table, &status, map->writable);
	if (!file)
		return -ENOSPC;
	err = file->memory ? 0 : map_file(file, fd, &status, map->writable);
	if (err)
		return err;
	file->refcount++;
	map->file = file;
	return 0;
}

static void free_map(void *item)
{
	struct dma_map *map = item;

	if (map->file && !--map->file->refcount) {
		munmap(map->file->memory, map->file->size);
		*map->file = (struct dma_file){ 0 };
	}
	free(map);
}

/* Overlapping maps compare as equal. Those in the tree never overlap, so the order is total. */
static int compare(const void *left, const void *right)
{
	const struct dma_map *a = left, *b = right;

	if (a->last < b->first)
		return -1;
	return a->first > b->last;
}

static struct dma_map *overlapping(const struct dma_table *table, uint64_t first, uint64_t last)
{
	const struct dma_map key = { .first = first, .last = last };
	struct dma_map **node = tfind(&key, &table->tree, compare);

	return node ? *node : NULL;
}

int dma_add(struct dma_table *table, const struct dma_region *region, int fd, uint64_t offset)
{
	uint64_t last = region->address + region->size - 1;
	struct dma_map *map;
	int err;

	/* The NIC relies on an aligned DMA address giving an aligned pointer. */
	if (!region->size || last < region->address ||
	    (fd >= 0 && (region->address - offset) % BRAID_PAGE_SIZE))
		return -EINVAL;
	if (overlapping(table, region->address, last))
		return -EEXIST;
	if (table->count == DMA_MAX_MAPS)
		return -ENOSPC;
	map = malloc(sizeof(*map));
	if (!map)
		return -ENOMEM;
	*map = (struct dma_map){
		.first = region->address,
		.last = last,
		.offset = offset,
		.readable = region->readable,
		.writable = region->writable,
	};
	err = fd >= 0 ? attach_file(table, map, fd) : 0;
	if (!err && !tsearch(map, &table->tree, compare))
		err = -ENOMEM;
	if (err)
		free_map(map);
	else
		table->count++;
	return err;
}

int dma_remove(struct dma_table *table, uint64_t address, uint64_t size)
{
	uint64_t last = address + size - 1;
	const struct dma_map *head = overlapping(table, address, address);
	const struct dma_map *tail = overlapping(table, last, last);
	struct dma_map *map;

	if (!size || last < address || (head && head->first != address) ||
	    (tail && tail->last != last))
		return -EINVAL;
	while ((map = overlapping(table, address, last))) {
		tdelete(map, &table->tree, compare);
		table->count--;
		free_map(map);
	}
	memset(table->cache, 0, sizeof(table->cache));
	return 0;
}

void dma_clear(struct dma_table *table)
{
	tdestroy(table->tree, free_map);
	*table = (struct dma_table){ 0 };
}

void *dma_find(struct dma_table *table, uint64_t address, size_t length, bool write)
{
	const struct dma_map **slot = &table->cache[address / BRAID_PAGE_SIZE % DMA_CACHE_SLOTS];
	const struct dma_map *map = *slot;

	if (!map || address < map->first || address > map->last) {
		map = overlapping(table, address, address);
		*slot = map;
	}
	if (!map || !map->file || !(write ? map->writable : map->readable) ||
	    !range_fits(address - map->first, length, map->last - map->first + 1))
		return NULL;
	return map->file->memory + map->offset + (address - map->first);
}

bool dma_is_unshared(const struct dma_table *table, uint64_t address)
{
	const struct dma_map *map = overlapping(table, address, address);

	return map && !map->file;
}

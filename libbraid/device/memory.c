// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ /* before Linux 5.14 */
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/*
 * Probes one word with a futex call, which fails with EFAULT where the CPU would fault. The call
 * compares the word to test reading, or atomically adds zero to test writing.
 */
static bool word_usable(uintptr_t word, bool write)
{
	uint32_t dummy = 0;
	long result;

	if (write)
		result = syscall(SYS_futex, &dummy, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
				 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
	else
		result = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &dummy, 0);
	return result >= 0 || errno != EFAULT;
}

bool memory_usable(const void *start, size_t length, bool write)
{
	uintptr_t page_size = getpagesize();
	uintptr_t first = (uintptr_t)start & -page_size;
	uintptr_t extent = (uintptr_t)start - first + length;

	if (!length)
		return true;
	if (!range_fits((uintptr_t)start, length, UINTPTR_MAX - page_size))
		return false;
	if (!syscall(SYS_madvise, first, extent, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	/*
	 * madvise() also fails on device and secret memory, and before Linux 5.14, so probe each
	 * page.
	 */
	for (uintptr_t offset = 0; offset < extent; offset += page_size) {
		if (!word_usable(first + offset, write))
			return false;
	}
	return true;
}

/* The first fields of struct procmap_query (Linux 6.11), which the kernel accepts truncated. */
struct vma_query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name;
};

#define VMA_QUERY _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)
#define VMA_READABLE 0x1
#define VMA_WRITABLE 0x2
/* Linux shows MAP_SHARED | MAP_ANONYMOUS memory as this file. CUDA's pinned host memory is such. */
#define SHARED_ANONYMOUS_NAME "/dev/zero (deleted)"
#define MAX_ANONYMOUS_NAME 128

int memory_maps_open(void)
{
	return open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
}

/* A name longer than the buffer fails the query, and only a mapping of a file has one. */
bool memory_is_anonymous(int maps_fd, const void *start, size_t length, bool write)
{
	char name[MAX_ANONYMOUS_NAME] = "";
	struct vma_query query = {
		.size = sizeof(query),
		.query_flags = VMA_READABLE | (write ? VMA_WRITABLE : 0),
		.address = (uintptr_t)start,
		.name_size = sizeof(name),
		.name = (uintptr_t)name,
	};

	if (maps_fd < 0 || ioctl(maps_fd, VMA_QUERY, &query) || length > query.end - query.address)
		return false;
	/* mremap() can make a shared mapping longer than its memory, so the last word is probed. */
	return !query.inode ||
	       (!strcmp(name, SHARED_ANONYMOUS_NAME) && length &&
		word_usable((query.address + length - 1) & -sizeof(uint32_t), write));
}

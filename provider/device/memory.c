// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ /* before Linux 5.14 */
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Has the kernel compare a word, or atomically add nothing to it, as the process itself would. */
static bool word_usable(uintptr_t word, bool write)
{
	uint32_t unwatched = 0;
	long result;

	if (write)
		result = syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
				 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
	else
		result = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &unwatched,
				 0);
	return result >= 0 || errno != EFAULT;
}

bool memory_usable(const void *start, size_t length, bool write)
{
	uintptr_t page_size = getpagesize();
	uintptr_t first = (uintptr_t)start & -page_size;
	uintptr_t span = (uintptr_t)start - first + length;

	if (!length)
		return true;
	if (!range_fits((uintptr_t)start, length, UINTPTR_MAX - page_size))
		return false;
	if (!syscall(SYS_madvise, first, span, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	/* That also refuses device and secret memory, and everything before Linux 5.14. */
	for (uintptr_t offset = 0; offset < span; offset += page_size) {
		if (!word_usable(first + offset, write))
			return false;
	}
	return true;
}

/* The start of struct procmap_query, of Linux 6.11. The kernel takes any length. */
struct mapping_query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
};

#define QUERY_MAPPING _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)
#define MAPPING_READABLE 0x1
#define MAPPING_WRITABLE 0x2

int memory_map_open(void)
{
	return open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
}

bool memory_is_plain(int map, const void *start, size_t length, bool write)
{
	struct mapping_query query = {
		.size = sizeof(query),
		.query_flags = MAPPING_READABLE | (write ? MAPPING_WRITABLE : 0),
		.address = (uintptr_t)start,
	};

	return map >= 0 && !ioctl(map, QUERY_MAPPING, &query) && !query.inode &&
	       length <= query.end - query.address;
}

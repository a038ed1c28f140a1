// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/memory.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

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

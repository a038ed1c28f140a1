// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/heap.h"

#include <malloc.h>

/* AddressSanitizer replaces malloc(), so mallinfo2() would see nothing. This is NULL without it. */
size_t sanitizer_heap_in_use(void) __asm__("__sanitizer_get_current_allocated_bytes")
	__attribute__((weak));

size_t heap_in_use(void)
{
	struct mallinfo2 info;

	if (sanitizer_heap_in_use)
		return sanitizer_heap_in_use();
	info = mallinfo2();
	return info.uordblks + info.hblkhd;
}

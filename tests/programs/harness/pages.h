/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Memory of various kinds, and what the kernel has done to it. Each function requires success. */
#ifndef BRAID_TESTS_PAGES_H
#define BRAID_TESTS_PAGES_H

#include <sys/mman.h>
#include <sys/types.h>

#include "tests/programs/harness/promise.h"

#define PAGE (4 * KIB)
#define HUGE_PAGE (2 * MIB)

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* mmap() from the start of a file, or of none if that is -1. */
uint8_t *pages_map(void *at, size_t size, int protection, int flags, int file);
uint8_t *pages_private(size_t size);
/* Private pages that start where a huge page could. */
uint8_t *pages_aligned(size_t size);
/* Private pages that are transparent huge ones now. */
uint8_t *pages_transparent(size_t size);
/* A file in memory. flags are those of memfd_create(). */
int pages_file(size_t size, unsigned int flags);
/* A dma-buf over the start of such a file, which must allow sealing. */
int pages_dmabuf(int file, size_t size);

/* Asks for huge pages in place of small ones, at once. Returns zero or an errno. */
int pages_collapse(void *start, size_t size);

/* A counter of /proc/vmstat. */
uint64_t vmstat(const char *name);

/* Waits for a child, which must exit with zero. */
void reap(pid_t child);

#endif

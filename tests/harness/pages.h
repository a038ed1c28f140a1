/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Maps memory of various kinds, and reads the kernel's VM counters. Failures fail the test. */
#ifndef BRAID_TESTS_HARNESS_PAGES_H
#define BRAID_TESTS_HARNESS_PAGES_H

#include <sys/mman.h>
#include <sys/types.h>

#include "tests/harness/test.h"

#define PAGE (4 * KIB)
#define HUGE_PAGE (2 * MIB)

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Calls mmap() with offset zero. The file is -1 for anonymous memory. */
uint8_t *pages_map(void *at, size_t size, int protection, int flags, int file);
uint8_t *pages_private(size_t size);
/* Returns private pages that are aligned to a huge page. */
uint8_t *pages_aligned(size_t size);
/* Returns private memory that is already backed by transparent huge pages. */
uint8_t *pages_transparent(size_t size);
/* Returns a memfd of this size. The flags are those of memfd_create(). */
int pages_file(size_t size, unsigned int flags);
/* Returns a udmabuf over the start of a memfd, which must allow sealing. */
int pages_dmabuf(int file, size_t size);

/* Replaces small pages by huge ones now, with MADV_COLLAPSE. Returns zero or an errno. */
int pages_collapse(void *start, size_t size);

/* Reads a counter from /proc/vmstat. */
uint64_t vmstat(const char *name);

/* Waits for a child process, and asserts that it exited with status zero. */
void reap(pid_t child);

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

uint8_t *pages_map(void *at, size_t size, int protection, int flags, int file)
{
	void *start = mmap(at, size, protection, flags, file, 0);

	if (start == MAP_FAILED)
		fail("cannot map %zu bytes: %s", size, strerror(errno));
	return start;
}

uint8_t *pages_private(size_t size)
{
	return pages_map(NULL, size, READ_WRITE, ANONYMOUS, -1);
}

uint8_t *pages_aligned(size_t size)
{
	uint8_t *start = pages_private(size + HUGE_PAGE);

	return start + -(uintptr_t)start % HUGE_PAGE;
}

uint8_t *pages_transparent(size_t size)
{
	uint8_t *start = pages_aligned(size);

	ASSERT(!madvise(start, size, MADV_HUGEPAGE));
	memset(start, 0, size);
	ASSERT_EQUAL(pages_collapse(start, size), 0);
	return start;
}

int pages_file(size_t size, unsigned int flags)
{
	int file = memfd_create("pages", MFD_CLOEXEC | flags);

	ASSERT(file >= 0);
	ASSERT(!ftruncate(file, size));
	return file;
}

int pages_dmabuf(int file, size_t size)
{
	struct udmabuf_create create = { .memfd = file, .size = size };
	int udmabuf_device = open("/dev/udmabuf", O_RDWR), dmabuf;

	ASSERT(udmabuf_device >= 0);
	ASSERT_EQUAL(fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	dmabuf = ioctl(udmabuf_device, UDMABUF_CREATE, &create);
	ASSERT(dmabuf >= 0);
	close(udmabuf_device);
	return dmabuf;
}

int pages_collapse(void *start, size_t size)
{
	return madvise(start, size, MADV_COLLAPSE) ? errno : 0;
}

uint64_t vmstat(const char *name)
{
	FILE *file = fopen("/proc/vmstat", "re");
	size_t length = strlen(name);
	char line[128];

	ASSERT(file);
	do {
		if (!fgets(line, sizeof(line), file))
			fail("/proc/vmstat has no %s", name);
	} while (strncmp(line, name, length) || line[length] != ' ');
	fclose(file);
	return strtoull(line + length, NULL, 10);
}

void reap(pid_t child)
{
	int status;

	ASSERT(child > 0);
	ASSERT_EQUAL(waitpid(child, &status, 0), child);
	ASSERT_EQUAL(status, 0);
}

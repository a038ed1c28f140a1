// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/shm/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libbraid/shm/layout.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

static size_t header_size(void)
{
	return getpagesize();
}

static size_t mapped_size(size_t ring_size)
{
	return header_size() + 2 * ring_size;
}

bool shm_mapping_open(struct shm_mapping *map, int fd, uint64_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;
	uint8_t *start;

	if (size < SHM_MIN_RING || size > SHM_MAX_RING || !is_power_of_two(size) || seals < 0 ||
	    !(seals & F_SEAL_SHRINK) || fstat(fd, &file) ||
	    (uint64_t)file.st_size != header_size() + size)
		return false;
	start = mmap(NULL, mapped_size(size), READ_WRITE, MAP_SHARED, fd, 0);
	if (start == MAP_FAILED)
		return false;
	if (mmap(start + header_size() + size, size, READ_WRITE, MAP_SHARED | MAP_FIXED, fd,
		 (off_t)header_size()) == MAP_FAILED) {
		munmap(start, mapped_size(size));
		return false;
	}
	*map = (struct shm_mapping){ (void *)start, start + header_size(), size };
	return true;
}

int shm_mapping_create(struct shm_mapping *map, uint32_t size)
{
	struct rlimit limit;
	int fd;

	size = max_u64(size, getpagesize());
	/* Growing a file beyond this limit would kill the process with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < header_size() + size)
		return -1;
	fd = memfd_create("braid-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -1;
	if (!ftruncate(fd, (off_t)(header_size() + size)) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) &&
	    shm_mapping_open(map, fd, size))
		return fd;
	close(fd);
	return -1;
}

void shm_mapping_close(struct shm_mapping *map)
{
	if (map->header)
		munmap(map->header, mapped_size(map->size));
}

void shm_mapping_detach(const struct shm_mapping *map)
{
	if (map->header)
		(void)mmap(map->header, mapped_size(map->size), READ_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

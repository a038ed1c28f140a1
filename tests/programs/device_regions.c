// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What becomes of a region when its addresses change, and regions of unusual memory. */
#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tests/programs/harness/bare_device.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/promise.h"

#define SIZE (4 * PAGE)
#define HUGE_PAGE (2 * MIB)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static uint8_t *scratch;
static struct braid_region scratch_region;

static void start(void)
{
	open_queues();
	scratch = new_memory(SIZE, WRITABLE);
	scratch_region = new_region(scratch, SIZE);
}

static uint8_t *map(void *at, size_t size, int protection, int flags, int fd)
{
	void *memory = mmap(at, size, protection, flags | (at ? MAP_FIXED : 0), fd, 0);

	require(memory != MAP_FAILED);
	return memory;
}

static int new_file(size_t size)
{
	int fd = memfd_create("region", MFD_ALLOW_SEALING);

	require_equal(ftruncate(fd, size), 0);
	return fd;
}

static struct braid_region fresh_region(const void *memory, size_t size, uint32_t access)
{
	struct braid_region region;

	require_equal(backend->create_region(device, memory, size, access, &region), 0);
	require(*region.fresh);
	return region;
}

/* Has the NIC write a page that is unlike any before, and returns the status. */
static int write_page(void *to, const struct braid_region *region)
{
	static uint64_t seed;

	pattern_fill(scratch, PAGE, ++seed);
	return write_to_self(scratch, scratch_region.key, to, region->key, PAGE);
}

static void require_placed(void *to, const struct braid_region *region)
{
	require_equal(write_page(to, region), 0);
	require(!memcmp(to, scratch, PAGE));
}

static void require_readable(const void *from, const struct braid_region *region, size_t size)
{
	memset(scratch, 0xff, size);
	require_equal(write_to_self(from, region->key, scratch, scratch_region.key, size), 0);
	require(!memcmp(from, scratch, size));
}

/* Each of these is given the second page of a region of four. */
static void unmap(uint8_t *page)
{
	require_equal(munmap(page, PAGE), 0);
}

static void map_over(uint8_t *page)
{
	map(page, PAGE, WRITABLE, ANONYMOUS, -1);
}

static void move_away(uint8_t *page)
{
	void *to = new_memory(PAGE, PROT_NONE);

	require(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void move_onto(uint8_t *page)
{
	void *from = new_memory(PAGE, WRITABLE);

	require(mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
}

static void require_only_that_page_dies(void (*change)(uint8_t *page))
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_region region = fresh_region(memory + 1, SIZE - 1, BRAID_ACCESS_ALL);
	struct braid_region before = fresh_region(memory, PAGE, BRAID_ACCESS_ALL);
	struct braid_region after = fresh_region(memory + 2 * PAGE, PAGE, BRAID_ACCESS_ALL);

	change(memory + PAGE);
	require(!*region.fresh && *before.fresh && *after.fresh);
	require_equal(write_page(memory + PAGE, &region), BRAID_STATUS_REMOTE_ACCESS);
	require_equal(write_to_self(memory + PAGE, region.key, scratch, scratch_region.key, 1),
		      BRAID_STATUS_LOCAL_ACCESS);
	require_readable(memory + 1, &region, PAGE - 1);
	require_placed(memory + 2 * PAGE, &region);
	require_placed(memory + 3 * PAGE, &region);
}

PROMISE(key_dies_with_the_unmapped_page_and_works_for_the_rest)
{
	start();
	require_only_that_page_dies(unmap);
	require_only_that_page_dies(map_over);
	require_only_that_page_dies(move_away);
	require_only_that_page_dies(move_onto);
}

static void require_dead(void *memory, const struct braid_region *region)
{
	require(!*region->fresh);
	require_equal(write_page(memory, region), BRAID_STATUS_REMOTE_ACCESS);
}

PROMISE(key_dies_with_a_wider_unmap_a_shrunk_heap_or_a_detached_segment)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	struct braid_region region;
	uint8_t *memory;

	start();
	memory = new_memory(3 * HUGE_PAGE, WRITABLE);
	region = fresh_region(memory + PAGE, 2 * HUGE_PAGE, BRAID_ACCESS_ALL);
	require_equal(munmap(memory, 3 * HUGE_PAGE), 0);
	require_dead(memory + PAGE, &region);
	require_dead(memory + 2 * HUGE_PAGE, &region);

	memory = (uint8_t *)sbrk(SIZE) + 2 * PAGE;
	region = fresh_region(memory, PAGE, BRAID_ACCESS_ALL);
	sbrk(-(intptr_t)SIZE);
	require_dead(memory, &region);

	memory = shmat(segment, NULL, 0);
	require_equal(shmctl(segment, IPC_RMID, NULL), 0);
	region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	require_equal(shmdt(memory), 0);
	require_dead(memory, &region);
}

/* The old key still works, since the kernel does not say whether the page really went. */
static void renew(uint8_t *memory, struct braid_region *region)
{
	require(!*region->fresh);
	require_equal(write_page(memory, region), 0);
	backend->destroy_region(device, region);
	*region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	require_placed(memory, region);
}

PROMISE(discarded_pages_make_a_region_stale)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_region region;

	start();
	region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	require_equal(madvise(memory, PAGE, MADV_DONTNEED), 0);
	renew(memory, &region);
	require_equal(madvise(memory, PAGE, MADV_FREE), 0);
	renew(memory, &region);
}

PROMISE(another_process_cutting_the_file_makes_a_region_stale)
{
	int fd = new_file(SIZE);
	uint8_t *memory = map(NULL, SIZE, WRITABLE, MAP_SHARED, fd);
	struct braid_region region;
	pid_t child;

	start();
	region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	child = new_child();
	if (!child)
		_exit(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE));
	require_equal(child_status(child), 0);
	renew(memory, &region);

	child = new_child();
	if (!child)
		_exit(ftruncate(fd, 0) || ftruncate(fd, SIZE));
	require_equal(child_status(child), 0);
	renew(memory, &region);
}

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	require_equal(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

PROMISE(fork_and_protection_changes_leave_a_region_fresh)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_region region;
	pid_t child;

	start();
	region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	child = new_child();
	memset(memory, 1, SIZE);
	if (!child)
		_exit(munmap(memory, SIZE));
	require_equal(child_status(child), 0);
	require_equal(mprotect(memory, PAGE, PROT_NONE), 0);
	require_equal(mprotect(memory, PAGE, WRITABLE), 0);
	write_file("/proc/self/clear_refs", "4");
	memset(memory, 2, SIZE);
	require(*region.fresh);
	require_placed(memory, &region);
}

/* They may make it stale, and the kernel may decline any of them. */
PROMISE(attempts_to_move_pages_never_revoke_a_key)
{
	uint8_t *room = new_memory(3 * HUGE_PAGE, WRITABLE);
	uint8_t *huge = room + -(uintptr_t)room % HUGE_PAGE, *small = huge + HUGE_PAGE;
	uint8_t *shared = map(NULL, SIZE, WRITABLE, MAP_SHARED, new_file(SIZE));
	struct braid_region private_region, shared_region;

	start();
	madvise(huge, HUGE_PAGE, MADV_HUGEPAGE);
	madvise(small, HUGE_PAGE, MADV_NOHUGEPAGE);
	private_region = fresh_region(huge + HUGE_PAGE - PAGE, 2 * PAGE, BRAID_ACCESS_ALL);
	shared_region = fresh_region(shared, SIZE, BRAID_ACCESS_ALL);

	require_equal(munmap(huge, PAGE), 0); /* splits the huge page */
	madvise(small, HUGE_PAGE, MADV_HUGEPAGE);
	madvise(small, HUGE_PAGE, MADV_COLLAPSE);
	madvise(huge + PAGE, 2 * HUGE_PAGE - PAGE, MADV_PAGEOUT);
	madvise(shared, SIZE, MADV_PAGEOUT);
	write_file("/proc/sys/vm/compact_memory", "1");

	require_placed(small - PAGE, &private_region);
	require_placed(small, &private_region);
	require_placed(shared, &shared_region);
}

PROMISE(pages_that_await_copy_on_write_are_fresh_when_registered)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_region region;

	start();
	require_equal(*(volatile uint8_t *)memory, 0); /* maps the zero page */
	region = fresh_region(memory, SIZE, BRAID_ACCESS_ALL);
	require_placed(memory, &region);
}

PROMISE(region_for_reading_follows_the_owners_later_writes)
{
	uint8_t *untouched = new_memory(SIZE, WRITABLE);
	uint8_t *file = map(NULL, SIZE, WRITABLE, MAP_PRIVATE, new_file(SIZE));
	uint8_t *kinds[] = { untouched, file };

	start();
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct braid_region region = fresh_region(kinds[i], SIZE, BRAID_ACCESS_REMOTE_READ);

		pattern_fill(kinds[i], SIZE, i);
		require_readable(kinds[i], &region, SIZE);
	}
}

static int new_read_only_file(void)
{
	int fd = new_file(PAGE);
	char path[32];

	require_equal(write(fd, "a file", 6), 6);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDONLY);
}

PROMISE(read_only_memory_can_be_read)
{
	static const char constant[] = "a constant";
	int fd = new_read_only_file();
	uint8_t *private = map(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd);
	uint8_t *shared = map(NULL, PAGE, PROT_READ, MAP_SHARED, fd);
	struct braid_region region;
	struct utsname kernel;

	start();
	region = fresh_region(constant, sizeof(constant), BRAID_ACCESS_REMOTE_READ);
	require_readable(constant, &region, sizeof(constant));
	region = fresh_region(private, PAGE, BRAID_ACCESS_REMOTE_READ);
	require_readable(private, &region, PAGE);
	require_equal(write_page(private, &region), BRAID_STATUS_REMOTE_ACCESS);

	/* Linux 6.1 pins only what it could write, or copy on write. */
	require_equal(uname(&kernel), 0);
	if (strncmp(kernel.release, "6.1.", 4) != 0) {
		region = fresh_region(shared, PAGE, BRAID_ACCESS_REMOTE_READ);
		require_readable(shared, &region, PAGE);
	}
}

static pthread_barrier_t both;
static uint8_t *contested;

static void *replace_each_round(void *unused)
{
	for (uint64_t seed = 1;;) {
		pthread_barrier_wait(&both);
		usleep(seeded_random(&seed) % 500);
		if (seeded_random(&seed) % 2)
			map_over(contested);
		else
			require_equal(madvise(contested, PAGE, MADV_DONTNEED), 0);
		pthread_barrier_wait(&both);
	}
	return NULL;
}

PROMISE(region_registered_during_a_change_is_stale_or_right)
{
	pthread_t thread;

	start();
	contested = new_memory(SIZE, WRITABLE);
	pthread_barrier_init(&both, NULL, 2);
	require_equal(pthread_create(&thread, NULL, replace_each_round, NULL), 0);
	for (uint64_t round = 0, seed = 2; round < 200; round++) {
		struct braid_region region;
		int err;

		pthread_barrier_wait(&both);
		usleep(seeded_random(&seed) % 500);
		err = backend->create_region(device, contested, SIZE, BRAID_ACCESS_ALL, &region);
		pthread_barrier_wait(&both);
		if (err) {
			require_equal(err, -EFAULT);
			continue;
		}
		if (*region.fresh)
			require_placed(contested, &region);
		backend->destroy_region(device, &region);
	}
	require_equal(pinned_kib(), SIZE / KIB);
}

PROMISE(dmabuf_is_source_and_target_after_its_descriptor_is_closed)
{
	size_t size = 2 * HUGE_PAGE, offset = PAGE + 5, length = size - 3 * PAGE;
	int file = new_file(size), dmabuf = pages_dmabuf(file, size);
	uint8_t *bytes = map(NULL, size, WRITABLE, MAP_SHARED, file) + offset;
	uint8_t *name = (uint8_t *)(7 * PAGE + 5);
	struct braid_region region;

	start();
	require_equal(backend->create_dmabuf_region(device, dmabuf, offset, length, (uintptr_t)name,
						    BRAID_ACCESS_ALL, &region),
		      0);
	require(!region.fresh);
	close(dmabuf);
	close(file);

	require_equal(write_page(name + length - PAGE, &region), 0);
	require(!memcmp(bytes + length - PAGE, scratch, PAGE));
	require_equal(write_page(name + length - PAGE + 1, &region), BRAID_STATUS_REMOTE_ACCESS);
	pattern_fill(bytes, SIZE, 0);
	require_equal(write_to_self(name, region.key, scratch, scratch_region.key, SIZE), 0);
	pattern_require(scratch, SIZE, 0);
	backend->destroy_region(device, &region);
	require_equal(write_page(name, &region), BRAID_STATUS_REMOTE_ACCESS);
}

PROMISE(dmabuf_that_does_not_fit_its_description_is_refused)
{
	int file = new_file(SIZE), dmabuf = pages_dmabuf(file, SIZE);
	struct braid_region region;

	start();
	require_equal(backend->create_dmabuf_region(device, -1, 0, SIZE, 0, 0, &region), -EBADF);
	require_equal(backend->create_dmabuf_region(device, file, 0, SIZE, 0, 0, &region), -EINVAL);
	require_equal(backend->create_dmabuf_region(device, dmabuf, 0, SIZE + 1, 0, 0, &region),
		      -EINVAL);
	require_equal(backend->create_dmabuf_region(device, dmabuf, 0, PAGE, 1, 0, &region),
		      -EINVAL);
}

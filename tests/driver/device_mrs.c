// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases for the driver's MMU notifier: what happens to an MR's key and to its mr_valid byte
 * when the mapping under it changes. The last cases register read-only memory and dma-bufs.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tests/harness/bare_device.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/test.h"

#define SIZE (4 * PAGE)
#define HUGE_PAGE (2 * MIB)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* A registered buffer that is the other end of every transfer. */
static uint8_t *scratch;
static struct braid_mr scratch_mr;

static void start(void)
{
	open_queues();
	scratch = new_memory(SIZE, WRITABLE);
	scratch_mr = new_mr(scratch, SIZE);
}

static uint8_t *map(void *at, size_t size, int protection, int flags, int fd)
{
	void *memory = mmap(at, size, protection, flags | (at ? MAP_FIXED : 0), fd, 0);

	ASSERT(memory != MAP_FAILED);
	return memory;
}

static int new_file(size_t size)
{
	int fd = memfd_create("mr", MFD_ALLOW_SEALING);

	ASSERT_EQUAL(ftruncate(fd, size), 0);
	return fd;
}

static struct braid_mr reg_valid_mr(const void *memory, size_t size, uint32_t access)
{
	struct braid_mr mr;

	ASSERT_EQUAL(backend->reg_mr(device, memory, size, access, NULL, &mr), 0);
	ASSERT(*mr.mr_valid);
	return mr;
}

/* Has the NIC write a page with a new pattern, and returns the write's status. */
static int write_page(void *to, const struct braid_mr *mr)
{
	static uint64_t seed;

	pattern_fill(scratch, PAGE, ++seed);
	return write_to_self(scratch, scratch_mr.key, to, mr->key, PAGE);
}

static void assert_placed(void *to, const struct braid_mr *mr)
{
	ASSERT_EQUAL(write_page(to, mr), 0);
	ASSERT(!memcmp(to, scratch, PAGE));
}

static void assert_readable(const void *from, const struct braid_mr *mr, size_t size)
{
	memset(scratch, 0xff, size);
	ASSERT_EQUAL(write_to_self(from, mr->key, scratch, scratch_mr.key, size), 0);
	ASSERT(!memcmp(from, scratch, size));
}

/* Each of these functions changes the second page of a four-page MR. */
static void unmap(uint8_t *page)
{
	ASSERT_EQUAL(munmap(page, PAGE), 0);
}

static void map_over(uint8_t *page)
{
	map(page, PAGE, WRITABLE, ANONYMOUS, -1);
}

static void move_away(uint8_t *page)
{
	void *to = new_memory(PAGE, PROT_NONE);

	ASSERT(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void move_onto(uint8_t *page)
{
	void *from = new_memory(PAGE, WRITABLE);

	ASSERT(mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
}

static void assert_revokes_only_that_page_of(uint8_t *memory, void (*change)(uint8_t *page))
{
	struct braid_mr mr = reg_valid_mr(memory + 1, SIZE - 1, BRAID_ACCESS_ALL);
	struct braid_mr before = reg_valid_mr(memory, PAGE, BRAID_ACCESS_ALL);
	struct braid_mr after = reg_valid_mr(memory + 2 * PAGE, PAGE, BRAID_ACCESS_ALL);

	change(memory + PAGE);
	ASSERT(!*mr.mr_valid && *before.mr_valid && *after.mr_valid);
	ASSERT_EQUAL(write_page(memory + PAGE, &mr), BRAID_STATUS_REMOTE_ACCESS);
	ASSERT_EQUAL(write_to_self(memory + PAGE, mr.key, scratch, scratch_mr.key, 1),
		     BRAID_STATUS_LOCAL_ACCESS);
	assert_readable(memory + 1, &mr, PAGE - 1);
	assert_placed(memory + 2 * PAGE, &mr);
	assert_placed(memory + 3 * PAGE, &mr);
}

static void assert_revokes_only_that_page(void (*change)(uint8_t *page))
{
	assert_revokes_only_that_page_of(new_memory(SIZE, WRITABLE), change);
}

TEST(key_dies_with_the_unmapped_page_and_works_for_the_rest)
{
	start();
	assert_revokes_only_that_page(unmap);
	assert_revokes_only_that_page(map_over);
	assert_revokes_only_that_page(move_away);
	assert_revokes_only_that_page(move_onto);
}

static void assert_revoked(void *memory, const struct braid_mr *mr)
{
	ASSERT(!*mr->mr_valid);
	ASSERT_EQUAL(write_page(memory, mr), BRAID_STATUS_REMOTE_ACCESS);
}

TEST(key_dies_with_a_wider_unmap_a_shrunk_heap_or_a_detached_segment)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	struct braid_mr mr;
	uint8_t *memory;

	start();
	memory = new_memory(3 * HUGE_PAGE, WRITABLE);
	mr = reg_valid_mr(memory + PAGE, 2 * HUGE_PAGE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(munmap(memory, 3 * HUGE_PAGE), 0);
	assert_revoked(memory + PAGE, &mr);
	assert_revoked(memory + 2 * HUGE_PAGE, &mr);

	memory = (uint8_t *)sbrk(SIZE) + 2 * PAGE;
	mr = reg_valid_mr(memory, PAGE, BRAID_ACCESS_ALL);
	sbrk(-(intptr_t)SIZE);
	assert_revoked(memory, &mr);

	memory = shmat(segment, NULL, 0);
	ASSERT_EQUAL(shmctl(segment, IPC_RMID, NULL), 0);
	mr = reg_valid_mr(memory, SIZE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(shmdt(memory), 0);
	assert_revoked(memory, &mr);
}

static void discard(uint8_t *page)
{
	ASSERT_EQUAL(madvise(page, PAGE, MADV_DONTNEED), 0);
}

static void discard_and_touch(uint8_t *page)
{
	discard(page);
	*page = 1;
}

static void move_the_page_alone(uint8_t *page)
{
	ASSERT(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
}

static void remove_backing(uint8_t *page)
{
	ASSERT_EQUAL(madvise(page, PAGE, MADV_REMOVE), 0);
}

TEST(key_dies_with_the_discarded_page_and_works_for_the_rest)
{
	start();
	assert_revokes_only_that_page(discard);
	assert_revokes_only_that_page(discard_and_touch);
	assert_revokes_only_that_page(move_the_page_alone);
	assert_revokes_only_that_page_of(map(NULL, SIZE, WRITABLE, MAP_PRIVATE, new_file(SIZE)),
					 discard);
	assert_revokes_only_that_page_of(map(NULL, SIZE, WRITABLE, MAP_SHARED, new_file(SIZE)),
					 remove_backing);
}

TEST(key_dies_with_the_discarded_part_of_a_huge_page)
{
	uint8_t *memory = pages_transparent(2 * HUGE_PAGE), *second = memory + HUGE_PAGE;
	struct braid_mr mr;

	start();
	mr = reg_valid_mr(memory, 2 * HUGE_PAGE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(madvise(second - PAGE, PAGE + HUGE_PAGE, MADV_DONTNEED), 0);
	assert_revoked(second - PAGE, &mr);
	assert_revoked(second + HUGE_PAGE - PAGE, &mr);
	assert_placed(second - 2 * PAGE, &mr);
}

/*
 * In a guest with one CPU, a real-time process posts its write before the driver's revalidation
 * work can run, so only the MR's suspension can hold the write back.
 */
TEST(write_that_comes_before_the_driver_has_seen_a_discard_fails_too)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_mr mr;

	start();
	mr = reg_valid_mr(memory, SIZE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }), 0);
	discard(memory);
	assert_revoked(memory, &mr);
}

TEST(key_outlives_advice_that_leaves_the_pages)
{
	uint8_t *private = new_memory(SIZE, WRITABLE);
	uint8_t *shared = map(NULL, SIZE, WRITABLE, MAP_SHARED, new_file(SIZE));
	struct braid_mr mr;

	start();
	mr = reg_valid_mr(private, SIZE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(madvise(private, PAGE, MADV_FREE), 0);
	ASSERT_EQUAL(madvise(private, PAGE, MADV_PAGEOUT), 0);
	ASSERT(!*mr.mr_valid);
	assert_placed(private, &mr);

	mr = reg_valid_mr(shared, SIZE, BRAID_ACCESS_ALL);
	discard(shared);
	ASSERT(!*mr.mr_valid);
	assert_placed(shared, &mr);
}

TEST(key_dies_with_the_pages_that_another_process_cuts_from_the_file)
{
	const size_t size = 64 * PAGE;
	int fd = new_file(size);
	uint8_t *memory = map(NULL, size, WRITABLE, MAP_SHARED, fd);
	struct braid_mr mr;
	struct stat file;
	pid_t child;

	start();
	mr = reg_valid_mr(memory, size, BRAID_ACCESS_ALL);
	child = new_child();
	if (!child)
		_exit(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size / 2));
	ASSERT_EQUAL(child_status(child), 0);
	for (size_t at = 0; at < size / 2; at += PAGE)
		assert_revoked(memory + at, &mr);
	assert_placed(memory + size / 2, &mr);
	/* Revalidation may have faulted in one page of the hole, but must not refill it. */
	ASSERT_EQUAL(fstat(fd, &file), 0);
	ASSERT((size_t)file.st_blocks * S_BLKSIZE <= size / 2 + PAGE);

	child = new_child();
	if (!child)
		_exit(ftruncate(fd, size - PAGE) || ftruncate(fd, size));
	ASSERT_EQUAL(child_status(child), 0);
	assert_revoked(memory + size - PAGE, &mr);
	assert_placed(memory + size - 2 * PAGE, &mr);
}

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	ASSERT_EQUAL(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

TEST(fork_and_protection_changes_leave_an_mr_valid)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_mr mr;
	pid_t child;

	start();
	mr = reg_valid_mr(memory, SIZE, BRAID_ACCESS_ALL);
	child = new_child();
	memset(memory, 1, SIZE);
	if (!child)
		_exit(munmap(memory, SIZE));
	ASSERT_EQUAL(child_status(child), 0);
	ASSERT_EQUAL(mprotect(memory, PAGE, PROT_NONE), 0);
	ASSERT_EQUAL(mprotect(memory, PAGE, WRITABLE), 0);
	write_file("/proc/self/clear_refs", "4");
	memset(memory, 2, SIZE);
	ASSERT(*mr.mr_valid);
	assert_placed(memory, &mr);
}

/* These attempts may clear mr_valid, and the kernel may decline any of them. */
TEST(attempts_to_move_pages_never_revoke_a_key)
{
	uint8_t *span = new_memory(3 * HUGE_PAGE, WRITABLE);
	uint8_t *huge = span + -(uintptr_t)span % HUGE_PAGE, *small = huge + HUGE_PAGE;
	uint8_t *shared = map(NULL, SIZE, WRITABLE, MAP_SHARED, new_file(SIZE));
	struct braid_mr private_mr, shared_mr;

	start();
	madvise(huge, HUGE_PAGE, MADV_HUGEPAGE);
	madvise(small, HUGE_PAGE, MADV_NOHUGEPAGE);
	private_mr = reg_valid_mr(huge + HUGE_PAGE - PAGE, 2 * PAGE, BRAID_ACCESS_ALL);
	shared_mr = reg_valid_mr(shared, SIZE, BRAID_ACCESS_ALL);

	ASSERT_EQUAL(munmap(huge, PAGE), 0); /* splits the huge page */
	madvise(small, HUGE_PAGE, MADV_HUGEPAGE);
	madvise(small, HUGE_PAGE, MADV_COLLAPSE);
	madvise(huge + PAGE, 2 * HUGE_PAGE - PAGE, MADV_PAGEOUT);
	madvise(shared, SIZE, MADV_PAGEOUT);
	write_file("/proc/sys/vm/compact_memory", "1");

	assert_placed(small - PAGE, &private_mr);
	assert_placed(small, &private_mr);
	assert_placed(shared, &shared_mr);
}

TEST(key_outlives_the_split_of_an_inaccessible_huge_page)
{
	uint8_t *memory = pages_transparent(HUGE_PAGE);
	struct braid_mr mr;

	start();
	mr = reg_valid_mr(memory, HUGE_PAGE, BRAID_ACCESS_ALL);
	ASSERT_EQUAL(mprotect(memory, PAGE, PROT_NONE), 0);
	ASSERT(!*mr.mr_valid);
	ASSERT_EQUAL(write_page(memory, &mr), 0);
	ASSERT_EQUAL(mprotect(memory, PAGE, WRITABLE), 0);
	ASSERT(!memcmp(memory, scratch, PAGE));
}

TEST(mr_of_copy_on_write_pages_is_valid)
{
	uint8_t *memory = new_memory(SIZE, WRITABLE);
	struct braid_mr mr;

	start();
	ASSERT_EQUAL(*(volatile uint8_t *)memory, 0); /* maps the zero page */
	mr = reg_valid_mr(memory, SIZE, BRAID_ACCESS_ALL);
	assert_placed(memory, &mr);
}

TEST(read_only_mr_sees_the_owners_later_writes)
{
	uint8_t *untouched = new_memory(SIZE, WRITABLE);
	uint8_t *file = map(NULL, SIZE, WRITABLE, MAP_PRIVATE, new_file(SIZE));
	uint8_t *kinds[] = { untouched, file };

	start();
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct braid_mr mr = reg_valid_mr(kinds[i], SIZE, BRAID_ACCESS_REMOTE_READ);

		pattern_fill(kinds[i], SIZE, i);
		assert_readable(kinds[i], &mr, SIZE);
	}
}

static int new_read_only_file(void)
{
	int fd = new_file(PAGE);
	char path[32];

	ASSERT_EQUAL(write(fd, "a file", 6), 6);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDONLY);
}

TEST(read_only_memory_can_be_read)
{
	static const char constant[] = "a constant";
	int fd = new_read_only_file();
	uint8_t *private = map(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd);
	uint8_t *shared = map(NULL, PAGE, PROT_READ, MAP_SHARED, fd);
	struct braid_mr mr;
	struct utsname kernel;

	start();
	mr = reg_valid_mr(constant, sizeof(constant), BRAID_ACCESS_REMOTE_READ);
	assert_readable(constant, &mr, sizeof(constant));
	mr = reg_valid_mr(private, PAGE, BRAID_ACCESS_REMOTE_READ);
	assert_readable(private, &mr, PAGE);
	ASSERT_EQUAL(write_page(private, &mr), BRAID_STATUS_REMOTE_ACCESS);

	/* Linux 6.1 pins only pages that are writable or copy-on-write. */
	ASSERT_EQUAL(uname(&kernel), 0);
	if (strncmp(kernel.release, "6.1.", 4) != 0) {
		mr = reg_valid_mr(shared, PAGE, BRAID_ACCESS_REMOTE_READ);
		assert_readable(shared, &mr, PAGE);
	}
}

static pthread_barrier_t barrier;
static uint8_t *contested;

/* Replaces the first page at a random moment of each round, racing with the registration. */
static void *replace_each_round(void *unused)
{
	for (uint64_t seed = 1;;) {
		pthread_barrier_wait(&barrier);
		usleep(seeded_random(&seed) % 500);
		if (seeded_random(&seed) % 2)
			map_over(contested);
		else
			ASSERT_EQUAL(madvise(contested, PAGE, MADV_DONTNEED), 0);
		pthread_barrier_wait(&barrier);
	}
	return NULL;
}

TEST(mr_registered_during_a_change_is_invalid_or_correct)
{
	pthread_t thread;

	start();
	contested = new_memory(SIZE, WRITABLE);
	pthread_barrier_init(&barrier, NULL, 2);
	ASSERT_EQUAL(pthread_create(&thread, NULL, replace_each_round, NULL), 0);
	for (uint64_t round = 0, seed = 2; round < 200; round++) {
		struct braid_mr mr;
		int err;

		pthread_barrier_wait(&barrier);
		usleep(seeded_random(&seed) % 500);
		err = backend->reg_mr(device, contested, SIZE, BRAID_ACCESS_ALL, NULL, &mr);
		pthread_barrier_wait(&barrier);
		if (err) {
			ASSERT_EQUAL(err, -EFAULT);
			continue;
		}
		if (!write_page(contested, &mr))
			ASSERT(!memcmp(contested, scratch, PAGE));
		else
			ASSERT(!*mr.mr_valid);
		backend->dereg_mr(device, &mr);
	}
	ASSERT_EQUAL(pinned_kib(), SIZE / KIB);
}

TEST(dmabuf_is_source_and_target_after_its_descriptor_is_closed)
{
	size_t size = 2 * HUGE_PAGE, offset = PAGE + 5, length = size - 3 * PAGE;
	int file = new_file(size), dmabuf = pages_dmabuf(file, size);
	uint8_t *bytes = map(NULL, size, WRITABLE, MAP_SHARED, file) + offset;
	uint8_t *iova = (uint8_t *)(7 * PAGE + 5);
	struct braid_mr mr;

	start();
	ASSERT_EQUAL(backend->reg_dmabuf_mr(device, NULL, dmabuf, offset, length, (uintptr_t)iova,
					    BRAID_ACCESS_ALL, &mr),
		     0);
	ASSERT(!mr.mr_valid);
	close(dmabuf);
	close(file);

	ASSERT_EQUAL(write_page(iova + length - PAGE, &mr), 0);
	ASSERT(!memcmp(bytes + length - PAGE, scratch, PAGE));
	ASSERT_EQUAL(write_page(iova + length - PAGE + 1, &mr), BRAID_STATUS_REMOTE_ACCESS);
	pattern_fill(bytes, SIZE, 0);
	ASSERT_EQUAL(write_to_self(iova, mr.key, scratch, scratch_mr.key, SIZE), 0);
	pattern_require(scratch, SIZE, 0);
	backend->dereg_mr(device, &mr);
	ASSERT_EQUAL(write_page(iova, &mr), BRAID_STATUS_REMOTE_ACCESS);
}

TEST(dmabuf_that_does_not_fit_its_description_is_refused)
{
	int file = new_file(SIZE), dmabuf = pages_dmabuf(file, SIZE);
	struct braid_mr mr;

	start();
	ASSERT_EQUAL(backend->reg_dmabuf_mr(device, NULL, -1, 0, SIZE, 0, 0, &mr), -EBADF);
	ASSERT_EQUAL(backend->reg_dmabuf_mr(device, NULL, file, 0, SIZE, 0, 0, &mr), -EINVAL);
	ASSERT_EQUAL(backend->reg_dmabuf_mr(device, NULL, dmabuf, 0, SIZE + 1, 0, 0, &mr), -EINVAL);
	ASSERT_EQUAL(backend->reg_dmabuf_mr(device, NULL, dmabuf, 0, PAGE, 1, 0, &mr), -EINVAL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The MR cache must never go stale. Each case replaces the pages behind a cached buffer, in the way
 * that its name says, and the next message must use the new pages.
 */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"

#define SIZE MIB
/* The message omits this much at each end, so it has one byte in the first and last pages. */
#define MARGIN (PAGE - 1)
#define LENGTH (SIZE - 2 * MARGIN)

enum role {
	SENDER,
	RECEIVER
};

struct buffer {
	uint8_t *start;
	uint8_t *block; /* from malloc() */
	int file;
};

typedef void buffer_fn(struct buffer *buffer);

static bool uses_new_pages(struct route route, enum role role, buffer_fn *make, buffer_fn *replace)
{
	uint8_t *source = pages_private(LENGTH), *target = pages_private(LENGTH);
	struct buffer buffer;

	/*
	 * Cache the other end's buffer first, so that any later pinning is of the buffer under
	 * test.
	 */
	xfer_run(route, source, target, LENGTH);
	make(&buffer);
	*(role == SENDER ? &source : &target) = buffer.start + MARGIN;
	pattern_fill(source, LENGTH, 1);
	xfer_until_cached(route, source, target, LENGTH);

	replace(&buffer);
	pattern_fill(source, LENGTH, 2);
	pattern_fill(target, LENGTH, 3);
	xfer_run(route, source, target, LENGTH);
	if (!memcmp(source, target, LENGTH))
		return true;
	fprintf(stderr, "the %s used stale pages\n", role == SENDER ? "sender" : "receiver");
	return false;
}

/*
 * Tries both roles before it asserts either. The negative control in tests/driver disables
 * invalidation, and requires that both report stale pages.
 */
static void check(buffer_fn *make, buffer_fn *replace)
{
	struct route route = route_open();
	bool sender = uses_new_pages(route, SENDER, make, replace);
	bool receiver = uses_new_pages(route, RECEIVER, make, replace);

	ASSERT(sender && receiver);
}

static void make_private(struct buffer *buffer)
{
	buffer->start = pages_private(SIZE);
}

static void make_shared(struct buffer *buffer)
{
	buffer->file = pages_file(SIZE, 0);
	buffer->start = pages_map(NULL, SIZE, READ_WRITE, MAP_SHARED, buffer->file);
}

static void fill_gap(uint8_t *start, size_t size)
{
	pages_map(start, size, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static void unmap_and_map(uint8_t *start, size_t size)
{
	ASSERT(!munmap(start, size));
	fill_gap(start, size);
}

static void unmap_all(struct buffer *buffer)
{
	unmap_and_map(buffer->start, SIZE);
}

TEST(munmap_of_all)
{
	check(make_private, unmap_all);
}

static void unmap_first_page(struct buffer *buffer)
{
	unmap_and_map(buffer->start, PAGE);
}

TEST(munmap_of_the_first_byte)
{
	check(make_private, unmap_first_page);
}

static void unmap_middle_page(struct buffer *buffer)
{
	unmap_and_map(buffer->start + SIZE / 2, PAGE);
}

TEST(munmap_of_a_page_in_the_middle)
{
	check(make_private, unmap_middle_page);
}

static void map_over(struct buffer *buffer)
{
	pages_map(buffer->start, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1);
}

TEST(map_fixed)
{
	check(make_private, map_over);
}

static void move(void *from, void *to, int flags)
{
	ASSERT(mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void move_away(struct buffer *buffer)
{
	move(buffer->start, pages_private(SIZE), 0);
	fill_gap(buffer->start, SIZE);
}

TEST(mremap_away)
{
	check(make_private, move_away);
}

static void move_pages_alone(struct buffer *buffer)
{
	move(buffer->start, pages_private(SIZE), MREMAP_DONTUNMAP);
}

TEST(mremap_that_leaves_the_mapping)
{
	check(make_private, move_pages_alone);
}

static void move_another_here(struct buffer *buffer)
{
	move(pages_private(SIZE), buffer->start, 0);
}

TEST(mremap_onto_it)
{
	check(make_private, move_another_here);
}

static void shrink_and_grow(struct buffer *buffer)
{
	ASSERT(mremap(buffer->start, SIZE, SIZE - PAGE, 0) == buffer->start);
	ASSERT(mremap(buffer->start, SIZE - PAGE, SIZE, 0) == buffer->start);
}

TEST(mremap_that_cuts_off_the_last_byte)
{
	check(make_private, shrink_and_grow);
}

static void discard(struct buffer *buffer)
{
	ASSERT(!madvise(buffer->start, SIZE, MADV_DONTNEED));
}

TEST(madv_dontneed)
{
	check(make_private, discard);
}

static void make_part_of_a_huge_page(struct buffer *buffer)
{
	buffer->start = pages_transparent(HUGE_PAGE);
}

TEST(madv_dontneed_within_a_huge_page)
{
	check(make_part_of_a_huge_page, discard);
}

static void remove_backing(struct buffer *buffer)
{
	ASSERT(!madvise(buffer->start, SIZE, MADV_REMOVE));
}

TEST(madv_remove)
{
	check(make_shared, remove_backing);
}

static void make_at_the_break(struct buffer *buffer)
{
	/* Leave malloc() some free heap, so that it does not move the break past the buffer. */
	void *volatile reserve = malloc(64 * KIB);
	uint8_t *end;

	free(reserve);
	end = sbrk(0);
	buffer->start = end + -(uintptr_t)end % PAGE;
	ASSERT(!brk(buffer->start + SIZE));
}

static void lower_and_raise_the_break(struct buffer *buffer)
{
	ASSERT(sbrk(0) == buffer->start + SIZE);
	ASSERT(!brk(buffer->start));
	ASSERT(!brk(buffer->start + SIZE));
}

TEST(brk_down_and_up)
{
	check(make_at_the_break, lower_and_raise_the_break);
}

static uint8_t *attach_segment(void *at)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	void *start = shmat(segment, at, 0);

	ASSERT((intptr_t)start != -1);
	ASSERT(!shmctl(segment, IPC_RMID, NULL));
	return start;
}

static void make_segment(struct buffer *buffer)
{
	buffer->start = attach_segment(NULL);
}

static void swap_segment(struct buffer *buffer)
{
	ASSERT(!shmdt(buffer->start));
	attach_segment(buffer->start);
}

TEST(shmdt_and_shmat)
{
	check(make_segment, swap_segment);
}

/* jemalloc puts a block at a random offset in its first page, so the buffer starts in the next. */
static void allocate(struct buffer *buffer)
{
	buffer->block = malloc(SIZE + PAGE);
	ASSERT(buffer->block);
	buffer->start = buffer->block + PAGE - (uintptr_t)buffer->block % PAGE;
}

static void free_and_allocate(struct buffer *buffer)
{
	uint8_t *before = buffer->start;

	free(buffer->block);
	malloc_trim(0);
	allocate(buffer);
	ASSERT(buffer->start == before);
}

/* test_memory.py runs this under jemalloc too. */
TEST(free_of_a_large_block)
{
	mallopt(M_MMAP_THRESHOLD, SIZE / 2);
	check(allocate, free_and_allocate);
}

TEST(free_and_trim_of_the_heap)
{
	mallopt(M_MMAP_MAX, 0);
	check(allocate, free_and_allocate);
}

/* No C library function is called, so a cache that relied on hooks would miss this. */
static void unmap_by_instruction(struct buffer *buffer)
{
	long result = SYS_munmap;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(buffer->start), "S"(SIZE)
			 : "rcx", "r11", "memory");
	ASSERT_EQUAL(result, 0);
	ASSERT_EQUAL(syscall(SYS_mmap, buffer->start, SIZE, READ_WRITE,
			     ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L),
		     (uintptr_t)buffer->start);
}

TEST(raw_system_calls)
{
	check(make_private, unmap_by_instruction);
}

static void *unmap_all_and_end(void *buffer)
{
	unmap_all(buffer);
	return NULL;
}

static void unmap_in_a_thread(struct buffer *buffer)
{
	pthread_t thread;

	ASSERT(!pthread_create(&thread, NULL, unmap_all_and_end, buffer));
	ASSERT(!pthread_join(thread, NULL));
}

TEST(munmap_by_another_thread)
{
	check(make_private, unmap_in_a_thread);
}

static void punch_in_a_child(struct buffer *buffer)
{
	int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
	pid_t child = fork();

	if (!child)
		_exit(fallocate(buffer->file, mode, SIZE / 2, PAGE));
	reap(child);
}

TEST(hole_punched_by_another_process)
{
	check(make_shared, punch_in_a_child);
}

static void truncate_in_a_child(struct buffer *buffer)
{
	pid_t child = fork();

	if (!child)
		_exit(ftruncate(buffer->file, 0) || ftruncate(buffer->file, SIZE));
	reap(child);
}

TEST(truncation_by_another_process)
{
	check(make_shared, truncate_in_a_child);
}

/*
 * Only a sender pins pages read-only. These pages are still shared (the zero page, or the page
 * cache), and the first write replaces them with private copies.
 */
static void check_first_write(struct route route, uint8_t *source)
{
	uint8_t *target = pages_private(SIZE);

	xfer_run(route, pages_private(SIZE), target, SIZE);
	xfer_until_cached(route, source, target, SIZE);
	ASSERT(!mprotect(source, SIZE, READ_WRITE));
	pattern_fill(source, SIZE, 1);
	xfer_checked(route, source, target, SIZE);
}

TEST(copy_on_write)
{
	struct route route = route_open();

	check_first_write(route, pages_map(NULL, SIZE, PROT_READ, ANONYMOUS, -1));
	check_first_write(route,
			  pages_map(NULL, SIZE, PROT_READ, MAP_PRIVATE, pages_file(SIZE, 0)));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A cached buffer gets other pages at the same address, and the next message must use those. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/programs/harness/carry.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"

#define SIZE MIB
/* The message leaves out this much at each end, and so has one byte in each outer page. */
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

typedef void step(struct buffer *buffer);

static bool uses_new_pages(struct route route, enum role role, step *make, step *replace)
{
	uint8_t *source = pages_private(LENGTH), *target = pages_private(LENGTH);
	struct buffer buffer;

	/* Once the other end's buffer is cached, whatever is pinned is the one under test. */
	carry(route, source, target, LENGTH);
	make(&buffer);
	*(role == SENDER ? &source : &target) = buffer.start + MARGIN;
	pattern_fill(source, LENGTH, 1);
	carry_until_cached(route, source, target, LENGTH);

	replace(&buffer);
	pattern_fill(source, LENGTH, 2);
	pattern_fill(target, LENGTH, 3);
	carry(route, source, target, LENGTH);
	if (!memcmp(source, target, LENGTH))
		return true;
	fprintf(stderr, "the %s used stale pages\n", role == SENDER ? "sender" : "receiver");
	return false;
}

/* Tries both before it judges either, so that a driver that never invalidates is caught twice. */
static void check(step *make, step *replace)
{
	struct route route = route_open();
	bool sender = uses_new_pages(route, SENDER, make, replace);
	bool receiver = uses_new_pages(route, RECEIVER, make, replace);

	require(sender && receiver);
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
	require(!munmap(start, size));
	fill_gap(start, size);
}

static void unmap_all(struct buffer *buffer)
{
	unmap_and_map(buffer->start, SIZE);
}

PROMISE(munmap_of_all)
{
	check(make_private, unmap_all);
}

static void unmap_first_page(struct buffer *buffer)
{
	unmap_and_map(buffer->start, PAGE);
}

PROMISE(munmap_of_the_first_byte)
{
	check(make_private, unmap_first_page);
}

static void unmap_middle_page(struct buffer *buffer)
{
	unmap_and_map(buffer->start + SIZE / 2, PAGE);
}

PROMISE(munmap_of_a_page_in_the_middle)
{
	check(make_private, unmap_middle_page);
}

static void map_over(struct buffer *buffer)
{
	pages_map(buffer->start, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1);
}

PROMISE(map_fixed)
{
	check(make_private, map_over);
}

static void move(void *from, void *to, int flags)
{
	require(mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void move_away(struct buffer *buffer)
{
	move(buffer->start, pages_private(SIZE), 0);
	fill_gap(buffer->start, SIZE);
}

PROMISE(mremap_away)
{
	check(make_private, move_away);
}

static void move_pages_alone(struct buffer *buffer)
{
	move(buffer->start, pages_private(SIZE), MREMAP_DONTUNMAP);
}

PROMISE(mremap_that_leaves_the_mapping)
{
	check(make_private, move_pages_alone);
}

static void move_another_here(struct buffer *buffer)
{
	move(pages_private(SIZE), buffer->start, 0);
}

PROMISE(mremap_onto_it)
{
	check(make_private, move_another_here);
}

static void shrink_and_grow(struct buffer *buffer)
{
	require(mremap(buffer->start, SIZE, SIZE - PAGE, 0) == buffer->start);
	require(mremap(buffer->start, SIZE - PAGE, SIZE, 0) == buffer->start);
}

PROMISE(mremap_that_cuts_off_the_last_byte)
{
	check(make_private, shrink_and_grow);
}

static void discard(struct buffer *buffer)
{
	require(!madvise(buffer->start, SIZE, MADV_DONTNEED));
}

PROMISE(madv_dontneed)
{
	check(make_private, discard);
}

static void make_part_of_a_huge_page(struct buffer *buffer)
{
	buffer->start = pages_transparent(HUGE_PAGE);
}

PROMISE(madv_dontneed_within_a_huge_page)
{
	check(make_part_of_a_huge_page, discard);
}

static void remove_backing(struct buffer *buffer)
{
	require(!madvise(buffer->start, SIZE, MADV_REMOVE));
}

PROMISE(madv_remove)
{
	check(make_shared, remove_backing);
}

static void make_at_the_break(struct buffer *buffer)
{
	/* Room for malloc(), so that it does not move the break past the buffer. */
	void *volatile room = malloc(64 * KIB);
	uint8_t *end;

	free(room);
	end = sbrk(0);
	buffer->start = end + -(uintptr_t)end % PAGE;
	require(!brk(buffer->start + SIZE));
}

static void lower_and_raise_the_break(struct buffer *buffer)
{
	require(sbrk(0) == buffer->start + SIZE);
	require(!brk(buffer->start));
	require(!brk(buffer->start + SIZE));
}

PROMISE(brk_down_and_up)
{
	check(make_at_the_break, lower_and_raise_the_break);
}

static uint8_t *attach_segment(void *at)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	void *start = shmat(segment, at, 0);

	require((intptr_t)start != -1);
	require(!shmctl(segment, IPC_RMID, NULL));
	return start;
}

static void make_segment(struct buffer *buffer)
{
	buffer->start = attach_segment(NULL);
}

static void swap_segment(struct buffer *buffer)
{
	require(!shmdt(buffer->start));
	attach_segment(buffer->start);
}

PROMISE(shmdt_and_shmat)
{
	check(make_segment, swap_segment);
}

/* jemalloc puts a block at a random offset in its first page, so the buffer starts in the next. */
static void allocate(struct buffer *buffer)
{
	buffer->block = malloc(SIZE + PAGE);
	require(buffer->block);
	buffer->start = buffer->block + PAGE - (uintptr_t)buffer->block % PAGE;
}

static void free_and_allocate(struct buffer *buffer)
{
	uint8_t *before = buffer->start;

	free(buffer->block);
	malloc_trim(0);
	allocate(buffer);
	require(buffer->start == before);
}

/* test_memory.py runs this under jemalloc too. */
PROMISE(free_of_a_large_block)
{
	mallopt(M_MMAP_THRESHOLD, SIZE / 2);
	check(allocate, free_and_allocate);
}

PROMISE(free_and_trim_of_the_heap)
{
	mallopt(M_MMAP_MAX, 0);
	check(allocate, free_and_allocate);
}

/* No function of the C library is called, so no hook in it could know. */
static void unmap_by_instruction(struct buffer *buffer)
{
	long result = SYS_munmap;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(buffer->start), "S"(SIZE)
			 : "rcx", "r11", "memory");
	require_equal(result, 0);
	require_equal(syscall(SYS_mmap, buffer->start, SIZE, READ_WRITE,
			      ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L),
		      (uintptr_t)buffer->start);
}

PROMISE(raw_system_calls)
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

	require(!pthread_create(&thread, NULL, unmap_all_and_end, buffer));
	require(!pthread_join(thread, NULL));
}

PROMISE(munmap_by_another_thread)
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

PROMISE(hole_punched_by_another_process)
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

PROMISE(truncation_by_another_process)
{
	check(make_shared, truncate_in_a_child);
}

/* Only a sender pins for reading. It has never written to these pages, which others share. */
static void check_first_write(struct route route, uint8_t *source)
{
	uint8_t *target = pages_private(SIZE);

	carry(route, pages_private(SIZE), target, SIZE);
	carry_until_cached(route, source, target, SIZE);
	require(!mprotect(source, SIZE, READ_WRITE));
	pattern_fill(source, SIZE, 1);
	carry_checked(route, source, target, SIZE);
}

PROMISE(copy_on_write)
{
	struct route route = route_open();

	check_first_write(route, pages_map(NULL, SIZE, PROT_READ, ANONYMOUS, -1));
	check_first_write(route,
			  pages_map(NULL, SIZE, PROT_READ, MAP_PRIVATE, pages_file(SIZE, 0)));
}

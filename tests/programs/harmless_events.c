// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The kernel tells the driver of these as it does of an unmapping, but the pages stay. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/harness/carry.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"

#define ROUNDS 2 /* the second finds whatever the first left in the cache */
#define TURNS (2 * ROUNDS)
#define SIZE (TURNS * HUGE_PAGE)
/* With the buffers, more than the control group that test_memory.py provides may hold. */
#define BALLAST (24 * MIB)

/* Happens to both buffers. turn counts from zero. */
typedef void event(uint8_t *buffers[2], unsigned int turn);

static void check_round(struct route route, uint8_t *buffers[2], event *happen, unsigned int round)
{
	struct carriage carriage = CARRIAGE(route, buffers[0], buffers[1], SIZE);

	pattern_fill(buffers[0], SIZE, round);
	buffers[1][0] = ~buffers[0][0];

	/* The receiver holds the sender's key, and has yet to use it. */
	carriage_send(&carriage);
	settle(route.sender, route.receiver);
	happen(buffers, 2 * round);

	/* The NIC has begun to move the bytes. */
	carriage_receive(&carriage);
	while (!carriage.receive.done && buffers[1][0] != buffers[0][0])
		progress();
	happen(buffers, 2 * round + 1);

	carriage_finish(&carriage);
	pattern_require(buffers[1], SIZE, round);
}

/* The counter of /proc/vmstat shows that the event has happened. */
static void check(uint8_t *(*make)(size_t size), event *happen, const char *counter)
{
	struct route route = route_open();
	uint64_t before = vmstat(counter);
	uint8_t *buffers[] = { make(SIZE), make(SIZE) };

	for (unsigned int round = 0; round < ROUNDS; round++)
		check_round(route, buffers, happen, round);
	if (vmstat(counter) == before)
		fail("%s has not moved, so nothing was tested", counter);
}

static uint8_t *make_shared(size_t size)
{
	return pages_map(NULL, size, READ_WRITE, MAP_SHARED | MAP_POPULATE, pages_file(size, 0));
}

static uint8_t *make_small(size_t size)
{
	uint8_t *start = pages_aligned(size);

	require(!madvise(start, size, MADV_NOHUGEPAGE));
	return memset(start, 0, size);
}

static void fork_a_child(uint8_t *buffers[2], unsigned int turn)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	reap(child);
}

/* The child cannot share a pinned huge page, so fork() splits it and copies the parts. */
PROMISE(fork_of_pinned_pages)
{
	check(pages_transparent, fork_a_child, "thp_split_pmd");
}

static void protect_and_restore(uint8_t *start, size_t size)
{
	require(!mprotect(start, size, PROT_NONE));
	require(!mprotect(start, size, READ_WRITE));
}

static void protect_all(uint8_t *buffers[2], unsigned int turn)
{
	for (size_t i = 0; i < 2; i++)
		protect_and_restore(buffers[i], SIZE);
}

/* No counter shows mprotect(), but its success does. */
PROMISE(mprotect_and_back)
{
	check(make_small, protect_all, "nr_foll_pin_acquired");
}

static void split_one(uint8_t *buffers[2], unsigned int turn)
{
	uint64_t before = vmstat("thp_split_pmd");

	for (size_t i = 0; i < 2; i++)
		protect_and_restore(buffers[i] + turn * HUGE_PAGE + PAGE, PAGE);
	require(vmstat("thp_split_pmd") >= before + 2);
}

PROMISE(huge_page_split)
{
	check(pages_transparent, split_one, "thp_split_pmd");
}

/* The kernel collapses the target before it is pinned, and gives up on pages that are. */
static void collapse(uint8_t *buffers[2], unsigned int turn)
{
	for (size_t i = 0; i < 2; i++) {
		int err;

		require(!madvise(buffers[i], SIZE, MADV_HUGEPAGE));
		err = pages_collapse(buffers[i], SIZE);
		require(!err || err == EAGAIN);
	}
}

PROMISE(huge_page_collapse)
{
	check(make_small, collapse, "thp_collapse_alloc");
}

static void compact(uint8_t *buffers[2], unsigned int turn)
{
	int file = open("/proc/sys/vm/compact_memory", O_WRONLY | O_CLOEXEC);

	require_equal(write(file, "1", 1), 1);
	close(file);
}

/* Shared pages, since those are unmapped before the kernel finds that it cannot move them. */
PROMISE(compaction)
{
	check(make_shared, compact, "compact_isolated");
}

static void page_out(uint8_t *buffers[2], unsigned int turn)
{
	for (size_t i = 0; i < 2; i++)
		require(!madvise(buffers[i], SIZE, MADV_PAGEOUT));
}

PROMISE(paging_out)
{
	check(make_shared, page_out, "pswpout");
}

static void fill_memory(uint8_t *buffers[2], unsigned int turn)
{
	uint8_t *ballast = pages_private(BALLAST);

	memset(ballast, 1, BALLAST);
	require(!munmap(ballast, BALLAST));
}

PROMISE(memory_pressure)
{
	check(make_small, fill_memory, "pgsteal_anon");
}

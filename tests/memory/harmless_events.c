// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Events that call the driver's MMU notifier, as munmap() does, but leave the pinned pages in
 * place. They must neither revoke an MR nor corrupt a transfer in progress.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/region.h"

#define ROUNDS 2 /* the second uses the MRs that the first left in the cache */
#define EVENTS (2 * ROUNDS)
#define SIZE (EVENTS * HUGE_PAGE)
/* Together with the buffers, this exceeds the memory limit of test_memory.py's cgroup. */
#define BALLAST (24 * MIB)

/* Causes the event on both buffers. index counts the calls, from zero. */
typedef void event_fn(uint8_t *buffers[2], unsigned int index);

static void check_round(struct route route, uint8_t *buffers[2], event_fn *cause_event,
			unsigned int round)
{
	struct xfer xfer = XFER(route, buffers[0], buffers[1], SIZE);

	pattern_fill(buffers[0], SIZE, round);
	buffers[1][0] = ~buffers[0][0];

	/* First event: the receiver has the RTS with the sender's key, but has not yet read. */
	xfer_send(&xfer);
	flush_messages(route.sender, route.receiver);
	cause_event(buffers, 2 * round);

	/* Second event: the RDMA read is in progress. */
	xfer_receive(&xfer);
	while (!xfer.receive.done && buffers[1][0] != buffers[0][0])
		progress();
	cause_event(buffers, 2 * round + 1);

	xfer_wait(&xfer);
	pattern_require(buffers[1], SIZE, round);
}

/* Writes to every page of the MR, which would fail if any event had revoked one. */
static void check_registered(struct route route, uint8_t *buffers[2], struct fid_mr *mr)
{
	struct op write = { 0 };

	pattern_fill(buffers[1], SIZE, ROUNDS);
	post(fi_write(route.receiver->ep, buffers[1], SIZE, NULL,
		      address_of(route.receiver, &route.sender->name), (uintptr_t)buffers[0],
		      fi_mr_key(mr), &write));
	ASSERT_OK(-op_wait(&write));
	pattern_require(buffers[0], SIZE, ROUNDS);
}

/* The named counter in /proc/vmstat must advance, to prove that the event happened. */
static void check(uint8_t *(*make)(size_t size), event_fn *cause_event, const char *counter)
{
	struct route route = { rma_endpoint_open(), rma_endpoint_open() };
	uint64_t before = vmstat(counter);
	uint8_t *buffers[] = { make(SIZE), make(SIZE) };
	struct fid_mr *mr;

	ASSERT_OK(fi_mr_reg(route.sender->domain, buffers[0], SIZE, REMOTE_ACCESS, 0, 0, 0, &mr,
			    NULL));
	for (unsigned int round = 0; round < ROUNDS; round++)
		check_round(route, buffers, cause_event, round);
	check_registered(route, buffers, mr);
	ASSERT_OK(fi_close(&mr->fid));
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

	ASSERT(!madvise(start, size, MADV_NOHUGEPAGE));
	return memset(start, 0, size);
}

static void fork_a_child(uint8_t *buffers[2], unsigned int index)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	reap(child);
}

/* The child cannot share a pinned huge page, so fork() splits it and copies the parts. */
TEST(fork_of_pinned_pages)
{
	check(pages_transparent, fork_a_child, "thp_split_pmd");
}

static void protect_and_restore(uint8_t *start, size_t size)
{
	ASSERT(!mprotect(start, size, PROT_NONE));
	ASSERT(!mprotect(start, size, READ_WRITE));
}

static void protect_all(uint8_t *buffers[2], unsigned int index)
{
	for (size_t i = 0; i < 2; i++)
		protect_and_restore(buffers[i], SIZE);
}

/*
 * No counter shows mprotect(), whose success is proof enough, so this names one that always moves.
 */
TEST(mprotect_and_back)
{
	check(make_small, protect_all, "nr_foll_pin_acquired");
}

static void split_one(uint8_t *buffers[2], unsigned int index)
{
	uint64_t before = vmstat("thp_split_pmd");

	for (size_t i = 0; i < 2; i++)
		protect_and_restore(buffers[i] + index * HUGE_PAGE + PAGE, PAGE);
	ASSERT(vmstat("thp_split_pmd") >= before + 2);
}

TEST(huge_page_split)
{
	check(pages_transparent, split_one, "thp_split_pmd");
}

/* The kernel collapses the target before it is pinned, and gives EAGAIN for pinned pages. */
static void collapse(uint8_t *buffers[2], unsigned int index)
{
	for (size_t i = 0; i < 2; i++) {
		int err;

		ASSERT(!madvise(buffers[i], SIZE, MADV_HUGEPAGE));
		err = pages_collapse(buffers[i], SIZE);
		ASSERT(!err || err == EAGAIN);
	}
}

TEST(huge_page_collapse)
{
	check(make_small, collapse, "thp_collapse_alloc");
}

static void compact(uint8_t *buffers[2], unsigned int index)
{
	int file = open("/proc/sys/vm/compact_memory", O_WRONLY | O_CLOEXEC);

	ASSERT_EQUAL(write(file, "1", 1), 1);
	close(file);
}

/* This uses shared pages, which the kernel unmaps before it finds that it cannot migrate them. */
TEST(compaction)
{
	check(make_shared, compact, "compact_isolated");
}

static void page_out(uint8_t *buffers[2], unsigned int index)
{
	for (size_t i = 0; i < 2; i++)
		ASSERT(!madvise(buffers[i], SIZE, MADV_PAGEOUT));
}

TEST(paging_out)
{
	check(make_shared, page_out, "pswpout");
}

static void fill_memory(uint8_t *buffers[2], unsigned int index)
{
	uint8_t *ballast = pages_private(BALLAST);

	memset(ballast, 1, BALLAST);
	ASSERT(!munmap(ballast, BALLAST));
}

TEST(memory_pressure)
{
	check(make_small, fill_memory, "pgsteal_anon");
}

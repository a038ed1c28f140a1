// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Any readable memory can be sent, and any writable memory can be received into. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"

#define SIZE (2 * MIB)
#define ODD_OFFSET 1237

/* If it cannot be pinned, the largest needs more than one batch of DATA packets. */
static const size_t sizes[] = { SMALL, MEDIUM, SIZE - ODD_OFFSET };

static void check_sending(struct route route, const uint8_t *source)
{
	uint8_t *target = pages_private(SIZE);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		xfer_checked(route, source + ODD_OFFSET, target, sizes[i]);
}

static void check_receiving(struct route route, uint8_t *target)
{
	uint8_t *source = pages_private(SIZE);

	pattern_fill(target, ODD_OFFSET, 0);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pattern_fill(source, sizes[i], i + 1);
		xfer_checked(route, source, target + ODD_OFFSET, sizes[i]);
	}
	pattern_require(target, ODD_OFFSET, 0);
}

static void check_both(uint8_t *buffer)
{
	struct route route = route_open();

	check_receiving(route, buffer);
	check_sending(route, buffer);
}

TEST(constants)
{
	static const uint8_t table[SIZE] = { [ODD_OFFSET] = 1, [PAGE] = 2, [2 * PAGE] = 3 };

	check_sending(route_open(), table);
}

TEST(stack)
{
	uint8_t buffer[SIZE];

	check_both(buffer);
}

/*
 * The file is in the current directory, whose file system does writeback and so may refuse
 * long-term pins.
 */
static int open_file(int flags)
{
	uint8_t *bytes = pages_private(SIZE);
	int file = open("mapped", O_WRONLY | O_CREAT | O_EXCL, 0600);

	pattern_fill(bytes, SIZE, 9);
	ASSERT_EQUAL(write(file, bytes, SIZE), SIZE);
	ASSERT(!close(file));
	return open("mapped", flags);
}

TEST(read_only_file_mappings)
{
	struct route route = route_open();
	int file = open_file(O_RDONLY);

	check_sending(route, pages_map(NULL, SIZE, PROT_READ, MAP_PRIVATE, file));
	check_sending(route, pages_map(NULL, SIZE, PROT_READ, MAP_SHARED, file));
}

TEST(shared_file_mapping_whose_file_gets_the_bytes)
{
	int file = open_file(O_RDWR);
	uint8_t *mapped = pages_map(NULL, SIZE, READ_WRITE, MAP_SHARED, file);
	uint8_t *stored = pages_private(SIZE);

	check_both(mapped);
	ASSERT(!msync(mapped, SIZE, MS_SYNC));
	ASSERT_EQUAL(read(file, stored, SIZE), SIZE);
	ASSERT(!memcmp(stored, mapped, SIZE));
}

TEST(odd_offsets_across_two_mappings)
{
	uint8_t *buffer = pages_private(SIZE);

	/* The first mapping is one page long, so even the medium message spans both. */
	pages_map(buffer + PAGE, SIZE - PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED,
		  pages_file(SIZE, 0));
	check_both(buffer);
}

/* One endpoint has both roles, so the receive finds the send's read-only MR in the cache. */
TEST(range_made_writable_after_it_was_sent)
{
	struct endpoint *self = endpoint_open();
	struct route route = { self, self };
	uint8_t *buffer = pages_map(NULL, SIZE, PROT_READ, MAP_PRIVATE, open_file(O_RDONLY));

	check_sending(route, buffer);
	ASSERT(!mprotect(buffer, SIZE, READ_WRITE));
	check_receiving(route, buffer);
	check_sending(route, buffer);
}

TEST(transparent_huge_pages)
{
	check_both(pages_transparent(2 * HUGE_PAGE) + HUGE_PAGE / 2);
}

TEST(hugetlb_pages)
{
	check_both(pages_map(NULL, 2 * HUGE_PAGE, READ_WRITE, ANONYMOUS | MAP_HUGETLB, -1) +
		   HUGE_PAGE / 2);
}

TEST(secret_memory_that_cannot_be_pinned)
{
	int file = syscall(SYS_memfd_secret, 0);

	ASSERT(file >= 0);
	ASSERT(!ftruncate(file, SIZE));
	check_both(pages_map(NULL, SIZE, READ_WRITE, MAP_SHARED, file));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A rendezvous message whose send or receive buffer is invalid must fail, at both ends. The
 * messages before and after it must still arrive.
 */
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"

#define SIZE (2 * MIB)

enum role {
	SENDER,
	RECEIVER
};

struct buffer {
	uint8_t *start;
	int file;
};

static void check_failure(struct route route, enum role role, uint8_t *bad)
{
	uint8_t *good = pages_private(SIZE);
	struct xfer xfer = role == SENDER ? XFER(route, bad, good, SIZE) :
					    XFER(route, good, bad, SIZE);
	struct message before = { .size = LARGE, .seed = 1 }, after = { .size = LARGE, .seed = 2 };
	struct op *sent_before = post_send(route.sender, &route.receiver->name, before);
	struct op *sent_after;

	xfer_send(&xfer);
	sent_after = post_send(route.sender, &route.receiver->name, after);
	xfer_receive(&xfer);
	ASSERT_EQUAL(op_wait(role == SENDER ? &xfer.send : &xfer.receive), FI_EFAULT);
	ASSERT_EQUAL(op_wait(role == SENDER ? &xfer.receive : &xfer.send), FI_ECONNABORTED);

	expect_message(post_receive(route.receiver, just(before)), before);
	expect_message(post_receive(route.receiver, just(after)), after);
	expect_sent(sent_before);
	expect_sent(sent_after);
}

/* If cached is set, the buffer is in the MR cache when it becomes invalid. */
static void check_role(struct route route, enum role role, bool cached,
		       void (*invalidate)(struct buffer *buffer))
{
	struct buffer buffer = { .file = pages_file(SIZE, 0) };
	uint8_t *other = pages_private(SIZE);

	buffer.start = pages_map(NULL, SIZE, READ_WRITE, MAP_SHARED, buffer.file);
	if (cached && role == SENDER)
		xfer_run(route, buffer.start, other, SIZE);
	else if (cached)
		xfer_run(route, other, buffer.start, SIZE);
	invalidate(&buffer);
	check_failure(route, role, buffer.start);
}

static void check(void (*invalidate)(struct buffer *buffer))
{
	struct route route = route_open();

	for (int cached = 0; cached < 2; cached++) {
		check_role(route, SENDER, cached, invalidate);
		check_role(route, RECEIVER, cached, invalidate);
	}
}

/* Maps PROT_NONE pages, since another mmap() would soon fill a hole left by munmap(). */
static void make_inaccessible(uint8_t *start, size_t size)
{
	pages_map(start, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1);
}

static void remove_all_pages(struct buffer *buffer)
{
	make_inaccessible(buffer->start, SIZE);
}

TEST(buffer_that_is_gone)
{
	check(remove_all_pages);
}

static void remove_a_late_page(struct buffer *buffer)
{
	make_inaccessible(buffer->start + SIZE - 2 * PAGE, PAGE);
}

TEST(buffer_with_one_page_gone)
{
	check(remove_a_late_page);
}

static void truncate_file(struct buffer *buffer)
{
	ASSERT(!ftruncate(buffer->file, SIZE / 2));
}

TEST(buffer_beyond_the_end_of_its_file)
{
	check(truncate_file);
}

TEST(shared_anonymous_buffer_that_mremap_has_grown_beyond_its_memory)
{
	uint8_t *half = pages_map(NULL, SIZE / 2, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
	uint8_t *grown = mremap(half, SIZE / 2, SIZE, MREMAP_MAYMOVE);
	struct route route = route_open();

	ASSERT(grown != MAP_FAILED);
	check_failure(route, SENDER, grown);
	check_failure(route, RECEIVER, grown);
}

TEST(address_that_was_never_mapped)
{
	struct route route = route_open();
	uint8_t *low = (uint8_t *)PAGE;

	check_failure(route, SENDER, low);
	check_failure(route, RECEIVER, low);
}

/* The send leaves the buffer in the MR cache, but without write access. */
TEST(read_only_target)
{
	struct endpoint *self = endpoint_open();
	struct route route = { self, self };
	uint8_t *buffer = pages_map(NULL, SIZE, PROT_READ, ANONYMOUS, -1);

	xfer_checked(route, buffer, pages_private(SIZE), SIZE);
	check_failure(route, RECEIVER, buffer);
}

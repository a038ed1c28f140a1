// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A large message with a bad buffer fails, and those before and after it arrive. */
#include <unistd.h>

#include "tests/programs/harness/carry.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"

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
	struct carriage carriage = role == SENDER ? CARRIAGE(route, bad, good, SIZE) :
						    CARRIAGE(route, good, bad, SIZE);
	struct message before = { .size = LARGE, .seed = 1 }, after = { .size = LARGE, .seed = 2 };
	struct op *sent_before = post_send(route.sender, &route.receiver->name, before);
	struct op *sent_after;

	carriage_send(&carriage);
	sent_after = post_send(route.sender, &route.receiver->name, after);
	carriage_receive(&carriage);
	require_equal(op_wait(role == SENDER ? &carriage.send : &carriage.receive), FI_EFAULT);
	require_equal(op_wait(role == SENDER ? &carriage.receive : &carriage.send),
		      FI_ECONNABORTED);

	expect_message(post_receive(route.receiver, just(before)), before);
	expect_message(post_receive(route.receiver, just(after)), after);
	expect_sent(sent_before);
	expect_sent(sent_after);
}

static void check_role(struct route route, enum role role, bool cached,
		       void (*spoil)(struct buffer *buffer))
{
	struct buffer buffer = { .file = pages_file(SIZE, 0) };
	uint8_t *other = pages_private(SIZE);

	buffer.start = pages_map(NULL, SIZE, READ_WRITE, MAP_SHARED, buffer.file);
	if (cached && role == SENDER)
		carry(route, buffer.start, other, SIZE);
	else if (cached)
		carry(route, other, buffer.start, SIZE);
	spoil(&buffer);
	check_failure(route, role, buffer.start);
}

static void check(void (*spoil)(struct buffer *buffer))
{
	struct route route = route_open();

	for (int cached = 0; cached < 2; cached++) {
		check_role(route, SENDER, cached, spoil);
		check_role(route, RECEIVER, cached, spoil);
	}
}

/* A bare hole would soon be filled by somebody's mmap(). */
static void take_away(uint8_t *start, size_t size)
{
	pages_map(start, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1);
}

static void take_all(struct buffer *buffer)
{
	take_away(buffer->start, SIZE);
}

PROMISE(buffer_that_is_gone)
{
	check(take_all);
}

static void take_a_late_page(struct buffer *buffer)
{
	take_away(buffer->start + SIZE - 2 * PAGE, PAGE);
}

PROMISE(buffer_with_one_page_gone)
{
	check(take_a_late_page);
}

static void truncate_file(struct buffer *buffer)
{
	require(!ftruncate(buffer->file, SIZE / 2));
}

PROMISE(buffer_beyond_the_end_of_its_file)
{
	check(truncate_file);
}

PROMISE(address_that_was_never_mapped)
{
	struct route route = route_open();
	uint8_t *low = (uint8_t *)PAGE;

	check_failure(route, SENDER, low);
	check_failure(route, RECEIVER, low);
}

/* Having been sent from, it is in the cache, but not for writing. */
PROMISE(read_only_target)
{
	struct endpoint *self = endpoint_open();
	struct route route = { self, self };
	uint8_t *buffer = pages_map(NULL, SIZE, PROT_READ, ANONYMOUS, -1);

	carry_checked(route, buffer, pages_private(SIZE), SIZE);
	check_failure(route, RECEIVER, buffer);
}

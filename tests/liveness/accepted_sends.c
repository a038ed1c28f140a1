// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An inject that the provider has accepted must arrive, whatever its sender does next. In these
 * cases the sender, usually rank 1, injects more messages than it has credit for, and then stops
 * calling libfabric, closes its endpoint or exits.
 */
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/timeout.h"

#define COUNT 4000
#define SIZE 64

static void inject_all(struct endpoint *self, const struct name *to)
{
	for (uint64_t i = 0; i < COUNT; i++) {
		uint8_t bytes[SIZE];

		pattern_fill(bytes, sizeof(bytes), i);
		post(fi_tinject(self->ep, bytes, sizeof(bytes), address_of(self, to), i));
	}
}

static void receive_all(struct endpoint *self)
{
	for (uint64_t i = 0; i < COUNT; i++)
		expect_message(post_receive(self, WANTED(.size = SIZE, .ignore = ANY_TAG)),
			       MESSAGE(.size = SIZE, .seed = i, .tag = i));
}

TEST(injects_arrive_while_the_sender_waits_outside_libfabric)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);

	if (my_rank() == 0) {
		await(1, "injected");
		receive_all(self);
		announce("received");
		return;
	}
	inject_all(self, &peer);
	self->polling = POLL_NEVER;
	announce("injected");
	await(0, "received");
}

/* The receiver makes progress, but posts no receive until the sender's process has ended. */
static void outlive_the_sender(bool closes)
{
	struct endpoint *self;
	struct name peer;
	pid_t child;

	if (my_rank() == 0) {
		self = endpoint_open();
		swap_names(self);
		await(1, "gone");
		receive_all(self);
		return;
	}
	child = fork();
	ASSERT(child >= 0);
	if (child) {
		reap(child);
		announce("gone");
		return;
	}
	self = endpoint_open();
	peer = swap_names(self);
	inject_all(self, &peer);
	if (!closes)
		exit(0);
	endpoint_close(self);
	_exit(0);
}

TEST(injects_outlive_a_sender_that_closes)
{
	outlive_the_sender(true);
}

TEST(injects_outlive_a_sender_that_exits_with_its_endpoint_open)
{
	outlive_the_sender(false);
}

TEST(close_waits_for_a_receiver_that_is_later_than_the_timeout)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);

	if (my_rank() == 1) {
		inject_all(self, &peer);
		meet("injected");
		await(0, "away");
		endpoint_close(self);
		return;
	}
	meet("injected");
	announce("away");
	usleep(peer_timeout() * 3 / 2 / USEC);
	receive_all(self);
}

TEST(ranks_with_injects_queued_for_each_other_both_close)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);

	inject_all(self, &peer);
	meet("injected");
	endpoint_close(self);
}

/*
 * fi_close() waits for the injects, so it must also progress the receiver, which has no thread of
 * its own here.
 */
TEST(closing_serves_a_receiver_on_the_same_thread)
{
	struct endpoint *sender = endpoint_open(), *receiver = endpoint_open();

	inject_all(sender, &receiver->name);
	endpoint_close(sender);
	receive_all(receiver);
}

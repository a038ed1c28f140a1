// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Test cases that close an endpoint, or exit, at the earliest moment that libfabric allows. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"

#define HUGE (16 * MIB)
#define PREFIX_SIZE 64

static bool has_started_to_arrive(const uint8_t *bytes, uint64_t seed)
{
	uint8_t prefix[PREFIX_SIZE];

	pattern_fill(prefix, sizeof(prefix), seed);
	return !memcmp(bytes, prefix, sizeof(prefix));
}

static void close_ep_only(struct endpoint *endpoint)
{
	ASSERT_OK(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
}

/* Closes an endpoint in the middle of a receive, a read and an incoming write. */
TEST(buffers_are_untouched_once_closing_returns)
{
	struct endpoint *self = rma_endpoint_open(), *peer = rma_endpoint_open();
	struct region ours = region_open(self, HUGE, REMOTE_ACCESS);
	struct region theirs = region_open(peer, HUGE, REMOTE_ACCESS);
	struct op *unmatched_receive = post_receive(self, WANTED(.size = MEDIUM, .tag = 1));
	struct op *receive = post_receive(self, WANTED(.size = HUGE));
	struct op *unmatched_send = post_send(self, &peer->name, MESSAGE(.size = LARGE));
	struct op *send, *write, *late_write, *read;

	pattern_fill(theirs.bytes, HUGE, 1);
	send = post_send(peer, &self->name, MESSAGE(.size = HUGE, .seed = 2));
	write = post_write(peer, ours.target, HUGE, 3);
	read = post_read(self, theirs.target, HUGE);
	while (!has_started_to_arrive(read->buffer, 1) ||
	       !has_started_to_arrive(receive->buffer, 2) || !has_started_to_arrive(ours.bytes, 3))
		progress();

	close_ep_only(self);
	memset(read->buffer, 0, HUGE);
	memset(receive->buffer, 0, HUGE);
	memset(ours.bytes, 0, HUGE);
	memset(unmatched_send->buffer, 0, LARGE);

	/* A fast NIC may have finished the others. The peer has not polled, so this one is sent. */
	late_write = post_write(peer, ours.target, MEDIUM, 4);
	ASSERT(op_wait(late_write));
	/* These two may succeed or fail. Once they complete, none of their packets is in flight. */
	op_wait(send);
	op_wait(write);
	ASSERT(op_wait(post_receive(peer, WANTED(.size = LARGE))));
	ASSERT(op_wait(post_send(peer, &self->name, MESSAGE(.size = MEDIUM, .tag = 1))));
	assert_zeroes(read->buffer, HUGE);
	assert_zeroes(receive->buffer, HUGE);
	assert_zeroes(ours.bytes, HUGE);
	ASSERT(!unmatched_receive->done && !unmatched_send->done);
	op_release(unmatched_receive, 0);
	region_close(&ours);
	region_close(&theirs);
}

/* What a sender does between posting its message and exiting. */
enum ending {
	CLOSES,
	JUST_EXITS,
	WAITS_FOR_INJECT_COMPLETE,
	INJECTS,
	ENDINGS
};

#define SENDERS (3 * ENDINGS)

static struct message last_message(int sender)
{
	/* The last size takes so many packets that a lossy network drops some. */
	static const size_t sizes[] = { SMALL, 60000, 6 * LARGE };

	return MESSAGE(.size = sender % ENDINGS == INJECTS ? SMALL : sizes[sender / ENDINGS],
		       .seed = sender, .tag = sender);
}

static _Noreturn void send_and_end(const struct name *to, int sender)
{
	const struct message message = last_message(sender);
	enum ending ending = sender % ENDINGS;
	struct endpoint *self = endpoint_open();
	struct op *op = op_new(self, message.size);
	const struct fi_msg_tagged msg = {
		.msg_iov = &(struct iovec){ op->buffer, op->size },
		.iov_count = 1,
		.addr = address_of(self, to),
		.tag = message.tag,
		.context = op,
	};

	pattern_fill(op->buffer, op->size, message.seed);
	if (ending == INJECTS) {
		post(fi_tinject(self->ep, op->buffer, op->size, msg.addr, msg.tag));
	} else {
		post(fi_tsendmsg(self->ep, &msg,
				 FI_COMPLETION |
					 (ending == WAITS_FOR_INJECT_COMPLETE ? FI_INJECT_COMPLETE :
										0)));
		expect_sent(op);
	}
	if (ending != JUST_EXITS)
		endpoint_close(self);
	_exit(0);
}

/*
 * Rank 1 forks a sender for each size and ending. Rank 0 receives the large messages, which need
 * their senders, at once, and the others only after every sender has exited.
 */
TEST(sender_that_ends_at_once_still_delivers)
{
	struct op *receives[SENDERS] = { 0 };
	pid_t children[SENDERS];
	struct endpoint *self;
	struct name to;

	if (my_rank() == 1) {
		look_up(0, "name", &to, sizeof(to));
		for (int i = 0; i < SENDERS; i++) {
			children[i] = fork();
			if (!children[i])
				send_and_end(&to, i);
		}
		for (int i = 0; i < SENDERS; i++)
			reap(children[i]);
		announce("gone");
		return;
	}
	self = endpoint_open();
	publish("name", &self->name, sizeof(self->name));
	for (int i = 0; i < SENDERS; i++) {
		if (last_message(i).size >= LARGE)
			receives[i] = post_receive(self, just(last_message(i)));
	}
	await(1, "gone");
	for (int i = 0; i < SENDERS; i++)
		expect_message(receives[i] ?: post_receive(self, just(last_message(i))),
			       last_message(i));
}

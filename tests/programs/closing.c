// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Endpoints that close, and processes that end, as early as they may. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"

#define HUGE (16 * MIB)
#define HEAD 64

static bool has_begun(const uint8_t *bytes, uint64_t seed)
{
	uint8_t head[HEAD];

	pattern_fill(head, sizeof(head), seed);
	return !memcmp(bytes, head, sizeof(head));
}

static void close_endpoint_alone(struct endpoint *endpoint)
{
	must(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
}

PROMISE(buffers_are_untouched_once_closing_returns)
{
	struct endpoint *self = rma_endpoint_open(), *peer = rma_endpoint_open();
	struct region ours = region_open(self, HUGE, REMOTE_ACCESS);
	struct region theirs = region_open(peer, HUGE, REMOTE_ACCESS);
	struct op *unmatched = post_receive(self, WANTED(.room = MEDIUM, .tag = 1));
	struct op *receive = post_receive(self, WANTED(.room = HUGE));
	struct op *offer = post_send(self, &peer->name, MESSAGE(.size = LARGE));
	struct op *send, *write, *read;

	pattern_fill(theirs.bytes, HUGE, 1);
	send = post_send(peer, &self->name, MESSAGE(.size = HUGE, .seed = 2));
	write = post_write(peer, ours.target, HUGE, 3);
	read = post_read(self, theirs.target, HUGE);
	while (!has_begun(read->buffer, 1) || !has_begun(receive->buffer, 2) ||
	       !has_begun(ours.bytes, 3))
		progress();

	close_endpoint_alone(self);
	memset(read->buffer, 0, HUGE);
	memset(receive->buffer, 0, HUGE);
	memset(ours.bytes, 0, HUGE);
	memset(offer->buffer, 0, LARGE);

	/* Whatever became of these two, all that was sent for them has come and gone after that. */
	op_wait(send);
	op_wait(write);
	require(op_wait(post_receive(peer, WANTED(.room = LARGE))));
	require(op_wait(post_send(peer, &self->name, MESSAGE(.size = MEDIUM, .tag = 1))));
	require_zeroes(read->buffer, HUGE);
	require_zeroes(receive->buffer, HUGE);
	require_zeroes(ours.bytes, HUGE);
	require(!unmatched->done && !offer->done);
	op_release(unmatched, 0);
	region_close(&ours);
	region_close(&theirs);
}

enum manner {
	CLOSES,
	JUST_EXITS,
	ONLY_AWAITS_THE_COPY,
	INJECTS,
	MANNERS
};

#define SENDERS (3 * MANNERS)

static struct message parting_message(int sender)
{
	/* The last is enough packets for some to be lost. */
	static const size_t sizes[] = { SMALL, 60000, 6 * LARGE };

	return MESSAGE(.size = sender % MANNERS == INJECTS ? SMALL : sizes[sender / MANNERS],
		       .seed = sender, .tag = sender);
}

static _Noreturn void send_and_end(const struct name *to, int sender)
{
	const struct message message = parting_message(sender);
	enum manner manner = sender % MANNERS;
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
	if (manner == INJECTS) {
		post(fi_tinject(self->ep, op->buffer, op->size, msg.addr, msg.tag));
	} else {
		post(fi_tsendmsg(
			self->ep, &msg,
			FI_COMPLETION | (manner == ONLY_AWAITS_THE_COPY ? FI_INJECT_COMPLETE : 0)));
		expect_sent(op);
	}
	if (manner != JUST_EXITS)
		endpoint_close(self);
	_exit(0);
}

/* Two ranks. Only the large messages are received before their senders have gone. */
PROMISE(sender_that_ends_at_once_still_delivers)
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
		if (parting_message(i).size >= LARGE)
			receives[i] = post_receive(self, just(parting_message(i)));
	}
	await(1, "gone");
	for (int i = 0; i < SENDERS; i++)
		expect_message(receives[i] ?: post_receive(self, just(parting_message(i))),
			       parting_message(i));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* More than a receiver, a queue or the credit can hold. */
#include <stdlib.h>
#include <string.h>

#include "tests/programs/harness/heap.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"

#define SENDERS 4
#define LONGEST (100 * KIB)
#define SHIFTS 251
/* Documentation/message-protocol.md: credit, and a record with malloc()'s overhead. */
#define CREDIT MIB
#define RECORD 160

enum tag {
	FLOOD,
	MIDWAY,
	END
};

/* Message n starts at n % SHIFTS. */
static uint8_t bytes[LONGEST + SHIFTS];

static size_t size_of(size_t n)
{
	return n % 2000 == 1999 ? LONGEST : n * 7 % 1500;
}

/* Gives no completion, unless it fails. */
static void send_nth(struct endpoint *sender, const struct name *to, size_t n, size_t size,
		     uint64_t data)
{
	const struct iovec piece = { bytes + n % SHIFTS, size };
	const struct fi_msg_tagged msg = {
		.msg_iov = &piece, .iov_count = 1, .addr = address_of(sender, to), .data = data
	};

	post(fi_tsendmsg(sender->ep, &msg, FI_REMOTE_CQ_DATA));
}

static void flood(struct endpoint *first, const struct name *to, size_t each)
{
	struct endpoint *senders[SENDERS] = { first };

	for (size_t i = 1; i < SENDERS; i++)
		senders[i] = endpoint_open();
	expect_message(post_receive(first, WANTED(.tag = FLOOD)), MESSAGE(.tag = FLOOD));
	for (size_t n = 0; n < each; n++) {
		for (size_t i = 0; i < SENDERS; i++) {
			send_nth(senders[i], to, n, size_of(n), n * SENDERS + i);
			if (n == each / 2)
				post_send(senders[i], to, MESSAGE(.size = SMALL, .tag = MIDWAY));
		}
	}
	for (size_t i = 0; i < SENDERS; i++)
		post_send(senders[i], to, MESSAGE(.size = SMALL, .tag = END));
	expect_message(post_receive(first, WANTED(.tag = END)), MESSAGE(.tag = END));
}

static void await_each_sender(struct endpoint *receiver, enum tag tag)
{
	struct message message = { .size = SMALL, .tag = tag };

	for (size_t i = 0; i < SENDERS; i++)
		expect_message(post_receive(receiver, just(message)), message);
}

static void drain(struct endpoint *receiver, size_t count)
{
	struct op *op = op_new(receiver, LONGEST);
	size_t next[SENDERS] = {};

	while (count--) {
		size_t n;

		op->done = false;
		post(fi_trecv(receiver->ep, op->buffer, op->size, NULL, FI_ADDR_UNSPEC, FLOOD, 0,
			      op));
		must(-op_wait(op));
		n = next[op->result.data % SENDERS]++;
		require_equal(op->result.data / SENDERS, n);
		require_equal(op->result.len, size_of(n));
		require(!memcmp(op->buffer, bytes + n % SHIFTS, size_of(n)));
	}
	expect_nothing_waiting(receiver);
}

static void flood_a_late_receiver(size_t count)
{
	struct endpoint *self = endpoint_open();
	struct name other = swap_names(self);
	size_t before = heap_in_use();

	pattern_fill(bytes, sizeof(bytes), 1);
	if (my_rank()) {
		flood(self, &other, count / SENDERS);
		return;
	}
	expect_sent(post_send(self, &other, MESSAGE(.tag = FLOOD)));
	await_each_sender(self, MIDWAY);
	await_each_sender(self, END);
	/* The last term is for the NIC's and the endpoint's state about the peers. */
	require(heap_in_use() <= before + SENDERS * CREDIT + count * RECORD + MIB);
	drain(self, count);
	expect_sent(post_send(self, &other, MESSAGE(.tag = END)));
}

PROMISE(late_receiver_gets_a_flood_in_order_within_bounded_memory)
{
	flood_a_late_receiver(16000);
}

PROMISE(late_receiver_gets_a_million_messages)
{
	flood_a_late_receiver(1000000);
}

PROMISE(message_behind_thousands_of_unmatched_large_ones_is_received)
{
	struct endpoint *self = endpoint_open();
	struct name other = swap_names(self);
	struct message awaited = { .size = LARGE, .tag = END };

	if (my_rank()) {
		for (size_t n = 0; n < 3000; n++)
			send_nth(self, &other, n, LONGEST, n);
		expect_sent(post_send(self, &other, awaited));
	} else {
		expect_message(post_receive(self, just(awaited)), awaited);
		require_equal(peek(self, WANTED(.tag = FLOOD), 0)->result.len, LONGEST);
	}
	self->polling = POLL_ONLY;
	meet("end");
}

#define RANKS 3
#define TINY_CQ 16

enum kind {
	SEND,
	WRITE,
	READ,
	KINDS
};

struct crowd {
	struct endpoint *self;
	struct region region;
	struct target targets[RANKS];
	size_t each; /* operations towards each other rank */
	size_t entries; /* that are due and have not come */
	size_t refusals;
	uint8_t *seen; /* by rank and operation: its own entry's, and then the other end's */
};

static uint8_t *mark_of(const struct crowd *crowd, size_t rank, size_t n, bool incoming)
{
	return &crowd->seen[(rank * crowd->each + n) * 2 + incoming];
}

static void read_entry(struct crowd *crowd)
{
	struct fi_cq_err_entry entry = next_entry(crowd->self->cq);
	uint8_t *mark = entry.op_context;

	must(-entry.err);
	if (entry.flags & FI_REMOTE_CQ_DATA)
		mark = mark_of(crowd, entry.data % RANKS, entry.data / RANKS, true);
	require(mark && !*mark);
	*mark = true;
	crowd->entries--;
}

static ssize_t try_operation(struct crowd *crowd, size_t rank, size_t n)
{
	const struct target *target = &crowd->targets[rank];
	fi_addr_t to = address_of(crowd->self, &target->owner);
	size_t size = n % 100 < KINDS ? LONGEST : n % 500;
	uint64_t data = n * RANKS + my_rank();
	void *context = mark_of(crowd, rank, n, false);
	struct fid_ep *ep = crowd->self->ep;

	if (n % KINDS == SEND)
		return fi_senddata(ep, bytes, size, NULL, data, to, context);
	if (n % KINDS == WRITE)
		return fi_writedata(ep, bytes, size, NULL, data, to, target->address, target->key,
				    context);
	return fi_read(ep, crowd->region.bytes, size, NULL, to, target->address, target->key,
		       context);
}

static void gather(struct crowd *crowd)
{
	endpoint_use_cq_size(TINY_CQ);
	crowd->self = rma_endpoint_open();
	crowd->self->polling = POLL_ONLY;
	crowd->region = region_open(crowd->self, LONGEST, REMOTE_ACCESS);
	crowd->each = (crowd->self->info->tx_attr->size / KINDS + 200) * KINDS;
	/* Each of its own, and the others' sends and writes. */
	crowd->entries = (RANKS - 1) * (crowd->each + 2 * crowd->each / KINDS);
	crowd->seen = calloc(RANKS * crowd->each, 2);
	require(crowd->seen);
	publish("target", &crowd->region.target, sizeof(struct target));
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "target", &crowd->targets[rank], sizeof(struct target));
}

/* No receive is posted, and the queue is not read, until a call has been refused. */
PROMISE(ranks_that_fill_their_queues_towards_each_other_finish)
{
	struct crowd crowd = {};
	struct fi_cq_tagged_entry entry;

	gather(&crowd);
	for (size_t i = 0; i < crowd.each * (RANKS - 1); i++) {
		size_t rank = (my_rank() + 1 + i % (RANKS - 1)) % RANKS;
		ssize_t result;

		for (; (result = try_operation(&crowd, rank, i / (RANKS - 1))) == -FI_EAGAIN;
		     crowd.refusals++) {
			if (fi_cq_read(crowd.self->cq, NULL, 0) != -FI_EAGAIN)
				read_entry(&crowd);
		}
		must(result);
	}
	require(crowd.refusals);
	for (size_t i = 0; i < (RANKS - 1) * crowd.each / KINDS; i++)
		must(fi_recv(crowd.self->ep, crowd.region.bytes, LONGEST, NULL, FI_ADDR_UNSPEC,
			     NULL));
	while (crowd.entries)
		read_entry(&crowd);

	publish("end", "", 1);
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "end", &(char){ 0 }, 1);
	require_equal(fi_cq_read(crowd.self->cq, &entry, 1), -FI_EAGAIN);
	region_close(&crowd.region);
	free(crowd.seen);
}

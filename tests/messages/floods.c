// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Multi-rank cases that send more than a receiver's eager credit, a send queue or a CQ can
 * hold. Nothing may be lost or reordered, memory must stay bounded, and no rank may deadlock.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/harness/heap.h"
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"

#define SENDERS 4
#define MAX_SIZE (100 * KIB)
#define SHIFTS 251
/*
 * A receiver holds at most CREDIT bytes of eager data from each sender, and a record of each
 * unexpected message, here with malloc()'s overhead. See
 * Documentation/internals/message-protocol.md.
 */
#define CREDIT MIB
#define UNEXPECTED_MSG_COST 160

enum tag {
	FLOOD,
	MIDWAY,
	END
};

/* Message n starts at offset n % SHIFTS, so that neighbouring messages differ. */
static uint8_t payload[MAX_SIZE + SHIFTS];

static size_t size_of(size_t n)
{
	return n % 2000 == 1999 ? MAX_SIZE : n * 7 % 1500;
}

/* Sends message n. The send is unsignaled, so it gives a completion only if it fails. */
static void send_nth(struct endpoint *sender, const struct name *to, size_t n, size_t size,
		     uint64_t data)
{
	const struct iovec iov = { payload + n % SHIFTS, size };
	const struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = address_of(sender, to), .data = data
	};

	post(fi_tsendmsg(sender->ep, &msg, FI_REMOTE_CQ_DATA));
}

/*
 * Rank 1: once the receiver says FLOOD, sends from SENDERS endpoints in turn. The CQ data of
 * each message identifies its sender and its number.
 */
static void flood(struct endpoint *first, const struct name *to, size_t per_sender)
{
	struct endpoint *senders[SENDERS] = { first };

	for (size_t i = 1; i < SENDERS; i++)
		senders[i] = endpoint_open();
	expect_message(post_receive(first, WANTED(.tag = FLOOD)), MESSAGE(.tag = FLOOD));
	for (size_t n = 0; n < per_sender; n++) {
		for (size_t i = 0; i < SENDERS; i++) {
			send_nth(senders[i], to, n, size_of(n), n * SENDERS + i);
			if (n == per_sender / 2)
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

/* Receives the flood, and checks each sender's order and every byte. */
static void drain(struct endpoint *receiver, size_t count)
{
	struct op *op = op_new(receiver, MAX_SIZE);
	size_t next[SENDERS] = {};

	while (count--) {
		size_t n;

		op->done = false;
		post(fi_trecv(receiver->ep, op->buffer, op->size, NULL, FI_ADDR_UNSPEC, FLOOD, 0,
			      op));
		ASSERT_OK(-op_wait(op));
		n = next[op->result.data % SENDERS]++;
		ASSERT_EQUAL(op->result.data / SENDERS, n);
		ASSERT_EQUAL(op->result.len, size_of(n));
		ASSERT(!memcmp(op->buffer, payload + n % SHIFTS, size_of(n)));
	}
	expect_nothing_waiting(receiver);
}

/* Rank 0 posts no receive for the flood until all of it has arrived as unexpected messages. */
static void flood_a_late_receiver(size_t count)
{
	struct endpoint *self = endpoint_open();
	struct name other = swap_names(self);
	size_t before = heap_in_use();

	pattern_fill(payload, sizeof(payload), 1);
	if (my_rank()) {
		flood(self, &other, count / SENDERS);
		return;
	}
	expect_sent(post_send(self, &other, MESSAGE(.tag = FLOOD)));
	await_each_sender(self, MIDWAY);
	await_each_sender(self, END);
	/* The last MiB allows for the per-peer state of the NIC and the endpoint. */
	ASSERT(heap_in_use() <= before + SENDERS * CREDIT + count * UNEXPECTED_MSG_COST + MIB);
	drain(self, count);
	expect_sent(post_send(self, &other, MESSAGE(.tag = END)));
}

TEST(late_receiver_gets_a_flood_in_order_within_bounded_memory)
{
	flood_a_late_receiver(16000);
}

TEST(late_receiver_gets_a_million_messages)
{
	flood_a_late_receiver(1000000);
}

TEST(message_behind_thousands_of_unmatched_large_ones_is_received)
{
	struct endpoint *self = endpoint_open();
	struct name other = swap_names(self);
	struct message awaited = { .size = LARGE, .tag = END };

	if (my_rank()) {
		for (size_t n = 0; n < 3000; n++)
			send_nth(self, &other, n, MAX_SIZE, n);
		expect_sent(post_send(self, &other, awaited));
	} else {
		expect_message(post_receive(self, just(awaited)), awaited);
		ASSERT_EQUAL(peek(self, WANTED(.tag = FLOOD), 0)->result.len, MAX_SIZE);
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

/* One rank's state, while every rank posts sends, writes and reads to every other. */
struct all_to_all {
	struct endpoint *self;
	struct region region;
	struct target targets[RANKS];
	size_t per_peer; /* operations towards each other rank */
	size_t entries_left; /* CQ entries that are still expected */
	size_t eagains;
	uint8_t *seen; /* for each rank and operation, flags for its local and remote entries */
};

static uint8_t *seen_flag(const struct all_to_all *state, size_t rank, size_t n, bool incoming)
{
	return &state->seen[(rank * state->per_peer + n) * 2 + incoming];
}

static void read_entry(struct all_to_all *state)
{
	struct fi_cq_err_entry entry = next_entry(state->self->cq);
	uint8_t *seen = entry.op_context;

	ASSERT_OK(-entry.err);
	if (entry.flags & FI_REMOTE_CQ_DATA)
		seen = seen_flag(state, entry.data % RANKS, entry.data / RANKS, true);
	ASSERT(seen && !*seen);
	*seen = true;
	state->entries_left--;
}

static ssize_t try_operation(struct all_to_all *state, size_t rank, size_t n)
{
	const struct target *target = &state->targets[rank];
	fi_addr_t to = address_of(state->self, &target->owner);
	size_t size = n % 100 < KINDS ? MAX_SIZE : n % 500;
	uint64_t data = n * RANKS + my_rank();
	void *context = seen_flag(state, rank, n, false);
	struct fid_ep *ep = state->self->ep;

	if (n % KINDS == SEND)
		return fi_senddata(ep, payload, size, NULL, data, to, context);
	if (n % KINDS == WRITE)
		return fi_writedata(ep, payload, size, NULL, data, to, target->address, target->key,
				    context);
	return fi_read(ep, state->region.bytes, size, NULL, to, target->address, target->key,
		       context);
}

static void set_up(struct all_to_all *state)
{
	endpoint_use_cq_size(TINY_CQ);
	state->self = rma_endpoint_open();
	state->self->polling = POLL_ONLY;
	state->region = region_open(state->self, MAX_SIZE, REMOTE_ACCESS);
	state->per_peer = (state->self->info->tx_attr->size / KINDS + 200) * KINDS;
	/* One entry for each operation of this rank, and for each incoming send and write. */
	state->entries_left = (RANKS - 1) * (state->per_peer + 2 * state->per_peer / KINDS);
	state->seen = calloc(RANKS * state->per_peer, 2);
	ASSERT(state->seen);
	publish("target", &state->region.target, sizeof(struct target));
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "target", &state->targets[rank], sizeof(struct target));
}

/*
 * A rank posts no receive until it has posted everything else, and reads its CQ only when a
 * call returns -FI_EAGAIN.
 */
TEST(ranks_that_fill_their_queues_towards_each_other_finish)
{
	struct all_to_all state = {};
	struct fi_cq_tagged_entry entry;

	set_up(&state);
	for (size_t i = 0; i < state.per_peer * (RANKS - 1); i++) {
		size_t rank = (my_rank() + 1 + i % (RANKS - 1)) % RANKS;
		ssize_t result;

		for (; (result = try_operation(&state, rank, i / (RANKS - 1))) == -FI_EAGAIN;
		     state.eagains++) {
			if (fi_cq_read(state.self->cq, NULL, 0) != -FI_EAGAIN)
				read_entry(&state);
		}
		ASSERT_OK(result);
	}
	ASSERT(state.eagains);
	for (size_t i = 0; i < (RANKS - 1) * state.per_peer / KINDS; i++)
		ASSERT_OK(fi_recv(state.self->ep, state.region.bytes, MAX_SIZE, NULL,
				  FI_ADDR_UNSPEC, NULL));
	while (state.entries_left)
		read_entry(&state);

	publish("end", "", 1);
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "end", &(char){ 0 }, 1);
	ASSERT_EQUAL(fi_cq_read(state.self->cq, &entry, 1), -FI_EAGAIN);
	region_close(&state.region);
	free(state.seen);
}

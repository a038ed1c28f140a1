// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The test kills the victim, or its node, once both it and the survivor are "ready". */
#include <rdma/fi_atomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/system.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/region.h"
#include "tests/programs/harness/timeout.h"
#include "uapi/braid_types.h"

enum {
	SURVIVOR,
	VICTIM,
	HEIR
};

/* Each has its own pair of endpoints, or the first to fail would fail the others. */
enum situation {
	UNMET,
	UNMATCHED_SEND,
	DIRECTED_RECEIVE,
	HALF_SENT,
	HALF_RECEIVED,
	HALF_ASSEMBLED,
	ONE_SIDED,
	SITUATIONS,
};

/* Messages in two pieces stop between them if either end stops polling. */
#define HALF (256 * KIB)
/* Eager ones of seven packets, and more of them than there are buffers for. */
#define EAGER_SIZE 52000
#define EAGER_COUNT 16
#define HEAD 64

static struct endpoint *own[SITUATIONS];
static struct target theirs[SITUATIONS];

static struct op *send_in_halves(enum situation situation)
{
	struct op *op = op_new(own[situation], 2 * HALF);
	const struct iovec halves[] = { { op->buffer, HALF }, { op->buffer + HALF, HALF } };

	pattern_fill(op->buffer, op->size, situation);
	post(fi_tsendv(own[situation]->ep, halves, NULL, ARRAY_SIZE(halves),
		       address_of(own[situation], &theirs[situation].owner), 0, op));
	return op;
}

static void await_bytes(const struct op *receive, size_t size, uint64_t seed)
{
	void *wanted = malloc(size);

	pattern_fill(wanted, size, seed);
	while (memcmp(receive->buffer, wanted, size) != 0)
		progress();
	free(wanted);
}

static void pair_up(void)
{
	static struct region regions[SITUATIONS];
	struct target targets[SITUATIONS];

	for (int i = 0; i < SITUATIONS; i++) {
		own[i] = endpoint_open_with(rma_hints(FI_ATOMIC));
		targets[i] = (struct target){ .owner = own[i]->name };
		if (my_rank() == VICTIM) {
			regions[i] = region_open(own[i], 2 * LARGE, REMOTE_ACCESS);
			targets[i] = regions[i].target;
			own[i]->polling = POLL_NEVER;
		}
	}
	publish("targets", targets, sizeof(targets));
	look_up(!my_rank(), "targets", theirs, sizeof(theirs));
}

static _Noreturn void await_death(void)
{
	announce("ready");
	for (;;)
		pause();
}

static void stop_half_way(void)
{
	own[HALF_SENT]->polling = POLL_AND_READ;
	while (peek(own[HALF_SENT], WANTED(), 0)->result.err)
		;
	own[HALF_SENT]->polling = POLL_NEVER;
	await_bytes(post_receive(own[HALF_SENT], WANTED(.room = 2 * HALF)), HALF, HALF_SENT);

	send_in_halves(HALF_RECEIVED);
	for (int i = 0; i < EAGER_COUNT; i++)
		post_send(own[HALF_ASSEMBLED], &theirs[HALF_ASSEMBLED].owner,
			  MESSAGE(.size = EAGER_SIZE, .seed = i));
}

/* Returns the receive that gets the beginning of its message, and no more. */
static struct op *receive_until_cut_short(void)
{
	struct op *receive;

	for (int i = 0;; i++) {
		const struct message message = { .size = EAGER_SIZE, .seed = i };

		receive = post_receive(own[HALF_ASSEMBLED], just(message));
		await_bytes(receive, HEAD, message.seed);
		/* The victim may use half of its 128 buffers. */
		if ((i + 1) * 7 > 64)
			return receive;
		expect_message(receive, message);
	}
}

static struct op *post_increment(struct endpoint *self, struct target target)
{
	static const uint64_t one = 1;
	struct op *op = op_new(self, sizeof(one));

	post(fi_fetch_atomic(self->ep, &one, 1, NULL, op->buffer, NULL,
			     address_of(self, &target.owner), target.address, target.key, FI_UINT64,
			     FI_SUM, op));
	return op;
}

/* Keeps RMA going, and a bystander busy, until the victim dies. Returns when it was last alive. */
static uint64_t work_until_death(struct endpoint *bystander)
{
	struct endpoint *self = own[ONE_SIDED];
	struct target counter = theirs[ONE_SIDED], bytes = target_at(counter, sizeof(uint64_t));
	uint64_t alive_at;

	expect_written(post_write(self, bytes, LARGE, ONE_SIDED));
	for (uint64_t round = 0;; round++) {
		struct op *ops[] = { post_write(self, bytes, LARGE, ONE_SIDED),
				     post_read(self, bytes, LARGE), post_increment(self, counter) };
		bool bystander_moved = false;
		int failure = 0;

		alive_at = braid_now();
		if (!round)
			announce("ready");
		for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
			for (; !ops[i]->done; require_prompt(alive_at)) {
				bool overdue = braid_now() > alive_at + peer_timeout() / 4;

				transfer(self, bystander, MESSAGE(.size = MEDIUM, .seed = round));
				bystander_moved |= overdue && !ops[i]->done;
			}
			if (ops[i]->result.err)
				failure = expect_lost(ops[i], &counter.owner, alive_at);
			else if (!failure)
				alive_at = braid_now();
		}
		if (failure) {
			/* A NIC that outlives the victim says so at once, and nothing stalls. */
			require(bystander_moved || failure == FI_ECONNRESET);
			return alive_at;
		}
		expect_written(ops[0]);
		expect_read(ops[1], ONE_SIDED);
		require_equal(*(uint64_t *)ops[2]->buffer, round);
	}
}

static void make_first_contact(void)
{
	struct endpoint *self = own[UNMET];
	const struct target *target = &theirs[UNMET];
	uint64_t began = braid_now();
	struct op *ops[] = {
		post_send(self, &target->owner, MESSAGE(.size = SMALL)),
		post_send(self, &target->owner, MESSAGE(.size = LARGE)),
		post_write(self, *target, LARGE, 0),
		post_read(self, *target, LARGE),
		post_increment(self, *target),
	};

	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		expect_lost(ops[i], &target->owner, began);
}

static void survive(void)
{
	struct endpoint *bystander = endpoint_open();
	struct op *waiting[SITUATIONS], *from_anybody;
	uint64_t alive_at;

	waiting[UNMATCHED_SEND] = send_in_halves(UNMATCHED_SEND);
	waiting[DIRECTED_RECEIVE] = post_receive(own[DIRECTED_RECEIVE],
						 WANTED(.from = &theirs[DIRECTED_RECEIVE].owner));
	from_anybody = post_receive(own[DIRECTED_RECEIVE], WANTED(.room = SMALL));
	waiting[HALF_SENT] = send_in_halves(HALF_SENT);
	waiting[HALF_RECEIVED] = post_receive(own[HALF_RECEIVED], WANTED(.room = 2 * HALF));
	await_bytes(waiting[HALF_RECEIVED], HALF, HALF_RECEIVED);
	waiting[HALF_ASSEMBLED] = receive_until_cut_short();
	await(VICTIM, "ready");
	for (int i = UNMATCHED_SEND; i < ONE_SIDED; i++)
		require(!waiting[i]->done);

	alive_at = work_until_death(bystander);
	for (int i = UNMATCHED_SEND; i < ONE_SIDED; i++)
		expect_lost(waiting[i], &theirs[i].owner, alive_at);
	make_first_contact();

	expect_sent(post_send(bystander, &own[DIRECTED_RECEIVE]->name, MESSAGE(.size = SMALL)));
	expect_message(from_anybody, MESSAGE(.size = SMALL));
	for (int i = 0; i < SITUATIONS; i++)
		transfer(own[i], bystander, MESSAGE(.size = LARGE, .seed = i));
}

PROMISE(all_that_waits_for_a_dead_peer_fails_in_time)
{
	pair_up();
	if (my_rank() == SURVIVOR) {
		survive();
		return;
	}
	stop_half_way();
	await_death();
}

static void address_both_lives(struct endpoint *self)
{
	struct target former, present;
	struct op *send, *write;

	look_up(VICTIM, "target", &former, sizeof(former));
	expect_written(post_write(self, former, LARGE, 1));
	announce("ready");
	await(DIRECTOR, "dead");
	send = post_send(self, &former.owner, MESSAGE(.size = SMALL));
	write = post_write(self, former, LARGE, 2);
	announce("posted");

	look_up(HEIR, "target", &present, sizeof(present));
	require(!memcmp(&former.owner, &present.owner, offsetof(struct braid_address, qp)));
	expect_sent(post_send(self, &present.owner, MESSAGE(.size = LARGE, .seed = 3)));
	require_equal(op_wait(send), FI_ECONNRESET);
	require_equal(op_wait(write), FI_ECONNRESET);

	former.owner = present.owner;
	require_equal(op_wait(post_write(self, former, SMALL, 4)), FI_EACCES);
	announce("done");
}

/* The heir starts at the victim's IP address and port, once the survivor has "posted". */
PROMISE(restarted_peer_is_reached_and_gets_nothing_of_its_former_life)
{
	struct endpoint *self = rma_endpoint_open();
	struct region region;

	if (my_rank() == SURVIVOR) {
		address_both_lives(self);
		return;
	}
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	if (my_rank() == VICTIM)
		await_death();
	expect_message(post_receive(self, WANTED(.room = LARGE)),
		       MESSAGE(.size = LARGE, .seed = 3));
	await(SURVIVOR, "done");
	expect_nothing_waiting(self);
	require_zeroes(region.bytes, region.size);
	region_close(&region);
}

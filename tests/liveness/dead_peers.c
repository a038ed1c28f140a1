// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases in which a peer dies. test_outages.py kills the victim's process, or its whole node,
 * once both the victim and the survivor have announced "ready".
 */
#include <rdma/fi_atomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/message.h"
#include "tests/harness/pattern.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"
#include "tests/harness/timeout.h"
#include "uapi/braid_types.h"

/* The ranks. The successor is the victim's next incarnation. */
enum {
	SURVIVOR,
	VICTIM,
	SUCCESSOR
};

/*
 * The state of the survivor's operation when the victim dies. Each scenario has its own pair of
 * endpoints, since otherwise the first failure would fail all the other operations.
 */
enum scenario {
	NEVER_CONTACTED,
	UNMATCHED_SEND,
	DIRECTED_RECEIVE,
	HALF_SENT,
	HALF_RECEIVED,
	HALF_REASSEMBLED,
	ONE_SIDED,
	SCENARIOS,
};

/* A rendezvous message with two iovs stalls between them if either end stops polling. */
#define HALF (256 * KIB)
/* Eager messages of seven packets each. Together they need more buffers than the victim may use. */
#define EAGER_SIZE 52000
#define EAGER_COUNT 16
#define PREFIX_SIZE 64

static struct endpoint *endpoints[SCENARIOS];
static struct target peers[SCENARIOS];

static struct op *send_in_halves(enum scenario scenario)
{
	struct op *op = op_new(endpoints[scenario], 2 * HALF);
	const struct iovec halves[] = { { op->buffer, HALF }, { op->buffer + HALF, HALF } };

	pattern_fill(op->buffer, op->size, scenario);
	post(fi_tsendv(endpoints[scenario]->ep, halves, NULL, ARRAY_SIZE(halves),
		       address_of(endpoints[scenario], &peers[scenario].owner), 0, op));
	return op;
}

static void await_bytes(const struct op *receive, size_t size, uint64_t seed)
{
	void *expected = malloc(size);

	pattern_fill(expected, size, seed);
	while (memcmp(receive->buffer, expected, size) != 0)
		progress();
	free(expected);
}

static void set_up(void)
{
	static struct region regions[SCENARIOS];
	struct target targets[SCENARIOS];

	for (int i = 0; i < SCENARIOS; i++) {
		endpoints[i] = endpoint_open_with(rma_hints(FI_ATOMIC));
		targets[i] = (struct target){ .owner = endpoints[i]->name };
		if (my_rank() == VICTIM) {
			regions[i] = region_open(endpoints[i], 2 * LARGE, REMOTE_ACCESS);
			targets[i] = regions[i].target;
			endpoints[i]->polling = POLL_NEVER;
		}
	}
	publish("targets", targets, sizeof(targets));
	look_up(!my_rank(), "targets", peers, sizeof(peers));
}

static _Noreturn void wait_to_be_killed(void)
{
	announce("ready");
	for (;;)
		pause();
}

/* The victim leaves one transfer half done for each of the HALF_ scenarios. */
static void stall_transfers(void)
{
	endpoints[HALF_SENT]->polling = POLL_AND_READ;
	while (peek(endpoints[HALF_SENT], WANTED(), 0)->result.err)
		;
	endpoints[HALF_SENT]->polling = POLL_NEVER;
	await_bytes(post_receive(endpoints[HALF_SENT], WANTED(.size = 2 * HALF)), HALF, HALF_SENT);

	send_in_halves(HALF_RECEIVED);
	for (int i = 0; i < EAGER_COUNT; i++)
		post_send(endpoints[HALF_REASSEMBLED], &peers[HALF_REASSEMBLED].owner,
			  MESSAGE(.size = EAGER_SIZE, .seed = i));
}

/* Receives eager messages, and returns the receive whose message arrives only in part. */
static struct op *receive_until_incomplete(void)
{
	struct op *receive;

	for (int i = 0;; i++) {
		const struct message message = { .size = EAGER_SIZE, .seed = i };

		receive = post_receive(endpoints[HALF_REASSEMBLED], just(message));
		await_bytes(receive, PREFIX_SIZE, message.seed);
		/* The victim may use only 64 of its 128 send buffers for one peer. */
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

/*
 * Keeps RMA and atomics going to the victim until they fail. Meanwhile, messages to a bystander
 * must keep flowing. Returns the last time at which the victim was known to be alive.
 */
static uint64_t work_until_death(struct endpoint *bystander)
{
	struct endpoint *self = endpoints[ONE_SIDED];
	struct target counter = peers[ONE_SIDED], bytes = target_at(counter, sizeof(uint64_t));
	uint64_t alive_at;

	expect_written(post_write(self, bytes, LARGE, ONE_SIDED));
	for (uint64_t round = 0;; round++) {
		struct op *ops[] = { post_write(self, bytes, LARGE, ONE_SIDED),
				     post_read(self, bytes, LARGE), post_increment(self, counter) };
		bool bystander_progressed = false;
		int failure = 0;

		alive_at = braid_now();
		if (!round)
			announce("ready");
		for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
			for (; !ops[i]->done; assert_within_timeout(alive_at)) {
				bool stalled = braid_now() > alive_at + peer_timeout() / 4;

				transfer(self, bystander, MESSAGE(.size = MEDIUM, .seed = round));
				bystander_progressed |= stalled && !ops[i]->done;
			}
			if (ops[i]->result.err)
				failure = expect_lost(ops[i], &counter.owner, alive_at);
			else if (!failure)
				alive_at = braid_now();
		}
		if (failure) {
			/* If the victim's NIC survives, it reports the death before any stall. */
			ASSERT(bystander_progressed || failure == FI_ECONNRESET);
			return alive_at;
		}
		expect_written(ops[0]);
		expect_read(ops[1], ONE_SIDED);
		ASSERT_EQUAL(*(uint64_t *)ops[2]->buffer, round);
	}
}

/* Operations must also fail in time if the victim died before it was ever contacted. */
static void make_first_contact(void)
{
	struct endpoint *self = endpoints[NEVER_CONTACTED];
	const struct target *target = &peers[NEVER_CONTACTED];
	uint64_t start = braid_now();
	struct op *ops[] = {
		post_send(self, &target->owner, MESSAGE(.size = SMALL)),
		post_send(self, &target->owner, MESSAGE(.size = LARGE)),
		post_write(self, *target, LARGE, 0),
		post_read(self, *target, LARGE),
		post_increment(self, *target),
	};

	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		expect_lost(ops[i], &target->owner, start);
}

static void survive(void)
{
	struct endpoint *bystander = endpoint_open();
	struct op *waiting[SCENARIOS], *wildcard_receive;
	uint64_t alive_at;

	waiting[UNMATCHED_SEND] = send_in_halves(UNMATCHED_SEND);
	waiting[DIRECTED_RECEIVE] = post_receive(endpoints[DIRECTED_RECEIVE],
						 WANTED(.from = &peers[DIRECTED_RECEIVE].owner));
	wildcard_receive = post_receive(endpoints[DIRECTED_RECEIVE], WANTED(.size = SMALL));
	waiting[HALF_SENT] = send_in_halves(HALF_SENT);
	waiting[HALF_RECEIVED] = post_receive(endpoints[HALF_RECEIVED], WANTED(.size = 2 * HALF));
	await_bytes(waiting[HALF_RECEIVED], HALF, HALF_RECEIVED);
	waiting[HALF_REASSEMBLED] = receive_until_incomplete();
	await(VICTIM, "ready");
	for (int i = UNMATCHED_SEND; i < ONE_SIDED; i++) {
		ASSERT(!waiting[i]->done);
		/* An error can name the process only of a peer that is in the AV. */
		address_of(endpoints[i], &peers[i].owner);
	}

	alive_at = work_until_death(bystander);
	for (int i = UNMATCHED_SEND; i < ONE_SIDED; i++)
		expect_lost(waiting[i], &peers[i].owner, alive_at);
	make_first_contact();

	expect_sent(
		post_send(bystander, &endpoints[DIRECTED_RECEIVE]->name, MESSAGE(.size = SMALL)));
	expect_message(wildcard_receive, MESSAGE(.size = SMALL));
	for (int i = 0; i < SCENARIOS; i++)
		transfer(endpoints[i], bystander, MESSAGE(.size = LARGE, .seed = i));
}

TEST(all_that_waits_for_a_dead_peer_fails_in_time)
{
	set_up();
	if (my_rank() == SURVIVOR) {
		survive();
		return;
	}
	stall_transfers();
	wait_to_be_killed();
}

static void address_both_incarnations(struct endpoint *self)
{
	struct target old, new;
	struct op *send, *write;

	look_up(VICTIM, "target", &old, sizeof(old));
	expect_written(post_write(self, old, LARGE, 1));
	announce("ready");
	await(DRIVER_RANK, "dead");
	send = post_send(self, &old.owner, MESSAGE(.size = SMALL));
	write = post_write(self, old, LARGE, 2);
	announce("posted");

	look_up(SUCCESSOR, "target", &new, sizeof(new));
	ASSERT(!memcmp(&old.owner, &new.owner, offsetof(struct braid_address, qp)));
	expect_sent(post_send(self, &new.owner, MESSAGE(.size = LARGE, .seed = 3)));
	ASSERT_EQUAL(op_wait(send), FI_ECONNRESET);
	ASSERT_EQUAL(op_wait(write), FI_ECONNRESET);

	old.owner = new.owner;
	ASSERT_EQUAL(op_wait(post_write(self, old, SMALL, 4)), FI_EACCES);
	announce("done");
}

/*
 * Once the survivor has "posted" operations to the dead victim, the test starts the successor at
 * the same IP address and port. Neither those operations nor the victim's MR key may reach it.
 */
TEST(restarted_peer_is_reached_and_gets_no_stale_traffic)
{
	struct endpoint *self = rma_endpoint_open();
	struct region region;

	if (my_rank() == SURVIVOR) {
		address_both_incarnations(self);
		return;
	}
	region = region_open(self, LARGE, REMOTE_ACCESS);
	publish("target", &region.target, sizeof(region.target));
	if (my_rank() == VICTIM)
		wait_to_be_killed();
	expect_message(post_receive(self, WANTED(.size = LARGE)),
		       MESSAGE(.size = LARGE, .seed = 3));
	await(SURVIVOR, "done");
	expect_nothing_waiting(self);
	assert_zeroes(region.bytes, region.size);
	region_close(&region);
}

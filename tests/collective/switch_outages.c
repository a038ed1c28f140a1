// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Three ranks run allreduces through switches, while test_switch_outages.py pauses, stops or kills
 * a rank or a switch.
 */
#include <stdio.h>
#include <unistd.h>

#include "tests/harness/oob.h"
#include "tests/harness/group.h"

#define RANKS 3
#define RENDEZVOUS_COUNT 50000
/* Longer than IDLE_TIME in collective/member.c, so that the next call is tentative. */
#define IDLE_MICROSECONDS 20000

static struct member member;
static struct fid_mc *mc;
static uint32_t round_number;

static void join_all(void)
{
	struct name names[RANKS];

	member = member_open();
	publish("name", &member.endpoint->name, sizeof(names[0]));
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "name", &names[rank], sizeof(names[0]));
	mc = member_join(&member, names, RANKS);
	ASSERT_OK(-member_wait_join(&member));
}

static void leave(void)
{
	ASSERT_OK(fi_close(&mc->fid));
	member_close(&member);
}

/*
 * The last word is this rank's vote to stop. The other words differ in every round, and the sum is
 * in place, so a call that ran twice gives a wrong result.
 */
static struct op *post_sum(uint32_t count, bool vote)
{
	struct op *op = op_new(member.endpoint, (count + 1) * sizeof(uint32_t));
	uint32_t *words = (uint32_t *)op->buffer;

	for (uint32_t i = 0; i < count; i++)
		words[i] = (my_rank() + 1) * (round_number + i);
	words[count] = vote;
	post(fi_allreduce(member.endpoint->ep, words, count + 1, NULL, words, NULL, fi_mc_addr(mc),
			  FI_UINT32, FI_SUM, FI_COMPLETION, op));
	return op;
}

/* Checks that each word is factor times rank 0's operand. Returns the number of votes. */
static uint32_t check(struct op *op, uint32_t factor)
{
	const uint32_t *words = (uint32_t *)op->buffer;
	uint32_t count = op->size / sizeof(uint32_t) - 1, votes = words[count];

	for (uint32_t i = 0; i < count; i++)
		ASSERT_EQUAL(words[i], factor * (round_number + i));
	op_release(op, op->size);
	return votes;
}

/* Runs one rendezvous and one eager sum. Returns whether any rank has voted to stop. */
static bool sum_round(bool vote)
{
	struct op *ops[] = { post_sum(RENDEZVOUS_COUNT, vote), post_sum(4, vote) };
	uint32_t votes = 0;

	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		if (op_wait(ops[i]))
			fail("%s", ops[i]->why);
		votes += check(ops[i], RANKS * (RANKS + 1) / 2);
	}
	round_number++;
	return votes;
}

/* Makes no libfabric call until the Python test announces the event. */
static void compute_until(const char *event)
{
	do
		usleep(IDLE_MICROSECONDS);
	while (!is_published(DRIVER_RANK, event));
}

TEST(busy_job_continues)
{
	join_all();
	sum_round(false);
	announce("ready");
	while (!sum_round(is_published(DRIVER_RANK, "resume")))
		;
	sum_round(false);
	leave();
}

TEST(idle_job_continues)
{
	join_all();
	sum_round(false);
	announce("ready");
	compute_until("resume");
	sum_round(false);
	sum_round(false);
	leave();
}

TEST(job_ends_with_no_further_call)
{
	join_all();
	sum_round(false);
	announce("ready");
	compute_until("resume");
	leave();
}

/* Rank 0 computes, and the others wait for it in a collective. */
TEST(waiting_job_continues)
{
	join_all();
	sum_round(false);
	announce("ready");
	if (!my_rank())
		compute_until("resume");
	sum_round(false);
	leave();
}

/* Rank 0 never calls, so the others' call can only fail. */
TEST(waiting_job_fails)
{
	struct op *op;

	join_all();
	sum_round(false);
	op = my_rank() ? post_sum(4, false) : NULL;
	announce("ready");
	if (!op)
		compute_until("never");
	else if (op_wait(op))
		puts(op->why);
	leave();
}

/*
 * Rank 0 calls while the switch is down, and stops polling once it has its errors. Its endpoint
 * stays open while the other ranks call. Every call must fail with its buffer unchanged.
 */
TEST(call_has_no_effect_anywhere)
{
	struct op *op;

	join_all();
	sum_round(false);
	announce("ready");
	compute_until(my_rank() ? "resume" : "down");
	for (int i = 0; i < 2; i++) {
		op = post_sum(RENDEZVOUS_COUNT, false);
		ASSERT_EQUAL(op_wait(op), FI_EHOSTUNREACH);
		check(op, my_rank() + 1);
	}
	puts(op->why);
	announce("failed");
	if (!my_rank())
		compute_until("end");
	leave();
}

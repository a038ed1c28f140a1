// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases in which rank 1, or both ranks, get SIGSTOP for STOP_SECONDS. A directed receive and
 * an unmatched send stay outstanding throughout. Afterwards everything must complete with exact
 * data.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/region.h"

/* Forks a child that stops this process at an arbitrary point, and later continues it. */
static pid_t start_stopper(void)
{
	unsigned int seconds = strtoul(getenv("STOP_SECONDS") ?: "0", NULL, 10);
	pid_t parent = getpid(), child = fork();

	ASSERT(seconds && child >= 0);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	kill(parent, SIGSTOP);
	sleep(seconds);
	kill(parent, SIGCONT);
	announce("resumed");
	_exit(0);
}

static void run_round(struct endpoint *self, struct target peer, uint64_t round)
{
	const struct message message = { .size = round % 2 ? LARGE : MEDIUM, .seed = round };
	struct op *receive = post_receive(self, WANTED(.size = message.size, .from = &peer.owner));
	struct op *send = post_send(self, &peer.owner, message);

	expect_written(post_write(self, peer, LARGE, round));
	expect_read(post_read(self, peer, LARGE), round);
	expect_message(receive, message);
	expect_sent(send);
}

/* Rank 0 decides when to end, so that both make the same number of rounds. */
static bool should_continue(struct endpoint *self, const struct name *peer, bool both)
{
	struct message decision = { .tag = 1 };
	struct op *receive;

	if (my_rank() == 0) {
		decision.data = is_published(1, "resumed") && (!both || is_published(0, "resumed"));
		expect_sent(post_send(self, peer, decision));
		return !decision.data;
	}
	receive = post_receive(self, WANTED(.tag = 1, .from = peer));
	ASSERT_OK(-op_wait(receive));
	return !receive->result.data;
}

/* A busy rank 0 has transfers in flight during the stop. An idle one only polls. */
static void survive_a_stop(bool both, bool busy)
{
	const struct message outstanding = { .size = LARGE, .tag = 2, .seed = 7 };
	struct endpoint *self = rma_endpoint_open();
	struct region region = region_open(self, LARGE, REMOTE_ACCESS);
	struct op *receive = NULL, *send = NULL;
	uint64_t round = 0;
	struct target peer;
	pid_t child;

	publish("target", &region.target, sizeof(region.target));
	look_up(!my_rank(), "target", &peer, sizeof(peer));
	run_round(self, peer, round++);
	if (my_rank() == 0) {
		receive = post_receive(self, WANTED(.size = LARGE, .tag = 2, .from = &peer.owner));
		send = post_send(self, &peer.owner, outstanding);
	}
	meet("ready");

	child = both || my_rank() == 1 ? start_stopper() : 0;
	if (!busy)
		await(1, "resumed");
	do
		run_round(self, peer, round++);
	while (should_continue(self, &peer.owner, both));
	ASSERT(!child || waitpid(child, NULL, 0) == child);

	expect_message(receive ?: post_receive(self, just(outstanding)), outstanding);
	expect_sent(send ?: post_send(self, &peer.owner, outstanding));
	meet("done");
	region_close(&region);
}

TEST(one_busy_rank)
{
	survive_a_stop(false, true);
}

TEST(one_idle_rank)
{
	survive_a_stop(false, false);
}

TEST(whole_busy_job)
{
	survive_a_stop(true, true);
}

TEST(whole_idle_job)
{
	survive_a_stop(true, false);
}

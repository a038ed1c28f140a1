// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Two ranks: rank 1 goes away, and rank 0 must find out rather than hang. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/ranks.h"

static const struct message greeting = { .size = SMALL };

static void send_until_gone(void)
{
	struct endpoint *sender = endpoint_open(), *bystander = endpoint_open();
	struct name peer = swap_names(sender);
	struct op *eager, *rendezvous;

	expect_sent(post_send(sender, &peer, greeting));
	meet("greeted");
	meet("gone");
	eager = post_send(sender, &peer, MESSAGE(.size = MEDIUM));
	rendezvous = post_send(sender, &peer, MESSAGE(.size = LARGE));
	transfer(sender, bystander, MESSAGE(.size = LARGE));
	require(op_wait(eager) && (eager->result.flags & FI_SEND));
	require(op_wait(rendezvous) && (rendezvous->result.flags & FI_SEND));
	transfer(sender, bystander, MESSAGE(.size = LARGE));
}

static struct endpoint *be_greeted(void)
{
	struct endpoint *receiver = endpoint_open();

	swap_names(receiver);
	expect_message(post_receive(receiver, just(greeting)), greeting);
	meet("greeted");
	return receiver;
}

PROMISE(send_to_a_closed_endpoint_fails_and_harms_no_other)
{
	if (my_rank() == 0) {
		send_until_gone();
		return;
	}
	endpoint_close(be_greeted());
	meet("gone");
}

PROMISE(send_to_a_killed_process_fails_and_harms_no_other)
{
	pid_t victim;
	int status;

	if (my_rank() == 0) {
		send_until_gone();
		return;
	}
	victim = fork();
	require(victim >= 0);
	if (!victim) {
		be_greeted();
		raise(SIGKILL);
	}
	require_equal(waitpid(victim, &status, 0), victim);
	require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	meet("gone");
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Rank 1 closes its endpoint or is killed. Rank 0's later sends to it must fail rather than hang,
 * and must not disturb messages to a third endpoint.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"

static const struct message greeting = { .size = SMALL };

static void send_after_peer_is_gone(void)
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
	/* In shared memory, a send is complete once it is in the ring, until the death is noticed. */
	ASSERT((op_wait(eager) || !getenv("FI_BRAID_SHM")) && (eager->result.flags & FI_SEND));
	ASSERT(op_wait(rendezvous) && (rendezvous->result.flags & FI_SEND));
	ASSERT(op_wait(post_send(sender, &peer, MESSAGE(.size = MEDIUM))));
	transfer(sender, bystander, MESSAGE(.size = LARGE));
}

static struct endpoint *receive_greeting(void)
{
	struct endpoint *receiver = endpoint_open();

	swap_names(receiver);
	expect_message(post_receive(receiver, just(greeting)), greeting);
	meet("greeted");
	return receiver;
}

TEST(send_to_a_closed_endpoint_fails_and_harms_no_other)
{
	if (my_rank() == 0) {
		send_after_peer_is_gone();
		return;
	}
	endpoint_close(receive_greeting());
	meet("gone");
}

TEST(send_to_a_killed_process_fails_and_harms_no_other)
{
	pid_t victim;
	int status;

	if (my_rank() == 0) {
		send_after_peer_is_gone();
		return;
	}
	victim = fork();
	ASSERT(victim >= 0);
	if (!victim) {
		receive_greeting();
		raise(SIGKILL);
	}
	ASSERT_EQUAL(waitpid(victim, &status, 0), victim);
	ASSERT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	meet("gone");
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A directed receive stays posted if its peer ends normally, and fails if the peer is killed. Rank
 * 0 posts the receive. Rank 1 forks the peer, and announces when that process is "gone".
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/system.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/oob.h"
#include "tests/harness/timeout.h"
#include "uapi/braid_types.h"

/* A peer's death must be detected within this time. */
#define DETECTION_TIME (2 * SEC)

enum ending {
	CLOSES,
	EXITS,
	IS_KILLED
};

static void progress_for(uint64_t time)
{
	for (uint64_t until = braid_now() + time; braid_now() < until; usleep(1000))
		progress();
}

/* Rank 1's side. The peer never reads its CQ, so it learns of rank 0 only as it ends. */
static void run_peer(enum ending ending)
{
	struct endpoint *self;
	pid_t child = fork();
	int status;

	ASSERT(child >= 0);
	if (child) {
		ASSERT_EQUAL(waitpid(child, &status, 0), child);
		ASSERT(ending == IS_KILLED ? WTERMSIG(status) == SIGKILL : !status);
		announce("gone");
		return;
	}
	self = endpoint_open();
	self->polling = POLL_NEVER;
	swap_names(self);
	await(0, "posted");
	if (ending == IS_KILLED)
		raise(SIGKILL);
	if (ending == CLOSES)
		endpoint_close(self);
	exit(0);
}

/*
 * Forks a child that stops this process, announces "posted", and continues it after "gone". A peer
 * that encrypts waits for this process, so the pause then only outlasts a plaintext peer's wait.
 */
static void stop_until_peer_is_gone(const struct name *peer)
{
	pid_t parent = getpid(), child = fork();

	ASSERT(child >= 0);
	if (child) {
		reap(child);
		return;
	}
	endpoint_forget_all();
	kill(parent, SIGSTOP);
	announce("posted");
	if (((const uint8_t *)peer)[offsetof(struct braid_address, features)] &
	    BRAID_ADDRESS_ENCRYPTED)
		sleep(7);
	else
		await(1, "gone");
	kill(parent, SIGCONT);
	_exit(0);
}

static struct op *post_and_wait_for_peer_to_end(struct endpoint *self, const struct name *peer,
						bool stops)
{
	struct op *receive = post_receive(self, WANTED(.size = SMALL, .from = peer));

	expect_sent(post_send(self, peer, MESSAGE(.size = SMALL)));
	if (stops)
		stop_until_peer_is_gone(peer);
	else
		announce("posted");
	await(1, "gone");
	return receive;
}

static void expect_receives_stay_posted(bool stops)
{
	struct endpoint *self = endpoint_open();
	struct name peer = swap_names(self);
	struct op *receives[2] = { post_and_wait_for_peer_to_end(self, &peer, stops) };
	struct op *send = post_send(self, &peer, MESSAGE(.size = LARGE));

	ASSERT_EQUAL(op_wait(send), FI_ECONNRESET);
	ASSERT(strstr(send->why, "has closed"));
	post(fi_tinject(self->ep, "", 1, address_of(self, &peer), 0));
	receives[1] = post_receive(self, WANTED(.size = SMALL, .from = &peer));
	progress_for(DETECTION_TIME);
	for (size_t i = 0; i < ARRAY_SIZE(receives); i++) {
		ASSERT(!receives[i]->done);
		ASSERT_OK(fi_cancel(&self->ep->fid, receives[i]));
		expect_error(receives[i], FI_ECANCELED);
	}
}

TEST(receive_stays_posted_after_its_peer_closes)
{
	if (my_rank() == 0)
		expect_receives_stay_posted(false);
	else
		run_peer(CLOSES);
}

TEST(receive_stays_posted_after_its_peer_closes_while_this_process_is_stopped)
{
	if (my_rank() == 0)
		expect_receives_stay_posted(true);
	else
		run_peer(CLOSES);
}

TEST(receive_stays_posted_after_its_peer_exits_with_its_endpoint_open)
{
	if (my_rank() == 0)
		expect_receives_stay_posted(false);
	else
		run_peer(EXITS);
}

TEST(receive_fails_soon_after_its_peer_is_killed)
{
	struct endpoint *self;
	struct op *receive;
	struct name peer;
	uint64_t since;

	if (my_rank() == 1) {
		run_peer(IS_KILLED);
		return;
	}
	self = endpoint_open();
	peer = swap_names(self);
	receive = post_and_wait_for_peer_to_end(self, &peer, false);
	since = braid_now();
	for (; !receive->done; progress())
		ASSERT(braid_now() < since + DETECTION_TIME);
	ASSERT_EQUAL(expect_lost(receive, &peer, since), FI_ECONNRESET);
}

/* More messages than the peer has receive buffers for. The peer never reposts a buffer. */
#define FLOOD 300

TEST(receive_fails_soon_after_a_peer_that_has_no_buffer_left_is_killed)
{
	struct endpoint *self, *flooder;
	struct op *receive, *sends[FLOOD];
	struct name peer;

	if (my_rank() == 1) {
		run_peer(IS_KILLED);
		return;
	}
	self = endpoint_open();
	flooder = endpoint_open();
	peer = swap_names(self);
	for (int i = 0; i < FLOOD; i++)
		sends[i] = post_send(flooder, &peer, MESSAGE(.size = SMALL));
	progress_for(DETECTION_TIME);
	receive = post_receive(self, WANTED(.size = SMALL, .from = &peer));
	/* The receive must stay posted for as long as the peer lives. */
	progress_for(DETECTION_TIME);
	ASSERT(!receive->done && !sends[FLOOD - 1]->done);
	announce("posted");
	await(1, "gone");
	ASSERT_EQUAL(expect_lost(receive, &peer, braid_now()), FI_ECONNRESET);
	for (int i = 0; i < FLOOD; i++)
		op_wait(sends[i]);
}

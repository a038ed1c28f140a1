// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fork() must not disturb a parent's messages in flight, whatever the child then does. */
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/xfer.h"
#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"

#define CHILD_SEED 0xc41d
#define CHILD_TAG 1
#define HAS_NO_DEVICE_OPEN "! ls -l /proc/self/fd/ | grep -q uverbs"

static struct route route;
static struct xfer transfers[2];
static uint64_t round_number;

/* Each neighbor shares a page with a pinned buffer, and must not be corrupted by the fork. */
static struct {
	uint64_t neighbor;
	uint8_t source[LARGE], target[LARGE];
} memory[ARRAY_SIZE(transfers)];

static void start_round(void)
{
	round_number++;
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++) {
		transfers[i] = XFER(route, memory[i].source, memory[i].target, i ? LARGE : MEDIUM);
		memory[i].neighbor = round_number;
		pattern_fill(memory[i].source, transfers[i].size, round_number);
		xfer_receive(&transfers[i]);
		xfer_send(&transfers[i]);
	}
	progress();
}

static void finish_round(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++) {
		xfer_wait(&transfers[i]);
		pattern_require(memory[i].target, transfers[i].size, round_number);
		ASSERT_EQUAL(memory[i].neighbor, round_number);
	}
}

static void run_round(void)
{
	start_round();
	finish_round();
}

/* The first round leaves the buffers in the MR cache. */
static void set_up(void)
{
	route = route_open();
	run_round();
}

static void ignore_all(void)
{
}

static void close_all(void)
{
	endpoint_close_all();
}

static bool is_error(ssize_t result)
{
	return result < 0 && result != -FI_EAGAIN;
}

/* The child has its own copies of the completions that were queued already at the fork. */
static void assert_no_new_completion(const struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[ARRAY_SIZE(transfers)];

	fi_cq_read(endpoint->cq, entries, ARRAY_SIZE(entries));
	ASSERT(fi_cq_read(endpoint->cq, entries, 1) < 0);
}

/* Every call must fail, or it would corrupt a message of the parent's or steal a completion. */
static void use_all(void)
{
	struct xfer *large = &transfers[1];
	fi_addr_t to = address_of(route.sender, &route.receiver->name);

	ASSERT(is_error(fi_tsend(route.sender->ep, memory[1].source, LARGE, NULL, to,
				 (uintptr_t)large, &large->send)));
	ASSERT(is_error(fi_tinject(route.sender->ep, "child", 5, to, (uintptr_t)large)));
	ASSERT(is_error(fi_trecv(route.receiver->ep, memory[1].target, LARGE, NULL, FI_ADDR_UNSPEC,
				 0, ANY_TAG, &large->receive)));
	assert_no_new_completion(route.sender);
	assert_no_new_completion(route.receiver);
	endpoint_close_all();
}

/* These addresses are in the parent's MR cache, but the pages are now the child's own. */
static void open_own_endpoints(void)
{
	endpoint_forget_all();
	pattern_fill(memory[1].source, LARGE, CHILD_SEED);
	xfer_checked(route_open(), memory[1].source, memory[1].target, LARGE);
	endpoint_close_all();
}

static void execute(void)
{
	execl("/bin/sh", "sh", "-c", HAS_NO_DEVICE_OPEN, NULL);
	fail("cannot run the shell");
}

/* The child overwrites the buffers, calls action(), and runs the libraries' exit handlers. */
static pid_t start_child(void (*action)(void))
{
	pid_t child = fork();

	ASSERT(child >= 0);
	if (child)
		return child;
	memset(memory, 0xee, sizeof(memory));
	action();
	exit(0);
}

static bool is_running(pid_t child)
{
	siginfo_t info = { 0 };

	ASSERT(!waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT));
	return !info.si_pid;
}

static void run_until_child_exits(pid_t child)
{
	finish_round();
	while (is_running(child))
		run_round();
	reap(child);
	run_round();
}

static void check(void (*action)(void))
{
	set_up();
	start_round();
	run_until_child_exits(start_child(action));
}

TEST(child_may_ignore_what_it_inherits)
{
	check(ignore_all);
}

TEST(child_may_close_what_it_inherits)
{
	check(close_all);
}

TEST(child_is_refused_the_use_of_what_it_inherits)
{
	check(use_all);
}

TEST(child_may_exec_and_keeps_no_device_open)
{
	check(execute);
}

static void send_to_parent(void)
{
	struct name parent = route.receiver->name;

	endpoint_close_all();
	open_own_endpoints();
	expect_sent(post_send(endpoint_open(), &parent,
			      MESSAGE(.size = LARGE, .seed = CHILD_SEED, .tag = CHILD_TAG)));
	endpoint_close_all();
}

TEST(child_may_open_its_own_and_reach_its_parent)
{
	struct message message = { .size = LARGE, .seed = CHILD_SEED, .tag = CHILD_TAG };
	struct op *receive;

	set_up();
	receive = post_receive(route.receiver, just(message));
	start_round();
	run_until_child_exits(start_child(send_to_parent));
	expect_message(receive, message);
}

TEST(child_sees_pinned_memory_as_it_was_at_the_fork)
{
	int parent_has_moved_on[2];
	pid_t child;
	char token;

	set_up();
	ASSERT(!pipe(parent_has_moved_on));
	child = fork();
	if (!child) {
		ASSERT_EQUAL(read(parent_has_moved_on[0], &token, 1), 1);
		pattern_require(memory[1].source, LARGE, round_number);
		pattern_require(memory[1].target, LARGE, round_number);
		ASSERT_EQUAL(memory[1].neighbor, round_number);
		_exit(0);
	}
	run_round();
	ASSERT_EQUAL(write(parent_has_moved_on[1], "", 1), 1);
	reap(child);
}

TEST(system_popen_and_posix_spawn_harm_nothing)
{
	char *argv[] = { "true", NULL };
	pid_t child;
	FILE *output;

	set_up();
	start_round();
	ASSERT_EQUAL(system(HAS_NO_DEVICE_OPEN), 0);
	finish_round();

	start_round();
	output = popen("echo y", "r");
	ASSERT(output);
	finish_round();
	ASSERT_EQUAL(fgetc(output), 'y');
	ASSERT_EQUAL(pclose(output), 0);

	start_round();
	ASSERT(!posix_spawnp(&child, argv[0], NULL, NULL, argv, environ));
	run_until_child_exits(child);
}

static atomic_bool started, stopping;

static void *run_rounds(void *unused)
{
	for (; !stopping; started = true)
		run_round();
	return NULL;
}

/* The other thread is often inside the provider, holding its locks, at the moment of the fork. */
TEST(threaded_parent_may_fork_every_kind_of_child)
{
	void (*const actions[])(void) = { ignore_all, close_all, use_all, open_own_endpoints,
					  execute };
	pthread_t thread;

	set_up();
	ASSERT(!pthread_create(&thread, NULL, run_rounds, NULL));
	/* A new thread takes locks in ASan's allocator, which a child would inherit locked. */
	while (!started)
		sched_yield();
	for (size_t n = 0; n < 2 * ARRAY_SIZE(actions); n++)
		reap(start_child(actions[n % ARRAY_SIZE(actions)]));
	stopping = true;
	ASSERT(!pthread_join(thread, NULL));
	run_round();
}

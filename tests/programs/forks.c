// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Children come and go while their parent has messages on the way. */
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/harness/carry.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"

#define CHILDS_SEED 0xc41d
#define CHILDS_TAG 1
#define HAS_NO_DEVICE_OPEN "! ls -l /proc/self/fd/ | grep -q uverbs"

static struct route route;
static struct carriage carriages[2];
static uint64_t round_number;

/* The neighbours share pages with the buffers. */
static struct {
	uint64_t neighbour;
	uint8_t source[LARGE], target[LARGE];
} memory[ARRAY_SIZE(carriages)];

static void start_round(void)
{
	round_number++;
	for (size_t i = 0; i < ARRAY_SIZE(carriages); i++) {
		carriages[i] = CARRIAGE(route, memory[i].source, memory[i].target,
					i ? LARGE : MEDIUM);
		memory[i].neighbour = round_number;
		pattern_fill(memory[i].source, carriages[i].size, round_number);
		carriage_receive(&carriages[i]);
		carriage_send(&carriages[i]);
	}
	progress();
}

static void finish_round(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(carriages); i++) {
		carriage_finish(&carriages[i]);
		pattern_require(memory[i].target, carriages[i].size, round_number);
		require_equal(memory[i].neighbour, round_number);
	}
}

static void run_round(void)
{
	start_round();
	finish_round();
}

static struct endpoint *open_thread_safe(void)
{
	struct fi_info *hints = open_mpi_hints();

	hints->domain_attr->threading = FI_THREAD_SAFE;
	return endpoint_open_with(hints);
}

/* Leaves the buffers in the cache. */
static void set_up(void)
{
	route = (struct route){ open_thread_safe(), open_thread_safe() };
	run_round();
}

static void ignore_all(void)
{
}

static void close_all(void)
{
	endpoint_close_all();
}

static bool is_refusal(ssize_t result)
{
	return result < 0 && result != -FI_EAGAIN;
}

/* Anything that got through would spoil a message of the parent's, or steal a completion. */
static void use_all(void)
{
	struct carriage *large = &carriages[1];
	fi_addr_t to = address_of(route.sender, &route.receiver->name);
	struct fi_cq_tagged_entry entry;

	require(is_refusal(fi_tsend(route.sender->ep, memory[1].source, LARGE, NULL, to,
				    (uintptr_t)large, &large->send)));
	require(is_refusal(fi_tinject(route.sender->ep, "child", 5, to, (uintptr_t)large)));
	require(is_refusal(fi_trecv(route.receiver->ep, memory[1].target, LARGE, NULL,
				    FI_ADDR_UNSPEC, 0, ANY_TAG, &large->receive)));
	require(fi_cq_read(route.sender->cq, &entry, 1) < 0);
	require(fi_cq_read(route.receiver->cq, &entry, 1) < 0);
	endpoint_close_all();
}

/* These addresses are in the parent's cache, but the pages are now the child's own. */
static void open_its_own(void)
{
	endpoint_forget_all();
	pattern_fill(memory[1].source, LARGE, CHILDS_SEED);
	carry_checked(route_open(), memory[1].source, memory[1].target, LARGE);
	endpoint_close_all();
}

static void execute(void)
{
	execl("/bin/sh", "sh", "-c", HAS_NO_DEVICE_OPEN, NULL);
	fail("cannot run the shell");
}

/* The child writes all over the buffers, acts, and exits through the libraries' handlers. */
static pid_t start_child(void (*act)(void))
{
	pid_t child = fork();

	require(child >= 0);
	if (child)
		return child;
	memset(memory, 0xee, sizeof(memory));
	act();
	exit(0);
}

static bool is_running(pid_t child)
{
	siginfo_t info = { 0 };

	require(!waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT));
	return !info.si_pid;
}

static void outlive(pid_t child)
{
	finish_round();
	while (is_running(child))
		run_round();
	reap(child);
	run_round();
}

static void check(void (*act)(void))
{
	set_up();
	start_round();
	outlive(start_child(act));
}

PROMISE(child_may_ignore_what_it_inherits)
{
	check(ignore_all);
}

PROMISE(child_may_close_what_it_inherits)
{
	check(close_all);
}

PROMISE(child_is_refused_the_use_of_what_it_inherits)
{
	check(use_all);
}

PROMISE(child_may_exec_and_keeps_no_device_open)
{
	check(execute);
}

static void write_to_the_parent(void)
{
	struct name parent = route.receiver->name;

	endpoint_close_all();
	open_its_own();
	expect_sent(post_send(endpoint_open(), &parent,
			      MESSAGE(.size = LARGE, .seed = CHILDS_SEED, .tag = CHILDS_TAG)));
	endpoint_close_all();
}

PROMISE(child_may_open_its_own_and_reach_its_parent)
{
	struct message message = { .size = LARGE, .seed = CHILDS_SEED, .tag = CHILDS_TAG };
	struct op *receive;

	set_up();
	receive = post_receive(route.receiver, just(message));
	start_round();
	outlive(start_child(write_to_the_parent));
	expect_message(receive, message);
}

PROMISE(child_sees_pinned_memory_as_it_was_at_the_fork)
{
	int parent_has_moved_on[2];
	pid_t child;
	char token;

	set_up();
	require(!pipe(parent_has_moved_on));
	child = fork();
	if (!child) {
		require_equal(read(parent_has_moved_on[0], &token, 1), 1);
		pattern_require(memory[1].source, LARGE, round_number);
		pattern_require(memory[1].target, LARGE, round_number);
		require_equal(memory[1].neighbour, round_number);
		_exit(0);
	}
	run_round();
	require_equal(write(parent_has_moved_on[1], "", 1), 1);
	reap(child);
}

PROMISE(system_popen_and_posix_spawn_harm_nothing)
{
	char *argv[] = { "true", NULL };
	pid_t child;
	FILE *output;

	set_up();
	start_round();
	require_equal(system(HAS_NO_DEVICE_OPEN), 0);
	finish_round();

	start_round();
	output = popen("echo y", "r");
	require(output);
	finish_round();
	require_equal(fgetc(output), 'y');
	require_equal(pclose(output), 0);

	start_round();
	require(!posix_spawnp(&child, argv[0], NULL, NULL, argv, environ));
	outlive(child);
}

static atomic_bool stopping;

static void *run_rounds(void *unused)
{
	while (!stopping)
		run_round();
	return NULL;
}

/* The other thread is often inside the provider, holding its locks, at the moment of the fork. */
PROMISE(threaded_parent_may_fork_every_kind_of_child)
{
	void (*const acts[])(void) = { ignore_all, close_all, use_all, open_its_own, execute };
	pthread_t thread;

	set_up();
	require(!pthread_create(&thread, NULL, run_rounds, NULL));
	for (size_t n = 0; n < 2 * ARRAY_SIZE(acts); n++)
		reap(start_child(acts[n % ARRAY_SIZE(acts)]));
	stopping = true;
	require(!pthread_join(thread, NULL));
	run_round();
}

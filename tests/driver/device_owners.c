// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases for the tie between a ucontext and the address space that opened it: what a forked
 * child may do with it, and what is freed when the owner exits, execs or is killed.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/bare_device.h"
#include "tests/harness/pages.h"
#include "tests/harness/test.h"

#define WRITABLE (PROT_READ | PROT_WRITE)

/* Returns the number that the next file to be opened will get, which is the uverbs file here. */
static int next_descriptor(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

TEST(child_can_neither_use_nor_harm_its_parents_ucontext)
{
	uint8_t *memory = new_memory(PAGE, WRITABLE);
	int fd = next_descriptor();
	struct braid_mr mr, other;
	uint64_t counters[BRAID_COUNTER_COUNT];
	struct braid_rings rings;
	pid_t child;

	open_queues();
	mr = new_mr(memory, PAGE);
	child = new_child();
	if (!child) {
		ASSERT_EQUAL(backend->reg_mr(device, memory, PAGE, 0, NULL, &other), -EACCES);
		ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &rings, &why), -EACCES);
		ASSERT_EQUAL(backend->create_qp(device, &qp_params, &rings, &address, &why),
			     -EACCES);
		ASSERT_EQUAL(backend->read_counters(device, counters), -EACCES);
		ASSERT(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
		ASSERT_EQUAL(errno, EACCES);
		backend->dereg_mr(device, &mr);
		close_queues();
		_exit(0);
	}
	ASSERT_EQUAL(child_status(child), 0);
	ASSERT(*mr.mr_valid);
	ASSERT_EQUAL(write_to_self(memory, mr.key, memory + 1, mr.key, 1), 0);
}

TEST(child_forgets_the_device_and_opens_its_own)
{
	int fd = next_descriptor();
	pid_t child;

	open_queues();
	child = new_child();
	if (!child) {
		ASSERT(fcntl(fd, F_GETFD) >= 0);
		backend->fork_child(device);
		ASSERT(*device->gone && fcntl(fd, F_GETFD) < 0);
		open_queues();
		_exit(write_to_self(NULL, 0, NULL, 0, 0));
	}
	ASSERT_EQUAL(child_status(child), 0);
	ASSERT(!*device->gone);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

/* What the owner of a QP tells the test process, through shared memory. */
struct owner {
	struct braid_address address;
	pid_t grandchild; /* keeps the owner's uverbs file open */
};

/* Returns the status of a zero-length write, which needs no key. */
static int ping(const struct braid_address *destination)
{
	return execute((struct braid_sqe){ .opcode = BRAID_OP_WRITE, .destination = *destination });
}

/*
 * Creates a QP, forks a child that inherits the uverbs file, and stops. When it is continued, it
 * exits or execs.
 */
static void own_queues(struct owner *owner, bool by_exec)
{
	pid_t grandchild;

	open_queues();
	new_mr(new_memory(PAGE, WRITABLE), PAGE);
	grandchild = new_child();
	if (!grandchild)
		_exit(pause());
	*owner = (struct owner){ address, grandchild };
	raise(SIGSTOP);
	if (by_exec)
		execlp("sh", "sh", "-c", "kill -STOP $$", NULL);
	_exit(0);
}

static void assert_qp_dies_with_owner(bool by_exec)
{
	struct owner *owner = mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct braid_address successor_address;
	struct braid_rings successor;
	pid_t child;
	int status;

	ASSERT_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	open_queues();
	child = new_child();
	if (!child)
		own_queues(owner, by_exec);
	ASSERT_EQUAL(waitpid(child, &status, WUNTRACED), child);
	ASSERT_EQUAL(ping(&owner->address), BRAID_STATUS_OK);

	kill(child, SIGCONT);
	ASSERT_EQUAL(waitpid(child, &status, WUNTRACED), child);
	ASSERT(by_exec ? WIFSTOPPED(status) : status == 0);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_qps), 1);
	/* The owner's CQ remains, so its file is still open. */
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_cqs), 2);
	ASSERT_EQUAL(ping(&owner->address), BRAID_STATUS_REMOTE_GONE);

	/* A new QP may reuse the number, and must survive the closing of the old owner's file. */
	ASSERT_EQUAL(backend->create_qp(device, &qp_params, &successor, &successor_address, &why),
		     0);
	if (by_exec) {
		kill(child, SIGKILL);
		child_status(child);
	}
	kill(owner->grandchild, SIGKILL);
	child_status(owner->grandchild);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_cqs), 1);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_regions), 0);
	ASSERT_EQUAL(ping(&successor_address), BRAID_STATUS_OK);
}

TEST(exit_destroys_qps_while_a_child_holds_the_descriptor)
{
	assert_qp_dies_with_owner(false);
}

TEST(exec_destroys_qps_while_a_child_holds_the_descriptor)
{
	assert_qp_dies_with_owner(true);
}

/* test_driver.py also runs this case with the NIC stopped, which must delay neither step. */
TEST(registered_memory_is_unmapped_and_its_owner_exits)
{
	uint8_t *memory = new_memory(2 * PAGE, WRITABLE);
	struct braid_mr mr;

	open_queues();
	mr = new_mr(memory, 2 * PAGE);
	run_meanwhile("true");
	ASSERT_EQUAL(munmap(memory, PAGE), 0);
	ASSERT(!*mr.mr_valid && !*device->gone);
}

/* The kernel's counters lag, so this may stay true for a while after the last unpin. */
static bool any_page_is_pinned(void)
{
	uint64_t released = vmstat("nr_foll_pin_released");

	return vmstat("nr_foll_pin_acquired") != released;
}

enum exit_mode {
	CLOSES,
	EXITS,
	IS_KILLED,
	EXIT_MODES
};

static _Noreturn void make_objects_until_killed(const void *memory)
{
	for (;;) {
		const struct braid_srq_params shared = { .depth = DEPTH, .events.fd = -1 };
		const struct braid_qp_attr attr = { .state = BRAID_QPS_ERR };
		struct braid_qp_params params = qp_params;
		struct braid_rings srq = { 0 };
		struct braid_mr mr;

		params.type = BRAID_QPT_RC;
		params.srq = &srq;
		params.events.fd = -1;
		backend->create_cq(device, DEPTH, NULL, &cq, &why);
		backend->create_srq(device, &shared, &srq, &why);
		backend->create_qp(device, &params, &qp, &address, &why);
		backend->modify_qp(device, &qp, &attr);
		backend->create_qp(device, &qp_params, &qp, &address, &why);
		backend->reg_mr(device, memory, PAGE, 0, NULL, &mr);
	}
}

static void run_process(enum exit_mode exit_mode, int started)
{
	uint8_t *memory = new_memory(4 * PAGE, WRITABLE);
	struct braid_mr mr;

	backend->fork_child(device);
	open_queues();
	mr = new_mr(memory, 4 * PAGE);
	close(started);
	if (exit_mode == IS_KILLED)
		make_objects_until_killed(memory);
	if (exit_mode == CLOSES) {
		backend->dereg_mr(device, &mr);
		close_queues();
		ASSERT_EQUAL(pinned_kib(), 0);
	}
	_exit(0);
}

TEST(closed_and_killed_processes_leave_nothing_behind)
{
	long rounds = strtol(getenv("ROUNDS") ?: "45", NULL, 10);
	uint64_t seed = 1;

	open_queues();
	for (long round = 0; round < rounds; round++) {
		enum exit_mode exit_mode = round % EXIT_MODES;
		int started[2];
		pid_t child;
		char none;

		ASSERT_EQUAL(pipe(started), 0);
		child = new_child();
		if (!child)
			run_process(exit_mode, started[1]);
		close(started[1]);
		ASSERT_EQUAL(read(started[0], &none, 1), 0);
		close(started[0]);
		if (exit_mode == IS_KILLED) {
			usleep(seeded_random(&seed) % 5000);
			kill(child, SIGKILL);
		}
		ASSERT_EQUAL(child_status(child), exit_mode == IS_KILLED ? SIGKILL : 0);
	}
	/* Exit does not wait for the NIC, so wait here. After a leak, the test times out. */
	while (counter(BRAID_COUNTER_live_cqs) != 1 || counter(BRAID_COUNTER_live_qps) != 1 ||
	       counter(BRAID_COUNTER_live_regions) || any_page_is_pinned())
		usleep(1000);
}

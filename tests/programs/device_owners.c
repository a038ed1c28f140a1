// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A context and the address space that owns it: children, exits, execs and kills. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/harness/bare_device.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/promise.h"

#define WRITABLE (PROT_READ | PROT_WRITE)

static int next_descriptor(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

PROMISE(child_can_neither_use_nor_harm_its_parents_context)
{
	uint8_t *memory = new_memory(PAGE, WRITABLE);
	int fd = next_descriptor();
	struct braid_region region, other;
	uint64_t counters[BRAID_COUNTER_COUNT];
	struct braid_rings rings;
	pid_t child;

	open_queues();
	region = new_region(memory, PAGE);
	child = new_child();
	if (!child) {
		require_equal(backend->create_region(device, memory, PAGE, 0, &other), -EACCES);
		require_equal(backend->create_cq(device, DEPTH, &rings, &why), -EACCES);
		require_equal(backend->create_qp(device, &qp_params, &rings, &address, &why),
			      -EACCES);
		require_equal(backend->read_counters(device, counters), -EACCES);
		require(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
		require_equal(errno, EACCES);
		backend->destroy_region(device, &region);
		close_queues();
		_exit(0);
	}
	require_equal(child_status(child), 0);
	require(*region.fresh);
	require_equal(write_to_self(memory, region.key, memory + 1, region.key, 1), 0);
}

PROMISE(child_forgets_the_device_and_opens_its_own)
{
	int fd = next_descriptor();
	pid_t child;

	open_queues();
	child = new_child();
	if (!child) {
		require(fcntl(fd, F_GETFD) >= 0);
		backend->forget(device);
		require(*device->gone && fcntl(fd, F_GETFD) < 0);
		open_queues();
		_exit(write_to_self(NULL, 0, NULL, 0, 0));
	}
	require_equal(child_status(child), 0);
	require(!*device->gone);
	require_equal(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

struct owner {
	struct braid_address address;
	pid_t heir;
};

static int probe(const struct braid_address *destination)
{
	return execute((struct braid_sqe){ .opcode = BRAID_OP_PROBE, .destination = *destination });
}

/* Passes its descriptor to an heir, and stops until it is to end. */
static void own_queues(struct owner *owner, bool by_exec)
{
	pid_t heir;

	open_queues();
	new_region(new_memory(PAGE, WRITABLE), PAGE);
	heir = new_child();
	if (!heir)
		_exit(pause());
	*owner = (struct owner){ address, heir };
	raise(SIGSTOP);
	if (by_exec)
		execlp("sh", "sh", "-c", "kill -STOP $$", NULL);
	_exit(0);
}

static void require_queue_pair_ends_with_owner(bool by_exec)
{
	struct owner *owner = mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct braid_address successor_address;
	struct braid_rings successor;
	pid_t child;
	int status;

	require_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	open_queues();
	child = new_child();
	if (!child)
		own_queues(owner, by_exec);
	require_equal(waitpid(child, &status, WUNTRACED), child);
	require_equal(probe(&owner->address), BRAID_STATUS_OK);

	kill(child, SIGCONT);
	require_equal(waitpid(child, &status, WUNTRACED), child);
	require(by_exec ? WIFSTOPPED(status) : status == 0);
	require_equal(counter(BRAID_COUNTER_live_qps), 1);
	require_equal(counter(BRAID_COUNTER_live_cqs), 2); /* so the file is still open */
	require_equal(probe(&owner->address), BRAID_STATUS_REMOTE_GONE);

	/* Closing the file must not end whichever queue pair has the number by then. */
	require_equal(backend->create_qp(device, &qp_params, &successor, &successor_address, &why),
		      0);
	if (by_exec) {
		kill(child, SIGKILL);
		child_status(child);
	}
	kill(owner->heir, SIGKILL);
	child_status(owner->heir);
	require_equal(counter(BRAID_COUNTER_live_cqs), 1);
	require_equal(counter(BRAID_COUNTER_live_regions), 0);
	require_equal(probe(&successor_address), BRAID_STATUS_OK);
}

PROMISE(exit_ends_queue_pairs_while_a_child_holds_the_descriptor)
{
	require_queue_pair_ends_with_owner(false);
}

PROMISE(exec_ends_queue_pairs_while_a_child_holds_the_descriptor)
{
	require_queue_pair_ends_with_owner(true);
}

/* The test may stop the NIC meanwhile. */
PROMISE(registered_memory_is_unmapped_and_its_owner_exits)
{
	uint8_t *memory = new_memory(2 * PAGE, WRITABLE);
	struct braid_region region;

	open_queues();
	region = new_region(memory, 2 * PAGE);
	run_meanwhile("true");
	require_equal(munmap(memory, PAGE), 0);
	require(!*region.fresh && !*device->gone);
}

/* The counters lag, so it may be true for a while after the last page has gone. */
static bool any_page_is_pinned(void)
{
	uint64_t released = vmstat("nr_foll_pin_released");

	return vmstat("nr_foll_pin_acquired") != released;
}

enum ending {
	CLOSES,
	EXITS,
	IS_KILLED,
	ENDINGS
};

static _Noreturn void make_objects_until_killed(const void *memory)
{
	for (;;) {
		struct braid_region region;

		backend->create_cq(device, DEPTH, &cq, &why);
		backend->create_qp(device, &qp_params, &qp, &address, &why);
		backend->create_region(device, memory, PAGE, 0, &region);
	}
}

static void live_one_life(enum ending ending, int started)
{
	uint8_t *memory = new_memory(4 * PAGE, WRITABLE);
	struct braid_region region;

	backend->forget(device);
	open_queues();
	region = new_region(memory, 4 * PAGE);
	close(started);
	if (ending == IS_KILLED)
		make_objects_until_killed(memory);
	if (ending == CLOSES) {
		backend->destroy_region(device, &region);
		close_queues();
		require_equal(pinned_kib(), 0);
	}
	_exit(0);
}

PROMISE(closed_and_killed_processes_leave_nothing_behind)
{
	long rounds = strtol(getenv("ROUNDS") ?: "45", NULL, 10);
	uint64_t seed = 1;

	open_queues();
	for (long round = 0; round < rounds; round++) {
		enum ending ending = round % ENDINGS;
		int started[2];
		pid_t child;
		char none;

		require_equal(pipe(started), 0);
		child = new_child();
		if (!child)
			live_one_life(ending, started[1]);
		close(started[1]);
		require_equal(read(started[0], &none, 1), 0);
		close(started[0]);
		if (ending == IS_KILLED) {
			usleep(seeded_random(&seed) % 5000);
			kill(child, SIGKILL);
		}
		require_equal(child_status(child), ending == IS_KILLED ? SIGKILL : 0);
	}
	/* Exit does not wait for the NIC, so this must; the test's time limit ends a leak. */
	while (counter(BRAID_COUNTER_live_cqs) != 1 || counter(BRAID_COUNTER_live_qps) != 1 ||
	       counter(BRAID_COUNTER_live_regions) || any_page_is_pinned())
		usleep(1000);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Contexts and users that share a PCI NIC. tests/test_isolation.py runs it, as root in a guest. */
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/programs/harness/bare_device.h"
#include "tests/programs/harness/promise.h"
#include "uapi/braid_regs.h"

#define WRITABLE (PROT_READ | PROT_WRITE)

enum user {
	ROOT,
	GREEDY = 60001,
	MODEST
};

static struct braid_device *open_context(void)
{
	struct braid_device *other;

	find_nic();
	if (backend->open(&info, NULL, &other, &why))
		fail("%s", why.text);
	return other;
}

PROMISE(keys_of_another_context_are_refused_at_both_ends)
{
	uint8_t *ours = new_memory(PAGE, WRITABLE), *theirs = new_memory(PAGE, WRITABLE);
	struct braid_region own, foreign;

	require_equal(backend->create_region(open_context(), theirs, PAGE, BRAID_ACCESS_ALL,
					     &foreign),
		      0);
	open_queues();
	own = new_region(ours, PAGE);
	ours[0] = 1;
	theirs[0] = 2;
	require_equal(write_to_self(theirs, foreign.key, ours, own.key, 1),
		      BRAID_STATUS_LOCAL_ACCESS);
	require_equal(write_to_self(ours, own.key, theirs, foreign.key, 1),
		      BRAID_STATUS_REMOTE_ACCESS);
	require(ours[0] == 1 && theirs[0] == 2);
}

/* A doorbell is not answered, but is dealt with before a later command is. */
static void ring(const struct braid_device *ringer)
{
	uint64_t rung = counter(BRAID_COUNTER_doorbells);

	*ringer->doorbell = htole32(qp.number);
	require_equal(counter(BRAID_COUNTER_doorbells), rung + 1);
}

PROMISE(doorbell_of_another_context_starts_nothing)
{
	struct braid_device *other = open_context();
	const volatile struct braid_qp_control *control;

	open_queues();
	control = qp.memory;
	*(struct braid_sqe *)(qp.memory + BRAID_RING_OFFSET) = (struct braid_sqe){
		.flags = BRAID_SQE_PHASE,
		.opcode = BRAID_OP_PROBE,
		.destination = address,
	};
	ring(other);
	/* The NIC shows the first until it has stored the second. */
	require(!control->polling && !control->send_consumed);
	ring(device);
	while (!control->send_consumed)
		usleep(100);
}

PROMISE(queues_of_another_context_can_be_neither_mapped_nor_named)
{
	int fd = dup(STDERR_FILENO);
	struct braid_device *other;
	struct braid_rings rings;

	open_queues();
	require_equal(close(fd), 0);
	other = open_context();
	for (off_t page = 0; page < 16; page++) {
		require(mmap(NULL, qp.size, PROT_READ, MAP_SHARED, fd, page * PAGE) == MAP_FAILED);
		require_equal(errno, EINVAL);
	}
	require_equal(backend->create_qp(other, &qp_params, &rings, &address, &why), -ENOENT);
}

static void become(enum user user)
{
	require_equal(seteuid(ROOT), 0);
	require_equal(seteuid(user), 0);
}

PROMISE(one_user_leaves_a_quarter_of_the_contexts)
{
	struct braid_device *last = NULL, *next;
	int count = 0;

	find_nic();
	become(GREEDY);
	for (; !backend->open(&info, NULL, &next, &why); count++)
		last = next;
	require_equal(count, BRAID_DOORBELL_PAGES * 3 / 4);
	require(strstr(why.text, "share"));
	backend->close(last);
	open_context();

	become(MODEST);
	open_queues();
	require_equal(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

PROMISE(one_user_leaves_a_quarter_of_the_queue_pairs)
{
	struct braid_rings its_cq, last, next;
	const struct braid_qp_params params = { &its_cq, 1, 1, 1, 0 };
	struct braid_device *greedy;
	int count = 0;

	become(GREEDY);
	greedy = open_context();
	require_equal(backend->create_cq(greedy, 1, &its_cq, &why), 0);
	for (; !backend->create_qp(greedy, &params, &next, &address, &why); count++)
		last = next;
	require_equal(count, BRAID_MAX_QPS * 3 / 4);
	backend->destroy_qp(greedy, &last);
	require_equal(backend->create_qp(greedy, &params, &last, &address, &why), 0);

	become(MODEST);
	open_queues();
	require_equal(write_to_self(NULL, 0, NULL, 0, 0), 0);
	backend->close(greedy);
}

/* The test allows one context, and these: a domain, two queues and a region. */
PROMISE(rdma_cgroup_limits_contexts_and_objects)
{
	uint8_t *memory = new_memory(PAGE, WRITABLE);
	struct braid_region region, more;
	struct braid_device *other;
	struct braid_rings rings;

	open_queues();
	region = new_region(memory, PAGE);
	require_equal(backend->open(&info, NULL, &other, &why), -EAGAIN);
	require(strstr(why.text, "rdma.max"));
	require_equal(backend->create_cq(device, DEPTH, &rings, &why), -EAGAIN);
	require_equal(backend->create_qp(device, &qp_params, &rings, &address, &why), -EAGAIN);
	require_equal(backend->create_region(device, memory, PAGE, 0, &more), -ENOSPC);
	require_equal(write_to_self(memory, region.key, memory + 1, region.key, 1), 0);
	backend->destroy_region(device, &region);
	new_region(memory, PAGE);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases for the isolation of ucontexts and users that share a PCI NIC. test_isolation.py runs
 * them as root in a guest.
 */
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/harness/bare_device.h"
#include "tests/harness/test.h"
#include "uapi/braid_regs.h"

#define WRITABLE (PROT_READ | PROT_WRITE)

enum user {
	ROOT,
	GREEDY = 60001,
	MODEST
};

static struct braid_device *open_ucontext(void)
{
	struct braid_device *other;

	find_nic();
	if (backend->open(&info, NULL, &other, &why))
		fail("%s", why.text);
	return other;
}

TEST(keys_of_another_ucontext_are_refused_at_both_ends)
{
	uint8_t *ours = new_memory(PAGE, WRITABLE), *theirs = new_memory(PAGE, WRITABLE);
	struct braid_mr own, foreign;

	ASSERT_EQUAL(backend->reg_mr(open_ucontext(), theirs, PAGE, BRAID_ACCESS_ALL, NULL,
				     &foreign),
		     0);
	open_queues();
	own = new_mr(ours, PAGE);
	ours[0] = 1;
	theirs[0] = 2;
	ASSERT_EQUAL(write_to_self(theirs, foreign.key, ours, own.key, 1),
		     BRAID_STATUS_LOCAL_ACCESS);
	ASSERT_EQUAL(write_to_self(ours, own.key, theirs, foreign.key, 1),
		     BRAID_STATUS_REMOTE_ACCESS);
	ASSERT(ours[0] == 1 && theirs[0] == 2);
}

/* A doorbell has no response, but the NIC handles it before the next admin command. */
static void ring_doorbell(const struct braid_device *ucontext)
{
	uint64_t doorbells = counter(BRAID_COUNTER_doorbells);

	*ucontext->doorbell = htole32(qp.number);
	ASSERT_EQUAL(counter(BRAID_COUNTER_doorbells), doorbells + 1);
}

TEST(doorbell_of_another_ucontext_starts_nothing)
{
	struct braid_device *other = open_ucontext();
	const volatile struct braid_qp_control *control;

	open_queues();
	control = qp.memory;
	*(struct braid_sqe *)(qp.memory + BRAID_RING_OFFSET) = (struct braid_sqe){
		.flags = BRAID_SQE_PHASE,
		.opcode = BRAID_OP_WRITE,
		.destination = address,
	};
	ring_doorbell(other);
	/* A NIC that had begun to read the queue would show that in one of these fields. */
	ASSERT(!control->polling && !control->send_consumed);
	ring_doorbell(device);
	while (!control->send_consumed)
		usleep(100);
}

TEST(queues_of_another_ucontext_can_be_neither_mapped_nor_used)
{
	int fd = dup(STDERR_FILENO);
	struct braid_device *other;
	struct braid_rings rings;

	open_queues();
	ASSERT_EQUAL(close(fd), 0);
	other = open_ucontext();
	for (off_t page = 0; page < 16; page++) {
		ASSERT(mmap(NULL, qp.size, PROT_READ, MAP_SHARED, fd, page * PAGE) == MAP_FAILED);
		ASSERT_EQUAL(errno, EINVAL);
	}
	ASSERT_EQUAL(backend->create_qp(other, &qp_params, &rings, &address, &why), -ENOENT);
}

static void become(enum user user)
{
	ASSERT_EQUAL(seteuid(ROOT), 0);
	ASSERT_EQUAL(seteuid(user), 0);
}

TEST(one_user_leaves_a_quarter_of_the_ucontexts)
{
	struct braid_device *last = NULL, *next;
	int count = 0;

	find_nic();
	become(GREEDY);
	for (; !backend->open(&info, NULL, &next, &why); count++)
		last = next;
	ASSERT_EQUAL(count, BRAID_DOORBELL_PAGES * 3 / 4);
	ASSERT(strstr(why.text, "share"));
	backend->close(last);
	open_ucontext();

	become(MODEST);
	open_queues();
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

TEST(one_user_leaves_a_quarter_of_the_qps)
{
	struct braid_rings greedy_cq, last, next;
	const struct braid_qp_params params = { &greedy_cq, 1, 1, .timeout_ms = 1 };
	struct braid_device *greedy;
	int count = 0;

	become(GREEDY);
	greedy = open_ucontext();
	ASSERT_EQUAL(backend->create_cq(greedy, 1, NULL, &greedy_cq, &why), 0);
	for (; !backend->create_qp(greedy, &params, &next, &address, &why); count++)
		last = next;
	ASSERT_EQUAL(count, BRAID_MAX_QPS * 3 / 4);
	backend->destroy_qp(greedy, &last);
	ASSERT_EQUAL(backend->create_qp(greedy, &params, &last, &address, &why), 0);

	become(MODEST);
	open_queues();
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
	backend->close(greedy);
}

TEST(one_user_leaves_a_quarter_of_the_srqs)
{
	const struct braid_srq_params params = { .depth = 1, .events.fd = -1 };
	struct braid_rings last, next;
	struct braid_device *greedy;
	int count = 0;

	become(GREEDY);
	greedy = open_ucontext();
	for (; !backend->create_srq(greedy, &params, &next, &why); count++)
		last = next;
	ASSERT_EQUAL(count, BRAID_MAX_SRQS * 3 / 4);
	backend->destroy_srq(greedy, &last);
	ASSERT_EQUAL(backend->create_srq(greedy, &params, &last, &why), 0);

	become(MODEST);
	ASSERT_EQUAL(backend->create_srq(open_ucontext(), &params, &next, &why), 0);
	backend->close(greedy);
}

/*
 * test_isolation.py sets the cgroup's limits to one ucontext and four objects: a PD, a CQ, a QP and
 * an MR.
 */
TEST(rdma_cgroup_limits_ucontexts_and_objects)
{
	uint8_t *memory = new_memory(PAGE, WRITABLE);
	struct braid_mr mr, more;
	struct braid_device *other;
	struct braid_rings rings;

	open_queues();
	mr = new_mr(memory, PAGE);
	ASSERT_EQUAL(backend->open(&info, NULL, &other, &why), -EAGAIN);
	ASSERT(strstr(why.text, "rdma.max"));
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &rings, &why), -EAGAIN);
	ASSERT_EQUAL(backend->create_qp(device, &qp_params, &rings, &address, &why), -EAGAIN);
	ASSERT_EQUAL(backend->reg_mr(device, memory, PAGE, 0, NULL, &more), -ENOSPC);
	ASSERT_EQUAL(write_to_self(memory, mr.key, memory + 1, mr.key, 1), 0);
	backend->dereg_mr(device, &mr);
	new_mr(memory, PAGE);
}

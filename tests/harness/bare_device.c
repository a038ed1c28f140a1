// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/bare_device.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/test.h"

struct braid_error why;
struct braid_device_info info;
struct braid_device *device;
struct braid_rings cq, qp;
struct braid_address address;
const struct braid_qp_params qp_params = { &cq, DEPTH, DEPTH, .timeout_ms = 10000 };

static uint32_t posted; /* WQEs so far. Each has one CQE, so this indexes both rings. */

void find_nic(void)
{
	if (braid_uverbs_list(&info, 1, &why) != 1)
		fail("no usable NIC: %s", why.text);
}

void open_queues(void)
{
	posted = 0;
	find_nic();
	if (backend->open(&info, NULL, &device, &why) ||
	    backend->create_cq(device, DEPTH, NULL, &cq, &why) ||
	    backend->create_qp(device, &qp_params, &qp, &address, &why))
		fail("%s", why.text);
}

void close_queues(void)
{
	backend->destroy_qp(device, &qp);
	backend->destroy_cq(device, &cq);
	backend->close(device);
}

uint8_t *new_memory(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ASSERT(memory != MAP_FAILED);
	return memory;
}

struct braid_mr new_mr(const void *start, size_t length)
{
	struct braid_mr mr;

	ASSERT_EQUAL(backend->reg_mr(device, start, length, BRAID_ACCESS_ALL, NULL, &mr), 0);
	return mr;
}

uint64_t counter(enum braid_counter which)
{
	uint64_t counters[BRAID_COUNTER_COUNT];

	ASSERT_EQUAL(backend->read_counters(device, counters), 0);
	return counters[which];
}

unsigned long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256] = "";

	ASSERT(status);
	while (strncmp(line, "VmPin:", 6) != 0)
		ASSERT(fgets(line, sizeof(line), status));
	fclose(status);
	return strtoul(line + 6, NULL, 10);
}

int execute(struct braid_sqe wqe)
{
	struct braid_sqe *sqe = (struct braid_sqe *)(qp.memory + BRAID_RING_OFFSET) +
				posted % DEPTH;
	struct braid_cqe *cqe = (struct braid_cqe *)(cq.memory + BRAID_RING_OFFSET) +
				posted % DEPTH;
	struct braid_cq_control *control = cq.memory;
	bool phase = braid_phase(posted++, DEPTH);
	int status;

	/* The phase bit hands the WQE to the NIC, so it must change after all other fields. */
	wqe.flags = sqe->flags;
	*sqe = wqe;
	__atomic_store_n(&sqe->flags, phase ? BRAID_SQE_PHASE : 0, __ATOMIC_SEQ_CST);
	*device->doorbell = htole32(qp.number);
	while (!(__atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & BRAID_CQE_PHASE) == phase)
		usleep(100);
	status = cqe->status;
	__atomic_store_n(&control->consumed, htole32(posted), __ATOMIC_RELEASE);
	return status;
}

int write_to_self(const void *from, uint64_t from_key, void *to, uint64_t to_key, size_t length)
{
	return execute((struct braid_sqe){
		.opcode = BRAID_OP_WRITE,
		.destination = address,
		.length = htole64(length),
		.local_address = htole64((uintptr_t)from),
		.local_key = htole64(from_key),
		.remote_address = htole64((uintptr_t)to),
		.remote_key = htole64(to_key),
	});
}

pid_t new_child(void)
{
	pid_t child = fork();

	ASSERT(child >= 0);
	return child;
}

int child_status(pid_t child)
{
	int status;

	ASSERT_EQUAL(waitpid(child, &status, 0), child);
	return status;
}

void run_meanwhile(const char *command)
{
	ASSERT_EQUAL(system(getenv("MEANWHILE") ?: command), 0);
}

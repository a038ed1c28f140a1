// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid.ko through the bare PCI back end, as root in a guest. tests/test_driver.py runs it. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/inet.h"
#include "provider/device/uverbs.h"
#include "provider/device/uverbs_call.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/promise.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_regs.h"

#define DEPTH 64
#define NOBODY 65534
#define PAGE ((size_t)BRAID_PAGE_SIZE)
#define LEAF (BRAID_LEAF_ENTRIES * PAGE)

static const struct braid_backend *const backend = &braid_uverbs_backend;

static struct braid_error error;
static struct braid_device_info info;
static struct braid_device *device;
static struct braid_rings cq, qp;
static struct braid_address address;
static struct braid_qp_params qp_params = { &cq, DEPTH, DEPTH, 10000, 0 };
static uint32_t posted;

static void find_nic(void)
{
	if (braid_uverbs_list(&info, 1, &error) != 1)
		fail("no usable NIC: %s", error.text);
}

static void open_queues(void)
{
	find_nic();
	if (backend->open(&info, NULL, &device, &error) ||
	    backend->create_cq(device, DEPTH, &cq, &error) ||
	    backend->create_qp(device, &qp_params, &qp, &address, &error))
		fail("%s", error.text);
}

static void close_queues(void)
{
	backend->destroy_qp(device, &qp);
	backend->destroy_cq(device, &cq);
	backend->close(device);
}

static uint8_t *new_memory(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED);
	return memory;
}

static struct braid_region new_region(const void *start, size_t length)
{
	struct braid_region region;

	require_equal(backend->create_region(device, start, length, BRAID_ACCESS_ALL, &region), 0);
	return region;
}

static uint64_t counter(enum braid_counter which)
{
	uint64_t counters[BRAID_COUNTER_COUNT];

	require_equal(backend->read_counters(device, counters), 0);
	return counters[which];
}

static unsigned long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256] = "";

	require(status);
	while (strncmp(line, "VmPin:", 6) != 0)
		require(fgets(line, sizeof(line), status));
	fclose(status);
	return strtoul(line + 6, NULL, 10);
}

/* Returns the status of an RDMA write to the queue pair itself. */
static int write_to_self(const void *from, uint64_t from_key, void *to, uint64_t to_key,
			 size_t length)
{
	struct braid_sqe *sqe = (struct braid_sqe *)(qp.memory + BRAID_RING_OFFSET) + posted;
	struct braid_cqe *cqe = (struct braid_cqe *)(cq.memory + BRAID_RING_OFFSET) + posted;

	require(posted++ < DEPTH);
	*sqe = (struct braid_sqe){
		.opcode = BRAID_OP_WRITE,
		.destination = address,
		.length = htole64(length),
		.local_address = htole64((uintptr_t)from),
		.local_key = htole64(from_key),
		.remote_address = htole64((uintptr_t)to),
		.remote_key = htole64(to_key),
	};
	__atomic_store_n(&sqe->flags, BRAID_SQE_PHASE, __ATOMIC_SEQ_CST);
	*device->doorbell = htole32(qp.number);
	while (!(__atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & BRAID_CQE_PHASE))
		usleep(100);
	return cqe->status;
}

/* The test may name another command. */
static void run_meanwhile(const char *command)
{
	require_equal(system(getenv("MEANWHILE") ?: command), 0);
}

PROMISE(page_tables_of_every_shape_place_each_byte)
{
	static const size_t lengths[] = { 1, PAGE, LEAF - PAGE, LEAF, LEAF + 1, 2 * LEAF + 5 };

	open_queues();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i], room = length + 2 * PAGE;
		uint8_t *from = new_memory(room, PROT_READ | PROT_WRITE);
		uint8_t *to = new_memory(room, PROT_READ | PROT_WRITE) + PAGE - 1;
		struct braid_region source = new_region(from, length);
		struct braid_region target = new_region(to, length);

		pattern_fill(from, room, i);
		require_equal(write_to_self(from, source.key, to, target.key, length), 0);
		pattern_require(to, length, i);
		require_equal(to[-1] | to[length], 0);
	}
	require(counter(BRAID_COUNTER_writes) >= ARRAY_SIZE(lengths));
}

PROMISE(destroyed_region_is_unpinned_and_refuses_its_key)
{
	uint8_t *memory = new_memory(2 * PAGE, PROT_READ | PROT_WRITE);
	struct braid_region source, target;

	open_queues();
	source = new_region(memory, PAGE);
	target = new_region(memory + PAGE, PAGE);
	require_equal(pinned_kib(), 2 * PAGE / KIB);
	backend->destroy_region(device, &target);
	require_equal(pinned_kib(), PAGE / KIB);
	memory[0] = 1;
	require_equal(write_to_self(memory, source.key, memory + PAGE, target.key, 1),
		      BRAID_STATUS_REMOTE_ACCESS);
	require_equal(memory[PAGE], 0);
}

PROMISE(pages_are_pinned_only_as_the_process_may_use_them)
{
	static const char constant[] = "read-only";
	struct braid_region region;

	open_queues();
	require_equal(backend->create_region(device, constant, sizeof(constant),
					     BRAID_ACCESS_REMOTE_READ, &region),
		      0);
	require_equal(backend->create_region(device, constant, sizeof(constant),
					     BRAID_ACCESS_REMOTE_WRITE, &region),
		      -EFAULT);
	require_equal(backend->create_region(device, (void *)PAGE, 1, 0, &region), -EFAULT);
	require_equal(backend->create_region(device, constant, 0, 0, &region), -EINVAL);
}

PROMISE(ordinary_user_pins_up_to_the_limit)
{
	struct rlimit limit = { 16 * PAGE, 16 * PAGE };
	uint8_t *memory = new_memory(limit.rlim_cur, PROT_READ | PROT_WRITE);
	struct braid_region all, more;
	struct braid_device *limited;

	open_queues();
	require_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
	require_equal(device->pin_limit, UINT64_MAX);
	require_equal(setuid(NOBODY), 0);
	require_equal(backend->open(&info, NULL, &limited, &error), 0);
	require_equal(limited->pin_limit, limit.rlim_cur);
	for (int round = 0; round < 20; round++) {
		require_equal(backend->create_region(limited, memory, limit.rlim_cur, 0, &all), 0);
		require_equal(backend->create_region(limited, memory, 1, 0, &more), -ENOMEM);
		backend->destroy_region(limited, &all);
	}
	backend->close(limited);
}

PROMISE(bad_queue_sizes_are_refused)
{
	struct braid_qp_params deep = qp_params, timeless = qp_params;
	struct braid_rings rings;

	open_queues();
	deep.send_depth = 2 * BRAID_MAX_SEND_DEPTH;
	timeless.timeout_ms = 0;
	require_equal(backend->create_cq(device, 3, &rings, &error), -EINVAL);
	require_equal(backend->create_cq(device, 1U << 31, &rings, &error), -EINVAL);
	require_equal(backend->create_qp(device, &deep, &rings, &address, &error), -EINVAL);
	require_equal(backend->create_qp(device, &timeless, &rings, &address, &error), -EINVAL);
}

PROMISE(contexts_run_out_with_the_doorbell_pages)
{
	struct braid_device *others[BRAID_DOORBELL_PAGES];

	open_queues();
	for (int i = 1; i < BRAID_DOORBELL_PAGES; i++)
		require_equal(backend->open(&info, NULL, &others[i], &error), 0);
	require_equal(backend->open(&info, NULL, &others[0], &error), -ENOSPC);
	backend->close(others[1]);
	require_equal(backend->open(&info, NULL, &others[0], &error), 0);
}

PROMISE(another_abi_version_is_refused)
{
	struct braid_abi_context_request request = { .abi_version = BRAID_ABI_VERSION + 1 };
	struct ib_uverbs_attr in = braid_uverbs_in(UVERBS_ATTR_UHW_IN, &request, sizeof(request));
	char path[64];
	int fd;

	open_queues();
	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", info.node);
	fd = open(path, O_RDWR | O_CLOEXEC);
	require_equal(braid_uverbs_call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, &in,
					1),
		      -EPROTO);
}

PROMISE(status_page_cannot_be_made_writable)
{
	open_queues();
	require_equal(mprotect((void *)device->gone, PAGE, PROT_READ | PROT_WRITE), -1);
	require_equal(errno, EACCES);
}

static int count_mapped(void)
{
	void *pages[] = { (void *)device->doorbell, (void *)device->gone, cq.memory, qp.memory };
	int mapped = 0;

	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		mapped += !msync(pages[i], PAGE, MS_ASYNC);
	return mapped;
}

PROMISE(forked_child_inherits_no_mapping)
{
	pid_t child;
	int status;

	open_queues();
	child = fork();
	if (!child)
		_exit(count_mapped());
	require_equal(waitpid(child, &status, 0), child);
	require_equal(status, 0);
	require_equal(count_mapped(), 4);
}

PROMISE(armed_queue_completes)
{
	struct braid_cq_control *control;

	open_queues();
	control = cq.memory;
	__atomic_store_n(&control->armed, htole32(1), __ATOMIC_SEQ_CST);
	require_equal(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

static void make_objects_until_killed(int started)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);

	open_queues();
	close(started);
	for (;;) {
		struct braid_region region;

		backend->create_cq(device, DEPTH, &cq, &error);
		backend->create_qp(device, &qp_params, &qp, &address, &error);
		backend->create_region(device, memory, PAGE, 0, &region);
	}
}

PROMISE(killed_processes_leave_nothing_in_the_nic)
{
	uint64_t seed = 1;

	open_queues();
	for (int round = 0; round < 30; round++) {
		int started[2], status;
		pid_t child;
		char none;

		require_equal(pipe(started), 0);
		child = fork();
		require(child >= 0);
		if (!child)
			make_objects_until_killed(started[1]);
		close(started[1]);
		require_equal(read(started[0], &none, 1), 0);
		close(started[0]);
		usleep(seeded_random(&seed) % 5000);
		kill(child, SIGKILL);
		require_equal(waitpid(child, &status, 0), child);
		require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	}
	/* Exit does not wait for the NIC, so this must; the test's time limit ends a leak. */
	while (counter(BRAID_COUNTER_live_cqs) != 1 || counter(BRAID_COUNTER_live_qps) != 1 ||
	       counter(BRAID_COUNTER_live_regions))
		usleep(1000);
}

PROMISE(region_is_written_in_place)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_region region;

	open_queues();
	region = new_region(memory, PAGE);
	run_meanwhile("true");
	require_equal(write_to_self(memory, region.key, memory + 1, region.key, 1), 0);
	require(!*device->gone);
}

PROMISE(process_outlives_the_device)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_region region;
	struct braid_rings rings;
	struct braid_cqe before;

	open_queues();
	region = new_region(memory, PAGE);
	require_equal(write_to_self(memory, region.key, memory + 1, region.key, 1), 0);
	memcpy(&before, cq.memory + BRAID_RING_OFFSET, sizeof(before));
	require(!*device->gone);
	run_meanwhile("echo 1 > /sys/class/infiniband/braid0/device/reset");
	require(*device->gone);
	require_equal(pinned_kib(), 0);

	*device->doorbell = htole32(qp.number);
	memset(qp.memory, 0xff, qp.size);
	require(!memcmp(cq.memory + BRAID_RING_OFFSET, &before, sizeof(before)));
	require_equal(backend->create_cq(device, DEPTH, &rings, &error), -EIO);
	require(strstr(error.text, "reset"));
	backend->destroy_region(device, &region);
	close_queues();
}

PROMISE(nic_is_listed)
{
	char text[BRAID_HOST_TEXT];

	find_nic();
	printf("%s %04x:%02x:%02x.%x %s\n", info.name, info.pci.domain, info.pci.bus,
	       info.pci.device, info.pci.function,
	       braid_format_host(&(struct braid_host){ .ip = info.ip }, text));
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid.ko through the bare PCI back end, as root in a guest. tests/test_driver.py runs it. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/inet.h"
#include "provider/device/uverbs_call.h"
#include "tests/programs/harness/bare_device.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/promise.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_regs.h"

#define NOBODY 65534
#define LEAF (BRAID_LEAF_ENTRIES * PAGE)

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
	require_equal(backend->open(&info, NULL, &limited, &why), 0);
	require_equal(limited->pin_limit, limit.rlim_cur);
	for (int round = 0; round < 20; round++) {
		require_equal(backend->create_region(limited, memory, limit.rlim_cur, 0, &all), 0);
		require_equal(backend->create_region(limited, memory, 1, 0, &more), -ENOMEM);
		backend->destroy_region(limited, &all);
	}
	backend->close(limited);
}

PROMISE(mapping_beyond_the_locked_memory_limit_lacks_memory)
{
	struct rlimit none = { 0 };

	open_queues();
	require_equal(mlockall(MCL_FUTURE), 0);
	require_equal(setrlimit(RLIMIT_MEMLOCK, &none), 0);
	require_equal(setuid(NOBODY), 0);
	require_equal(backend->create_cq(device, DEPTH, &cq, &why), -ENOMEM);
	require(strstr(why.text, "map a completion queue"));
}

PROMISE(bad_queue_sizes_are_refused)
{
	struct braid_qp_params deep = qp_params, timeless = qp_params;
	struct braid_rings rings;

	open_queues();
	deep.send_depth = 2 * BRAID_MAX_SEND_DEPTH;
	timeless.timeout_ms = 0;
	require_equal(backend->create_cq(device, 3, &rings, &why), -EINVAL);
	require_equal(backend->create_cq(device, 1U << 31, &rings, &why), -EINVAL);
	require_equal(backend->create_qp(device, &deep, &rings, &address, &why), -EINVAL);
	require_equal(backend->create_qp(device, &timeless, &rings, &address, &why), -EINVAL);
}

PROMISE(contexts_run_out_with_the_doorbell_pages)
{
	struct braid_device *others[BRAID_DOORBELL_PAGES];

	open_queues();
	for (int i = 1; i < BRAID_DOORBELL_PAGES; i++)
		require_equal(backend->open(&info, NULL, &others[i], &why), 0);
	require_equal(backend->open(&info, NULL, &others[0], &why), -ENOSPC);
	backend->close(others[1]);
	require_equal(backend->open(&info, NULL, &others[0], &why), 0);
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
	require(*device->gone && !*region.fresh);
	require_equal(pinned_kib(), 0);

	*device->doorbell = htole32(qp.number);
	memset(qp.memory, 0xff, qp.size);
	require(!memcmp(cq.memory + BRAID_RING_OFFSET, &before, sizeof(before)));
	require_equal(backend->create_cq(device, DEPTH, &rings, &why), -EIO);
	require(strstr(why.text, "reset"));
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

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fails the first allocation or user copy of a set-up call, then the second, and
 * so on, until the call makes too few to meet a failure. It prints how each went.
 * Needs the debug kernel, with fault injection set up by test_debug_kernel.py.
 */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/harness/bare_device.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/pattern.h"
#include "tests/programs/harness/promise.h"

#define DRIVER "/sys/bus/pci/drivers/braid/"

/* What one page of a process's or a region's page table covers. */
#define TABLE_SPAN (2 * MIB)
#define REGION_SIZE (TABLE_SPAN + 2 * PAGE)

#define EXIT_NO_FAILURE_MET 2

struct call {
	void (*prepare)(void);
	int (*make)(void);
	void (*check_undone)(int err);
	void (*use)(void);
};

static struct braid_region region;
static uint8_t *memory;
static int dmabuf, bind_file;

/* Returns the call's result, and whether it got as far as the nth. */
static int make_failing(const struct call *call, unsigned int nth, bool *met)
{
	int file = open("/proc/thread-self/fail-nth", O_RDWR);
	char text[16];
	int length = snprintf(text, sizeof(text), "%u", nth);
	ssize_t got;
	int err;

	require(file >= 0);
	require_equal(write(file, text, length), length);
	err = call->make();
	/* Reading copies to us, so it may itself be the nth. */
	got = pread(file, text, sizeof(text), 0);
	*met = got > 0 && text[0] == '0';
	while (write(file, "0", 1) != 1)
		require_equal(errno, EFAULT);
	close(file);
	return err;
}

static _Noreturn void attempt(const struct call *call, unsigned int nth)
{
	bool met;
	int err;

	call->prepare();
	err = make_failing(call, nth, &met);
	printf("%u: %s\n", nth, !err ? "made" : *why.text ? why.text : strerror(-err));
	fflush(stdout);
	if (err) {
		require(met);
		call->check_undone(err);
		require_equal(call->make(), 0);
	}
	call->use();
	_exit(met ? EXIT_SUCCESS : EXIT_NO_FAILURE_MET);
}

/* Each attempt has a process of its own, since some things are allocated only on first use. */
static void sweep(const struct call *call)
{
	int status = 0;

	find_nic();
	for (unsigned int nth = 1; !status; nth++) {
		pid_t child = new_child();

		if (!child)
			attempt(call, nth);
		status = child_status(child);
	}
	require_equal(status, W_EXITCODE(EXIT_NO_FAILURE_MET, 0));
}

static void require_only(int err, uint64_t cqs, uint64_t qps)
{
	require(err == -ENOMEM || err == -EFAULT);
	require_equal(counter(BRAID_COUNTER_live_cqs), cqs);
	require_equal(counter(BRAID_COUNTER_live_qps), qps);
	require_equal(counter(BRAID_COUNTER_live_regions), 0);
	require_equal(pinned_kib(), 0);
}

/* So that the next mapping needs a page table of its own. It first fills the small gaps. */
static void leave_mapped_pages_behind(void)
{
	uint8_t *far = new_memory(2 * TABLE_SPAN, PROT_NONE);

	while (new_memory(PAGE, PROT_NONE) > far)
		;
}

static int open_context(void)
{
	return backend->open(&info, NULL, &device, &why);
}

static int make_cq(void)
{
	return backend->create_cq(device, DEPTH, &cq, &why);
}

static int make_qp(void)
{
	return backend->create_qp(device, &qp_params, &qp, &address, &why);
}

static void use_region(void)
{
	uint8_t *last = memory + REGION_SIZE - PAGE;

	pattern_fill(memory, PAGE, 1);
	require_equal(write_to_self(memory, region.key, last, region.key, PAGE), 0);
	pattern_require(last, PAGE, 1);
	backend->destroy_region(device, &region);
	close_queues();
}

static void use_qp(void)
{
	uint8_t *pages = new_memory(2 * PAGE, PROT_READ | PROT_WRITE);

	region = new_region(pages, 2 * PAGE);
	pattern_fill(pages, PAGE, 1);
	require_equal(write_to_self(pages, region.key, pages + PAGE, region.key, PAGE), 0);
	pattern_require(pages + PAGE, PAGE, 1);
	close_queues();
}

static void use_cq(void)
{
	require_equal(make_qp(), 0);
	use_qp();
}

static void use_context(void)
{
	require_equal(make_cq(), 0);
	use_cq();
}

static void check_no_context(int err)
{
	require(err == -ENOMEM || err == -EFAULT);
}

/* With its two mappings, its protection domain and its completion channel. */
PROMISE(context)
{
	sweep(&(struct call){ leave_mapped_pages_behind, open_context, check_no_context,
			      use_context });
}

static void prepare_cq(void)
{
	require_equal(open_context(), 0);
	leave_mapped_pages_behind();
}

static void check_no_cq(int err)
{
	require_only(err, 0, 0);
}

PROMISE(completion_queue)
{
	sweep(&(struct call){ prepare_cq, make_cq, check_no_cq, use_cq });
}

static void prepare_qp(void)
{
	require_equal(open_context(), 0);
	require_equal(make_cq(), 0);
	leave_mapped_pages_behind();
}

static void check_no_qp(int err)
{
	require_only(err, 1, 0);
}

PROMISE(queue_pair)
{
	sweep(&(struct call){ prepare_qp, make_qp, check_no_qp, use_qp });
}

/* All but the last page exist, so that pinning has a page to allocate, but only one. */
static void prepare_region(void)
{
	open_queues();
	memory = new_memory(REGION_SIZE, PROT_READ | PROT_WRITE);
	memset(memory, 0, REGION_SIZE - PAGE);
}

static int make_region(void)
{
	return backend->create_region(device, memory, REGION_SIZE, BRAID_ACCESS_ALL, &region);
}

static void check_no_region(int err)
{
	require_only(err, 1, 1);
}

PROMISE(memory_region)
{
	sweep(&(struct call){ prepare_region, make_region, check_no_region, use_region });
}

static int make_dmabuf_region(void)
{
	return backend->create_dmabuf_region(device, dmabuf, 0, REGION_SIZE, (uintptr_t)memory,
					     BRAID_ACCESS_ALL, &region);
}

PROMISE(dmabuf_region)
{
	int file = pages_file(REGION_SIZE, MFD_ALLOW_SEALING);

	dmabuf = pages_dmabuf(file, REGION_SIZE);
	memory = pages_map(NULL, REGION_SIZE, READ_WRITE, MAP_SHARED, file);
	sweep(&(struct call){ open_queues, make_dmabuf_region, check_no_region, use_region });
}

static int write_slot(int file)
{
	char slot[sizeof("0000:00:00.000")];
	int length = snprintf(slot, sizeof(slot), "%04x:%02x:%02x.%x", info.pci.domain,
			      info.pci.bus, info.pci.device, info.pci.function);

	return write(file, slot, length) < 0 ? -errno : 0;
}

static void unbind(void)
{
	require_equal(write_slot(open(DRIVER "unbind", O_WRONLY)), 0);
	bind_file = open(DRIVER "bind", O_WRONLY);
}

static int probe_nic(void)
{
	return write_slot(bind_file);
}

static bool exists(const char *pattern)
{
	glob_t found;
	int result = glob(pattern, 0, NULL, &found);

	globfree(&found);
	return result == 0;
}

/* The PCI core and sysfs have several errors for want of memory. */
static void check_unbound(int err)
{
	require(!exists(DRIVER "*:*") && !exists("/sys/class/infiniband*/*[0-9]"));
	require(!exists("/proc/irq/*/braid*"));
}

/* The RDMA core counts a device as registered even if it could not give it a node. */
static void use_nic(void)
{
	require(exists("/sys/class/infiniband/braid0"));
	if (exists(BRAID_UVERBS_NODES "/uverbs0")) {
		require_equal(open_context(), 0);
		use_context();
	}
}

PROMISE(probe)
{
	sweep(&(struct call){ unbind, probe_nic, check_unbound, use_nic });
}

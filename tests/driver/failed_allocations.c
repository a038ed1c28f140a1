// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fault injection for the driver's error paths. Each case fails the first allocation or user copy
 * of one set-up call, then the second, and so on, until the call finishes without reaching the
 * failure. It prints the result of each attempt. The cases need the debug kernel, on which
 * test_debug_kernel.py sets up fault injection.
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

#include "tests/harness/bare_verbs.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/test.h"

#define DRIVER "/sys/bus/pci/drivers/braid/"

/* How many bytes one page of a page table covers, for the CPU and for the NIC alike. */
#define TABLE_SPAN (2 * MIB)
#define MR_SIZE (TABLE_SPAN + 2 * PAGE)

#define EXIT_NOT_INJECTED 2

/* A call under test. */
struct call {
	void (*prepare)(void); /* runs first, with no fault injection */
	int (*make)(void); /* the call itself */
	void (*check_undone)(int err); /* checks that a failed call left nothing behind */
	void (*use)(void); /* checks that the object works, once the call has succeeded */
};

static struct braid_mr mr;
static uint8_t *memory;
static int dmabuf, bind_file;

/*
 * Makes the call with its nth allocation or user copy failing, and returns the call's result.
 * *injected says whether the call made that many.
 */
static int call_with_fail_nth(const struct call *call, unsigned int nth, bool *injected)
{
	int file = open("/proc/thread-self/fail-nth", O_RDWR);
	char text[16];
	int length = snprintf(text, sizeof(text), "%u", nth);
	ssize_t got;
	int err;

	ASSERT(file >= 0);
	ASSERT_EQUAL(write(file, text, length), length);
	err = call->make();
	/* This read is a user copy too, so it may be the one that fails. */
	got = pread(file, text, sizeof(text), 0);
	*injected = got > 0 && text[0] == '0';
	while (write(file, "0", 1) != 1)
		ASSERT_EQUAL(errno, EFAULT);
	close(file);
	return err;
}

static _Noreturn void attempt(const struct call *call, unsigned int nth)
{
	bool injected;
	int err;

	call->prepare();
	err = call_with_fail_nth(call, nth, &injected);
	printf("%u: %s\n", nth, !err ? "made" : *why.text ? why.text : strerror(-err));
	fflush(stdout);
	if (err) {
		ASSERT(injected);
		call->check_undone(err);
		ASSERT_EQUAL(call->make(), 0);
	}
	call->use();
	_exit(injected ? EXIT_SUCCESS : EXIT_NOT_INJECTED);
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
	ASSERT_EQUAL(status, W_EXITCODE(EXIT_NOT_INJECTED, 0));
}

static void assert_nothing_leaked(int err, uint64_t cqs, uint64_t qps)
{
	ASSERT(err == -ENOMEM || err == -EFAULT);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_cqs), cqs);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_qps), qps);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_regions), 0);
	ASSERT_EQUAL(pinned_kib(), 0);
}

/*
 * Uses up the gaps between the existing mappings, so that the next mmap() lands where the kernel
 * has to allocate a page table.
 */
static void force_new_page_table(void)
{
	uint8_t *far = new_memory(2 * TABLE_SPAN, PROT_NONE);

	while (new_memory(PAGE, PROT_NONE) > far)
		;
}

static int open_ucontext(void)
{
	return backend->open(&info, NULL, &device, &why);
}

static int make_cq(void)
{
	return backend->create_cq(device, DEPTH, NULL, &cq, &why);
}

static int make_qp(void)
{
	return backend->create_qp(device, &qp_params, &qp, &address, &why);
}

static void use_mr(void)
{
	uint8_t *last = memory + MR_SIZE - PAGE;

	pattern_fill(memory, PAGE, 1);
	ASSERT_EQUAL(write_to_self(memory, mr.key, last, mr.key, PAGE), 0);
	pattern_require(last, PAGE, 1);
	backend->dereg_mr(device, &mr);
	close_queues();
}

static void use_qp(void)
{
	uint8_t *pages = new_memory(2 * PAGE, PROT_READ | PROT_WRITE);

	mr = new_mr(pages, 2 * PAGE);
	pattern_fill(pages, PAGE, 1);
	ASSERT_EQUAL(write_to_self(pages, mr.key, pages + PAGE, mr.key, PAGE), 0);
	pattern_require(pages + PAGE, PAGE, 1);
	close_queues();
}

static void use_cq(void)
{
	ASSERT_EQUAL(make_qp(), 0);
	use_qp();
}

static void use_ucontext(void)
{
	ASSERT_EQUAL(make_cq(), 0);
	use_cq();
}

static void check_no_ucontext(int err)
{
	ASSERT(err == -ENOMEM || err == -EFAULT);
}

/* Opening the device also maps the doorbell and status, and creates a PD and a channel. */
TEST(alloc_ucontext)
{
	sweep(&(struct call){ force_new_page_table, open_ucontext, check_no_ucontext,
			      use_ucontext });
}

static void prepare_cq(void)
{
	ASSERT_EQUAL(open_ucontext(), 0);
	force_new_page_table();
}

static void check_no_cq(int err)
{
	assert_nothing_leaked(err, 0, 0);
}

TEST(create_cq)
{
	sweep(&(struct call){ prepare_cq, make_cq, check_no_cq, use_cq });
}

static void prepare_qp(void)
{
	ASSERT_EQUAL(open_ucontext(), 0);
	ASSERT_EQUAL(make_cq(), 0);
	force_new_page_table();
}

static void check_no_qp(int err)
{
	assert_nothing_leaked(err, 1, 0);
}

TEST(create_qp)
{
	sweep(&(struct call){ prepare_qp, make_qp, check_no_qp, use_qp });
}

static void prepare_attach(void)
{
	node_fd = open_node();
	force_new_page_table();
}

static int attach(void)
{
	return braid_uverbs_attach(node_fd, info.name, &device, &async_fd, &why);
}

/* A descriptor can have only one ucontext, so the next attempt needs another. */
static void check_not_attached(int err)
{
	check_no_ucontext(err);
	close(node_fd);
	node_fd = open_node();
}

static void prepare_srq(void)
{
	attach_for_verbs();
	force_new_page_table();
}

static int make_srq(void)
{
	const struct braid_srq_params params = srq_params();

	return backend->create_srq(device, &params, &srq, &why);
}

static int make_verbs_qp(void)
{
	const struct braid_qp_params params = verbs_params(BRAID_QPT_RC, &srq);

	return backend->create_qp(device, &params, &qp, &address, &why);
}

static int fail_verbs_qp(void)
{
	return move_qp(&qp, BRAID_QPS_ERR, &address);
}

static void use_failed_qp(void)
{
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, QP_COOKIE);
	backend->destroy_qp(device, &qp);
	backend->destroy_srq(device, &srq);
	backend->destroy_cq(device, &cq);
}

static void use_verbs_qp(void)
{
	connect_qp(&qp, BRAID_QPS_RTS, &address);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
	ASSERT_EQUAL(fail_verbs_qp(), 0);
	use_failed_qp();
}

static void use_srq(void)
{
	ASSERT_EQUAL(make_verbs_qp(), 0);
	use_verbs_qp();
}

static void use_attached(void)
{
	ASSERT_EQUAL(backend->alloc_pd(device, &pd) ?: make_cq() ?: make_srq(), 0);
	use_srq();
}

TEST(attach_ucontext)
{
	sweep(&(struct call){ prepare_attach, attach, check_not_attached, use_attached });
}

TEST(create_srq)
{
	sweep(&(struct call){ prepare_srq, make_srq, check_no_qp, use_srq });
}

static void prepare_verbs_qp(void)
{
	attach_for_verbs();
	ASSERT_EQUAL(make_srq(), 0);
	force_new_page_table();
}

TEST(create_verbs_qp)
{
	sweep(&(struct call){ prepare_verbs_qp, make_verbs_qp, check_no_qp, use_verbs_qp });
}

static void check_still_in_rts(int err)
{
	assert_nothing_leaked(err, 1, 1);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

TEST(modify_qp)
{
	sweep(&(struct call){ open_verbs_queues, fail_verbs_qp, check_still_in_rts,
			      use_failed_qp });
}

/* All pages but the last are touched, so that pinning has exactly one page to allocate. */
static void prepare_mr(void)
{
	open_queues();
	memory = new_memory(MR_SIZE, PROT_READ | PROT_WRITE);
	memset(memory, 0, MR_SIZE - PAGE);
}

static int reg_mr(void)
{
	return backend->reg_mr(device, memory, MR_SIZE, BRAID_ACCESS_ALL, NULL, &mr);
}

static void check_no_mr(int err)
{
	assert_nothing_leaked(err, 1, 1);
}

TEST(register_mr)
{
	sweep(&(struct call){ prepare_mr, reg_mr, check_no_mr, use_mr });
}

static int reg_dmabuf_mr(void)
{
	return backend->reg_dmabuf_mr(device, NULL, dmabuf, 0, MR_SIZE, (uintptr_t)memory,
				      BRAID_ACCESS_ALL, &mr);
}

TEST(register_dmabuf)
{
	int file = pages_file(MR_SIZE, MFD_ALLOW_SEALING);

	dmabuf = pages_dmabuf(file, MR_SIZE);
	memory = pages_map(NULL, MR_SIZE, READ_WRITE, MAP_SHARED, file);
	sweep(&(struct call){ open_queues, reg_dmabuf_mr, check_no_mr, use_mr });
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
	ASSERT_EQUAL(write_slot(open(DRIVER "unbind", O_WRONLY)), 0);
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

/* The errno is not checked, since the PCI core and sysfs have several for a lack of memory. */
static void check_unbound(int err)
{
	ASSERT(!exists(DRIVER "*:*") && !exists("/sys/class/infiniband*/*[0-9]"));
	ASSERT(!exists("/proc/irq/*/braid*"));
}

/* The RDMA core registers a device even if it failed to create its uverbs node. */
static void use_nic(void)
{
	ASSERT(exists("/sys/class/infiniband/braid0"));
	if (exists(BRAID_UVERBS_NODES "/uverbs0")) {
		ASSERT_EQUAL(open_ucontext(), 0);
		use_ucontext();
	}
}

TEST(probe)
{
	sweep(&(struct call){ unbind, probe_nic, check_unbound, use_nic });
}

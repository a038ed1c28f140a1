// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases for the verbs, mappings and limits of braid.ko. They use the PCI back end without the
 * provider, and test_driver.py runs them as root in a guest.
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/inet.h"
#include "libbraid/device/uverbs_call.h"
#include "tests/harness/bare_device.h"
#include "tests/harness/pattern.h"
#include "tests/harness/test.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_regs.h"

#define NOBODY 65534
/* How many bytes one leaf of an MR's page table covers. */
#define LEAF (BRAID_LEAF_ENTRIES * PAGE)

TEST(page_tables_of_every_shape_place_each_byte)
{
	static const size_t lengths[] = { 1, PAGE, LEAF - PAGE, LEAF, LEAF + 1, 2 * LEAF + 5 };

	open_queues();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i], span = length + 2 * PAGE;
		uint8_t *from = new_memory(span, PROT_READ | PROT_WRITE);
		uint8_t *to = new_memory(span, PROT_READ | PROT_WRITE) + PAGE - 1;
		struct braid_mr source = new_mr(from, length);
		struct braid_mr target = new_mr(to, length);

		pattern_fill(from, span, i);
		ASSERT_EQUAL(write_to_self(from, source.key, to, target.key, length), 0);
		pattern_require(to, length, i);
		ASSERT_EQUAL(to[-1] | to[length], 0);
	}
	ASSERT(counter(BRAID_COUNTER_writes) >= ARRAY_SIZE(lengths));
}

TEST(deregistered_mr_is_unpinned_and_refuses_its_key)
{
	uint8_t *memory = new_memory(2 * PAGE, PROT_READ | PROT_WRITE);
	struct braid_mr source, target;

	open_queues();
	source = new_mr(memory, PAGE);
	target = new_mr(memory + PAGE, PAGE);
	ASSERT_EQUAL(pinned_kib(), 2 * PAGE / KIB);
	backend->dereg_mr(device, &target);
	ASSERT_EQUAL(pinned_kib(), PAGE / KIB);
	memory[0] = 1;
	ASSERT_EQUAL(write_to_self(memory, source.key, memory + PAGE, target.key, 1),
		     BRAID_STATUS_REMOTE_ACCESS);
	ASSERT_EQUAL(memory[PAGE], 0);
}

TEST(pages_are_pinned_only_as_the_process_may_use_them)
{
	static const char constant[] = "read-only";
	struct braid_mr mr;

	open_queues();
	ASSERT_EQUAL(backend->reg_mr(device, constant, sizeof(constant), BRAID_ACCESS_REMOTE_READ,
				     NULL, &mr),
		     0);
	ASSERT_EQUAL(backend->reg_mr(device, constant, sizeof(constant), BRAID_ACCESS_REMOTE_WRITE,
				     NULL, &mr),
		     -EFAULT);
	ASSERT_EQUAL(backend->reg_mr(device, (void *)PAGE, 1, 0, NULL, &mr), -EFAULT);
	ASSERT_EQUAL(backend->reg_mr(device, constant, 0, 0, NULL, &mr), -EINVAL);
}

TEST(ordinary_user_pins_up_to_the_limit)
{
	struct rlimit limit = { 16 * PAGE, 16 * PAGE };
	uint8_t *memory = new_memory(limit.rlim_cur, PROT_READ | PROT_WRITE);
	struct braid_mr all, more;
	struct braid_device *limited;

	open_queues();
	ASSERT_EQUAL(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
	ASSERT_EQUAL(device->pin_limit, UINT64_MAX);
	ASSERT_EQUAL(setuid(NOBODY), 0);
	ASSERT_EQUAL(backend->open(&info, NULL, &limited, &why), 0);
	ASSERT_EQUAL(limited->pin_limit, limit.rlim_cur);
	for (int round = 0; round < 20; round++) {
		ASSERT_EQUAL(backend->reg_mr(limited, memory, limit.rlim_cur, 0, NULL, &all), 0);
		ASSERT_EQUAL(backend->reg_mr(limited, memory, 1, 0, NULL, &more), -ENOMEM);
		backend->dereg_mr(limited, &all);
	}
	backend->close(limited);
}

TEST(mmap_beyond_the_locked_memory_limit_fails_with_enomem)
{
	struct rlimit none = { 0 };

	open_queues();
	ASSERT_EQUAL(mlockall(MCL_FUTURE), 0);
	ASSERT_EQUAL(setrlimit(RLIMIT_MEMLOCK, &none), 0);
	ASSERT_EQUAL(setuid(NOBODY), 0);
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &cq, &why), -ENOMEM);
	ASSERT(strstr(why.text, "map a completion queue"));
}

TEST(bad_queue_sizes_are_refused)
{
	struct braid_qp_params deep = qp_params, no_timeout = qp_params;
	struct braid_rings rings;

	open_queues();
	deep.send_depth = 2 * BRAID_MAX_SEND_DEPTH;
	no_timeout.timeout_ms = 0;
	ASSERT_EQUAL(backend->create_cq(device, 3, NULL, &rings, &why), -EINVAL);
	ASSERT_EQUAL(backend->create_cq(device, 1U << 31, NULL, &rings, &why), -EINVAL);
	ASSERT_EQUAL(backend->create_qp(device, &deep, &rings, &address, &why), -EINVAL);
	ASSERT_EQUAL(backend->create_qp(device, &no_timeout, &rings, &address, &why), -EINVAL);
}

TEST(ucontexts_run_out_with_the_doorbell_pages)
{
	struct braid_device *others[BRAID_DOORBELL_PAGES];

	open_queues();
	for (int i = 1; i < BRAID_DOORBELL_PAGES; i++)
		ASSERT_EQUAL(backend->open(&info, NULL, &others[i], &why), 0);
	ASSERT_EQUAL(backend->open(&info, NULL, &others[0], &why), -ENOSPC);
	backend->close(others[1]);
	ASSERT_EQUAL(backend->open(&info, NULL, &others[0], &why), 0);
}

static int get_context(const void *request, uint16_t size, void *reply, uint16_t reply_size)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_in(UVERBS_ATTR_UHW_IN, request, size),
		braid_uverbs_out(UVERBS_ATTR_UHW_OUT, reply, reply_size),
	};
	char path[64];
	int fd, err;

	find_nic();
	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", info.node);
	fd = open(path, O_RDWR | O_CLOEXEC);
	memset(reply, 0xff, reply_size);
	err = braid_uverbs_call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, attributes,
				ARRAY_SIZE(attributes));
	close(fd);
	return err;
}

TEST(abi_version_1_is_refused)
{
	const uint32_t request[2] = { 1 };
	uint8_t reply[32];

	ASSERT_EQUAL(get_context(request, sizeof(request), reply, sizeof(reply)), -EPROTO);
}

TEST(longer_request_and_unknown_features_are_refused_only_if_they_matter)
{
	struct {
		struct braid_abi_context_request known;
		uint64_t later;
	} request = { { .abi_version = BRAID_ABI_VERSION, .features_supported = 0x8000 }, 0 };
	struct {
		struct braid_abi_context_reply known;
		uint64_t later;
	} reply;

	ASSERT_EQUAL(get_context(&request, sizeof(request), &reply, sizeof(reply)), 0);
	ASSERT(!reply.known.features && !reply.later && reply.known.doorbell.size);
	ASSERT_EQUAL(get_context(&request, sizeof(uint32_t), &reply, sizeof(uint64_t)), 0);
	request.later = 1;
	ASSERT_EQUAL(get_context(&request, sizeof(request), &reply, sizeof(reply)), -EOPNOTSUPP);
	request.later = 0;
	request.known.features_required = 0x8000;
	ASSERT_EQUAL(get_context(&request, sizeof(request), &reply, sizeof(reply)), -EOPNOTSUPP);
}

TEST(mr_has_a_chosen_key_and_offsets_if_it_asks)
{
	const struct braid_mr_options options = { .has_iova = true,
						  .has_chosen_key = true,
						  .chosen_key = 77 };
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_mr whole, part, second;

	open_queues();
	whole = new_mr(memory, PAGE);
	ASSERT_EQUAL(backend->reg_mr(device, memory + 100, 50, BRAID_ACCESS_ALL, &options, &part),
		     0);
	ASSERT_EQUAL(backend->reg_mr(device, memory, 1, 0, &options, &second), -EEXIST);
	memory[0] = 9;
	ASSERT_EQUAL(write_to_self(memory, whole.key, (void *)49, 77, 1), 0);
	ASSERT_EQUAL(memory[149], 9);
	ASSERT_EQUAL(write_to_self(memory, whole.key, (void *)50, 77, 1),
		     BRAID_STATUS_REMOTE_ACCESS);
}

TEST(qp_takes_verbs_keys_order_a_nonce_and_a_second_cq)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_qp_params params = qp_params;
	struct braid_rings receive_cq, unused;
	const struct braid_cqe *immediate;
	struct braid_mr mr;

	open_queues();
	backend->destroy_qp(device, &qp);
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &receive_cq, &why), 0);
	params.receive_cq = &receive_cq;
	params.nonce = 42;
	params.flags = 0x8000;
	ASSERT_EQUAL(backend->create_qp(device, &params, &unused, &address, &why), -EOPNOTSUPP);
	params.flags = BRAID_QP_ORDERED | BRAID_QP_VERBS_KEYS;
	ASSERT_EQUAL(backend->create_qp(device, &params, &qp, &address, &why), 0);
	ASSERT_EQUAL(le64toh(address.nonce), 42);

	mr = new_mr(memory, PAGE);
	memory[0] = 9;
	ASSERT_EQUAL(write_to_self(memory, mr.verbs_key, memory + 1, mr.key, 1),
		     BRAID_STATUS_REMOTE_ACCESS);
	ASSERT_EQUAL(write_to_self(memory, mr.verbs_key, memory + 1, mr.verbs_key, 1), 0);
	ASSERT_EQUAL(memory[1], 9);
	ASSERT_EQUAL(execute((struct braid_sqe){ .opcode = BRAID_OP_WRITE_IMMEDIATE,
						 .destination = address }),
		     0);
	immediate = receive_cq.memory + BRAID_RING_OFFSET;
	ASSERT_EQUAL(immediate->flags, BRAID_CQE_PHASE | BRAID_CQE_IMMEDIATE);
}

TEST(status_page_cannot_be_made_writable)
{
	open_queues();
	ASSERT_EQUAL(mprotect((void *)device->gone, PAGE, PROT_READ | PROT_WRITE), -1);
	ASSERT_EQUAL(errno, EACCES);
}

/* Counts how many of the device's four mappings exist. msync() fails on an unmapped page. */
static int count_mapped(void)
{
	void *pages[] = { (void *)device->doorbell, (void *)device->gone, cq.memory, qp.memory };
	int mapped = 0;

	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		mapped += !msync(pages[i], PAGE, MS_ASYNC);
	return mapped;
}

TEST(forked_child_inherits_no_mapping)
{
	pid_t child;
	int status;

	open_queues();
	child = fork();
	if (!child)
		_exit(count_mapped());
	ASSERT_EQUAL(waitpid(child, &status, 0), child);
	ASSERT_EQUAL(status, 0);
	ASSERT_EQUAL(count_mapped(), 4);
}

/* test_driver.py checks that this case causes exactly one interrupt. */
TEST(armed_cq_gets_a_completion)
{
	struct braid_cq_control *control;

	open_queues();
	control = cq.memory;
	__atomic_store_n(&control->armed, htole32(1), __ATOMIC_SEQ_CST);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

/* test_driver.py uses this case as a health check, and to inspect a process that has an MR. */
TEST(mr_is_written_in_place)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_mr mr;

	open_queues();
	mr = new_mr(memory, PAGE);
	run_meanwhile("true");
	ASSERT_EQUAL(write_to_self(memory, mr.key, memory + 1, mr.key, 1), 0);
	ASSERT(!*device->gone);
}

/* The shell command removes the device. The process's mappings must stay safe to use. */
TEST(process_outlives_the_device)
{
	uint8_t *memory = new_memory(PAGE, PROT_READ | PROT_WRITE);
	struct braid_mr mr;
	struct braid_rings rings;
	struct braid_cqe before;

	open_queues();
	mr = new_mr(memory, PAGE);
	ASSERT_EQUAL(write_to_self(memory, mr.key, memory + 1, mr.key, 1), 0);
	memcpy(&before, cq.memory + BRAID_RING_OFFSET, sizeof(before));
	ASSERT(!*device->gone);
	run_meanwhile("echo 1 > /sys/class/infiniband/braid0/device/reset");
	ASSERT(*device->gone && !*mr.mr_valid);
	ASSERT_EQUAL(pinned_kib(), 0);

	*device->doorbell = htole32(qp.number);
	memset(qp.memory, 0xff, qp.size);
	ASSERT(!memcmp(cq.memory + BRAID_RING_OFFSET, &before, sizeof(before)));
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &rings, &why), -EIO);
	ASSERT(strstr(why.text, "reset"));
	backend->dereg_mr(device, &mr);
	close_queues();
}

TEST(nic_is_listed)
{
	char text[BRAID_SOCKADDR_TEXT];

	find_nic();
	printf("%s %04x:%02x:%02x.%x %s\n", info.name, info.pci.domain, info.pci.bus,
	       info.pci.device, info.pci.function,
	       braid_format_sockaddr(&(struct braid_sockaddr){ .ip = info.ip }, text));
}

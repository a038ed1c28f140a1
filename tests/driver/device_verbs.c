// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Test cases for what BRAID_FEATURE_VERBS adds to braid.ko: verbs QPs, SRQs, PDs and events. They use
 * the PCI back end without a provider, and test_driver.py runs them as root in a guest.
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "uapi/braid_gid.h"
#include "libbraid/device/uverbs_device.h"
#include "tests/harness/bare_verbs.h"
#include "tests/harness/test.h"

#define OTHER_COOKIE 7

static struct braid_mr mr_at(const struct braid_pd *in, void *start, size_t length, uint64_t iova)
{
	const struct braid_mr_options options = { .pd = in, .has_iova = true, .iova = iova };
	struct braid_mr mr;

	ASSERT_EQUAL(backend->reg_mr(device, start, length, BRAID_ACCESS_ALL, &options, &mr), 0);
	return mr;
}

static int write_byte(uintptr_t from, const struct braid_mr *source, uintptr_t to,
		      const struct braid_mr *target)
{
	return write_to_self((void *)from, source->verbs_key, (void *)to, target->verbs_key, 1);
}

static int try_qp(struct braid_qp_params params)
{
	struct braid_address unused;
	struct braid_rings rings;

	return backend->create_qp(device, &params, &rings, &unused, &why);
}

static int try_srq(struct braid_srq_params params)
{
	struct braid_rings rings;

	return backend->create_srq(device, &params, &rings, &why);
}

TEST(mr_is_addressed_from_its_iova_and_only_in_its_pd)
{
	const uint64_t iova = 5 * PAGE + 100;
	uint8_t *memory = new_memory(2 * PAGE, READ_WRITE);
	struct braid_mr_options options = { .pd = &pd, .has_iova = true, .iova = iova + 1 };
	struct braid_mr own, foreign;
	struct braid_pd other;

	open_verbs_queues();
	ASSERT_EQUAL(backend->alloc_pd(device, &other), 0);
	ASSERT_EQUAL(backend->reg_mr(device, memory + 100, 50, 0, &options, &own), -EINVAL);
	options.iova = UINT64_MAX;
	ASSERT_EQUAL(backend->reg_mr(device, memory + PAGE - 1, 2, 0, &options, &own), -EINVAL);
	own = mr_at(&pd, memory + 100, 50, iova);
	foreign = mr_at(&other, memory + 100, 50, iova);

	memory[100] = 9;
	ASSERT_EQUAL(write_byte(iova, &own, iova + 49, &own), 0);
	ASSERT_EQUAL(memory[149], 9);
	ASSERT(write_byte(iova, &own, iova + 1, &foreign) != BRAID_STATUS_OK);
	ASSERT_EQUAL(memory[101], 0);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, QP_COOKIE);
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, QP_COOKIE);
	backend->destroy_qp(device, &qp);
	ASSERT_EQUAL(qp.events_read, 2);
}

TEST(attached_device_has_no_default_pd_and_leaves_the_descriptor_open)
{
	struct braid_srq_params params;

	attach_for_verbs();
	params = srq_params();
	ASSERT_EQUAL(try_srq(params), 0);
	params.pd = NULL;
	ASSERT_EQUAL(try_srq(params), -ENOENT);
	backend->close(device);
	ASSERT(fcntl(node_fd, F_GETFD) >= 0 && fcntl(async_fd, F_GETFD) == FD_CLOEXEC);
}

TEST(freed_pd_is_refused)
{
	attach_for_verbs();
	backend->dealloc_pd(device, &pd);
	ASSERT_EQUAL(try_srq(srq_params()), -ENOENT);
}

TEST(events_name_the_queue_that_raised_them)
{
	struct braid_qp_params params;
	struct braid_srq_control *control;
	struct braid_rings responder, receive_cq;
	struct braid_address peer;

	open_verbs_queues();
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &receive_cq, &why), 0);
	params = verbs_params(BRAID_QPT_RC, &srq);
	params.receive_cq = &receive_cq;
	params.events.cookie = OTHER_COOKIE;
	ASSERT_EQUAL(backend->create_qp(device, &params, &responder, &peer, &why), 0);
	connect_qp(&responder, BRAID_QPS_RTR, &address);
	ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_RESET, &peer), 0);
	connect_qp(&qp, BRAID_QPS_RTS, &peer);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
	expect_event(IBV_EVENT_COMM_EST, OTHER_COOKIE);

	control = srq.memory;
	for (uint32_t i = 0; i < 2; i++) {
		struct braid_verbs_rqe *rqes = srq.memory + BRAID_RING_OFFSET;

		rqes[i].flags = BRAID_RQE_PHASE;
		control->limit = htole32(1);
		control->armed = htole32(i + 1);
		ASSERT_EQUAL(execute((struct braid_sqe){ .opcode = BRAID_OP_SEND }), 0);
		expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, SRQ_COOKIE);
	}
	ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_SQD, &peer), 0);
	expect_event(IBV_EVENT_SQ_DRAINED, QP_COOKIE);

	backend->destroy_qp(device, &responder);
	backend->destroy_qp(device, &qp);
	backend->destroy_srq(device, &srq);
	ASSERT(responder.events_read == 1 && qp.events_read == 1 && srq.events_read == 2);
}

TEST(destroying_a_qp_withdraws_its_unread_events)
{
	open_verbs_queues();
	ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_ERR, &address), 0);
	ASSERT(has_event(-1));
	backend->destroy_qp(device, &qp);
	ASSERT(!qp.events_read && !has_event(0));
}

/* libibverbs creates a completion channel with write(). */
static int create_channel(void)
{
	struct ib_uverbs_create_comp_channel_resp response = { 0 };
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_create_comp_channel body;
	} command = {
		{ IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, sizeof(command) / 4,
		  sizeof(response) / 4 },
		{ (uintptr_t)&response },
	};

	ASSERT_EQUAL(write(node_fd, &command, sizeof(command)), sizeof(command));
	return (int)response.fd;
}

TEST(cq_event_reaches_its_channel_with_its_cookie)
{
	struct braid_event_target target = { .cookie = OTHER_COOKIE };
	struct ib_uverbs_comp_event_desc event;
	struct braid_qp_params params;

	attach_for_verbs();
	target.fd = async_fd;
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, &target, &cq, &why), -EBADF);
	target.fd = create_channel();
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, &target, &cq, &why), 0);
	params = verbs_params(BRAID_QPT_RC, NULL);
	ASSERT_EQUAL(backend->create_qp(device, &params, &qp, &address, &why), 0);
	connect_qp(&qp, BRAID_QPS_RTS, &address);

	((struct braid_cq_control *)cq.memory)->armed = htole32(1);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
	ASSERT_EQUAL(read(target.fd, &event, sizeof(event)), sizeof(event));
	ASSERT_EQUAL(event.cq_handle, OTHER_COOKIE);
	backend->destroy_qp(device, &qp);
	backend->destroy_cq(device, &cq);
	ASSERT_EQUAL(cq.events_read, 1);
}

TEST(gid_table_has_one_entry_that_names_the_nic)
{
	struct ib_uverbs_gid_entry entries[4];
	uint64_t count;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_constant(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, sizeof(entries[0])),
		OUT(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries),
		OUT(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count),
	};
	uint16_t port;

	open_verbs_queues();
	ASSERT_EQUAL(CALL(to_uverbs(device), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE,
			  attributes),
		     0);
	port = le16toh(address.port);
	ASSERT_EQUAL(count, 1);
	ASSERT_EQUAL(braid_gid_to_port((uint8_t *)entries[0].gid, braid_qpn(port, 1)), port);
	ASSERT(!memcmp(info.ip.bytes, address.ip, sizeof(address.ip)));
}

TEST(bad_verbs_queues_are_refused)
{
	static const uint32_t depths[] = { 0, 3, 2 * BRAID_MAX_RECEIVE_DEPTH, 1U << 31 };
	struct braid_srq_params shared;
	struct braid_qp_params params;

	open_verbs_queues();
	for (size_t i = 0; i < ARRAY_SIZE(depths); i++) {
		shared = srq_params();
		params = verbs_params(BRAID_QPT_UD, NULL);
		shared.depth = params.receive_depth = depths[i];
		ASSERT_EQUAL(try_srq(shared), -EINVAL);
		ASSERT_EQUAL(try_qp(params), -EINVAL);
	}
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QP_TYPES, NULL)), -EOPNOTSUPP);
	ASSERT_EQUAL(try_qp(verbs_params(UINT32_MAX, NULL)), -EOPNOTSUPP);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_PLAIN, &srq)), -EOPNOTSUPP);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_RC, &cq)), -EINVAL);
	params = verbs_params(BRAID_QPT_SRD, NULL);
	params.nonce = 1;
	ASSERT_EQUAL(try_qp(params), -EINVAL);
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_qps), 1);
}

TEST(largest_verbs_queues_are_granted)
{
	struct braid_srq_params shared;
	struct braid_qp_params params;

	attach_for_verbs();
	shared = srq_params();
	params = verbs_params(BRAID_QPT_RC, NULL);
	params.send_depth = BRAID_MAX_SEND_DEPTH;
	shared.depth = params.receive_depth = BRAID_MAX_RECEIVE_DEPTH;
	ASSERT_EQUAL(backend->create_srq(device, &shared, &srq, &why), 0);
	ASSERT_EQUAL(backend->create_qp(device, &params, &qp, &address, &why), 0);
	ASSERT_EQUAL(srq.size, braid_srq_memory_size(shared.depth));
	ASSERT_EQUAL(qp.size, braid_verbs_qp_memory_size(params.send_depth, params.receive_depth));
}

static int create_qp_of_types(enum ib_uverbs_qp_type standard, enum braid_qp_type type)
{
	struct braid_abi_qp_request request = { .timeout_ms = 1, .type = type };
	struct ib_uverbs_qp_cap cap = { .max_send_wr = 1, .max_recv_wr = 1 }, granted;
	uint32_t qpn;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE, pd.handle),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, cq.handle),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, cq.handle),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_USER_HANDLE, 0),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_TYPE, standard),
		IN(UVERBS_ATTR_CREATE_QP_CAP, cap),
		IN(UVERBS_ATTR_UHW_IN, request),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_CAP, granted),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, qpn),
	};

	return CALL(to_uverbs(device), UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, attributes);
}

TEST(standard_qp_type_must_agree_with_the_request)
{
	attach_for_verbs();
	ASSERT_EQUAL(create_qp_of_types(IB_UVERBS_QPT_RC, BRAID_QPT_RC), 0);
	ASSERT_EQUAL(create_qp_of_types(IB_UVERBS_QPT_RC, BRAID_QPT_PLAIN), -EOPNOTSUPP);
	ASSERT_EQUAL(create_qp_of_types(IB_UVERBS_QPT_UC, BRAID_QPT_RC), -EOPNOTSUPP);
	ASSERT_EQUAL(create_qp_of_types(IB_UVERBS_QPT_DRIVER, BRAID_QPT_UD), -EOPNOTSUPP);
}

static int modify_with_bytes(const void *attr, uint16_t size)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(BRAID_ATTR_MODIFY_QP_HANDLE, qp.handle),
		braid_uverbs_in(BRAID_ATTR_MODIFY_QP_ATTR, attr, size),
	};

	return CALL(to_uverbs(device), UVERBS_OBJECT_QP, BRAID_METHOD_MODIFY_QP, attributes);
}

TEST(bad_modifications_are_refused_and_change_nothing)
{
	struct {
		struct braid_qp_attr known;
		uint64_t later;
	} longer = { { .state = BRAID_QPS_ERR }, 1 };
	struct braid_qp_params params;
	struct braid_address unused;
	struct braid_rings plain;

	open_verbs_queues();
	params = verbs_params(BRAID_QPT_PLAIN, NULL);
	ASSERT_EQUAL(backend->create_qp(device, &params, &plain, &unused, &why), 0);
	ASSERT_EQUAL(move_qp(&plain, BRAID_QPS_ERR, &address), -EINVAL);
	ASSERT_EQUAL(move_qp(&srq, BRAID_QPS_ERR, &address), -EINVAL);
	ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_RTR, &address), -EINVAL);
	ASSERT_EQUAL(move_qp(&qp, UINT8_MAX, &address), -EINVAL);
	ASSERT_EQUAL(modify_with_bytes(NULL, sizeof(longer.known)), -EFAULT);
	ASSERT_EQUAL(modify_with_bytes(&longer, sizeof(longer.known) - 1), -EINVAL);
	ASSERT_EQUAL(modify_with_bytes(&longer, sizeof(longer)), -EOPNOTSUPP);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);

	longer.later = 0;
	ASSERT_EQUAL(modify_with_bytes(&longer, sizeof(longer)), 0);
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, QP_COOKIE);
}

TEST(ucontext_without_the_feature_gets_no_verbs_queues)
{
	struct braid_abi_context_request request = { .abi_version = BRAID_ABI_VERSION };
	struct ib_uverbs_attr attributes[] = { IN(UVERBS_ATTR_UHW_IN, request) };
	static struct uverbs older = { .channel = -1 };

	older.fd = open_node();
	device = &older.device;
	async_fd = -1;
	ASSERT_EQUAL(CALL(&older, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, attributes), 0);
	ASSERT_EQUAL(backend->alloc_pd(device, &pd), 0);
	ASSERT_EQUAL(backend->create_cq(device, DEPTH, NULL, &cq, &why), 0);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_PLAIN, NULL)), 0);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_RC, NULL)), -EOPNOTSUPP);
	ASSERT_EQUAL(try_srq(srq_params()), -EOPNOTSUPP);
}

TEST(child_can_neither_use_nor_harm_its_parents_verbs_queues)
{
	struct braid_pd other;
	pid_t child;

	open_verbs_queues();
	backend->destroy_qp(device, &qp);
	child = new_child();
	if (!child) {
		backend->destroy_srq(device, &srq);
		ASSERT_EQUAL(try_srq(srq_params()), -EACCES);
		ASSERT_EQUAL(backend->alloc_pd(device, &other), -EACCES);
		_exit(0);
	}
	ASSERT_EQUAL(child_status(child), 0);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_UD, &srq)), 0);

	open_verbs_queues();
	child = new_child();
	if (!child) {
		ASSERT_EQUAL(move_qp(&qp, BRAID_QPS_ERR, &address), -EACCES);
		backend->destroy_qp(device, &qp);
		_exit(0);
	}
	ASSERT_EQUAL(child_status(child), 0);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

/* Takes every SRQ, forks a child that inherits the uverbs file, and stops before it exits. */
static _Noreturn void own_every_srq(pid_t *grandchild)
{
	struct braid_srq_params params;
	pid_t pid;

	open_verbs_queues();
	params = srq_params();
	params.depth = 1;
	for (int i = 2; i < BRAID_MAX_SRQS; i++)
		ASSERT_EQUAL(try_srq(params), 0);
	pid = new_child();
	if (!pid)
		_exit(pause());
	*grandchild = pid;
	raise(SIGSTOP);
	_exit(0);
}

TEST(exit_destroys_srqs_after_their_qps_while_a_child_holds_the_descriptor)
{
	pid_t *grandchild = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child;
	int status;

	ASSERT_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	child = new_child();
	if (!child)
		own_every_srq(grandchild);
	ASSERT_EQUAL(waitpid(child, &status, WUNTRACED), child);
	ASSERT(WIFSTOPPED(status));
	attach_for_verbs();
	ASSERT_EQUAL(try_srq(srq_params()), -ENOSPC);
	kill(child, SIGCONT);
	ASSERT_EQUAL(child_status(child), 0);

	/* The new SRQ has an old one's number, and must survive the closing of that one's file. */
	open_verbs_queues();
	ASSERT_EQUAL(counter(BRAID_COUNTER_live_qps), 1);
	kill(*grandchild, SIGKILL);
	child_status(*grandchild);
	ASSERT_EQUAL(try_qp(verbs_params(BRAID_QPT_UD, &srq)), 0);
	ASSERT_EQUAL(write_to_self(NULL, 0, NULL, 0, 0), 0);
}

/* test_driver.py inspects these QPs. The last has a state that the process has made up. */
TEST(qps_of_each_type_exist)
{
	struct braid_address unused;
	struct braid_qp_params params;
	struct braid_rings ud, srd;

	open_verbs_queues();
	params = verbs_params(BRAID_QPT_UD, NULL);
	ASSERT_EQUAL(backend->create_qp(device, &params, &ud, &unused, &why), 0);
	connect_qp(&ud, BRAID_QPS_INIT, &address);
	params.type = BRAID_QPT_SRD;
	ASSERT_EQUAL(backend->create_qp(device, &params, &srd, &unused, &why), 0);
	((struct braid_qp_control *)srd.memory)->state = htole32(1U << 31);
	printf("%u\n", braid_qpn(le16toh(address.port), qp.number));
	run_meanwhile("true");
}

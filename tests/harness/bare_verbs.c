// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/bare_verbs.h"

#include <endian.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/harness/test.h"

#define TIMEOUT_MS 10000

int node_fd, async_fd;
struct braid_pd pd;
struct braid_rings srq;

int open_node(void)
{
	char path[64];
	int fd;

	find_nic();
	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", info.node);
	fd = open(path, O_RDWR | O_CLOEXEC);
	ASSERT(fd >= 0);
	return fd;
}

void attach_for_verbs(void)
{
	node_fd = open_node();
	if (braid_uverbs_attach(node_fd, info.name, &device, &async_fd, &why) ||
	    backend->create_cq(device, DEPTH, NULL, &cq, &why))
		fail("%s", why.text);
	ASSERT_EQUAL(backend->alloc_pd(device, &pd), 0);
}

struct braid_srq_params srq_params(void)
{
	return (struct braid_srq_params){ &pd, DEPTH, { async_fd, SRQ_COOKIE } };
}

struct braid_qp_params verbs_params(enum braid_qp_type type, const struct braid_rings *shared)
{
	return (struct braid_qp_params){
		.cq = &cq,
		.send_depth = DEPTH,
		.receive_depth = shared ? 0 : DEPTH,
		.timeout_ms = TIMEOUT_MS,
		.pd = &pd,
		.type = type,
		.srq = shared,
		.events = { async_fd, QP_COOKIE },
	};
}

void open_verbs_queues(void)
{
	struct braid_srq_params shared;
	struct braid_qp_params params;

	attach_for_verbs();
	shared = srq_params();
	params = verbs_params(BRAID_QPT_RC, &srq);
	if (backend->create_srq(device, &shared, &srq, &why) ||
	    backend->create_qp(device, &params, &qp, &address, &why))
		fail("%s", why.text);
	connect_qp(&qp, BRAID_QPS_RTS, &address);
}

int move_qp(struct braid_rings *which, enum braid_qp_state state, const struct braid_address *peer)
{
	const struct braid_qp_attr attr = {
		.peer = *peer,
		.timeout_ms = htole32(TIMEOUT_MS),
		.access = BRAID_ACCESS_ALL,
		.state = state,
		.notify_drained = state == BRAID_QPS_SQD,
	};

	return backend->modify_qp(device, which, &attr);
}

void connect_qp(struct braid_rings *which, enum braid_qp_state last,
		const struct braid_address *peer)
{
	for (enum braid_qp_state state = BRAID_QPS_INIT; state <= last; state++)
		ASSERT_EQUAL(move_qp(which, state, peer), 0);
}

bool has_event(int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = async_fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

struct ib_uverbs_async_event_desc next_event(void)
{
	struct ib_uverbs_async_event_desc event;

	ASSERT_EQUAL(read(async_fd, &event, sizeof(event)), sizeof(event));
	return event;
}

void expect_event(enum ibv_event_type type, uint64_t cookie)
{
	struct ib_uverbs_async_event_desc event = next_event();

	ASSERT_EQUAL(event.event_type, type);
	ASSERT_EQUAL(event.element, cookie);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Which of a port's transfers fail along with one that timed out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <cmocka.h>

#include "provider/device/port.h"
#include "tests/unit/fake_device.h"

/* More than a port gives the NIC for one peer, so that it still holds some itself. */
#define SENDS 100
#define PENDING (-1)

struct node {
	struct braid_device *device;
	struct pinner pinner;
	struct cq_ring cq;
	struct ring_port port;
	size_t received;
};

struct errand {
	struct coll_transfer transfer;
	uint64_t bytes;
	int status;
};

static struct node *sender, *troubled, *bystander;

static void count(void *owner, const struct braid_address *from, const void *message, size_t length)
{
	((struct node *)owner)->received++;
}

static struct node *node_open(void)
{
	struct node *node = calloc(1, sizeof(*node));
	struct ring_port_config config = {
		.receive_count = 32, .receive_size = COLL_MAX_SHORT, .receive = count, .owner = node
	};

	assert_int_equal(
		fake_device_info.backend->open(&fake_device_info, NULL, &node->device, NULL), 0);
	assert_true(pinner_init(&node->pinner, node->device));
	assert_int_equal(cq_ring_create(&node->cq, node->device, 256, NULL), 0);
	config.pinner = &node->pinner;
	config.cq = &node->cq;
	assert_int_equal(ring_port_open(&node->port, &config, NULL), 0);
	return node;
}

static void node_close(struct node *node)
{
	assert_true(ring_port_idle(&node->port));
	ring_port_close(&node->port);
	cq_ring_destroy(&node->cq, node->device);
	pinner_destroy(&node->pinner);
	fake_device_info.backend->close(node->device);
	free(node);
}

static void node_poll(struct node *node)
{
	for (const struct braid_cqe *cqe; (cqe = cq_ring_peek(&node->cq));) {
		ring_port_take(&node->port, cqe);
		cq_ring_consume(&node->cq);
	}
	ring_port_flush(&node->port);
}

static void note(struct coll_transfer *transfer, enum braid_status status)
{
	struct errand *errand = container_of(transfer, struct errand, transfer);

	assert_int_equal(errand->status, PENDING);
	errand->status = status;
}

static void post(struct errand *errand, enum braid_opcode opcode, const struct node *to)
{
	*errand = (struct errand){ .transfer = { .opcode = opcode,
						 .peer = to->port.qp.address,
						 .bytes = &errand->bytes,
						 .length = sizeof(errand->bytes),
						 .done = note },
				   .status = PENDING };
	sender->port.port.post(&sender->port.port, &errand->transfer);
}

static bool is_not_a_send(const struct braid_sqe *sqe)
{
	return sqe->opcode != BRAID_OP_SEND;
}

/* One transfer to the troubled peer ends with that status. Returns how many sends to it did too. */
static size_t sends_lost_with(enum braid_opcode opcode, enum braid_status status)
{
	struct errand first, same[SENDS], other[SENDS];
	size_t lost = 0;

	fake_fabric = (struct fake_fabric){
		.seed = 1, .pin_limit = UINT64_MAX, .loses = is_not_a_send, .timeout_status = status
	};
	sender = node_open();
	troubled = node_open();
	bystander = node_open();
	post(&first, opcode, troubled);
	ring_port_flush(&sender->port);
	assert_true(fake_fabric_run());
	for (size_t i = 0; i < SENDS; i++) {
		post(&same[i], BRAID_OP_SEND, troubled);
		post(&other[i], BRAID_OP_SEND, bystander);
	}
	do {
		node_poll(sender);
		node_poll(troubled);
		node_poll(bystander);
	} while (fake_fabric_run());

	assert_int_equal(first.status, status);
	for (size_t i = 0; i < SENDS; i++) {
		assert_true(same[i].status == BRAID_STATUS_OK || same[i].status == (int)status);
		assert_int_equal(other[i].status, BRAID_STATUS_OK);
		lost += same[i].status != BRAID_STATUS_OK;
	}
	assert_int_equal(troubled->received, SENDS - lost);
	assert_int_equal(bystander->received, SENDS);
	node_close(sender);
	node_close(troubled);
	node_close(bystander);
	return lost;
}

static void silence_fails_all_that_waits_for_that_peer_alone(void **state)
{
	assert_int_equal(sends_lost_with(BRAID_OP_PROBE, BRAID_STATUS_NEVER_ANSWERED), SENDS);
	assert_int_equal(sends_lost_with(BRAID_OP_READ, BRAID_STATUS_STOPPED_ANSWERING), SENDS);
	assert_int_equal(sends_lost_with(BRAID_OP_WRITE, BRAID_STATUS_LARGE_LOST), SENDS);
}

static void failure_that_the_peer_reported_takes_nothing_with_it(void **state)
{
	assert_int_equal(sends_lost_with(BRAID_OP_READ, BRAID_STATUS_LARGE_LOST), 0);
	assert_int_equal(sends_lost_with(BRAID_OP_WRITE, BRAID_STATUS_REMOTE_ACCESS), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(silence_fails_all_that_waits_for_that_peer_alone),
		cmocka_unit_test(failure_that_the_peer_reported_takes_nothing_with_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

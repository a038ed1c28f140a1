// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests which of a coll_qp's transfers fail along with one that timed out, and its keep-alives. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <cmocka.h>

#include "libbraid/device/coll_qp.h"
#include "tests/device/fake_device.h"

/* This is more than coll_qp posts for one peer, so some sends stay in its backlog. */
#define SENDS 100
#define PENDING (-1)

struct node {
	struct braid_device *device;
	struct mr_cache mr_cache;
	struct cq_ring cq;
	struct coll_qp qp;
	size_t received;
};

struct test_xfer {
	struct coll_xfer xfer;
	uint64_t bytes;
	int status;
};

static struct node *sender, *faulty, *bystander;

static void count(void *owner, const struct braid_address *from, const void *message, size_t length)
{
	((struct node *)owner)->received++;
}

static struct node *node_open(void)
{
	struct node *node = calloc(1, sizeof(*node));
	struct coll_qp_config config = {
		.receive_count = 32, .receive_size = COLL_MAX_SHORT, .receive = count, .owner = node
	};

	assert_int_equal(
		fake_device_info.backend->open(&fake_device_info, NULL, &node->device, NULL), 0);
	assert_true(mr_cache_init(&node->mr_cache, node->device));
	assert_int_equal(cq_ring_create(&node->cq, node->device, 256, NULL, NULL), 0);
	config.mr_cache = &node->mr_cache;
	config.cq = &node->cq;
	assert_int_equal(coll_qp_open(&node->qp, &config, NULL), 0);
	return node;
}

static void node_close(struct node *node)
{
	assert_true(coll_qp_idle(&node->qp));
	coll_qp_close(&node->qp);
	cq_ring_destroy(&node->cq, node->device);
	mr_cache_destroy(&node->mr_cache);
	fake_device_info.backend->close(node->device);
	free(node);
}

static void node_poll(struct node *node)
{
	for (const struct braid_cqe *cqe; (cqe = cq_ring_peek(&node->cq));) {
		coll_qp_handle_cqe(&node->qp, cqe);
		cq_ring_consume(&node->cq);
	}
	coll_qp_flush(&node->qp);
}

static void record_status(struct coll_xfer *xfer, enum braid_status status)
{
	struct test_xfer *test_xfer = container_of(xfer, struct test_xfer, xfer);

	assert_int_equal(test_xfer->status, PENDING);
	test_xfer->status = status;
}

static void post(struct test_xfer *test_xfer, enum braid_opcode opcode, const struct node *to)
{
	*test_xfer = (struct test_xfer){ .xfer = { .opcode = opcode,
						   .peer = to->qp.client.ring.address,
						   .bytes = &test_xfer->bytes,
						   .length = sizeof(test_xfer->bytes),
						   .done = record_status },
					 .status = PENDING };
	sender->qp.transport.post(&sender->qp.transport, &test_xfer->xfer);
}

static bool is_not_a_send(const struct braid_sqe *sqe)
{
	return sqe->opcode != BRAID_OP_SEND;
}

/*
 * Fails one transfer to the faulty peer. Returns how many of the sends to that peer fail with it.
 */
static size_t sends_lost_with(enum braid_opcode opcode, enum braid_status status)
{
	struct test_xfer first, same[SENDS], other[SENDS];
	size_t lost = 0;

	fake_fabric = (struct fake_fabric){
		.seed = 1, .pin_limit = UINT64_MAX, .loses = is_not_a_send, .timeout_status = status
	};
	sender = node_open();
	faulty = node_open();
	bystander = node_open();
	post(&first, opcode, faulty);
	coll_qp_flush(&sender->qp);
	assert_true(fake_fabric_run());
	for (size_t i = 0; i < SENDS; i++) {
		post(&same[i], BRAID_OP_SEND, faulty);
		post(&other[i], BRAID_OP_SEND, bystander);
	}
	do {
		node_poll(sender);
		node_poll(faulty);
		node_poll(bystander);
	} while (fake_fabric_run());

	assert_int_equal(first.status, status);
	for (size_t i = 0; i < SENDS; i++) {
		assert_true(same[i].status == BRAID_STATUS_OK || same[i].status == (int)status);
		assert_int_equal(other[i].status, BRAID_STATUS_OK);
		lost += same[i].status != BRAID_STATUS_OK;
	}
	assert_int_equal(faulty->received, SENDS - lost);
	assert_int_equal(bystander->received, SENDS);
	node_close(sender);
	node_close(faulty);
	node_close(bystander);
	return lost;
}

static void timeout_fails_the_queued_sends_to_that_peer_only(void **state)
{
	assert_int_equal(sends_lost_with(BRAID_OP_KEEPALIVE, BRAID_STATUS_NEVER_ANSWERED), SENDS);
	assert_int_equal(sends_lost_with(BRAID_OP_READ, BRAID_STATUS_STOPPED_ANSWERING), SENDS);
	assert_int_equal(sends_lost_with(BRAID_OP_WRITE, BRAID_STATUS_LARGE_LOST), SENDS);
}

static void failure_that_the_peer_reported_fails_no_queued_send(void **state)
{
	assert_int_equal(sends_lost_with(BRAID_OP_READ, BRAID_STATUS_LARGE_LOST), 0);
	assert_int_equal(sends_lost_with(BRAID_OP_WRITE, BRAID_STATUS_REMOTE_ACCESS), 0);
}

static void keepalives_for_one_peer_share_one_of_the_nics_and_can_be_cancelled(void **state)
{
	struct test_xfer keepalives[SENDS];

	fake_fabric = (struct fake_fabric){ .seed = 1, .pin_limit = UINT64_MAX };
	sender = node_open();
	bystander = node_open();
	for (size_t i = 0; i < SENDS; i++)
		post(&keepalives[i], BRAID_OP_KEEPALIVE, bystander);
	coll_qp_flush(&sender->qp);
	assert_int_equal(sender->qp.client.ring.send_posted, 1);
	coll_keepalive_cancel(&keepalives[0].xfer);
	do
		node_poll(sender);
	while (fake_fabric_run());

	for (size_t i = 0; i < SENDS; i++)
		assert_int_equal(keepalives[i].status, i ? BRAID_STATUS_OK : PENDING);
	node_close(sender);
	node_close(bystander);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timeout_fails_the_queued_sends_to_that_peer_only),
		cmocka_unit_test(failure_that_the_peer_reported_fails_no_queued_send),
		cmocka_unit_test(
			keepalives_for_one_peer_share_one_of_the_nics_and_can_be_cancelled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests where the NIC puts payload: verified or not, from its own MRs, and in which receive buffer. */
#include "tests/nic/nic_host.h"

#define SIZE 100000

static struct queue a, b;
static struct buffer source, target;
static unsigned int long_packets;

static int start(void **state)
{
	hosts_start("");
	a = queue_create(&hosts[0], 16, 0);
	b = queue_create(&hosts[1], 16, 0);
	source = buffer_create(&hosts[0], SIZE, 1, BRAID_ACCESS_ALL);
	target = buffer_create(&hosts[1], SIZE, 1, BRAID_ACCESS_ALL);
	buffer_fill(&source, 1);
	long_packets = 0;
	return 0;
}

static int stop(void **state)
{
	hosts_stop();
	return 0;
}

/* The first packet gets through, so that the others belong to an operation that is under way. */
static bool corrupt_later_payloads(struct port *port, uint8_t *packet, size_t length)
{
	if (length > KIB && long_packets++)
		packet[length - WIRE_CRC_SIZE - 1] ^= 0xff;
	return true;
}

static size_t count_wrong_bytes(void)
{
	size_t wrong = 0;

	for (size_t i = 0; i < SIZE; i++) {
		uint8_t byte = *buffer_byte(&target, i);

		wrong += byte && byte != *buffer_byte(&source, i);
	}
	return wrong;
}

/* Returns how many wrong bytes the target held before the link healed. */
static size_t transfer_over_corrupting_link(struct queue *queue, struct braid_sqe sqe)
{
	size_t wrong;

	hosts[0].port.filter = corrupt_later_payloads;
	queue_post(queue, sqe);
	network_run_for(&network, MSEC);
	assert_false(queue_has_completion(queue));
	assert_int_not_equal(host_counter(&hosts[1], BRAID_COUNTER_packets_corrupt), 0);
	wrong = count_wrong_bytes();
	hosts[0].port.filter = NULL;
	assert_int_equal(queue_wait(queue).status, BRAID_STATUS_OK);
	assert_true(buffer_holds(&target, 1));
	return wrong;
}

static void target_of_a_write_never_holds_a_corrupt_byte(void **state)
{
	assert_int_equal(
		transfer_over_corrupting_link(&a, make_sqe(BRAID_OP_WRITE, &b, &source, &target)),
		0);
}

static void read_is_verified_as_it_is_placed_and_completes_only_when_right(void **state)
{
	assert_int_not_equal(
		transfer_over_corrupting_link(&b, make_sqe(BRAID_OP_READ, &a, &target, &source)),
		0);
}

/* The copy goes first, so it is the original that arrives as a duplicate. */
static bool duplicate_and_corrupt(struct port *port, uint8_t *packet, size_t length)
{
	braid_nic_receive(hosts[1].nic, &(struct braid_rx_meta){ .from = port->wire.local.ip },
			  packet, length, network.now);
	return corrupt_later_payloads(port, packet, length);
}

static void corrupt_duplicate_does_not_spoil_what_a_read_has_placed(void **state)
{
	hosts[0].port.filter = duplicate_and_corrupt;
	queue_post(&b, make_sqe(BRAID_OP_READ, &a, &target, &source));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_OK);
	assert_true(buffer_holds(&target, 1));
}

static void write_within_one_nic_may_overlap_its_source(void **state)
{
	struct braid_sqe sqe = make_sqe(BRAID_OP_WRITE, &a, &source, &source);

	buffer_fill(&target, 1);
	sqe.local_address = htole64(source.address + 1);
	sqe.length = htole64(SIZE - 1);
	queue_post(&a, sqe);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
	for (size_t i = 0; i < SIZE - 1; i++)
		assert_int_equal(*buffer_byte(&source, i), *buffer_byte(&target, i + 1));
}

static void send_takes_the_newest_buffer_if_the_qp_allows_any(void **state)
{
	struct queue any = queue_create_from(
		&hosts[1], 1, 16, (struct braid_create_qp){ .flags = htole32(BRAID_QP_ANY_RQE) });
	static const uint32_t order[] = { 2, 3, 1, 0 };

	for (uint32_t wr_id = 0; wr_id < 3; wr_id++)
		queue_post_receive(&any, &target, wr_id);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		queue_post(&a, make_sqe(BRAID_OP_SEND, &any, NULL, NULL));
		assert_int_equal(le32toh(queue_wait(&any).wr_id), order[i]);
		if (!i)
			queue_post_receive(&any, &target, 3);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(target_of_a_write_never_holds_a_corrupt_byte),
		TEST(read_is_verified_as_it_is_placed_and_completes_only_when_right),
		TEST(corrupt_duplicate_does_not_spoil_what_a_read_has_placed),
		TEST(write_within_one_nic_may_overlap_its_source),
		TEST(send_takes_the_newest_buffer_if_the_qp_allows_any),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests of what outlives one exchange: keep-alives, timeouts, QP shutdown, memory windows, and
 * reads whose requester or responder goes away. The virtual network is faulty.
 */
#include "tests/nic/nic_host.h"

#define JOB 0x1234

static struct queue a, b;

static int start(void **state)
{
	hosts_start("drop=5%,dup=2%,corrupt=1%,reorder=20%,seed=5");
	a = queue_create(&hosts[0], 16, JOB);
	b = queue_create(&hosts[1], 16, JOB);
	return 0;
}

static int stop(void **state)
{
	hosts_stop();
	return 0;
}

static struct buffer create_buffer(const struct queue *queue, uint64_t length)
{
	return buffer_create(queue->host, length, 1, BRAID_ACCESS_ALL);
}

static enum braid_status post_and_wait(struct braid_sqe sqe)
{
	queue_post(&a, sqe);
	return queue_wait(&a).status;
}

static void keepalive_waits_its_interval_and_detects_a_destroyed_qp(void **state)
{
	struct braid_sqe keepalive = make_sqe(BRAID_OP_KEEPALIVE, &b, NULL, NULL);

	queue_post(&a, keepalive);
	network_run_for(&network, BRAID_KEEPALIVE_INTERVAL_MS * MSEC - MSEC);
	assert_int_equal(host_counter(a.host, BRAID_COUNTER_packets_sent), 0);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);

	queue_post(&a, keepalive);
	host_destroy(b.host, BRAID_ADMIN_DESTROY_QP, le16toh(b.address.qp));
	network_run_until(&network, queue_has_completion(&a), SEC);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_REMOTE_GONE);
}

static void keepalives_for_silent_peers_hold_up_no_operation(void **state)
{
	struct braid_sqe keepalive = make_sqe(BRAID_OP_KEEPALIVE, &b, NULL, NULL);

	keepalive.destination.port = htole16(le16toh(b.address.port) + 1);
	for (int i = 0; i < 2 * BRAID_MAX_OPERATIONS; i++)
		queue_post(&a, keepalive);
	network_run_for(&network, SEC);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, NULL, NULL)), BRAID_STATUS_OK);
}

static void timeout_fails_the_later_operations_of_its_own_qp_only(void **state)
{
	struct braid_sqe write = make_sqe(BRAID_OP_WRITE, &b, NULL, NULL);
	struct queue other = queue_create(a.host, 16, JOB);

	b.host->port.stopped = true;
	queue_post(&a, write);
	network_run_for(&network, QP_TIMEOUT - 2 * SEC);
	queue_post(&a, write);
	queue_post(&other, write);
	network_run_for(&network, 3 * SEC);

	b.host->port.stopped = false;
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_NEVER_ANSWERED);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_NEVER_ANSWERED);
	assert_int_equal(queue_wait(&other).status, BRAID_STATUS_OK);
}

static void shut_down_qp_rejects_operations_and_still_sends(void **state)
{
	struct buffer from = create_buffer(&b, 60000), to = create_buffer(&a, 60000);

	queue_post_receive(&a, &to, 1);
	queue_post(&b, make_sqe(BRAID_OP_SEND, &a, &from, NULL));
	network_run_until(&network, host_counter(a.host, BRAID_COUNTER_bytes_received), SEC);
	queue_post(&a, (struct braid_sqe){ .opcode = BRAID_OP_SHUTDOWN });
	assert_int_equal(queue_wait(&a).flags, BRAID_CQE_SEND_QUEUE);
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_REMOTE_CLOSED);
	queue_post(&b, make_sqe(BRAID_OP_KEEPALIVE, &a, NULL, NULL));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_REMOTE_CLOSED);
	assert_false(queue_has_completion(&a));

	buffer_fill(&from, 9);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &to, &from)), BRAID_STATUS_OK);
	assert_true(buffer_holds(&to, 9));
}

/* Binds an MW over the buffer, and returns the address and key that a peer would use. */
static struct buffer bind_mw(const struct buffer *buffer, uint64_t key)
{
	struct buffer mw = *buffer;

	mw.key = key;
	queue_post(&b, make_sqe(BRAID_OP_BIND_MW, &b, buffer, &mw));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_OK);
	return mw;
}

static void mw_allows_only_reads_of_its_range_through_its_qp(void **state)
{
	struct buffer local = create_buffer(&a, 5000), closed = buffer_create(b.host, 9000, 1, 0);
	struct queue other = queue_create(b.host, 16, JOB);
	struct buffer mw, beyond, before;

	closed.length = 5000;
	buffer_fill(&closed, 10);
	mw = beyond = before = bind_mw(&closed, 0x5eed);
	beyond.address++;
	before.address--;
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, &closed)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, &beyond)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, &before)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &other, &local, &mw)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, &local, &mw)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_true(buffer_untouched(&local));
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, &mw)), BRAID_STATUS_OK);
	assert_true(buffer_holds(&local, 10));
}

static void invalidating_an_mw_fails_a_read_in_progress(void **state)
{
	struct buffer local = create_buffer(&a, 4 * MIB),
		      closed = buffer_create(b.host, 4 * MIB, 1, 0);
	struct buffer mw = bind_mw(&closed, 0x5eed);

	queue_post(&a, make_sqe(BRAID_OP_READ, &b, &local, &mw));
	network_run_until(&network, host_counter(a.host, BRAID_COUNTER_bytes_received), SEC);
	queue_post(&b, make_sqe(BRAID_OP_LOCAL_INV, &b, NULL, &mw));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_OK);
	buffer_fill(&closed, 11);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, &mw)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_true(buffer_untouched(&local));
}

static void mw_needs_a_new_key_and_an_mr_of_its_own_pd(void **state)
{
	struct buffer own = create_buffer(&b, 100), mw = bind_mw(&own, 1);
	struct buffer foreign = buffer_create(b.host, 100, 2, BRAID_ACCESS_ALL);

	queue_post(&b, make_sqe(BRAID_OP_BIND_MW, &b, &own, &mw));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_INVALID);
	mw.key++;
	queue_post(&b, make_sqe(BRAID_OP_BIND_MW, &b, &foreign, &mw));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_LOCAL_ACCESS);
	queue_post(&b, make_sqe(BRAID_OP_LOCAL_INV, &b, NULL, &mw));
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_INVALID);
}

/* Starts a long read, and returns when part of the response has arrived. */
static void begin_long_read(struct buffer *local)
{
	struct buffer remote = create_buffer(&b, 4 * MIB);

	*local = create_buffer(&a, 4 * MIB);
	buffer_fill(&remote, 7);
	queue_post(&a, make_sqe(BRAID_OP_READ, &b, local, &remote));
	network_run_until(&network, host_counter(a.host, BRAID_COUNTER_bytes_received) > 200 * KIB,
			  SEC);
}

static void read_fails_in_time_when_its_responder_dies(void **state)
{
	struct buffer local;

	begin_long_read(&local);
	b.host->port.stopped = true;
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_STOPPED_ANSWERING);
}

static void read_fails_when_its_responder_closes(void **state)
{
	struct buffer local;

	begin_long_read(&local);
	host_destroy(b.host, BRAID_ADMIN_DESTROY_QP, le16toh(b.address.qp));
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_REMOTE_GONE);
}

static bool lose_large(struct port *port, uint8_t *packet, size_t length)
{
	return length < 1000;
}

static void read_is_told_that_only_large_packets_are_lost(void **state)
{
	struct buffer local;

	begin_long_read(&local);
	b.host->port.filter = lose_large;
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_LARGE_LOST);
}

static void peer_that_acks_no_responses_blocks_no_other_reader(void **state)
{
	struct buffer remote = create_buffer(&b, 1100), far = create_buffer(&a, 1100);
	struct buffer near = create_buffer(&b, 1100);

	b.host->port.filter = lose_large;
	/* Post more reads than the responder has room for. */
	for (int i = 0; i < 17; i++) {
		struct queue reader = queue_create(a.host, 16, JOB);

		for (int j = 0; j < BRAID_MAX_OPERATIONS; j++)
			queue_post(&reader, make_sqe(BRAID_OP_READ, &b, &far, &remote));
	}
	network_run_until(&network, host_counter(b.host, BRAID_COUNTER_frames_not_ready), SEC);
	queue_post(&b, make_sqe(BRAID_OP_READ, &b, &near, &remote));
	network_run_until(&network, queue_has_completion(&b), MSEC);
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_OK);
}

static void destroyed_queue_pair_leaves_its_buffers_alone(void **state)
{
	struct buffer local;

	begin_long_read(&local);
	host_destroy(a.host, BRAID_ADMIN_DESTROY_QP, le16toh(a.address.qp));
	buffer_fill(&local, 8);
	network_run_for(&network, SEC);
	assert_true(buffer_holds(&local, 8));
	assert_false(queue_has_completion(&a));
}

static void reset_destroys_everything_and_peers_are_told(void **state)
{
	struct buffer local;

	begin_long_read(&local);
	braid_nic_reset(b.host->nic);
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_REMOTE_GONE);
	for (int counter = BRAID_COUNTER_live_cqs; counter <= BRAID_COUNTER_live_regions; counter++)
		assert_int_equal(host_counter(b.host, counter), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(keepalive_waits_its_interval_and_detects_a_destroyed_qp),
		TEST(keepalives_for_silent_peers_hold_up_no_operation),
		TEST(timeout_fails_the_later_operations_of_its_own_qp_only),
		TEST(shut_down_qp_rejects_operations_and_still_sends),
		TEST(mw_allows_only_reads_of_its_range_through_its_qp),
		TEST(invalidating_an_mw_fails_a_read_in_progress),
		TEST(mw_needs_a_new_key_and_an_mr_of_its_own_pd),
		TEST(read_fails_in_time_when_its_responder_dies),
		TEST(read_fails_when_its_responder_closes),
		TEST(read_is_told_that_only_large_packets_are_lost),
		TEST(peer_that_acks_no_responses_blocks_no_other_reader),
		TEST(destroyed_queue_pair_leaves_its_buffers_alone),
		TEST(reset_destroys_everything_and_peers_are_told),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

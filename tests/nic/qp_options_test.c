// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests what a QP or an MR may ask for: order, two CQs, a nonce, other keys and other addresses. */
#include "nic/core/internal.h"
#include "tests/nic/nic_host.h"
#include "uapi/braid_atomic.h"

#define SIZE 5000

static struct queue a, b;

static struct queue create_queue(struct host *host, uint32_t flags)
{
	return queue_create_from(host, 1, 16, (struct braid_create_qp){ .flags = htole32(flags) });
}

static int start(void **state)
{
	hosts_start("drop=10%,dup=5%,corrupt=1%,reorder=40%,delay=20us,seed=5");
	a = create_queue(&hosts[0], BRAID_QP_ORDERED);
	b = create_queue(&hosts[1], 0);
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

static void post(struct queue *queue, struct braid_sqe sqe)
{
	sqe.wr_id = htole32(queue->sent);
	queue_post(queue, sqe);
}

static enum braid_status post_and_wait(struct queue *queue, struct braid_sqe sqe)
{
	post(queue, sqe);
	return queue_wait(queue).status;
}

static void assert_next_completion(uint32_t wr_id, enum braid_status status)
{
	struct braid_cqe cqe = queue_wait(&a);

	assert_int_equal(le32toh(cqe.wr_id), wr_id);
	assert_int_equal(cqe.status, status);
}

/* Returns how many of the reads did not return what the write just before them had stored. */
static unsigned int count_stale_reads(struct queue *queue)
{
	enum {
		ROUNDS = 40
	};
	struct buffer target = create_buffer(&b, SIZE), reads[ROUNDS];
	unsigned int stale = 0;

	for (int i = 0; i < ROUNDS; i++) {
		struct buffer source = create_buffer(queue, SIZE);

		buffer_fill(&source, i);
		reads[i] = create_buffer(queue, SIZE);
		post(queue, make_sqe(BRAID_OP_WRITE, &b, &source, &target));
		post(queue, make_sqe(BRAID_OP_READ, &b, &reads[i], &target));
	}
	for (int i = 0; i < 2 * ROUNDS; i++)
		assert_int_equal(queue_wait(queue).status, BRAID_STATUS_OK);
	for (int i = 0; i < ROUNDS; i++)
		stale += !buffer_holds(&reads[i], i);
	return stale;
}

static void only_an_ordered_qp_reads_exactly_what_it_last_wrote(void **state)
{
	struct queue unordered = create_queue(&hosts[0], 0);

	assert_int_equal(count_stale_reads(&a), 0);
	assert_int_not_equal(count_stale_reads(&unordered), 0);
}

static void ordered_sends_take_their_buffers_and_complete_in_order(void **state)
{
	enum {
		COUNT = 48
	};
	struct buffer to[COUNT];

	for (uint32_t i = 0; i < COUNT; i++) {
		struct buffer from = create_buffer(&a, 1 + i * 997 % SIZE);

		buffer_fill(&from, i);
		to[i] = create_buffer(&b, from.length);
		post(&a, make_sqe(BRAID_OP_SEND, &b, &from, NULL));
	}
	/* The buffers come late and one by one, and the CQ is small, so there are RNR NAKs too. */
	for (uint32_t i = 0; i < COUNT; i++) {
		queue_post_receive(&b, &to[i], i);
		network_run_for(&network, i % 8 ? USEC : MSEC);
	}
	for (uint32_t i = 0; i < COUNT; i++) {
		assert_int_equal(le32toh(queue_wait(&b).wr_id), i);
		assert_true(buffer_holds(&to[i], i));
	}
	for (uint32_t i = 0; i < COUNT; i++)
		assert_next_completion(i, BRAID_STATUS_OK);
	assert_true(host_counter(b.host, BRAID_COUNTER_frames_not_ready));
	assert_true(host_counter(b.host, BRAID_COUNTER_frames_buffered));
}

static void ordered_atomics_fetch_consecutive_values(void **state)
{
	enum {
		COUNT = 200
	};
	struct buffer results = create_buffer(&a, COUNT), counter = create_buffer(&b, 1);

	for (uint32_t i = 0; i < COUNT; i++) {
		struct braid_sqe sqe = make_sqe(BRAID_OP_ATOMIC, &b, &results, &counter);

		sqe.flags = BRAID_SQE_INLINE;
		sqe.length = htole64(1);
		sqe.data[0] = 1;
		sqe.local_address = htole64(results.address + i);
		sqe.argument[0] = htole64(BRAID_ATOMIC(BRAID_REDUCE_SUM, BRAID_UINT8) |
					  BRAID_ATOMIC_FETCH);
		post(&a, sqe);
	}
	for (uint32_t i = 0; i < COUNT; i++) {
		assert_next_completion(i, BRAID_STATUS_OK);
		assert_int_equal(*buffer_byte(&results, i), i);
	}
}

static void failures_complete_in_their_turn_and_stop_nothing(void **state)
{
	struct buffer local = create_buffer(&a, SIZE), remote = create_buffer(&b, SIZE);
	struct buffer bad_local = local, bad_remote = remote;

	bad_local.key = bad_remote.key = 0;
	post(&a, make_sqe(BRAID_OP_READ, &b, &local, &remote));
	post(&a, make_sqe(BRAID_OP_WRITE, &b, &bad_local, &remote));
	post(&a, make_sqe(BRAID_OP_WRITE, &b, &local, &bad_remote));
	post(&a, make_sqe(BRAID_OP_WRITE, &b, &local, &remote));
	assert_next_completion(0, BRAID_STATUS_OK);
	assert_next_completion(1, BRAID_STATUS_LOCAL_ACCESS);
	assert_next_completion(2, BRAID_STATUS_REMOTE_ACCESS);
	assert_next_completion(3, BRAID_STATUS_OK);
}

static void order_towards_one_peer_holds_up_no_other(void **state)
{
	struct queue other = create_queue(&hosts[1], 0);

	post(&a, make_sqe(BRAID_OP_SEND, &b, NULL, NULL));
	post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	post(&a, make_sqe(BRAID_OP_WRITE, &other, NULL, NULL));
	assert_next_completion(2, BRAID_STATUS_OK);
	network_run_for(&network, SEC);
	assert_false(queue_has_completion(&a));
}

static void ordered_reads_of_a_silent_peer_fail_after_one_timeout(void **state)
{
	uint64_t began = network.now;

	b.host->port.stopped = true;
	for (int i = 0; i < 10; i++)
		post(&a, make_sqe(BRAID_OP_READ, &b, NULL, NULL));
	for (int i = 0; i < 10; i++)
		assert_next_completion(i, BRAID_STATUS_NEVER_ANSWERED);
	assert_true(network.now - began < QP_TIMEOUT + SEC);
}

static void receives_have_their_own_cq(void **state)
{
	struct queue receives = create_queue(&hosts[1], 0);
	struct queue split = queue_create_from(
		&hosts[1], 1, 1, (struct braid_create_qp){ .receive_cq = htole32(receives.cq) });
	struct buffer to = create_buffer(&b, 8);

	/* Its send CQ is full, which does not keep it from receiving. */
	post(&split, make_sqe(BRAID_OP_WRITE, &a, NULL, NULL));
	network_run_until(&network, queue_has_completion(&split), SEC);
	queue_post_receive(&split, &to, 7);
	assert_int_equal(post_and_wait(&a, make_sqe(BRAID_OP_SEND, &split, NULL, NULL)),
			 BRAID_STATUS_OK);
	assert_int_equal(queue_wait(&receives).flags, BRAID_CQE_RECEIVE);
	assert_int_equal(queue_wait(&split).flags, BRAID_CQE_SEND_QUEUE);

	host_destroy(b.host, BRAID_ADMIN_DESTROY_QP, le16toh(receives.address.qp));
	assert_int_equal(host_destroy(b.host, BRAID_ADMIN_DESTROY_CQ, receives.cq),
			 BRAID_STATUS_BUSY);
}

static void qps_that_chose_one_nonce_are_reached_by_it_and_told_apart(void **state)
{
	const struct braid_create_qp chosen = { .nonce = htole64(42) };
	struct queue listener = queue_create_from(&hosts[1], 1, 16, chosen);
	struct queue readers[] = { queue_create_from(&hosts[0], 1, 16, chosen),
				   queue_create_from(&hosts[1], 1, 16, chosen) };
	struct buffer source = create_buffer(&listener, MIB);

	assert_int_equal(le64toh(listener.address.nonce), 42);
	hosts[0].nic->last_request_id = hosts[1].nic->last_request_id;
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		struct buffer to = create_buffer(&readers[i], MIB);

		post(&readers[i], make_sqe(BRAID_OP_READ, &listener, &to, &source));
		network_run_until(&network, host_counter(b.host, BRAID_COUNTER_bytes_sent), SEC);
	}
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		assert_int_equal(queue_wait(&readers[i]).status, BRAID_STATUS_OK);
}

static void only_the_qp_that_was_read_may_respond(void **state)
{
	struct buffer from = create_buffer(&b, SIZE), to = create_buffer(&a, SIZE);
	struct qp *reader = a.host->nic->qps[le16toh(a.address.qp)];
	struct braid_sender sender = { .addr = b.host->port.wire.local };
	struct braid_operation response = { .source_qp = le16toh(b.address.qp),
					    .source_nonce = le64toh(b.address.nonce),
					    .total = SIZE,
					    .argument = { a.host->nic->last_request_id + 1 } };

	b.host->port.stopped = true;
	post(&a, make_sqe(BRAID_OP_READ, &b, &to, &from));
	network_run_until(&network, a.host->nic->awaiting_response.count, SEC);
	assert_int_equal(wqe_admit_response(reader, &sender, &response), TRANSPORT_OK);
	response.source_qp++;
	assert_int_equal(wqe_admit_response(reader, &sender, &response), TRANSPORT_ABORTED);
	response.source_qp--;
	sender.addr.port++;
	assert_int_equal(wqe_admit_response(reader, &sender, &response), TRANSPORT_ABORTED);
}

static struct buffer with_key(struct buffer buffer, uint64_t key)
{
	buffer.key = key;
	return buffer;
}

static enum braid_status write_status(struct queue *from, struct buffer local,
				      const struct queue *to, struct buffer remote)
{
	return post_and_wait(from, make_sqe(BRAID_OP_WRITE, to, &local, &remote));
}

static void verbs_keys_work_only_through_qps_that_ask_for_them(void **state)
{
	struct queue near = create_queue(a.host, BRAID_QP_VERBS_KEYS);
	struct queue far = create_queue(b.host, BRAID_QP_VERBS_KEYS);
	struct buffer from = create_buffer(&a, SIZE), to = create_buffer(&b, SIZE);
	struct buffer lkey = with_key(from, from.verbs_key), rkey = with_key(to, to.verbs_key);

	buffer_fill(&from, 1);
	assert_int_equal(write_status(&a, from, &b, rkey), BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(write_status(&a, from, &far, to), BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(write_status(&a, from, &far, with_key(to, to.verbs_key ^ 0x10000)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(write_status(&near, from, &far, rkey), BRAID_STATUS_LOCAL_ACCESS);
	assert_true(buffer_untouched(&to));
	assert_int_equal(write_status(&near, lkey, &far, rkey), BRAID_STATUS_OK);
	assert_true(buffer_holds(&to, 1));
	host_destroy(b.host, BRAID_ADMIN_DEREG_MR, to.key);
	assert_int_equal(write_status(&near, lkey, &far, rkey), BRAID_STATUS_REMOTE_ACCESS);
}

/* Registers the buffer again, by offset and with a chosen key. */
static struct braid_response register_as(const struct buffer *buffer, uint32_t pd, uint64_t key)
{
	struct braid_command command = { .opcode = htole32(BRAID_ADMIN_REG_MR), .bytes = { 0 } };
	struct braid_response response;

	command.reg_mr = buffer_command(buffer, pd, BRAID_ACCESS_ALL);
	command.reg_mr.flags = htole32(BRAID_MR_IOVA | BRAID_MR_CHOSEN_KEY);
	command.reg_mr.chosen_key = htole64(key);
	host_admin(buffer->host, command, &response);
	return response;
}

static void mr_is_reached_by_offset_and_by_a_key_that_is_unique_in_its_pd(void **state)
{
	struct buffer from = create_buffer(&a, SIZE), to = create_buffer(&b, SIZE);
	struct buffer foreign = create_buffer(&b, SIZE), by_offset = with_key(to, 0);
	struct braid_response registered;

	buffer_fill(&from, 1);
	by_offset.address = 0;
	assert_int_equal(register_as(&foreign, 2, 0).status, BRAID_STATUS_OK);
	assert_int_equal(write_status(&a, from, &b, by_offset), BRAID_STATUS_REMOTE_ACCESS);
	registered = register_as(&to, 1, 0);
	assert_int_equal(register_as(&foreign, 1, 0).status, BRAID_STATUS_KEY_IN_USE);
	assert_int_equal(register_as(&foreign, 1, to.key).status, BRAID_STATUS_KEY_IN_USE);
	assert_int_equal(write_status(&a, from, &b, by_offset), BRAID_STATUS_OK);
	assert_true(buffer_holds(&to, 1) && buffer_untouched(&foreign));

	by_offset.address = 1;
	assert_int_equal(write_status(&a, from, &b, by_offset), BRAID_STATUS_REMOTE_ACCESS);
	by_offset.address = 0;
	host_destroy(b.host, BRAID_ADMIN_DEREG_MR, le64toh(registered.mr.key));
	assert_int_equal(write_status(&a, from, &b, by_offset), BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(register_as(&to, 1, 0).status, BRAID_STATUS_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_an_ordered_qp_reads_exactly_what_it_last_wrote),
		TEST(ordered_sends_take_their_buffers_and_complete_in_order),
		TEST(ordered_atomics_fetch_consecutive_values),
		TEST(failures_complete_in_their_turn_and_stop_nothing),
		TEST(order_towards_one_peer_holds_up_no_other),
		TEST(ordered_reads_of_a_silent_peer_fail_after_one_timeout),
		TEST(receives_have_their_own_cq),
		TEST(qps_that_chose_one_nonce_are_reached_by_it_and_told_apart),
		TEST(only_the_qp_that_was_read_may_respond),
		TEST(verbs_keys_work_only_through_qps_that_ask_for_them),
		TEST(mr_is_reached_by_offset_and_by_a_key_that_is_unique_in_its_pd),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

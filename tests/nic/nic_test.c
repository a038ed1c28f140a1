// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of the NIC through its queues and admin commands, on a faulty virtual network. */
#include "tests/nic/nic_host.h"
#include "uapi/braid_atomic.h"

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

static void send_lands_in_the_posted_buffer_and_names_its_sender(void **state)
{
	struct buffer from = create_buffer(&a, 9000), to = create_buffer(&b, 9000);
	struct braid_cqe cqe;

	buffer_fill(&from, 1);
	queue_post_receive(&b, &to, 77);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &from, NULL)), BRAID_STATUS_OK);
	assert_true(buffer_holds(&to, 1) && queue_has_completion(&b));

	cqe = queue_wait(&b);
	assert_int_equal(cqe.flags, BRAID_CQE_RECEIVE);
	assert_int_equal(le32toh(cqe.wr_id), 77);
	assert_int_equal(le64toh(cqe.length), 9000);
	assert_memory_equal(&cqe.peer, &a.address, sizeof(cqe.peer));
}

static void write_and_read_follow_the_page_tables(void **state)
{
	struct buffer from = create_buffer(&a, 3 * MIB), back = create_buffer(&a, 3 * MIB);
	struct buffer remote = create_buffer(&b, 3 * MIB);

	buffer_fill(&from, 2);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, &from, &remote)),
			 BRAID_STATUS_OK);
	assert_true(buffer_holds(&remote, 2));
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &back, &remote)),
			 BRAID_STATUS_OK);
	assert_true(buffer_holds(&back, 2));
	assert_false(queue_has_completion(&b));
}

static void immediate_data_comes_once_after_all_the_bytes(void **state)
{
	struct buffer from = create_buffer(&a, MIB), to = create_buffer(&b, MIB);
	struct braid_sqe sqe = make_sqe(BRAID_OP_WRITE_IMMEDIATE, &b, &from, &to);
	struct braid_cqe cqe;

	buffer_fill(&from, 3);
	sqe.argument[0] = htole64(11);
	sqe.argument[1] = htole64(22);
	queue_post(&a, sqe);
	cqe = queue_wait(&b);
	assert_true(buffer_holds(&to, 3));
	assert_int_equal(cqe.flags, BRAID_CQE_IMMEDIATE);
	assert_int_equal(le64toh(cqe.length), MIB);
	assert_memory_equal(cqe.argument, sqe.argument, sizeof(cqe.argument));
	network_run_for(&network, SEC);
	assert_false(queue_has_completion(&b));
}

static void empty_operations_need_no_keys(void **state)
{
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, NULL, NULL)), BRAID_STATUS_OK);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, NULL, NULL)), BRAID_STATUS_OK);
}

static void remote_access_checks_key_range_rights_and_pd(void **state)
{
	struct buffer local = create_buffer(&a, 5000), open = create_buffer(&b, 5000);
	struct buffer targets[] = {
		open,
		open,
		open,
		buffer_create(b.host, 5000, 1, BRAID_ACCESS_LOCAL_WRITE),
		buffer_create(b.host, 5000, 2, BRAID_ACCESS_ALL),
		create_buffer(&b, 5000),
	};

	targets[0].key ^= 1ULL << 63;
	targets[1].address++;
	targets[2].address = UINT64_MAX - 100;
	host_destroy(b.host, BRAID_ADMIN_DEREG_MR, targets[5].key);
	buffer_fill(&local, 4);
	for (struct buffer *target = targets; target < targets + ARRAY_SIZE(targets); target++) {
		assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, &local, target)),
				 BRAID_STATUS_REMOTE_ACCESS);
		assert_int_equal(post_and_wait(make_sqe(BRAID_OP_READ, &b, &local, target)),
				 BRAID_STATUS_REMOTE_ACCESS);
		assert_true(buffer_untouched(target) && buffer_holds(&local, 4));
	}
}

static void invalid_pte_fails_only_operations_that_touch_its_page(void **state)
{
	struct buffer local = create_buffer(&a, MIB), remote = create_buffer(&b, MIB), half = local;

	half.length /= 2;
	for (int opcode = BRAID_OP_WRITE; opcode <= BRAID_OP_READ; opcode++) {
		struct braid_sqe whole = make_sqe(opcode, &b, &local, &remote);

		remote.entries[200] ^= htole64(BRAID_PTE_VALID);
		assert_int_equal(post_and_wait(whole), BRAID_STATUS_REMOTE_ACCESS);
		assert_int_equal(post_and_wait(make_sqe(opcode, &b, &half, &remote)),
				 BRAID_STATUS_OK);
		remote.entries[200] ^= htole64(BRAID_PTE_VALID);

		local.entries[200] ^= htole64(BRAID_PTE_VALID);
		assert_int_equal(post_and_wait(whole), BRAID_STATUS_LOCAL_ACCESS);
		local.entries[200] ^= htole64(BRAID_PTE_VALID);
	}
}

static struct braid_sqe make_sum_sqe(const struct buffer *local, const struct buffer *remote,
				     uint64_t flags)
{
	struct braid_sqe sqe = make_sqe(BRAID_OP_ATOMIC, &b, local, remote);

	sqe.flags = BRAID_SQE_INLINE;
	sqe.length = htole64(sizeof(uint64_t));
	sqe.data[0] = 1;
	sqe.argument[0] = htole64(BRAID_ATOMIC(BRAID_REDUCE_SUM, BRAID_UINT64) | flags);
	return sqe;
}

static uint64_t word_at(const struct buffer *buffer, uint64_t offset)
{
	uint64_t word = 0;

	for (int i = 7; i >= 0; i--)
		word = word << 8 | *buffer_byte(buffer, offset + i);
	return word;
}

static void atomics_execute_exactly_once_even_across_pages(void **state)
{
	enum {
		COUNT = 2000,
		ALIGNED = 5,
		ACROSS_PAGES = 154
	};
	struct buffer results = create_buffer(&a, 8UL * COUNT), remote = create_buffer(&b, 200);
	bool fetched[COUNT] = { 0 };

	for (uint64_t i = 0; i < COUNT; i++) {
		struct braid_sqe fetch = make_sum_sqe(&results, &remote, BRAID_ATOMIC_FETCH);
		struct braid_sqe plain = make_sum_sqe(NULL, &remote, 0);

		fetch.local_address = htole64(results.address + 8 * i);
		fetch.remote_address = htole64(remote.address + ALIGNED);
		plain.remote_address = htole64(remote.address + ACROSS_PAGES);
		queue_post(&a, fetch);
		queue_post(&a, plain);
		network_run_for(&network, USEC);
	}
	for (int i = 0; i < 2 * COUNT; i++)
		assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
	assert_int_equal(word_at(&remote, ALIGNED), COUNT);
	assert_int_equal(word_at(&remote, ACROSS_PAGES), COUNT);
	for (uint64_t i = 0; i < COUNT; i++) {
		assert_in_range(word_at(&results, 8 * i), 0, COUNT - 1);
		assert_false(fetched[word_at(&results, 8 * i)]);
		fetched[word_at(&results, 8 * i)] = true;
	}
	assert_true(host_counter(b.host, BRAID_COUNTER_frames_duplicate));
	assert_true(host_counter(b.host, BRAID_COUNTER_packets_resent));
}

static void suspended_mr_makes_peers_wait_without_timing_out(void **state)
{
	struct buffer from = create_buffer(&a, 9000), back = create_buffer(&a, 9000);
	struct buffer remote = create_buffer(&b, 9000), other = create_buffer(&b, 9000);
	struct queue bystander = queue_create(b.host, 16, JOB);
	const struct braid_sqe operations[] = {
		make_sqe(BRAID_OP_READ, &b, &back, &remote),
		make_sum_sqe(NULL, &remote, 0),
		make_sqe(BRAID_OP_WRITE, &b, &from, &remote),
	};

	buffer_fill(&from, 1);
	*remote.root |= htole64(BRAID_ROOT_SUSPENDED);
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		queue_post(&a, operations[i]);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &bystander, &from, &other)),
			 BRAID_STATUS_OK);
	network_run_for(&network, 2 * QP_TIMEOUT);
	assert_false(queue_has_completion(&a));
	assert_true(buffer_untouched(&remote));

	*remote.root &= ~htole64(BRAID_ROOT_SUSPENDED);
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
	assert_false(buffer_untouched(&remote));
}

static void atomics_need_their_rights_and_a_valid_form(void **state)
{
	struct buffer result = create_buffer(&a, 8), open = create_buffer(&b, 8);
	struct buffer plain = buffer_create(b.host, 8, 1, BRAID_ACCESS_REMOTE_WRITE);
	struct buffer readable = buffer_create(b.host, 8, 1, BRAID_ACCESS_REMOTE_READ);
	struct buffer changeable = buffer_create(b.host, 8, 1, BRAID_ACCESS_REMOTE_ATOMIC);
	struct braid_sqe bad = make_sum_sqe(NULL, &open, 0);

	assert_int_equal(post_and_wait(make_sum_sqe(NULL, &plain, 0)), BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sum_sqe(&result, &readable, BRAID_ATOMIC_FETCH)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(post_and_wait(make_sum_sqe(&result, &changeable, BRAID_ATOMIC_FETCH)),
			 BRAID_STATUS_OK);
	assert_int_equal(post_and_wait(make_sum_sqe(NULL, &open, BRAID_ATOMIC_FETCH)),
			 BRAID_STATUS_LOCAL_ACCESS);
	bad.length = htole64(7);
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_INVALID);
	bad.length = htole64(8);
	bad.argument[0] = htole64(BRAID_ATOMIC(BRAID_REDUCE_XOR, BRAID_DOUBLE));
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_INVALID);
	open.entries[0] = 0;
	assert_int_equal(post_and_wait(make_sum_sqe(&result, &open, BRAID_ATOMIC_FETCH)),
			 BRAID_STATUS_REMOTE_ACCESS);
	assert_true(buffer_untouched(&plain) && buffer_untouched(&readable) &&
		    buffer_untouched(&open));
}

static void wrong_job_key_and_stale_nonce_are_rejected(void **state)
{
	struct queue stranger = queue_create(b.host, 16, JOB + 1), former = b;
	struct buffer from = create_buffer(&a, 100), to = create_buffer(&b, 100);

	buffer_fill(&from, 5);
	former.address.nonce ^= htole64(1);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &stranger, &from, &to)),
			 BRAID_STATUS_REMOTE_JOB);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &former, &from, &to)),
			 BRAID_STATUS_REMOTE_GONE);
	assert_true(buffer_untouched(&to));
}

static void bad_descriptor_fails_alone(void **state)
{
	struct buffer local = create_buffer(&a, BRAID_MAX_SEND + 1);
	struct braid_sqe good = make_sqe(BRAID_OP_WRITE, &b, NULL, NULL), bad;

	bad = good;
	bad.opcode = 200;
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_INVALID);
	bad = make_sqe(BRAID_OP_WRITE, &b, &local, NULL);
	bad.flags = BRAID_SQE_INLINE;
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_INVALID);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &local, NULL)),
			 BRAID_STATUS_INVALID);
	bad = good;
	bad.destination.max_packet = htole16(10);
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_INVALID);
	bad = good;
	bad.destination.version = 1;
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_WRONG_VERSION);
	bad = good;
	bad.destination.features = 0x80;
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_UNSUPPORTED);
	good.destination.features = (uint8_t)~BRAID_ADDRESS_REQUIRED_MASK;
	bad = good;
	bad.destination.port = htole16(53);
	assert_int_equal(post_and_wait(bad), BRAID_STATUS_UNREACHABLE);
	assert_int_equal(post_and_wait(good), BRAID_STATUS_OK);
}

static void short_buffer_refuses_the_send_and_stays_posted(void **state)
{
	struct buffer large = create_buffer(&a, 5000), small = create_buffer(&a, 100);
	struct buffer to = create_buffer(&b, 100);

	queue_post_receive(&b, &to, 1);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &large, NULL)),
			 BRAID_STATUS_REMOTE_TOO_LONG);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &small, NULL)), BRAID_STATUS_OK);
}

static void bad_receive_buffer_is_reported_and_the_send_takes_the_next(void **state)
{
	struct buffer from = create_buffer(&a, 5000), to = create_buffer(&b, 5000), bad = to;

	bad.key = 0;
	buffer_fill(&from, 6);
	queue_post_receive(&b, &bad, 1);
	queue_post_receive(&b, &to, 2);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &from, NULL)), BRAID_STATUS_OK);
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_LOCAL_ACCESS);
	assert_int_equal(le32toh(queue_wait(&b).wr_id), 2);
	assert_true(buffer_holds(&to, 6));
}

static void aborted_send_leaves_its_rqe_posted(void **state)
{
	struct buffer from = create_buffer(&a, 60000), to = create_buffer(&b, 60000);

	queue_post_receive(&b, &to, 1);
	from.entries[12] ^= htole64(BRAID_PTE_VALID);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &from, NULL)),
			 BRAID_STATUS_LOCAL_ACCESS);
	network_run_for(&network, SEC);
	assert_true(host_counter(b.host, BRAID_COUNTER_bytes_received));
	assert_false(queue_has_completion(&b));

	from.entries[12] ^= htole64(BRAID_PTE_VALID);
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &from, NULL)), BRAID_STATUS_OK);
	assert_int_equal(le32toh(queue_wait(&b).wr_id), 1);
}

static void full_completion_queues_push_back_and_lose_nothing(void **state)
{
	enum {
		COUNT = 1000
	};
	bool sent[COUNT] = { 0 }, received[COUNT] = { 0 };

	for (uint32_t i = 0; i < COUNT; i++) {
		struct braid_sqe sqe = make_sqe(BRAID_OP_WRITE_IMMEDIATE, &b, NULL, NULL);

		sqe.wr_id = htole32(i);
		sqe.argument[0] = htole64(i);
		queue_post(&a, sqe);
	}
	network_run_for(&network, 2 * QP_TIMEOUT);
	for (uint32_t i = 0; i < COUNT; i++)
		received[le64toh(queue_wait(&b).argument[0])] = true;
	for (uint32_t i = 0; i < COUNT; i++) {
		struct braid_cqe cqe = queue_wait(&a);

		sent[le32toh(cqe.wr_id)] = cqe.status == BRAID_STATUS_OK;
	}
	for (uint32_t i = 0; i < COUNT; i++)
		assert_true(sent[i] && received[i]);
}

static void peers_cannot_starve_a_waiting_completion(void **state)
{
	struct queue narrow = queue_create(b.host, 1, JOB);
	struct braid_sqe immediate = make_sqe(BRAID_OP_WRITE_IMMEDIATE, &narrow, NULL, NULL);

	assert_int_equal(post_and_wait(immediate), BRAID_STATUS_OK);
	queue_post(&narrow, make_sqe(BRAID_OP_WRITE, &narrow, NULL, NULL));
	network_run_until(&network, host_counter(b.host, BRAID_COUNTER_writes), SEC);

	/*
	 * Send several, so that one arrives before the NIC next polls the CQ even if some are lost.
	 */
	assert_int_equal(queue_wait(&narrow).flags, BRAID_CQE_IMMEDIATE);
	for (int i = 0; i < 8; i++) {
		queue_post(&a, immediate);
		network_run_for(&network, USEC);
	}
	assert_int_equal(queue_wait(&narrow).flags, BRAID_CQE_SEND_QUEUE);
}

static void sends_that_lack_buffers_hold_up_no_immediate_data(void **state)
{
	for (int i = 0; i < 1000; i++)
		queue_post(&a, make_sqe(BRAID_OP_SEND, &b, NULL, NULL));
	network_run_for(&network, SEC);
	queue_post(&a, make_sqe(BRAID_OP_WRITE_IMMEDIATE, &b, NULL, NULL));
	network_run_until(&network, queue_has_completion(&b), 100 * MSEC);
}

static void queue_pair_at_its_limit_resumes_by_itself(void **state)
{
	const uint32_t count = BRAID_MAX_OPERATIONS + RING_DEPTH;

	for (uint32_t i = 0; i < count; i++)
		queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	network_run_for(&network, SEC);
	assert_int_equal(le32toh(a.control->send_consumed), BRAID_MAX_OPERATIONS + a.cq_depth);
	for (uint32_t i = 0; i < count; i++)
		assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
}

static void doorbell_of_another_tenant_is_ignored(void **state)
{
	a.control->polling = htole32(BRAID_POLLING_NOW);
	queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	braid_nic_doorbell(a.host->nic, 2, le16toh(a.address.qp));
	network_run_for(&network, SEC);
	assert_false(queue_has_completion(&a));
	braid_nic_doorbell(a.host->nic, 1, le16toh(a.address.qp));
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
}

static void prepare_wait_sees_an_sqe_that_skipped_the_doorbell(void **state)
{
	queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	braid_nic_run(a.host->nic, network.now);
	queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	assert_int_equal(host_counter(a.host, BRAID_COUNTER_doorbells), 1);
	assert_false(braid_nic_prepare_wait(a.host->nic));
	braid_nic_run(a.host->nic, network.now);
	assert_true(braid_nic_prepare_wait(a.host->nic));
	assert_int_equal(le32toh(a.control->polling), BRAID_POLLING_SOON);
}

static void idle_nic_polls_slowly_and_then_asks_for_doorbells(void **state)
{
	queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
	braid_nic_run(a.host->nic, network.now);
	assert_true(braid_nic_prepare_wait(a.host->nic));
	assert_int_equal(le32toh(a.control->polling), BRAID_POLLING_SOON);
	assert_true(braid_nic_deadline(a.host->nic) <= network.now + BRAID_POLLING_SOON_US * USEC);

	/* So that queue_post() skips the doorbell. */
	a.control->polling = htole32(BRAID_POLLING_NOW);
	queue_post(&a, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
	assert_int_equal(host_counter(a.host, BRAID_COUNTER_doorbells), 1);
	network_run_for(&network, 10 * MSEC);
	assert_int_equal(le32toh(a.control->polling), BRAID_POLLING_NONE);
}

static void each_arming_brings_one_interrupt(void **state)
{
	for (unsigned int armed = 0; armed < 3; armed++) {
		a.cq_control->armed = htole32(armed);
		post_and_wait(make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
		post_and_wait(make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
		assert_int_equal(a.host->interrupts, armed);
	}
}

static void unreachable_ring_halts_its_queue_pair_alone(void **state)
{
	struct queue broken = queue_create(a.host, 16, JOB);

	a.host->hole = broken.memory + BRAID_RING_OFFSET;
	queue_post(&broken, make_sqe(BRAID_OP_WRITE, &b, NULL, NULL));
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_WRITE, &b, NULL, NULL)), BRAID_STATUS_OK);
	assert_int_equal(le32toh(broken.control->status), BRAID_STATUS_LOCAL_ACCESS);
}

static void send_whose_completion_cannot_be_written_does_not_succeed(void **state)
{
	struct buffer from = create_buffer(&a, 5000), to = create_buffer(&b, 5000);

	queue_post_receive(&b, &to, 1);
	b.host->hole = b.cq_memory + BRAID_RING_OFFSET;
	assert_int_equal(post_and_wait(make_sqe(BRAID_OP_SEND, &b, &from, NULL)),
			 BRAID_STATUS_REMOTE_GONE);
}

static void malformed_commands_are_refused(void **state)
{
	const struct braid_command commands[] = {
		{ .opcode = htole32(99) },
		{ .opcode = htole32(BRAID_ADMIN_IDENTIFY), .bytes[119] = 1 },
		{ htole32(BRAID_ADMIN_CREATE_CQ), .create_cq = { htole64(4096), htole32(3) } },
		{ htole32(BRAID_ADMIN_CREATE_CQ), .create_cq = { htole64(4100), htole32(4) } },
		{ htole32(BRAID_ADMIN_CREATE_CQ),
		  .create_cq = { htole64(HOST_MEMORY), htole32(4) } },
		{ htole32(BRAID_ADMIN_CREATE_QP), .create_qp.send_cq = htole32(UINT32_MAX) },
		{ htole32(BRAID_ADMIN_REG_MR), .reg_mr = { UINT64_MAX, htole64(2) } },
		{ htole32(BRAID_ADMIN_DEREG_MR), .handle = 0 },
		{ htole32(BRAID_ADMIN_DESTROY_QP), .handle = UINT64_MAX },
	};
	struct braid_response response;

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		assert_int_equal(host_admin(a.host, commands[i], &response), BRAID_STATUS_INVALID);
	assert_int_equal(host_destroy(a.host, BRAID_ADMIN_DESTROY_CQ, a.cq), BRAID_STATUS_BUSY);
}

static void shutdown_waits_for_the_response_to_an_atomic_that_was_applied(void **state)
{
	struct buffer result = create_buffer(&a, 8), remote = create_buffer(&b, 8);

	b.host->port.drops_sent = true;
	queue_post(&a, make_sum_sqe(&result, &remote, BRAID_ATOMIC_FETCH));
	network_run_until(&network, word_at(&remote, 0), SEC);
	queue_post(&b, (struct braid_sqe){ .opcode = BRAID_OP_SHUTDOWN });
	network_run_for(&network, SEC);
	assert_false(queue_has_completion(&b));

	b.host->port.drops_sent = false;
	assert_int_equal(queue_wait(&b).status, BRAID_STATUS_OK);
	host_destroy(b.host, BRAID_ADMIN_DESTROY_QP, le16toh(b.address.qp));
	assert_int_equal(queue_wait(&a).status, BRAID_STATUS_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(send_lands_in_the_posted_buffer_and_names_its_sender),
		TEST(write_and_read_follow_the_page_tables),
		TEST(immediate_data_comes_once_after_all_the_bytes),
		TEST(empty_operations_need_no_keys),
		TEST(remote_access_checks_key_range_rights_and_pd),
		TEST(invalid_pte_fails_only_operations_that_touch_its_page),
		TEST(atomics_execute_exactly_once_even_across_pages),
		TEST(suspended_mr_makes_peers_wait_without_timing_out),
		TEST(atomics_need_their_rights_and_a_valid_form),
		TEST(wrong_job_key_and_stale_nonce_are_rejected),
		TEST(bad_descriptor_fails_alone),
		TEST(short_buffer_refuses_the_send_and_stays_posted),
		TEST(bad_receive_buffer_is_reported_and_the_send_takes_the_next),
		TEST(aborted_send_leaves_its_rqe_posted),
		TEST(full_completion_queues_push_back_and_lose_nothing),
		TEST(peers_cannot_starve_a_waiting_completion),
		TEST(sends_that_lack_buffers_hold_up_no_immediate_data),
		TEST(queue_pair_at_its_limit_resumes_by_itself),
		TEST(doorbell_of_another_tenant_is_ignored),
		TEST(prepare_wait_sees_an_sqe_that_skipped_the_doorbell),
		TEST(idle_nic_polls_slowly_and_then_asks_for_doorbells),
		TEST(each_arming_brings_one_interrupt),
		TEST(unreachable_ring_halts_its_queue_pair_alone),
		TEST(send_whose_completion_cannot_be_written_does_not_succeed),
		TEST(malformed_commands_are_refused),
		TEST(shutdown_waits_for_the_response_to_an_atomic_that_was_applied),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

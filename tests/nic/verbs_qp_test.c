// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests verbs QPs under heavy, seeded faults, and the addresses that name them. */
#include <stdio.h>

#include "tests/nic/nic_host.h"
#include "uapi/braid_atomic.h"
#include "uapi/braid_gid.h"

#define SEEDS 25
#define OPERATIONS 60
#define MAX_LENGTH 9000
#define CQ_DEPTH 4

struct operation {
	enum braid_opcode opcode;
	struct buffer local, receive;
	uint64_t
		expected; /* the seed of what a read returns, or the value that an atomic fetches */
};

static struct queue a, b;

static void start(enum braid_qp_type type, unsigned int seed)
{
	const struct braid_create_qp create = { .type = htole32(type) };
	char faults[80];

	snprintf(faults, sizeof(faults),
		 "drop=10%%,dup=5%%,corrupt=1%%,reorder=40%%,delay=20us,seed=%u", seed);
	hosts_start(faults);
	a = queue_create_from(&hosts[0], 1, CQ_DEPTH, create);
	b = queue_create_from(&hosts[1], 1, CQ_DEPTH, create);
	for (int state = BRAID_QPS_INIT; state <= BRAID_QPS_RTS; state++) {
		for (int side = 0; side < 2; side++) {
			struct braid_command command = { .opcode = htole32(BRAID_ADMIN_MODIFY_QP),
							 .bytes = { 0 } };
			struct braid_response response;

			command.modify_qp.qp = htole32(le16toh((side ? b : a).address.qp));
			/* The PSNs wrap during the test. */
			command.modify_qp.attr = (struct braid_qp_attr){
				.state = state,
				.peer = (side ? a : b).address,
				.rq_psn = htole32(BRAID_PSN_MASK - 9),
				.sq_psn = htole32(BRAID_PSN_MASK - 9),
				.timeout_ms = htole32(QP_TIMEOUT / MSEC),
				.rnr_retry = BRAID_RNR_RETRY_FOREVER,
				.access = BRAID_ACCESS_ALL,
			};
			assert_int_equal(host_admin(&hosts[side], command, &response), 0);
		}
	}
}

static struct buffer create_buffer(const struct queue *queue, uint64_t length)
{
	struct buffer buffer = buffer_create(queue->host, length, 1, BRAID_ACCESS_ALL);

	buffer.key = buffer.verbs_key;
	return buffer;
}

/* Describes the buffer in three pieces, of which the second is empty. */
static uint8_t scatter(struct braid_sge *sges, const struct buffer *buffer)
{
	uint32_t first = buffer->length / 3;

	sges[0] = (struct braid_sge){ htole64(buffer->address), htole32(first),
				      htole32(buffer->verbs_key) };
	sges[1] = (struct braid_sge){ 0 };
	sges[2] = (struct braid_sge){ htole64(buffer->address + first),
				      htole32(buffer->length - first), htole32(buffer->verbs_key) };
	return 3;
}

static void post_receive(const struct buffer *buffer)
{
	struct braid_verbs_rqe *ring =
		(void *)(b.host->memory + b.memory + braid_receive_ring_offset(RING_DEPTH));
	struct braid_verbs_rqe *rqe = &ring[b.posted % RING_DEPTH];

	rqe->num_sge = scatter(rqe->sges, buffer);
	rqe->wr_id = htole32(b.posted);
	rqe->flags = braid_phase(b.posted++, RING_DEPTH) ? BRAID_RQE_PHASE : 0;
}

static void post(struct braid_sqe sqe)
{
	sqe.wr_id = htole32(a.sent);
	queue_post(&a, sqe);
}

static void expect(struct queue *queue, uint32_t wr_id, enum braid_status status)
{
	struct braid_cqe cqe = queue_wait(queue);

	assert_int_equal(cqe.status, status);
	assert_int_equal(le32toh(cqe.wr_id), wr_id);
}

static struct braid_sqe add_one(const struct buffer *result, const struct buffer *counter)
{
	struct braid_sqe sqe = make_sqe(BRAID_OP_ATOMIC, &b, result, counter);

	sqe.flags = BRAID_SQE_INLINE;
	sqe.argument[0] = htole64(BRAID_ATOMIC(BRAID_REDUCE_SUM, BRAID_UINT64) |
				  BRAID_ATOMIC_FETCH);
	sqe.remote_address = htole64((counter->address + 7) & ~7ULL);
	sqe.data[0] = 1;
	return sqe;
}

/* Writes are fenced, so each read must return exactly the write before it. */
static void post_random_operations(struct operation *operations, uint64_t seed)
{
	static const enum braid_opcode opcodes[] = { BRAID_OP_SEND, BRAID_OP_SEND, BRAID_OP_WRITE,
						     BRAID_OP_READ, BRAID_OP_ATOMIC };
	struct buffer target = create_buffer(&b, MAX_LENGTH), counter = create_buffer(&b, 16);
	uint64_t written = OPERATIONS, sum = 0;

	buffer_fill(&target, written);
	for (unsigned int i = 0; i < OPERATIONS; i++) {
		struct operation *op = &operations[i];
		uint64_t length = 1 + seeded_random(&seed) % MAX_LENGTH;
		struct braid_sqe sqe;

		op->opcode = opcodes[seeded_random(&seed) % ARRAY_SIZE(opcodes)];
		if (op->opcode == BRAID_OP_ATOMIC) {
			op->local = create_buffer(&a, sizeof(uint64_t));
			op->expected = sum++;
			post(add_one(&op->local, &counter));
			continue;
		}
		op->local = create_buffer(&a, op->opcode == BRAID_OP_WRITE ? MAX_LENGTH : length);
		buffer_fill(&op->local, i);
		sqe = make_sqe(op->opcode, &b, &op->local, &target);
		sqe.num_sge = scatter((struct braid_sge *)sqe.data, &op->local);
		if (op->opcode == BRAID_OP_SEND)
			op->receive = create_buffer(&b, length);
		if (op->opcode == BRAID_OP_WRITE) {
			sqe.flags = BRAID_SQE_FENCE;
			written = i;
		}
		op->expected = written;
		post(sqe);
	}
}

/* Each receive is posted only once its send has had time to be refused. */
static void rc_executes_in_order_through_loss_and_rnr(void **state)
{
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		struct operation operations[OPERATIONS];

		start(BRAID_QPT_RC, seed);
		post_random_operations(operations, seed);
		for (unsigned int i = 0; i < OPERATIONS; i++) {
			const struct operation *op = &operations[i];

			if (op->opcode == BRAID_OP_SEND) {
				network_run_for(&network, i % 4 * 100 * USEC);
				post_receive(&op->receive);
				expect(&b, b.posted - 1, BRAID_STATUS_OK);
				assert_true(buffer_holds(&op->receive, i));
			}
			expect(&a, i, BRAID_STATUS_OK);
			if (op->opcode == BRAID_OP_READ)
				assert_true(buffer_holds(&op->local, op->expected));
			if (op->opcode == BRAID_OP_ATOMIC)
				assert_int_equal(*buffer_byte(&op->local, 0), op->expected);
		}
		assert_true(host_counter(b.host, BRAID_COUNTER_frames_not_ready));
		assert_true(host_counter(a.host, BRAID_COUNTER_packets_resent));
		assert_int_equal(a.host->events + b.host->events, 0);
		hosts_stop();
	}
}

/* The source's MR goes while its write is under way, and the later writes are on the wire too. */
static void rc_executes_nothing_after_a_wqe_that_fails_midway(void **state)
{
	unsigned int failures = 0;

	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		struct buffer doomed, source, target, later;
		struct braid_cqe first;
		uint64_t key;

		start(BRAID_QPT_RC, seed);
		doomed = buffer_create(a.host, MAX_LENGTH, 1, 0);
		key = doomed.key;
		doomed.key = doomed.verbs_key;
		source = create_buffer(&a, 8);
		target = create_buffer(&b, MAX_LENGTH);
		later = create_buffer(&b, 8);
		buffer_fill(&source, seed);
		post(make_sqe(BRAID_OP_WRITE, &b, &doomed, &target));
		for (int i = 1; i < 10; i++)
			post(make_sqe(BRAID_OP_WRITE, &b, &source, &later));
		network_run_until(&network, host_counter(a.host, BRAID_COUNTER_packets_sent), SEC);
		host_destroy(a.host, BRAID_ADMIN_DEREG_MR, key);
		first = queue_wait(&a);
		assert_true(!first.status || first.status == BRAID_STATUS_LOCAL_ACCESS);
		for (int i = 1; i < 10; i++)
			expect(&a, i, first.status ? BRAID_STATUS_FLUSHED : BRAID_STATUS_OK);
		network_run_for(&network, SEC);
		/* A write whose ACK alone was lost has executed, though its retransmission failed. */
		if (host_counter(b.host, BRAID_COUNTER_bytes_received) < MAX_LENGTH) {
			assert_true(buffer_untouched(&later));
			failures++;
		}
		hosts_stop();
	}
	assert_true(failures);
}

static void rc_responder_fails_if_its_mr_goes_during_a_read(void **state)
{
	struct buffer source, target;
	uint64_t key;

	start(BRAID_QPT_RC, 1);
	source = buffer_create(b.host, 4 * MIB, 1, BRAID_ACCESS_ALL);
	key = source.key;
	source.key = source.verbs_key;
	target = create_buffer(&a, source.length);
	post(make_sqe(BRAID_OP_READ, &b, &target, &source));
	network_run_until(&network, host_counter(a.host, BRAID_COUNTER_bytes_received), SEC);
	host_destroy(b.host, BRAID_ADMIN_DEREG_MR, key);
	expect(&a, 0, BRAID_STATUS_REMOTE_ACCESS);
	assert_int_equal(le32toh(b.control->state), BRAID_QPS_ERR);
	assert_int_equal(b.host->events, 1);
	hosts_stop();
}

static void ud_delivers_to_one_peer_in_order_however_the_packets_arrive(void **state)
{
	struct buffer receives[OPERATIONS];

	start(BRAID_QPT_UD, 1);
	for (unsigned int i = 0; i < OPERATIONS; i++) {
		struct buffer source = create_buffer(&a, BRAID_MAX_DATAGRAM - i);

		buffer_fill(&source, i);
		receives[i] = create_buffer(&b, BRAID_GRH_SIZE + BRAID_MAX_DATAGRAM);
		post_receive(&receives[i]);
		post(make_sqe(BRAID_OP_SEND, &b, &source, NULL));
	}
	for (unsigned int i = 0; i < OPERATIONS; i++) {
		struct braid_cqe cqe = queue_wait(&b);
		uint64_t number = BRAID_GRH_SIZE + BRAID_MAX_DATAGRAM - le64toh(cqe.length);
		uint64_t seed = number;

		assert_int_equal(le32toh(cqe.wr_id), i);
		assert_int_equal(number, i);
		for (uint64_t at = BRAID_GRH_SIZE; at < le64toh(cqe.length); at++)
			assert_int_equal(*buffer_byte(&receives[i], at),
					 (uint8_t)seeded_random(&seed));
	}
	for (unsigned int i = 0; i < OPERATIONS; i++)
		expect(&a, i, BRAID_STATUS_OK);
	hosts_stop();
}

static void gid_and_qpn_name_every_port(void **state)
{
	static const uint8_t ips[][16] = { { [10] = 0xff, 0xff, 10, 0, 0, 1 },
					   { 0xfd, [9] = 2, 0xff, 0xff, [15] = 1 } };

	for (int is_ipv6 = 0; is_ipv6 < 2; is_ipv6++) {
		for (uint32_t port = 1; port <= UINT16_MAX; port++) {
			uint32_t qp = 1 + port % (BRAID_MAX_QPS - 1), qpn = braid_qpn(port, qp);
			bool is_high = port >= BRAID_GID_FIRST_PORT;
			uint8_t gid[16], ip[16];

			assert_int_equal(braid_make_gid(ips[is_ipv6], port, gid),
					 is_high || !is_ipv6);
			if (is_ipv6 && !is_high)
				continue;
			braid_gid_to_ip(gid, ip);
			assert_memory_equal(ip, ips[is_ipv6], sizeof(ip));
			assert_int_equal(!memcmp(gid, ip, sizeof(ip)), is_high);
			assert_true(qpn < 1 << 24);
			assert_int_equal(braid_gid_to_port(gid, qpn), port);
			assert_int_equal(braid_qpn_to_qp(qpn), qp);
		}
	}
}

static void no_verbs_qp_gets_a_reserved_qpn(void **state)
{
	const struct braid_create_qp create = { .type = htole32(BRAID_QPT_UD) };

	hosts_start("");
	hosts[0].port.link->local.port = BRAID_GID_FIRST_PORT;
	hosts[1].port.link->local.port = UINT16_MAX;
	for (int i = 0; i < 2 * BRAID_MAX_QPS; i++) {
		struct queue queue = queue_create_from(&hosts[i % 2], 1, CQ_DEPTH, create);
		uint32_t qpn = braid_qpn(le16toh(queue.address.port), le16toh(queue.address.qp));

		assert_in_range(qpn, 2, BRAID_MAX_QPN - 1);
		host_destroy(queue.host, BRAID_ADMIN_DESTROY_QP, le16toh(queue.address.qp));
		host_destroy(queue.host, BRAID_ADMIN_DESTROY_CQ, queue.cq);
		queue.host->used = queue.memory;
	}
	hosts_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rc_executes_in_order_through_loss_and_rnr),
		cmocka_unit_test(rc_executes_nothing_after_a_wqe_that_fails_midway),
		cmocka_unit_test(rc_responder_fails_if_its_mr_goes_during_a_read),
		cmocka_unit_test(ud_delivers_to_one_peer_in_order_however_the_packets_arrive),
		cmocka_unit_test(gid_and_qpn_name_every_port),
		cmocka_unit_test(no_verbs_qp_gets_a_reserved_qpn),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests that one tenant of a NIC cannot use another's memory, quota or bandwidth. A greedy tenant
 * competes with a modest one. Fairness is checked by counting, never by timing.
 */
#include "nic/transport/transport.h"
#include "nic/transport/wire.h"
#include "tests/nic/nic_host.h"
#include "uapi/braid_atomic.h"
#include "uapi/braid_regs.h"

#define JOB 0x1234
#define CQ_DEPTH 64
/*
 * Packets of this size are dropped. It is below the smallest path MTU, so the sender never splits
 * them.
 */
#define LOST_SIZE 1000

/* These are the limits that Documentation/user/security.md documents. */
#define MAX_WQES 262144
#define MAX_RESPONSES 65536
#define MAX_ABORTS 65536
#define MAX_PER_TENANT(total) ((total) / 8 * 3)

enum {
	MODEST = 1,
	GREEDY
};

static struct host *const near = &hosts[0], *const far = &hosts[1];
static struct queue modest, modest_peer, greedy_peer;

static struct queue create_queue(struct host *host, uint32_t tenant)
{
	return queue_create_for_tenant(host, tenant, CQ_DEPTH, JOB);
}

static int start(void **state)
{
	hosts_start("drop=0%");
	modest = create_queue(near, MODEST);
	modest_peer = create_queue(far, MODEST);
	greedy_peer = create_queue(far, GREEDY);
	return 0;
}

static int stop(void **state)
{
	hosts_stop();
	return 0;
}

static struct buffer create_buffer(const struct queue *queue, uint64_t length)
{
	return buffer_create(queue->host, length, queue->tenant, BRAID_ACCESS_ALL);
}

static void destroy_queue(const struct queue *queue)
{
	assert_int_equal(host_destroy(queue->host, BRAID_ADMIN_DESTROY_QP,
				      le16toh(queue->address.qp)),
			 BRAID_STATUS_OK);
}

static enum braid_status post_and_wait(struct queue *queue, struct braid_sqe sqe)
{
	queue_post(queue, sqe);
	return queue_wait(queue).status;
}

static struct braid_sqe empty_write(void)
{
	return make_sqe(BRAID_OP_WRITE, &modest_peer, NULL, NULL);
}

/* Redirects the SQE to one of many addresses at which no host exists. */
static struct braid_sqe to_absent_host(struct braid_sqe sqe, uint32_t which)
{
	sqe.destination.port = htole16(far->port.wire.local.port + 1);
	memcpy(sqe.destination.ip, &which, sizeof(which));
	return sqe;
}

static uint32_t sqes_consumed(const struct queue *queue)
{
	return le32toh(queue->control->send_consumed);
}

/* Builds an SQE for eight bytes, a length that is valid for every opcode. */
static struct braid_sqe make_word_sqe(enum braid_opcode opcode, const struct queue *to,
				      const struct buffer *local, const struct buffer *remote)
{
	struct braid_sqe sqe = make_sqe(opcode, to, local, remote);

	sqe.length = htole64(opcode == BRAID_OP_KEEPALIVE ? 0 : sizeof(uint64_t));
	sqe.argument[0] = htole64(BRAID_ATOMIC(BRAID_REDUCE_SUM, BRAID_UINT64) |
				  BRAID_ATOMIC_FETCH);
	return sqe;
}

static const enum braid_opcode one_sided[] = { BRAID_OP_WRITE, BRAID_OP_WRITE_IMMEDIATE,
					       BRAID_OP_READ, BRAID_OP_ATOMIC };

static void descriptors_cannot_use_the_keys_of_another_tenant(void **state)
{
	struct queue greedy = create_queue(near, GREEDY);
	struct buffer secret = create_buffer(&modest, 8), remote = create_buffer(&greedy_peer, 8);

	buffer_fill(&secret, 1);
	queue_post_receive(&greedy_peer, &remote, 0);
	assert_int_equal(post_and_wait(&greedy,
				       make_sqe(BRAID_OP_SEND, &greedy_peer, &secret, NULL)),
			 BRAID_STATUS_LOCAL_ACCESS);
	for (size_t i = 0; i < ARRAY_SIZE(one_sided); i++)
		assert_int_equal(post_and_wait(&greedy, make_word_sqe(one_sided[i], &greedy_peer,
								      &secret, &remote)),
				 BRAID_STATUS_LOCAL_ACCESS);

	queue_post_receive(&greedy, &secret, 0);
	queue_post(&greedy_peer, make_sqe(BRAID_OP_SEND, &greedy, &remote, NULL));
	assert_int_equal(queue_wait(&greedy).status, BRAID_STATUS_LOCAL_ACCESS);
	assert_true(buffer_holds(&secret, 1) && buffer_untouched(&remote));
}

static void remote_key_works_only_through_a_qp_of_its_pd(void **state)
{
	struct buffer local = create_buffer(&modest, 8), remote = create_buffer(&modest_peer, 8);

	for (size_t i = 0; i < ARRAY_SIZE(one_sided); i++) {
		buffer_fill(&local, 1);
		buffer_fill(&remote, 2);
		assert_int_equal(post_and_wait(&modest, make_word_sqe(one_sided[i], &greedy_peer,
								      &local, &remote)),
				 BRAID_STATUS_REMOTE_ACCESS);
		assert_true(buffer_holds(&local, 1) && buffer_holds(&remote, 2));
		assert_int_equal(post_and_wait(&modest, make_word_sqe(one_sided[i], &modest_peer,
								      &local, &remote)),
				 BRAID_STATUS_OK);
	}
}

static void no_operation_crosses_between_jobs_even_within_a_nic(void **state)
{
	struct buffer local = create_buffer(&modest, 8);

	buffer_fill(&local, 1);
	for (struct host *host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		struct queue stranger = queue_create_for_tenant(host, MODEST, CQ_DEPTH, JOB + 1);
		struct buffer remote = create_buffer(&stranger, 8);

		queue_post_receive(&stranger, &remote, 0);
		for (int opcode = BRAID_OP_SEND; opcode <= BRAID_OP_ATOMIC; opcode++)
			assert_int_equal(post_and_wait(&modest, make_word_sqe(opcode, &stranger,
									      &local, &remote)),
					 BRAID_STATUS_REMOTE_JOB);
		assert_true(buffer_holds(&local, 1) && buffer_untouched(&remote));
		assert_false(queue_has_completion(&stranger));
	}
}

static void queue_pair_needs_a_doorbell_page_that_exists(void **state)
{
	struct braid_command command = { .opcode = htole32(BRAID_ADMIN_CREATE_QP), .bytes = { 0 } };
	struct braid_response response;

	command.create_qp = (struct braid_create_qp){
		.memory = htole64(modest.memory),
		.send_depth = htole32(1),
		.receive_depth = htole32(1),
		.send_cq = htole32(modest.cq),
		.receive_cq = htole32(modest.cq),
		.doorbell_page = htole32(BRAID_DOORBELL_PAGES),
		.timeout_ms = htole32(1),
	};
	assert_int_equal(host_admin(near, command, &response), BRAID_STATUS_INVALID);
	command.create_qp.doorbell_page = htole32(BRAID_DOORBELL_PAGES - 1);
	assert_int_equal(host_admin(near, command, &response), BRAID_STATUS_OK);
}

static void fill_ring(struct queue *queue, struct braid_sqe sqe)
{
	while (queue->sent - sqes_consumed(queue) < RING_DEPTH)
		queue_post(queue, sqe);
}

static void many_queue_pairs_are_read_no_faster_than_one(void **state)
{
	struct queue greedy[16];

	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		greedy[i] = create_queue(near, GREEDY);
	for (size_t turn = 0; turn < ARRAY_SIZE(greedy); turn++) {
		for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
			fill_ring(&greedy[i], empty_write());
		fill_ring(&modest, empty_write());
		braid_nic_run(near->nic, network.now);
	}
	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		assert_int_equal(sqes_consumed(&greedy[i]) * ARRAY_SIZE(greedy),
				 sqes_consumed(&modest));
	assert_true(sqes_consumed(&modest));
}

static uint64_t bytes_moved(void)
{
	return host_counter(near, BRAID_COUNTER_bytes_received) +
	       host_counter(far, BRAID_COUNTER_bytes_received);
}

/*
 * Asserts that the modest tenant gets half of a flow, although the greedy one has queued more
 * operations than a flow has slots, and more than one peer may have responses.
 */
static void assert_half_of_a_shared_flow(enum braid_opcode opcode, uint64_t greedy_size,
					 uint64_t modest_size)
{
	const uint64_t total = 4 * MIB, count = total / modest_size;
	struct buffer theirs = buffer_create(near, greedy_size, GREEDY, BRAID_ACCESS_ALL);
	struct buffer their_target = create_buffer(&greedy_peer, greedy_size);
	struct buffer ours = create_buffer(&modest, modest_size);
	struct buffer our_target = create_buffer(&modest_peer, modest_size);
	uint64_t before;

	/* The link gets a rate, or the window that is already in flight would have no bound. */
	near->port.queue_limit = MIB;
	for (int i = 0; i < 16; i++) {
		struct queue greedy = create_queue(near, GREEDY);

		for (int j = 0; j < 512; j++)
			queue_post(&greedy, make_sqe(opcode, &greedy_peer, &theirs, &their_target));
	}
	network_run_until(&network, bytes_moved() > 2 * MIB, SEC);
	before = bytes_moved();
	for (uint64_t i = 0; i < count; i++)
		queue_post(&modest, make_sqe(opcode, &modest_peer, &ours, &our_target));
	for (uint64_t i = 0; i < count; i++) {
		while (!queue_has_completion(&modest)) {
			network_step(&network, NEVER);
			assert_in_range(bytes_moved() - before, 0, total * 5 / 2);
		}
		assert_int_equal(queue_wait(&modest).status, BRAID_STATUS_OK);
	}
	assert_in_range(bytes_moved() - before, total * 3 / 2, total * 5 / 2);
}

static void long_writes_share_a_flow_evenly_between_tenants(void **state)
{
	assert_half_of_a_shared_flow(BRAID_OP_WRITE, 4 * MIB, 128 * KIB);
}

static void short_writes_share_a_flow_evenly_between_tenants(void **state)
{
	assert_half_of_a_shared_flow(BRAID_OP_WRITE, 16 * KIB, 16 * KIB);
}

static void responses_share_a_flow_evenly_between_tenants(void **state)
{
	assert_half_of_a_shared_flow(BRAID_OP_READ, 4 * MIB, MIB);
}

static uint64_t packets_to_far;

static bool count_packet(struct port *port, uint8_t *packet, size_t length)
{
	packets_to_far++;
	return true;
}

static void many_peers_bring_no_more_bandwidth_even_if_one_is_shared(void **state)
{
	struct queue greedy = create_queue(near, GREEDY);
	struct buffer theirs = create_buffer(&greedy, MIB), ours = create_buffer(&modest, 32 * KIB);
	struct buffer target = create_buffer(&modest_peer, 32 * KIB);
	uint64_t before;

	near->port.filter = count_packet;
	packets_to_far = 0;
	for (uint32_t i = 0; i < 500; i++)
		queue_post(&greedy,
			   to_absent_host(make_sqe(BRAID_OP_WRITE, &greedy_peer, &theirs, NULL),
					  i));
	queue_post(&greedy, empty_write());
	network_run_until(&network, sqes_consumed(&greedy) == greedy.sent, SEC);
	assert_int_equal(packets_to_far, 0);

	before = host_counter(near, BRAID_COUNTER_packets_sent);
	queue_post(&modest, make_sqe(BRAID_OP_WRITE, &modest_peer, &ours, &target));
	network_run_until(&network, packets_to_far > ours.length / near->port.wire.max_packet, SEC);
	/* This takes a single run of the NIC, in which the greedy tenant is far from done. */
	assert_in_range(host_counter(near, BRAID_COUNTER_packets_sent) - before, 2 * packets_to_far,
			10 * packets_to_far);
	assert_int_equal(queue_wait(&modest).status, BRAID_STATUS_OK);
}

/* Fills each QP to its limit with writes, each of which goes to a different absent host. */
static void write_to_absent_hosts(struct queue *queues, size_t count, uint32_t first)
{
	for (size_t i = 0; i < count; i++) {
		queues[i] = create_queue(near, GREEDY);
		for (int j = 0; j < BRAID_MAX_OPERATIONS; j++)
			queue_post(&queues[i], to_absent_host(empty_write(), first++));
		network_run_until(&network, sqes_consumed(&queues[i]) == queues[i].sent, SEC);
	}
}

static void one_tenant_cannot_take_every_flow(void **state)
{
	struct queue greedy[BRAID_MAX_PEERS / BRAID_MAX_OPERATIONS];

	write_to_absent_hosts(greedy, ARRAY_SIZE(greedy), 0);
	assert_int_equal(host_counter(near, BRAID_COUNTER_live_peers),
			 MAX_PER_TENANT(BRAID_MAX_PEERS));
	assert_int_equal(queue_wait(&greedy[ARRAY_SIZE(greedy) - 1]).status,
			 BRAID_STATUS_NO_RESOURCES);
	assert_int_equal(post_and_wait(&modest, empty_write()), BRAID_STATUS_OK);
}

static void idle_flows_are_evicted_for_new_ones(void **state)
{
	struct queue greedy;

	for (uint32_t made = 0; made <= BRAID_MAX_PEERS; made += BRAID_MAX_OPERATIONS) {
		write_to_absent_hosts(&greedy, 1, made);
		assert_false(queue_has_completion(&greedy));
		destroy_queue(&greedy);
	}
	assert_int_equal(host_counter(near, BRAID_COUNTER_live_peers), BRAID_MAX_PEERS);
	assert_int_equal(post_and_wait(&modest, empty_write()), BRAID_STATUS_OK);
}

static void abort_messages_are_bounded(void **state)
{
	struct buffer partly_mapped = buffer_create(near, 3 * BRAID_PAGE_SIZE, GREEDY, 0);
	struct braid_sqe sqe = make_sqe(BRAID_OP_WRITE, &greedy_peer, &partly_mapped, NULL);

	/* The write's first frame can be read, but its last cannot. */
	partly_mapped.entries[2] = 0;
	sqe.local_address = htole64(partly_mapped.address + BRAID_PAGE_SIZE / 2);
	sqe.length = htole64(BRAID_PAGE_SIZE);
	for (uint32_t i = 0; i < MAX_ABORTS / 2 / BRAID_MAX_OPERATIONS; i++) {
		struct queue greedy = create_queue(near, GREEDY);

		for (uint32_t j = 0; j < BRAID_MAX_OPERATIONS; j++)
			queue_post(&greedy, to_absent_host(sqe, j % 1024));
	}
	/* Only the WIRE_ABORT messages are left to time out. */
	network_run_for(&network, QP_TIMEOUT + SEC);
	assert_int_equal(host_counter(near, BRAID_COUNTER_operations_failed), MAX_ABORTS / 2);
	assert_int_equal(host_counter(near, BRAID_COUNTER_timeouts), MAX_PER_TENANT(MAX_ABORTS));
}

static bool lose_large(struct port *port, uint8_t *packet, size_t length)
{
	return length < LOST_SIZE;
}

/* Builds a read whose response is always lost, and so stays outstanding. */
static struct braid_sqe endless_read(void)
{
	struct buffer sink = buffer_create(near, LOST_SIZE, GREEDY, BRAID_ACCESS_ALL);
	struct buffer source = create_buffer(&greedy_peer, LOST_SIZE);

	far->port.filter = lose_large;
	return make_sqe(BRAID_OP_READ, &greedy_peer, &sink, &source);
}

static void become_another_peer(void)
{
	near->port.wire.local.ip.bytes[0]++;
}

static void one_tenant_cannot_hold_every_response(void **state)
{
	struct buffer local = create_buffer(&modest, 8), remote = create_buffer(&modest_peer, 8);
	struct braid_sqe read = endless_read();
	uint32_t held = 0;

	for (;; held += BRAID_MAX_OPERATIONS) {
		struct queue greedy = create_queue(near, GREEDY);

		assert_in_range(held, 0, MAX_PER_TENANT(MAX_RESPONSES));
		become_another_peer();
		for (int i = 0; i < BRAID_MAX_OPERATIONS; i++)
			queue_post(&greedy, read);
		network_run_for(&network, 10 * MSEC);
		if (host_counter(far, BRAID_COUNTER_frames_not_ready))
			break;
	}
	assert_int_equal(held, MAX_PER_TENANT(MAX_RESPONSES));
	assert_int_equal(post_and_wait(&modest,
				       make_sqe(BRAID_OP_READ, &modest_peer, &local, &remote)),
			 BRAID_STATUS_OK);
}

/* Delivers a packet once more, as if it belonged to another flow of the same NIC. */
static bool repeat_in_another_flow(struct port *port, uint8_t *packet, size_t length)
{
	const struct braid_rx_meta meta = { .from = port->wire.local.ip };
	uint8_t copy[BRAID_MIN_PACKET];
	struct wire_packet parsed;

	assert_true(packet_is_intact(memcpy(copy, packet, length), length, &parsed));
	parsed.header.flow ^= htole64(1);
	braid_nic_receive(far->nic, &meta, copy,
			  packet_refinalize(&parsed.header, copy, parsed.payload.left),
			  network.now);
	port->filter = NULL;
	return true;
}

static void outstanding_request_id_is_rejected(void **state)
{
	struct queue greedy = create_queue(near, GREEDY);

	queue_post(&greedy, endless_read());
	near->port.filter = repeat_in_another_flow;
	assert_int_equal(queue_wait(&greedy).status, BRAID_STATUS_REMOTE_INVALID);
}

/*
 * Posts invalid SQEs, without polling the CQ, until the NIC stops consuming them. Returns how many
 * WQEs the QP then holds.
 */
static uint32_t fill_qp_quota(struct queue *queue)
{
	uint32_t before;

	do {
		before = sqes_consumed(queue);
		fill_ring(queue, (struct braid_sqe){ 0 });
		network_run_for(&network, USEC);
	} while (sqes_consumed(queue) != before);
	return sqes_consumed(queue) - (uint32_t)min_u64(sqes_consumed(queue), CQ_DEPTH);
}

/* Fills one new QP after another until the tenant's quota is used up, and returns the total. */
static uint32_t fill_tenant_quota(uint32_t tenant, struct queue *last)
{
	uint32_t held = 0, more;

	do {
		*last = create_queue(near, tenant);
		more = fill_qp_quota(last);
		held += more;
		assert_in_range(held, 0, MAX_PER_TENANT(MAX_WQES));
	} while (more == BRAID_MAX_OPERATIONS);
	return held;
}

static void wqes_are_bounded_and_some_are_reserved_for_each_tenant(void **state)
{
	struct queue greedy;
	uint32_t held = fill_tenant_quota(GREEDY, &greedy), first = le16toh(modest.address.qp) + 1;

	assert_int_equal(held, MAX_PER_TENANT(MAX_WQES));
	for (uint32_t tenant = GREEDY + 1; tenant < 32; tenant++)
		held += fill_tenant_quota(tenant, &greedy);
	assert_in_range(held, MAX_WQES / 2, MAX_WQES);
	assert_int_equal(post_and_wait(&modest, empty_write()), BRAID_STATUS_OK);

	/* The last QP must resume when others free WQEs, without a doorbell or a CQE of its own. */
	assert_true(sqes_consumed(&greedy) < greedy.sent);
	for (uint32_t number = first; number < first + 8; number++)
		assert_int_equal(host_destroy(near, BRAID_ADMIN_DESTROY_QP, number),
				 BRAID_STATUS_OK);
	network_run_until(&network, sqes_consumed(&greedy) == greedy.sent, SEC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(descriptors_cannot_use_the_keys_of_another_tenant),
		TEST(remote_key_works_only_through_a_qp_of_its_pd),
		TEST(no_operation_crosses_between_jobs_even_within_a_nic),
		TEST(queue_pair_needs_a_doorbell_page_that_exists),
		TEST(many_queue_pairs_are_read_no_faster_than_one),
		TEST(long_writes_share_a_flow_evenly_between_tenants),
		TEST(short_writes_share_a_flow_evenly_between_tenants),
		TEST(responses_share_a_flow_evenly_between_tenants),
		TEST(many_peers_bring_no_more_bandwidth_even_if_one_is_shared),
		TEST(one_tenant_cannot_take_every_flow),
		TEST(idle_flows_are_evicted_for_new_ones),
		TEST(abort_messages_are_bounded),
		TEST(one_tenant_cannot_hold_every_response),
		TEST(outstanding_request_id_is_rejected),
		TEST(wqes_are_bounded_and_some_are_reserved_for_each_tenant),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

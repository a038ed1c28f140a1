// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What one context can do to another on the same NIC. Fairness is counted, and never timed. */
#include "nic/transport/transport.h"
#include "tests/unit/nic_host.h"
#include "uapi/braid_atomic.h"
#include "uapi/braid_regs.h"

#define JOB 0x1234
#define CQ_DEPTH 64
#define LOST_SIZE 1100

/* As Documentation/security.md has them. */
#define MOST_REQUESTS 262144
#define MOST_RESPONSES 65536
#define MOST_ABANDONS 65536
#define LARGEST_SHARE(total) ((total) / 8 * 3)

enum {
	MODEST = 1,
	GREEDY
};

static struct host *const near = &hosts[0], *const far = &hosts[1];
static struct queue modest, modest_peer, greedy_peer;

static struct queue open_queue(struct host *host, uint32_t context)
{
	return queue_create_in(host, context, CQ_DEPTH, JOB);
}

static int start(void **state)
{
	hosts_start("drop=0%");
	modest = open_queue(near, MODEST);
	modest_peer = open_queue(far, MODEST);
	greedy_peer = open_queue(far, GREEDY);
	return 0;
}

static int stop(void **state)
{
	hosts_stop();
	return 0;
}

static struct buffer open_buffer(const struct queue *queue, uint64_t length)
{
	return buffer_create(queue->host, length, queue->context, BRAID_ACCESS_ALL);
}

static void close_queue(const struct queue *queue)
{
	assert_int_equal(host_destroy(queue->host, BRAID_ADMIN_DESTROY_QP,
				      le16toh(queue->address.qp)),
			 BRAID_STATUS_OK);
}

static enum braid_status perform(struct queue *queue, struct braid_sqe sqe)
{
	queue_post(queue, sqe);
	return queue_wait(queue).status;
}

static struct braid_sqe probe(void)
{
	return describe(BRAID_OP_PROBE, &modest_peer, NULL, NULL);
}

/* Readdresses it to one of many hosts that are not plugged in. */
static struct braid_sqe to_nobody(struct braid_sqe sqe, uint32_t which)
{
	sqe.destination.port = htole16(far->port.wire.local.port + 1);
	memcpy(sqe.destination.ip, &which, sizeof(which));
	return sqe;
}

static uint32_t taken(const struct queue *queue)
{
	return le32toh(queue->control->send_consumed);
}

/* Eight bytes, which suit every operation. */
static struct braid_sqe describe_word(enum braid_opcode opcode, const struct queue *to,
				      const struct buffer *local, const struct buffer *remote)
{
	struct braid_sqe sqe = describe(opcode, to, local, remote);

	sqe.length = htole64(opcode == BRAID_OP_PROBE ? 0 : sizeof(uint64_t));
	sqe.argument[0] = htole64(BRAID_ATOMIC(BRAID_ATOMIC_SUM, BRAID_UINT64) |
				  BRAID_ATOMIC_FETCH);
	return sqe;
}

static const enum braid_opcode one_sided[] = { BRAID_OP_WRITE, BRAID_OP_WRITE_IMMEDIATE,
					       BRAID_OP_READ, BRAID_OP_ATOMIC };

static void descriptors_cannot_use_the_keys_of_another_context(void **state)
{
	struct queue greedy = open_queue(near, GREEDY);
	struct buffer secret = open_buffer(&modest, 8), remote = open_buffer(&greedy_peer, 8);

	buffer_fill(&secret, 1);
	queue_post_receive(&greedy_peer, &remote, 0);
	assert_int_equal(perform(&greedy, describe(BRAID_OP_SEND, &greedy_peer, &secret, NULL)),
			 BRAID_STATUS_LOCAL_ACCESS);
	for (size_t i = 0; i < ARRAY_SIZE(one_sided); i++)
		assert_int_equal(perform(&greedy, describe_word(one_sided[i], &greedy_peer, &secret,
								&remote)),
				 BRAID_STATUS_LOCAL_ACCESS);

	queue_post_receive(&greedy, &secret, 0);
	queue_post(&greedy_peer, describe(BRAID_OP_SEND, &greedy, &remote, NULL));
	assert_int_equal(queue_wait(&greedy).status, BRAID_STATUS_LOCAL_ACCESS);
	assert_true(buffer_holds(&secret, 1) && buffer_untouched(&remote));
}

static void remote_key_works_only_through_a_queue_pair_of_its_domain(void **state)
{
	struct buffer local = open_buffer(&modest, 8), remote = open_buffer(&modest_peer, 8);

	for (size_t i = 0; i < ARRAY_SIZE(one_sided); i++) {
		buffer_fill(&local, 1);
		buffer_fill(&remote, 2);
		assert_int_equal(perform(&modest, describe_word(one_sided[i], &greedy_peer, &local,
								&remote)),
				 BRAID_STATUS_REMOTE_ACCESS);
		assert_true(buffer_holds(&local, 1) && buffer_holds(&remote, 2));
		assert_int_equal(perform(&modest, describe_word(one_sided[i], &modest_peer, &local,
								&remote)),
				 BRAID_STATUS_OK);
	}
}

static void no_operation_crosses_between_jobs_even_within_a_nic(void **state)
{
	struct buffer local = open_buffer(&modest, 8);

	buffer_fill(&local, 1);
	for (struct host *host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		struct queue stranger = queue_create_in(host, MODEST, CQ_DEPTH, JOB + 1);
		struct buffer remote = open_buffer(&stranger, 8);

		queue_post_receive(&stranger, &remote, 0);
		for (int opcode = BRAID_OP_SEND; opcode <= BRAID_OP_ATOMIC; opcode++)
			assert_int_equal(perform(&modest,
						 describe_word(opcode, &stranger, &local, &remote)),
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
		.cq = htole32(modest.cq),
		.doorbell_page = htole32(BRAID_DOORBELL_PAGES),
		.timeout_ms = htole32(1),
	};
	assert_int_equal(host_admin(near, command, &response), BRAID_STATUS_INVALID);
	command.create_qp.doorbell_page = htole32(BRAID_DOORBELL_PAGES - 1);
	assert_int_equal(host_admin(near, command, &response), BRAID_STATUS_OK);
}

static void fill_ring(struct queue *queue, struct braid_sqe sqe)
{
	while (queue->sent - taken(queue) < RING_DEPTH)
		queue_post(queue, sqe);
}

static void many_queue_pairs_are_read_no_faster_than_one(void **state)
{
	struct queue greedy[16];

	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		greedy[i] = open_queue(near, GREEDY);
	for (size_t turn = 0; turn < ARRAY_SIZE(greedy); turn++) {
		for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
			fill_ring(&greedy[i], probe());
		fill_ring(&modest, probe());
		braid_nic_run(near->nic, network.now);
	}
	for (size_t i = 0; i < ARRAY_SIZE(greedy); i++)
		assert_int_equal(taken(&greedy[i]) * ARRAY_SIZE(greedy), taken(&modest));
	assert_true(taken(&modest));
}

static uint64_t bytes_moved(void)
{
	return host_counter(near, BRAID_COUNTER_bytes_received) +
	       host_counter(far, BRAID_COUNTER_bytes_received);
}

/* With more operations waiting than a flow has slots, or than one peer may have responses. */
static void require_half_of_a_shared_flow(enum braid_opcode opcode, uint64_t greedy_size,
					  uint64_t modest_size)
{
	const uint64_t total = 4 * MIB, count = total / modest_size;
	struct buffer theirs = buffer_create(near, greedy_size, GREEDY, BRAID_ACCESS_ALL);
	struct buffer their_target = open_buffer(&greedy_peer, greedy_size);
	struct buffer ours = open_buffer(&modest, modest_size);
	struct buffer our_target = open_buffer(&modest_peer, modest_size);
	uint64_t before;

	for (int i = 0; i < 16; i++) {
		struct queue greedy = open_queue(near, GREEDY);

		for (int j = 0; j < 512; j++)
			queue_post(&greedy, describe(opcode, &greedy_peer, &theirs, &their_target));
	}
	network_run_until(&network, bytes_moved() > 2 * MIB, SEC);
	before = bytes_moved();
	for (uint64_t i = 0; i < count; i++)
		queue_post(&modest, describe(opcode, &modest_peer, &ours, &our_target));
	for (uint64_t i = 0; i < count; i++) {
		while (!queue_has_completion(&modest)) {
			network_step(&network, NEVER);
			assert_in_range(bytes_moved() - before, 0, total * 5 / 2);
		}
		assert_int_equal(queue_wait(&modest).status, BRAID_STATUS_OK);
	}
	assert_in_range(bytes_moved() - before, total * 3 / 2, total * 5 / 2);
}

static void long_writes_share_a_flow_evenly_between_contexts(void **state)
{
	require_half_of_a_shared_flow(BRAID_OP_WRITE, 4 * MIB, 128 * KIB);
}

static void short_writes_share_a_flow_evenly_between_contexts(void **state)
{
	require_half_of_a_shared_flow(BRAID_OP_WRITE, 16 * KIB, 16 * KIB);
}

static void responses_share_a_flow_evenly_between_contexts(void **state)
{
	require_half_of_a_shared_flow(BRAID_OP_READ, 4 * MIB, MIB);
}

static uint64_t packets_to_far;

static bool count_packet(struct port *port, uint8_t *packet, size_t length)
{
	packets_to_far++;
	return true;
}

static void many_peers_bring_no_more_turns_even_if_one_is_shared(void **state)
{
	struct queue greedy = open_queue(near, GREEDY);
	struct buffer theirs = open_buffer(&greedy, MIB), ours = open_buffer(&modest, 32 * KIB);
	struct buffer target = open_buffer(&modest_peer, 32 * KIB);
	uint64_t before;

	near->port.filter = count_packet;
	packets_to_far = 0;
	for (uint32_t i = 0; i < 500; i++)
		queue_post(&greedy,
			   to_nobody(describe(BRAID_OP_WRITE, &greedy_peer, &theirs, NULL), i));
	queue_post(&greedy, probe());
	network_run_until(&network, taken(&greedy) == greedy.sent, SEC);
	assert_int_equal(packets_to_far, 0);

	before = host_counter(near, BRAID_COUNTER_packets_sent);
	queue_post(&modest, describe(BRAID_OP_WRITE, &modest_peer, &ours, &target));
	network_run_until(&network, packets_to_far > ours.length / near->port.wire.max_packet, SEC);
	/* Within one run of the NIC, in which the other context is far from done. */
	assert_in_range(host_counter(near, BRAID_COUNTER_packets_sent) - before, 2 * packets_to_far,
			10 * packets_to_far);
	assert_int_equal(queue_wait(&modest).status, BRAID_STATUS_OK);
}

/* Each queue pair has as many operations as it may, and each of those a peer of its own. */
static void probe_nobodies(struct queue *queues, size_t count, uint32_t first)
{
	for (size_t i = 0; i < count; i++) {
		queues[i] = open_queue(near, GREEDY);
		for (int j = 0; j < BRAID_MAX_OPERATIONS; j++)
			queue_post(&queues[i], to_nobody(probe(), first++));
		network_run_until(&network, taken(&queues[i]) == queues[i].sent, SEC);
	}
}

static void one_context_cannot_take_every_flow(void **state)
{
	struct queue greedy[BRAID_MAX_PEERS / BRAID_MAX_OPERATIONS];

	probe_nobodies(greedy, ARRAY_SIZE(greedy), 0);
	assert_int_equal(host_counter(near, BRAID_COUNTER_live_peers),
			 LARGEST_SHARE(BRAID_MAX_PEERS));
	assert_int_equal(queue_wait(&greedy[ARRAY_SIZE(greedy) - 1]).status,
			 BRAID_STATUS_NO_RESOURCES);
	assert_int_equal(perform(&modest, probe()), BRAID_STATUS_OK);
}

static void idle_flows_make_way_for_new_ones(void **state)
{
	struct queue greedy;

	for (uint32_t made = 0; made <= BRAID_MAX_PEERS; made += BRAID_MAX_OPERATIONS) {
		probe_nobodies(&greedy, 1, made);
		assert_false(queue_has_completion(&greedy));
		close_queue(&greedy);
	}
	assert_int_equal(host_counter(near, BRAID_COUNTER_live_peers), BRAID_MAX_PEERS);
	assert_int_equal(perform(&modest, probe()), BRAID_STATUS_OK);
}

static void abandoned_operations_do_not_pile_up(void **state)
{
	struct buffer torn = buffer_create(near, 3 * BRAID_PAGE_SIZE, GREEDY, 0);
	struct braid_sqe sqe = describe(BRAID_OP_WRITE, &greedy_peer, &torn, NULL);

	/* Its first frame can be read, and its last cannot. */
	torn.entries[2] = 0;
	sqe.local_address = htole64(torn.address + BRAID_PAGE_SIZE / 2);
	sqe.length = htole64(BRAID_PAGE_SIZE);
	for (uint32_t i = 0; i < MOST_ABANDONS / 2 / BRAID_MAX_OPERATIONS; i++) {
		struct queue greedy = open_queue(near, GREEDY);

		for (uint32_t j = 0; j < BRAID_MAX_OPERATIONS; j++)
			queue_post(&greedy, to_nobody(sqe, j % 1024));
	}
	/* The notices are all that is left to time out. */
	network_run_for(&network, QP_TIMEOUT + SEC);
	assert_int_equal(host_counter(near, BRAID_COUNTER_operations_failed), MOST_ABANDONS / 2);
	assert_int_equal(host_counter(near, BRAID_COUNTER_timeouts), LARGEST_SHARE(MOST_ABANDONS));
}

static bool lose_large(struct port *port, uint8_t *packet, size_t length)
{
	return length < LOST_SIZE;
}

/* Its responses are all lost, so they stay in hand. */
static struct braid_sqe endless_read(void)
{
	struct buffer sink = buffer_create(near, LOST_SIZE, GREEDY, BRAID_ACCESS_ALL);
	struct buffer source = open_buffer(&greedy_peer, LOST_SIZE);

	far->port.filter = lose_large;
	return describe(BRAID_OP_READ, &greedy_peer, &sink, &source);
}

static void become_another_peer(void)
{
	near->port.wire.local.ip.bytes[0]++;
}

static void one_context_cannot_hold_every_response(void **state)
{
	struct buffer local = open_buffer(&modest, 8), remote = open_buffer(&modest_peer, 8);
	struct braid_sqe read = endless_read();
	uint32_t held = 0;

	for (;; held += BRAID_MAX_OPERATIONS) {
		struct queue greedy = open_queue(near, GREEDY);

		assert_in_range(held, 0, LARGEST_SHARE(MOST_RESPONSES));
		become_another_peer();
		for (int i = 0; i < BRAID_MAX_OPERATIONS; i++)
			queue_post(&greedy, read);
		network_run_for(&network, 10 * MSEC);
		if (host_counter(far, BRAID_COUNTER_frames_not_ready))
			break;
	}
	assert_int_equal(held, LARGEST_SHARE(MOST_RESPONSES));
	assert_int_equal(perform(&modest, describe(BRAID_OP_READ, &modest_peer, &local, &remote)),
			 BRAID_STATUS_OK);
}

static void request_that_is_in_hand_is_not_taken_again(void **state)
{
	struct queue greedy = open_queue(near, GREEDY);

	far->port.mute = true;
	queue_post(&greedy, endless_read());
	network_run_until(&network, host_counter(far, BRAID_COUNTER_packets_sent), SEC);
	become_another_peer();
	far->port.mute = false;
	assert_int_equal(queue_wait(&greedy).status, BRAID_STATUS_REMOTE_INVALID);
}

/* Posts bad descriptors and takes no completion, until the NIC will hold no more of them. */
static uint32_t hoard_in(struct queue *queue)
{
	uint32_t before;

	do {
		before = taken(queue);
		fill_ring(queue, (struct braid_sqe){ 0 });
		network_run_for(&network, USEC);
	} while (taken(queue) != before);
	return taken(queue) - (uint32_t)min_u64(taken(queue), CQ_DEPTH);
}

/* The same with one queue pair after another, of which it leaves the last. */
static uint32_t hoard(uint32_t context, struct queue *last)
{
	uint32_t held = 0, more;

	do {
		*last = open_queue(near, context);
		more = hoard_in(last);
		held += more;
		assert_in_range(held, 0, LARGEST_SHARE(MOST_REQUESTS));
	} while (more == BRAID_MAX_OPERATIONS);
	return held;
}

static void requests_are_bounded_and_some_are_kept_for_each_context(void **state)
{
	struct queue greedy;
	uint32_t held = hoard(GREEDY, &greedy), first = le16toh(modest.address.qp) + 1;

	assert_int_equal(held, LARGEST_SHARE(MOST_REQUESTS));
	for (uint32_t context = GREEDY + 1; context < 32; context++)
		held += hoard(context, &greedy);
	assert_in_range(held, MOST_REQUESTS / 2, MOST_REQUESTS);
	assert_int_equal(perform(&modest, probe()), BRAID_STATUS_OK);

	/* The last one waits for room, which comes with no doorbell or completion of its own. */
	assert_true(taken(&greedy) < greedy.sent);
	for (uint32_t number = first; number < first + 8; number++)
		assert_int_equal(host_destroy(near, BRAID_ADMIN_DESTROY_QP, number),
				 BRAID_STATUS_OK);
	network_run_until(&network, taken(&greedy) == greedy.sent, SEC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(descriptors_cannot_use_the_keys_of_another_context),
		TEST(remote_key_works_only_through_a_queue_pair_of_its_domain),
		TEST(no_operation_crosses_between_jobs_even_within_a_nic),
		TEST(queue_pair_needs_a_doorbell_page_that_exists),
		TEST(many_queue_pairs_are_read_no_faster_than_one),
		TEST(long_writes_share_a_flow_evenly_between_contexts),
		TEST(short_writes_share_a_flow_evenly_between_contexts),
		TEST(responses_share_a_flow_evenly_between_contexts),
		TEST(many_peers_bring_no_more_turns_even_if_one_is_shared),
		TEST(one_context_cannot_take_every_flow),
		TEST(idle_flows_make_way_for_new_ones),
		TEST(abandoned_operations_do_not_pile_up),
		TEST(one_context_cannot_hold_every_response),
		TEST(request_that_is_in_hand_is_not_taken_again),
		TEST(requests_are_bounded_and_some_are_kept_for_each_context),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Unit tests of braid-sim itself. The first group sends raw packets through the fabric. The second
 * calls the workload's callbacks wrongly, to show that its checks catch a faulty transport.
 */
#include <setjmp.h>
#include <stdarg.h>

#include "tools/braid-sim/simulation.h"

#include <cmocka.h>

#define SLOTS 128
#define NEIGHBOUR 1
#define SAME_POD 4
#define FAR 16
#define CORE_SWITCHES 16
#define BYTE_TIME 80ULL
#define LINK_DELAY PS_PER_US
#define PACKET_TIME (DATAGRAM_FULL * BYTE_TIME)
#define FRAGMENT 1000

static struct event_loop loop;
static struct fabric fabric;
static struct end_node end_nodes[SLOTS];
static struct {
	unsigned int count;
	uint64_t at;
} received[SLOTS];

static void receive(struct end_node *end_node, const struct datagram *datagram)
{
	assert_int_equal(datagram->destination, end_node->slot);
	received[end_node->slot].count++;
	received[end_node->slot].at = loop.now;
}

static void drained(struct end_node *end_node)
{
}

static void build_fabric(struct fabric_config config)
{
	struct tree tree = tree_for(SLOTS, 1);

	config.byte_time = BYTE_TIME;
	config.link_delay = LINK_DELAY;
	config.marks = true;
	loop = (struct event_loop){ 0 };
	memset(received, 0, sizeof(received));
	fabric_init(&fabric, &loop, &tree, &config);
	for (uint32_t slot = 0; slot < SLOTS; slot++) {
		end_nodes[slot] =
			(struct end_node){ .slot = slot, .receive = receive, .drained = drained };
		fabric.end_nodes[slot] = &end_nodes[slot];
	}
}

static struct datagram *datagram_of(size_t size)
{
	struct datagram_pool *pool = &fabric.switching.pool;

	return datagram_cut(pool, datagram_get(pool), size - DATAGRAM_OVERHEAD);
}

/* Returns how long the packet took, or NEVER if it was lost. */
static uint64_t send_one(uint32_t source, uint32_t destination, uint8_t path)
{
	struct datagram *datagram = datagram_of(DATAGRAM_FULL);
	unsigned int before = received[destination].count;
	uint64_t start = loop.now;

	datagram->source = source;
	datagram->destination = destination;
	datagram->path = path;
	fabric_inject(&fabric, datagram);
	while (event_loop_step(&loop))
		;
	return received[destination].count == before ? NEVER : received[destination].at - start;
}

static unsigned int ports_used(enum stage stage)
{
	unsigned int used = 0;

	for (uint32_t i = 0; i < SLOTS; i++)
		used += fabric_port(&fabric, stage, i)->busy_time > 0;
	return used;
}

static void every_link_stores_and_forwards(void **state)
{
	build_fabric((struct fabric_config){ .fail_at = NEVER });
	assert_int_equal(send_one(0, NEIGHBOUR, 0), 2 * (PACKET_TIME + LINK_DELAY));
	assert_int_equal(send_one(0, SAME_POD, 0), 4 * (PACKET_TIME + LINK_DELAY));
	assert_int_equal(send_one(0, FAR, 0), 6 * (PACKET_TIME + LINK_DELAY));
	fabric_free(&fabric);
}

static void a_path_keeps_its_route_and_paths_cover_the_core(void **state)
{
	build_fabric((struct fabric_config){ .fail_at = NEVER });
	for (unsigned int i = 0; i < CORE_SWITCHES; i++)
		send_one(0, FAR, 0);
	assert_int_equal(ports_used(CORE_TO_AGGREGATION), 1);
	for (unsigned int path = 0; path <= UINT8_MAX; path++)
		send_one(0, FAR, path);
	assert_int_equal(ports_used(AGGREGATION_TO_CORE), CORE_SWITCHES);
	assert_int_equal(ports_used(CORE_TO_AGGREGATION), CORE_SWITCHES);
	fabric_free(&fabric);
}

/* Returns an ID, unique within its tier, for the switch at the near or far end of a port's link. */
static uint32_t switch_of(const struct tree *tree, uint32_t port, bool far_end)
{
	uint32_t half = tree->edge_slots, number = port % tree->slots;
	uint32_t pod = number / tree->pod_slots;
	enum stage stage = tree_stage(tree, port);
	bool upper = (stage <= AGGREGATION_TO_CORE) == far_end;

	if (upper && (stage == AGGREGATION_TO_CORE || stage == CORE_TO_AGGREGATION))
		return number % tree->pod_slots;
	if (upper && (stage == EDGE_TO_AGGREGATION || stage == AGGREGATION_TO_EDGE))
		return pod * half + number % half;
	return number / half;
}

static void routes_follow_cables_that_exist(void **state)
{
	struct tree tree = tree_for(SLOTS, 3);
	uint64_t seed = 1;

	for (unsigned int i = 0; i < 10000; i++) {
		uint32_t source = seeded_random(&seed) % tree.slots;
		uint32_t destination = seeded_random(&seed) % tree.slots;
		uint32_t port = tree_port(&tree, HOST_TO_EDGE, source), hops = 1;

		for (; tree_stage(&tree, port) != EDGE_TO_HOST; hops++) {
			uint32_t next = tree_next_port(&tree, port, source, destination, i);

			assert_int_equal(switch_of(&tree, port, true),
					 switch_of(&tree, next, false));
			if (tree_stage(&tree, next) == EDGE_TO_AGGREGATION)
				assert_true(next % tree.edge_slots < tree.edge_slots / 3);
			port = next;
		}
		assert_int_equal(port, tree_port(&tree, EDGE_TO_HOST, destination));
		assert_int_equal(hops, tree_hops(&tree, source, destination));
	}
}

static void slow_links_lead_into_one_pod(void **state)
{
	build_fabric((struct fabric_config){ .slow_links = CORE_SWITCHES, .fail_at = NEVER });
	assert_int_equal(send_one(FAR, 0, 0), 9 * PACKET_TIME + 6 * LINK_DELAY);
	assert_int_equal(send_one(0, FAR, 0), 6 * PACKET_TIME + 6 * LINK_DELAY);
	fabric_free(&fabric);
}

static void one_link_in_use_fails_on_time_in_both_directions(void **state)
{
	unsigned int lost_out = 0, lost_back = 0;

	build_fabric((struct fabric_config){ .fail_at = 6 * (PACKET_TIME + LINK_DELAY) });
	assert_int_not_equal(send_one(0, FAR, 0), NEVER);
	assert_int_equal(send_one(0, FAR, 0), NEVER);
	for (unsigned int path = 0; path <= UINT8_MAX; path++) {
		lost_out += send_one(0, FAR, path) == NEVER;
		lost_back += send_one(FAR, 0, path) == NEVER;
	}
	assert_in_range(lost_out, 4, 32);
	assert_in_range(lost_back, 4, 32);
	assert_int_equal(fabric.dead_link.lost, 1 + lost_out + lost_back);
	fabric_free(&fabric);
}

static void trimmed_headers_overtake_data_ten_to_one(void **state)
{
	struct egress egress = { .bdp = 2 * DATAGRAM_FULL };

	build_fabric((struct fabric_config){ .trims = true, .fail_at = NEVER });
	for (uint8_t i = 0; i < 2 + 21; i++) {
		struct datagram *datagram = datagram_of(DATAGRAM_FULL);

		datagram->bytes[TRIMMED_LENGTH - 1] = i;
		egress_admit(&fabric.switching, &egress, datagram);
	}
	assert_int_equal(fabric.switching.trimmed, 21);
	for (unsigned int i = 0, next_data = 0, next_header = 2; i < 2 + 21; i++) {
		const struct datagram *datagram = egress_next(&fabric.switching, &egress);
		bool data = i % 11 == 10;

		assert_int_equal(datagram->length, data ? DATAGRAM_MAX_LENGTH : TRIMMED_LENGTH);
		assert_int_equal(datagram->bytes[TRIMMED_LENGTH - 1],
				 data ? next_data++ : next_header++);
	}
	assert_null(egress_next(&fabric.switching, &egress));
	fabric_free(&fabric);
}

static void the_priority_queue_is_finite(void **state)
{
	struct egress egress = { .bdp = 10 * DATAGRAM_SMALL };

	build_fabric((struct fabric_config){ .trims = true, .fail_at = NEVER });
	for (unsigned int i = 0; i < 25; i++)
		egress_admit(&fabric.switching, &egress, datagram_of(DATAGRAM_SMALL));
	assert_int_equal(fabric.switching.dropped, 5);
	fabric_free(&fabric);
}

/* Counts the ECN marks on 1,000 packets that leave a queue of this percentage of a BDP. */
static uint64_t marks_at(unsigned int percent)
{
	struct egress egress = { .bdp = 100 * DATAGRAM_FULL };
	uint64_t marks = 0;

	build_fabric((struct fabric_config){ .fail_at = NEVER });
	for (unsigned int i = 0; i < percent + 1000; i++) {
		egress_admit(&fabric.switching, &egress, datagram_of(DATAGRAM_FULL));
		if (i >= percent)
			marks += egress_next(&fabric.switching, &egress)->marked;
	}
	fabric_free(&fabric);
	return marks;
}

static void marks_rise_from_a_fifth_to_four_fifths_of_a_bdp(void **state)
{
	assert_int_equal(marks_at(20), 0);
	assert_in_range(marks_at(35), 200, 300);
	assert_in_range(marks_at(65), 700, 800);
	assert_int_equal(marks_at(80), 1000);
}

static struct simulation simulation;

/* Sets up two hosts, of which the first has submitted a write of two fragments. */
static void begin_write(uint32_t burst)
{
	static const uint32_t slots[] = { 0, FAR };
	static struct options options;

	options = (struct options){
		.hosts = ARRAY_SIZE(slots),
		.streams = 1,
		.tree = tree_for(SLOTS, 1),
		.fabric = { .byte_time = BYTE_TIME, .link_delay = LINK_DELAY, .fail_at = NEVER },
		.rmem_max = MIB,
		.burst = burst,
		.paths = 1,
	};
	simulation_init(&simulation, &options);
	simulation_populate(&simulation, slots);
	simulation.streams->from = &simulation.hosts[0];
	simulation.streams->to = &simulation.hosts[1];
	traffic_write(&simulation.traffic, simulation.streams, 2 * FRAGMENT, 0);
}

static void expect_failure(const char *cause)
{
	assert_true(simulation.loop.failed);
	assert_non_null(strstr(simulation.loop.error.text, cause));
	simulation_free(&simulation);
}

static void *admit(void)
{
	struct braid_operation operation = { .key = simulation.traffic.last_key };
	void *rx_op = NULL;

	traffic_callbacks.admit(&simulation.traffic, NULL, &operation, &rx_op);
	return rx_op;
}

static void place(void *rx_op, uint64_t offset, uint64_t from_offset)
{
	const uint8_t *bytes = simulation.traffic.pattern + simulation.traffic.last_key;

	traffic_callbacks.place(&simulation.traffic, rx_op, offset, bytes + from_offset, FRAGMENT);
}

static void a_fragment_placed_twice_fails_the_run(void **state)
{
	void *rx_op;

	begin_write(1);
	rx_op = admit();
	place(rx_op, FRAGMENT, FRAGMENT);
	place(rx_op, FRAGMENT, FRAGMENT);
	traffic_callbacks.finish(&simulation.traffic, rx_op, true);
	expect_failure("placed twice");
}

static void a_fragment_in_the_wrong_place_fails_the_run(void **state)
{
	begin_write(1);
	place(admit(), 0, FRAGMENT);
	expect_failure("not those sent");
}

static void a_write_admitted_twice_fails_the_run(void **state)
{
	begin_write(1);
	assert_non_null(admit());
	assert_null(admit());
	expect_failure("arrived twice");
}

static void a_write_that_never_ends_fails_the_run(void **state)
{
	begin_write(1);
	traffic_cancel(&simulation.traffic);
	assert_false(simulation_run(&simulation));
	expect_failure("never finishes");
}

static void a_nic_takes_one_burst_at_a_time(void **state)
{
	for (uint32_t burst = 1; burst <= 3; burst++) {
		struct braid_link *link;
		uint32_t taken = 0;

		begin_write(burst);
		link = &simulation.hosts[0].network;
		for (; taken <= burst && link->buffer(link); taken++)
			link->send(link, &simulation.hosts[1].network.local, 0, FRAGMENT);
		assert_int_equal(taken, burst);
		assert_true(simulation_run(&simulation));
		simulation_free(&simulation);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_link_stores_and_forwards),
		cmocka_unit_test(a_path_keeps_its_route_and_paths_cover_the_core),
		cmocka_unit_test(routes_follow_cables_that_exist),
		cmocka_unit_test(slow_links_lead_into_one_pod),
		cmocka_unit_test(one_link_in_use_fails_on_time_in_both_directions),
		cmocka_unit_test(trimmed_headers_overtake_data_ten_to_one),
		cmocka_unit_test(the_priority_queue_is_finite),
		cmocka_unit_test(marks_rise_from_a_fifth_to_four_fifths_of_a_bdp),
		cmocka_unit_test(a_fragment_placed_twice_fails_the_run),
		cmocka_unit_test(a_fragment_in_the_wrong_place_fails_the_run),
		cmocka_unit_test(a_write_admitted_twice_fails_the_run),
		cmocka_unit_test(a_write_that_never_ends_fails_the_run),
		cmocka_unit_test(a_nic_takes_one_burst_at_a_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

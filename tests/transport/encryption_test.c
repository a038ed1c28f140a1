// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests encryption against an observer who has no key, and who records, alters and injects packets.
 * The model fails any test in which a message is admitted twice, or arrives with a wrong byte.
 */
#include <endian.h>

#include "nic/transport/internal.h"
#include "tests/transport/transport_model.h"

#define MAX_RECORDED 512

static struct recorded {
	int from;
	size_t length;
	uint8_t bytes[BRAID_MIN_PACKET];
} recorded[MAX_RECORDED];
static size_t recorded_count;

static bool record(struct port *port, uint8_t *packet, size_t length)
{
	struct recorded *copy = &recorded[recorded_count];

	if (recorded_count == MAX_RECORDED)
		return true;
	recorded_count++;
	copy->from = (int)(container_of(port, struct node, port) - model.nodes);
	copy->length = length;
	memcpy(copy->bytes, packet, length);
	return true;
}

static int start(void **state)
{
	model_start("seed=1", 1);
	model_encrypt();
	recorded_count = 0;
	NODE(0)->filter = NODE(1)->filter = record;
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static void inject(int to, const void *packet, size_t length)
{
	braid_transport_receive(model.nodes[to].transport,
				&(struct braid_rx_meta){ .from = NODE(0)->wire.local.ip }, packet,
				length, model.network.now);
}

static struct packet_header header_of(const struct recorded *packet)
{
	struct packet_header header;

	memcpy(&header, packet->bytes, sizeof(header));
	return header;
}

/* Exchanges a few messages between nodes 0 and 1, and stops recording. */
static void converse(void)
{
	model_deliver(0, 1, 8);
	model_deliver(1, 0, 3000);
	model_deliver(0, 1, 3000);
	run_for(MSEC);
	NODE(0)->filter = NODE(1)->filter = NULL;
}

static void replay_all(void)
{
	for (size_t i = 0; i < recorded_count; i++)
		inject(!recorded[i].from, recorded[i].bytes, recorded[i].length);
}

static void every_packet_is_sealed_and_shows_no_payload(void **state)
{
	static const uint8_t start_of_first_message[] = { 0, 1, 2, 3, 4, 5, 6, 7 };

	converse();
	assert_true(recorded_count > 8);
	for (size_t i = 0; i < recorded_count; i++) {
		struct wire_packet parsed;

		assert_int_equal(wire_verify(recorded[i].bytes, recorded[i].length, &parsed),
				 WIRE_SEALED);
		assert_null(memmem(recorded[i].bytes, recorded[i].length, start_of_first_message,
				   sizeof(start_of_first_message)));
	}
}

static void only_the_first_message_of_a_flow_takes_another_round_trip(void **state)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);

	run_until(msg->arrived, 3 * LATENCY + USEC);
	run_for(MSEC);
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);
	run_until(msg->arrived, LATENCY + USEC);
}

static void altering_any_byte_or_the_length_is_detected(void **state)
{
	struct test_message *msg;
	struct recorded *packet = recorded;
	uint64_t received;

	model_deliver(0, 1, 8);
	recorded_count = 0;
	NODE(1)->stopped = true;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 100);
	run_for(2 * LATENCY);
	NODE(1)->filter = NULL;
	NODE(1)->drops_sent = true;
	received = model_counters(1)->packets_received;
	for (size_t at = 0; at < packet->length; at++) {
		inject(1, packet->bytes, at);
		packet->bytes[at] ^= 0x20;
		inject(1, packet->bytes, packet->length);
		packet->bytes[at] ^= 0x20;
	}
	assert_int_equal(model_counters(1)->packets_received, received);
	assert_false(msg->arrived);
	inject(1, packet->bytes, packet->length);
	assert_true(msg->arrived);
}

static void unauthenticated_packets_create_no_state(void **state)
{
	const struct braid_transport *target = model.nodes[2].transport;

	converse();
	NODE(2)->drops_sent = true;
	for (uint64_t i = 0; i < 10000; i++) {
		struct recorded forged = recorded[i % recorded_count];

		forged.bytes[offsetof(struct packet_header, flow) + i % 24] += 1 + i / 24 % 255;
		inject(2, forged.bytes, forged.length);
		model.network.now += MSEC;
	}
	assert_int_equal(target->counters.live_peers + target->keys.table.count, 0);
	assert_int_equal(target->counters.packets_received + target->counters.retries_sent, 0);
	assert_int_equal(braid_transport_deadline(target), NEVER);
}

static void replays_are_dropped_before_they_reach_the_flow(void **state)
{
	converse();
	replay_all();
	run_for(MSEC);
	assert_true(model_counters(0)->packets_replayed && model_counters(1)->packets_replayed);
	assert_int_equal(model_counters(0)->frames_duplicate + model_counters(1)->frames_duplicate,
			 0);
	model_deliver(0, 1, 8);
}

static void replays_start_nothing_at_any_time_until_long_after_the_flows_expire(void **state)
{
	bool expired = false;

	converse();
	for (int second = 0; second < 200; second++) {
		run_for(SEC);
		/* A replay does not even keep the state alive. */
		expired |= !model_counters(0)->live_peers && !model_counters(1)->live_peers;
		replay_all();
		assert_true(!expired || !model_counters(1)->live_peers);
	}
	assert_true(expired);
}

static void replays_start_nothing_after_a_restart(void **state)
{
	converse();
	model_restart(0);
	model_restart(1);
	replay_all();
	run_for(MSEC);
	assert_int_equal(model_counters(0)->live_peers + model_counters(1)->live_peers, 0);
	model_deliver(0, 1, 8);
}

/* The receiver frees its state first, and the sender then goes on with the same flow. */
static void replays_do_not_enter_a_flow_that_has_been_started_again(void **state)
{
	uint64_t received;

	converse();
	run_for(45 * SEC);
	model_deliver(0, 1, 8);
	received = model_counters(1)->bytes_received;
	replay_all();
	run_for(MSEC);
	assert_int_equal(model_counters(1)->bytes_received, received);
	assert_int_equal(model_counters(1)->frames_duplicate, 0);
}

static void sender_goes_on_with_a_restarted_receiver(void **state)
{
	converse();
	model_restart(1);
	model_deliver(0, 1, 100000);
}

static void packets_that_are_reflected_or_redirected_are_not_authentic(void **state)
{
	struct braid_rx_meta elsewhere = { .from.bytes[15] = 9 };
	uint64_t received = 0;

	converse();
	for (int node = 0; node < 3; node++)
		received -= model_counters(node)->packets_received;
	for (struct recorded *packet = recorded; packet < recorded + recorded_count; packet++) {
		struct packet_header header = header_of(packet);

		inject(2, packet->bytes, packet->length);
		inject(packet->from, packet->bytes, packet->length);
		braid_transport_receive(model.nodes[!packet->from].transport, &elsewhere,
					packet->bytes, packet->length, model.network.now);
		header.reply_port = htole16(NODE(!packet->from)->wire.local.port);
		memcpy(packet->bytes, &header, sizeof(header));
		inject(packet->from, packet->bytes, packet->length);
	}
	for (int node = 0; node < 3; node++)
		received += model_counters(node)->packets_received;
	assert_int_equal(received, 0);
}

/* Answers each recorded packet of node 0 with a rejection and an ICMP error. */
static void inject_failures(void)
{
	const struct braid_rx_meta icmp = { .port_unreachable = true, .to = NODE(1)->wire.local };

	for (; recorded_count; recorded_count--) {
		const struct recorded *seen = &recorded[recorded_count - 1];
		struct packet_header header = header_of(seen);
		struct wire_reject reject = { header.pkt_num, TRANSPORT_WRONG_KEY, 0 };
		uint8_t forged[64];

		header.flags = WIRE_PACKET_REJECT;
		header.reply_port = htole16(NODE(1)->wire.local.port);
		header.header_length = htole16(sizeof(header) + sizeof(reject));
		memcpy(forged + sizeof(header), &reject, sizeof(reject));
		inject(0, forged, packet_refinalize(&header, forged, 0));
		braid_transport_receive(model.nodes[0].transport, &icmp, seen->bytes, seen->length,
					model.network.now);
	}
}

static void forged_icmp_errors_and_rejections_fail_nothing_while_the_peer_answers(void **state)
{
	model_restart_with_keys(0, "ba");
	model_restart_with_keys(1, "ba");
	NODE(1)->filter = NULL;
	for (unsigned int path = 0; path < BRAID_MAX_PATHS; path++)
		NODE(0)->routes[path].delay = 5 * MSEC;
	for (int i = 0; i < 200; i++) {
		struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 3000);

		while (!msg->completed) {
			run_for(MSEC);
			inject_failures();
		}
		assert_int_equal(msg->status, TRANSPORT_OK);
	}
}

static void forged_icmp_error_cannot_make_a_message_arrive_twice(void **state)
{
	const struct braid_rx_meta icmp = { .port_unreachable = true, .to = NODE(0)->wire.local };
	struct test_message *msg;

	model_deliver(0, 1, 8);
	NODE(1)->drops_sent = true;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_until(msg->arrived, SEC);
	NODE(0)->stopped = true;
	/* The rx_flow becomes stale on the way. */
	for (uint64_t waited = 0; waited < 2 * model.timeout + 100 * SEC; waited += 10 * SEC) {
		for (size_t i = 0; i < recorded_count; i++)
			braid_transport_receive(model.nodes[1].transport, &icmp, recorded[i].bytes,
						recorded[i].length, model.network.now);
		run_for(10 * SEC);
	}
	NODE(0)->stopped = NODE(1)->drops_sent = false;
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
}

static void dead_peer_is_still_reported_within_a_second(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	NODE(1)->dead = true;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_PORT_UNREACHABLE);
}

static void assert_refused(const char *senders_keys, const char *receivers_keys,
			   enum transport_status status)
{
	struct test_message *msg;

	model_restart_with_keys(0, senders_keys);
	model_restart_with_keys(1, receivers_keys);
	recorded_count = 0;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);
	run_until(msg->completed, SEC / 2);
	assert_int_equal(msg->status, status);
	assert_int_equal(model_counters(1)->live_peers, 0);
	for (size_t i = 0; i < recorded_count; i++)
		assert_int_equal(!(header_of(&recorded[i]).flags & WIRE_ENCRYPTED),
				 !*(recorded[i].from ? receivers_keys : senders_keys));
	run_for(MSEC);
}

static void keys_that_do_not_match_fail_quickly_with_the_reason(void **state)
{
	assert_refused("a", "b", TRANSPORT_WRONG_KEY);
	assert_refused("abcd", "efgh", TRANSPORT_WRONG_KEY);
	assert_refused("a", "", TRANSPORT_NO_KEY);
	assert_refused("", "a", TRANSPORT_KEY_REQUIRED);
}

static void peer_that_restarts_with_another_key_fails_quickly(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	model_restart_with_keys(1, "b");
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_until(msg->completed, SEC / 2);
	assert_int_equal(msg->status, TRANSPORT_WRONG_KEY);
}

static bool corrupt_one_key_id(struct port *port, uint8_t *packet, size_t length)
{
	packet[sizeof(struct packet_header) + offsetof(struct crypto_header, key_id)] ^= 1;
	port->filter = NULL;
	return true;
}

static void one_rejection_before_a_pause_fails_nothing(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	run_for(MSEC);
	NODE(0)->filter = corrupt_one_key_id;
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	run_for(LATENCY + USEC);
	assert_int_equal(model_counters(1)->packets_rejected, 1);
	NODE(1)->stopped = true;
	run_for(2 * SEC);
	NODE(1)->stopped = false;
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
}

static void one_key_in_common_is_enough(void **state)
{
	model_restart_with_keys(0, "dcba");
	model_deliver(0, 1, 100000);
	model_deliver(1, 0, 100000);

	model_restart_with_keys(1, "ed");
	model_deliver(0, 1, 100000);
	model_deliver(1, 0, 100000);
}

static void junk_from_another_host_does_not_use_up_the_rejections(void **state)
{
	const struct braid_rx_meta elsewhere = { .from.bytes[15] = 9 };
	struct test_message *msg;

	converse();
	model_restart_with_keys(0, "cb");
	model_restart_with_keys(1, "b");
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
	for (int i = 0; i < 1000; i++) {
		braid_transport_receive(model.nodes[1].transport, &elsewhere, recorded->bytes,
					recorded->length, model.network.now);
		run_for(100 * USEC);
	}
	assert_true(msg->arrived);
}

static void packets_on_slow_paths_are_not_taken_for_replays(void **state)
{
	NODE(0)->filter = NODE(1)->filter = NULL;
	NODE(1)->wire.attr.rcvbuf = NODE(1)->link->attr.rcvbuf = 16 * MIB;
	model_deliver(0, 1, 8);
	for (unsigned int path = 1; path < BRAID_MAX_PATHS; path += 4)
		NODE(0)->routes[path].delay = 200 * USEC;
	for (int i = 0; i < 4; i++)
		model_deliver(0, 1, 8 * MIB);
	assert_int_equal(model_counters(1)->packets_replayed, 0);
}

/* A flow's packet numbers start just below a multiple of 2^23, at which the key changes. */
static void key_changes_with_the_packet_number_and_loses_nothing(void **state)
{
	const struct hash_table *keys = &model.nodes[0].transport->keys.table;
	uint64_t resent;
	size_t before;

	model_deliver(0, 1, 8);
	before = keys->count;
	resent = model_counters(0)->packets_resent;
	model_deliver(0, 1, MIB);
	assert_int_equal(keys->count, before + 1);
	assert_int_equal(model_counters(0)->packets_resent, resent);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_packet_is_sealed_and_shows_no_payload),
		TEST(only_the_first_message_of_a_flow_takes_another_round_trip),
		TEST(altering_any_byte_or_the_length_is_detected),
		TEST(unauthenticated_packets_create_no_state),
		TEST(replays_are_dropped_before_they_reach_the_flow),
		TEST(replays_start_nothing_at_any_time_until_long_after_the_flows_expire),
		TEST(replays_start_nothing_after_a_restart),
		TEST(replays_do_not_enter_a_flow_that_has_been_started_again),
		TEST(sender_goes_on_with_a_restarted_receiver),
		TEST(packets_that_are_reflected_or_redirected_are_not_authentic),
		TEST(forged_icmp_errors_and_rejections_fail_nothing_while_the_peer_answers),
		TEST(forged_icmp_error_cannot_make_a_message_arrive_twice),
		TEST(dead_peer_is_still_reported_within_a_second),
		TEST(keys_that_do_not_match_fail_quickly_with_the_reason),
		TEST(peer_that_restarts_with_another_key_fails_quickly),
		TEST(one_rejection_before_a_pause_fails_nothing),
		TEST(one_key_in_common_is_enough),
		TEST(junk_from_another_host_does_not_use_up_the_rejections),
		TEST(packets_on_slow_paths_are_not_taken_for_replays),
		TEST(key_changes_with_the_packet_number_and_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests the wire format: the sizes of its headers, its compression contexts and its options. */
#include <endian.h>

#include "nic/transport/crc32c.h"
#include "nic/transport/internal.h"
#include "tests/transport/transport_model.h"

/* What the message protocol puts before the data of an eager message. */
#define MESSAGE_HEADER 40
/* The model gives each message two one-byte arguments, which a NIC's sends and writes lack. */
#define MODEL_ARGUMENTS 2

static int start(void **state)
{
	model_start("seed=1", 1);
	return 0;
}

static int stop(void **state)
{
	model_stop();
	return 0;
}

static size_t last_length[3], largest_header;

static bool measure(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_packet parsed;

	assert_true(packet_is_intact(packet, length, &parsed));
	last_length[container_of(port, struct node, port) - model.nodes] = length;
	if (length + WIRE_WRITE_ALIGNMENT > NODE(1)->link->max_packet)
		largest_header = max_u64(largest_header, length - parsed.payload.left);
	return true;
}

static void small_message_and_its_ack_take_at_most_96_and_48_bytes(void **state)
{
	NODE(0)->filter = NODE(1)->filter = measure;
	model_deliver(0, 1, MESSAGE_HEADER + 8);
	model_deliver(0, 1, MESSAGE_HEADER + 8);
	assert_in_range(last_length[0] - MODEL_ARGUMENTS, MESSAGE_HEADER + 8, 96);
	assert_in_range(last_length[1], 1, 48);
}

static void full_packets_have_at_most_64_bytes_of_header(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	msg = model_send(0, 1, QP_OPEN, WIRE_WRITE, 20 * MIB);
	msg->message.operation.address = 0x7fff00000000;
	msg->message.operation.key = UINT64_MAX;
	largest_header = 0;
	NODE(0)->filter = measure;
	run_until(msg->completed, SEC);
	assert_in_range(largest_header - MODEL_ARGUMENTS, 1, WIRE_FULL_PACKET_HEADER);
}

static void contexts_are_reused_without_mixing_up_their_frames(void **state)
{
	model_stop();
	model_start("drop=5%,dup=20%,reorder=40%,delay=200us,seed=3", 1);
	/* The model checks the job key of each message. */
	while (model.count < MAX_MESSAGES) {
		model.job_key = model.count % 3000;
		model_send(0, 1, QP_OPEN, WIRE_SEND, 8);
		run_until(model.pending < 200, SEC);
	}
	run_until(!model.pending, SEC);
	for (size_t i = 0; i < model.count; i++)
		assert_true(model.messages[i].arrived);
	assert_in_range(model.nodes[0].transport->tx_contexts.count, 1, 2000);
}

static void receiver_that_has_lost_its_contexts_gets_them_again_without_a_timeout(void **state)
{
	struct test_message *msg;

	model_deliver(0, 1, 8);
	model_restart(1);
	msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 20000);
	run_until(msg->arrived, 10 * LATENCY);
	run_until(msg->completed, SEC);
	assert_int_equal(msg->status, TRANSPORT_OK);
}

static uint8_t option_kind;

/* Delivers each packet with an option added, as a later release might send it. */
static bool add_option(struct port *port, uint8_t *packet, size_t length)
{
	const uint8_t options[] = { 5, 0, option_kind, 3, 'n', 'e', 'w' };
	const struct node *to = &model.nodes[port == NODE(0)];
	static uint8_t longer[BRAID_MAX_PACKET];
	struct wire_packet parsed;
	uint8_t *at;

	assert_true(packet_is_intact(packet, length, &parsed));
	at = mempcpy(longer + sizeof(parsed.header), options, sizeof(options));
	at = mempcpy(at, parsed.body.at, parsed.body.left);
	memcpy(at + WIRE_CRC_SIZE, parsed.payload.at, parsed.payload.left);
	parsed.header.flags |= WIRE_HAS_OPTIONS;
	parsed.header.header_length = htole16((uint16_t)(at - longer));
	braid_transport_receive(to->transport,
				&(struct braid_rx_meta){ .from = port->wire.local.ip }, longer,
				packet_refinalize(&parsed.header, longer, parsed.payload.left),
				model.network.now);
	return false;
}

static void unknown_optional_option_is_ignored(void **state)
{
	option_kind = 0x21;
	NODE(0)->filter = NODE(1)->filter = add_option;
	model_deliver(0, 1, 100000);
	model_deliver(1, 0, 100000);
	assert_int_equal(model_counters(0)->packets_corrupt + model_counters(1)->packets_corrupt,
			 0);
}

static void unknown_required_option_fails_the_message_at_once(void **state)
{
	struct test_message *msg = model_send(0, 1, QP_OPEN, WIRE_SEND, 8);

	option_kind = 0x21 | WIRE_OPTION_REQUIRED;
	NODE(0)->filter = add_option;
	run_until(msg->completed, 3 * LATENCY);
	assert_int_equal(msg->status, TRANSPORT_UNSUPPORTED);
	assert_int_equal(model_counters(1)->live_peers, 0);
}

static void version_1_is_refused_and_counted_as_that(void **state)
{
	const struct braid_rx_meta meta = { .from = NODE(0)->wire.local.ip };
	uint8_t packet[40] = { 1, 0, sizeof(packet) };
	__le32 crc = htole32(braid_crc32c(packet, 36));

	memcpy(packet + 36, &crc, sizeof(crc));
	braid_transport_receive(model.nodes[1].transport, &meta, packet, sizeof(packet),
				model.network.now);
	assert_int_equal(model_counters(1)->packets_wrong_version, 1);
	assert_int_equal(model_counters(1)->packets_corrupt, 0);
}

static bool corrupt_last_payload_byte(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_packet parsed;

	packet[length - WIRE_CRC_SIZE - 1] ^= 1;
	assert_false(packet_is_intact(packet, length, &parsed));
	/* The frame headers can be verified without the payload. */
	assert_int_equal(wire_verify(packet, length - WIRE_CRC_SIZE - 1, &parsed), WIRE_TRIMMED);
	packet[le16toh(parsed.header.header_length) - 1] ^= 1;
	assert_int_equal(wire_verify(packet, length - WIRE_CRC_SIZE - 1, &parsed), WIRE_CORRUPT);
	port->filter = NULL;
	return true;
}

static void frame_headers_are_under_the_headers_crc(void **state)
{
	NODE(0)->filter = corrupt_last_payload_byte;
	model_deliver(0, 1, 500);
	assert_int_equal(model_counters(1)->packets_corrupt, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(small_message_and_its_ack_take_at_most_96_and_48_bytes),
		TEST(full_packets_have_at_most_64_bytes_of_header),
		TEST(contexts_are_reused_without_mixing_up_their_frames),
		TEST(receiver_that_has_lost_its_contexts_gets_them_again_without_a_timeout),
		TEST(unknown_optional_option_is_ignored),
		TEST(unknown_required_option_fails_the_message_at_once),
		TEST(version_1_is_refused_and_counted_as_that),
		TEST(frame_headers_are_under_the_headers_crc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sends random traffic under random faults. transport_model.c checks every callback. */
#include <endian.h>
#include <stdio.h>

#include "tests/transport/transport_model.h"

#define SEEDS 12
#define MESSAGES 1000

/* Variations of a run. */
#define DISTURBED 0x1 /* nodes pause, and their path MTUs change */
#define ORDERED 0x2 /* most messages are in sequences */
#define ENCRYPTED 0x4

static struct test_sequence sequences[6];

static struct {
	bool before, after;
} psn_wrap, pkt_num_wrap;

static bool watch_for_wrap(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_packet parsed;
	struct wire_data data;

	/* A sealed packet shows its packet number, and hides its PSN. */
	if (packet_is_intact(packet, length, &parsed) &&
	    wire_packet_type(&parsed.header) == WIRE_PACKET_DATA &&
	    wire_read(&parsed.body, &data, sizeof(data))) {
		psn_wrap.before |= le32toh(data.psn) > UINT32_MAX - 50;
		psn_wrap.after |= le32toh(data.psn) < 50;
	}
	if (wire_packet_type(&parsed.header) == WIRE_PACKET_DATA) {
		pkt_num_wrap.before |= le32toh(parsed.header.pkt_num) > UINT32_MAX - 50;
		pkt_num_wrap.after |= le32toh(parsed.header.pkt_num) < 50;
	}
	return true;
}

static uint64_t random_below(uint64_t limit)
{
	return seeded_random(&model.seed) % limit;
}

static const uint16_t qps[] = { QP_OPEN, QP_OPEN, QP_OPEN, QP_SOMETIMES_RNR, QP_RNR, QP_GONE };
static_assert(ARRAY_SIZE(qps) == ARRAY_SIZE(sequences), "each kind of QP has a sequence");

static void send_something(bool ordered)
{
	uint64_t length = random_below(random_below(250) ? 1ULL << random_below(17) : 3 * MIB);
	enum wire_type type = random_below(2) ? WIRE_SEND : WIRE_WRITE;
	size_t kind = random_below(ARRAY_SIZE(qps));
	struct test_message *msg;

	model.job_key = random_below(4);
	if (ordered && random_below(4))
		msg = model_send_ordered(&sequences[kind], type, length);
	else
		msg = model_send((int)random_below(3), (int)random_below(3), qps[kind], type,
				 length);
	if (length && !random_below(30))
		msg->unreadable_from = random_below(length);
	else if (length && !random_below(30))
		msg->unwritable_from = random_below(length);
}

static void check_status(const struct test_message *msg)
{
	bool gone = msg->message.operation.target_qp == QP_GONE;

	if (msg->unreadable_from != NEVER)
		assert_true(msg->status == TRANSPORT_UNREADABLE ||
			    (gone && msg->status == TRANSPORT_NO_QP));
	else if (gone)
		assert_int_equal(msg->status, TRANSPORT_NO_QP);
	else
		assert_int_equal(msg->status, msg->unwritable_from == NEVER ? TRANSPORT_OK :
									      TRANSPORT_NO_ACCESS);
}

/* Occasionally changes a node's path MTU, or stops the node for minutes. */
static void disturb(void)
{
	struct port *port = &model.nodes[random_below(3)].port;

	if (!random_below(20))
		port->path_mtu = random_below(3) ? BRAID_MIN_PACKET + random_below(9000) : 0;
	if (!random_below(200)) {
		port->stopped = true;
		run_for(random_below(model.timeout / 2));
		port->stopped = false;
		run_for(SEC);
	}
}

static void run_traffic(const char *faults, uint64_t seed, unsigned int variation)
{
	static bool cancelled[MESSAGES];
	char spec[128];

	snprintf(spec, sizeof(spec), "%s,seed=%d", faults, (int)seed * 10);
	model_start(spec, seed);
	if (variation & ENCRYPTED)
		model_encrypt();
	for (size_t i = 0; i < ARRAY_SIZE(sequences); i++)
		model_sequence_init(&sequences[i], 0, i ? 1 + (int)random_below(2) : 0, qps[i]);
	if (variation & DISTURBED)
		model.timeout = LONG_TIMEOUT;
	memset(cancelled, 0, sizeof(cancelled));
	memset(&psn_wrap, 0, sizeof(psn_wrap));
	memset(&pkt_num_wrap, 0, sizeof(pkt_num_wrap));
	model.nodes[0].port.filter = watch_for_wrap;

	while (model.count < MESSAGES) {
		size_t recent;

		send_something(variation & ORDERED);
		recent = model.count - 1 - random_below(min_u64(model.count, 10));
		if (!random_below(20) && !model.messages[recent].completed) {
			cancelled[recent] = true;
			model_cancel(&model.messages[recent]);
		}
		if (!random_below(50))
			model.full = !model.full;
		if (!random_below(300)) {
			struct port *port = &model.nodes[random_below(3)].port;

			port->drops_sent = true;
			run_for(random_below(TIMEOUT / 4));
			port->drops_sent = false;
			run_for(SEC);
		}
		if (variation & DISTURBED)
			disturb();
		run_for(random_below(4) ? 0 : random_below(100 * USEC));
	}
	model.full = false;
	run_until(!model.pending && !model.reservations, 60 * SEC);

	for (size_t i = 0; i < model.count; i++)
		if (!cancelled[i])
			check_status(&model.messages[i]);
	assert_true((psn_wrap.before && psn_wrap.after) || variation & ENCRYPTED);
	assert_true(pkt_num_wrap.before && pkt_num_wrap.after);

	/* After a long pause, a receiver asks for the UNA only hourly, and a request may be lost. */
	for (int node = 0; node < 3; node++)
		run_until(!model_counters(node)->live_peers, SEC * 3600 * 20);
}

static void operations_arrive_exactly_once_under_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		run_traffic("drop=5%,dup=2%,corrupt=1%,reorder=20%", seed, 0);
		assert_true(model_counters(0)->packets_resent);
		assert_true(model_counters(1)->packets_corrupt);
		assert_true(model_counters(1)->frames_duplicate);
		model_stop();
	}
}

static void operations_arrive_exactly_once_under_heavy_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 3; seed++) {
		run_traffic("drop=25%,dup=30%,corrupt=5%,reorder=60%,delay=300us", seed, 0);
		model_stop();
	}
}

static void operations_arrive_exactly_once_across_pauses_and_mtu_changes(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 2; seed++) {
		unsigned int withdrawals = 0;

		run_traffic("drop=5%,dup=10%,reorder=40%,delay=2ms", seed, DISTURBED);
		for (size_t i = 0; i < model.count; i++)
			withdrawals += model.messages[i].withdrawals;
		assert_true(withdrawals && model.warnings);
		model_stop();
	}
}

static void sequences_are_executed_in_order_under_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 2; seed++) {
		run_traffic(seed % 3 ? "drop=5%,dup=2%,corrupt=1%,reorder=20%" :
				       "drop=20%,dup=30%,reorder=60%,delay=300us",
			    seed, ORDERED | (seed % 2 ? DISTURBED : 0));
		assert_true(model_counters(1)->frames_buffered +
			    model_counters(2)->frames_buffered);
		model_stop();
	}
}

static void encrypted_operations_arrive_exactly_once_under_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 3; seed++) {
		run_traffic("drop=5%,dup=10%,corrupt=2%,reorder=40%,delay=300us", seed,
			    ENCRYPTED | ORDERED | (seed % 2 ? DISTURBED : 0));
		assert_true(model_counters(1)->packets_corrupt);
		assert_true(model_counters(1)->packets_replayed);
		model_stop();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(operations_arrive_exactly_once_under_faults),
		cmocka_unit_test(operations_arrive_exactly_once_under_heavy_faults),
		cmocka_unit_test(operations_arrive_exactly_once_across_pauses_and_mtu_changes),
		cmocka_unit_test(sequences_are_executed_in_order_under_faults),
		cmocka_unit_test(encrypted_operations_arrive_exactly_once_under_faults),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

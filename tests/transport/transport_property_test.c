// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sends random traffic under random faults. transport_model.c checks every callback. */
#include <endian.h>
#include <stdio.h>

#include "tests/transport/transport_model.h"

#define SEEDS 12
#define MESSAGES 1000

static struct {
	bool before, after;
} psn_wrap, pkt_num_wrap;

static bool watch_for_wrap(struct port *port, uint8_t *packet, size_t length)
{
	struct packet_header header;
	struct wire_reader body;

	if (wire_verify(packet, length, &header, &body) == WIRE_INTACT && header.frames) {
		psn_wrap.before |= le32toh(header.psn) > UINT32_MAX - 50;
		psn_wrap.after |= le32toh(header.psn) < 50;
		pkt_num_wrap.before |= le32toh(header.pkt_num) > UINT32_MAX - 50;
		pkt_num_wrap.after |= le32toh(header.pkt_num) < 50;
	}
	return true;
}

static uint64_t random_below(uint64_t limit)
{
	return seeded_random(&model.seed) % limit;
}

static void send_something(void)
{
	static const uint16_t qps[] = {
		QP_OPEN, QP_OPEN, QP_OPEN, QP_SOMETIMES_RNR, QP_RNR, QP_GONE
	};
	uint64_t length = random_below(random_below(250) ? 1ULL << random_below(17) : 3 * MIB);
	struct test_message *msg = model_send((int)random_below(3), (int)random_below(3),
					      qps[random_below(ARRAY_SIZE(qps))],
					      random_below(2) ? WIRE_SEND : WIRE_WRITE, length);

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

static void run_traffic(const char *faults, uint64_t seed, bool disturbed)
{
	static bool cancelled[MESSAGES];
	char spec[128];

	snprintf(spec, sizeof(spec), "%s,seed=%d", faults, (int)seed * 10);
	model_start(spec, seed);
	if (disturbed)
		model.timeout = LONG_TIMEOUT;
	memset(cancelled, 0, sizeof(cancelled));
	memset(&psn_wrap, 0, sizeof(psn_wrap));
	memset(&pkt_num_wrap, 0, sizeof(pkt_num_wrap));
	model.nodes[0].port.filter = watch_for_wrap;

	while (model.count < MESSAGES) {
		size_t recent;

		send_something();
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
		if (disturbed)
			disturb();
		run_for(random_below(4) ? 0 : random_below(100 * USEC));
	}
	model.full = false;
	run_until(!model.pending && !model.reservations, 60 * SEC);

	for (size_t i = 0; i < model.count; i++)
		if (!cancelled[i])
			check_status(&model.messages[i]);
	assert_true(psn_wrap.before && psn_wrap.after && pkt_num_wrap.before && pkt_num_wrap.after);

	run_for(200 * SEC);
	for (int node = 0; node < 3; node++)
		assert_int_equal(model_counters(node)->live_peers, 0);
}

static void operations_arrive_exactly_once_under_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		run_traffic("drop=5%,dup=2%,corrupt=1%,reorder=20%", seed, false);
		assert_true(model_counters(0)->packets_resent);
		assert_true(model_counters(1)->packets_corrupt);
		assert_true(model_counters(1)->frames_duplicate);
		model_stop();
	}
}

static void operations_arrive_exactly_once_under_heavy_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 3; seed++) {
		run_traffic("drop=25%,dup=30%,corrupt=5%,reorder=60%,delay=300us", seed, false);
		model_stop();
	}
}

static void operations_arrive_exactly_once_across_pauses_and_mtu_changes(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 2; seed++) {
		unsigned int withdrawals = 0;

		run_traffic("drop=5%,dup=10%,reorder=40%,delay=2ms", seed, true);
		for (size_t i = 0; i < model.count; i++)
			withdrawals += model.messages[i].withdrawals;
		assert_true(withdrawals && model.warnings);
		model_stop();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(operations_arrive_exactly_once_under_faults),
		cmocka_unit_test(operations_arrive_exactly_once_under_heavy_faults),
		cmocka_unit_test(operations_arrive_exactly_once_across_pauses_and_mtu_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

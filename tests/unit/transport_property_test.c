// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Random traffic under random faults. transport_model.c checks every callback on the way. */
#include <endian.h>
#include <stdio.h>

#include "tests/unit/transport_model.h"

#define SEEDS 12
#define PARCELS 1000

static struct {
	bool before, after;
} psn_wrap, serial_wrap;

static bool watch_for_wrap(struct port *port, uint8_t *packet, size_t length)
{
	struct wire_header header;
	struct wire_reader body;

	if (wire_open(packet, length, &header, &body) == WIRE_INTACT && header.frames) {
		psn_wrap.before |= le32toh(header.psn) > UINT32_MAX - 50;
		psn_wrap.after |= le32toh(header.psn) < 50;
		serial_wrap.before |= le32toh(header.serial) > UINT32_MAX - 50;
		serial_wrap.after |= le32toh(header.serial) < 50;
	}
	return true;
}

static uint64_t below(uint64_t limit)
{
	return seeded_random(&model.seed) % limit;
}

static void send_something(void)
{
	static const uint16_t qps[] = { QP_OPEN, QP_OPEN, QP_OPEN, QP_FLAKY, QP_FULL, QP_GONE };
	uint64_t length = below(below(250) ? 1ULL << below(17) : 3 * MIB);
	struct parcel *parcel = model_send((int)below(3), (int)below(3),
					   qps[below(ARRAY_SIZE(qps))],
					   below(2) ? WIRE_SEND : WIRE_WRITE, length);

	if (length && !below(30))
		parcel->unreadable_from = below(length);
	else if (length && !below(30))
		parcel->unwritable_from = below(length);
}

static void check_outcome(const struct parcel *parcel)
{
	bool gone = parcel->message.operation.target_qp == QP_GONE;

	if (parcel->unreadable_from != NEVER)
		assert_true(parcel->outcome == BRAID_UNREADABLE ||
			    (gone && parcel->outcome == WIRE_GONE));
	else if (gone)
		assert_int_equal(parcel->outcome, WIRE_GONE);
	else
		assert_int_equal(parcel->outcome,
				 parcel->unwritable_from == NEVER ? WIRE_ACCEPTED : WIRE_NO_ACCESS);
}

static void run_traffic(const char *faults, uint64_t seed)
{
	static bool cancelled[PARCELS];
	char spec[128];

	snprintf(spec, sizeof(spec), "%s,seed=%d", faults, (int)seed * 10);
	model_start(spec, seed);
	memset(cancelled, 0, sizeof(cancelled));
	memset(&psn_wrap, 0, sizeof(psn_wrap));
	memset(&serial_wrap, 0, sizeof(serial_wrap));
	model.nodes[0].port.filter = watch_for_wrap;

	while (model.count < PARCELS) {
		size_t recent;

		send_something();
		recent = model.count - 1 - below(min_u64(model.count, 10));
		if (!below(20) && !model.parcels[recent].ended) {
			cancelled[recent] = true;
			model_cancel(&model.parcels[recent]);
		}
		if (!below(50))
			model.full = !model.full;
		if (!below(300)) {
			struct port *port = &model.nodes[below(3)].port;

			port->mute = true;
			run_for(below(TIMEOUT / 4));
			port->mute = false;
			run_for(SEC);
		}
		run_for(below(4) ? 0 : below(100 * USEC));
	}
	model.full = false;
	run_until(!model.pending && !model.admissions, 60 * SEC);

	for (size_t i = 0; i < model.count; i++)
		if (!cancelled[i])
			check_outcome(&model.parcels[i]);
	assert_true(psn_wrap.before && psn_wrap.after && serial_wrap.before && serial_wrap.after);

	run_for(200 * SEC);
	for (int node = 0; node < 3; node++)
		assert_int_equal(model_counters(node)->live_peers, 0);
}

static void operations_arrive_whole_and_once_under_faults(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		run_traffic("drop=5%,dup=2%,corrupt=1%,reorder=20%", seed);
		assert_true(model_counters(0)->packets_resent);
		assert_true(model_counters(1)->packets_corrupt);
		assert_true(model_counters(1)->frames_duplicate);
		model_stop();
	}
}

static void operations_arrive_whole_and_once_on_a_terrible_network(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS / 3; seed++) {
		run_traffic("drop=25%,dup=30%,corrupt=5%,reorder=60%,delay=300us", seed);
		model_stop();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(operations_arrive_whole_and_once_under_faults),
		cmocka_unit_test(operations_arrive_whole_and_once_on_a_terrible_network),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

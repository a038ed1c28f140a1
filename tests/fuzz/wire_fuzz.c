// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Wire packets. Two NICs work honestly while the input loses, spoils, replays
 * and forges what passes between them, and moves the clock.
 */
#include <stdlib.h>

#include "nic/transport/crc32c.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/wire_side.h"

#define KEPT_PACKETS 8
#define HEADERS 192 /* bytes at a packet's start, where spoiling does more than change data */
#define MOST_STEPS 16
#define MOST_RUNS 1000
/* More than a context is kept for, whatever timeout its sender has claimed. */
#define LONGEST_MEMORY (4 * (UINT16_MAX + 1) * SEC)

struct kept {
	const struct side *to;
	size_t length;
	uint8_t bytes[BRAID_MAX_PACKET];
};

static struct kept kept[KEPT_PACKETS];
static size_t kept_count;
/* A bit for each of the next packets. */
static uint32_t to_lose, to_spoil;

/* The virtual network has only a few ports, and a NIC answers to whichever a packet names. */
static void seal(uint8_t *packet, size_t length)
{
	struct braid_host sender = hosts[0].port.wire.local;
	struct wire_header header;

	memcpy(&header, packet, sizeof(header));
	sender.port = le16toh(header.reply_port);
	if (sender.port && !hosts[0].port.wire.reaches(&hosts[0].port.wire, &sender))
		header.reply_port =
			htole16(hosts[0].port.wire.local.port + sender.port % MOST_PORTS);
	wire_seal(&header, packet, length);
}

static bool intercept(struct port *port, uint8_t *packet, size_t length)
{
	struct side *from = &sides[container_of(port, struct host, port) - hosts];
	struct kept *copy = &kept[kept_count++ % KEPT_PACKETS];
	bool lost = to_lose & 1;
	struct wire_header header;
	struct wire_reader body;
	enum wire_check check = wire_open(packet, length, &header, &body);

	assert(check == WIRE_INTACT);
	if (header.flow)
		from->latest = header;
	copy->to = side_opposite(from);
	copy->length = length;
	memcpy(copy->bytes, packet, length);

	if (to_spoil & 1) {
		input_spoil(packet, min_u64(length, HEADERS));
		seal(packet, length);
	}
	to_lose >>= 1;
	to_spoil >>= 1;
	return !lost;
}

/* Returns its new length. */
static size_t damage(uint8_t *packet, size_t length)
{
	const size_t summed = offsetof(struct wire_header, header_sum);
	__le32 sum;

	switch (input_below(3)) {
	case 0:
		return input_length(length);
	case 1:
		packet[input_below(length)] ^= 1;
		return length;
	default:
		packet[offsetof(struct wire_header, version)] = input_below(UINT8_MAX + 1);
		sum = htole32(braid_crc32c(packet, summed));
		memcpy(packet + summed, &sum, sizeof(sum));
		return length;
	}
}

static void deliver(const struct side *to, uint8_t *packet, size_t length)
{
	struct braid_delivery delivery = {
		.from = hosts[0].port.wire.local.ip,
		.marked = input_rarely(),
		.waited = input_rarely() ? input_time() : 0,
	};
	void *exact;

	seal(packet, length);
	if (input_rarely())
		length = damage(packet, length);
	/* So that the sanitizer sees any read beyond it. */
	exact = memcpy(malloc(length), packet, length);
	braid_nic_receive(to->queue.host->nic, &delivery, exact, length, network.now);
	free(exact);
}

static void forge(void)
{
	static uint8_t packet[BRAID_MAX_PACKET];
	const struct side *to = &input_pick(sides);

	deliver(to, packet, forge_packet(to, packet));
}

static void babble(void)
{
	uint8_t packet[sizeof(struct wire_header) + HEADERS];
	size_t length = sizeof(struct wire_header) + input_length(HEADERS);

	input_bytes(packet, length);
	deliver(&input_pick(sides), packet, length);
}

static void replay(void)
{
	struct kept *packet;

	if (!kept_count)
		return;
	packet = &kept[input_below(min_u64(kept_count, KEPT_PACKETS))];
	if (input_below(2))
		input_spoil(packet->bytes, min_u64(packet->length, HEADERS));
	deliver(packet->to, packet->bytes, packet->length);
}

static void plan_mischief(void)
{
	*(input_below(2) ? &to_lose : &to_spoil) = input_word();
}

static void post(void)
{
	side_post(&input_pick(sides));
}

static void post_receive(void)
{
	side_post_receive(&input_pick(sides));
}

static void collect(void)
{
	side_collect(&input_pick(sides));
}

static void revoke(void)
{
	side_revoke(&input_pick(sides));
}

static void run(void)
{
	uint64_t limit = network.now + input_time();

	for (uint32_t steps = 1 + input_below(MOST_STEPS); steps && network.now < limit; steps--)
		network_step(&network, limit);
}

static void disrupt(void)
{
	if (input_rarely())
		braid_nic_close(input_pick(hosts).nic, network.now);
	else
		network.now += input_time();
}

static void step(void)
{
	network_step(&network, network.now);
}

/* With nothing arriving, a NIC must soon have nothing to do. */
static void rest_after(uint64_t time)
{
	network.now += time;
	for (struct side *side = sides; side < sides + ARRAY_SIZE(sides); side++) {
		struct braid_nic *nic = side->queue.host->nic;
		int runs = 0;

		do {
			runs++;
			assert(runs < MOST_RUNS);
			braid_nic_run(nic, network.now);
			side_collect(side);
		} while (!braid_nic_rest(nic) || braid_nic_deadline(nic) <= network.now);
	}
}

static void fall_silent(void)
{
	to_lose = to_spoil = 0;
	hosts[0].port.mute = hosts[1].port.mute = true;
	while (!list_empty(&network.in_flight))
		network_step(&network, network.now + LATENCY);

	for (uint64_t waited = 0; waited < QP_TIMEOUT + 2 * SEC; waited += SEC / 2)
		rest_after(SEC / 2);
	/* The completion queue is short, and is looked at again only every so often. */
	for (int i = 0; i < MOST_POSTED / 2; i++)
		rest_after(MSEC);
	side_check_requests_ended(&sides[0]);
	side_check_requests_ended(&sides[1]);

	for (int i = 0; i < 8; i++)
		rest_after(LONGEST_MEMORY);
	for (struct host *host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		assert(!host_counter(host, BRAID_COUNTER_live_peers));
		assert(braid_nic_deadline(host->nic) == NEVER && !braid_nic_lingers(host->nic));
		host->port.mute = false;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		post,  post,  post,   post_receive, collect,	   run,	   run,	    forge,
		forge, forge, replay, babble,	    plan_mischief, revoke, disrupt,
	};

	input_open(data, size);
	hosts_start("");
	kept_count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		hosts[i].port.filter = intercept;
		side_start(&sides[i], &hosts[i]);
	}
	input_play(actions, ARRAY_SIZE(actions), step);
	fall_silent();
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		side_check_recovered(&sides[i]);
		side_check_memory(&sides[i]);
	}
	hosts_stop();
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fuzzes the wire protocol. Two NICs exchange valid operations while the input drops, corrupts,
 * replays and forges their packets, and advances the clock.
 */
#include <stdlib.h>

#include "tests/fuzz/input.h"
#include "tests/fuzz/wire_side.h"

#define SAVED_PACKETS 8
#define HEADERS 192 /* only this many leading bytes are mutated; the rest is mostly payload */
#define MAX_STEPS 16
#define MAX_RUNS 1000
/* Longer than a NIC keeps state for a dead peer, whatever timeout the peer's packets claimed. */
#define MAX_FLOW_LIFETIME (4 * (UINT16_MAX + 1) * SEC)

struct saved {
	const struct side *to;
	size_t length;
	uint8_t bytes[BRAID_MAX_PACKET];
};

static struct saved saved[SAVED_PACKETS];
static size_t saved_count;
/* Bit n selects the nth packet from now. */
static uint32_t to_lose, to_corrupt;

static void derive_nothing(const struct braid_cipher *cipher, unsigned int key, const void *info,
			   size_t info_length, void *derived)
{
	assert(key < cipher->key_count);
}

static void seal_nothing(const void *derived, const struct braid_aead *aead, uint8_t *tag)
{
	memset(tag, 0, WIRE_TAG_SIZE);
}

static bool open_anything(const void *derived, const struct braid_aead *aead, const uint8_t *tag)
{
	assert(tag == aead->associated + aead->associated_length + aead->length);
	memcpy(aead->output, aead->input, aead->length);
	return tag[WIRE_TAG_SIZE - 1] != UINT8_MAX;
}

static const struct braid_cipher null_cipher = {
	.key_count = 2,
	.key_ids = { 0, 1 },
	.derive = derive_nothing,
	.seal = seal_nothing,
	.open = open_anything,
};

/*
 * Sets the length and computes the CRCs. A NIC replies to the port in the header, so that is forced
 * to one that exists.
 */
static void finalize(uint8_t *packet, size_t length)
{
	struct packet_header header;
	size_t payload;

	memcpy(&header, packet, sizeof(header));
	if (header.reply_port)
		header.reply_port =
			htole16(hosts[le16toh(header.reply_port) % 2].port.wire.local.port);
	header.version = BRAID_WIRE_VERSION;
	header.length = htole16(length);
	memcpy(packet, &header, sizeof(header));
	payload = le16toh(header.header_length) + WIRE_CRC_SIZE;
	if (!(header.flags & WIRE_ENCRYPTED) && payload >= sizeof(header) + WIRE_CRC_SIZE &&
	    payload <= length)
		packet_refinalize(&header, packet,
				  length - min_u64(payload + WIRE_CRC_SIZE, length));
}

static bool intercept(struct port *port, uint8_t *packet, size_t length)
{
	struct side *from = &sides[container_of(port, struct host, port) - hosts];
	struct saved *copy = &saved[saved_count++ % SAVED_PACKETS];
	bool lost = to_lose & 1;
	struct wire_packet parsed;
	bool is_valid = encrypted ? wire_verify(packet, length, &parsed) == WIRE_SEALED :
				    packet_is_intact(packet, length, &parsed);

	assert(is_valid);
	if (wire_packet_type(&parsed.header) == WIRE_PACKET_DATA) {
		from->latest = parsed.header;
		if (encrypted)
			memcpy(&from->latest_crypto, packet + sizeof(parsed.header),
			       sizeof(from->latest_crypto));
		wire_read(&parsed.body, &from->latest_data, sizeof(from->latest_data));
	}
	copy->to = side_opposite(from);
	copy->length = length;
	memcpy(copy->bytes, packet, length);

	if (to_corrupt & 1) {
		input_spoil(packet, min_u64(length, HEADERS));
		finalize(packet, length);
	}
	to_lose >>= 1;
	to_corrupt >>= 1;
	return !lost;
}

/* Truncates the packet, flips a bit or changes the version. Returns the new length. */
static size_t damage(uint8_t *packet, size_t length)
{
	switch (input_below(3)) {
	case 0:
		return input_length(length);
	case 1:
		packet[input_below(length)] ^= 1;
		return length;
	default:
		packet[offsetof(struct packet_header, version)] = input_below(UINT8_MAX + 1);
		return length;
	}
}

static void deliver(const struct side *to, uint8_t *packet, size_t length)
{
	struct braid_rx_meta meta = {
		.from = hosts[0].port.wire.local.ip,
		.ecn_ce = input_rarely(),
		.queue_delay = input_rarely() ? input_time() : 0,
		.port_unreachable = input_rarely(),
		.to = side_opposite(to)->queue.host->port.wire.local,
	};
	void *exact;

	finalize(packet, length);
	if (input_rarely())
		length = damage(packet, length);
	/* Copy to a buffer of the exact size, so that the sanitizer catches any overread. */
	exact = memcpy(malloc(length), packet, length);
	braid_nic_receive(to->queue.host->nic, &meta, exact, length, network.now);
	free(exact);
}

static void forge(void)
{
	static uint8_t packet[BRAID_MAX_PACKET];
	const struct side *to = &input_pick(sides);

	deliver(to, packet, forge_packet(to, packet));
}

static void send_random_bytes(void)
{
	uint8_t packet[sizeof(struct packet_header) + HEADERS];
	size_t length = sizeof(struct packet_header) + input_length(HEADERS);

	input_bytes(packet, length);
	deliver(&input_pick(sides), packet, length);
}

static void replay(void)
{
	struct saved *packet;

	if (!saved_count)
		return;
	packet = &saved[input_below(min_u64(saved_count, SAVED_PACKETS))];
	if (input_below(2))
		input_spoil(packet->bytes, min_u64(packet->length, HEADERS));
	deliver(packet->to, packet->bytes, packet->length);
}

static void plan_faults(void)
{
	*(input_below(2) ? &to_lose : &to_corrupt) = input_word();
}

static void narrow_path(void)
{
	input_pick(hosts).port.path_mtu = input_below(2) * BRAID_MIN_PACKET;
}

static void post(void)
{
	side_post(&input_pick(sides));
}

static void post_receive(void)
{
	side_post_receive(&input_pick(sides));
}

static void poll_cq(void)
{
	side_poll_cq(&input_pick(sides));
}

static void revoke(void)
{
	side_revoke(&input_pick(sides));
}

static void run(void)
{
	uint64_t limit = network.now + input_time();

	for (uint32_t steps = 1 + input_below(MAX_STEPS); steps && network.now < limit; steps--)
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

/* Advances the clock, and asserts that both NICs become idle when no packets arrive. */
static void run_until_idle_after(uint64_t time)
{
	network.now += time;
	for (struct side *side = sides; side < sides + ARRAY_SIZE(sides); side++) {
		struct braid_nic *nic = side->queue.host->nic;
		int runs = 0;

		do {
			runs++;
			assert(runs < MAX_RUNS);
			braid_nic_run(nic, network.now);
			side_poll_cq(side);
		} while (!braid_nic_prepare_wait(nic) || braid_nic_deadline(nic) <= network.now);
	}
}

/* Drops all packets, and asserts that every posted operation completes. */
static void check_timeouts(void)
{
	to_lose = to_corrupt = 0;
	hosts[0].port.drops_sent = hosts[1].port.drops_sent = true;
	while (!list_empty(&network.in_flight))
		network_step(&network, network.now + LATENCY);

	for (uint64_t waited = 0; waited < QP_TIMEOUT + 2 * SEC; waited += SEC / 2) {
		/* Run in steps, because the NICs would treat a clock jump as their own pause. */
		network_run_for(&network, SEC / 2);
		run_until_idle_after(0);
	}
	/* The CQ is small, and the NIC polls a full CQ only at intervals. */
	for (int i = 0; i < MAX_POSTED / 2; i++)
		run_until_idle_after(MSEC);
	side_check_sends_completed(&sides[0]);
	side_check_sends_completed(&sides[1]);
	hosts[0].port.drops_sent = hosts[1].port.drops_sent = false;
}

/*
 * A NIC whose only peer is dead must eventually have no timers left. Nor has it any flows, unless
 * it encrypts, and so cannot trust the ICMP errors.
 */
static void check_dead_peer_is_freed(struct host *host, struct host *peer)
{
	peer->port.dead = true;
	network_run_until(&network, braid_nic_deadline(host->nic) == NEVER, MAX_FLOW_LIFETIME);
	assert(encrypted || !host_counter(host, BRAID_COUNTER_live_peers));
	assert(!braid_nic_lingers(host->nic));
	peer->port.dead = false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = {
		post,  post,  post,   post_receive,	 poll_cq,     run,    run,     forge,
		forge, forge, replay, send_random_bytes, plan_faults, revoke, disrupt, narrow_path,
	};

	input_open(data, size);
	encrypted = input_below(2);
	hosts_start_with_cipher("", encrypted ? &null_cipher : NULL);
	saved_count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		hosts[i].port.filter = intercept;
		side_start(&sides[i], &hosts[i]);
	}
	input_play(actions, ARRAY_SIZE(actions), step);
	check_timeouts();
	check_dead_peer_is_freed(&hosts[0], &hosts[1]);
	check_dead_peer_is_freed(&hosts[1], &hosts[0]);
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		side_check_recovered(&sides[i]);
		side_check_memory(&sides[i]);
	}
	hosts_stop();
	return 0;
}

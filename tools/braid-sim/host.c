// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/host.h"

#include <endian.h>

#include "nic/link/link.h"

#define UDP_PORT 4791
#define FIRST_ADDRESS 0x0a000001 /* 10.0.0.1 */
#define IPV4_OFFSET 12

/* No real clock reads zero, so the transport's does not start there. */
#define BOOT_TIME SEC

/* A transport that asks to run this often at one instant, with an idle link, will never stop. */
#define MOST_RUNS 1000

/* What the UDP link counts on where net.core.rmem_max is 4 MiB. */
#define SOCKET_ROOM (3 * MIB)

/* All that the transport is told of the fabric. */
static struct braid_link_traits link_traits(const struct host_config *config)
{
	struct braid_link_traits traits = {
		.packet_overhead = DATAGRAM_OVERHEAD,
		.receive_room = BDP * 3 / 2,
		.first_window = BDP * 3 / 2,
		.burst = config->burst * DATAGRAM_MAX_LENGTH,
		.paths = config->paths,
		.round_trip = ROUND_TRIP / PS_PER_NS,
		.jitter = 0,
	};

	if (config->untold) {
		traits.receive_room = SOCKET_ROOM;
		traits.first_window = BRAID_LINK_FIRST_WINDOW;
		traits.round_trip = 0;
		traits.jitter = BRAID_LINK_JITTER;
	}
	return traits;
}

static struct braid_ip ip_of(uint32_t slot)
{
	struct braid_ip ip = { .bytes = { [IPV4_OFFSET - 2] = 0xff, 0xff } };
	uint32_t address = htobe32(FIRST_ADDRESS + slot);

	memcpy(ip.bytes + IPV4_OFFSET, &address, sizeof(address));
	return ip;
}

static uint32_t slot_of(const struct braid_ip *ip)
{
	uint32_t address;

	memcpy(&address, ip->bytes + IPV4_OFFSET, sizeof(address));
	return be32toh(address) - FIRST_ADDRESS;
}

static uint64_t clock_of(const struct host *host)
{
	return BOOT_TIME + host->fabric->world->now / PS_PER_NS;
}

static bool link_is_busy(const struct host *host)
{
	return host->fabric->ports[host->station.slot].sending;
}

static bool reaches(struct braid_network *network, const struct braid_host *to)
{
	const struct fabric *fabric = container_of(network, struct host, network)->fabric;
	uint32_t slot = slot_of(&to->ip);

	return slot < STAGES * fabric->tree.slots && fabric->stations[slot];
}

/* An idle link takes one burst, all at one instant, and then nothing until that has left. */
static void *buffer(struct braid_network *network)
{
	struct host *host = container_of(network, struct host, network);
	uint64_t now = host->fabric->world->now;

	if (!link_is_busy(host)) {
		host->burst_left = host->burst;
		host->burst_at = now;
	} else if (!host->burst_left || host->burst_at != now) {
		host->refused = true;
		return NULL;
	}
	if (!host->blank)
		host->blank = datagram_get(&host->fabric->switching.pool);
	return host->blank->bytes;
}

static void send_buffer(struct braid_network *network, const struct braid_host *to,
			unsigned int path, size_t length)
{
	struct host *host = container_of(network, struct host, network);
	struct fabric *fabric = host->fabric;
	struct datagram *datagram = host->blank;

	if (!datagram || !reaches(network, to) || path >= network->traits.paths ||
	    length > network->max_packet) {
		world_fail(
			fabric->world,
			"the transport sent a packet that its link cannot take: %zu bytes on path %u",
			length, path);
		return;
	}
	host->blank = NULL;
	host->burst_left--;
	datagram->source = host->station.slot;
	datagram->destination = slot_of(&to->ip);
	datagram->path = (uint8_t)path;
	fabric_inject(fabric, datagram_cut(&fabric->switching.pool, datagram, length));
}

static void run(struct host *host)
{
	struct world *world = host->fabric->world;
	uint64_t now = clock_of(host);

	for (unsigned int runs = 0; runs < MOST_RUNS; runs++) {
		uint64_t deadline;

		braid_transport_run(host->transport, now);
		deadline = braid_transport_deadline(host->transport);
		if (deadline == NEVER)
			return;
		if (deadline > now) {
			timer_fire_by(&world->timers, &host->wake,
				      (deadline - BOOT_TIME) * PS_PER_NS);
			return;
		}
	}
	world_fail(world, "the transport spins: its deadline stays in the past");
}

static void wake(struct timer *timer)
{
	run(container_of(timer, struct host, wake));
}

static void drained(struct station *station)
{
	struct host *host = container_of(station, struct host, station);

	if (host->refused) {
		host->refused = false;
		run(host);
	}
}

static void receive(struct station *station, const struct datagram *datagram)
{
	struct host *host = container_of(station, struct host, station);
	struct braid_delivery delivery = {
		.from = ip_of(datagram->source),
		.marked = datagram->marked,
	};

	braid_transport_receive(host->transport, &delivery, datagram->bytes, datagram->length,
				clock_of(host));
	run(host);
}

void host_init(struct host *host, struct fabric *fabric, uint32_t slot,
	       const struct host_config *config)
{
	*host = (struct host){
		.station = { .slot = slot, .receive = receive, .drained = drained },
		.network = {
			.local = { ip_of(slot), UDP_PORT },
			.max_packet = DATAGRAM_MAX_LENGTH,
			.traits = link_traits(config),
			.reaches = reaches,
			.buffer = buffer,
			.send = send_buffer,
		},
		.fabric = fabric,
		.burst = config->burst,
	};
	timer_init(&host->wake, wake);
	host->transport =
		must_have(braid_transport_create(&host->network, config->callbacks, config->user));
	fabric->stations[slot] = &host->station;
}

void host_free(struct host *host)
{
	braid_transport_destroy(host->transport);
}

struct host *host_at(const struct fabric *fabric, const struct braid_host *address)
{
	return container_of(fabric->stations[slot_of(&address->ip)], struct host, station);
}

void host_submit(struct host *host, struct braid_message *message, const struct host *to)
{
	struct world *world = host->fabric->world;

	message->to = to->network.local;
	message->max_packet = DATAGRAM_MAX_LENGTH;
	if (!braid_transport_submit(host->transport, message, clock_of(host)))
		world_fail(world, "the transport has no room for another peer");
	timer_fire_by(&world->timers, &host->wake, world->now);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/host.h"

#include <endian.h>
#include <stdlib.h>

#include "nic/link/udp_link.h"

#define UDP_PORT 4791
#define FIRST_ADDRESS 0x0a000001 /* 10.0.0.1 */
#define IPV4_OFFSET 12

/* No real clock reads zero, so the transport's does not start there. */
#define BOOT_TIME SEC

/* A transport that asks to run this many times at one instant is in a livelock. */
#define MAX_RUNS 1000

static struct braid_link_attr link_attributes(const struct host_config *config)
{
	/* Linux doubles the size that SO_RCVBUF asks for. */
	struct braid_link_attr attr = braid_udp_attr(DATAGRAM_MAX_LENGTH, 2 * config->rmem_max,
						     config->paths);

	attr.burst = min_u64(attr.burst, (uint64_t)config->burst *
						 (DATAGRAM_MAX_LENGTH + attr.packet_overhead));
	return attr;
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
	return BOOT_TIME + host->fabric->loop->now / PS_PER_NS;
}

static bool reaches(struct braid_link *link, const struct braid_sockaddr *to)
{
	const struct fabric *fabric = container_of(link, struct host, network)->fabric;
	uint32_t slot = slot_of(&to->ip);

	return slot < STAGES * fabric->tree.slots && fabric->end_nodes[slot];
}

/* An idle link accepts one burst at a single instant, and then nothing until that has been sent. */
static void *buffer(struct braid_link *link)
{
	struct host *host = container_of(link, struct host, network);
	uint64_t now = host->fabric->loop->now;

	if (!host_link_is_busy(host)) {
		host->burst_left = host->burst;
		host->burst_at = now;
	} else if (!host->burst_left || host->burst_at != now) {
		host->backed_up = true;
		return NULL;
	}
	if (!host->tx_buffer)
		host->tx_buffer = datagram_get(&host->fabric->switching.pool);
	return host->tx_buffer->bytes;
}

static void send_buffer(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
			size_t length)
{
	struct host *host = container_of(link, struct host, network);
	struct fabric *fabric = host->fabric;
	struct datagram *datagram = host->tx_buffer;

	if (!datagram || !reaches(link, to) || path >= link->attr.paths ||
	    length > link->max_packet) {
		event_loop_fail(
			fabric->loop,
			"the transport sent a packet that its link cannot take: %zu bytes on path %u",
			length, path);
		return;
	}
	host->tx_buffer = NULL;
	host->burst_left--;
	datagram->source = host->end_node.slot;
	datagram->destination = slot_of(&to->ip);
	datagram->path = (uint8_t)path;
	fabric_inject(fabric, datagram_cut(&fabric->switching.pool, datagram, length));
}

static void run(struct host *host)
{
	struct event_loop *loop = host->fabric->loop;
	uint64_t now = clock_of(host);

	for (unsigned int runs = 0; runs < MAX_RUNS; runs++) {
		uint64_t deadline;

		braid_transport_run(host->transport, now);
		deadline = braid_transport_deadline(host->transport);
		if (deadline == NEVER)
			return;
		if (deadline > now) {
			timer_reduce(&loop->timers, &host->wake,
				     (deadline - BOOT_TIME) * PS_PER_NS);
			return;
		}
	}
	event_loop_fail(loop, "the transport spins: its deadline stays in the past");
}

static void wake(struct timer *timer)
{
	run(container_of(timer, struct host, wake));
}

static void drained(struct end_node *end_node)
{
	struct host *host = container_of(end_node, struct host, end_node);

	if (host->backed_up) {
		host->backed_up = false;
		run(host);
	}
}

static void receive(struct end_node *end_node, const struct datagram *datagram)
{
	struct host *host = container_of(end_node, struct host, end_node);
	struct braid_rx_meta meta = {
		.from = ip_of(datagram->source),
		.ecn_ce = datagram->marked,
	};

	braid_transport_receive(host->transport, &meta, datagram->bytes, datagram->length,
				clock_of(host));
	run(host);
}

void host_init(struct host *host, struct fabric *fabric, uint32_t slot,
	       const struct host_config *config)
{
	*host = (struct host){
		.end_node = { .slot = slot, .receive = receive, .drained = drained },
		.network = {
			.local = { ip_of(slot), UDP_PORT },
			.max_packet = DATAGRAM_MAX_LENGTH,
			.attr = link_attributes(config),
			.reaches = reaches,
			.buffer = buffer,
			.send = send_buffer,
		},
		.fabric = fabric,
		.burst = config->burst,
	};
	timer_init(&host->wake, wake);
	host->transport = must_have(
		braid_transport_create(&host->network, NULL, config->callbacks, config->user));
	fabric->end_nodes[slot] = &host->end_node;
}

void host_free(struct host *host)
{
	braid_transport_destroy(host->transport);
	free(host->dctcp);
}

struct host *host_at(const struct fabric *fabric, const struct braid_sockaddr *address)
{
	return container_of(fabric->end_nodes[slot_of(&address->ip)], struct host, end_node);
}

void host_submit(struct host *host, struct braid_message *message, const struct host *to)
{
	struct event_loop *loop = host->fabric->loop;

	message->to = to->network.local;
	message->max_packet = DATAGRAM_MAX_LENGTH;
	if (!braid_transport_submit(host->transport, message, clock_of(host)))
		event_loop_fail(loop, "the transport has no room for another peer");
	timer_reduce(&loop->timers, &host->wake, loop->now);
}

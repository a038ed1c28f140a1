// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/link.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "nic/link/capture.h"
#include "nic/link/faults.h"
#include "nic/link/interfaces.h"
#include "nic/link/udp.h"

#define IPV4_UDP_HEADERS 28
#define IPV6_UDP_HEADERS 48

/* What the kernel charges a socket for the bookkeeping of a packet, however short. */
#define PACKET_OVERHEAD 768
/* An acknowledgement costs each host about as much as sending 16 KiB does. */
#define ANSWER_INTERVAL (256 * KIB)

/* Receiving stops at either, so that the NIC gets to acknowledge what it has. */
#define RECEIVE_BATCHES 32
#define RECEIVE_BYTES (512 * KIB)
/* A socket that was empty this recently probably holds one packet at most, which has just come. */
#define MOMENT (10 * USEC)

struct braid_link {
	struct braid_network network;
	struct braid_faults *faults; /* wrapped around network, or NULL */
	struct capture capture;
	struct udp_sender sender;
	struct udp_receiver receiver;
	uint64_t empty_until; /* probably */
	size_t allowed_count;
	struct braid_subnet allowed[];
};

static struct braid_link *link_of(struct braid_network *network)
{
	return container_of(network, struct braid_link, network);
}

static bool is_allowed(const struct braid_link *link, const struct braid_ip *ip)
{
	for (size_t i = 0; i < link->allowed_count; i++) {
		if (braid_subnet_holds(&link->allowed[i], ip))
			return true;
	}
	return !link->allowed_count;
}

static bool link_reaches(struct braid_network *network, const struct braid_host *host)
{
	return host->port && braid_is_ipv4(&host->ip) == braid_is_ipv4(&network->local.ip) &&
	       braid_is_unicast(&host->ip) && is_allowed(link_of(network), &host->ip);
}

static void *link_buffer(struct braid_network *network)
{
	return udp_buffer(&link_of(network)->sender);
}

static void link_send(struct braid_network *network, const struct braid_host *to, unsigned int path,
		      size_t length)
{
	struct braid_link *link = link_of(network);

	if (!length || !link_reaches(network, to))
		return;
	if (unlikely(link->capture.fd >= 0))
		capture_packet(&link->capture, &network->local, to, udp_buffered(&link->sender),
			       length);
	udp_send(&link->sender, to, path, length);
}

static unsigned int deliver_packets(struct braid_link *link, const struct udp_datagram *datagram,
				    braid_link_deliver *deliver, void *context)
{
	unsigned int packets = 0;

	if (!is_allowed(link, &datagram->delivery.from))
		return 0;
	for (size_t at = 0; at < datagram->length; at += datagram->segment, packets++) {
		size_t length = min_u64(datagram->segment, datagram->length - at);

		if (unlikely(link->capture.fd >= 0))
			capture_packet(&link->capture,
				       &(struct braid_host){ datagram->delivery.from,
							     datagram->port },
				       &link->network.local, datagram->bytes + at, length);
		deliver(context, &datagram->delivery, datagram->bytes + at, length);
	}
	return packets;
}

static unsigned int receive_batches(struct braid_link *link, braid_link_deliver *deliver,
				    void *context)
{
	unsigned int packets = 0;
	struct timespec now;
	size_t bytes = 0;

	clock_gettime(CLOCK_REALTIME, &now);
	for (int batch = 0; batch < RECEIVE_BATCHES && bytes < RECEIVE_BYTES; batch++) {
		struct udp_datagram datagrams[UDP_BATCH];
		unsigned int count = udp_receive(&link->receiver, &now, datagrams);

		for (unsigned int i = 0; i < count; i++) {
			packets += deliver_packets(link, &datagrams[i], deliver, context);
			bytes += datagrams[i].length;
		}
		if (count < UDP_BATCH)
			break;
	}
	return packets;
}

unsigned int braid_link_receive(struct braid_link *link, uint64_t now, braid_link_deliver *deliver,
				void *context)
{
	struct udp_datagram datagram;
	unsigned int packets = 0;

	if (now >= link->empty_until)
		packets = receive_batches(link, deliver, context);
	else if (udp_receive_one(&link->receiver, &datagram))
		packets = deliver_packets(link, &datagram, deliver, context);
	link->empty_until = packets ? 0 : now + MOMENT;
	return packets;
}

void braid_link_flush(struct braid_link *link, uint64_t now)
{
	if (link->faults)
		braid_faults_flush(link->faults, now);
	udp_flush(&link->sender, now);
}

uint64_t braid_link_wait(const struct braid_link *link, struct pollfd *pollfd)
{
	*pollfd = (struct pollfd){ .fd = link->receiver.fd, .events = POLLIN };
	/* Delayed packets, due or not, must wait while a socket is full. */
	if (link->sender.deadline != NEVER || !link->faults)
		return link->sender.deadline;
	return braid_faults_deadline(link->faults);
}

struct braid_network *braid_link_network(struct braid_link *link)
{
	return link->faults ? braid_faults_network(link->faults) : &link->network;
}

void braid_link_change_faults(struct braid_link *link, const struct braid_fault_spec *spec)
{
	braid_faults_change(link->faults, spec);
}

/* A loopback interface answers to all of its subnet. */
static bool holds(const struct braid_interface *interface, const struct braid_ip *ip)
{
	if (interface->loopback && braid_subnet_holds(&interface->address, ip))
		return true;
	return !memcmp(&interface->address.ip, ip, sizeof(*ip));
}

/* Packets from a public address on lo may leave by any other interface. */
static uint32_t smallest_outward_mtu(const struct braid_interface *interfaces, int count)
{
	uint32_t mtu = UINT32_MAX;

	for (int i = 0; i < count; i++) {
		if (!interfaces[i].loopback)
			mtu = min_u64(mtu, interfaces[i].mtu);
	}
	/* Those with link-local addresses alone are not listed. */
	return mtu == UINT32_MAX ? ETHERMTU : mtu;
}

/* Returns zero if the address is not this machine's. */
static uint32_t mtu_of(const struct braid_ip *ip, const struct braid_interface *interfaces,
		       int count)
{
	for (int i = 0; i < count; i++) {
		if (!holds(&interfaces[i], ip))
			continue;
		if (interfaces[i].loopback && !braid_is_loopback(ip))
			return smallest_outward_mtu(interfaces, count);
		return interfaces[i].mtu;
	}
	return 0;
}

/* Returns the largest packet that fits the address's interface, or a negative errno. */
static int find_max_packet(const struct braid_host *local, struct braid_error *error)
{
	uint32_t headers = braid_is_ipv4(&local->ip) ? IPV4_UDP_HEADERS : IPV6_UDP_HEADERS;
	struct braid_interface *interfaces;
	int count = braid_list_interfaces(&interfaces, error);
	char text[BRAID_HOST_TEXT];
	uint32_t mtu;

	if (count < 0)
		return count;
	mtu = mtu_of(&local->ip, interfaces, count);
	free(interfaces);
	if (!mtu)
		return braid_fail(
			error, -EADDRNOTAVAIL,
			"cannot listen on %s: peers need one address of this machine, not a wildcard or link-local one (\"ip address\" lists them)",
			braid_format_host(local, text));
	/* Only IPv4 allows an MTU below the minimum, and it fragments. */
	return (int)min_u64(max_u64(mtu, BRAID_MIN_PACKET + headers) - headers, BRAID_MAX_PACKET);
}

static int explain_refusal(const struct braid_link_config *config, int err,
			   struct braid_error *error)
{
	const struct braid_ports *ports = &config->ports;
	char text[BRAID_HOST_TEXT];

	braid_format_host(&config->local, text);
	if (config->local.port || !ports->first)
		return braid_fail(
			error, err, "cannot listen on %s: %s%s", text, strerror(-err),
			config->local.port ? " (choose another UDP port, or leave it out)" : "");
	return braid_fail(
		error, err,
		"cannot listen on %s, at any port from %u to %u: %s (give a %s range of ports)",
		text, ports->first, ports->last - udp_source_ports(*ports), strerror(-err),
		err == -EACCES ? "higher" : "wider");
}

/* A datagram's worth of packets crosses the kernel as one, by GSO. */
static uint32_t burst_cost(uint32_t max_packet)
{
	return BRAID_MAX_PACKET / max_packet * (max_packet + PACKET_OVERHEAD);
}

static int open_socket(struct braid_link *link, const struct braid_link_config *config,
		       struct braid_error *error)
{
	const struct braid_host *local = &config->local;
	int max_packet = find_max_packet(local, error);
	int fd;

	if (max_packet < 0)
		return max_packet;
	link->network = (struct braid_network){
		.local = *local,
		.max_packet = max_packet,
		.reaches = link_reaches,
		.buffer = link_buffer,
		.send = link_send,
	};
	fd = udp_listen(&link->network.local, config->ports);
	if (fd < 0)
		return explain_refusal(config, fd, error);
	link->network.traits = (struct braid_link_traits){
		.packet_overhead = PACKET_OVERHEAD,
		.receive_room = udp_receive_room(fd),
		.first_window = BRAID_LINK_FIRST_WINDOW,
		.burst = burst_cost(max_packet),
		.answer_interval = ANSWER_INTERVAL,
		.paths = braid_is_loopback(&local->ip) ? 1 : 1 + udp_source_ports(config->ports),
		.jitter = BRAID_LINK_JITTER,
	};
	udp_sender_init(&link->sender, fd, &link->network, config->ports);
	udp_receiver_init(&link->receiver, fd, &local->ip);
	return 0;
}

int braid_link_open(const struct braid_link_config *config, struct braid_link **result,
		    struct braid_error *error)
{
	struct braid_fault_spec spec;
	struct braid_link *link;
	int err;

	err = config->faults ? braid_faults_parse(config->faults, &spec, error) : 0;
	if (err)
		return err;

	link = calloc(1, sizeof(*link) + config->allowed_count * sizeof(link->allowed[0]));
	if (!link)
		return braid_fail(error, -ENOMEM, "cannot open the link: out of memory");
	link->allowed_count = config->allowed_count;
	for (size_t i = 0; i < config->allowed_count; i++)
		link->allowed[i] = config->allowed[i];

	err = capture_open(&link->capture, config->capture, error) ?:
								     open_socket(link, config, error);
	if (err) {
		capture_close(&link->capture);
		free(link);
		return err;
	}
	if (config->faults) {
		link->faults = braid_faults_create(&spec, &link->network);
		if (!link->faults) {
			braid_link_close(link);
			return braid_fail(error, -ENOMEM, "cannot inject faults: out of memory");
		}
	}
	*result = link;
	return 0;
}

void braid_link_hang_up(struct braid_link *link)
{
	capture_close(&link->capture);
	udp_paths_close(&link->sender.paths);
	if (link->receiver.fd >= 0)
		close(link->receiver.fd);
	link->receiver.fd = -1;
}

void braid_link_close(struct braid_link *link)
{
	if (link->faults)
		braid_faults_destroy(link->faults);
	braid_link_hang_up(link);
	free(link);
}

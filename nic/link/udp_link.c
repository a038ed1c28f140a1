// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/udp_link.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "util/system.h"
#include "nic/link/capture.h"
#include "nic/link/faults.h"
#include "nic/link/guard.h"
#include "nic/link/interfaces.h"
#include "nic/link/udp.h"

#define IPV4_UDP_HEADERS 28
#define IPV6_UDP_HEADERS 48

/* The kernel charges each datagram at least this much to a socket's buffer. */
#define MIN_DATAGRAM_COST 256
/* The peak of the send delay fades by this fraction with each flush that sends. */
#define SEND_DELAY_DECAY 16

/* braid_udp_receive() stops at either limit, so that the NIC gets to send its ACKs. */
#define MAX_RECEIVE_CALLS 32
#define MAX_RECEIVE_BYTES (512 * KIB)
/* A socket that was empty this recently probably holds at most one packet, a new one. */
#define RECENTLY_EMPTY (10 * USEC)

struct braid_udp_link {
	struct braid_link link;
	struct braid_faults *faults; /* wraps `link`, or is NULL */
	struct braid_interface *interfaces; /* as they were when the link was opened */
	int interface_count;
	struct guard *guard; /* or NULL */
	int marker; /* the socket from guard_open_marker() */
	struct capture capture;
	struct udp_sender sender;
	struct udp_receiver receiver;
	bool has_sent; /* since the last flush */
	uint64_t empty_until; /* the socket counts as recently empty until then */
	struct udp_quotes quotes; /* port unreachables that are not yet delivered */
	struct braid_subnets allowed;
};

static struct braid_udp_link *udp_of(struct braid_link *link)
{
	return container_of(link, struct braid_udp_link, link);
}

static bool is_allowed(const struct braid_udp_link *udp, const struct braid_ip *ip)
{
	return !udp->allowed.count || braid_subnets_hold(&udp->allowed, ip);
}

static const struct braid_interface *own_interface(const struct braid_udp_link *udp,
						   const struct braid_ip *ip)
{
	return braid_find_interface(udp->interfaces, udp->interface_count, ip);
}

/* A loopback source address reaches only this host, so other peers can fail at once. */
static bool is_in_scope(const struct braid_udp_link *udp, const struct braid_ip *ip)
{
	return !braid_is_loopback(&udp->link.local.ip) || braid_is_loopback(ip) ||
	       own_interface(udp, ip);
}

static bool link_reaches(struct braid_link *link, const struct braid_sockaddr *addr)
{
	return addr->port && braid_is_ipv4(&addr->ip) == braid_is_ipv4(&link->local.ip) &&
	       braid_is_unicast(&addr->ip) && is_allowed(udp_of(link), &addr->ip) &&
	       is_in_scope(udp_of(link), &addr->ip);
}

static void *link_buffer(struct braid_link *link)
{
	return udp_buffer(&udp_of(link)->sender);
}

/*
 * Reports a port that the guard refuses as closed. Its Braid listener may have died, and the
 * transport must learn of that as it would from ICMP.
 */
static void fake_port_unreachable(struct braid_udp_link *udp, const struct braid_sockaddr *to,
				  unsigned int path, size_t length)
{
	struct udp_quote *quote;

	if (path || udp->quotes.count == UDP_MAX_QUOTES)
		return;
	quote = &udp->quotes.items[udp->quotes.count++];
	quote->to = *to;
	quote->length = min_u64(length, sizeof(quote->bytes));
	memcpy(quote->bytes, udp_buffered(&udp->sender), quote->length);
}

static void link_send(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
		      size_t length)
{
	struct braid_udp_link *udp = udp_of(link);
	int err;

	if (!length || !link_reaches(link, to))
		return;
	err = udp->guard ? guard_check(udp->guard, to, braid_now()) : 0;
	/* Any other error says nothing about the peer, so the packet is only dropped. */
	if (err == -ECONNREFUSED)
		fake_port_unreachable(udp, to, path, length);
	if (err)
		return;
	if (unlikely(udp->capture.fd >= 0))
		capture_packet(&udp->capture, &link->local, to, udp_buffered(&udp->sender), length);
	udp_send(&udp->sender, to, path, length);
	udp->has_sent = true;
}

/* Splits a GRO datagram into its packets, and returns how many it delivered. */
static unsigned int deliver_packets(struct braid_udp_link *udp, const struct udp_datagram *datagram,
				    braid_udp_deliver *deliver, void *context)
{
	unsigned int packets = 0;

	if (!is_allowed(udp, &datagram->meta.from))
		return 0;
	for (size_t offset = 0; offset < datagram->length; offset += datagram->segment, packets++) {
		size_t length = min_u64(datagram->segment, datagram->length - offset);

		if (unlikely(udp->capture.fd >= 0))
			capture_packet(&udp->capture,
				       &(struct braid_sockaddr){ datagram->meta.from,
								 datagram->port },
				       &udp->link.local, datagram->bytes + offset, length);
		deliver(context, &datagram->meta, datagram->bytes + offset, length);
	}
	return packets;
}

static unsigned int receive_some(struct braid_udp_link *udp, braid_udp_deliver *deliver,
				 void *context)
{
	unsigned int packets = 0;
	struct timespec now;
	size_t bytes = 0;

	clock_gettime(CLOCK_REALTIME, &now);
	for (int call = 0; call < MAX_RECEIVE_CALLS && bytes < MAX_RECEIVE_BYTES; call++) {
		struct udp_datagram datagrams[UDP_MAX_DATAGRAMS];
		unsigned int count = udp_receive(&udp->receiver, &now, datagrams);

		for (unsigned int i = 0; i < count; i++) {
			packets += deliver_packets(udp, &datagrams[i], deliver, context);
			bytes += datagrams[i].length;
		}
		if (count < UDP_MAX_DATAGRAMS)
			break;
	}
	return packets;
}

/*
 * Delivers every packet that is in the socket now. Reading also stops after a whole receive
 * buffer's worth, so that a flood cannot keep this loop going.
 */
static unsigned int receive_all(struct braid_udp_link *udp, braid_udp_deliver *deliver,
				void *context)
{
	uint64_t capacity = 3ULL * udp->link.attr.rcvbuf;
	bool errors_queued = udp->receiver.errors_queued;
	unsigned int packets = 0;
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	for (uint64_t taken = 0; taken <= capacity; taken += MIN_DATAGRAM_COST) {
		struct udp_datagram datagrams[UDP_MAX_DATAGRAMS];
		unsigned int count;

		udp->receiver.errors_queued = false;
		count = udp_receive(&udp->receiver, &now, datagrams);
		if (!count && !udp->receiver.errors_queued)
			break;
		errors_queued |= udp->receiver.errors_queued;
		for (unsigned int i = 0; i < count; i++) {
			packets += deliver_packets(udp, &datagrams[i], deliver, context);
			taken += datagrams[i].length + (i ? MIN_DATAGRAM_COST : 0);
		}
	}
	udp->receiver.errors_queued = errors_queued;
	return packets;
}

/*
 * Delivers the port unreachables. The socket is drained first, because the packets that a peer sent
 * before closing its port must reach the transport before the report that the peer is gone.
 */
static unsigned int receive_errors(struct braid_udp_link *udp, braid_udp_deliver *deliver,
				   void *context)
{
	struct udp_quotes *quotes = &udp->quotes;
	unsigned int packets;

	udp->sender.paths.errors_queued = false;
	udp->receiver.errors_queued = udp_read_errors(udp->receiver.fd, quotes);
	if (udp->faults && braid_faults_drop_all(udp->faults))
		quotes->count = 0;
	if (!quotes->count)
		return receive_some(udp, deliver, context);
	packets = receive_all(udp, deliver, context);
	for (unsigned int i = 0; i < quotes->count; i++, packets++) {
		const struct udp_quote *quote = &quotes->items[i];

		deliver(context,
			&(struct braid_rx_meta){ .port_unreachable = true, .to = quote->to },
			quote->bytes, quote->length);
	}
	quotes->count = 0;
	return packets;
}

unsigned int braid_udp_receive(struct braid_udp_link *udp, uint64_t now, braid_udp_deliver *deliver,
			       void *context)
{
	struct udp_datagram datagram;
	unsigned int packets = 0;

	if (now >= udp->empty_until)
		packets = receive_some(udp, deliver, context);
	else if (udp_receive_one(&udp->receiver, &datagram))
		packets = deliver_packets(udp, &datagram, deliver, context);
	if (unlikely(udp->receiver.errors_queued || udp->sender.paths.errors_queued ||
		     udp->quotes.count))
		packets += receive_errors(udp, deliver, context);
	udp->empty_until = packets ? 0 : now + RECENTLY_EMPTY;
	return packets;
}

static void measure_send_delay(struct braid_link *link, uint64_t now)
{
	link->send_delay = max_u64(link->send_delay - link->send_delay / SEND_DELAY_DECAY,
				   max_u64(braid_now(), now) - now);
}

void braid_udp_flush(struct braid_udp_link *udp, uint64_t now)
{
	if (udp->faults)
		braid_faults_flush(udp->faults, now);
	udp_flush(&udp->sender, now);
	if (udp->has_sent)
		measure_send_delay(braid_udp_as_link(udp), now);
	udp->has_sent = false;
}

void braid_udp_finish_offload(struct braid_udp_link *udp)
{
	udp_finish_offload(&udp->sender);
}

uint64_t braid_udp_prepare_wait(const struct braid_udp_link *udp, struct pollfd *pollfd)
{
	*pollfd = (struct pollfd){ .fd = udp->receiver.fd, .events = POLLIN };
	if (udp->quotes.count)
		return 0;
	/* While a socket is full, delayed packets cannot be sent even if they are due. */
	if (udp->sender.deadline != NEVER || !udp->faults)
		return udp->sender.deadline;
	return braid_faults_deadline(udp->faults);
}

struct braid_link *braid_udp_as_link(struct braid_udp_link *udp)
{
	return udp->faults ? braid_faults_as_link(udp->faults) : &udp->link;
}

const struct braid_fault_counts *braid_udp_fault_counts(const struct braid_udp_link *udp)
{
	return braid_faults_counts(udp->faults);
}

void braid_udp_change_faults(struct braid_udp_link *udp, const struct braid_fault_spec *spec)
{
	braid_faults_change(udp->faults, spec);
}

/* Returns the largest packet that fits the address's routes, or a negative errno. */
static int find_max_packet(const struct braid_udp_link *udp, const struct braid_udp_config *config,
			   struct braid_error *error)
{
	const struct braid_sockaddr *local = &config->local;
	const struct braid_interface *interface = own_interface(udp, &local->ip);
	uint32_t headers = braid_is_ipv4(&local->ip) ? IPV4_UDP_HEADERS : IPV6_UDP_HEADERS;
	char text[BRAID_SOCKADDR_TEXT];
	uint32_t mtu;

	if (!interface)
		return braid_fail(
			error, -EADDRNOTAVAIL,
			"cannot listen on %s: peers need one address of this machine, not a wildcard or link-local one (\"ip address\" lists them)",
			braid_format_sockaddr(local, text));
	mtu = min_u64(interface->mtu, config->mtu ?: BRAID_MAX_MTU);
	/* Only IPv4 allows an MTU below BRAID_MIN_PACKET, and it fragments such packets. */
	return (int)min_u64(max_u64(mtu, BRAID_MIN_PACKET + headers) - headers, BRAID_MAX_PACKET);
}

static int explain_listen_error(const struct braid_udp_config *config, int err,
				struct braid_error *error)
{
	const struct braid_ports *ports = &config->ports;
	char text[BRAID_SOCKADDR_TEXT];

	braid_format_sockaddr(&config->local, text);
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

static uint32_t count_paths(const struct braid_udp_config *config)
{
	if (braid_is_loopback(&config->local.ip))
		return 1;
	return min_u64(1 + udp_source_ports(config->ports), config->paths ?: BRAID_MAX_PATHS);
}

static int open_socket(struct braid_udp_link *udp, const struct braid_udp_config *config,
		       struct braid_error *error)
{
	const struct braid_sockaddr *local = &config->local;
	int max_packet = find_max_packet(udp, config, error);
	int fd;

	if (max_packet < 0)
		return max_packet;
	udp->link = (struct braid_link){
		.local = *local,
		.max_packet = max_packet,
		.reaches = link_reaches,
		.buffer = link_buffer,
		.send = link_send,
	};
	fd = udp_listen(&udp->link.local, config->ports, &udp->marker);
	if (fd < 0)
		return explain_listen_error(config, fd, error);
	udp->link.attr = braid_udp_attr(max_packet, udp_rcvbuf(fd), count_paths(config));
	udp_sender_init(&udp->sender, fd, &udp->link, config);
	udp_receiver_init(&udp->receiver, fd, &local->ip);
	return 0;
}

/* On failure, braid_udp_close() closes whatever this has opened. */
static int open_parts(struct braid_udp_link *udp, const struct braid_udp_config *config,
		      const struct braid_fault_spec *spec, struct braid_error *error)
{
	int err = capture_open(&udp->capture, config->capture, error);

	if (err)
		return err;
	udp->interface_count = braid_list_interfaces(&udp->interfaces, error);
	if (udp->interface_count < 0)
		return udp->interface_count;
	err = open_socket(udp, config, error);
	if (err)
		return err;
	if (config->guard_exempt) {
		udp->guard = guard_create(udp->interfaces, udp->interface_count,
					  config->guard_exempt);
		if (!udp->guard)
			return braid_fail(error, -errno, "cannot guard this host's UDP ports: %s",
					  strerror(errno));
	}
	if (config->faults) {
		udp->faults = braid_faults_create(spec, &udp->link);
		if (!udp->faults)
			return braid_fail(error, -ENOMEM, "cannot inject faults: out of memory");
	}
	return 0;
}

int braid_udp_open(const struct braid_udp_config *config, struct braid_udp_link **result,
		   struct braid_error *error)
{
	struct braid_fault_spec spec;
	struct braid_udp_link *udp;
	int err;

	err = config->faults ? braid_faults_parse(config->faults, &spec, error) : 0;
	if (!err && config->allowed && config->allowed->count)
		err = braid_check_family(config->allowed, &config->local, error);
	if (err)
		return err;

	udp = calloc(1, sizeof(*udp));
	if (!udp)
		return braid_fail(error, -ENOMEM, "cannot open the link: out of memory");
	if (config->allowed)
		udp->allowed = *config->allowed;
	udp->marker = udp->receiver.fd = -1;
	udp_paths_init(&udp->sender.paths, -1, &config->local.ip, config->ports);

	err = open_parts(udp, config, &spec, error);
	if (err) {
		braid_udp_close(udp);
		return err;
	}
	*result = udp;
	return 0;
}

void braid_udp_close_fds(struct braid_udp_link *udp)
{
	capture_close(&udp->capture);
	if (udp->guard)
		guard_close(udp->guard);
	udp_paths_close(&udp->sender.paths);
	/*
	 * Close the marker first, or the guard could let packets through to the port's next owner.
	 */
	close_fd(&udp->marker);
	close_fd(&udp->receiver.fd);
}

void braid_udp_close(struct braid_udp_link *udp)
{
	if (udp->faults)
		braid_faults_destroy(udp->faults);
	braid_udp_close_fds(udp);
	if (udp->guard)
		guard_destroy(udp->guard);
	free(udp->interfaces);
	free(udp);
}

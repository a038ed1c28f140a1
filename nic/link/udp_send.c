// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Gathers packets into runs, and sends all the runs with one system call. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "nic/link/udp.h"

/* What every kernel with UDP GSO takes. */
#define MAX_SEGMENTS 64

/* A full socket is tried again this often, and given up once it has taken nothing for so long. */
#define RETRY_AFTER (100 * USEC)
#define STUCK_AFTER (20 * MSEC)

/* What a message's header points to. */
struct envelope {
	struct sockaddr_storage address;
	struct iovec vector;
	union udp_control control;
};

void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_network *network)
{
	int none = 0;

	sender->fd = fd;
	sender->gso = !setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &none, sizeof(none));
	sender->ip = network->local.ip;
	sender->max_packet = network->max_packet;
	sender->stuck_since = NEVER;
	sender->deadline = NEVER;
}

void udp_sender_close(struct udp_sender *sender)
{
	if (sender->owns_fd)
		close(sender->fd);
}

static void address_run(struct udp_sender *sender, const struct udp_run *run,
			struct envelope *envelope, struct msghdr *header)
{
	uint16_t segment = run->segment;
	struct cmsghdr *control = (struct cmsghdr *)&envelope->control;

	envelope->vector = (struct iovec){ sender->bytes + run->offset, run->length };
	*header = (struct msghdr){
		.msg_name = &envelope->address,
		.msg_namelen = braid_host_to_sockaddr(&run->to, &envelope->address),
		.msg_iov = &envelope->vector,
		.msg_iovlen = 1,
	};
	if (run->length <= run->segment)
		return;
	envelope->control = (union udp_control){ 0 };
	control->cmsg_level = IPPROTO_UDP;
	control->cmsg_type = UDP_SEGMENT;
	control->cmsg_len = CMSG_LEN(sizeof(segment));
	memcpy(CMSG_DATA(control), &segment, sizeof(segment));
	header->msg_control = control;
	header->msg_controllen = CMSG_SPACE(sizeof(segment));
}

/* Sends a run without GSO. Returns false, and keeps the rest, if the socket fills. */
static bool send_singly(struct udp_sender *sender, struct udp_run *run)
{
	struct sockaddr_storage address;
	socklen_t address_length = braid_host_to_sockaddr(&run->to, &address);

	while (run->length) {
		uint32_t length = min_u64(run->length, run->segment);

		if (sendto(sender->fd, sender->bytes + run->offset, length, 0,
			   (struct sockaddr *)&address, address_length) < 0 &&
		    errno == EAGAIN)
			return false;
		run->offset += length;
		run->length -= length;
	}
	return true;
}

/* Returns how many runs are done with, which is none only if the socket is full. */
static unsigned int send_runs(struct udp_sender *sender, struct udp_run *runs, unsigned int count)
{
	struct envelope envelopes[UDP_MAX_RUNS];
	struct mmsghdr messages[UDP_MAX_RUNS];
	int sent;

	/* The cheapest call, for the case in which latency counts. */
	if (count == 1 && runs->length <= runs->segment)
		return send_singly(sender, runs);

	for (unsigned int i = 0; i < count; i++)
		address_run(sender, &runs[i], &envelopes[i], &messages[i].msg_hdr);
	sent = sendmmsg(sender->fd, messages, count, 0);
	if (sent > 0)
		return sent;

	switch (errno) {
	case EAGAIN:
		return 0;
	case EIO: /* the device cannot checksum segments */
		sender->gso = false;
		return send_singly(sender, runs);
	case EINVAL:
	case EMSGSIZE: /* this route's MTU is small, and only plain sends are fragmented */
		return send_singly(sender, runs);
	default: /* no route, or a firewall: lost, as if further along the way */
		return 1;
	}
}

/* Returns whether everything went. */
static bool transmit(struct udp_sender *sender)
{
	while (sender->runs_sent < sender->run_count) {
		unsigned int done = send_runs(sender, &sender->runs[sender->runs_sent],
					      sender->run_count - sender->runs_sent);

		if (!done)
			return false;
		sender->runs_sent += done;
		sender->stuck_since = NEVER;
	}
	sender->runs_sent = 0;
	sender->run_count = 0;
	sender->used = 0;
	return true;
}

static bool has_room(const struct udp_run *run, size_t length)
{
	return run->length + length <= BRAID_MAX_PACKET &&
	       run->length < run->segment * MAX_SEGMENTS;
}

/* A run that is as long as it can be goes at once, so that the peer works while we fill the next. */
static bool must_transmit(const struct udp_sender *sender)
{
	const struct udp_run *last;

	if (!sender->run_count)
		return false;
	last = &sender->runs[sender->run_count - 1];
	return sender->run_count == UDP_MAX_RUNS || !has_room(last, last->segment) ||
	       sender->used + sender->max_packet > sizeof(sender->bytes);
}

void *udp_buffer(struct udp_sender *sender)
{
	if (must_transmit(sender) && !transmit(sender)) {
		sender->refused = true;
		return NULL;
	}
	return sender->bytes + sender->used;
}

static bool joins(const struct udp_run *run, const struct braid_host *to, size_t length)
{
	return length <= run->segment && run->length % run->segment == 0 && has_room(run, length) &&
	       braid_same_host(&run->to, to);
}

void udp_send(struct udp_sender *sender, const struct braid_host *to, size_t length)
{
	struct udp_run *next = &sender->runs[sender->run_count];

	if (sender->gso && sender->run_count && joins(next - 1, to, length)) {
		next[-1].length += length;
	} else {
		*next = (struct udp_run){
			.to = *to,
			.offset = sender->used,
			.length = length,
			.segment = length,
		};
		sender->run_count++;
	}
	sender->used += length;
}

/*
 * Packets for a neighbour that does not answer ARP stay charged to their socket
 * for seconds, so a few dead hosts can fill it and silence the rest. Source
 * ports identify nothing, so another socket does just as well.
 */
static void replace_socket(struct udp_sender *sender)
{
	struct braid_host local = { .ip = sender->ip };
	int fd = udp_open(&local);

	sender->stuck_since = NEVER;
	if (fd < 0)
		return;
	udp_sender_close(sender);
	sender->fd = fd;
	sender->owns_fd = true;
}

void udp_flush(struct udp_sender *sender, uint64_t now)
{
	if (transmit(sender)) {
		/* Whoever was refused has no other way to learn that there is room. */
		sender->deadline = sender->refused ? 0 : NEVER;
	} else {
		sender->deadline = now + RETRY_AFTER;
		if (sender->stuck_since == NEVER)
			sender->stuck_since = now;
		else if (now - sender->stuck_since >= STUCK_AFTER)
			replace_socket(sender);
	}
	sender->refused = false;
}

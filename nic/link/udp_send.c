// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Gathers packets into runs, and sends all of a path's runs with one system call. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include "nic/link/udp.h"

/* What every kernel with UDP GSO takes. */
#define MAX_SEGMENTS 64

/* A full socket is tried again this often. */
#define RETRY_AFTER (100 * USEC)

_Static_assert(BRAID_MAX_PATHS <= 64, "a set of paths is one word");

union segment_control {
	char bytes[CMSG_SPACE(sizeof(uint16_t))];
	size_t alignment;
};

/* What a message's header points to. */
struct envelope {
	struct sockaddr_storage address;
	struct iovec vector;
	union segment_control control;
};

void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_network *network,
		     struct braid_ports range)
{
	int none = 0;

	udp_paths_init(&sender->paths, fd, &network->local.ip, range);
	sender->gso = !setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &none, sizeof(none));
	sender->max_packet = network->max_packet;
	sender->deadline = NEVER;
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
	envelope->control = (union segment_control){ 0 };
	control->cmsg_level = IPPROTO_UDP;
	control->cmsg_type = UDP_SEGMENT;
	control->cmsg_len = CMSG_LEN(sizeof(segment));
	memcpy(CMSG_DATA(control), &segment, sizeof(segment));
	header->msg_control = control;
	header->msg_controllen = CMSG_SPACE(sizeof(segment));
}

/*
 * A socket that was ever connected fails one call for each ICMP error that an earlier packet
 * drew. That packet may have been for another host, so these two try again.
 */
static bool put_packet(int fd, const void *bytes, size_t length, const struct braid_host *to)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = to ? (struct sockaddr *)&storage : NULL;
	socklen_t size = to ? braid_host_to_sockaddr(to, &storage) : 0;

	if (sendto(fd, bytes, length, 0, address, size) >= 0)
		return true;
	return errno != EAGAIN &&
	       (sendto(fd, bytes, length, 0, address, size) >= 0 || errno != EAGAIN);
}

static int put_messages(int fd, struct mmsghdr *messages, unsigned int count)
{
	int sent = sendmmsg(fd, messages, count, 0);

	return sent < 0 && errno != EAGAIN ? sendmmsg(fd, messages, count, 0) : sent;
}

/* Sends a run without GSO. Returns false, and keeps the rest, if the socket fills. */
static bool send_singly(struct udp_sender *sender, struct udp_run *run)
{
	bool connected = udp_path_aim(&sender->paths, run->path, &run->to);

	while (run->length) {
		uint32_t length = min_u64(run->length, run->segment);

		if (!put_packet(sender->paths.fds[run->path], sender->bytes + run->offset, length,
				connected ? NULL : &run->to))
			return false;
		run->offset += length;
		run->length -= length;
	}
	return true;
}

/* Takes runs of one path. Returns how many are done with: none only if the socket is full. */
static unsigned int send_runs(struct udp_sender *sender, struct udp_run **runs, unsigned int count)
{
	struct envelope envelopes[UDP_MAX_RUNS];
	struct mmsghdr messages[UDP_MAX_RUNS];
	struct udp_run *first = runs[0];
	int sent;

	/* The cheapest call, for the case in which latency counts. */
	if (count == 1 && first->length <= first->segment)
		return send_singly(sender, first);

	for (unsigned int i = 0; i < count; i++)
		address_run(sender, runs[i], &envelopes[i], &messages[i].msg_hdr);
	sent = put_messages(sender->paths.fds[first->path], messages, count);
	if (sent > 0)
		return sent;

	switch (errno) {
	case EAGAIN:
		return 0;
	case EIO: /* the device cannot checksum segments */
		sender->gso = false;
		return send_singly(sender, first);
	case EINVAL:
	case EMSGSIZE: /* this route's MTU is small, and only plain sends are fragmented */
		return send_singly(sender, first);
	default: /* no route, or a firewall: lost, as if further along the way */
		return 1;
	}
}

/* Sends a run and the later ones of its path, until the socket is full. Those that go are emptied. */
static void send_path(struct udp_sender *sender, struct udp_run *first)
{
	struct udp_run *runs[UDP_MAX_RUNS] = { first };
	unsigned int count = 1, next = 0;

	for (struct udp_run *run = first + 1; run < sender->runs + sender->run_count; run++) {
		if (run->path == first->path)
			runs[count++] = run;
	}
	while (next < count) {
		unsigned int done = send_runs(sender, runs + next, count - next);

		if (!done)
			return;
		udp_path_moved(&sender->paths, first->path);
		for (; done && next < count; done--)
			runs[next++]->length = 0;
	}
}

/* What a full socket refuses moves to the front, and leaves the rest of the room to other paths. */
static void transmit(struct udp_sender *sender)
{
	unsigned int kept = 0;
	uint64_t tried = 0;

	sender->used = 0;
	for (unsigned int i = 0; i < sender->run_count; i++) {
		struct udp_run *run = &sender->runs[i];

		if (!(tried & 1ULL << run->path))
			send_path(sender, run);
		tried |= 1ULL << run->path;
		if (!run->length)
			continue;
		if (run->offset != sender->used)
			memmove(sender->bytes + sender->used, sender->bytes + run->offset,
				run->length);
		run->offset = sender->used;
		sender->used += run->length;
		sender->runs[kept++] = *run;
	}
	sender->run_count = kept;
}

static bool has_room(const struct udp_run *run, size_t length)
{
	return run->length + length <= BRAID_MAX_PACKET &&
	       run->length < run->segment * MAX_SEGMENTS;
}

static bool is_full(const struct udp_sender *sender)
{
	return sender->run_count == UDP_MAX_RUNS ||
	       sender->used + sender->max_packet > sizeof(sender->bytes);
}

/* A run that is as long as it can be goes at once, so that the peer works while we fill the next. */
static bool must_transmit(const struct udp_sender *sender)
{
	const struct udp_run *last;

	if (!sender->run_count)
		return false;
	last = &sender->runs[sender->run_count - 1];
	return !has_room(last, last->segment) || is_full(sender);
}

void *udp_buffer(struct udp_sender *sender)
{
	if (must_transmit(sender))
		transmit(sender);
	if (is_full(sender)) {
		sender->refused = true;
		return NULL;
	}
	return sender->bytes + sender->used;
}

static bool joins(const struct udp_run *run, const struct braid_host *to, unsigned int path,
		  size_t length)
{
	return run->path == path && length <= run->segment && run->length % run->segment == 0 &&
	       has_room(run, length) && braid_same_host(&run->to, to);
}

void udp_send(struct udp_sender *sender, const struct braid_host *to, unsigned int path,
	      size_t length)
{
	struct udp_run *next = &sender->runs[sender->run_count];

	path = udp_path_open(&sender->paths, path, sender->now);
	if (sender->gso && sender->run_count && joins(next - 1, to, path, length)) {
		next[-1].length += length;
	} else {
		*next = (struct udp_run){
			.to = *to,
			.path = path,
			.offset = sender->used,
			.length = length,
			.segment = length,
		};
		sender->run_count++;
	}
	sender->used += length;
}

void udp_flush(struct udp_sender *sender, uint64_t now)
{
	sender->now = now;
	transmit(sender);
	for (unsigned int i = 0; i < sender->run_count; i++)
		udp_path_full(&sender->paths, sender->runs[i].path, now);
	/* Whoever was refused has no other way to learn that there is room. */
	if (sender->refused && !is_full(sender))
		sender->deadline = 0;
	else
		sender->deadline = sender->run_count ? now + RETRY_AFTER : NEVER;
	sender->refused = false;
}

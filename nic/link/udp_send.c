// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Stages packets in GSO batches, and sends all the batches of a path with one system call. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include "util/log.h"
#include "nic/link/udp.h"

/* Every kernel with UDP GSO accepts this many segments in one datagram. */
#define MAX_SEGMENTS 64

/* A full socket is tried again this often. */
#define SEND_RETRY_INTERVAL (100 * USEC)
/* After a device refuses GSO, it is tried again this much later, as the route may change. */
#define GSO_RETRY_INTERVAL SEC

/* This payload fits the 576 bytes that every IPv4 network carries, so DF does not matter to it. */
#define SMALL_PACKET 548

/* A shorter burst gains less from a second thread than moving its packets between CPUs costs. */
#define MIN_OFFLOADED_BURST 3
/* Joining two stages ends the burst. The next offload must not take them, or a third could be added. */
_Static_assert(MIN_OFFLOADED_BURST > 1, "a stage has room for only two");

_Static_assert(BRAID_MAX_PATHS <= 64, "a set of paths is one word");

union gso_cmsg {
	char bytes[CMSG_SPACE(sizeof(uint16_t))];
	size_t alignment;
};

/* The storage that one msghdr points to. */
struct msg_storage {
	struct sockaddr_storage address;
	struct iovec iov;
	union gso_cmsg cmsg;
};

void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_link *link,
		     const struct braid_udp_config *config)
{
	int none = 0;

	udp_paths_init(&sender->paths, fd, &link->local.ip, config->ports);
	sender->gso_from = setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &none, sizeof(none)) ? NEVER :
											   0;
	sender->may_fragment = braid_is_ipv4(&link->local.ip) &&
			       !braid_is_loopback(&link->local.ip);
	sender->max_packet = link->max_packet;
	sender->deadline = NEVER;
	sender->offload = config->offload;
	sender->filling = &sender->stages[0];
	sender->other = &sender->stages[1];
}

static void fill_msghdr(struct udp_stage *stage, const struct udp_gso_batch *batch,
			struct msg_storage *storage, struct msghdr *header)
{
	uint16_t segment = batch->segment;
	struct cmsghdr *cmsg = (struct cmsghdr *)&storage->cmsg;

	storage->iov = (struct iovec){ stage->bytes + batch->offset, batch->length };
	*header = (struct msghdr){
		.msg_name = &storage->address,
		.msg_namelen = braid_sockaddr_to_posix(&batch->to, &storage->address),
		.msg_iov = &storage->iov,
		.msg_iovlen = 1,
	};
	if (batch->length <= batch->segment)
		return;
	storage->cmsg = (union gso_cmsg){ 0 };
	cmsg->cmsg_level = IPPROTO_UDP;
	cmsg->cmsg_type = UDP_SEGMENT;
	cmsg->cmsg_len = CMSG_LEN(sizeof(segment));
	memcpy(CMSG_DATA(cmsg), &segment, sizeof(segment));
	header->msg_control = cmsg;
	header->msg_controllen = CMSG_SPACE(sizeof(segment));
}

/*
 * Returns true if a failed send should be repeated. The listener, and any socket that was ever
 * connected, fails one call for each ICMP error that an earlier packet caused. That packet may have
 * been for another peer, so the failure says nothing about this one. ENOBUFS is different: it means
 * that the device's queue dropped this very packet.
 */
static bool must_retry(struct udp_paths *paths, unsigned int path)
{
	if (errno == EAGAIN || errno == ENOBUFS)
		return false;
	if (!path)
		paths->errors_queued = true;
	return true;
}

/* Returns false if the socket is full. After any other failure the packet counts as lost. */
static bool send_packet(struct udp_paths *paths, unsigned int path, const void *bytes,
			size_t length, const struct braid_sockaddr *to)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = to ? (struct sockaddr *)&storage : NULL;
	socklen_t size = to ? braid_sockaddr_to_posix(to, &storage) : 0;
	ssize_t sent = sendto(paths->fds[path], bytes, length, 0, address, size);

	if (sent < 0 && must_retry(paths, path))
		sent = sendto(paths->fds[path], bytes, length, 0, address, size);
	return sent >= 0 || errno != EAGAIN;
}

static int send_messages(struct udp_paths *paths, unsigned int path, struct mmsghdr *messages,
			 unsigned int count)
{
	int sent = sendmmsg(paths->fds[path], messages, count, 0);

	if (sent < 0 && must_retry(paths, path))
		sent = sendmmsg(paths->fds[path], messages, count, 0);
	/* sendmmsg() does not say what error stopped it after the first message. */
	if (!path && sent > 0 && (unsigned int)sent < count)
		paths->errors_queued = true;
	return sent;
}

/* Sends a batch packet by packet. If the socket fills, returns false and keeps the rest. */
static bool send_without_gso(struct udp_sender *sender, struct udp_stage *stage,
			     struct udp_gso_batch *batch)
{
	bool connected = udp_path_try_connect(&sender->paths, batch->path, &batch->to);

	while (batch->length) {
		uint32_t length = min_u64(batch->length, batch->segment);

		if (!send_packet(&sender->paths, batch->path, stage->bytes + batch->offset, length,
				 connected ? NULL : &batch->to))
			return false;
		batch->offset += length;
		batch->length -= length;
	}
	return true;
}

/*
 * The transport's path MTU discovery never goes below BRAID_MIN_PACKET, but an IPv4 hop may have a
 * smaller MTU. So packets up to that size are sent without Don't Fragment, and larger ones with it.
 * This sets the socket for the first batches, and returns how many of them can be sent with that
 * setting.
 */
static unsigned int choose_fragmenting(struct udp_sender *sender, struct udp_gso_batch **batches,
				       unsigned int count)
{
	bool small = false, large = false;
	unsigned int matching;

	if (!sender->may_fragment)
		return count;
	for (matching = 0; matching < count; matching++) {
		uint32_t segment = batches[matching]->segment;

		if (segment <= SMALL_PACKET)
			continue;
		if (segment > BRAID_MIN_PACKET ? small : large)
			break;
		large = segment > BRAID_MIN_PACKET;
		small = !large;
	}
	if (small || large)
		udp_path_allow_fragments(&sender->paths, batches[0]->path, small);
	return matching;
}

/* Sends batches of one path. Returns how many were sent or lost, or zero if the socket is full. */
static unsigned int send_batches(struct udp_sender *sender, struct udp_stage *stage,
				 struct udp_gso_batch **batches, unsigned int count)
{
	struct msg_storage storage[UDP_MAX_GSO_BATCHES];
	struct mmsghdr messages[UDP_MAX_GSO_BATCHES];
	struct udp_gso_batch *first = batches[0];
	int sent;

	count = choose_fragmenting(sender, batches, count);
	/* A single packet is where latency matters, and sendto() is the cheapest call for it. */
	if (count == 1 && first->length <= first->segment)
		return send_without_gso(sender, stage, first);

	for (unsigned int i = 0; i < count; i++)
		fill_msghdr(stage, batches[i], &storage[i], &messages[i].msg_hdr);
	sent = send_messages(&sender->paths, first->path, messages, count);
	if (sent > 0)
		return sent;

	switch (errno) {
	case EAGAIN:
		return 0;
	case EIO: /* the device cannot checksum segments */
		braid_log(BRAID_LOG_INFO, "the device refuses UDP GSO: sending packets singly");
		sender->gso_from = sender->now + GSO_RETRY_INTERVAL;
		return send_without_gso(sender, stage, first);
	case EINVAL:
	case EMSGSIZE: /* the segments exceed the MTU, and GSO never fragments */
		return send_without_gso(sender, stage, first);
	default: /* no route or address, a firewall, or a full queue: an ordinary loss */
		return 1;
	}
}

/*
 * Sends this batch and the later ones of its path, until the socket is full. The length of each
 * batch that has gone is set to zero.
 */
static void send_path(struct udp_sender *sender, struct udp_stage *stage,
		      struct udp_gso_batch *first)
{
	struct udp_gso_batch *batches[UDP_MAX_GSO_BATCHES];
	unsigned int count = 0, next = 0;

	batches[count++] = first;
	for (struct udp_gso_batch *batch = first + 1; batch < stage->batches + stage->batch_count;
	     batch++) {
		if (batch->path == first->path)
			batches[count++] = batch;
	}
	while (next < count) {
		unsigned int done = send_batches(sender, stage, batches + next, count - next);

		if (!done)
			return;
		udp_path_sent(&sender->paths, first->path);
		for (; done && next < count; done--)
			batches[next++]->length = 0;
	}
}

/* Adds a batch at the end of a stage, which may be the one that its bytes are in. */
static void keep(struct udp_stage *stage, struct udp_gso_batch batch, const uint8_t *bytes)
{
	if (bytes + batch.offset != stage->bytes + stage->used)
		memmove(stage->bytes + stage->used, bytes + batch.offset, batch.length);
	batch.offset = stage->used;
	stage->used += batch.length;
	stage->batches[stage->batch_count++] = batch;
}

/*
 * Sends all of a stage's batches. Those that a full socket does not accept move to the front of the
 * stage, so that other paths can go on using the rest.
 */
static void transmit(struct udp_sender *sender, struct udp_stage *stage)
{
	unsigned int count = stage->batch_count;
	uint64_t tried = 0;

	for (struct udp_gso_batch *batch = stage->batches; batch < stage->batches + count;
	     batch++) {
		if (!(tried & 1ULL << batch->path))
			send_path(sender, stage, batch);
		tried |= 1ULL << batch->path;
	}
	stage->batch_count = stage->used = 0;
	for (unsigned int i = 0; i < count; i++) {
		if (stage->batches[i].length)
			keep(stage, stage->batches[i], stage->bytes);
	}
}

static bool has_room(const struct udp_gso_batch *batch, size_t length)
{
	return batch->length + length <= BRAID_MAX_PACKET &&
	       batch->length < batch->segment * MAX_SEGMENTS;
}

static bool is_full(const struct udp_sender *sender)
{
	return sender->filling->batch_count >= UDP_STAGE_BATCHES ||
	       sender->filling->used + sender->max_packet > UDP_STAGE_BYTES;
}

/* A full GSO batch is sent at once, so that the peer works on it while we fill the next. */
static bool must_transmit(const struct udp_sender *sender)
{
	const struct udp_gso_batch *last;

	if (!sender->filling->batch_count)
		return false;
	last = &sender->filling->batches[sender->filling->batch_count - 1];
	return !has_room(last, last->segment) || is_full(sender);
}

static void swap_stages(struct udp_sender *sender)
{
	struct udp_stage *filling = sender->filling;

	sender->filling = sender->other;
	sender->other = filling;
}

/* Waits for the offloaded stage. What is left of it goes before the packets staged since. */
void udp_finish_offload(struct udp_sender *sender)
{
	struct udp_stage *later = sender->filling;

	if (likely(!sender->is_offloaded))
		return;
	sender->offload->finish(sender->offload);
	sender->is_offloaded = false;
	if (!sender->other->batch_count)
		return;
	swap_stages(sender);
	for (unsigned int i = 0; i < later->batch_count; i++)
		keep(sender->filling, later->batches[i], later->bytes);
	later->batch_count = later->used = 0;
	sender->burst = sender->last_burst = 0;
}

static void transmit_other(void *argument)
{
	struct udp_sender *sender = argument;

	transmit(sender, sender->other);
}

/* Returns true if the offload's thread has taken the stage that was being filled. */
static bool start_offload(struct udp_sender *sender)
{
	if (!sender->offload || max_u64(++sender->burst, sender->last_burst) < MIN_OFFLOADED_BURST)
		return false;
	swap_stages(sender);
	sender->is_offloaded = sender->offload->start(sender->offload, transmit_other, sender);
	if (!sender->is_offloaded)
		swap_stages(sender);
	return sender->is_offloaded;
}

/* A full socket, and not the CPU, is the limit while packets are kept, so that ends the burst. */
static void transmit_filling(struct udp_sender *sender)
{
	transmit(sender, sender->filling);
	if (sender->filling->batch_count)
		sender->burst = sender->last_burst = 0;
}

void *udp_buffer(struct udp_sender *sender)
{
	if (must_transmit(sender)) {
		udp_finish_offload(sender);
		if (!start_offload(sender))
			transmit_filling(sender);
	}
	if (is_full(sender)) {
		sender->blocked = true;
		return NULL;
	}
	return sender->filling->bytes + sender->filling->used;
}

static bool can_append(const struct udp_gso_batch *batch, const struct braid_sockaddr *to,
		       unsigned int path, size_t length)
{
	return batch->path == path && length <= batch->segment &&
	       batch->length % batch->segment == 0 && has_room(batch, length) &&
	       braid_sockaddr_equal(&batch->to, to);
}

void udp_send(struct udp_sender *sender, const struct braid_sockaddr *to, unsigned int path,
	      size_t length)
{
	struct udp_stage *stage = sender->filling;
	struct udp_gso_batch *next = &stage->batches[stage->batch_count];

	path = udp_path_open(&sender->paths, path, sender->now);
	if (sender->now >= sender->gso_from && stage->batch_count &&
	    can_append(next - 1, to, path, length)) {
		next[-1].length += length;
	} else {
		*next = (struct udp_gso_batch){
			.to = *to,
			.path = path,
			.offset = stage->used,
			.length = length,
			.segment = length,
		};
		stage->batch_count++;
	}
	stage->used += length;
}

void udp_flush(struct udp_sender *sender, uint64_t now)
{
	udp_finish_offload(sender);
	sender->now = now;
	udp_paths_restore_listener(&sender->paths, now);
	if (!must_transmit(sender) || !start_offload(sender))
		transmit_filling(sender);
	for (unsigned int i = 0; i < sender->filling->batch_count; i++)
		udp_path_full(&sender->paths, sender->filling->batches[i].path, now);
	/* No event ends a block or an offload, so ask to be run again at once. */
	if (sender->is_offloaded || (sender->blocked && !is_full(sender)))
		sender->deadline = 0;
	else
		sender->deadline = sender->filling->batch_count ? now + SEND_RETRY_INTERVAL : NEVER;
	sender->blocked = false;
	sender->last_burst = sender->burst ?: sender->last_burst;
	sender->burst = 0;
}

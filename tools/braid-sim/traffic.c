// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/traffic.h"

#include <inttypes.h>
#include <stdlib.h>

/* Any will do that is aligned and not zero. */
#define TARGET_ADDRESS GIB

struct write {
	struct braid_message message;
	struct hash_link by_key;
	struct list in_traffic;
	struct stream *stream;
	uint32_t step;
	bool admitted, arrived;
	/*
	 * The sum of mix64(end) - mix64(start) over the pieces placed. It telescopes
	 * to mix64(total) - mix64(0) if they tile the write, and else almost never.
	 */
	uint64_t coverage;
};

static void fail_write(struct traffic *traffic, const struct write *write, const char *cause)
{
	world_fail(traffic->world,
		   "a write from slot %u to slot %u failed after %" PRIu64 " us: %s",
		   write->stream->from->station.slot, write->stream->to->station.slot,
		   (uint64_t)(traffic->world->now / PS_PER_US), cause);
}

static const uint8_t *payload(const struct traffic *traffic, const struct write *write,
			      uint64_t offset)
{
	return traffic->pattern + (write->message.operation.key + offset) % PATTERN_PERIOD;
}

static void destroy_write(struct traffic *traffic, struct write *write)
{
	hash_remove(&traffic->writes_by_key, &write->by_key);
	list_remove(&write->in_traffic);
	free(write);
}

static bool read_payload(void *user, struct braid_message *message, uint64_t offset, void *to,
			 size_t length)
{
	memcpy(to, payload(user, container_of(message, struct write, message), offset), length);
	return true;
}

static const char *describe(unsigned int outcome)
{
	switch (outcome) {
	case WIRE_ACCEPTED:
		return "it was reported done, but has not arrived";
	case BRAID_NEVER_ANSWERED:
		return "the receiver never answered";
	case BRAID_STOPPED_ANSWERING:
		return "the receiver stopped answering";
	case BRAID_LARGE_LOST:
		return "only large packets were lost";
	default:
		return "the receiver refused it";
	}
}

static void done(void *user, struct braid_message *message, unsigned int outcome)
{
	struct write *write = container_of(message, struct write, message);
	struct stream *stream = write->stream;
	struct traffic *traffic = user;

	if (outcome != WIRE_ACCEPTED || !write->arrived) {
		fail_write(traffic, write, describe(outcome));
		return;
	}
	destroy_write(traffic, write);
	stream->finished_at = traffic->world->now;
	if (traffic->ended)
		traffic->ended(traffic, stream);
}

static enum wire_verdict admit(void *user, const struct braid_sender *sender,
			       const struct braid_operation *operation, void **admission)
{
	struct traffic *traffic = user;

	/* mix64() is one to one, so equal hashes are equal keys. */
	hash_for_each_match(link, &traffic->writes_by_key, mix64(operation->key)) {
		struct write *write = container_of(link, struct write, by_key);

		if (write->admitted)
			break;
		write->admitted = true;
		*admission = write;
		return WIRE_ACCEPTED;
	}
	world_fail(traffic->world, "a write arrived twice");
	return WIRE_INVALID;
}

static enum wire_verdict place(void *user, void *admission, uint64_t offset, const void *bytes,
			       size_t length)
{
	struct traffic *traffic = user;
	struct write *write = admission;

	if (memcmp(bytes, payload(traffic, write, offset), length))
		fail_write(traffic, write, "the bytes placed are not those sent");
	write->coverage += mix64(offset + length) - mix64(offset);
	write->stream->placed += length;
	series_record(&write->stream->history, traffic->world->now, length);
	traffic->placed += length;
	return WIRE_ACCEPTED;
}

static bool finish(void *user, void *admission, bool whole)
{
	struct traffic *traffic = user;
	struct write *write = admission;
	uint64_t size = write->message.operation.total;

	if (!whole) {
		fail_write(traffic, write, "the receiver gave it up");
	} else if (write->coverage != mix64(size) - mix64(0)) {
		fail_write(traffic, write, "some bytes were placed twice, and others never");
	} else {
		write->arrived = true;
		if (traffic->arrived)
			traffic->arrived(traffic, write->stream, size, write->step);
	}
	return true;
}

static uint64_t draw(void *user)
{
	struct traffic *traffic = user;

	return seeded_random(&traffic->world->random);
}

const struct braid_transport_user traffic_callbacks = {
	.read = read_payload,
	.done = done,
	.admit = admit,
	.place = place,
	.finish = finish,
	.random = draw,
};

/* Every frame but the last is cut at an aligned address, and each has a packet to itself. */
uint64_t traffic_wire_bytes(uint64_t size)
{
	const struct braid_operation write = { .type = WIRE_WRITE,
					       .total = size,
					       .address = TARGET_ADDRESS };
	uint64_t headers = sizeof(struct wire_header) + wire_frame_overhead(&write);
	uint64_t room = DATAGRAM_MAX_LENGTH - headers, frames = 1;

	if (size > room)
		frames += divide_up(size - room, room - room % WIRE_WRITE_ALIGNMENT);
	return size + frames * (headers + DATAGRAM_OVERHEAD);
}

void traffic_write(struct traffic *traffic, struct stream *stream, uint64_t size, uint32_t step)
{
	struct write *write = allocate(1, sizeof(*write));

	write->message.operation = (struct braid_operation){
		.type = WIRE_WRITE,
		.total = size,
		.address = TARGET_ADDRESS,
		.key = ++traffic->last_key,
	};
	write->message.timeout = WRITE_TIMEOUT;
	write->stream = stream;
	write->step = step;
	hash_insert(&traffic->writes_by_key, &write->by_key, mix64(traffic->last_key));
	list_append(&traffic->writes, &write->in_traffic);
	stream->wire_bytes += traffic_wire_bytes(size);
	host_submit(stream->from, &write->message, stream->to);
}

void traffic_init(struct traffic *traffic, struct world *world)
{
	*traffic = (struct traffic){ .world = world };
	list_init(&traffic->writes);
	if (!hash_init(&traffic->writes_by_key))
		must_have(NULL);
	for (size_t i = 0; i < sizeof(traffic->pattern); i++)
		traffic->pattern[i] = (uint8_t)mix64(i % PATTERN_PERIOD);
}

void traffic_cancel(struct traffic *traffic)
{
	list_for_each(struct write, write, &traffic->writes, in_traffic)
		braid_transport_cancel(&write->message);
}

void traffic_free(struct traffic *traffic)
{
	list_for_each(struct write, write, &traffic->writes, in_traffic)
		destroy_write(traffic, write);
	hash_free(&traffic->writes_by_key);
}

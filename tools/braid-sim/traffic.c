// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/traffic.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/braid-sim/dctcp.h"

/* Any address works that is aligned and not zero. */
#define TARGET_ADDRESS GIB

struct write {
	struct braid_message message;
	struct hash_node node;
	struct list entry;
	struct stream *stream;
	uint32_t step; /* the caller's label, which traffic.arrived() gets back */
	bool admitted, arrived;
	/*
	 * The sum of mix64(end) - mix64(start) over the fragments placed. The sum telescopes to
	 * mix64(total) - mix64(0) if the fragments cover the write exactly once, and almost never
	 * otherwise.
	 */
	uint64_t coverage;
};

static void fail_write(struct traffic *traffic, const struct write *write, const char *cause)
{
	event_loop_fail(traffic->loop,
			"a write from slot %u to slot %u failed after %" PRIu64 " us: %s",
			write->stream->from->end_node.slot, write->stream->to->end_node.slot,
			(uint64_t)(traffic->loop->now / PS_PER_US), cause);
}

static const uint8_t *payload(const struct traffic *traffic, const struct write *write,
			      uint64_t offset)
{
	return traffic->pattern + (write->message.operation.key + offset) % PATTERN_PERIOD;
}

static void destroy_write(struct traffic *traffic, struct write *write)
{
	hash_remove(&traffic->writes_by_key, &write->node);
	list_remove(&write->entry);
	free(write);
}

static const void *map_payload(void *user, struct braid_message *message, uint64_t offset,
			       size_t *length)
{
	return payload(user, container_of(message, struct write, message), offset);
}

static const char *status_text(enum transport_status status)
{
	switch (status) {
	case TRANSPORT_OK:
		return "it was reported done, but has not arrived";
	case TRANSPORT_NEVER_ANSWERED:
		return "the receiver never answered";
	case TRANSPORT_STOPPED_ANSWERING:
		return "the receiver stopped answering";
	case TRANSPORT_LARGE_LOST:
		return "only large packets were lost";
	default:
		return "the receiver refused it";
	}
}

void traffic_count_placed(struct traffic *traffic, struct stream *stream, uint64_t length)
{
	stream->placed += length;
	series_record(&stream->history, traffic->loop->now, length);
	traffic->placed += length;
}

void traffic_write_ended(struct traffic *traffic, struct stream *stream)
{
	traffic->unfinished--;
	stream->finished_at = traffic->loop->now;
	if (traffic->ended)
		traffic->ended(traffic, stream);
}

static void done(void *user, struct braid_message *message, enum transport_status status)
{
	struct write *write = container_of(message, struct write, message);
	struct stream *stream = write->stream;
	struct traffic *traffic = user;

	if (status != TRANSPORT_OK || !write->arrived) {
		fail_write(traffic, write, status_text(status));
		return;
	}
	destroy_write(traffic, write);
	traffic_write_ended(traffic, stream);
}

static enum transport_status admit(void *user, const struct braid_sender *sender,
				   const struct braid_operation *operation, void **rx_op)
{
	struct traffic *traffic = user;

	/*
	 * Heavy loss can look like a smaller path MTU. The transport then withdraws large frames,
	 * and each withdrawal arrives here as a keep-alive.
	 */
	*rx_op = NULL;
	if (operation->type == WIRE_KEEPALIVE)
		return TRANSPORT_OK;
	/* mix64() is one to one, so equal hashes are equal keys. */
	hash_for_each_match(node, &traffic->writes_by_key, mix64(operation->key)) {
		struct write *write = container_of(node, struct write, node);

		if (write->admitted)
			break;
		write->admitted = true;
		*rx_op = write;
		return TRANSPORT_OK;
	}
	event_loop_fail(traffic->loop, "a write arrived twice");
	return TRANSPORT_INVALID;
}

static enum transport_status place(void *user, void *rx_op, uint64_t offset, const void *bytes,
				   size_t length)
{
	struct traffic *traffic = user;
	struct write *write = rx_op;

	if (memcmp(bytes, payload(traffic, write, offset), length))
		fail_write(traffic, write, "the bytes placed are not those sent");
	write->coverage += mix64(offset + length) - mix64(offset);
	traffic_count_placed(traffic, write->stream, length);
	return TRANSPORT_OK;
}

static bool finish(void *user, void *rx_op, bool complete)
{
	struct traffic *traffic = user;
	struct write *write = rx_op;
	uint64_t size = write ? write->message.operation.total : 0;

	if (!write)
		return true;
	if (!complete) {
		fail_write(traffic, write, "the receiver aborted it");
	} else if (write->coverage != mix64(size) - mix64(0)) {
		fail_write(traffic, write, "some bytes were placed twice, and others never");
	} else {
		write->arrived = true;
		if (traffic->arrived)
			traffic->arrived(traffic, write->stream, size, write->step);
	}
	return true;
}

static uint64_t get_random(void *user)
{
	struct traffic *traffic = user;

	return seeded_random(&traffic->loop->random);
}

const struct braid_transport_user traffic_callbacks = {
	.map = map_payload,
	.done = done,
	.admit = admit,
	.place = place,
	.finish = finish,
	.random = get_random,
};

/* Every frame but the last ends at an aligned address, and each frame has its own packet. */
uint64_t traffic_wire_bytes(uint64_t size)
{
	uint64_t headers = WIRE_FULL_PACKET_HEADER;
	uint64_t max_payload = DATAGRAM_MAX_LENGTH - headers, frames = 1;

	if (size > max_payload)
		frames += divide_up(size - max_payload, TRAFFIC_PAYLOAD);
	return size + frames * (headers + DATAGRAM_OVERHEAD);
}

static void submit_write(struct traffic *traffic, struct stream *stream, uint64_t size,
			 uint32_t step)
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
	hash_insert(&traffic->writes_by_key, &write->node, mix64(traffic->last_key));
	list_append(&traffic->writes, &write->entry);
	host_submit(stream->from, &write->message, stream->to);
}

void traffic_write(struct traffic *traffic, struct stream *stream, uint64_t size, uint32_t step)
{
	traffic->unfinished++;
	stream->wire_bytes += traffic_wire_bytes(size);
	if (traffic->over_dctcp)
		dctcp_write(traffic, stream, size);
	else
		submit_write(traffic, stream, size, step);
}

void traffic_init(struct traffic *traffic, struct event_loop *loop)
{
	*traffic = (struct traffic){ .loop = loop };
	list_init(&traffic->writes);
	if (!hash_init(&traffic->writes_by_key))
		must_have(NULL);
	for (size_t i = 0; i < sizeof(traffic->pattern); i++)
		traffic->pattern[i] = (uint8_t)mix64(i % PATTERN_PERIOD);
}

void traffic_cancel(struct traffic *traffic)
{
	list_for_each(struct write, write, &traffic->writes, entry)
		braid_transport_cancel(&write->message);
}

void traffic_free(struct traffic *traffic)
{
	list_for_each(struct write, write, &traffic->writes, entry)
		destroy_write(traffic, write);
	hash_free(&traffic->writes_by_key);
}

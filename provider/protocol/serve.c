// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The sender's half of a rendezvous: announce, answer each pull, and end on the finish. */
#include "provider/protocol/internal.h"

/* Unmatched sends leave most of the locked-memory limit, and of the NIC's regions, to others. */
#define OFFERED_SHARE 4
#define MAX_OFFERED 256

struct pending_abort {
	struct list link;
	uint64_t id;
};

static struct msg_engine *engine_of(const struct msg_send *send)
{
	return send->peer->endpoint->engine;
}

/* Ids are consecutive and ours, so they make a perfect hash as they are. */
static uint64_t id_of(const struct msg_send *send)
{
	return send->by_id.hash;
}

static struct msg_send *find_send(const struct msg_peer *peer, uint64_t id)
{
	hash_for_each_match(link, &peer->endpoint->announced, id) {
		struct msg_send *send = container_of(link, struct msg_send, by_id);

		if (send->peer == peer)
			return send;
	}
	return NULL;
}

/* Pins a window at the send's offset, of at most wanted bytes, that counts at most budget. */
static bool open_window(struct msg_send *send, uint64_t wanted, uint64_t budget,
			struct wire_window *window)
{
	struct msg_engine *engine = engine_of(send);
	struct iovec run;

	if (send->done.length < MSG_MIN_PINNED)
		return false;
	run = vector_run(&send->buffer, send->offset, min_u64(wanted, engine->window_size));
	if (pin_size(run.iov_base, run.iov_len) > budget ||
	    vector_pin(&send->buffer, &engine->pinner, run, BRAID_ACCESS_REMOTE_READ,
		       &send->window))
		return false;
	window->address = htole64(vector_address(&send->buffer, run));
	window->length = htole64(run.iov_len);
	window->key = htole64(send->window.region.key);
	return true;
}

static void close_window(struct msg_send *send, uint8_t cause)
{
	struct msg_engine *engine = engine_of(send);

	if (send->offered) {
		send->offered = false;
		engine->offered_bytes -= send->window.size;
		engine->offered_count--;
	}
	msg_unpin(engine, &send->window, cause);
}

static void offer_first_window(struct msg_send *send, struct wire_window *window)
{
	struct msg_engine *engine = engine_of(send);
	uint64_t budget = engine->device->pin_limit / OFFERED_SHARE - engine->offered_bytes;

	send->window = (struct pin){};
	send->offered = engine->offered_count < MAX_OFFERED &&
			open_window(send, send->done.length, budget, window);
	engine->offered_bytes += send->window.size;
	engine->offered_count += send->offered;
}

void msg_announce(struct msg_send *send, const struct wire_envelope *envelope, uint8_t flags)
{
	struct msg_peer *peer = send->peer;
	struct msg_endpoint *endpoint = peer->endpoint;
	uint64_t id = ++endpoint->last_id;
	struct wire_announce body = { .envelope = *envelope, .id = htole64(id) };
	const struct msg_outgoing packet = {
		.type = MSG_ANNOUNCE,
		.flags = flags,
		.body = &body,
		.body_size = sizeof(body),
	};

	hash_insert(&endpoint->announced, &send->by_id, id);
	list_move_to_end(&peer->rendezvous->announced, &send->done.link);
	list_init(&send->pull_link);
	offer_first_window(send, &body.window);
	msg_transmit(peer, &packet);
	msg_peer_watch(peer);
}

static void end_announced(struct msg_send *send, uint8_t cause)
{
	close_window(send, cause);
	list_remove(&send->pull_link);
	hash_remove(&send->peer->endpoint->announced, &send->by_id);
	/* It may have been the last, and only the pump trims. */
	msg_peer_schedule(send->peer);
	msg_send_end(send, cause);
}

static bool send_window(struct msg_send *send)
{
	struct wire_offer body = { .position = { htole64(id_of(send)), htole64(send->offset) } };
	const struct msg_outgoing packet = { .type = MSG_WINDOW,
					     .body = &body,
					     .body_size = sizeof(body) };

	if (!open_window(send, send->pull_end - send->offset, UINT64_MAX, &body.window))
		return false;
	list_remove(&send->pull_link);
	msg_transmit(send->peer, &packet);
	return true;
}

static bool send_chunk(struct msg_send *send)
{
	const struct wire_position body = { htole64(id_of(send)), htole64(send->offset) };
	struct msg_outgoing packet = {
		.type = MSG_CHUNK,
		.body = &body,
		.body_size = sizeof(body),
		.buffer = &send->buffer,
		.offset = send->offset,
		.length = msg_data_room(send->peer, sizeof(body), send->pull_end - send->offset),
	};

	if (!packet.length)
		return false;
	send->offset += packet.length;
	if (send->offset == send->pull_end) {
		packet.flags = WIRE_LAST;
		list_remove(&send->pull_link);
	}
	msg_transmit(send->peer, &packet);
	return true;
}

static void send_abort(struct msg_peer *peer, uint64_t id)
{
	const struct wire_id body = { htole64(id) };
	const struct msg_outgoing packet = {
		.type = MSG_ABORT,
		.debt = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	msg_transmit(peer, &packet);
}

bool msg_serve_step(struct msg_peer *peer)
{
	struct msg_send *send = container_of(peer->rendezvous->pulled.next, struct msg_send,
					     pull_link);

	if (send->copying)
		return send_chunk(send);
	if (!send->pull_copy && send_window(send))
		return true;
	send->pull_end = min_u64(send->pull_end, send->offset + MSG_MAX_COPIED);
	send->copying = msg_can_copy(&send->done, &send->buffer, send->offset, send->pull_end,
				     false);
	if (send->copying)
		return send_chunk(send);
	send_abort(peer, id_of(send));
	end_announced(send, BRAID_STATUS_LOCAL_ACCESS);
	return true;
}

static void forget_abort(struct msg_peer *peer, struct pending_abort *pending)
{
	list_remove(&pending->link);
	free(pending);
	peer->rendezvous->abort_count--;
}

static struct pending_abort *oldest_abort(const struct msg_peer *peer)
{
	return container_of(peer->rendezvous->aborts.next, struct pending_abort, link);
}

static enum msg_verdict owe_abort(struct msg_peer *peer, uint64_t id)
{
	struct pending_abort *pending = msg_rendezvous_open(peer) ? malloc(sizeof(*pending)) : NULL;

	if (!pending)
		return MSG_NO_MEMORY;
	/* A peer that pulls more than it can be waiting for has given up on the oldest. */
	if (peer->rendezvous->abort_count == MSG_MAX_FETCHES)
		forget_abort(peer, oldest_abort(peer));
	pending->id = id;
	list_append(&peer->rendezvous->aborts, &pending->link);
	peer->rendezvous->abort_count++;
	msg_peer_schedule(peer);
	return MSG_TAKEN;
}

void msg_abort_step(struct msg_peer *peer)
{
	struct pending_abort *pending = oldest_abort(peer);

	send_abort(peer, pending->id);
	forget_abort(peer, pending);
}

enum msg_verdict msg_on_pull(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_pull *pull = packet->body;
	uint64_t id = le64toh(pull->position.id);
	uint64_t offset = le64toh(pull->position.offset);
	uint64_t length = le64toh(pull->length);
	struct msg_send *send = find_send(peer, id);

	if (!send)
		return owe_abort(peer, id);
	if (!length || !range_fits(offset, length, send->done.length) ||
	    !list_empty(&send->pull_link))
		return MSG_REFUSED;
	close_window(send, 0);
	send->offset = offset;
	send->copying = false;
	send->pull_end = offset + length;
	send->pull_copy = packet->flags & WIRE_COPY;
	list_append(&peer->rendezvous->pulled, &send->pull_link);
	msg_peer_schedule(peer);
	return MSG_TAKEN;
}

enum msg_verdict msg_on_finish(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_id *body = packet->body;
	struct msg_send *send = find_send(peer, le64toh(body->id));

	if (send)
		end_announced(send, packet->flags & WIRE_FAILED ? BRAID_STATUS_REMOTE_ABORTED : 0);
	return MSG_TAKEN;
}

/* A skip goes with this, one way or the other, and stands for every abort that is owed. */
void msg_announced_fail(struct msg_peer *peer, uint64_t last_id, uint8_t cause)
{
	if (!peer->rendezvous)
		return;
	list_for_each(struct msg_send, send, &peer->rendezvous->announced, done.link) {
		if (id_of(send) > last_id)
			break;
		end_announced(send, cause);
	}
	list_for_each(struct pending_abort, pending, &peer->rendezvous->aborts, link)
		forget_abort(peer, pending);
}

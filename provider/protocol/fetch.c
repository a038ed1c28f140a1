// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The receiver's half of a rendezvous: read the window, pull for the next, and
 * finish. A receive completes only as its finish is posted, so the sender never
 * depends on a caller who has already gone away satisfied.
 */
#include "provider/protocol/internal.h"

static struct msg_engine *engine_of(const struct msg_receive *receive)
{
	return receive->peer->endpoint->engine;
}

static uint64_t bytes_missing(const struct msg_receive *receive)
{
	return receive->done.length - receive->fetch.offset;
}

static void make_due(struct msg_receive *receive)
{
	receive->fetch.state = MSG_FETCH_DUE;
	list_append(&receive->peer->rendezvous->fetches_due, &receive->fetch.due_link);
	msg_peer_schedule(receive->peer);
}

static void admit_next(struct msg_peer *peer)
{
	struct msg_receive *receive = list_first(&peer->rendezvous->fetches_waiting,
						 struct msg_receive, done.link);

	if (!receive || peer->rendezvous->fetch_count == MSG_MAX_FETCHES)
		return;
	list_move_to_end(&peer->rendezvous->fetching, &receive->done.link);
	peer->rendezvous->fetch_count++;
	make_due(receive);
	msg_peer_watch(peer);
}

void msg_fetch_start(struct msg_receive *receive, uint64_t id, const struct msg_window *window)
{
	memset(&receive->fetch, 0, sizeof(receive->fetch));
	receive->fetch.id = id;
	if (window)
		receive->fetch.window = *window;
	list_append(&receive->peer->rendezvous->fetches_waiting, &receive->done.link);
	admit_next(receive->peer);
}

static void end_fetch(struct msg_receive *receive, uint8_t cause)
{
	struct msg_peer *peer = receive->peer;

	peer->rendezvous->fetch_count--;
	list_remove(&receive->fetch.due_link);
	msg_receive_end(receive, bytes_missing(receive) ? cause : 0);
	admit_next(peer);
	/* It may have been the last, and only the pump trims. */
	msg_peer_schedule(peer);
}

static void send_finish(struct msg_receive *receive)
{
	const struct wire_id body = { htole64(receive->fetch.id) };
	const struct msg_outgoing packet = {
		.type = MSG_FINISH,
		.flags = receive->done.cause ? WIRE_FAILED : 0,
		.debt = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	msg_transmit(receive->peer, &packet);
	end_fetch(receive, receive->done.cause);
}

static void send_pull(struct msg_receive *receive, uint8_t flags)
{
	const struct wire_pull body = {
		.position = { htole64(receive->fetch.id), htole64(receive->fetch.offset) },
		.length = htole64(bytes_missing(receive)),
	};
	const struct msg_outgoing packet = {
		.type = MSG_PULL,
		.flags = flags,
		.body = &body,
		.body_size = sizeof(body),
	};

	receive->fetch.state = MSG_FETCH_PULLING;
	receive->fetch.window.length = 0;
	msg_transmit(receive->peer, &packet);
}

static bool start_read(struct msg_receive *receive)
{
	uint64_t wanted = min_u64(bytes_missing(receive), receive->fetch.window.length);
	struct iovec run = vector_run(&receive->buffer, receive->fetch.offset,
				      min_u64(wanted, engine_of(receive)->window_size));

	if (vector_pin(&receive->buffer, &engine_of(receive)->pinner, run, BRAID_ACCESS_LOCAL_WRITE,
		       &receive->fetch.pin))
		return false;
	receive->fetch.state = MSG_FETCH_READING;
	receive->fetch.read_length = run.iov_len;
	msg_post_read(receive, vector_address(&receive->buffer, run));
	return true;
}

void msg_fetch_step(struct msg_peer *peer)
{
	struct msg_receive *receive = container_of(peer->rendezvous->fetches_due.next,
						   struct msg_receive, fetch.due_link);

	list_remove(&receive->fetch.due_link);
	if (receive->done.cause || !bytes_missing(receive))
		send_finish(receive);
	else if (!receive->fetch.window.length)
		send_pull(receive, 0);
	else if (!start_read(receive))
		send_pull(receive, WIRE_COPY);
}

void msg_read_settled(struct msg_receive *receive, uint8_t cause)
{
	uint64_t length = cause ? 0 : receive->fetch.read_length;

	msg_unpin(engine_of(receive), &receive->fetch.pin, cause);
	if (receive->done.cause) {
		/* It was given up while the NIC still had its buffer. */
		end_fetch(receive, receive->done.cause);
		return;
	}
	receive->done.cause = cause;
	receive->fetch.offset += length;
	receive->fetch.window.address += length;
	receive->fetch.window.length -= length;
	make_due(receive);
}

/* Finds none if the receive has failed since it pulled; the answer is then dropped. */
static struct msg_receive *find_puller(const struct msg_peer *peer, __le64 id)
{
	if (!peer->rendezvous)
		return NULL;
	list_for_each(struct msg_receive, receive, &peer->rendezvous->fetching, done.link) {
		if (receive->fetch.id == le64toh(id) && receive->fetch.state == MSG_FETCH_PULLING)
			return receive;
	}
	return NULL;
}

enum msg_verdict msg_on_window(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_offer *offer = packet->body;
	struct msg_receive *receive = find_puller(peer, offer->position.id);

	if (!receive)
		return MSG_TAKEN;
	if (le64toh(offer->position.offset) != receive->fetch.offset || !offer->window.length)
		return MSG_REFUSED;
	receive->fetch.window = msg_window_from_wire(&offer->window);
	make_due(receive);
	return MSG_TAKEN;
}

/* Checks a whole batch of chunks at its first. */
static bool can_store(struct msg_receive *receive, size_t length)
{
	uint64_t offset = receive->fetch.offset;

	if (offset + length <= receive->fetch.writable_end)
		return true;
	receive->fetch.writable_end = offset + min_u64(bytes_missing(receive), MSG_MAX_COPIED);
	return msg_can_copy(&receive->done, &receive->buffer, offset, receive->fetch.writable_end,
			    true);
}

enum msg_verdict msg_on_chunk(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_position *position = packet->body;
	struct msg_receive *receive = find_puller(peer, position->id);

	if (!receive)
		return MSG_TAKEN;
	if (le64toh(position->offset) != receive->fetch.offset ||
	    packet->length > bytes_missing(receive))
		return MSG_REFUSED;
	if (!can_store(receive, packet->length)) {
		receive->done.cause = BRAID_STATUS_LOCAL_ACCESS;
		make_due(receive);
		return MSG_TAKEN;
	}
	vector_write(&receive->buffer, receive->fetch.offset, packet->data, packet->length);
	receive->fetch.offset += packet->length;
	if (packet->flags & WIRE_LAST)
		make_due(receive);
	return MSG_TAKEN;
}

enum msg_verdict msg_on_abort(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_id *body = packet->body;
	struct msg_receive *receive = find_puller(peer, body->id);

	if (receive)
		end_fetch(receive, BRAID_STATUS_REMOTE_ABORTED);
	return MSG_TAKEN;
}

void msg_fetches_fail(struct msg_peer *peer, uint8_t cause)
{
	if (!peer->rendezvous)
		return;
	list_for_each(struct msg_receive, receive, &peer->rendezvous->fetches_waiting, done.link)
		msg_receive_end(receive, cause);
	list_for_each(struct msg_receive, receive, &peer->rendezvous->fetching, done.link) {
		receive->done.cause = receive->done.cause ?: cause;
		if (receive->fetch.state != MSG_FETCH_READING)
			end_fetch(receive, receive->done.cause);
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sends, from posting to completion. When its turn comes, each goes eagerly or is announced. */
#include <errno.h>

#include "provider/protocol/internal.h"

static bool goes_eagerly(const struct msg_peer *peer, uint64_t length, uint32_t flags)
{
	return length <= MSG_MAX_EAGER && !(flags & REQUEST_AWAIT_MATCH) &&
	       peer->spent - peer->returned <= MSG_CREDIT - msg_eager_cost(length);
}

static void complete(struct msg_send *send)
{
	if (send->copy)
		msg_unpark(send->peer->endpoint->engine, send->copy, send->done.length);
	msg_peer_finish(send->peer, &send->done);
}

/* There is no more to transmit. It completes once its packets have settled. */
void msg_send_end(struct msg_send *send, uint8_t cause)
{
	list_remove(&send->done.link);
	send->done.cause = send->done.cause ?: cause;
	if (!send->packets)
		complete(send);
}

void msg_send_packet_settled(struct msg_send *send, uint8_t cause)
{
	send->done.cause = send->done.cause ?: cause;
	if (!--send->packets && list_empty(&send->done.link))
		complete(send);
}

/* Adds as much data as fits to the packet, and transmits it. */
static bool send_eagerly(struct msg_send *send, struct msg_outgoing *packet)
{
	struct msg_peer *peer = send->peer;
	uint64_t left = send->done.length - send->offset;

	packet->length = msg_data_room(peer, packet->body_size, left);
	if (left && !packet->length)
		return false;
	packet->buffer = &send->buffer;
	packet->offset = send->offset;
	packet->debt = send->flags & REQUEST_HASTY;
	packet->send = packet->debt ? NULL : send;
	packet->awaited = packet->send && (send->done.wanted || send->done.counts);
	if (packet->type == MSG_EAGER)
		peer->spent += msg_eager_cost(send->done.length);
	msg_transmit(peer, packet);

	send->packets += !packet->debt;
	send->offset += packet->length;
	if (packet->length == left) {
		peer->backlog_count--;
		msg_send_end(send, 0);
	}
	return true;
}

bool msg_send_step(struct msg_peer *peer)
{
	struct msg_send *send = container_of(peer->backlog.next, struct msg_send, done.link);
	const struct wire_envelope envelope = {
		.length = htole64(send->done.length),
		.tag = htole64(send->done.tag),
		.data = htole64(send->done.data),
	};
	struct msg_outgoing first = {
		.type = MSG_EAGER,
		.flags = (send->flags & REQUEST_TAGGED ? WIRE_TAGGED : 0) |
			 (send->flags & REQUEST_WITH_DATA ? WIRE_HAS_DATA : 0),
		.body = &envelope,
		.body_size = sizeof(envelope),
	};

	if (send->offset)
		return send_eagerly(send, &(struct msg_outgoing){ .type = MSG_FRAGMENT });
	if (goes_eagerly(peer, send->done.length, send->flags))
		return send_eagerly(send, &first);
	if (!msg_rendezvous_open(peer))
		return false;
	peer->backlog_count--;
	msg_announce(send, &envelope,
		     first.flags | (send->flags & REQUEST_AWAIT_MATCH ? 0 : WIRE_PREFETCH));
	return true;
}

static int park(struct msg_send *send)
{
	struct msg_engine *engine = send->peer->endpoint->engine;
	size_t length = send->done.length;

	if (!length)
		return 0;
	if (!msg_can_park(engine, length))
		return -EAGAIN;
	send->copy = msg_park(engine, &send->buffer, length);
	return send->copy ? 0 : -ENOMEM;
}

/*
 * An injected message is refused rather than queued, since its sender may not
 * call again for long. A failed peer is the exception: only trying will clear that.
 * What is accepted but will not leave whole in the next step is copied.
 */
static int admit_inject(struct msg_send *send)
{
	struct msg_peer *peer = send->peer;
	uint64_t length = send->done.length;
	size_t room;

	if (unlikely(peer->failed || send->done.fenced))
		return park(send);
	room = msg_data_room(peer, sizeof(struct wire_envelope), length);
	if (!list_empty(&peer->schedule_link) || !msg_can_post(peer) || (length && !room))
		return -EAGAIN;
	return room == length && goes_eagerly(peer, length, send->flags) ? 0 : park(send);
}

static void send_init(struct msg_send *send, struct msg_peer *peer,
		      const struct msg_request *request)
{
	msg_completion_init(&send->done, &peer->endpoint->engine->sends, request);
	send->done.length = request->length;
	send->done.data = request->flags & REQUEST_WITH_DATA ? request->data : 0;
	send->peer = peer;
	vector_set(&send->buffer, request->pieces, request->piece_count, request->dmabuf);
	send->copy = NULL;
	send->offset = 0;
	send->flags = request->flags;
	send->packets = 0;
}

int msg_send(struct msg_endpoint *endpoint, const struct msg_request *request)
{
	struct msg_send *send;
	struct msg_peer *peer;
	int err = msg_peer_for_request(endpoint, request, &peer);

	if (unlikely(err))
		return err;
	send = pool_take(&endpoint->engine->sends);
	if (unlikely(!send))
		return endpoint->engine->sends.available ? -ENOMEM : -EAGAIN;
	send_init(send, peer, request);
	err = request->flags & REQUEST_INJECT ? admit_inject(send) : 0;
	if (unlikely(err)) {
		msg_completion_free(&send->done);
		return err;
	}
	msg_peer_enqueue(peer, &send->done, request->flags);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Puts each peer's packets back in order, and hands them to their handlers. */
#include <errno.h>

#include "lib/inet.h"
#include "provider/protocol/internal.h"
#include "provider/warn.h"

/* A copy of a packet that overtook another, so that its buffer can be posted again. */
struct early_packet {
	struct list link;
	uint32_t number;
	uint32_t size;
	uint64_t bytes[];
};

static void give_up_receiving(struct msg_peer *peer)
{
	msg_assembly_fail(peer, BRAID_STATUS_REMOTE_ABORTED);
	msg_fetches_fail(peer, BRAID_STATUS_REMOTE_ABORTED);
}

static enum msg_verdict on_skip(struct msg_peer *peer, const struct msg_incoming *packet)
{
	const struct wire_id *body = packet->body;

	give_up_receiving(peer);
	msg_announced_fail(peer, le64toh(body->id), BRAID_STATUS_REMOTE_ABORTED);
	return MSG_TAKEN;
}

static enum msg_verdict on_credit_return(struct msg_peer *peer, const struct msg_incoming *packet)
{
	return MSG_TAKEN;
}

static const struct handler {
	enum msg_verdict (*handle)(struct msg_peer *peer, const struct msg_incoming *packet);
	size_t body_size;
} handlers[MSG_TYPES] = {
	[MSG_EAGER] = { msg_on_eager, sizeof(struct wire_envelope) },
	[MSG_FRAGMENT] = { msg_on_fragment, 0 },
	[MSG_ANNOUNCE] = { msg_on_announce, sizeof(struct wire_announce) },
	[MSG_PULL] = { msg_on_pull, sizeof(struct wire_pull) },
	[MSG_WINDOW] = { msg_on_window, sizeof(struct wire_offer) },
	[MSG_CHUNK] = { msg_on_chunk, sizeof(struct wire_position) },
	[MSG_ABORT] = { msg_on_abort, sizeof(struct wire_id) },
	[MSG_FINISH] = { msg_on_finish, sizeof(struct wire_id) },
	[MSG_CREDIT_RETURN] = { on_credit_return, 0 },
	[MSG_SKIP] = { on_skip, sizeof(struct wire_id) },
};

static void refuse(struct msg_peer *peer)
{
	struct braid_host host = address_host(&peer->address);
	char text[BRAID_HOST_TEXT];

	braid_warn("dropped a packet from %s: %s", braid_format_host(&host, text),
		   msg_cause_text(MSG_CAUSE_BAD_PACKET));
	msg_peer_fail(peer, MSG_CAUSE_BAD_PACKET);
}

static enum msg_verdict handle(struct msg_peer *peer, const struct wire_header *header, size_t size)
{
	const struct handler *handler = &handlers[header->type < MSG_TYPES ? header->type : 0];
	struct msg_incoming packet = { .flags = header->flags, .body = header + 1 };

	if (!handler->handle || size < sizeof(*header) + handler->body_size)
		return MSG_REFUSED;
	packet.data = packet.body + handler->body_size;
	packet.length = size - sizeof(*header) - handler->body_size;
	return handler->handle(peer, &packet);
}

/* Takes the expected packet. */
static bool deliver(struct msg_peer *peer, const struct wire_header *header, size_t size)
{
	enum msg_verdict verdict = handle(peer, header, size);

	if (unlikely(verdict == MSG_NO_MEMORY))
		return false;
	peer->expected++;
	if (unlikely(verdict == MSG_REFUSED)) {
		refuse(peer);
		return true;
	}
	peer->returned = le32toh(header->returned);
	peer->its_spent = le32toh(header->spent);
	if (msg_credit_due(peer))
		msg_peer_schedule(peer);
	return true;
}

/* The sender has failed all that the missing packets were part of. */
static void skip_to(struct msg_peer *peer, uint32_t number)
{
	if (likely(!serial_before(peer->expected, number)))
		return;
	peer->expected = number;
	give_up_receiving(peer);
}

/*
 * Delivers the early packets whose turn has come. A packet below the floor had
 * settled before the one that says so was posted, so if it is missing now it failed.
 */
static bool catch_up(struct msg_peer *peer, uint32_t floor)
{
	list_for_each(struct early_packet, early, &peer->early, link) {
		if (serial_before(early->number, floor))
			skip_to(peer, early->number);
		else
			skip_to(peer, floor);
		if (early->number != peer->expected)
			break;
		if (!deliver(peer, (const void *)early->bytes, early->size))
			return false;
		list_remove(&early->link);
		free(early);
	}
	skip_to(peer, floor);
	return true;
}

static bool hold(struct msg_peer *peer, uint32_t number, const void *packet, size_t size)
{
	struct early_packet *early;
	struct list *before;

	for (before = peer->early.prev; before != &peer->early; before = before->prev) {
		early = container_of(before, struct early_packet, link);
		if (early->number == number)
			return true;
		if (serial_before(early->number, number))
			break;
	}
	early = malloc(sizeof(*early) + size);
	if (!early)
		return false;
	early->number = number;
	early->size = size;
	memcpy(early->bytes, packet, size);
	list_prepend(before, &early->link);
	return true;
}

static bool sequence(struct msg_peer *peer, const struct wire_header *header, size_t size)
{
	uint32_t number = le32toh(header->number);
	uint32_t floor = number - le16toh(header->above_floor);

	if (!catch_up(peer, floor))
		return false;
	if (likely(number == peer->expected))
		return deliver(peer, header, size) && catch_up(peer, floor);
	/* Outside the span, it is one that was skipped and came after all. */
	return number - peer->expected >= MSG_SPAN || hold(peer, number, header, size);
}

bool msg_packet_arrived(struct msg_endpoint *endpoint, const struct braid_address *from,
			const void *packet, size_t size)
{
	const struct wire_header *header = packet;
	struct msg_peer *peer;
	int err = msg_peer_get(endpoint, from, &peer);

	if (unlikely(err)) {
		if (err == -ENOMEM)
			return false;
		braid_warn("an endpoint has met its limit of %u peers, and ignores new ones",
			   MSG_MAX_PEERS);
		return true;
	}
	if (unlikely(peer->failed)) {
		/* It is back, and may be waiting for transfers that were given up. */
		peer->skip_due = true;
		msg_peer_schedule(peer);
	}
	if (likely(size >= sizeof(*header) && le16toh(header->above_floor) < MSG_SPAN))
		return sequence(peer, header, size);
	refuse(peer);
	return true;
}

void msg_early_free(struct msg_peer *peer)
{
	list_for_each(struct early_packet, early, &peer->early, link)
		free(early);
}

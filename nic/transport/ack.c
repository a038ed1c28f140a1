// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* When acknowledgements go, and what they say. Each is complete, so losing one costs nothing. */
#include "nic/transport/inflow.h"

#include <endian.h>

/* Senders are counted over about this long, to share the socket buffer among them. */
#define EPOCH (4 * MSEC)

/* More in flight than this only pushes the data out of the caches. */
#define LARGEST_WINDOW (2 * MIB)

static_assert(sizeof(struct wire_header) + sizeof(struct wire_ack) + WIRE_WINDOW / 8 +
			      WIRE_MAX_REFUSALS * sizeof(struct wire_refusal) <=
		      BRAID_MIN_PACKET,
	      "any acknowledgement fits any path");

void inflow_count_sender(struct inflow *inflow)
{
	struct braid_transport *transport = inflow->transport;
	uint64_t epoch = transport->now / EPOCH;

	if (transport->senders.epoch != epoch) {
		transport->senders.epoch = epoch;
		transport->senders.before = transport->senders.now;
		transport->senders.now = 0;
	}
	if (inflow->epoch != epoch) {
		inflow->epoch = epoch;
		transport->senders.now++;
	}
}

static uint32_t window_share(const struct braid_transport *transport)
{
	uint64_t senders = max_u64(max_u64(transport->senders.now, transport->senders.before), 1);

	return (uint32_t)min_u64(transport->network->traits.receive_room / senders, LARGEST_WINDOW);
}

void inflow_ack_now(struct inflow *inflow)
{
	inflow->ack_at = 0;
	if (list_empty(&inflow->ack_due))
		list_append(&inflow->transport->acks_due, &inflow->ack_due);
}

void inflow_ack_soon(struct inflow *inflow)
{
	struct braid_transport *transport = inflow->transport;

	if (inflow->ack_at != NEVER)
		return;
	inflow->ack_at = transport->now + WIRE_ACK_DELAY;
	timer_fire_by(&transport->timers, &inflow->timer, inflow->ack_at);
}

static size_t bitmap_words(const struct inflow *inflow)
{
	if (inflow->cumulative == inflow->highest)
		return 0;
	return (inflow->highest + 63) / 64 - inflow->cumulative / 64;
}

static size_t most_refusals(const struct inflow *inflow)
{
	return inflow->ledger ? min_u64(inflow->ledger->refusals, WIRE_MAX_REFUSALS) : 0;
}

static uint8_t *put_bitmap(const struct inflow *inflow, uint8_t *at, struct wire_ack *ack)
{
	ack->words = (uint8_t)bitmap_words(inflow);
	for (uint64_t i = 0; i < ack->words; i++) {
		uint64_t place = (inflow->cumulative / 64 + i) % (WIRE_WINDOW / 64);
		__le64 word = htole64(inflow->ledger->accepted[place]);

		at = mempcpy(at, &word, sizeof(word));
	}
	return at;
}

static uint8_t *put_refusals(const struct inflow *inflow, uint8_t *at, struct wire_ack *ack)
{
	size_t most = most_refusals(inflow);

	for (uint64_t psn = inflow->cumulative; psn < inflow->highest && ack->refusals < most;) {
		const uint8_t *refused = inflow->ledger->refused;
		struct wire_refusal run = { .psn = htole32((uint32_t)psn),
					    .verdict = refused[psn % WIRE_WINDOW] };
		uint64_t first = psn;

		while (psn < inflow->highest && refused[psn % WIRE_WINDOW] == run.verdict)
			psn++;
		if (run.verdict) {
			run.count = htole16((uint16_t)(psn - first));
			at = mempcpy(at, &run, sizeof(run));
			ack->refusals++;
		}
	}
	return at;
}

static void put_ack(struct inflow *inflow, struct packet *packet)
{
	struct braid_transport *transport = inflow->transport;
	uint8_t *start = packet->bytes + packet->length, *end;
	struct wire_ack ack = {
		.flow = htole64(inflow->id),
		.cumulative = htole32((uint32_t)inflow->cumulative),
		.serial = htole32(inflow->serial),
		.held_ns =
			htole32((uint32_t)min_u64(transport->now - inflow->serial_at, UINT32_MAX)),
		.window = htole32(window_share(transport)),
		.flags = transport->linger_until ? WIRE_ACK_CLOSING : 0,
	};

	end = put_refusals(inflow, put_bitmap(inflow, start + sizeof(ack), &ack), &ack);
	memcpy(start, &ack, sizeof(ack));
	packet->length += (size_t)(end - start);
	packet->header.flags |= WIRE_HAS_ACK;

	inflow->ack_at = NEVER;
	list_remove(&inflow->ack_due);
	/* All that it was told is that nobody has that address, which needs no memory to repeat. */
	if (!inflow->vouched)
		inflow_destroy(inflow);
}

void inflow_send_ack(struct inflow *inflow)
{
	struct braid_transport *transport = inflow->transport;
	struct braid_host to = inflow->sender.host;
	struct packet packet;

	if (!packet_begin(transport, &packet, &to))
		return;
	put_ack(inflow, &packet);
	packet_send(transport, &packet);
}

void inflow_offer_ride(struct braid_transport *transport, struct packet *packet, uint64_t host_hash,
		       size_t room)
{
	hash_for_each_match(link, &transport->inflows_by_host, host_hash) {
		struct inflow *inflow = container_of(link, struct inflow, by_host);

		if (inflow->ack_at == NEVER || !braid_same_host(&inflow->sender.host, packet->to))
			continue;
		if (sizeof(struct wire_ack) + bitmap_words(inflow) * sizeof(__le64) +
			    most_refusals(inflow) * sizeof(struct wire_refusal) <=
		    room)
			put_ack(inflow, packet);
		return;
	}
}

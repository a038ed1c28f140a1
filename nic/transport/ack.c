// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* When acknowledgements go, and what they say. Each repeats every verdict, so any may be lost. */
#include "nic/transport/inflow.h"

#include <endian.h>

static_assert(sizeof(struct wire_header) + sizeof(struct wire_ack) + WIRE_WINDOW / 8 +
			      WIRE_MAX_REFUSALS * sizeof(struct wire_refusal) +
			      WIRE_MAX_NOTES * sizeof(struct wire_note) <=
		      BRAID_MIN_PACKET,
	      "any acknowledgement fits any path");

/* Returns false if the note does not follow on from the last. */
static bool extend_note(struct wire_note *last, const struct wire_note *note)
{
	uint32_t count = le16toh(last->count) + le16toh(note->count);

	if (last->kind != note->kind || count > UINT16_MAX ||
	    le32toh(last->psn) + le16toh(last->count) != le32toh(note->psn) ||
	    le32toh(last->serial) + 1 != le32toh(note->serial))
		return false;
	last->serial = note->serial;
	last->count = htole16((uint16_t)count);
	return true;
}

void inflow_note(struct inflow *inflow, const struct wire_header *header, enum wire_note_kind kind)
{
	struct ledger *ledger = inflow->ledger;
	struct wire_note note = {
		.psn = header->psn,
		.serial = header->serial,
		.count = htole16(header->frames),
		.kind = (uint8_t)kind,
	};

	if (ledger->note_count && extend_note(&ledger->notes[ledger->note_count - 1], &note))
		return;
	if (ledger->note_count < WIRE_MAX_NOTES)
		ledger->notes[ledger->note_count++] = note;
	if (ledger->note_count == WIRE_MAX_NOTES)
		inflow_ack_now(inflow);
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

static size_t notes_size(const struct inflow *inflow)
{
	return inflow->ledger ? inflow->ledger->note_count * sizeof(struct wire_note) : 0;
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

static uint8_t *put_notes(struct inflow *inflow, uint8_t *at, struct wire_ack *ack)
{
	struct ledger *ledger = inflow->ledger;

	if (!ledger)
		return at;
	at = mempcpy(at, ledger->notes, notes_size(inflow));
	ack->notes = ledger->note_count;
	ledger->note_count = 0;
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
		.psn = htole32(inflow->psn),
		.held_ns =
			htole32((uint32_t)min_u64(transport->now - inflow->arrived_at, UINT32_MAX)),
		.share = htole32(share_of(inflow)),
		.flags = (transport->linger_until ? WIRE_ACK_CLOSING : 0) |
			 (inflow->saw_duplicate ? WIRE_ACK_DUPLICATE : 0),
	};

	end = put_bitmap(inflow, start + sizeof(ack), &ack);
	end = put_refusals(inflow, end, &ack);
	end = put_notes(inflow, end, &ack);
	memcpy(start, &ack, sizeof(ack));
	packet->length += (size_t)(end - start);
	packet->header.flags |= WIRE_HAS_ACK;

	inflow->saw_duplicate = false;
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
	packet.header.path = inflow->path;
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
			    most_refusals(inflow) * sizeof(struct wire_refusal) +
			    notes_size(inflow) <=
		    room)
			put_ack(inflow, packet);
		return;
	}
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The lives of inflows, and the ledger by which each frame has one fate. */
#include "nic/transport/inflow.h"

#include <endian.h>
#include <stdlib.h>

/*
 * We remember a flow for twice its timeout, which is longer than it may resend,
 * and then this. It counts from when we notice: a NIC that was suspended has
 * yet to read the duplicates that came meanwhile.
 */
#define RETAIN_MARGIN (10 * SEC)
#define LINGER_INTERVAL (10 * MSEC)

static void inflow_fire(struct timer *timer);

static struct inflow *inflow_find(struct braid_transport *transport, const struct braid_host *host,
				  uint64_t id)
{
	uint64_t hash = hash_host(transport, host);

	hash_for_each_match(link, &transport->inflows_by_host, hash) {
		struct inflow *inflow = container_of(link, struct inflow, by_host);

		if (inflow->id == id && braid_same_host(&inflow->sender.host, host))
			return inflow;
	}
	return NULL;
}

/* Every packet carries the floor, so whichever comes first will do: there is no handshake. */
static struct inflow *inflow_create(struct braid_transport *transport,
				    const struct braid_sender *sender,
				    const struct wire_header *header)
{
	/* Far from zero, so that the numbers of older frames can be widened too. */
	uint64_t floor = (1ULL << 40) + le32toh(header->floor);
	struct inflow *inflow;

	if (transport->inflows_by_host.count >= BRAID_MAX_PEERS)
		return NULL;
	inflow = malloc(sizeof(*inflow));
	if (!inflow)
		return NULL;
	*inflow = (struct inflow){
		.transport = transport,
		.sender = *sender,
		.id = le64toh(header->flow),
		.floor = floor,
		.cumulative = floor,
		.highest = floor,
		.newest_serial = le32toh(header->serial),
		.counted_until = NEVER,
		.ack_at = NEVER,
	};
	list_init(&inflow->in_senders);
	list_init(&inflow->ack_due);
	timer_init(&inflow->timer, inflow_fire);
	list_append(&transport->inflows, &inflow->in_transport);
	hash_insert(&transport->inflows_by_host, &inflow->by_host,
		    hash_host(transport, &sender->host));
	transport->counters.live_peers++;
	return inflow;
}

void inflow_destroy(struct inflow *inflow)
{
	struct braid_transport *transport = inflow->transport;

	arrivals_abandon(inflow);
	arrivals_free(inflow);
	share_release(inflow);
	transport->counters.live_peers--;
	hash_remove(&transport->inflows_by_host, &inflow->by_host);
	list_remove(&inflow->in_transport);
	list_remove(&inflow->ack_due);
	timer_cancel(&transport->timers, &inflow->timer);
	free(inflow->ledger);
	free(inflow);
}

/* A refused frame holds the cumulative back until the floor shows that its sender knows. */
static void advance(struct inflow *inflow)
{
	struct ledger *ledger = inflow->ledger;

	for (; inflow->cumulative < inflow->highest; inflow->cumulative++) {
		uint64_t place = inflow->cumulative % WIRE_WINDOW;

		if (inflow->cumulative >= inflow->floor && !ledger_accepted(ledger, place))
			return;
		ledger->accepted[place / 64] &= ~(1ULL << place % 64);
		if (ledger->refused[place]) {
			ledger->refused[place] = 0;
			ledger->refusals--;
		}
	}
	inflow->cumulative = max_u64(inflow->cumulative, inflow->floor);
	inflow->highest = inflow->cumulative;
}

static void record(struct inflow *inflow, uint64_t psn, enum wire_verdict verdict, size_t length)
{
	struct braid_transport_counters *counters = &inflow->transport->counters;
	struct ledger *ledger = inflow->ledger;
	uint64_t place = psn % WIRE_WINDOW;

	if (verdict == WIRE_ACCEPTED) {
		ledger->accepted[place / 64] |= 1ULL << place % 64;
		counters->bytes_received += length;
	} else {
		ledger->refused[place] = (uint8_t)verdict;
		ledger->refusals++;
		if (verdict == WIRE_NOT_READY)
			counters->frames_not_ready++;
		else
			counters->frames_refused++;
		inflow_ack_now(inflow);
	}
	inflow->highest = max_u64(inflow->highest, psn + 1);
	advance(inflow);
}

/* Returns false if the frame is malformed. One that we have no room for is as good as lost. */
static bool take_frame(struct inflow *inflow, uint64_t psn, struct wire_reader *body)
{
	struct braid_operation operation;
	struct wire_piece piece;
	const uint8_t *payload = wire_take_frame(body, &operation, &piece);

	if (!payload || psn >= (inflow->cumulative & ~63ULL) + WIRE_WINDOW)
		return false;
	if (!arrivals_reach(inflow, piece.slot))
		return true;

	if (psn < inflow->cumulative || ledger_accepted(inflow->ledger, psn) ||
	    inflow->ledger->refused[psn % WIRE_WINDOW]) {
		inflow->transport->counters.frames_duplicate++;
		inflow->saw_duplicate |= !inflow->repeated;
		inflow_ack_now(inflow);
		return true;
	}
	record(inflow, psn, arrival_take(inflow, psn, &operation, &piece, payload), piece.length);
	return true;
}

/* Returns false if one is malformed. */
static bool take_frames(struct inflow *inflow, struct incoming *packet)
{
	const struct wire_header *header = &packet->header;
	uint64_t psn = wire_widen(le32toh(header->psn), inflow->cumulative);

	if (!inflow->ledger)
		inflow->ledger = calloc(1, sizeof(*inflow->ledger));
	if (!inflow->ledger)
		return true;
	if (packet->trimmed) {
		inflow_note(inflow, header, WIRE_NOTE_TRIMMED);
		inflow_ack_now(inflow);
		return true;
	}
	if (packet->delivery->marked)
		inflow_note(inflow, header, WIRE_NOTE_MARKED);
	for (unsigned int i = 0; i < header->frames; i++)
		if (!take_frame(inflow, psn + i, &packet->body))
			return false;
	return true;
}

static void take_header(struct inflow *inflow, const struct braid_sender *sender,
			const struct incoming *packet)
{
	struct braid_transport *transport = inflow->transport;
	const struct wire_header *header = &packet->header;
	uint64_t floor = wire_widen(le32toh(header->floor), inflow->cumulative);

	inflow->heard_at = transport->now;
	inflow->forget_at = NEVER;
	inflow->sender.timeout = max_u64(inflow->sender.timeout, sender->timeout);
	timer_fire_by(&transport->timers, &inflow->timer, transport->now + IDLE_TIME);

	inflow->path = (uint8_t)(header->path % transport->network->traits.paths);
	inflow->repeated = inflow->serial == le32toh(header->serial);
	inflow->serial = le32toh(header->serial);
	inflow->psn = le32toh(header->psn);
	inflow->arrived_at = transport->now - min_u64(packet->delivery->waited, transport->now);
	if (!serial_before(inflow->serial, inflow->newest_serial)) {
		inflow->newest_serial = inflow->serial;
		inflow->more = header->flags & WIRE_MORE;
	}
	if (floor > inflow->floor) {
		inflow->floor = floor;
		advance(inflow);
	}
}

static bool has_gap(const struct inflow *inflow)
{
	return inflow->cumulative != inflow->highest;
}

bool inflow_receive(struct braid_transport *transport, const struct braid_sender *sender,
		    struct incoming *packet)
{
	const struct wire_header *header = &packet->header;
	struct inflow *inflow = inflow_find(transport, &sender->host, le64toh(header->flow));
	bool urgent = header->flags & WIRE_ACK_NOW;
	bool well_formed = true;

	if (!inflow && (header->frames || urgent))
		inflow = inflow_create(transport, sender, header);
	if (!inflow)
		return true;
	take_header(inflow, sender, packet);

	if (header->frames) {
		bool had_gap = has_gap(inflow);

		well_formed = take_frames(inflow, packet);
		if (inflow->vouched)
			share_claim(inflow, le16toh(header->length));
		/* Sprayed packets leave gaps all the time. A sender with more will ask again. */
		urgent |= !inflow->more && (had_gap || has_gap(inflow));
		urgent |= transport->linger_until != 0;
	}
	if (urgent || !inflow->vouched)
		inflow_ack_now(inflow);
	else if (header->frames)
		inflow_ack_soon(inflow);
	return well_formed;
}

bool inflow_sender_may_wait(const struct inflow *inflow)
{
	return inflow->floor < inflow->highest &&
	       inflow->transport->now < inflow->heard_at + inflow->sender.timeout;
}

/* Lets go of more as the silence grows, and returns when to look again. */
static uint64_t inflow_age(struct inflow *inflow)
{
	uint64_t quiet = inflow->transport->now - inflow->heard_at;

	if (quiet < IDLE_TIME)
		return inflow->heard_at + IDLE_TIME;
	if (!has_gap(inflow)) {
		free(inflow->ledger);
		inflow->ledger = NULL;
	}
	if (quiet >= inflow->sender.timeout)
		arrivals_abandon(inflow);
	arrivals_trim(inflow);
	if (quiet < inflow->sender.timeout)
		return inflow->heard_at + inflow->sender.timeout;
	if (quiet < 2 * inflow->sender.timeout)
		return inflow->heard_at + 2 * inflow->sender.timeout;
	inflow->forget_at = min_u64(inflow->forget_at, inflow->transport->now + RETAIN_MARGIN);
	return inflow->forget_at;
}

static void inflow_fire(struct timer *timer)
{
	struct inflow *inflow = container_of(timer, struct inflow, timer);
	struct braid_transport *transport = inflow->transport;

	if (inflow->forget_at <= transport->now) {
		inflow_destroy(inflow);
		return;
	}
	if (transport->now < transport->linger_until && inflow_sender_may_wait(inflow)) {
		inflow_ack_now(inflow);
		timer_fire_by(&transport->timers, timer, transport->now + LINGER_INTERVAL);
	}
	if (inflow->ack_at <= transport->now)
		inflow_ack_now(inflow);
	else
		timer_fire_by(&transport->timers, timer, inflow->ack_at);
	if (inflow->counted_until <= transport->now)
		share_release(inflow);
	timer_fire_by(&transport->timers, timer, inflow->counted_until);
	timer_fire_by(&transport->timers, timer, inflow_age(inflow));
}

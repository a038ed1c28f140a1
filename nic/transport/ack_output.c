// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Schedules and builds ACKs. Every ACK repeats the whole SACK scoreboard and the oldest NAKs, so
 * the loss of any one ACK does no harm.
 */
#include "nic/transport/rx_flow.h"

#include <endian.h>

#include "nic/transport/pmtu.h"

static_assert(sizeof(struct packet_header) + sizeof(struct crypto_header) + WIRE_TAG_SIZE +
			      sizeof(struct wire_ack) + WIRE_SACK_WINDOW / 8 +
			      WIRE_MAX_NAKS * sizeof(struct wire_nak) +
			      WIRE_MAX_REPORTS * sizeof(struct wire_report) <=
		      BASE_PLPMTU,
	      "the largest ACK fits the smallest path MTU");

/* Extends the last report to cover a new one. Returns false if the two are not consecutive. */
static bool merge_report(struct wire_report *last, const struct wire_report *report)
{
	uint32_t count = le16toh(last->count) + le16toh(report->count);

	if (last->kind != report->kind || count > UINT16_MAX ||
	    le32toh(last->psn) + le16toh(last->count) != le32toh(report->psn) ||
	    le32toh(last->pkt_num) + 1 != le32toh(report->pkt_num))
		return false;
	last->pkt_num = report->pkt_num;
	last->count = htole16((uint16_t)count);
	return true;
}

/* A trimmed frame that is not reported waits for an RTO, where an ECN mark is only one sample. */
static void replace_ecn_report(struct scoreboard *scoreboard, const struct wire_report *report)
{
	for (unsigned int i = 0; i < WIRE_MAX_REPORTS; i++) {
		if (scoreboard->reports[i].kind == WIRE_REPORT_ECN_CE) {
			scoreboard->reports[i] = *report;
			return;
		}
	}
}

void rx_flow_report(struct rx_flow *rx_flow, const struct rx_packet *packet, uint16_t frames,
		    enum wire_report_kind kind)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;
	struct wire_report report = {
		.psn = packet->data.psn,
		.pkt_num = packet->wire.header.pkt_num,
		.count = htole16(frames),
		.kind = (uint8_t)kind,
	};

	if (scoreboard->report_count &&
	    merge_report(&scoreboard->reports[scoreboard->report_count - 1], &report))
		return;
	if (scoreboard->report_count < WIRE_MAX_REPORTS)
		scoreboard->reports[scoreboard->report_count++] = report;
	else if (kind == WIRE_REPORT_TRIMMED)
		replace_ecn_report(scoreboard, &report);
	/* The link may be busy, so leave room for the reports that come before the ACK leaves. */
	if (scoreboard->report_count >= WIRE_MAX_REPORTS / 2)
		rx_flow_ack_now(rx_flow);
}

void rx_flow_ack_now(struct rx_flow *rx_flow)
{
	rx_flow->ack_at = 0;
	if (list_empty(&rx_flow->ack_entry))
		list_append(&rx_flow->transport->acks_due, &rx_flow->ack_entry);
}

void rx_flow_ack_within(struct rx_flow *rx_flow, uint64_t delay)
{
	struct braid_transport *transport = rx_flow->transport;

	if (rx_flow->ack_at <= transport->now + delay)
		return;
	rx_flow->ack_at = transport->now + delay;
	timer_reduce(&transport->timers, &rx_flow->timer, rx_flow->ack_at);
}

static size_t sack_words(const struct rx_flow *rx_flow)
{
	if (rx_flow->cumulative == rx_flow->sack_end)
		return 0;
	return (rx_flow->sack_end + 63) / 64 - rx_flow->cumulative / 64;
}

static size_t max_naks(const struct rx_flow *rx_flow)
{
	return rx_flow->scoreboard ? min_u64(rx_flow->scoreboard->nak_count, WIRE_MAX_NAKS) : 0;
}

static size_t reports_size(const struct rx_flow *rx_flow)
{
	return rx_flow->scoreboard ?
		       rx_flow->scoreboard->report_count * sizeof(struct wire_report) :
		       0;
}

static void put_sack(const struct rx_flow *rx_flow, struct tx_packet *packet, struct wire_ack *ack)
{
	ack->sack_words = (uint8_t)sack_words(rx_flow);
	for (uint64_t i = 0; i < ack->sack_words; i++) {
		uint64_t index = (rx_flow->cumulative / 64 + i) % (WIRE_SACK_WINDOW / 64);
		__le64 word = htole64(rx_flow->scoreboard->accepted[index]);

		packet_put(packet, &word, sizeof(word));
	}
}

/* Other QPs' frames lie between the buffered ones, and would otherwise need a NAK for each gap. */
static bool nak_covers(const struct scoreboard *scoreboard, uint8_t status, uint64_t psn)
{
	return scoreboard->nak_status[psn % WIRE_SACK_WINDOW] == status ||
	       (status == TRANSPORT_BUFFERED && scoreboard_accepted(scoreboard, psn));
}

/* Writes one NAK for each range of consecutive frames that have the same status. */
static void put_naks(const struct rx_flow *rx_flow, struct tx_packet *packet, struct wire_ack *ack)
{
	const struct scoreboard *scoreboard = rx_flow->scoreboard;
	size_t limit = max_naks(rx_flow);

	for (uint64_t psn = rx_flow->cumulative;
	     psn < rx_flow->sack_end && ack->nak_count < limit;) {
		struct wire_nak nak = { .psn = htole32((uint32_t)psn),
					.status = scoreboard->nak_status[psn % WIRE_SACK_WINDOW] };
		uint64_t first = psn;

		while (psn < rx_flow->sack_end && nak_covers(scoreboard, nak.status, psn))
			psn++;
		if (nak.status) {
			nak.count = htole16((uint16_t)(psn - first));
			packet_put(packet, &nak, sizeof(nak));
			ack->nak_count++;
		}
	}
}

static void put_reports(struct rx_flow *rx_flow, struct tx_packet *packet, struct wire_ack *ack)
{
	struct scoreboard *scoreboard = rx_flow->scoreboard;

	if (!scoreboard || !scoreboard->report_count)
		return;
	packet_put(packet, scoreboard->reports, reports_size(rx_flow));
	ack->report_count = scoreboard->report_count;
	scoreboard->report_count = 0;
}

static void put_ack(struct rx_flow *rx_flow, struct tx_packet *packet)
{
	struct braid_transport *transport = rx_flow->transport;
	struct wire_ack ack = {
		.cumulative = htole32((uint32_t)rx_flow->cumulative),
		.pkt_num = htole32(rx_flow->pkt_num),
		.ack_delay_ns = htole32(
			(uint32_t)min_u64(transport->now - rx_flow->arrived_at, UINT32_MAX)),
		.rwnd = htole32(rwnd_for(rx_flow)),
		.psn = htole16((uint16_t)rx_flow->psn),
		.path = (uint8_t)packet->path,
		.flags = (transport->linger_until || rx_flow->wants_una ? WIRE_ACK_SEND_UNA : 0) |
			 (rx_flow->saw_duplicate ? WIRE_ACK_DUPLICATE : 0) |
			 (rx_flow->lacks_context ? WIRE_ACK_NO_CONTEXT : 0),
	};
	uint8_t *start = packet_put(packet, &ack, sizeof(ack));

	put_sack(rx_flow, packet, &ack);
	put_naks(rx_flow, packet, &ack);
	put_reports(rx_flow, packet, &ack);
	memcpy(start, &ack, sizeof(ack));

	rx_flow->saw_duplicate = false;
	rx_flow->lacks_context = false;
}

static void ack_done(struct rx_flow *rx_flow)
{
	rx_flow->wants_una = false;
	rx_flow->has_new_frames = false;
	rx_flow->ack_at = NEVER;
	list_remove(&rx_flow->ack_entry);
	/*
	 * No frame of this flow has been executed, and its NAKs need no state to repeat.
	 */
	if (!rx_flow->validated)
		rx_flow_destroy(rx_flow);
}

/*
 * The ACK on path 0 goes last. If it arrived first, the sender would conclude that a firewall
 * blocks the other paths.
 */
void rx_flow_send_ack(struct rx_flow *rx_flow)
{
	if (rx_flow->has_new_frames || !rx_flow->ack_paths)
		rx_flow->ack_paths |= 1ULL << rx_flow->path;
	rx_flow->has_new_frames = false;
	while (rx_flow->ack_paths) {
		struct tx_packet packet;

		if (!packet_begin(rx_flow->transport, &packet, &rx_flow->addr, WIRE_PACKET_ACK,
				  rx_flow->id))
			return;
		packet.path = 63 - (unsigned int)__builtin_clzll(rx_flow->ack_paths);
		rx_flow->ack_paths &= ~(1ULL << packet.path);
		if (rx_flow->transport->cipher)
			packet_set_security(&packet, rx_flow->security);
		put_ack(rx_flow, &packet);
		packet_send(rx_flow->transport, &packet);
	}
	ack_done(rx_flow);
}

void rx_flow_piggyback_ack(struct braid_transport *transport, struct tx_packet *packet,
			   uint64_t addr_hash, size_t room)
{
	hash_for_each_match(node, &transport->rx_flow_table, addr_hash) {
		struct rx_flow *rx_flow = container_of(node, struct rx_flow, node);

		if (rx_flow->ack_at == NEVER || !braid_sockaddr_equal(&rx_flow->addr, packet->to))
			continue;
		/*
		 * A probe must get a pure ACK on its own path, so that ACK cannot be piggybacked.
		 */
		if (!rx_flow->ack_paths &&
		    sizeof(__le64) + sizeof(struct wire_ack) +
				    sack_words(rx_flow) * sizeof(__le64) +
				    max_naks(rx_flow) * sizeof(struct wire_nak) +
				    reports_size(rx_flow) <=
			    room) {
			packet->header.flags |= WIRE_HAS_ACK;
			packet_put(packet, &(__le64){ htole64(rx_flow->id) }, sizeof(__le64));
			put_ack(rx_flow, packet);
			ack_done(rx_flow);
		}
		return;
	}
}

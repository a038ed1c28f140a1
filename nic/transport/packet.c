// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Frames outgoing packets, and verifies incoming ones and dispatches them by their type. */
#include <endian.h>

#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

#define MIN_DEFERRED_CHECK KIB

/* Like the other receive functions here, this returns false if the packet is malformed. */
static bool receive_data(struct braid_transport *transport, struct rx_packet *packet)
{
	struct wire_reader *body = &packet->wire.body;
	__le64 acknowledged;

	if (!wire_read(body, &packet->data, sizeof(packet->data)))
		return false;
	if (packet_is_encrypted(packet) && !replay_check_data(transport, packet))
		return true;
	if (packet->wire.header.flags & WIRE_HAS_ACK &&
	    (!wire_read(body, &acknowledged, sizeof(acknowledged)) ||
	     !flow_process_ack(transport, le64toh(acknowledged), packet)))
		return false;
	return rx_flow_receive(transport, packet);
}

static bool dispatch(struct braid_transport *transport, struct rx_packet *packet)
{
	uint64_t flow = le64toh(packet->wire.header.flow);
	uint8_t unknown_option;

	if (!wire_pull_options(&packet->wire, &unknown_option))
		return false;
	if (unlikely(unknown_option)) {
		reject_send(transport, packet, TRANSPORT_UNSUPPORTED, unknown_option);
		return true;
	}
	switch (wire_packet_type(&packet->wire.header)) {
	case WIRE_PACKET_DATA:
		return receive_data(transport, packet);
	case WIRE_PACKET_ACK:
		return flow_process_ack(transport, flow, packet);
	case WIRE_PACKET_END:
		rx_flow_end(transport, &packet->from, flow);
		return true;
	case WIRE_PACKET_RETRY:
		return packet_is_encrypted(packet) && replay_receive_retry(transport, packet);
	case WIRE_PACKET_REJECT:
		return reject_receive(transport, packet);
	default:
		return true;
	}
}

/*
 * Returns TRANSPORT_OK if the packet can be read, TRANSPORT_INVALID if it is not authentic, or else
 * the reason to reject it.
 */
static enum transport_status unprotect(struct braid_transport *transport, struct rx_packet *packet,
				       const uint8_t *bytes)
{
	if (wire_packet_type(&packet->wire.header) == WIRE_PACKET_REJECT)
		return TRANSPORT_OK;
	if (!transport->cipher)
		return packet_is_encrypted(packet) ? TRANSPORT_NO_KEY : TRANSPORT_OK;
	return packet_is_encrypted(packet) ? encryption_open(transport, packet, bytes) :
					     TRANSPORT_KEY_REQUIRED;
}

static void receive_packet(struct braid_transport *transport, const struct braid_rx_meta *meta,
			   const uint8_t *bytes, size_t length)
{
	struct braid_transport_counters *counters = &transport->counters;
	enum transport_status status = TRANSPORT_INVALID;
	struct rx_packet packet;
	enum wire_check check = wire_verify(bytes, length, &packet.wire);

	if (unlikely(check == WIRE_VERSION_1)) {
		counters->packets_wrong_version++;
		return;
	}
	/* A long payload may be checked while it is copied to its place. */
	packet.unchecked = check == WIRE_UNCHECKED &&
			   packet.wire.payload.left >= MIN_DEFERRED_CHECK &&
			   wire_packet_type(&packet.wire.header) == WIRE_PACKET_DATA;
	if (check == WIRE_CORRUPT || (check == WIRE_UNCHECKED && !packet.unchecked &&
				      !wire_payload_is_intact(&packet.wire.payload))) {
		counters->packets_corrupt++;
		return;
	}
	packet.meta = meta;
	packet.from = (struct braid_sockaddr){ meta->from, le16toh(packet.wire.header.reply_port) };
	packet.protection = (struct protection){};
	packet.looped_from = NULL;
	/* What this NIC sends to itself never crosses the link. */
	if (packet.from.port && !braid_sockaddr_equal(&packet.from, &transport->link->local))
		status = unprotect(transport, &packet, bytes);

	if (status != TRANSPORT_OK && status != TRANSPORT_INVALID) {
		reject_send(transport, &packet, status, 0);
	} else if (status != TRANSPORT_OK || !dispatch(transport, &packet)) {
		counters->packets_corrupt++;
	} else if (check == WIRE_TRIMMED) {
		counters->packets_trimmed++;
	} else {
		counters->packets_received++;
		counters->packets_marked += meta->ecn_ce;
	}
}

/* Only a host that saw the packet knows its random flow ID, so nobody else can forge the quote. */
static void receive_port_unreachable(struct braid_transport *transport,
				     const struct braid_sockaddr *to, const void *quote,
				     size_t length)
{
	struct flow *flow = flow_find(transport, to);
	struct packet_header header;

	if (!wire_read(&(struct wire_reader){ quote, length }, &header, sizeof(header)))
		return;
	if (wire_packet_type(&header) == WIRE_PACKET_ACK)
		rx_flow_port_unreachable(transport, to, le64toh(header.flow));
	else if (wire_packet_type(&header) == WIRE_PACKET_DATA && flow &&
		 flow->id == le64toh(header.flow))
		liveness_port_unreachable(flow, le32toh(header.pkt_num));
}

void braid_transport_receive(struct braid_transport *transport, const struct braid_rx_meta *meta,
			     const void *packet, size_t length, uint64_t now)
{
	transport_set_time(transport, now);
	if (unlikely(meta->port_unreachable))
		receive_port_unreachable(transport, &meta->to, packet, length);
	else
		receive_packet(transport, meta, packet, length);
}

bool packet_begin(struct braid_transport *transport, struct tx_packet *packet,
		  const struct braid_sockaddr *to, enum wire_packet_type type, uint64_t flow)
{
	struct braid_link *link = transport->link;
	uint8_t *bytes = braid_sockaddr_equal(to, &link->local) ? transport->loopback_buffer :
								  link->buffer(link);

	if (!bytes) {
		transport->backed_up = true;
		return false;
	}
	/* An initialiser would clear the whole structure first, which is slow for each packet. */
	packet->to = to;
	packet->header = (struct packet_header){ .flags = type,
						 .reply_port = htole16(link->local.port),
						 .flow = htole64(flow) };
	packet->protection = (struct protection){};
	packet->path = 0;
	packet->bytes = bytes;
	packet->body_end = bytes + wire_body_offset(transport->cipher);
	packet->payload_length = 0;
	packet->payload_crc = 0;
	packet->length = wire_overhead(transport->cipher);
	if (type != WIRE_PACKET_DATA)
		packet->protection.pkt_num = transport->next_pkt_num++;
	return true;
}

static void loop_back(struct braid_transport *transport, const struct tx_packet *packet)
{
	const uint8_t *body = packet->bytes + wire_body_offset(transport->cipher);
	struct rx_packet looped = {
		.meta = &(struct braid_rx_meta){ .from = packet->to->ip },
		.from = *packet->to,
		.looped_from = flow_find(transport, packet->to),
		.wire = { .header = packet->header,
			  .body = { body, (size_t)(packet->body_end - body) },
			  .payload = { packet_payload(transport, packet),
				       packet->payload_length } },
	};

	transport->counters.packets_looped++;
	dispatch(transport, &looped);
}

void packet_send(struct braid_transport *transport, struct tx_packet *packet)
{
	struct braid_link *link = transport->link;
	size_t length;

	packet->header.header_length = htole16((uint16_t)(packet->body_end - packet->bytes));
	packet->header.pkt_num = htole32((uint32_t)packet->protection.pkt_num);
	if (packet_is_looped(transport, packet)) {
		loop_back(transport, packet);
		return;
	}
	length = transport->cipher ? encryption_seal(transport, packet) :
				     wire_finalize(&packet->header, packet->bytes,
						   packet->payload_length, packet->payload_crc);
	transport->counters.packets_sent++;
	link->send(link, packet->to, packet->path % link->attr.paths, length);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tells a sender why its packets cannot be read, so that it fails at once and not by a timeout. The
 * two ends may have no key in common, so a rejection cannot be authenticated. It carries the flow's
 * random ID, and is trusted as far as an ICMP error is: see liveness.c.
 */
#include <endian.h>

#include "nic/transport/encryption.h"
#include "nic/transport/flow.h"

/* Anybody can cause a rejection, so a NIC sends a host at most one in this time. */
#define REJECT_INTERVAL (100 * USEC)

/* A flow that has worked heeds a rejection only after this many TLPs have gone unanswered. */
#define STALLED_PROBES 2

void reject_send(struct braid_transport *transport, const struct rx_packet *rejected,
		 enum transport_status status, uint8_t option)
{
	const struct packet_header *header = &rejected->wire.header;
	const struct wire_reject reject = { header->pkt_num, (uint8_t)status, option };
	uint64_t hash = hash_addr(transport, &(struct braid_sockaddr){ .ip = rejected->from.ip });
	uint64_t *reject_at = &transport->reject_at[hash % ARRAY_SIZE(transport->reject_at)];
	struct tx_packet packet;

	transport->counters.packets_rejected++;
	if (wire_packet_type(header) != WIRE_PACKET_DATA || transport->now < *reject_at ||
	    !packet_begin(transport, &packet, &rejected->from, WIRE_PACKET_REJECT,
			  le64toh(header->flow)))
		return;
	*reject_at = transport->now + REJECT_INTERVAL;
	packet_put(&packet, &reject, sizeof(reject));
	packet_send(transport, &packet);
}

/* Corruption can make a packet look like one of the other kind, and draw an absurd rejection. */
static bool is_plausible(const struct flow *flow, enum transport_status status)
{
	if (!flow_is_encrypted(flow))
		return status == TRANSPORT_UNSUPPORTED || status == TRANSPORT_KEY_REQUIRED;
	return status == TRANSPORT_UNSUPPORTED || status == TRANSPORT_NO_KEY ||
	       status == TRANSPORT_WRONG_KEY;
}

static bool has_worked(const struct flow *flow)
{
	return flow->ever_acked || (flow_is_encrypted(flow) && flow->security->token_pkt_num);
}

/*
 * The peer may have started before the key file got its newest keys. Returns false once it has
 * rejected them all, after which TLPs go on trying them in turn.
 */
static bool try_next_key(struct flow *flow)
{
	unsigned int key_count = flow->transport->cipher->key_count;
	struct security *security = flow->security;

	if (key_count == 1)
		return false;
	security->key = (uint8_t)((security->key + 1) % key_count);
	security->key_pkt_num = flow->next_pkt_num;
	if (security->rejected_keys + 1U == key_count)
		return false;
	security->rejected_keys++;
	recovery_resend_all(flow);
	return true;
}

bool reject_receive(struct braid_transport *transport, struct rx_packet *packet)
{
	struct flow *flow = flow_of_packet(transport, packet);
	struct wire_reject reject;
	uint64_t pkt_num;

	if (!wire_read(&packet->wire.body, &reject, sizeof(reject)))
		return false;
	if (!flow || !flow->tx || !is_plausible(flow, reject.status) ||
	    (has_worked(flow) && flow->tx->recovery.probes < STALLED_PROBES))
		return true;
	pkt_num = wire_expand(le32toh(reject.pkt_num), flow->next_pkt_num);
	if (pkt_num >= flow->next_pkt_num ||
	    (flow_is_encrypted(flow) && pkt_num < flow->security->key_pkt_num))
		return true;
	if (reject.status != TRANSPORT_WRONG_KEY || !try_next_key(flow))
		liveness_peer_failed(flow, reject.status, (uint32_t)pkt_num);
	return true;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Keeps an authentic packet from taking effect twice. While an rx_flow exists, its window of packet
 * numbers does that. To start an rx_flow, a packet must carry a token that this incarnation of the
 * NIC issued within TOKEN_LIFETIME. An rx_flow outlives its last packet by more than that, so by the
 * time that it is freed, none of its packets can start another.
 *
 * A token is the receiver's clock, in seconds, plus a random base. Issuing one needs no state, like
 * QUIC's Retry or a SYN cookie. It need not be secret, since only holders of a key can use it.
 */
#include <endian.h>

#include "nic/transport/encryption.h"
#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

#define WINDOW_WORDS (REPLAY_WINDOW / 64)

/* Records a packet number. Returns false if it has been seen, or is too old to tell. */
static bool window_add(struct replay_window *window, uint64_t pkt_num)
{
	uint64_t word = pkt_num / 64, newest = (window->next - !!window->next) / 64;
	uint64_t *bits = &window->seen[word % WINDOW_WORDS], bit = 1ULL << pkt_num % 64;

	if (pkt_num >= window->next) {
		for (uint64_t i = 0; i < min_u64(word - newest, WINDOW_WORDS); i++)
			window->seen[(word - i) % WINDOW_WORDS] = 0;
		window->next = pkt_num + 1;
	} else if (newest - word >= WINDOW_WORDS || *bits & bit) {
		return false;
	}
	*bits |= bit;
	return true;
}

/* Restarts the window as if every packet up to this one had been seen. */
static void window_restart(struct replay_window *window, uint64_t pkt_num)
{
	memset(window->seen, 0xff, sizeof(window->seen));
	window->seen[pkt_num / 64 % WINDOW_WORDS] = UINT64_MAX >> (63 - pkt_num % 64);
	window->next = pkt_num + 1;
}

static uint64_t current_token(const struct braid_transport *transport)
{
	return transport->token_base + transport->now / SEC;
}

/* Returns the seconds since the token was issued, which is vast if this NIC never issued it. */
static uint64_t token_age(const struct braid_transport *transport, uint64_t token)
{
	return current_token(transport) - token;
}

static void send_retry(struct braid_transport *transport, const struct rx_packet *dropped)
{
	const struct wire_retry retry = { htole64(dropped->protection.pkt_num) };
	struct tx_packet packet;

	if (!packet_begin(transport, &packet, &dropped->from, WIRE_PACKET_RETRY,
			  le64toh(dropped->wire.header.flow)))
		return;
	packet.protection.token = current_token(transport);
	packet.protection.key = dropped->protection.key;
	packet_put(&packet, &retry, sizeof(retry));
	packet_send(transport, &packet);
	transport->counters.retries_sent++;
}

/* A token from before the rx_flow's first belongs to packets that an earlier rx_flow has seen. */
static bool token_is_valid(const struct braid_transport *transport, const struct rx_flow *rx_flow,
			   uint64_t token)
{
	if (!rx_flow)
		return token_age(transport, token) < TOKEN_LIFETIME / SEC;
	return token_age(transport, token) <= token_age(transport, rx_flow->security->first_token);
}

bool replay_check_data(struct braid_transport *transport, const struct rx_packet *packet)
{
	const struct protection *protection = &packet->protection;
	struct rx_flow *rx_flow = rx_flow_find(transport, &packet->from,
					       le64toh(packet->wire.header.flow));
	struct security *security;

	if (!token_is_valid(transport, rx_flow, protection->token)) {
		send_retry(transport, packet);
		return false;
	}
	if (!rx_flow) {
		rx_flow = rx_flow_create(transport, packet);
		if (!rx_flow)
			return false;
		/* The window must be kept, even if no frame ever addresses a live QP. */
		rx_flow->validated = true;
		rx_flow->security->first_token = protection->token;
	}
	security = rx_flow->security;
	if (!window_add(&security->window, protection->pkt_num)) {
		transport->counters.packets_replayed++;
		return false;
	}
	/* ACKs use the token and the key of the newest packet, which are the sender's own. */
	if (security->window.next == protection->pkt_num + 1) {
		security->token = protection->token;
		security->key = protection->key;
	}
	return true;
}

bool replay_check_ack(struct flow *flow, const struct rx_packet *packet)
{
	if (packet->protection.token == flow->security->token &&
	    window_add(&flow->security->window, packet->protection.pkt_num))
		return true;
	flow->transport->counters.packets_replayed++;
	return false;
}

bool replay_receive_retry(struct braid_transport *transport, struct rx_packet *packet)
{
	struct flow *flow = flow_of_packet(transport, packet);
	struct wire_retry retry;

	if (!wire_read(&packet->wire.body, &retry, sizeof(retry)))
		return false;
	/* Every packet of the first window draws a retry, and only one of those may count. */
	if (!flow || le64toh(retry.pkt_num) < flow->security->token_pkt_num)
		return true;
	flow->security->token = packet->protection.token;
	flow->security->key = packet->protection.key;
	flow->security->token_pkt_num = flow->next_pkt_num;
	flow->security->key_pkt_num = flow->next_pkt_num;
	window_restart(&flow->security->window, packet->protection.pkt_num);
	liveness_peer_answered(flow);
	recovery_resend_all(flow);
	return true;
}

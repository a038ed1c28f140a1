// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The transport's entry points: creation, the send loop, and closing. */
#include <stdlib.h>

#include "nic/transport/flow.h"
#include "nic/transport/rx_flow.h"

/*
 * One braid_transport_run() sends about this many bytes, so that the host can read its socket and
 * its queues in between.
 */
#define RUN_BUDGET (256 * KIB)
/* A closing NIC waits at most this long for its peers to receive its last ACKs. */
#define LINGER_TIME SEC

/* If a timer is later than this, the host was stopped or starved, and the delay is a pause. */
#define MAX_TIMER_SLACK (10 * MSEC)

void transport_set_time(struct braid_transport *transport, uint64_t now)
{
	uint64_t due = max_u64(transport->now, timers_next(&transport->timers));

	if (unlikely(due < now && now - due > MAX_TIMER_SLACK))
		transport->paused += now - due;
	transport->now = now;
}

uint64_t hash_addr(const struct braid_transport *transport, const struct braid_sockaddr *addr)
{
	uint64_t halves[2];

	memcpy(halves, &addr->ip, sizeof(halves));
	return mix64(mix64(transport->hash_seed ^ halves[0] ^ addr->port) ^ halves[1]);
}

struct braid_transport *braid_transport_create(struct braid_link *link,
					       const struct braid_cipher *cipher,
					       const struct braid_transport_user *callbacks,
					       void *user)
{
	struct braid_transport *transport = calloc(1, sizeof(*transport));

	if (!transport)
		return NULL;
	transport->link = link;
	transport->cipher = cipher;
	transport->callbacks = callbacks;
	transport->user = user;
	transport->hash_seed = callbacks->random(user);
	transport->random = callbacks->random(user);
	/* A later NIC on this port may use the same keys, and so must use other packet numbers. */
	if (cipher)
		transport->next_pkt_num = callbacks->random(user) / 2;
	list_init(&transport->flows);
	list_init(&transport->idle);
	list_init(&transport->ready);
	tenants_init(transport);
	list_init(&transport->rx_flows);
	list_init(&transport->stale_rx_flows);
	list_init(&transport->acks_due);
	list_init(&transport->senders.list);

	transport->loopback_buffer = malloc(link->max_packet);
	if (!encryption_init(transport) || !transport->loopback_buffer ||
	    !hash_init(&transport->flow_table) || !hash_init(&transport->tx_contexts) ||
	    !hash_init(&transport->rx_flow_table)) {
		braid_transport_destroy(transport);
		return NULL;
	}
	return transport;
}

void braid_transport_destroy(struct braid_transport *transport)
{
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		rx_flow_destroy(rx_flow);
	while (rx_flow_evict(transport))
		;
	list_for_each(struct flow, flow, &transport->flows, entry)
		flow_destroy(flow);
	hash_free(&transport->rx_flow_table);
	hash_free(&transport->flow_table);
	hash_free(&transport->tx_contexts);
	encryption_destroy(transport);
	free(transport->loopback_buffer);
	free(transport);
}

uint8_t braid_transport_features(const struct braid_transport *transport)
{
	return transport->cipher ? BRAID_ADDRESS_ENCRYPTED : 0;
}

const struct braid_transport_counters *braid_transport_counters(
	const struct braid_transport *transport)
{
	return &transport->counters;
}

static void send_acks(struct braid_transport *transport)
{
	while (!transport->backed_up && !list_empty(&transport->acks_due))
		rx_flow_send_ack(container_of(transport->acks_due.next, struct rx_flow, ack_entry));
}

static void send_data(struct braid_transport *transport)
{
	size_t sent = 0;

	while (!transport->backed_up && !list_empty(&transport->ready) && sent < RUN_BUDGET)
		sent += flow_send_burst(flow_next(transport));
}

bool braid_transport_run(struct braid_transport *transport, uint64_t now)
{
	const struct braid_transport_counters *counters = &transport->counters;
	uint64_t packets = counters->packets_sent + counters->packets_looped;
	bool was_backed_up = transport->backed_up;

	transport_set_time(transport, now);
	transport->backed_up = false;
	timers_run(&transport->timers, now);

	/*
	 * Data goes first so that ACKs can piggyback, unless a full link would then starve the
	 * ACKs.
	 */
	if (was_backed_up)
		send_acks(transport);
	send_data(transport);
	send_acks(transport);
	return counters->packets_sent + counters->packets_looped != packets;
}

static bool has_packets(const struct braid_transport *transport)
{
	return !list_empty(&transport->ready) || !list_empty(&transport->acks_due);
}

uint64_t braid_transport_deadline(const struct braid_transport *transport)
{
	uint64_t next = timers_next(&transport->timers);

	if (has_packets(transport) && !transport->backed_up)
		return 0;
	if (transport->linger_until > transport->now)
		return min_u64(next, transport->linger_until);
	return next;
}

void braid_transport_close(struct braid_transport *transport, uint64_t now)
{
	transport_set_time(transport, now);
	transport->linger_until = now + LINGER_TIME;
	list_for_each(struct flow, flow, &transport->flows, entry)
		flow_send_una(flow);
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		timer_reduce(&transport->timers, &rx_flow->timer, now);
}

bool braid_transport_lingers(const struct braid_transport *transport)
{
	if (transport->now >= transport->linger_until)
		return false;
	list_for_each(struct rx_flow, rx_flow, &transport->rx_flows, entry)
		if (rx_flow_sender_may_wait(rx_flow))
			return true;
	return has_packets(transport);
}

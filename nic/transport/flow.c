// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Creates and frees flows, submits and completes their messages, and runs each flow's timer. A flow
 * is all that this NIC sends to one peer, and its UNA is its oldest unacknowledged PSN.
 */
#include "nic/transport/flow.h"

#include <endian.h>
#include <stdlib.h>

/* Sequence numbers start just below 2^32, so that every flow exercises the wrap early. */
#define FIRST_PSN (UINT32_MAX - 200ULL)
#define FIRST_PKT_NUM (UINT32_MAX - 100U)

/* A flow that has been idle for this long is freed, unless it keeps a firewall open. */
#define FLOW_EXPIRY_TIME (60 * SEC)

/* WIRE_ABORT messages outlive the QPs that caused them, so they need a limit of their own. */
#define MAX_ABORTS 65536

static void flow_timer_expired(struct timer *timer);

struct flow *flow_find(struct braid_transport *transport, const struct braid_sockaddr *addr)
{
	uint64_t hash = hash_addr(transport, addr);

	hash_for_each_match(node, &transport->flow_table, hash) {
		struct flow *flow = container_of(node, struct flow, node);

		if (braid_sockaddr_equal(&flow->addr, addr))
			return flow;
	}
	return NULL;
}

struct flow *flow_of_packet(struct braid_transport *transport, const struct rx_packet *packet)
{
	struct flow *flow = flow_find(transport, &packet->from);

	return flow && flow->id == le64toh(packet->wire.header.flow) ? flow : NULL;
}

static struct flow *flow_create(struct braid_transport *transport,
				const struct braid_sockaddr *addr)
{
	struct flow *flow;

	/*
	 * The tenants' quotas keep busy flows below the limit, so an idle flow always exists here.
	 */
	if (transport->flow_table.count >= BRAID_MAX_PEERS)
		flow_free(container_of(transport->idle.next, struct flow, idle_entry));
	flow = calloc(1, sizeof(*flow) + (transport->cipher ? sizeof(*flow->security) : 0));
	if (!flow)
		return NULL;
	*flow = (struct flow){
		.transport = transport,
		.tenant = transport->tenants,
		.addr = *addr,
		.id = transport->callbacks->random(transport->user),
		.una_psn = FIRST_PSN,
		.next_psn = FIRST_PSN,
		.sent_una = (uint32_t)FIRST_PSN,
		.next_pkt_num = FIRST_PKT_NUM,
		.active_at = transport->now,
		.expiry_check_at = NEVER,
	};
	/* Packet numbers repeat between flows, so 64 random bits are too few to keep keys apart. */
	if (transport->cipher)
		flow->security->token = transport->callbacks->random(transport->user);
	pmtu_init(&flow->pmtu, transport->link->max_packet, FIRST_PKT_NUM);
	list_init(&flow->ready_entry);
	list_init(&flow->messages);
	timer_init(&flow->timer, flow_timer_expired);
	list_append(&transport->flows, &flow->entry);
	list_append(&transport->idle, &flow->idle_entry);
	hash_insert(&transport->flow_table, &flow->node, hash_addr(transport, addr));
	transport->counters.live_peers++;
	return flow;
}

bool flow_activate(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	const struct braid_link *link = transport->link;
	struct tx_state *tx;

	if (flow->tx)
		return true;
	/* Arm the timer first, so that a new flow is freed even if the allocation fails. */
	flow_arm_timer(flow, transport->now + IDLE_TIME);
	tx = calloc(1, sizeof(*tx));
	if (!tx)
		return false;
	tx->recovery.largest_acked = (uint32_t)flow->next_pkt_num - 1;
	rtt_init(&tx->rtt, &link->attr);
	congestion_init(&tx->congestion, &tx->rtt, link->max_packet + link->attr.packet_overhead);
	paths_init(&tx->paths, &tx->rtt);
	list_init(&tx->small_q);
	list_init(&tx->large_q);
	list_init(&tx->rnr_queues);
	list_init(&tx->segments);
	list_init(&tx->contexts);
	tx->paced_until = NEVER;
	flow->tx = tx;
	return true;
}

static void flow_deactivate(struct flow *flow)
{
	flow_deschedule(flow);
	if (!flow->tx)
		return;
	tx_contexts_free(flow);
	free(flow->tx->frames);
	free(flow->tx);
	flow->tx = NULL;
}

void flow_free(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;

	transport->counters.live_peers--;
	hash_remove(&transport->flow_table, &flow->node);
	list_remove(&flow->entry);
	list_remove(&flow->idle_entry);
	timer_cancel(&transport->timers, &flow->timer);
	flow_deactivate(flow);
	free(flow);
}

void flow_destroy(struct flow *flow)
{
	/* The caller has cancelled its messages, so only WIRE_ABORT messages can be left. */
	list_for_each(struct braid_message, message, &flow->messages, flow_entry)
		message_complete(message, TRANSPORT_ABORTED);
	flow_free(flow);
}

void flow_enqueue(struct flow *flow, struct braid_message *message)
{
	rr_add(flow_rr_queue(flow, message), message);
	flow_schedule(flow);
}

void flow_send_una(struct flow *flow)
{
	if (flow->sent_una != (uint32_t)flow->una_psn && flow_activate(flow)) {
		flow->una_pending = true;
		flow_schedule(flow);
	}
}

static void flow_add(struct flow *flow, struct braid_message *message)
{
	uint64_t first_check = min_u64(message->timeout, BRAID_SILENCE_WARNING);

	message->flow = flow;
	message->submitted = transport_uptime(flow->transport);
	message->first_pkt_num = (uint32_t)flow->next_pkt_num;
	message->warned = false;
	message->first_psn = 0;
	message->segmented = 0;
	message->outstanding = 0;
	message->has_slot = false;
	message->admitted = false;
	list_init(&message->queue_entry);
	list_init(&message->rr_entry);
	if (list_empty(&flow->messages))
		congestion_resume(&flow->tx->congestion);
	flow_charge(flow, message->tenant);
	list_append(&flow->messages, &message->flow_entry);
	flow->peer_backlog += message->peer_requested;

	flow->timeout_s = (uint16_t)max_u64(flow->timeout_s, divide_up(message->timeout, SEC));
	flow->expiry_check_at = min_u64(flow->expiry_check_at, flow->transport->now + first_check);
	flow_arm_timer(flow, flow->expiry_check_at);
	sequence_add(flow, message);
}

bool braid_transport_submit(struct braid_transport *transport, struct braid_message *message,
			    uint64_t now)
{
	struct flow *flow = flow_find(transport, &message->to);

	transport_set_time(transport, now);
	if ((!flow || list_empty(&flow->messages)) &&
	    !tenant_has_room_for_flow(transport, message->tenant))
		return false;
	if (!flow)
		flow = flow_create(transport, &message->to);
	if (!flow || !flow_activate(flow))
		return false;
	flow_add(flow, message);
	return true;
}

uint32_t braid_transport_peer_backlog(struct braid_transport *transport,
				      const struct braid_sockaddr *to)
{
	const struct flow *flow = flow_find(transport, to);

	return flow ? flow->peer_backlog : 0;
}

void message_rewind(struct braid_message *message)
{
	struct flow *flow = message->flow;

	if (message->outstanding)
		resegment_remove(flow, message);
	for (uint64_t psn = max_u64(message->first_psn, flow->una_psn); message->outstanding;
	     psn++) {
		struct sent_frame *frame = flow_frame(flow, psn);

		if (frame->state != FRAME_DONE && frame->message == message)
			frame_complete(flow, frame);
	}
	if (message->has_slot) {
		flow->tx->slots[message->slot / 64] &= ~(1ULL << message->slot % 64);
		flow->tx->slots_used--;
		message->has_slot = false;
	}
	message->first_psn = 0;
	message->segmented = 0;
	message->admitted = false;
	rr_remove(message);
}

static void message_remove(struct braid_message *message)
{
	struct flow *flow = message->flow;

	message_rewind(message);
	rnr_remove(flow, message);
	sequence_remove(flow, message);
	list_remove(&message->flow_entry);
	flow->peer_backlog -= message->peer_requested;
	message->flow = NULL;
	/* Another message may be waiting for the window space or the slot that this one held. */
	if (!list_empty(&flow->messages))
		flow_schedule(flow);
	else
		flow_uncharge(flow);
}

/*
 * Tells the receiver to free what it reserved for a multi-frame message that will never finish. If
 * the WIRE_ABORT cannot be queued, the receiver frees the reservation when the slot is reused, or
 * when the flow has been silent for long enough.
 */
static void send_abort(const struct braid_message *message)
{
	struct braid_transport *transport = message->flow->transport;
	struct tenant *tenant = &transport->tenants[message->tenant];
	struct braid_message *abort_message = NULL;

	if (message->has_slot && quota_allows(tenant->aborts, transport->aborts, MAX_ABORTS))
		abort_message = malloc(sizeof(*abort_message));
	if (!abort_message)
		return;
	tenant->aborts++;
	transport->aborts++;
	*abort_message = (struct braid_message){
		.operation.type = WIRE_ABORT,
		.to = message->to,
		.max_packet = message->max_packet,
		.delay_ack = true,
		.tenant = message->tenant,
		/*
		 * The receiver frees reservations by itself only after a long silence. With a
		 * shorter timeout than the flow's, a brief outage could lose the abort.
		 */
		.timeout = message->flow->timeout_s * SEC,
	};
	flow_add(message->flow, abort_message);
	abort_message->first_psn = message->first_psn;
	abort_message->slot = message->slot;
}

void braid_transport_cancel(struct braid_message *message)
{
	if (!message->flow)
		return;
	send_abort(message);
	message_remove(message);
}

void message_complete(struct braid_message *message, enum transport_status status)
{
	struct braid_transport *transport = message->flow->transport;

	message_remove(message);
	if (message->operation.type == WIRE_ABORT) {
		transport->tenants[message->tenant].aborts--;
		transport->aborts--;
		free(message);
	} else {
		transport->callbacks->done(transport->user, message, status);
	}
}

void message_abort(struct braid_message *message, enum transport_status status)
{
	send_abort(message);
	message_complete(message, status);
}

/* Ages a flow that has no messages: it sends its final UNA, frees its tx_state, and expires. */
static void flow_idle(struct flow *flow)
{
	uint64_t now = flow->transport->now, idle = now - flow->active_at, refresh_at;

	if (idle < IDLE_TIME) {
		flow_arm_timer(flow, flow->active_at + IDLE_TIME);
		return;
	}
	refresh_at = firewall_refresh(flow);
	if (refresh_at == NEVER && idle >= FLOW_EXPIRY_TIME) {
		flow_free(flow);
	} else if (flow->sent_una != (uint32_t)flow->una_psn || !list_empty(&flow->ready_entry)) {
		flow_send_una(flow);
		flow_arm_timer(flow, now + IDLE_TIME / 8);
	} else {
		flow_deactivate(flow);
		flow_arm_timer(flow, refresh_at != NEVER ? refresh_at :
							   flow->active_at + FLOW_EXPIRY_TIME);
	}
}

static void flow_timer_expired(struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, timer);

	if (flow->expiry_check_at <= flow->transport->now)
		liveness_check(flow);
	if (list_empty(&flow->messages)) {
		flow->expiry_check_at = NEVER;
		flow_idle(flow);
		return;
	}
	if (flow->tx->paced_until <= flow->transport->now) {
		flow->tx->paced_until = NEVER;
		flow_schedule(flow);
	}
	flow_arm_timer(flow, flow->tx->paced_until);
	flow_arm_timer(flow, rnr_run(flow));
	flow_arm_timer(flow, recovery_run(flow));
	flow_arm_timer(flow, flow->expiry_check_at);
}

static struct braid_flow_state flow_state(const struct flow *flow)
{
	const struct tx_state *tx = flow->tx;
	struct braid_flow_state state = { .addr = flow->addr, .sent = flow->sent };

	if (!tx)
		return state;
	state.round_trip = tx->rtt.has_sample ? tx->rtt.srtt : 0;
	state.in_flight = tx->in_flight;
	for (size_t i = 0; i < ARRAY_SIZE(tx->paths.state); i++) {
		const struct path *path = &tx->paths.state[i];

		state.paths_working += path->has_delivered && !path->backoff;
		state.paths_failing += !!path->backoff;
	}
	return state;
}

size_t braid_transport_flows(const struct braid_transport *transport, uint64_t first,
			     struct braid_flow_state *states, size_t room)
{
	uint64_t passed = 0;
	size_t count = 0;

	list_for_each(struct flow, flow, &transport->flows, entry) {
		if (count == room)
			break;
		if (passed++ >= first)
			states[count++] = flow_state(flow);
	}
	return count;
}

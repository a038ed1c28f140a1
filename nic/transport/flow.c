// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The lives of flows and of their messages. */
#include "nic/transport/flow.h"

#include <stdlib.h>

/* Just short of where the wire's 32 bits wrap, so that every flow soon crosses it. */
#define FIRST_PSN (UINT32_MAX - 200ULL)
#define FIRST_SERIAL (UINT32_MAX - 100U)

#define RETIRE_TIME (60 * SEC)

/* They outlive their senders' queues, so nothing above bounds them. */
#define MOST_ABANDONS 65536

/* So many losses of one frame, each shown by a short packet that did arrive, are no accident. */
#define TELLING_LOSSES 3

static void flow_fire(struct timer *timer);
static void flow_retire(struct flow *flow);

struct flow *flow_find(struct braid_transport *transport, const struct braid_host *host)
{
	uint64_t hash = hash_host(transport, host);

	hash_for_each_match(link, &transport->flows_by_host, hash) {
		struct flow *flow = container_of(link, struct flow, by_host);

		if (braid_same_host(&flow->host, host))
			return flow;
	}
	return NULL;
}

static struct flow *flow_create(struct braid_transport *transport, const struct braid_host *host)
{
	struct flow *flow;

	/* The quotas leave one idle. */
	if (transport->flows_by_host.count >= BRAID_MAX_PEERS)
		flow_retire(container_of(transport->idle.next, struct flow, in_idle));
	flow = malloc(sizeof(*flow));
	if (!flow)
		return NULL;
	*flow = (struct flow){
		.transport = transport,
		.tenant = transport->tenants,
		.host = *host,
		.id = transport->callbacks->random(transport->user) | 1,
		.floor = FIRST_PSN,
		.next_psn = FIRST_PSN,
		.told_floor = FIRST_PSN,
		.next_serial = FIRST_SERIAL,
		.active_at = transport->now,
		.expiry_check_at = NEVER,
	};
	list_init(&flow->in_ready);
	list_init(&flow->messages);
	list_init(&flow->brief);
	list_init(&flow->bulk);
	list_init(&flow->lanes);
	timer_init(&flow->timer, flow_fire);
	list_append(&transport->flows, &flow->in_transport);
	list_append(&transport->idle, &flow->in_idle);
	hash_insert(&transport->flows_by_host, &flow->by_host, hash_host(transport, host));
	transport->counters.live_peers++;
	return flow;
}

bool flow_rouse(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;
	const struct braid_network *network = transport->network;
	struct flight *flight;

	if (flow->flight)
		return true;
	/* Also retires a new flow that gets no flight. */
	flow_fire_by(flow, transport->now + IDLE_TIME);
	flight = calloc(1, sizeof(*flight));
	if (!flight)
		return false;
	flight->recovery.arrived_serial = flow->next_serial - 1;
	rtt_init(&flight->rtt, &network->traits);
	congestion_init(&flight->congestion, &flight->rtt,
			network->max_packet + network->traits.packet_overhead);
	paths_init(&flight->paths, &flight->rtt, seeded_random(&transport->random));
	flight->paced_until = NEVER;
	flow->flight = flight;
	return true;
}

static void free_flight(struct flow *flow)
{
	flow_sleep(flow);
	if (flow->flight)
		free(flow->flight->frames);
	free(flow->flight);
	flow->flight = NULL;
}

/* It must have no message. */
static void flow_retire(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;

	transport->counters.live_peers--;
	hash_remove(&transport->flows_by_host, &flow->by_host);
	list_remove(&flow->in_transport);
	list_remove(&flow->in_idle);
	timer_cancel(&transport->timers, &flow->timer);
	free_flight(flow);
	free(flow);
}

void flow_destroy(struct flow *flow)
{
	/* Only the transport's own messages can be left. */
	list_for_each(struct braid_message, message, &flow->messages, in_flow)
		message_end(message, WIRE_ABORTED);
	flow_retire(flow);
}

void flow_enqueue(struct flow *flow, struct braid_message *message)
{
	rota_add(flow_rota(flow, message), message);
	flow_wake(flow);
}

void flow_tell_floor(struct flow *flow)
{
	if (flow->told_floor != flow->floor && flow_rouse(flow)) {
		flow->owes_floor = true;
		flow_wake(flow);
	}
}

static void flow_add(struct flow *flow, struct braid_message *message)
{
	uint64_t now = flow->transport->now;

	message->flow = flow;
	message->submitted = now;
	message->first_psn = 0;
	message->cut = 0;
	message->unsettled = 0;
	message->has_slot = false;
	list_init(&message->in_queue);
	list_init(&message->in_rota);
	flow_charge(flow, message->tenant);
	list_append(&flow->messages, &message->in_flow);
	flow->responses += message->operation.type == WIRE_RESPONSE;

	flow->timeout_s = (uint16_t)max_u64(flow->timeout_s, (message->timeout + SEC - 1) / SEC);
	flow->expiry_check_at = min_u64(flow->expiry_check_at, now + message->timeout);
	flow_fire_by(flow, flow->expiry_check_at);
	if (!lane_holds(flow, message))
		flow_enqueue(flow, message);
}

bool braid_transport_submit(struct braid_transport *transport, struct braid_message *message,
			    uint64_t now)
{
	struct flow *flow = flow_find(transport, &message->to);

	transport->now = now;
	if ((!flow || list_empty(&flow->messages)) &&
	    !tenant_has_room_for_flow(transport, message->tenant))
		return false;
	if (!flow)
		flow = flow_create(transport, &message->to);
	if (!flow || !flow_rouse(flow))
		return false;
	flow_add(flow, message);
	return true;
}

uint32_t braid_transport_responses(struct braid_transport *transport, const struct braid_host *to)
{
	const struct flow *flow = flow_find(transport, to);

	return flow ? flow->responses : 0;
}

void message_rewind(struct braid_message *message)
{
	struct flow *flow = message->flow;

	for (uint64_t psn = max_u64(message->first_psn, flow->floor); message->unsettled; psn++) {
		struct sent_frame *frame = flow_frame(flow, psn);

		if (frame->state != FRAME_SETTLED && frame->message == message)
			frame_settle(flow, frame);
	}
	if (message->has_slot) {
		flow->flight->slots[message->slot / 64] &= ~(1ULL << message->slot % 64);
		flow->flight->slots_used--;
		message->has_slot = false;
	}
	message->first_psn = 0;
	message->cut = 0;
	rota_remove(message);
}

static void message_remove(struct braid_message *message)
{
	struct flow *flow = message->flow;

	message_rewind(message);
	lane_forget(flow, message);
	list_remove(&message->in_flow);
	flow->responses -= message->operation.type == WIRE_RESPONSE;
	message->flow = NULL;
	/* Its share of the window, or its slot, may be what another was waiting for. */
	if (!list_empty(&flow->messages))
		flow_wake(flow);
	else
		flow_discharge(flow);
}

/*
 * Tells the receiver to free what it reserved for a message that will stay
 * unfinished. Short of room, the slot's next user or our silence tells it.
 */
static void send_abandon(const struct braid_message *message)
{
	struct braid_transport *transport = message->flow->transport;
	struct tenant *tenant = &transport->tenants[message->tenant];
	struct braid_message *notice = NULL;

	if (message->has_slot && quota_allows(tenant->abandons, transport->abandons, MOST_ABANDONS))
		notice = malloc(sizeof(*notice));
	if (!notice)
		return;
	tenant->abandons++;
	transport->abandons++;
	*notice = (struct braid_message){
		.operation.type = WIRE_ABANDON,
		.to = message->to,
		.max_packet = message->max_packet,
		.lazy = true,
		.tenant = message->tenant,
		/* Any shorter outage would end the notice without being silence enough. */
		.timeout = message->flow->timeout_s * SEC,
	};
	flow_add(message->flow, notice);
	notice->first_psn = message->first_psn;
	notice->slot = message->slot;
}

void braid_transport_cancel(struct braid_message *message)
{
	if (!message->flow)
		return;
	send_abandon(message);
	message_remove(message);
}

void message_end(struct braid_message *message, unsigned int outcome)
{
	struct braid_transport *transport = message->flow->transport;

	if (outcome >= BRAID_UNREADABLE)
		send_abandon(message);
	message_remove(message);
	if (message->operation.type == WIRE_ABANDON) {
		transport->tenants[message->tenant].abandons--;
		transport->abandons--;
		free(message);
	} else {
		transport->callbacks->done(transport->user, message, outcome);
	}
}

static enum braid_outcome diagnose(const struct flow *flow, uint64_t timeout)
{
	const struct recovery *recovery = &flow->flight->recovery;

	if (recovery->floor_losses >= TELLING_LOSSES &&
	    recovery->floor_lost_at + timeout / 2 >= flow->transport->now)
		return BRAID_LARGE_LOST;
	return flow->answered ? BRAID_STOPPED_ANSWERING : BRAID_NEVER_ANSWERED;
}

/* A queue pair that gives up on a peer should not have to wait out each later message too. */
static void doom_followers(struct flow *flow, const struct braid_message *first)
{
	for (struct list *at = first->in_flow.next; at != &flow->messages; at = at->next) {
		struct braid_message *message = container_of(at, struct braid_message, in_flow);

		if (message->operation.source_nonce == first->operation.source_nonce &&
		    message->operation.target_nonce == first->operation.target_nonce &&
		    message->operation.type != WIRE_ABANDON && message->timeout == first->timeout)
			message->submitted = 0;
	}
}

/*
 * A message lasts for as long as the floor keeps moving. Answers that leave the
 * oldest frame unsettled do not count, or a path that loses only large packets
 * would hold it for ever.
 */
static void expire_messages(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;

	flow->expiry_check_at = NEVER;
	list_for_each(struct braid_message, message, &flow->messages, in_flow) {
		/* A link that came back just in time gets a probe, and a resend, to show it. */
		uint64_t due = max_u64(message->submitted, flow->heard_at) + message->timeout +
			       min_u64(message->timeout, 2 * LONGEST_PROBE_WAIT);

		if (due > transport->now) {
			/* The slack lets one pass end many. */
			due += min_u64(message->timeout / 64, 100 * MSEC);
			flow->expiry_check_at = min_u64(flow->expiry_check_at, due);
			continue;
		}
		if (message->submitted && message->operation.type != WIRE_ABANDON)
			doom_followers(flow, message);
		transport->counters.timeouts++;
		message_end(message, diagnose(flow, message->timeout));
	}
}

static void flow_idle(struct flow *flow)
{
	uint64_t quiet = flow->transport->now - flow->active_at;

	if (quiet >= RETIRE_TIME) {
		flow_retire(flow);
		return;
	}
	if (quiet < IDLE_TIME) {
		flow_fire_by(flow, flow->active_at + IDLE_TIME);
	} else if (flow->told_floor != flow->floor) {
		flow_tell_floor(flow);
		flow_fire_by(flow, flow->transport->now + IDLE_TIME / 8);
	} else {
		free_flight(flow);
		flow_fire_by(flow, flow->active_at + RETIRE_TIME);
	}
}

static void flow_fire(struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, timer);

	if (flow->expiry_check_at <= flow->transport->now)
		expire_messages(flow);
	if (list_empty(&flow->messages)) {
		flow->expiry_check_at = NEVER;
		flow_idle(flow);
		return;
	}
	if (flow->flight->paced_until <= flow->transport->now) {
		flow->flight->paced_until = NEVER;
		flow_wake(flow);
	}
	flow_fire_by(flow, flow->flight->paced_until);
	flow_fire_by(flow, lanes_run(flow));
	flow_fire_by(flow, recovery_run(flow));
	flow_fire_by(flow, flow->expiry_check_at);
}

static struct braid_flow_state state_of(const struct flow *flow)
{
	const struct flight *flight = flow->flight;
	struct braid_flow_state state = { .host = flow->host, .sent = flow->sent };

	if (!flight)
		return state;
	state.round_trip = flight->rtt.epoch_ends ? flight->rtt.smoothed : 0;
	state.in_flight = flight->cost;
	for (size_t i = 0; i < ARRAY_SIZE(flight->paths.all); i++) {
		const struct path *path = &flight->paths.all[i];

		state.paths_working += path->has_delivered && !path->strikes;
		state.paths_failing += !!path->strikes;
	}
	return state;
}

size_t braid_transport_flows(const struct braid_transport *transport, uint64_t first,
			     struct braid_flow_state *states, size_t room)
{
	uint64_t passed = 0;
	size_t count = 0;

	list_for_each(struct flow, flow, &transport->flows, in_transport) {
		if (count == room)
			break;
		if (passed++ >= first)
			states[count++] = state_of(flow);
	}
	return count;
}

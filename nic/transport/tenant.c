// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/flow.h"

void tenants_init(struct braid_transport *transport)
{
	for (size_t i = 0; i < BRAID_TENANTS; i++) {
		list_init(&transport->tenants[i].in_ready);
		list_init(&transport->tenants[i].ready);
	}
}

bool tenant_has_room_for_flow(const struct braid_transport *transport, uint8_t tenant)
{
	return quota_allows(transport->tenants[tenant].busy_flows, transport->busy_flows,
			    BRAID_MAX_PEERS);
}

static void flow_hand_over(struct flow *flow, struct tenant *tenant)
{
	bool moves = flow->tenant != tenant && !list_empty(&flow->in_ready);

	if (moves)
		flow_sleep(flow);
	flow->tenant = tenant;
	tenant->busy_flows++;
	if (moves)
		flow_wake(flow);
}

/* A flow that tenants share goes to the one with the fewest, where its turn comes soonest. */
void flow_charge(struct flow *flow, uint8_t tenant)
{
	struct braid_transport *transport = flow->transport;
	struct tenant *user = &transport->tenants[tenant];

	if (list_empty(&flow->messages)) {
		list_remove(&flow->in_idle);
		transport->busy_flows++;
		flow_hand_over(flow, user);
	} else if (user->busy_flows + 1 < flow->tenant->busy_flows) {
		flow->tenant->busy_flows--;
		flow_hand_over(flow, user);
	}
}

void flow_discharge(struct flow *flow)
{
	flow->tenant->busy_flows--;
	flow->transport->busy_flows--;
	list_append(&flow->transport->idle, &flow->in_idle);
}

void flow_wake(struct flow *flow)
{
	struct tenant *tenant = flow->tenant;

	if (!list_empty(&flow->in_ready))
		return;
	if (list_empty(&tenant->ready))
		list_append(&flow->transport->ready, &tenant->in_ready);
	list_append(&tenant->ready, &flow->in_ready);
}

void flow_sleep(struct flow *flow)
{
	list_remove(&flow->in_ready);
	if (list_empty(&flow->tenant->ready))
		list_remove(&flow->tenant->in_ready);
}

void flow_yield(struct flow *flow)
{
	list_move_to_end(&flow->tenant->ready, &flow->in_ready);
	list_move_to_end(&flow->transport->ready, &flow->tenant->in_ready);
}

struct flow *flow_next(const struct braid_transport *transport)
{
	const struct tenant *tenant = container_of(transport->ready.next, struct tenant, in_ready);

	return container_of(tenant->ready.next, struct flow, in_ready);
}

void rota_add(struct list *rota, struct braid_message *message)
{
	rota_remove(message);
	list_for_each(struct braid_message, first, rota, in_rota) {
		if (first->tenant == message->tenant) {
			list_append(&first->in_queue, &message->in_queue);
			return;
		}
	}
	list_append(rota, &message->in_rota);
}

void rota_give_way(struct braid_message *message)
{
	struct braid_message *next = list_first(&message->in_queue, struct braid_message, in_queue);

	if (!next || list_empty(&message->in_rota))
		return;
	list_prepend(&message->in_rota, &next->in_rota);
	list_remove(&message->in_rota);
}

void rota_remove(struct braid_message *message)
{
	rota_give_way(message);
	list_remove(&message->in_rota);
	list_remove(&message->in_queue);
}

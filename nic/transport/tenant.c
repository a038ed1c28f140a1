// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Implements the scheduling between tenants that tenant.h describes. */
#include "nic/transport/flow.h"

void tenants_init(struct braid_transport *transport)
{
	for (size_t i = 0; i < BRAID_TENANTS; i++) {
		list_init(&transport->tenants[i].ready_entry);
		list_init(&transport->tenants[i].ready);
	}
}

bool tenant_has_room_for_flow(const struct braid_transport *transport, uint8_t tenant)
{
	return quota_allows(transport->tenants[tenant].busy_flows, transport->busy_flows,
			    BRAID_MAX_PEERS);
}

static void flow_set_tenant(struct flow *flow, struct tenant *tenant)
{
	bool moves = flow->tenant != tenant && !list_empty(&flow->ready_entry);

	if (moves)
		flow_deschedule(flow);
	flow->tenant = tenant;
	tenant->busy_flows++;
	if (moves)
		flow_schedule(flow);
}

/* A shared flow moves to the tenant with the fewest busy flows, where it is served most often. */
void flow_charge(struct flow *flow, uint8_t tenant)
{
	struct braid_transport *transport = flow->transport;
	struct tenant *user = &transport->tenants[tenant];

	if (list_empty(&flow->messages)) {
		list_remove(&flow->idle_entry);
		transport->busy_flows++;
		flow_set_tenant(flow, user);
	} else if (user->busy_flows + 1 < flow->tenant->busy_flows) {
		flow->tenant->busy_flows--;
		flow_set_tenant(flow, user);
	}
}

void flow_uncharge(struct flow *flow)
{
	flow->tenant->busy_flows--;
	flow->transport->busy_flows--;
	list_append(&flow->transport->idle, &flow->idle_entry);
}

void flow_schedule(struct flow *flow)
{
	struct tenant *tenant = flow->tenant;

	if (!list_empty(&flow->ready_entry))
		return;
	if (list_empty(&tenant->ready))
		list_append(&flow->transport->ready, &tenant->ready_entry);
	list_append(&tenant->ready, &flow->ready_entry);
}

void flow_deschedule(struct flow *flow)
{
	list_remove(&flow->ready_entry);
	if (list_empty(&flow->tenant->ready))
		list_remove(&flow->tenant->ready_entry);
}

void flow_yield(struct flow *flow)
{
	list_move_to_end(&flow->tenant->ready, &flow->ready_entry);
	list_move_to_end(&flow->transport->ready, &flow->tenant->ready_entry);
}

struct flow *flow_next(const struct braid_transport *transport)
{
	const struct tenant *tenant = container_of(transport->ready.next, struct tenant,
						   ready_entry);

	return container_of(tenant->ready.next, struct flow, ready_entry);
}

void rr_add(struct list *queue, struct braid_message *message)
{
	rr_remove(message);
	list_for_each(struct braid_message, first, queue, rr_entry) {
		if (first->tenant == message->tenant) {
			list_append(&first->queue_entry, &message->queue_entry);
			return;
		}
	}
	list_append(queue, &message->rr_entry);
}

void rr_rotate(struct braid_message *message)
{
	struct braid_message *next = list_first(&message->queue_entry, struct braid_message,
						queue_entry);

	if (!next || list_empty(&message->rr_entry))
		return;
	list_prepend(&message->rr_entry, &next->rr_entry);
	list_remove(&message->rr_entry);
}

void rr_remove(struct braid_message *message)
{
	rr_rotate(message);
	list_remove(&message->rr_entry);
	list_remove(&message->queue_entry);
}

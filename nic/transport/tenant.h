/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Every message has a tenant. Tenants take turns at the link, and within each
 * flow, so that one gains nothing by having more messages or more peers.
 */
#ifndef BRAID_TRANSPORT_TENANT_H
#define BRAID_TRANSPORT_TENANT_H

#include "lib/quota.h"
#include "nic/transport/transport.h"

struct tenant {
	struct list in_ready; /* on the transport's list, while it has a flow that is ready */
	struct list ready; /* its flows that may have something to send */
	uint32_t busy_flows; /* those that have messages */
	uint32_t abandons; /* under way */
};

void tenants_init(struct braid_transport *transport);

bool tenant_has_room_for_flow(const struct braid_transport *transport, uint8_t tenant);
/* Before a tenant adds a message to the flow, and whenever it sends by it. */
void flow_charge(struct flow *flow, uint8_t tenant);
/* Once its last message has left. */
void flow_discharge(struct flow *flow);

/* It may have something to send; it has nothing; it has had its turn. */
void flow_wake(struct flow *flow);
void flow_sleep(struct flow *flow);
void flow_yield(struct flow *flow);
/* The flow whose turn it is. One must be ready. */
struct flow *flow_next(const struct braid_transport *transport);

/*
 * A rota is a list of messages with bytes to cut, and has one for each tenant.
 * The tenant's others stand behind that one, in a ring.
 */
void rota_add(struct list *rota, struct braid_message *message);
/* Also takes a message out of a lane. Harmless if it is in neither. */
void rota_remove(struct braid_message *message);
/* Sends a message behind its tenant's others. */
void rota_give_way(struct braid_message *message);

#endif

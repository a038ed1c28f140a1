/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Fair scheduling between tenants. A tenant is one user of the NIC, such as a process, and every
 * message belongs to one. Tenants are served round-robin, both on the link and within each flow, so
 * that a tenant gains no bandwidth by having more messages or more peers.
 */
#ifndef BRAID_NIC_TRANSPORT_TENANT_H
#define BRAID_NIC_TRANSPORT_TENANT_H

#include "util/quota.h"
#include "nic/transport/transport.h"

struct tenant {
	struct list ready_entry; /* on the transport's ready list, while it has a scheduled flow */
	struct list ready; /* its scheduled flows, which may have something to send */
	uint32_t busy_flows; /* how many flows with messages are charged to the tenant */
	uint32_t aborts; /* unfinished WIRE_ABORT messages */
	uint64_t probes_scheduled_until; /* the rate limit for TLPs: see recovery.c */
};

void tenants_init(struct braid_transport *transport);

bool tenant_has_room_for_flow(const struct braid_transport *transport, uint8_t tenant);
/*
 * Decides which tenant the flow is charged to. Called before a tenant adds a message to the flow,
 * and whenever the flow sends a new frame for a tenant.
 */
void flow_charge(struct flow *flow, uint8_t tenant);
/* Moves a flow to the idle list, after its last message has ended. */
void flow_uncharge(struct flow *flow);

/* Adds the flow to its tenant's round robin, because it may have something to send. */
void flow_schedule(struct flow *flow);
void flow_deschedule(struct flow *flow);
/* Moves the flow, and its tenant, to the back of their round robins. */
void flow_yield(struct flow *flow);
/* Returns the flow that sends next. At least one flow must be scheduled. */
struct flow *flow_next(const struct braid_transport *transport);

/*
 * A flow's small_q and large_q are two-level round robins. The queue itself links one message of
 * each tenant, through rr_entry. The tenant's other messages form a ring with that message, through
 * queue_entry.
 */
void rr_add(struct list *queue, struct braid_message *message);
/* Removes the message from its round robin or its RNR queue, if it is in one. */
void rr_remove(struct braid_message *message);
/* Lets the tenant's next message take this message's place in the round robin. */
void rr_rotate(struct braid_message *message);

#endif

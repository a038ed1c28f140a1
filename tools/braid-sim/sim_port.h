/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A minimal stand-in for nic/core/ in the allreduce scenario. It executes the sends, writes and
 * reads of a collective member or switch directly on simulated transports, one for each link.
 */
#ifndef BRAID_SIM_SIM_PORT_H
#define BRAID_SIM_SIM_PORT_H

#include "collective/transport.h"
#include "tools/braid-sim/host.h"

struct sim_port {
	struct coll_transport port;
	struct fabric *fabric;
	void (*receive)(struct sim_port *nic, const struct braid_address *from, const void *message,
			size_t length);
	/*
	 * The bytes of incoming writes. They are compared with the target memory, and not stored.
	 */
	uint64_t written;
	struct list work_requests;
	struct list keepalives; /* never completed, because no peer dies in this scenario */
};

/* The user argument of these callbacks is the object above. */
extern const struct braid_transport_user sim_port_callbacks;

void sim_port_init(struct sim_port *nic, struct fabric *fabric);
/* Fails all outstanding transfers, so that the transports can be destroyed. */
void sim_port_cancel(struct sim_port *nic);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One transport, with the NIC that joins it to the fabric and the timer that drives it. */
#ifndef BRAID_SIM_HOST_H
#define BRAID_SIM_HOST_H

#include "nic/transport/transport.h"
#include "tools/braid-sim/fabric.h"

struct host_config {
	uint32_t burst; /* packets */
	uint32_t paths;
	bool untold; /* of the fabric, like a host on sockets */
	const struct braid_transport_user *callbacks;
	void *user;
};

struct host {
	struct station station;
	struct braid_network network;
	struct braid_transport *transport;
	struct fabric *fabric;
	struct timer wake;

	struct datagram *blank; /* what buffer() gave out, until it is sent */
	bool refused; /* a buffer, since the link was last idle */
	uint32_t burst;
	uint32_t burst_left;
	uint64_t burst_at;
};

void host_init(struct host *host, struct fabric *fabric, uint32_t slot,
	       const struct host_config *config);
void host_free(struct host *host);

struct host *host_at(const struct fabric *fabric, const struct braid_host *address);

static inline struct host *host_facing(const struct host *host)
{
	return container_of(host->station.facing, struct host, station);
}

/* The message needs only its operation and timeout. */
void host_submit(struct host *host, struct braid_message *message, const struct host *to);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A simulated host: one instance of the real transport, its link to the fabric, and its timer. */
#ifndef BRAID_SIM_HOST_H
#define BRAID_SIM_HOST_H

#include "nic/transport/transport.h"
#include "tools/braid-sim/fabric.h"

/* So many full packets fit one GSO datagram. */
#define MAX_BURST (BRAID_MAX_PACKET / DATAGRAM_MAX_LENGTH)

struct host_config {
	uint32_t burst; /* how many packets the link takes at once */
	uint32_t paths;
	uint32_t rmem_max; /* the host's net.core.rmem_max */
	const struct braid_transport_user *callbacks;
	void *user;
};

struct host {
	struct end_node end_node;
	struct braid_link network;
	struct braid_transport *transport;
	struct dctcp *dctcp; /* the connection that sends in place of the transport, or NULL */
	struct fabric *fabric;
	struct timer wake;

	struct datagram *tx_buffer; /* the packet that the transport is building */
	bool backed_up; /* the transport was denied a buffer, and must run when the link is idle */
	uint32_t burst;
	uint32_t burst_left;
	uint64_t burst_at;
};

void host_init(struct host *host, struct fabric *fabric, uint32_t slot,
	       const struct host_config *config);
void host_free(struct host *host);

struct host *host_at(const struct fabric *fabric, const struct braid_sockaddr *address);

static inline struct host *host_facing(const struct host *host)
{
	return container_of(host->end_node.facing, struct host, end_node);
}

static inline bool host_link_is_busy(const struct host *host)
{
	return host->fabric->ports[host->end_node.slot].sending;
}

/* Submits a message. The caller sets its operation and timeout, and this sets its destination. */
void host_submit(struct host *host, struct braid_message *message, const struct host *to);

#endif

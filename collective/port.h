/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What members and switches need of a NIC. A queue pair is one port; the simulator has another. */
#ifndef BRAID_COLLECTIVE_PORT_H
#define BRAID_COLLECTIVE_PORT_H

#include "collective/wire.h"
#include "lib/list.h"
#include "uapi/braid_queue.h"

/* One operation of the NIC. It and its bytes stay until done() is called. */
struct coll_transfer {
	enum braid_opcode opcode; /* SEND, READ, WRITE or PROBE */
	struct braid_address peer;
	void *bytes;
	size_t length;
	struct coll_window remote;
	void (*done)(struct coll_transfer *transfer, enum braid_status status);
	struct list link; /* these two are the port's */
	void *lane;
};

struct coll_port {
	uint8_t wire_version; /* the NIC's */
	/* Cannot fail, and does not call done() before it returns. */
	void (*post)(struct coll_port *port, struct coll_transfer *transfer);
};

/* Its largest packet is not known until it has been heard from. */
static inline struct braid_address coll_switch_address(const struct coll_port *port,
						       const struct braid_host *host)
{
	struct braid_address address = {
		.port = htole16(host->port),
		.max_packet = htole16(BRAID_MIN_PACKET),
		.qp = htole16(COLL_SWITCH_QP),
		.wire_version = port->wire_version,
		.nonce = htole64(COLL_SWITCH_NONCE),
	};

	memcpy(address.ip, &host->ip, sizeof(address.ip));
	return address;
}

/* How often a group's neighbours are asked whether they live. */
static inline uint64_t coll_probe_interval(uint64_t timeout)
{
	return min_u64(timeout / 4, SEC / 2);
}

#endif

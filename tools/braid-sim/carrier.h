/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Does for a member or a switch what a NIC would, on a transport for each of its links. */
#ifndef BRAID_SIM_CARRIER_H
#define BRAID_SIM_CARRIER_H

#include "collective/port.h"
#include "tools/braid-sim/host.h"

struct carrier {
	struct coll_port port;
	struct fabric *fabric;
	void (*receive)(struct carrier *carrier, const struct braid_address *from,
			const void *message, size_t length);
	/* Writes are not stored: they must equal what is there. These are their bytes so far. */
	uint64_t written;
	struct list errands;
};

/* Their user is the struct carrier. */
extern const struct braid_transport_user carrier_callbacks;

void carrier_init(struct carrier *carrier, struct fabric *fabric);
/* Fails its transfers, so that the transports can be destroyed. */
void carrier_cancel(struct carrier *carrier);

#endif

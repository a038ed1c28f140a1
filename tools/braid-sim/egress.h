/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The queues of a switch port: what they admit, trim and mark, and which packet leaves next. */
#ifndef BRAID_SIM_EGRESS_H
#define BRAID_SIM_EGRESS_H

#include "tools/braid-sim/datagram.h"
#include "tools/braid-sim/series.h"
#include "tools/braid-sim/world.h"

/* What all the ports of a fabric share. */
struct switching {
	struct world *world;
	struct datagram_pool pool;
	bool trims;

	uint64_t trimmed, dropped, marked;
	uint64_t deepest; /* data queue, in bytes */
	struct series depth; /* of whichever data queue is deepest at the time */
};

struct egress {
	struct datagram_queue data;
	struct datagram_queue priority; /* used only with trimming */
	uint32_t bdp; /* the link's rate times the fabric's round trip, in bytes */
	uint32_t priority_run; /* packets served since the last of data */
};

/* Takes the datagram, to queue, trim or drop. */
void egress_admit(struct switching *switching, struct egress *egress, struct datagram *datagram);
/* Returns NULL if both queues are empty. */
struct datagram *egress_next(struct switching *switching, struct egress *egress);

#endif

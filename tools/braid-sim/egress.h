/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The egress queues of a switch port: drop-tail or packet trimming, ECN marking, and scheduling. */
#ifndef BRAID_SIM_EGRESS_H
#define BRAID_SIM_EGRESS_H

#include "tools/braid-sim/datagram.h"
#include "tools/braid-sim/series.h"
#include "tools/braid-sim/event_loop.h"

/* A switch trims a packet to this length, which holds the header of a full packet of any kind. */
#define TRIMMED_LENGTH 96

/* The settings and statistics that all ports of a fabric share. */
struct switching {
	struct event_loop *loop;
	struct datagram_pool pool;
	bool trims;
	bool marks;

	uint64_t trimmed, dropped, marked;
	uint64_t deepest; /* the peak depth of any data queue, in bytes */
	struct series depth; /* the depth of the deepest data queue over time */
};

struct egress {
	struct datagram_queue data;
	struct datagram_queue priority; /* used only with trimming */
	uint32_t bdp; /* the link's rate times the fabric's round trip, in bytes */
	uint32_t priority_streak; /* priority packets sent since the last data packet */
};

/* Takes ownership of the datagram, and queues, trims or drops it. */
void egress_admit(struct switching *switching, struct egress *egress, struct datagram *datagram);
/* Dequeues the next packet to send. Returns NULL if both queues are empty. */
struct datagram *egress_next(struct switching *switching, struct egress *egress);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Decides when a flow's send window lets a packet go. Pacing spreads a window over a long RTT, so
 * that it fits small queues and socket buffers, and gives a window of less than one packet a rate.
 */
#ifndef BRAID_NIC_TRANSPORT_PACING_H
#define BRAID_NIC_TRANSPORT_PACING_H

#include "nic/transport/congestion.h"

struct pacing {
	uint64_t sent_at; /* when the last frame was sent */
	uint64_t drained_at; /* when all that was sent would have left at the pacing rate */
	uint8_t dither; /* randomises the delay of a small window; drawn anew for each packet */
};

/*
 * Returns when a packet of this cost may be sent, or NEVER to wait for an ACK. A time that is not
 * after now means at once.
 */
uint64_t pacing_send_time(const struct pacing *pacing, const struct congestion *congestion,
			  uint32_t in_flight, uint32_t cost, uint64_t now);
void pacing_sent(struct pacing *pacing, const struct congestion *congestion, uint32_t cost,
		 uint8_t dither, uint64_t now);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Packetization layer path MTU discovery (RFC 8899), which needs no ICMP. A flow starts at the
 * link's largest packet, falls to BASE_PLPMTU when it detects a black hole, and does a binary
 * search upwards from there. The probes are data packets, so a flow with no large messages sends
 * none. All sizes are UDP payload sizes.
 */
#ifndef BRAID_NIC_TRANSPORT_PMTU_H
#define BRAID_NIC_TRANSPORT_PMTU_H

#include "nic/link/link.h"

/*
 * This is the size that the RFC recommends. Any ACK fits, and so does any operation that must be a
 * single frame.
 */
#define BASE_PLPMTU 1200

struct pmtu {
	uint64_t probe_at; /* no probe leaves before this; NEVER until a black hole is detected */
	uint32_t round_pkt_num; /* losses of earlier packets belong to a round already counted */
	uint16_t size; /* the PLPMTU */
	uint16_t search_high; /* the largest size that is not known to fail */
	uint16_t probe_size;
	uint16_t lost_size; /* the largest size lost in the rounds counted */
	uint8_t lost_rounds; /* RTTs with losses, since a packet of lost_size was last delivered */
};

void pmtu_init(struct pmtu *pmtu, uint32_t max_packet, uint32_t next_pkt_num);
void pmtu_delivered(struct pmtu *pmtu, uint32_t size, uint32_t max_packet, uint64_t now);
void pmtu_lost(struct pmtu *pmtu, uint32_t size, uint32_t pkt_num, uint32_t next_pkt_num,
	       uint32_t max_packet, uint64_t now);
void pmtu_probe_sent(struct pmtu *pmtu, uint64_t now);

/* Returns the size limit for the next packet of new frames. Above pmtu->size, it is a probe. */
static inline uint32_t pmtu_limit(const struct pmtu *pmtu, uint64_t now)
{
	return now >= pmtu->probe_at ? pmtu->probe_size : pmtu->size;
}

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/pmtu.h"

/* A size that is lost in this many consecutive RTTs, while ACKs arrive, exceeds the path MTU. */
#define MAX_PROBES 4

/* The search ends when fewer than this many bytes are left to gain. */
#define SEARCH_RESOLUTION 8

/* The path MTU can grow, so the search starts again after this time. */
#define PMTU_RAISE_TIMER (600 * SEC)

/*
 * A probe whose message is cancelled is neither acknowledged nor lost, so the next probe may go
 * after this time regardless.
 */
#define PROBE_TIMER SEC

#define MAX_PACKETS_IN_FLIGHT 16384

void pmtu_init(struct pmtu *pmtu, uint32_t max_packet, uint32_t next_pkt_num)
{
	*pmtu = (struct pmtu){
		.probe_at = NEVER,
		.round_pkt_num = next_pkt_num,
		.size = (uint16_t)max_packet,
	};
}

static void choose_probe(struct pmtu *pmtu, uint32_t max_packet, uint64_t now)
{
	if (pmtu->search_high >= pmtu->size + SEARCH_RESOLUTION) {
		pmtu->probe_size = (uint16_t)((pmtu->size + pmtu->search_high + 1) / 2);
		pmtu->probe_at = now;
	} else {
		pmtu->probe_size = pmtu->search_high = (uint16_t)max_packet;
		pmtu->probe_at = pmtu->size < max_packet ? now + PMTU_RAISE_TIMER : NEVER;
	}
}

static void reset_losses(struct pmtu *pmtu)
{
	pmtu->lost_rounds = 0;
	pmtu->lost_size = 0;
}

void pmtu_delivered(struct pmtu *pmtu, uint32_t size, uint32_t max_packet, uint64_t now)
{
	if (size >= pmtu->lost_size)
		reset_losses(pmtu);
	if (size <= pmtu->size)
		return;
	reset_losses(pmtu);
	pmtu->size = (uint16_t)size;
	/* If the message was too short to fill the probe, the same size must be tried again. */
	if (size < pmtu->probe_size)
		pmtu->probe_at = now;
	else
		choose_probe(pmtu, max_packet, now);
}

void pmtu_lost(struct pmtu *pmtu, uint32_t size, uint32_t pkt_num, uint32_t next_pkt_num,
	       uint32_t max_packet, uint64_t now)
{
	/*
	 * Count one loss per RTT. A packet number that seems far older than round_pkt_num is in
	 * fact newer, and has wrapped.
	 */
	if (size <= BASE_PLPMTU || pmtu->round_pkt_num - pkt_num - 1 < MAX_PACKETS_IN_FLIGHT)
		return;
	pmtu->round_pkt_num = next_pkt_num;
	if (size > pmtu->size)
		pmtu->probe_at = now;
	/*
	 * Losses within the PLPMTU suggest a black hole, so they are not added to losses of probes.
	 */
	if ((size > pmtu->size) != (pmtu->lost_size > pmtu->size))
		reset_losses(pmtu);
	pmtu->lost_size = (uint16_t)max_u64(pmtu->lost_size, size);
	if (++pmtu->lost_rounds < MAX_PROBES)
		return;

	if (size > pmtu->size) {
		pmtu->search_high = pmtu->lost_size - 1;
		choose_probe(pmtu, max_packet, now);
	} else {
		/* Random loss can look like a black hole, so the old size is the first probe. */
		pmtu->probe_size = pmtu->search_high = pmtu->size;
		pmtu->size = BASE_PLPMTU;
		pmtu->probe_at = now;
	}
	reset_losses(pmtu);
}

void pmtu_probe_sent(struct pmtu *pmtu, uint64_t now)
{
	pmtu->probe_at = now + PROBE_TIMER;
}

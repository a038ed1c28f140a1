// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/pacing.h"

/* In a window of fewer packets than this, the last fraction of a packet is used by pacing. */
#define PACED_PACKETS 8
#define MAX_PACING_DELAY (50 * MSEC)

/*
 * A flow may be this far ahead of its pacing rate, so a window is never spread over a shorter RTT.
 * It then waits until it is half as far ahead, which leaves room for a GSO batch.
 */
#define MAX_BURST_TIME (500 * USEC)

/* Returns how long to wait with a packet for which the window has only part of the room. */
static uint64_t small_window_delay(const struct pacing *pacing, const struct congestion *congestion,
				   uint32_t cost)
{
	const struct rtt *rtt = congestion->rtt;
	uint64_t delay = min_u64(rtt->latest, rtt->srtt) * cost / congestion->send_window;

	/* Vary the delay by 50% either way, or senders that started together stay synchronised. */
	if (cost > congestion->send_window)
		delay = delay / 2 + delay * pacing->dither / UINT8_MAX;
	return min_u64(delay, MAX_PACING_DELAY);
}

uint64_t pacing_send_time(const struct pacing *pacing, const struct congestion *congestion,
			  uint32_t in_flight, uint32_t cost, uint64_t now)
{
	const struct rtt *rtt = congestion->rtt;
	uint32_t send_window = congestion->send_window;

	if (in_flight + cost <= send_window)
		return pacing->drained_at > now + MAX_BURST_TIME ?
			       pacing->drained_at - MAX_BURST_TIME / 2 :
			       0;
	/*
	 * Wait for an ACK if the window is full, or is so large that a fraction of a packet does
	 * not matter, or if the delay would be shorter than the hosts' jitter.
	 */
	if (in_flight && (in_flight >= send_window || send_window / PACED_PACKETS >= cost ||
			  rtt->srtt < rtt->jitter))
		return NEVER;
	return pacing->sent_at + small_window_delay(pacing, congestion, cost);
}

/* The pacing rate sends a window in three quarters of the base RTT, so ACKs remain the clock. */
void pacing_sent(struct pacing *pacing, const struct congestion *congestion, uint32_t cost,
		 uint8_t dither, uint64_t now)
{
	const struct rtt *rtt = congestion->rtt;

	pacing->sent_at = now;
	pacing->dither = dither;
	if (cost && rtt->lowest > MAX_BURST_TIME)
		pacing->drained_at = max_u64(pacing->drained_at, now) +
				     rtt->lowest * 3 / 4 * min_u64(cost, congestion->send_window) /
					     congestion->send_window;
}

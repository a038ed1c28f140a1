// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Computes the receive window (rwnd) that each ACK advertises. A receiver divides its buffer
 * equally among its active senders. That resolves an incast in one RTT, where the senders'
 * congestion control alone would need many.
 */
#include "nic/transport/rx_flow.h"

/* A larger window would only push the data out of the CPU caches. */
#define MAX_RWND (2 * MIB)

/* A sender that set WIRE_MORE stays active for this long, which exceeds any pacing delay. */
#define BACKLOG_TIME (100 * MSEC)
/*
 * Any other sender may only be waiting for a CPU. The receiver cannot see that wait, so it allows a
 * multiple of its own, up to a time slice.
 */
#define FINISHED_HOST_DELAYS 8
#define MAX_FINISHED_TIME (4 * MSEC)
/* The peak of the host's delay fades by this fraction with each packet. */
#define HOST_DELAY_DECAY 1024

void rwnd_add_sender(struct rx_flow *rx_flow, size_t length)
{
	struct braid_transport *transport = rx_flow->transport;
	struct senders *senders = &transport->senders;

	/* Loopback packets use no socket buffer, and a lone short packet uses hardly any. */
	if (braid_sockaddr_equal(&rx_flow->addr, &transport->link->local) ||
	    (!rx_flow->more && length < BRAID_MIN_PACKET && list_empty(&rx_flow->sender_entry)))
		return;
	senders->host_delay =
		max_u64(senders->host_delay - senders->host_delay / HOST_DELAY_DECAY,
			transport->now - rx_flow->arrived_at + transport->link->send_delay);
	rx_flow->counted_until =
		transport->now +
		(rx_flow->more ?
			 BACKLOG_TIME :
			 min_u64(FINISHED_HOST_DELAYS * senders->host_delay, MAX_FINISHED_TIME));
	timer_reduce(&transport->timers, &rx_flow->timer, rx_flow->counted_until);
	if (!list_empty(&rx_flow->sender_entry))
		return;
	list_append(&senders->list, &rx_flow->sender_entry);
	senders->count++;
	senders->peak = (uint32_t)max_u64(senders->peak, senders->count);
}

void rwnd_remove_sender(struct rx_flow *rx_flow)
{
	struct senders *senders = &rx_flow->transport->senders;

	rx_flow->counted_until = NEVER;
	if (list_empty(&rx_flow->sender_entry))
		return;
	list_remove(&rx_flow->sender_entry);
	senders->count--;

	/*
	 * Send window updates when a quarter of the senders have finished. A paced sender would
	 * otherwise wait out its whole delay while the link is idle.
	 */
	if (4 * senders->count > 3 * senders->peak)
		return;
	senders->peak = senders->count;
	list_for_each(struct rx_flow, other, &senders->list, sender_entry)
		if (other->more)
			rx_flow_ack_now(other);
}

uint32_t rwnd_for(const struct rx_flow *rx_flow)
{
	const struct braid_transport *transport = rx_flow->transport;
	uint32_t senders = transport->senders.count + list_empty(&rx_flow->sender_entry);

	return (uint32_t)min_u64(transport->link->attr.rcvbuf / senders, MAX_RWND);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A receiver divides its room equally among those who are sending to it. That
 * ends an incast in one round trip, where senders alone would need many.
 */
#include "nic/transport/inflow.h"

/* More in flight than this only pushes the data out of the caches. */
#define LARGEST_SHARE (2 * MIB)

/* How long a sender is counted that said it had more. Longer than it pauses between packets. */
#define BACKLOG_TIME (100 * MSEC)
/* And one that had no more, in multiples of the jitter: it may only be short of a processor. */
#define FINISHED_JITTERS 4

void share_claim(struct inflow *inflow, size_t length)
{
	struct braid_transport *transport = inflow->transport;
	struct senders *senders = &transport->senders;
	uint64_t grace = FINISHED_JITTERS * transport->network->traits.jitter;

	/* Our own packets take no room, and a lone short one hardly any. */
	if (braid_same_host(&inflow->sender.host, &transport->network->local) ||
	    (!inflow->more && length < BRAID_MIN_PACKET && list_empty(&inflow->in_senders)))
		return;
	inflow->counted_until = transport->now + (inflow->more ? BACKLOG_TIME : grace);
	timer_fire_by(&transport->timers, &inflow->timer, inflow->counted_until);
	if (!list_empty(&inflow->in_senders))
		return;
	list_append(&senders->list, &inflow->in_senders);
	senders->count++;
	senders->most = (uint32_t)max_u64(senders->most, senders->count);
}

void share_release(struct inflow *inflow)
{
	struct senders *senders = &inflow->transport->senders;

	inflow->counted_until = NEVER;
	if (list_empty(&inflow->in_senders))
		return;
	list_remove(&inflow->in_senders);
	senders->count--;

	/* A paced sender would otherwise sit out its whole pause beside an idle link. */
	if (4 * senders->count > 3 * senders->most)
		return;
	senders->most = senders->count;
	list_for_each(struct inflow, other, &senders->list, in_senders)
		if (other->more)
			inflow_ack_now(other);
}

uint32_t share_of(const struct inflow *inflow)
{
	const struct braid_transport *transport = inflow->transport;
	uint32_t senders = transport->senders.count + list_empty(&inflow->in_senders);

	return (uint32_t)min_u64(transport->network->traits.receive_room / senders, LARGEST_SHARE);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/egress.h"

/* Queue limits, in bandwidth-delay products (BDPs). */
#define TRIMMING_BDPS 1
#define PRIORITY_BDPS 2
#define DROPPING_BDPS 5

/* When both queues are busy, this many priority packets are sent for each data packet. */
#define PRIORITY_WEIGHT 10

/* As in RED, the ECN marking probability rises from 0 to 1 between these percentages of a BDP. */
#define MARK_FROM_PERCENT 20
#define MARK_ALL_PERCENT 80

static bool fits(const struct datagram_queue *queue, const struct datagram *datagram,
		 uint64_t limit)
{
	return queue->bytes + datagram_size(datagram) <= limit;
}

static void push_or_drop(struct switching *switching, struct datagram_queue *queue,
			 struct datagram *datagram, uint64_t limit)
{
	if (fits(queue, datagram, limit)) {
		datagram_push(queue, datagram);
	} else {
		switching->dropped++;
		datagram_put(&switching->pool, datagram);
	}
}

void egress_admit(struct switching *switching, struct egress *egress, struct datagram *datagram)
{
	uint64_t bdp = egress->bdp;

	if (!switching->trims) {
		push_or_drop(switching, &egress->data, datagram, DROPPING_BDPS * bdp);
	} else if (datagram_is_small(datagram)) {
		push_or_drop(switching, &egress->priority, datagram, PRIORITY_BDPS * bdp);
	} else if (fits(&egress->data, datagram, TRIMMING_BDPS * bdp)) {
		datagram_push(&egress->data, datagram);
	} else {
		switching->trimmed++;
		datagram = datagram_cut(&switching->pool, datagram, TRIMMED_LENGTH);
		push_or_drop(switching, &egress->priority, datagram, PRIORITY_BDPS * bdp);
	}
}

static bool should_mark(struct event_loop *loop, const struct egress *egress)
{
	uint64_t from = (uint64_t)egress->bdp * MARK_FROM_PERCENT / 100;
	uint64_t all = (uint64_t)egress->bdp * MARK_ALL_PERCENT / 100;

	return egress->data.bytes > from &&
	       event_loop_random_below(loop, all - from) < egress->data.bytes - from;
}

struct datagram *egress_next(struct switching *switching, struct egress *egress)
{
	struct datagram *datagram;

	if (!egress->data.first)
		return egress->priority.first ? datagram_pop(&egress->priority) : NULL;
	if (egress->priority.first && egress->priority_streak < PRIORITY_WEIGHT) {
		egress->priority_streak++;
		return datagram_pop(&egress->priority);
	}
	egress->priority_streak = 0;

	/* A queue is at its deepest just before a packet leaves. */
	switching->deepest = max_u64(switching->deepest, egress->data.bytes);
	series_record(&switching->depth, switching->loop->now, egress->data.bytes);

	datagram = datagram_pop(&egress->data);
	if (switching->marks && !datagram->marked && should_mark(switching->loop, egress)) {
		datagram->marked = true;
		switching->marked++;
	}
	return datagram;
}

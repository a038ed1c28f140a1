/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How much a flow may send: the smaller of the share that its receiver gives it,
 * and a window that follows the network's queues. Documentation/congestion.md
 * explains both. Amounts are costs, as struct braid_link_traits defines them.
 */
#ifndef BRAID_TRANSPORT_CONGESTION_H
#define BRAID_TRANSPORT_CONGESTION_H

#include "nic/transport/rtt.h"

/* What a frame met on its way, from best to worst. */
enum passage {
	PASSAGE_CLEAR,
	PASSAGE_QUEUED, /* for less than the delay target, or for an unknown time */
	PASSAGE_LATE, /* by more than that; this and the next two are congestion */
	PASSAGE_MARKED,
	PASSAGE_TRIMMED,
	PASSAGE_LOST,
	PASSAGES,
};

/* About a window's worth of news, after which the window is reconsidered. */
struct round {
	uint64_t cost[PASSAGES];
	uint64_t total;
	uint32_t frames;
	uint32_t share; /* at its start */
	bool doubtful; /* frames were missing that it was too soon to call lost */
	bool limited; /* the flow had more than it could send */
};

struct congestion {
	const struct rtt *rtt;
	uint32_t window;
	uint32_t share;
	uint32_t packet; /* the cost of a full one */
	uint32_t allowance; /* what may be in flight, all things considered */
	uint8_t clear_rounds; /* in a row */
	uint8_t full_rounds; /* likewise, in which every frame met congestion */
	uint64_t cut_at; /* frames sent before this say nothing of the present window */
	struct round round;

	uint64_t sent_at; /* the last frame */
	uint8_t dither; /* random, and drawn for each packet */
};

void congestion_init(struct congestion *congestion, const struct rtt *rtt, uint32_t packet);
/* For each frame whose fate an acknowledgement reveals. */
void congestion_count(struct congestion *congestion, enum passage passage, uint32_t cost,
		      uint64_t sent_at);
/* After the last of them. */
void congestion_update(struct congestion *congestion, uint32_t share, uint64_t now);

/* When a packet of this cost may go: zero for at once, or NEVER until more is acknowledged. */
uint64_t congestion_send_time(struct congestion *congestion, uint32_t in_flight, uint32_t cost);

#endif

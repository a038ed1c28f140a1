/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Congestion control and pacing. A flow may have in flight the smaller of the receiver's window
 * (rwnd) and its own congestion window (cwnd). The cwnd reacts to ECN, delay, packet trimming and
 * loss; Documentation/internals/congestion.md gives an overview.
 *
 * Windows are measured in cost, which is a packet's length plus the link's per-packet overhead.
 */
#ifndef BRAID_NIC_TRANSPORT_CONGESTION_H
#define BRAID_NIC_TRANSPORT_CONGESTION_H

#include "nic/transport/rtt.h"

/* What happened to a frame in the network. DELAYED, ECN_MARKED and TRIMMED count as congested. */
enum cc_signal {
	CC_CLEAR, /* queued for at most a quarter of the delay target */
	CC_QUEUED, /* queued for at most the delay target, or for an unknown time */
	CC_DELAYED, /* queued for longer than the delay target */
	CC_ECN_MARKED,
	CC_TRIMMED,
	CC_LOST,
	CC_SIGNALS,
};

/* The signals from about one window of frames. The cwnd changes once, at the end of each round. */
struct cc_round {
	uint64_t cost[CC_SIGNALS];
	uint64_t total_cost;
	uint32_t frames;
	uint32_t rwnd; /* at the start of the round */
	/* Many frames were late, but not yet late enough to be declared lost. */
	bool suspected_loss;
	bool cwnd_limited; /* the window kept the flow from sending */
};

struct congestion {
	const struct rtt *rtt;
	uint32_t cwnd;
	uint32_t rwnd;
	uint32_t mss; /* the cost of a full-sized packet */
	uint32_t send_window; /* the effective window, from cwnd and rwnd */
	uint8_t clear_rounds; /* consecutive rounds with almost no queueing or loss */
	uint8_t congested_rounds; /* consecutive rounds in which every frame was congested */
	uint64_t decreased_at; /* the last large decrease; frames sent earlier are not counted */
	struct cc_round round;

	uint64_t sent_at; /* when the last frame was sent */
	uint8_t dither; /* randomises the pacing delay; drawn anew for each packet */
};

void congestion_init(struct congestion *congestion, const struct rtt *rtt, uint32_t mss);
/* Adds a frame to the current round, when an ACK shows that it arrived or was lost. */
void congestion_count(struct congestion *congestion, enum cc_signal signal, uint32_t cost,
		      uint64_t sent_at);
/* Called at the end of each ACK. Takes the ACK's rwnd, and ends the round if it is complete. */
void congestion_update(struct congestion *congestion, uint32_t rwnd, uint64_t now);

/* Returns when a packet of this cost may be sent: zero for now, or NEVER to wait for an ACK. */
uint64_t congestion_send_time(struct congestion *congestion, uint32_t in_flight, uint32_t cost);

#endif

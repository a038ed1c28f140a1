/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Congestion control. A flow may have in flight the smaller of its congestion window (cwnd) and what
 * the receiver's window (rwnd) allows. The cwnd reacts to ECN, delay, packet trimming and loss;
 * Documentation/internals/congestion.md gives an overview.
 *
 * Windows are measured in cost, which is a packet's length plus the link's per-packet overhead.
 */
#ifndef BRAID_NIC_TRANSPORT_CONGESTION_H
#define BRAID_NIC_TRANSPORT_CONGESTION_H

#include "nic/transport/bandwidth.h"
#include "nic/transport/rtt.h"

/* Fractions are fixed-point numbers, in which this is 1. */
#define FIXED_ONE 1024ULL

/*
 * If no more of a round than this is congested, cwnd is not reduced: path selection can avoid
 * congestion that affects only a few paths.
 */
#define TARGET_CONGESTED_FRACTION (FIXED_ONE / 4)

/* What happened to a frame in the network. DELAYED, ECN_MARKED and TRIMMED count as congested. */
enum cc_signal {
	CC_CLEAR, /* queued for at most a quarter of the delay target */
	CC_QUEUED, /* queued for at most the delay target, or for an unknown time */
	CC_DELAYED, /* queued for longer than the delay target, on a route without ECN */
	CC_ECN_MARKED,
	CC_TRIMMED,
	CC_LOST,
	CC_SIGNALS,
};

/* The signals from about one RTT of frames. The cwnd changes once, at the end of each round. */
struct cc_round {
	uint64_t cost[CC_SIGNALS];
	uint64_t total_cost;
	uint64_t began_at; /* zero before the flow's first ACK */
	uint32_t frames;
	bool spans_rtt; /* it has a frame that was sent after it began */
	/* Many frames were late, but not yet late enough to be declared lost. */
	bool suspected_loss;
	bool lost_behind_queue; /* a frame was lost while the RTT showed a queue that does not mark */
	bool cwnd_limited; /* the window kept the flow from sending */
};

/* See standing_queue.c. */
struct standing_queue {
	uint64_t
		yielding_since; /* when delay began to reduce cwnd, or zero if the queue has gone */
	uint32_t cwnd_before;
	struct rate rate_before;
	uint64_t raised_base; /* the base RTT when the flow last stopped yielding, or zero */

	bool draining; /* this round sends little, to see the RTT of an empty queue */
	bool has_drained;
	uint8_t queued_rounds; /* since the last drain */
};

struct congestion {
	struct rtt *rtt;
	struct bandwidth bandwidth;
	uint32_t cwnd;
	uint32_t rwnd;
	uint32_t mss; /* the cost of a full-sized packet */
	uint32_t send_window; /* the effective window, from cwnd and rwnd */
	/* The cwnd at which a queue without ECN last overflowed, until cwnd is twice that; or zero. */
	uint32_t overflow_cwnd;
	bool starting; /* no round has yet used the window */
	uint8_t ecn_rounds; /* for how many more rounds the route is known to mark packets */
	uint8_t clear_rounds; /* consecutive rounds with almost no queueing or loss */
	uint64_t decreased_at; /* the last large decrease; frames sent earlier are not counted */
	struct cc_round round;
	struct standing_queue standing_queue;
};

void congestion_init(struct congestion *congestion, struct rtt *rtt, uint32_t mss);
/* Called when a flow that had no messages gets one. */
void congestion_resume(struct congestion *congestion);
/* Classifies the latest RTT samples. */
enum cc_signal congestion_delay_signal(const struct congestion *congestion);
/* Adds a frame to the current round, when an ACK shows that it arrived or was lost. */
void congestion_count(struct congestion *congestion, enum cc_signal signal, uint32_t cost,
		      uint64_t sent_at);
/*
 * Called at the end of each ACK. ack_time is its arrival time, less its delays in both hosts.
 * Returns whether the ACK ended a round.
 */
bool congestion_update(struct congestion *congestion, uint32_t rwnd, uint64_t ack_time,
		       uint64_t now);
/* Returns whether the flow has met no queue for several rounds, or none since it began. */
bool congestion_is_absent(const struct congestion *congestion);

/* Called when a frame or an ACK was ECN-marked. */
static inline void congestion_saw_ecn(struct congestion *congestion)
{
	congestion->ecn_rounds = UINT8_MAX;
}

/* Returns the congested fraction of the frames that reached the receiver, whole or trimmed. */
static inline uint64_t congested_fraction(const struct cc_round *round)
{
	uint64_t congested = round->cost[CC_ECN_MARKED] + round->cost[CC_TRIMMED];

	/* As in CoDel, delay counts only if it lasts: noise comes and goes within a round. */
	if (!round->cost[CC_CLEAR])
		congested += round->cost[CC_DELAYED];
	return congested ? FIXED_ONE * congested / (round->total_cost - round->cost[CC_LOST]) : 0;
}

static inline bool switches_signalled(const struct cc_round *round)
{
	return round->cost[CC_ECN_MARKED] || round->cost[CC_TRIMMED];
}

/* standing_queue.c. Both are called at the end of a round, after cwnd has changed from old_cwnd. */
/* Raises the base RTT and restores cwnd, if yielding to the queue has not shortened it. */
void standing_queue_check(struct congestion *congestion, uint32_t old_cwnd, uint64_t now);
/* Decides whether the next round drains the queue. */
void standing_queue_schedule_drain(struct congestion *congestion, uint64_t now);

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/rtt.h"

#define INITIAL_RTT (500 * USEC)

/*
 * The lowest RTT is the minimum over at most two epochs. If it never expired, a change to a longer
 * route would look like a queue for ever.
 */
#define EPOCH (2 * SEC)

/* A queue of this length may be all that a switch has, however long the route is. */
#define LONG_QUEUE (250 * USEC)

/* The jitter is a peak, which fades by this fraction with each ACK. */
#define JITTER_DECAY 16
/* A longer delay is a stall, which passes. As jitter it would hide a real queue for many RTTs. */
#define MAX_JITTER MSEC
#define UNSEEN_SEND_DELAYS 6

void rtt_init(struct rtt *rtt, const struct braid_link_attr *link)
{
	*rtt = (struct rtt){ .link = link,
			     .srtt = INITIAL_RTT,
			     .latest = INITIAL_RTT,
			     .sustained = INITIAL_RTT,
			     .lowest = INITIAL_RTT,
			     .base = INITIAL_RTT };
}

static void update_lowest(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	if (now >= rtt->epoch_ends) {
		rtt->lowest = rtt->epoch_min;
		rtt->epoch_min = sample;
		rtt->epoch_ends = now + EPOCH;
	}
	rtt->epoch_min = min_u64(rtt->epoch_min, sample);
	rtt->lowest = min_u64(rtt->lowest, sample);
	rtt->base = max_u64(min_u64(rtt->base, sample), rtt->lowest);
}

void rtt_sample(struct rtt *rtt, uint64_t sample, uint64_t now)
{
	uint64_t error;

	/* A sample that spans a pause of either host would delay loss detection by as long. */
	sample = min_u64(sample, 8 * rtt->srtt + SEC);
	if (!rtt->has_sample) {
		rtt->has_sample = true;
		rtt->srtt = rtt->latest = rtt->sustained = rtt->lowest = rtt->base = sample;
		rtt->rttvar = sample / 2;
		rtt->epoch_min = sample;
		rtt->epoch_ends = now + EPOCH;
		return;
	}
	error = max_u64(sample, rtt->srtt) - min_u64(sample, rtt->srtt);
	rtt->rttvar = (3 * rtt->rttvar + error) / 4;
	rtt->srtt = (7 * rtt->srtt + sample) / 8;

	/* A clock jump can make one sample too short, so lowering the base takes two in a row. */
	update_lowest(rtt, max_u64(sample, rtt->latest), now);
	rtt->sustained = min_u64(sample, rtt->latest);
	rtt->latest = sample;
}

/* The peer's send delay is not reported, so the known delays count twice. */
void rtt_sample_jitter(struct rtt *rtt, uint64_t waited, uint64_t send_delay)
{
	rtt->send_delay = send_delay;
	rtt->jitter = max_u64(rtt->jitter - rtt->jitter / JITTER_DECAY,
			      min_u64(2 * (waited + send_delay), MAX_JITTER));
}

/*
 * Interrupt moderation and device rings delay packets where no timestamp shows it. They are sized for
 * the time that a host spends on a batch, so a few send delays are allowed for them.
 */
uint64_t rtt_queueing(const struct rtt *rtt, uint64_t time)
{
	uint64_t in_hosts = min_u64(rtt->jitter + UNSEEN_SEND_DELAYS * rtt->send_delay, MAX_JITTER);

	return time - min_u64(rtt->base + in_hosts, time);
}

bool rtt_shows_queue(const struct rtt *rtt)
{
	uint64_t threshold = min_u64(max_u64(rtt->lowest, MIN_THRESHOLD_RTT), LONG_QUEUE);

	return rtt->srtt > rtt->lowest + rtt->jitter + threshold;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Divides BRAID_PATH_BUDGET among the flows that spray. Each path to each peer takes an entry in
 * the connection tracking of both hosts, whose table all their ranks and other services share.
 */
#include "nic/transport/flow.h"

/* A flow counts in the epoch in which it sprays, and in the next, for as long as its entries last. */
#define EPOCH CONNTRACK_TIMEOUT
#define EPOCH_NUMBERS 63 /* a flow stores 1 to this, or zero if it has never sprayed */

/*
 * Paths that share one queue deliver in order, and more of them would not help. So after its first
 * round a flow tries only this many, until one overtakes another.
 */
#define TRIAL_PATHS 8

static void count_flow(struct path_budget *budget, struct flow *flow, uint64_t now)
{
	uint64_t epoch = now / EPOCH;

	if (epoch != budget->epoch) {
		budget->flows_before = epoch == budget->epoch + 1 ? budget->flows : 0;
		budget->flows = 0;
		budget->epoch = epoch;
	}
	if (flow->spray_epoch != 1 + epoch % EPOCH_NUMBERS) {
		flow->spray_epoch = 1 + epoch % EPOCH_NUMBERS;
		budget->flows++;
	}
}

/*
 * A flow also gets no more paths than its rwnd has packets. The receiver divides rwnd among its
 * senders, so that bounds the entries of a host that many send to.
 */
uint8_t path_budget_share(struct flow *flow)
{
	struct path_budget *budget = &flow->transport->path_budget;
	const struct congestion *congestion = &flow->tx->congestion;
	uint64_t share;

	if (flow->tx->paths.width == MIN_PATH_WIDTH)
		return MIN_PATH_WIDTH;
	count_flow(budget, flow, flow->transport->now);
	share = BRAID_PATH_BUDGET / max_u64(max_u64(budget->flows, budget->flows_before), 1);
	share = min_u64(share, congestion->rwnd / congestion->mss);
	if (!flow->tx->paths.reorders && (flow->tx->paths.has_narrowed || !congestion->starting))
		share = min_u64(share, TRIAL_PATHS);
	return (uint8_t)min_u64(max_u64(share, MIN_PATH_WIDTH), BRAID_MAX_PATHS);
}

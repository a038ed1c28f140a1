// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The wait when an endpoint closes or its process exits. As with SO_LINGER, an endpoint first
 * drains: it delivers the sends that the application was told are complete. Then it says goodbye
 * to its peers, so that they can tell a normal close from a crash.
 */
#include <errno.h>
#include <unistd.h>

#include "libbraid/runtime/domain.h"
#include "libbraid/runtime/process.h"
#include "util/log.h"
#include "util/system.h"

/* Draining takes less than this if the receivers are making progress. */
#define QUICK_DRAIN_TIME (100 * MSEC)
#define SLOW_DRAIN_WARNING_TIME (3ULL * BRAID_SILENCE_WARNING_MS * MSEC)

/* In both conditions, threshold is the enum msg_state that must have been left behind. */
static bool endpoint_is_past(const struct braid_domain *domain,
			     const struct wait_condition *condition)
{
	return msg_endpoint_state(condition->object) > condition->threshold;
}

static bool worker_is_past(const struct braid_domain *domain,
			   const struct wait_condition *condition)
{
	return msg_worker_state(domain->worker) > condition->threshold;
}

/* Sleeping fails in a process that is out of descriptors, which then has to poll. */
static void wait_without_deadline(struct braid_domain *domain,
				  const struct wait_condition *condition)
{
	if (wait_until(domain, condition, WAIT_SLEEP, NEVER))
		wait_until(domain, condition, WAIT_YIELD, NEVER);
}

/*
 * The receiver may be another domain of this process, which only the closing thread polls. So the
 * other domains' async progress threads run meanwhile. The NIC's timeout ends the wait for a silent
 * peer, but a peer whose NIC answers may take as long as it likes.
 */
static void wait_for_slow_peers(struct braid_domain *domain, const struct wait_condition *drained)
{
	uint64_t warn_at = braid_now() + SLOW_DRAIN_WARNING_TIME;

	braid_log(BRAID_LOG_INFO, "closing on %s waits for peers to receive completed sends",
		  domain->device.name);
	async_progress_force_begin();
	braid_domain_unlock(domain);
	process_start_async_progress(domain);
	braid_domain_lock(domain);
	if (wait_until(domain, drained, WAIT_SLEEP, warn_at) == -ETIMEDOUT)
		braid_warn("closing an endpoint is waiting until its peers take its last messages, "
			   "which they do when they next make progress (braidctl names them)");
	wait_without_deadline(domain, drained);
	async_progress_force_end();
}

static void linger(struct braid_domain *domain, struct wait_condition is_past)
{
	is_past.threshold = MSG_DRAINING;
	if (wait_until(domain, &is_past, WAIT_SLEEP, braid_now() + QUICK_DRAIN_TIME))
		wait_for_slow_peers(domain, &is_past);
	is_past.threshold = MSG_SAYING_GOODBYE;
	wait_without_deadline(domain, &is_past);
}

void braid_domain_close_endpoint(struct braid_domain *domain, struct msg_endpoint *endpoint)
{
	braid_domain_assert_locked(domain);
	/* A child process must not say goodbye for its parent. */
	if (domain->owner_pid == getpid()) {
		msg_endpoint_shut_down(endpoint);
		linger(domain,
		       (struct wait_condition){ .met = endpoint_is_past, .object = endpoint });
	}
	msg_endpoint_close(endpoint);
}

void braid_domain_linger(struct braid_domain *domain)
{
	linger(domain, (struct wait_condition){ .met = worker_is_past });
}

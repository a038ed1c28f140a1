// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Works through stateful firewalls. Each path has its own source port, but every packet goes to the
 * peer's listening port. Path 0 also leaves from the listening port, so only on path 0 do the two
 * directions form one UDP conversation. A firewall that admits only replies therefore blocks all
 * other paths.
 *
 * A flow starts on path 0. When ACKs stop, it sends probes in pairs: one on path 0 and one on
 * another path. If only the probe on path 0 is acknowledged, the flow stays on path 0 until an ACK
 * arrives on another path.
 */
#include "util/inet.h"
#include "nic/transport/flow.h"

/*
 * A flow that is confined to path 0 retries the other paths with exponential back-off. The first
 * retries come quickly, because random loss of one probe looks like a firewall too.
 */
#define MIN_VALIDATION_INTERVAL MSEC
#define MAX_VALIDATION_INTERVAL (100 * MSEC)

/* A flow first tries another path after this many lone messages on path 0. */
#define FIRST_TRIAL_MESSAGES 64

#define REFRESH_INTERVAL (CONNTRACK_TIMEOUT / 2)

static bool has_several_paths(const struct flow *flow)
{
	return flow->transport->link->attr.paths > 1;
}

/* A link with one path needs no path probe, because its TLPs already use path 0. */
void firewall_probe(struct flow *flow)
{
	flow->tx->firewall.probe_pending = has_several_paths(flow);
	flow->tx->firewall.is_trial = false;
}

/*
 * Only the other paths' sockets can be connected, which makes each send faster. The probe has no
 * frames, so nothing waits for it if a firewall drops it.
 */
void firewall_leave_path_zero(struct flow *flow)
{
	struct firewall *firewall = &flow->tx->firewall;
	struct paths *paths = &flow->tx->paths;

	if (firewall->tried_path) {
		paths->current = firewall->tried_path;
		firewall->tried_path = 0;
		firewall->lone_messages = 0;
	} else if (++firewall->lone_messages >= FIRST_TRIAL_MESSAGES &&
		   is_power_of_two(firewall->lone_messages) && !firewall->probe_pending) {
		firewall->probe_pending = firewall->is_trial = has_several_paths(flow);
	}
}

static uint8_t random_other_path(struct flow *flow)
{
	return (uint8_t)(1 + seeded_random(&flow->transport->random) %
				     (flow->transport->link->attr.paths - 1));
}

/*
 * The probe on path 0 goes first. A dead peer's host sends only one ICMP error a second, and the
 * link receives those only for path 0.
 */
bool firewall_probe_is_next(const struct flow *flow)
{
	return flow->other_paths != PATHS_BLOCKED || !flow->tx->recovery.probe_pending;
}

uint8_t firewall_next_probe_path(struct flow *flow)
{
	struct firewall *firewall = &flow->tx->firewall;
	uint64_t now = flow->transport->now;

	firewall->probe_pending = false;
	if (firewall->is_trial)
		return random_other_path(flow);
	/*
	 * The TLP tests another path, so this probe tests path 0. On a blocked flow it is the
	 * reverse.
	 */
	if (flow->other_paths != PATHS_BLOCKED) {
		firewall->awaits_path_zero = true;
		firewall->path_zero_pkt_num = (uint32_t)flow->next_pkt_num;
		return 0;
	}
	firewall->interval = min_u64(max_u64(2 * firewall->interval, MIN_VALIDATION_INTERVAL),
				     MAX_VALIDATION_INTERVAL);
	firewall->validate_at = now + firewall->interval;
	return random_other_path(flow);
}

void firewall_process_ack(struct flow *flow, uint8_t path, uint32_t pkt_num)
{
	struct firewall *firewall = flow->tx ? &flow->tx->firewall : NULL;

	if (path)
		flow->other_paths = PATHS_OPEN;
	if (path && firewall && firewall->is_trial) {
		firewall->tried_path = path % flow->transport->link->attr.paths;
		firewall->is_trial = false;
	}
	if (!firewall || !firewall->awaits_path_zero ||
	    (!path && serial_before(pkt_num, firewall->path_zero_pkt_num)))
		return;
	if (!path)
		flow->other_paths = PATHS_BLOCKED;
	*firewall = (struct firewall){ 0 };
}

/* With a single path no probe can rule out a firewall, so assume one unless the peer is local. */
static bool may_cross_firewall(const struct flow *flow)
{
	if (!flow->ever_acked)
		return false;
	if (has_several_paths(flow))
		return flow->other_paths != PATHS_OPEN;
	return !braid_is_loopback(&flow->addr.ip) &&
	       memcmp(&flow->addr.ip, &flow->transport->link->local.ip, sizeof(flow->addr.ip));
}

/*
 * A firewall may forget the conversation during a pause or an outage, and then reject packets with
 * the same ICMP error that a dead peer's host sends. A live peer's refresh soon reopens the
 * firewall, so the errors must last for longer than REFRESH_INTERVAL to prove a death.
 */
bool firewall_may_have_rejected(struct flow *flow)
{
	uint64_t uptime = transport_uptime(flow->transport);
	struct firewall *firewall;

	if (!may_cross_firewall(flow) ||
	    flow->transport->now < flow->acked_at_s * SEC + CONNTRACK_TIMEOUT)
		return false;
	if (!flow->tx)
		return true;
	firewall = &flow->tx->firewall;
	firewall->rejected_since = firewall->rejected_since ?: uptime;
	return uptime < firewall->rejected_since + REFRESH_INTERVAL + SEC;
}

uint64_t firewall_refresh(struct flow *flow)
{
	struct braid_transport *transport = flow->transport;

	if (!may_cross_firewall(flow) ||
	    liveness_silence(flow) > flow->timeout_s * SEC + 2 * REFRESH_INTERVAL)
		return NEVER;
	if (flow->refresh_at_s * SEC <= transport->now) {
		flow->refresh_at_s = (uint32_t)((transport->now + REFRESH_INTERVAL) / SEC);
		if (flow_activate(flow)) {
			flow->tx->recovery.probe_pending = true;
			firewall_probe(flow);
			flow_schedule(flow);
		}
	}
	return flow->refresh_at_s * SEC;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fails a flow's messages when the peer is dead or silent. An ICMP port unreachable proves that the
 * peer is dead. Silence proves nothing, so it first causes a warning, and fails a message only
 * after that message's timeout. Silence is measured in uptime, which excludes local pauses.
 *
 * Whoever sees a packet can forge an ICMP error or a rejection for it. An encrypted flow therefore
 * believes one only if no authentic packet follows from the peer. A corrupt key ID causes a rejection
 * too, and a pause may follow by chance, so rejections must also go on for that long.
 */
#include "nic/transport/flow.h"

/* If one frame is lost this often while short probes arrive, the path drops large packets. */
#define BLACK_HOLE_LOSSES 3

/* A peer has this long, and an RTO, to answer after a report of its failure. */
#define SOFT_ERROR_TIMEOUT (250 * MSEC)

static enum transport_status timeout_status(const struct flow *flow, uint64_t silence)
{
	const struct recovery *recovery = &flow->tx->recovery;

	if (recovery->una_losses >= BLACK_HOLE_LOSSES &&
	    recovery->una_lost_at + silence / 2 >= flow->transport->now)
		return TRANSPORT_LARGE_LOST;
	return flow->ever_acked ? TRANSPORT_STOPPED_ANSWERING : TRANSPORT_NEVER_ANSWERED;
}

static bool same_timeout_group(const struct braid_message *a, const struct braid_message *b)
{
	return a->timeout_group == b->timeout_group && a->timeout == b->timeout &&
	       b->operation.type != WIRE_ABORT;
}

#define for_each_later_message(later, flow, first)  \
	for (struct braid_message *later = (first); \
	     (later = list_after(&(flow)->messages, later, struct braid_message, flow_entry));)

/* When a message times out, the later ones of its group fail too, rather than one by one. */
static void expire_later_messages(struct flow *flow, struct braid_message *first)
{
	for_each_later_message(later, flow, first) if (same_timeout_group(first, later))
		later->submitted = 0;
}

/* Returns NEVER, or the uptime at which to retry if the layer above has no room for the warning. */
static uint64_t warn(struct flow *flow, struct braid_message *first)
{
	struct braid_transport *transport = flow->transport;

	if (!transport->callbacks->silent(transport->user, first,
					  timeout_status(flow, BRAID_SILENCE_WARNING)))
		return transport_uptime(transport) + SEC;
	first->warned = true;
	for_each_later_message(later, flow, first)
		later->warned |= same_timeout_group(first, later);
	return NEVER;
}

/* Returns the uptime at which to check the message again, or NEVER if it has failed. */
static uint64_t check_silence(struct flow *flow, struct braid_message *message)
{
	struct braid_transport *transport = flow->transport;
	uint64_t uptime = transport_uptime(transport);
	uint64_t since = max_u64(message->submitted, flow->heard_at);
	/*
	 * The extra time lets a link that recovers just in time carry a TLP and a retransmission.
	 */
	uint64_t fails_at = since + message->timeout +
			    min_u64(message->timeout, 2 * MAX_TLP_TIMEOUT);
	uint64_t warns_at = since + BRAID_SILENCE_WARNING;

	if (fails_at <= uptime) {
		if (message->submitted && message->operation.type != WIRE_ABORT)
			expire_later_messages(flow, message);
		transport->counters.timeouts++;
		message_abort(message, timeout_status(flow, message->timeout));
		return NEVER;
	}
	/* Nobody on this NIC waits for an abort, or for a message that the peer requested. */
	if (message->warned || message->timeout <= BRAID_SILENCE_WARNING ||
	    message->operation.type == WIRE_ABORT || message->peer_requested)
		return fails_at;
	return min_u64(fails_at, warns_at <= uptime ? warn(flow, message) : warns_at);
}

/*
 * Messages that were submitted after this packet survive, because they may be for a new NIC that has
 * since bound the same port.
 */
static void fail_messages(struct flow *flow, enum transport_status status, uint32_t pkt_num)
{
	list_for_each(struct braid_message, message, &flow->messages, flow_entry)
		if (!serial_before(pkt_num, message->first_pkt_num))
			message_complete(message, status);
}

static void check_soft_error(struct flow *flow, bool just_reported)
{
	struct soft_error *soft_error = flow->tx ? &flow->tx->soft_error : NULL;

	if (!soft_error || !soft_error->status)
		return;
	if (transport_uptime(flow->transport) < soft_error->fails_at) {
		flow->expiry_check_at = min_u64(flow->expiry_check_at,
						soft_error->fails_at + flow->transport->paused);
		return;
	}
	if (!just_reported && soft_error->status != TRANSPORT_PORT_UNREACHABLE)
		return;
	fail_messages(flow, soft_error->status, soft_error->pkt_num);
	soft_error->status = TRANSPORT_OK;
}

/*
 * Messages do not time out while the oldest unacknowledged PSN advances. Other ACKs do not count,
 * or a path that passes only probes and ACKs would keep a message waiting for ever.
 */
void liveness_check(struct flow *flow)
{
	flow->expiry_check_at = NEVER;
	check_soft_error(flow, false);
	list_for_each(struct braid_message, message, &flow->messages, flow_entry) {
		/* The slack lets one pass over the list fail many messages. */
		uint64_t slack = min_u64(message->timeout / 64, 100 * MSEC);
		uint64_t due = check_silence(flow, message);

		if (due != NEVER)
			flow->expiry_check_at = min_u64(flow->expiry_check_at,
							due + slack + flow->transport->paused);
	}
}

uint64_t liveness_silence(const struct flow *flow)
{
	const struct braid_message *oldest = list_first(&flow->messages, struct braid_message,
							flow_entry);

	return transport_uptime(flow->transport) -
	       max_u64(oldest ? oldest->submitted : 0, flow->heard_at);
}

void liveness_peer_failed(struct flow *flow, enum transport_status status, uint32_t pkt_num)
{
	struct soft_error *soft_error;

	if (!flow_is_encrypted(flow)) {
		fail_messages(flow, status, pkt_num);
		if (list_empty(&flow->messages))
			flow_free(flow);
		return;
	}
	if (list_empty(&flow->messages))
		return;
	soft_error = &flow->tx->soft_error;
	if (!soft_error->status)
		soft_error->fails_at = transport_uptime(flow->transport) + SOFT_ERROR_TIMEOUT +
				       rtt_rto(&flow->tx->rtt);
	soft_error->status = status;
	soft_error->pkt_num = pkt_num;
	check_soft_error(flow, true);
	flow_arm_timer(flow, flow->expiry_check_at);
}

void liveness_peer_answered(struct flow *flow)
{
	if (flow->transport->cipher)
		flow->security->rejected_keys = 0;
	if (!flow->tx)
		return;
	flow->tx->soft_error.status = TRANSPORT_OK;
	flow->tx->firewall.rejected_since = 0;
}

void liveness_port_unreachable(struct flow *flow, uint32_t pkt_num)
{
	if (serial_before(pkt_num, (uint32_t)flow->next_pkt_num) &&
	    !firewall_may_have_rejected(flow))
		liveness_peer_failed(flow, TRANSPORT_PORT_UNREACHABLE, pkt_num);
}

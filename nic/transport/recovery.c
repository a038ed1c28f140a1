// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Loss detection, after RACK-TLP (RFC 8985). A frame is declared lost only when an ACK shows that a
 * later packet has arrived, and the frame has had time to arrive too. A path delivers in order, so
 * that time is short if both packets took the same path, and an RTO otherwise.
 *
 * A timeout never causes a retransmission by itself, because the peer may only be descheduled. It
 * sends a tail loss probe (TLP): an empty packet on another path, whose ACK shows what is missing.
 */
#include "nic/transport/flow.h"

#define MAX_PROBES 24 /* the count of TLPs saturates here */
/* One dead link can affect several paths, so this many TLPs are sent before back-off begins. */
#define PATH_PROBES 6
#define MIN_PROBE_INTERVAL (125 * USEC)

/* TLPs would fill the socket of a stopped peer, so they slow down after a long silence. */
#define LONG_SILENCE (2 * BRAID_SILENCE_WARNING)
#define LONG_SILENCE_PROBE_WAIT (500 * MSEC)

/*
 * When a socket overflows, thousands of flows can time out together, and their TLPs would keep it
 * overflowing. All TLPs but a flow's first therefore share one rate limit per tenant.
 */
#define PROBE_SPACING (250 * USEC)
#define PROBE_BURST 256
#define MAX_PROBE_DELAY SEC

#define MAX_REO_WND_STEPS 8
/*
 * The reordering window shrinks by a step after this many losses with no spurious retransmission.
 */
#define REO_WND_DECAY_LOSSES 64

/* Changes the state of a frame that is not done, and takes it out of its old state's total. */
static void frame_set_state(struct tx_state *tx, struct sent_frame *frame, enum frame_state state)
{
	if (frame->state == FRAME_IN_FLIGHT)
		tx->in_flight -= frame->cost;
	else if (frame->state == FRAME_LOST)
		tx->lost_count--;
	else
		tx->buffered_count--;
	frame->state = state;
}

void frame_complete(struct flow *flow, struct sent_frame *frame)
{
	frame_set_state(flow->tx, frame, FRAME_DONE);
	frame->message->outstanding--;
	while (flow->una_psn < flow->next_psn &&
	       flow_frame(flow, flow->una_psn)->state == FRAME_DONE)
		flow->una_psn++;
}

void frame_mark_lost(struct flow *flow, uint64_t psn)
{
	struct tx_state *tx = flow->tx;

	frame_set_state(tx, flow_frame(flow, psn), FRAME_LOST);
	tx->first_lost = tx->lost_count++ ? min_u64(tx->first_lost, psn) : psn;
}

void frame_mark_buffered(struct flow *flow, struct sent_frame *frame)
{
	frame_set_state(flow->tx, frame, FRAME_BUFFERED);
	flow->tx->buffered_count++;
}

/* The frames were not lost to congestion, so cwnd stays as it is. */
void recovery_resend_all(struct flow *flow)
{
	if (!flow->tx)
		return;
	tx_contexts_undefine(flow);
	for (uint64_t psn = flow->una_psn; psn < flow->next_psn; psn++)
		if (flow_frame(flow, psn)->state != FRAME_DONE)
			frame_mark_lost(flow, psn);
	flow->tx->resent_all_before = flow->next_pkt_num;
	flow->tx->since_ack_req = 0;
	flow_schedule(flow);
}

static void declare_lost(struct flow *flow, uint64_t psn)
{
	const struct sent_frame *frame = flow_frame(flow, psn);
	struct tx_state *tx = flow->tx;
	struct recovery *recovery = &tx->recovery;
	bool oversize = frame->packet_length > flow->pmtu.size;

	/*
	 * Probing a suspect path or a larger MTU is expected to lose packets, so it must not cut
	 * cwnd.
	 */
	if (!frame->probes_path && !oversize)
		congestion_count(&tx->congestion, CC_LOST, frame->cost, frame->sent_at);
	if (!oversize)
		paths_lost(&tx->paths, frame->path, flow->transport->now);
	pmtu_lost(&flow->pmtu, frame->packet_length, frame->pkt_num, (uint32_t)flow->next_pkt_num,
		  flow->transport->link->max_packet, flow->transport->now);
	frame_mark_lost(flow, psn);

	if (psn == flow->una_psn) {
		recovery->una_losses++;
		recovery->una_lost_at = flow->transport->now;
	}
	recovery->declared_loss = true;
	if (++recovery->losses == REO_WND_DECAY_LOSSES) {
		recovery->losses = 0;
		recovery->reo_wnd_steps -= recovery->reo_wnd_steps > 0;
	}
}

void recovery_detect_losses(struct flow *flow, uint64_t ack_time)
{
	struct tx_state *tx = flow->tx;
	const struct recovery *recovery = &tx->recovery;
	uint64_t reo_wnd = (tx->rtt.srtt + tx->rtt.jitter) * recovery->reo_wnd_steps / 4;
	uint64_t same_path = reo_wnd ? tx->rtt.latest + reo_wnd : 0;
	uint64_t any_path = rtt_rto(&tx->rtt) + reo_wnd;
	uint64_t missing = 0;

	for (uint64_t psn = flow->una_psn; psn < flow->next_psn; psn++) {
		const struct sent_frame *frame = flow_frame(flow, psn);
		uint64_t age = ack_time - min_u64(frame->sent_at, ack_time);

		/* It waits for a message that has ended without the receiver's knowing. */
		if (frame->state == FRAME_BUFFERED && !sequence_predecessor(frame->message))
			frame_mark_lost(flow, psn);
		if (frame->state != FRAME_IN_FLIGHT)
			continue;
		if (!serial_before(frame->pkt_num, recovery->largest_acked)) {
			/* New frames are sent in PSN order, so all later frames are newer still. */
			if (!frame->resent)
				break;
		} else if (age >= any_path ||
			   (age >= same_path &&
			    path_acked_later(&tx->paths.state[frame->path], frame->pkt_num))) {
			declare_lost(flow, psn);
		} else if (age > tx->rtt.latest + tx->rtt.srtt / 2) {
			missing += frame->cost;
		}
	}
	/* Keep cwnd from growing quickly while many frames are late. */
	tx->congestion.round.suspected_loss |= missing > tx->congestion.send_window / 8;
}

void recovery_spurious_retransmit(struct recovery *recovery)
{
	/* If nothing was declared lost, the network made the duplicate. */
	if (!recovery->declared_loss)
		return;
	recovery->declared_loss = false;
	recovery->losses = 0;
	recovery->reo_wnd_steps += recovery->reo_wnd_steps < MAX_REO_WND_STEPS;
}

uint64_t recovery_tlp_time(const struct flow *flow)
{
	const struct tx_state *tx = flow->tx;
	uint64_t wait = rtt_rto(&tx->rtt) +
			max_u64(2 * tx->rtt.host_delay, tx->since_ack_req ? WIRE_ACK_DELAY : 0);
	unsigned int probes = tx->recovery.probes;

	/* A TLP that was not answered at once suggests a peer that is waiting for a CPU. */
	if (probes)
		wait = max_u64(wait, MIN_PROBE_INTERVAL);
	if (tx->rtt.link->paths > 1)
		probes -= min_u64(probes, PATH_PROBES);
	if ((!tx->in_flight && !tx->buffered_count) || tx->recovery.probe_pending)
		return NEVER;
	if (tx->recovery.probe_scheduled_at)
		return tx->recovery.probe_scheduled_at;
	if (tx->recovery.probes == MAX_PROBES && liveness_silence(flow) > LONG_SILENCE)
		return tx->sent_at + LONG_SILENCE_PROBE_WAIT;
	return tx->sent_at + min_u64(min_u64(wait, MAX_TLP_TIMEOUT) << probes, MAX_TLP_TIMEOUT);
}

/* Returns when the tenant's token bucket allows another TLP. */
static uint64_t schedule_probe(struct tenant *tenant, uint64_t now)
{
	uint64_t earliest = now - min_u64(now, PROBE_BURST * PROBE_SPACING);

	tenant->probes_scheduled_until =
		min_u64(max_u64(tenant->probes_scheduled_until, earliest) + PROBE_SPACING,
			now + MAX_PROBE_DELAY);
	return tenant->probes_scheduled_until;
}

uint64_t recovery_run(struct flow *flow)
{
	struct recovery *recovery = &flow->tx->recovery;

	if (recovery->probes && !recovery->probe_scheduled_at &&
	    recovery_tlp_time(flow) <= flow->transport->now)
		recovery->probe_scheduled_at = schedule_probe(flow->tenant, flow->transport->now);
	if (recovery_tlp_time(flow) <= flow->transport->now) {
		recovery->probe_scheduled_at = 0;
		recovery->probe_pending = true;
		/*
		 * One lost packet explains the first TLP. A second may mean a firewall or a dead
		 * peer.
		 */
		if (recovery->probes)
			firewall_probe(flow);
		recovery->probes += recovery->probes < MAX_PROBES;
		recovery->probed_at = flow->transport->now;
		flow_schedule(flow);
	}
	return recovery_tlp_time(flow);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Processes a received ACK: completes or requeues the frames that it covers, advances the oldest
 * unacknowledged PSN (UNA), and feeds the RTT estimator, congestion control, path selection and
 * path MTU discovery. A pure ACK is one in a packet of its own.
 */
#include <endian.h>

#include "nic/transport/flow.h"

/*
 * A path may be this much slower than the average and still be prompt, since a frame waits for a
 * later one to request its ACK. A margin that grew with the RTT would hide a slow link on a long route.
 */
#define PROMPT_MARGIN (7 * USEC)

/* A parsed ACK. Its arrays point into the packet, and may be unaligned. */
struct ack_info {
	struct flow *flow;
	struct wire_ack ack;
	const uint8_t *sack, *naks, *reports;

	const struct braid_rx_meta *meta;
	uint64_t ack_time; /* when the ACK would have arrived without delays in either host */
	/* Only the echoed packet gives an RTT sample, so its signal is used for all the frames. */
	enum cc_signal signal;
	uint32_t largest_acked; /* before this ACK */
	bool is_pure;
	bool progress; /* the ACK covered an outstanding frame */
};

/* Returns NULL if the PSN was never sent, or its frame is done. */
static struct sent_frame *outstanding_frame(const struct flow *flow, uint64_t psn)
{
	if (psn < flow->una_psn || psn >= flow->next_psn ||
	    flow_frame(flow, psn)->state == FRAME_DONE)
		return NULL;
	return flow_frame(flow, psn);
}

/* Takes an RTT sample from the packet that the ACK echoes, and classifies its queueing delay. */
static enum cc_signal sample_rtt(struct ack_info *info)
{
	struct flow *flow = info->flow;
	const struct sent_frame *frame = outstanding_frame(
		flow, flow->una_psn + (uint16_t)(le16toh(info->ack.psn) - flow->una_psn));
	uint64_t waited = info->meta->queue_delay;
	struct rtt *rtt = &flow->tx->rtt;

	if (!frame || frame->pkt_num != le32toh(info->ack.pkt_num) ||
	    info->ack_time < frame->sent_at)
		return CC_QUEUED;
	rtt_sample(rtt, info->ack_time - frame->sent_at, flow->transport->now);
	/* Unless an ACK was requested, the receiver may have held it back on purpose. */
	if (flow->tx->in_flight > flow->tx->since_ack_req)
		waited += le32toh(info->ack.ack_delay_ns);
	rtt_sample_jitter(rtt, waited, flow->transport->link->send_delay);
	return congestion_delay_signal(&flow->tx->congestion);
}

static void apply_report(struct flow *flow, const struct wire_report *report)
{
	uint64_t first = wire_expand(le32toh(report->psn), flow->una_psn);
	uint64_t end = min_u64(first + le16toh(report->count), flow->next_psn);
	struct tx_state *tx = flow->tx;

	for (uint64_t psn = max_u64(first, flow->una_psn); psn < end; psn++) {
		struct sent_frame *frame = flow_frame(flow, psn);

		if (frame->state != FRAME_IN_FLIGHT ||
		    serial_before(le32toh(report->pkt_num), frame->pkt_num))
			continue;
		if (report->kind == WIRE_REPORT_ECN_CE) {
			frame->ecn_marked = true;
		} else if (report->kind == WIRE_REPORT_TRIMMED) {
			congestion_count(&tx->congestion, CC_TRIMMED, frame->cost, frame->sent_at);
			frame_mark_lost(flow, psn);
		}
	}
}

static void apply_reports(struct ack_info *info)
{
	for (size_t i = 0; i < info->ack.report_count; i++) {
		struct wire_report report;

		memcpy(&report, info->reports + i * sizeof(report), sizeof(report));
		apply_report(info->flow, &report);
	}
}

/*
 * Judges a path by this frame's own RTT, since the ACK's RTT sample may be from another path.
 */
static bool path_is_prompt(const struct ack_info *info, const struct sent_frame *frame)
{
	const struct tx_state *tx = info->flow->tx;
	const struct rtt *rtt = &tx->rtt;

	/* If the frame was acknowledged only after a TLP, its path may be dead in reverse. */
	return !frame->ecn_marked && frame->sent_at >= tx->recovery.probed_at &&
	       info->ack_time <= frame->sent_at + rtt->srtt + rtt->jitter + PROMPT_MARGIN;
}

static void update_on_ack(struct ack_info *info, const struct sent_frame *frame)
{
	enum cc_signal signal = frame->ecn_marked ? CC_ECN_MARKED : info->signal;
	struct flow *flow = info->flow;
	struct tx_state *tx = flow->tx;
	struct recovery *recovery = &tx->recovery;

	if (frame->ecn_marked) {
		congestion_saw_ecn(&tx->congestion);
		paths_widen(&tx->paths);
	}
	tx->paths.reorders |= !frame->resent && serial_before(frame->pkt_num, info->largest_acked);
	if (frame->state == FRAME_LOST) {
		recovery_spurious_retransmit(recovery);
		return;
	}
	congestion_count(&tx->congestion, signal, frame->cost, frame->sent_at);
	/* As in Karn's algorithm, the ACK may be for an earlier copy, sent on another path. */
	if (frame->resent && frame->pkt_num != le32toh(info->ack.pkt_num))
		return;

	recovery_packet_acked(recovery, frame->pkt_num);
	pmtu_delivered(&flow->pmtu, frame->packet_length, flow->transport->link->max_packet,
		       flow->transport->now);
	paths_delivered(&tx->paths, frame->path, frame->pkt_num);
	if (!path_is_prompt(info, frame))
		paths_congested(&tx->paths, frame->path);
	else if (frame->starts_flowlet)
		paths_reuse(&tx->paths, frame->path);
}

static void apply_status(struct ack_info *info, uint64_t psn, enum transport_status status)
{
	struct flow *flow = info->flow;
	struct sent_frame *frame = outstanding_frame(flow, psn);
	struct braid_message *message;

	if (!frame)
		return;
	/* A frame that was last sent with no predecessor will not wait, so such an ACK is old. */
	if (status == TRANSPORT_BUFFERED &&
	    (frame->state == FRAME_BUFFERED || !frame->has_predecessor))
		return;
	message = frame->message;
	if (frame->state != FRAME_BUFFERED)
		update_on_ack(info, frame);
	info->progress = true;
	if (status == TRANSPORT_BUFFERED) {
		frame_mark_buffered(flow, frame);
		return;
	}

	/* If memory is short, the frame stays outstanding, and the next ACK repeats the NAK. */
	if (status == TRANSPORT_WITHDRAWN && frame->withdrawn) {
		resegment_frame(flow, frame);
		return;
	}
	frame_complete(flow, frame);
	if (status == TRANSPORT_RNR) {
		rnr_retry_later(flow, message);
	} else if (status == TRANSPORT_TOO_EARLY) {
		sequence_too_early(flow, message);
	} else if (status != TRANSPORT_OK) {
		sequence_failed(message);
		message_complete(message, status);
	} else {
		frame->context->defined |= frame->defines_context;
		message->admitted = true;
		flow->transport->counters.bytes_sent += frame->length;
		if (!message->outstanding && message->segmented == message->operation.total)
			message_complete(message, TRANSPORT_OK);
	}
}

static void apply_sack(struct ack_info *info, uint64_t base)
{
	for (size_t i = 0; i < info->ack.sack_words; i++, base += 64) {
		__le64 word;

		memcpy(&word, info->sack + i * sizeof(word), sizeof(word));
		for (uint64_t bits = le64toh(word); bits; bits &= bits - 1)
			apply_status(info, base + (uint64_t)__builtin_ctzll(bits), TRANSPORT_OK);
	}
}

static void apply_naks(struct ack_info *info)
{
	for (size_t i = 0; i < info->ack.nak_count; i++) {
		struct wire_nak nak;
		uint64_t psn, end;

		memcpy(&nak, info->naks + i * sizeof(nak), sizeof(nak));
		psn = wire_expand(le32toh(nak.psn), info->flow->una_psn);
		end = min_u64(psn + le16toh(nak.count), info->flow->next_psn);
		for (psn = max_u64(psn, info->flow->una_psn); psn < end; psn++)
			apply_status(info, psn, nak.status ? nak.status : TRANSPORT_INVALID);
	}
}

static void apply_statuses(struct ack_info *info, uint64_t cumulative)
{
	struct flow *flow = info->flow;
	uint64_t old_una = flow->una_psn;

	while (flow->una_psn < cumulative)
		apply_status(info, flow->una_psn, TRANSPORT_OK);
	apply_sack(info, cumulative & ~63ULL);
	apply_naks(info);

	if (flow->una_psn != old_una) {
		flow->heard_at = transport_uptime(flow->transport);
		flow->tx->recovery.una_losses = 0;
	}
	if (info->progress) {
		flow->active_at = flow->transport->now;
		flow->tx->recovery.probes = 0;
		flow->tx->paths.probes = flow->tx->paths.probed = 0;
		flow->tx->recovery.probe_scheduled_at = 0;
		rtt_sample_host_delay(&flow->tx->rtt, flow->transport->now - info->ack_time);
	}
}

/*
 * A flow starts wide, because its first window cannot wait for feedback. If the hosts turn out to
 * be slower than the network, long GSO batches matter more, and it narrows in one step: at once
 * if no long message waits, or else once a whole round has met no queue.
 */
static void adapt_width(const struct ack_info *info, bool ended_round)
{
	struct tx_state *tx = info->flow->tx;
	const struct rtt *rtt = &tx->rtt;
	bool slow_hosts = rtt->jitter > rtt->base / 2;

	if (rtt_queueing(rtt, rtt->sustained) > rtt_delay_target(rtt)) {
		paths_widen(&tx->paths);
		return;
	}
	if (info->signal != CC_CLEAR || !congestion_is_absent(&tx->congestion) ||
	    tx->congestion.ecn_rounds)
		return;
	if (slow_hosts && (ended_round || list_empty(&tx->large_q)))
		paths_narrow_to(&tx->paths, MIN_PATH_WIDTH);
	else if (ended_round)
		paths_narrow_to(&tx->paths, tx->paths.width / 2);
}

static void apply_ack(struct ack_info *info)
{
	struct flow *flow = info->flow;
	const struct wire_ack *ack = &info->ack;
	uint64_t cumulative = wire_expand(le32toh(ack->cumulative), flow->una_psn);
	uint64_t pkt_num = wire_expand(le32toh(ack->pkt_num), flow->next_pkt_num);
	struct tx_state *tx;

	/* Ignore an ACK for a frame or a packet that was never sent. */
	if (cumulative > flow->next_psn || pkt_num >= flow->next_pkt_num)
		return;
	liveness_peer_answered(flow);
	flow->ever_acked = true;
	flow->acked_at_s = (uint32_t)(flow->transport->now / SEC);
	if (list_empty(&flow->messages))
		flow->heard_at = transport_uptime(flow->transport);
	if (ack->flags & WIRE_ACK_SEND_UNA && flow_activate(flow))
		flow->una_pending = true;
	/* Only a pure ACK returns on the path that it answers. */
	if (info->is_pure)
		firewall_process_ack(flow, ack->path, le32toh(ack->pkt_num));
	tx = flow->tx;
	if (!tx)
		return;

	info->largest_acked = tx->recovery.largest_acked;
	recovery_packet_acked(&tx->recovery, le32toh(ack->pkt_num));
	if (ack->flags & WIRE_ACK_DUPLICATE)
		recovery_spurious_retransmit(&tx->recovery);
	if (info->meta->ecn_ce)
		congestion_saw_ecn(&tx->congestion);
	info->signal = sample_rtt(info);
	if (info->is_pure && tx->recovery.probes)
		paths_probe_answered(&tx->paths, ack->path % tx->rtt.link->paths);
	apply_reports(info);
	apply_statuses(info, cumulative);
	if (unlikely(ack->flags & WIRE_ACK_NO_CONTEXT) && pkt_num >= tx->resent_all_before)
		recovery_resend_all(flow);
	recovery_detect_losses(flow, info->ack_time);
	adapt_width(info, congestion_update(&tx->congestion, le32toh(ack->rwnd), info->ack_time,
					    flow->transport->now));

	tx->since_ack_req = (uint32_t)min_u64(tx->since_ack_req, tx->in_flight);
	flow_arm_timer(flow, recovery_tlp_time(flow));
	if (flow->una_pending || !list_empty(&flow->messages))
		flow_schedule(flow);
}

/*
 * Answers a request for the UNA of a flow that no longer exists. The receiver keeps its state for a
 * flow until it learns that nothing will be retransmitted.
 */
static void send_end(struct braid_transport *transport, const struct rx_packet *request)
{
	struct tx_packet packet;

	if (!packet_begin(transport, &packet, &request->from, WIRE_PACKET_END,
			  le64toh(request->wire.header.flow)))
		return;
	packet.protection.token = request->protection.token;
	packet.protection.key = request->protection.key;
	packet_send(transport, &packet);
}

bool flow_process_ack(struct braid_transport *transport, uint64_t id, struct rx_packet *packet)
{
	struct ack_info info = {
		.flow = flow_find(transport, &packet->from),
		.meta = packet->meta,
		.is_pure = wire_packet_type(&packet->wire.header) == WIRE_PACKET_ACK,
	};
	struct wire_reader *body = &packet->wire.body;

	if (!wire_read(body, &info.ack, sizeof(info.ack)))
		return false;
	info.sack = wire_pull(body, info.ack.sack_words * sizeof(__le64));
	info.naks = wire_pull(body, info.ack.nak_count * sizeof(struct wire_nak));
	info.reports = wire_pull(body, info.ack.report_count * sizeof(struct wire_report));
	if (!info.sack || !info.naks || !info.reports || info.ack.report_count > WIRE_MAX_REPORTS)
		return false;

	info.ack_time = transport->now -
			min_u64(packet->meta->queue_delay + le32toh(info.ack.ack_delay_ns),
				transport->now);
	if (!info.flow || info.flow->id != id) {
		if (info.is_pure && info.ack.flags & WIRE_ACK_SEND_UNA)
			send_end(transport, packet);
	} else if (!info.is_pure || !packet_is_encrypted(packet) ||
		   replay_check_ack(info.flow, packet)) {
		apply_ack(&info);
	}
	return true;
}

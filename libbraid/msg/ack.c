// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The NIC completes a send once it is in the peer's receive buffer. An ACK packet says that the
 * peer's message layer has handled it too, which is what delivery-complete sends and fences wait
 * for. ACKs are cumulative.
 */
#include "libbraid/msg/ack.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/path.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/send.h"

void msg_ack_await(struct msg_send *send)
{
	struct msg_peer *peer = send->peer;

	send->ack_seq = peer->tx.next_seq;
	list_move_to_end(&peer->active->unacked, &send->done.entry);
	msg_keepalive_request(peer);
}

static void set_ack_due(struct msg_peer *peer, bool due)
{
	peer->endpoint->drain_count += due - peer->sched.ack_due;
	peer->sched.ack_due = due;
}

void msg_ack_requested(struct msg_peer *peer, uint8_t flags)
{
	if (flags & MSG_WIRE_MATCHED)
		peer->sched.match_ack_due = true;
	else
		set_ack_due(peer, true);
	msg_peer_schedule(peer);
}

void msg_ack_step(struct msg_peer *peer)
{
	const struct msg_wire_ack body = { htole64(peer->expected_seq) };
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_ACK,
		.flags = msg_all_matched(peer) ? MSG_WIRE_MATCHED : 0,
		.must_drain = true,
		.body = &body,
		.body_size = sizeof(body),
	};

	set_ack_due(peer, false);
	peer->sched.match_ack_due &= !packet.flags;
	msg_transmit(peer, &packet);
}

void msg_acked(struct msg_peer *peer, uint32_t expected_seq, enum msg_level level)
{
	if (!peer->active)
		return;
	list_for_each(struct msg_send, send, &peer->active->unacked, done.entry) {
		if (serial_before(expected_seq, send->ack_seq))
			break;
		msg_send_end(send, MSG_STATUS_OK);
	}
	if (peer->sched.level == MSG_LEVEL_ASKED &&
	    !serial_before(expected_seq, peer->active->fence_seq))
		peer->sched.level = level;
	msg_peer_schedule(peer);
}

enum msg_rx_result msg_on_ack(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	const struct msg_wire_ack *ack = packet->body;

	msg_acked(peer, le64toh(ack->expected_seq),
		  packet->flags & MSG_WIRE_MATCHED ? MSG_LEVEL_MATCHED : MSG_LEVEL_DELIVERED);
	return MSG_RX_OK;
}

void msg_unacked_end(struct msg_peer *peer, enum msg_status status)
{
	if (!peer->active)
		return;
	list_for_each(struct msg_send, send, &peer->active->unacked, done.entry)
		msg_send_end(send, status);
}

/* The RESYNC that follows a failure replaces the ACKs that were due. */
void msg_acks_fail(struct msg_peer *peer, enum msg_status status)
{
	set_ack_due(peer, false);
	peer->sched.match_ack_due = false;
	if (peer->sched.level == MSG_LEVEL_ASKED)
		peer->sched.level = MSG_LEVEL_SENT;
	msg_unacked_end(peer, status);
}

/* A closing endpoint reports no completion, so it has no reason to wait for matches. */
static enum msg_level level_for(const struct msg_peer *peer, uint32_t flags)
{
	return flags & MSG_OP_MATCH_COMPLETE && peer->endpoint->state == MSG_OPEN ?
		       MSG_LEVEL_MATCHED :
		       MSG_LEVEL_DELIVERED;
}

bool msg_fence_passes(const struct msg_peer *peer, uint32_t flags)
{
	return peer->sched.level <= level_for(peer, flags);
}

bool msg_fence_step(struct msg_peer *peer, uint32_t flags)
{
	const struct msg_tx_packet packet = {
		.type = MSG_PKT_CREDIT,
		.flags = MSG_WIRE_ACK_REQ |
			 (level_for(peer, flags) == MSG_LEVEL_MATCHED ? MSG_WIRE_MATCHED : 0),
	};

	if (peer->sched.level == MSG_LEVEL_ASKED || !msg_peer_activate(peer))
		return false;
	msg_transmit(peer, &packet);
	peer->sched.level = MSG_LEVEL_ASKED;
	peer->active->fence_seq = peer->tx.next_seq;
	msg_keepalive_request(peer);
	return true;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Allocates the state that only an active peer needs, and frees it when the peer goes idle. */
#include "libbraid/msg/peer_active.h"

#include "libbraid/msg/ack.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/worker.h"

bool msg_peer_activate(struct msg_peer *peer)
{
	struct msg_peer_active *active;

	if (peer->active)
		return true;
	active = pool_alloc(&peer->endpoint->worker->active_peers);
	if (!active)
		return false;
	*active = (struct msg_peer_active){};
	list_init(&active->rndv_sends);
	list_init(&active->sends_ready);
	list_init(&active->aborts);
	list_init(&active->unacked);
	list_init(&active->reorder_queue);
	list_init(&active->rndv_receives);
	list_init(&active->receives_ready);
	list_init(&active->receives_waiting);
	list_init(&active->prefetchable);
	list_init(&active->canceled);
	active->resync_id = peer->last_id;
	peer->active = active;
	return true;
}

/* Every entry of the other lists is counted by one of these, or waits behind one that is. */
static bool in_use(const struct msg_peer_active *active)
{
	return !list_empty(&active->rndv_sends) || !list_empty(&active->unacked) ||
	       active->abort_count || active->unmatched || active->rndv_receive_count ||
	       !list_empty(&active->reorder_queue);
}

void msg_peer_trim(struct msg_peer *peer)
{
	if (!peer->active || in_use(peer->active) || msg_assembling(peer) ||
	    peer->sched.level == MSG_LEVEL_ASKED)
		return;
	pool_free(&peer->endpoint->worker->active_peers, peer->active);
	peer->active = NULL;
}

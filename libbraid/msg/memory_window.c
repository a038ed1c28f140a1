// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Gives each segment of a rendezvous a key of its own. The MR behind it gives peers no access, so
 * it may stay cached. The receiver reads through a memory window, which is invalidated before the
 * send completes.
 */
#include "libbraid/msg/memory_window.h"

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/worker.h"
#include "util/siphash.h"

bool msg_memory_window_open(struct msg_send *send, struct iovec range)
{
	struct msg_endpoint *endpoint = send->peer->endpoint;
	struct msg_worker *worker = endpoint->worker;
	struct msg_memory_window *mw = pool_alloc(&worker->memory_windows);
	struct braid_sqe *sqe;

	if (!mw)
		return false;
	if (msg_iov_get_mr(&send->buffer, &worker->mr_cache, range, 0, &mw->mr)) {
		pool_free(&worker->memory_windows, mw);
		return false;
	}
	mw->send = send;
	/* This key needs no system call, yet reveals no other key. */
	mw->key = siphash(endpoint->mws.secret, endpoint->mws.bind_count) ?: 1;
	mw->wr_id = MSG_WR_ID_INVALIDATE | (uint32_t)endpoint->mws.bind_count++;
	send->rndv.mw = mw;

	sqe = qp_ring_prepare(&endpoint->client.ring, BRAID_OP_BIND_MW,
			      &endpoint->client.ring.address, MSG_WR_ID_IGNORED);
	sqe->length = htole64(range.iov_len);
	sqe->local_address = htole64(msg_iov_address(&send->buffer, range));
	sqe->local_key = htole64(mw->mr.handle.key);
	sqe->remote_key = htole64(mw->key);
	qp_ring_post(&endpoint->client.ring, sqe, 0);
	return true;
}

void msg_memory_window_close(struct msg_send *send)
{
	if (!send->rndv.mw)
		return;
	list_append(&send->peer->endpoint->mws.invalidations_due, &send->rndv.mw->entry);
	send->rndv.mw = NULL;
	send->wqes++;
}

/* Invalidations use no struct msg_wqe, because a stalled peer may hold all that it is allowed. */
void msg_post_invalidations(struct msg_endpoint *endpoint)
{
	struct qp_ring *qp = &endpoint->client.ring;

	list_for_each(struct msg_memory_window, mw, &endpoint->mws.invalidations_due, entry) {
		struct braid_sqe *sqe;

		if (!qp_ring_has_space(qp))
			return;
		sqe = qp_ring_prepare(qp, BRAID_OP_LOCAL_INV, &qp->address, mw->wr_id);
		sqe->remote_key = htole64(mw->key);
		qp_ring_post(qp, sqe, 0);
		list_move_to_end(&endpoint->mws.invalidating, &mw->entry);
	}
}

static void free_window(struct msg_worker *worker, struct msg_memory_window *mw,
			enum msg_status status)
{
	struct msg_send *send = mw->send;

	list_remove(&mw->entry);
	msg_mr_release(worker, &mw->mr, status);
	pool_free(&worker->memory_windows, mw);
	msg_peer_put(send->peer);
	msg_send_wqe_completed(send, MSG_STATUS_OK);
}

/* Local operations complete in order, so the search ends at the first entry. */
void msg_invalidation_completed(struct msg_endpoint *endpoint, uint32_t wr_id)
{
	list_for_each(struct msg_memory_window, mw, &endpoint->mws.invalidating, entry) {
		if (mw->wr_id == wr_id) {
			free_window(endpoint->worker, mw, MSG_STATUS_OK);
			return;
		}
	}
}

/* The NIC will invalidate nothing more, so the windows' MRs are revoked instead. */
void msg_memory_windows_stop(struct msg_endpoint *endpoint, enum msg_status status)
{
	list_for_each(struct msg_memory_window, mw, &endpoint->mws.invalidating, entry)
		free_window(endpoint->worker, mw, status);
	list_for_each(struct msg_memory_window, mw, &endpoint->mws.invalidations_due, entry)
		free_window(endpoint->worker, mw, status);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Carries the transfers of the switch protocol over a QP. Posting a transfer cannot fail, so
 * transfers are queued here until coll_qp_flush() finds resources for them.
 */
#include "libbraid/device/coll_qp.h"

#include <errno.h>
#include <stdlib.h>

#include "util/system.h"

#define SEND_DEPTH 256

/*
 * A send keeps its wr_id for as long as the peer has no receive posted, so each peer may have only
 * this many queued or outstanding. Members size their receive queues by this number.
 */
#define MAX_PEER_SENDS 32

/* All keep-alives share this wr_id. The CQE's address tells them apart. */
#define KEEPALIVE_WR_ID UINT32_MAX

struct coll_qp_peer {
	struct hash_node node;
	struct braid_address address;
	uint32_t sends; /* queued or outstanding */
	struct list backlog; /* the sends beyond MAX_PEER_SENDS */
	struct list keepalive_entry; /* in coll_qp.keepalive_peers */
	struct list keepalives; /* the transfers that share the NIC's one keep-alive */
};

static uint64_t hash_peer(const struct coll_qp *qp, const struct braid_address *address)
{
	return address_hash(address, qp->client.ring.address.nonce);
}

static struct coll_qp_peer *peer_find(struct coll_qp *qp, const struct braid_address *address)
{
	uint64_t hash = hash_peer(qp, address);

	hash_for_each_match(node, &qp->peers, hash) {
		struct coll_qp_peer *peer = container_of(node, struct coll_qp_peer, node);

		if (same_address(&peer->address, address))
			return peer;
	}
	return NULL;
}

/* Finds or creates the peer. Returns NULL if memory is short. */
static struct coll_qp_peer *peer_get(struct coll_qp *qp, const struct braid_address *address)
{
	struct coll_qp_peer *peer = peer_find(qp, address);

	if (peer)
		return peer;
	peer = malloc(sizeof(*peer));
	if (peer) {
		*peer = (struct coll_qp_peer){ .address = *address };
		list_init(&peer->backlog);
		list_init(&peer->keepalive_entry);
		list_init(&peer->keepalives);
		hash_insert(&qp->peers, &peer->node, hash_peer(qp, address));
	}
	return peer;
}

static void peer_free_if_unused(struct coll_qp *qp, struct coll_qp_peer *peer)
{
	if (peer->sends || !list_empty(&peer->keepalive_entry))
		return;
	hash_remove(&qp->peers, &peer->node);
	free(peer);
}

static void enqueue(struct coll_transport *transport, struct coll_xfer *xfer)
{
	struct coll_qp *qp = container_of(transport, struct coll_qp, transport);
	struct coll_qp_peer *peer = xfer->opcode == BRAID_OP_SEND ? peer_get(qp, &xfer->peer) :
								    NULL;

	if (peer && peer->sends >= MAX_PEER_SENDS) {
		list_append(&peer->backlog, &xfer->entry);
		return;
	}
	if (peer)
		peer->sends++;
	list_append(xfer->opcode == BRAID_OP_KEEPALIVE ? &qp->queued_keepalives : &qp->queued,
		    &xfer->entry);
}

static void complete(struct coll_qp *qp, struct coll_xfer *xfer, enum braid_status status)
{
	struct coll_qp_peer *peer = xfer->opcode == BRAID_OP_SEND ? peer_find(qp, &xfer->peer) :
								    NULL;

	/* A send was not counted if there was no memory for its peer, so the count may be zero. */
	if (peer && peer->sends) {
		if (peer->sends <= MAX_PEER_SENDS && !list_empty(&peer->backlog))
			list_move_to_end(&qp->queued, peer->backlog.next);
		else
			peer->sends--;
		peer_free_if_unused(qp, peer);
	}
	xfer->done(xfer, status);
}

static void complete_all(struct coll_qp *qp, struct list *xfers, enum braid_status status)
{
	while (!list_empty(xfers)) {
		struct coll_xfer *xfer = container_of(xfers->next, struct coll_xfer, entry);

		list_remove(&xfer->entry);
		complete(qp, xfer, status);
	}
}

/* For a read, LARGE_LOST is no timeout: the peer has reported that its response was lost. */
static bool timed_out(enum braid_opcode opcode, enum braid_status status)
{
	return status == BRAID_STATUS_NEVER_ANSWERED || status == BRAID_STATUS_STOPPED_ANSWERING ||
	       (status == BRAID_STATUS_LARGE_LOST && opcode != BRAID_OP_READ);
}

/*
 * After a timeout the NIC fails all its WQEs to that peer. The transfers that are not yet posted
 * must fail too, or each batch of them would wait for a timeout of its own. This moves them to the
 * list failed.
 */
static void take_unposted(struct coll_qp *qp, const struct braid_address *address,
			  struct list *failed)
{
	struct coll_qp_peer *peer = peer_find(qp, address);

	list_for_each(struct coll_xfer, xfer, &qp->queued, entry) {
		if (same_address(&xfer->peer, address))
			list_move_to_end(failed, &xfer->entry);
	}
	if (!peer)
		return;
	list_for_each(struct coll_xfer, xfer, &peer->backlog, entry) {
		peer->sends++; /* complete() subtracts every send */
		list_move_to_end(failed, &xfer->entry);
	}
}

static void complete_wqe(struct coll_qp *qp, uint32_t wr_id, enum braid_status status)
{
	struct coll_qp_wqe *wqe = &qp->wqes[wr_id];
	struct coll_xfer *xfer = wqe->xfer;
	struct list failed;

	if (!xfer)
		return;
	wqe->xfer = NULL;
	qp_client_put_bounce(&qp->client, &wqe->bounce);
	qp_client_put_wr_id(&qp->client, wr_id);

	list_init(&failed);
	if (timed_out(xfer->opcode, status))
		take_unposted(qp, &xfer->peer, &failed);
	complete(qp, xfer, status);
	complete_all(qp, &failed, status);
}

/* Returns false if the transfer has to wait for resources. */
static bool post_wqe(struct coll_qp *qp, struct coll_xfer *xfer)
{
	struct qp_client *client = &qp->client;
	bool is_send = xfer->opcode == BRAID_OP_SEND;
	bool is_inline = is_send && xfer->length <= BRAID_MAX_INLINE;
	bool is_bounced = is_send && !is_inline && xfer->length <= COLL_MAX_SHORT;
	struct braid_sqe *sqe;
	uint32_t wr_id;

	if (!client->wr_ids.available || !qp_ring_has_space(&client->ring) ||
	    (is_bounced && !client->bounces.available))
		return false;
	sqe = qp_client_prepare(client, xfer->opcode, &xfer->peer, &wr_id);
	qp->wqes[wr_id] = (struct coll_qp_wqe){ xfer, QP_NO_BOUNCE };
	sqe->length = htole64(xfer->length);
	sqe->local_address = htole64((uintptr_t)xfer->bytes);
	sqe->local_key = htole64(xfer->local_key ?: qp->config.long_key);
	sqe->remote_address = xfer->remote.address;
	sqe->remote_key = xfer->remote.key;
	if (is_inline)
		memcpy(sqe->data, xfer->bytes, xfer->length);
	else if (is_bounced)
		memcpy(qp_client_get_bounce(client, sqe, &qp->wqes[wr_id].bounce), xfer->bytes,
		       xfer->length);
	qp_ring_post(&client->ring, sqe, is_inline ? BRAID_SQE_INLINE : 0);
	return true;
}

static void complete_keepalive(struct coll_qp *qp, struct coll_qp_peer *peer,
			       enum braid_status status)
{
	struct list ended;

	if (!peer || list_empty(&peer->keepalive_entry))
		return;
	list_init(&ended);
	list_for_each(struct coll_xfer, xfer, &peer->keepalives, entry)
		list_move_to_end(&ended, &xfer->entry);
	if (timed_out(BRAID_OP_KEEPALIVE, status))
		take_unposted(qp, &peer->address, &ended);
	list_remove(&peer->keepalive_entry);
	qp->keepalive_count--;
	peer_free_if_unused(qp, peer);
	complete_all(qp, &ended, status);
}

static bool post_keepalive(struct coll_qp *qp, struct coll_xfer *xfer)
{
	struct qp_ring *ring = &qp->client.ring;
	struct coll_qp_peer *peer;

	if (qp->keepalive_count == BRAID_MAX_KEEPALIVES || !qp_ring_has_space(ring))
		return false;
	peer = peer_get(qp, &xfer->peer);
	if (!peer)
		return false;
	list_move_to_end(&peer->keepalives, &xfer->entry);
	if (list_empty(&peer->keepalive_entry)) {
		list_append(&qp->keepalive_peers, &peer->keepalive_entry);
		qp->keepalive_count++;
		qp_ring_post(ring,
			     qp_ring_prepare(ring, BRAID_OP_KEEPALIVE, &peer->address,
					     KEEPALIVE_WR_ID),
			     0);
	}
	return true;
}

void coll_qp_flush(struct coll_qp *qp)
{
	list_for_each(struct coll_xfer, xfer, &qp->queued, entry) {
		if (!post_wqe(qp, xfer))
			break;
		list_remove(&xfer->entry);
	}
	list_for_each(struct coll_xfer, xfer, &qp->queued_keepalives, entry) {
		if (!post_keepalive(qp, xfer))
			break;
	}
	qp_ring_flush(&qp->client.ring);
}

uint64_t coll_qp_deadline(const struct coll_qp *qp)
{
	if (list_empty(&qp->queued) && list_empty(&qp->queued_keepalives))
		return NEVER;
	return braid_now() + RING_RETRY_INTERVAL;
}

void coll_qp_handle_cqe(struct coll_qp *qp, const struct braid_cqe *cqe)
{
	uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;
	uint32_t wr_id = le32toh(cqe->wr_id);
	uint64_t length = le64toh(cqe->length);

	if (kind == BRAID_CQE_SILENCE)
		qp->config.silence(qp->config.owner, &cqe->peer);
	if (kind == BRAID_CQE_SEND_QUEUE && wr_id == KEEPALIVE_WR_ID)
		complete_keepalive(qp, peer_find(qp, &cqe->peer), cqe->status);
	if (kind == BRAID_CQE_SEND_QUEUE && wr_id < ARRAY_SIZE(qp->wqes))
		complete_wqe(qp, wr_id, cqe->status);
	if (kind != BRAID_CQE_RECEIVE || wr_id >= qp->config.receive_count)
		return;
	if (!cqe->status && length <= qp->config.receive_size)
		qp->config.receive(qp->config.owner, &cqe->peer,
				   qp_client_receive_buffer(&qp->client, wr_id), length);
	qp_client_post_receive(&qp->client, wr_id);
}

void coll_qp_fail(struct coll_qp *qp)
{
	for (uint32_t wr_id = 0; wr_id < qp->client.wr_ids.high_water; wr_id++)
		complete_wqe(qp, wr_id, BRAID_STATUS_UNREACHABLE);
	while (!list_empty(&qp->keepalive_peers))
		complete_keepalive(qp,
				   container_of(qp->keepalive_peers.next, struct coll_qp_peer,
						keepalive_entry),
				   BRAID_STATUS_UNREACHABLE);
	complete_all(qp, &qp->queued_keepalives, BRAID_STATUS_UNREACHABLE);
	complete_all(qp, &qp->queued, BRAID_STATUS_UNREACHABLE);
}

int coll_qp_open(struct coll_qp *qp, const struct coll_qp_config *config, struct braid_error *error)
{
	const struct qp_client_config client_config = {
		.wr_id_count = ARRAY_SIZE(qp->wqes),
		.receive_count = config->receive_count,
		.receive_size = config->receive_size,
		.bounce_count = config->bounce_count,
		.bounce_size = COLL_MAX_SHORT,
		.access = BRAID_ACCESS_LOCAL_WRITE,
	};
	/* A switch serves every job, so the job key is zero. */
	const struct braid_qp_params params = {
		.cq = &config->cq->rings,
		.send_depth = SEND_DEPTH,
		.receive_depth = config->receive_count,
		.timeout_ms = config->timeout_ms,
		.nonce = config->nonce,
	};
	int err;

	if (!hash_init(&qp->peers))
		return braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	err = qp_client_init(&qp->client, config->mr_cache, &client_config);
	if (err)
		braid_fail(error, err, "cannot pin %llu KiB for collectives: %s (check ulimit -l)",
			   qp_client_memory_size(&client_config) / KIB, strerror(-err));
	else
		err = qp_client_start(&qp->client, &params, error);
	if (err) {
		hash_free(&qp->peers);
		return err;
	}
	qp->transport = (struct coll_transport){ enqueue };
	qp->config = *config;
	list_init(&qp->queued);
	list_init(&qp->queued_keepalives);
	list_init(&qp->keepalive_peers);
	return 0;
}

void coll_qp_close(struct coll_qp *qp)
{
	qp_ring_destroy(&qp->client.ring);
	coll_qp_fail(qp);
	hash_free(&qp->peers);
	qp_client_destroy(&qp->client);
}

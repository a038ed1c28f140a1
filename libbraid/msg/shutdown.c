// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The orderly shutdown of an endpoint. It drains the operations that the application did not wait
 * for, shuts its QP down, and then sends each peer a goodbye, by which the peer tells a normal
 * close from a death.
 */
#include "libbraid/msg/shutdown.h"

#include "libbraid/msg/ack.h"
#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/peer.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/rma.h"
#include "libbraid/msg/rndv_receive.h"
#include "libbraid/msg/rndv_send.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/shm.h"
#include "libbraid/msg/tx.h"
#include "libbraid/msg/unexpected.h"
#include "libbraid/msg/worker.h"
#include "util/log.h"
#include "util/system.h"

/*
 * A silent peer on this host is only stopped, and will find the goodbye in its socket, so the wait
 * is short. A peer on another host may be cut off, and an encrypted packet may draw a retry. Such a
 * peer would take us for dead, so its goodbye gets the endpoint's full timeout.
 */
#define GOODBYE_TIMEOUT (5 * SEC)

/* A partly transmitted message must be finished, or the peer would reject those behind it. */
static void discard_backlog(struct msg_peer *peer)
{
	list_for_each(struct msg_completion, operation, &peer->sched.backlog, entry) {
		struct msg_send *send = container_of(operation, struct msg_send, done);

		if (operation->must_drain)
			continue;
		if (operation->one_sided) {
			msg_rma_end(container_of(operation, struct msg_rma, done),
				    MSG_STATUS_CLOSED);
		} else if (!send->offset) {
			peer->sched.backlog_count--;
			msg_send_end(send, MSG_STATUS_CLOSED);
		}
	}
}

static void cancel_unless_draining(struct msg_peer *peer)
{
	struct msg_peer_active *active = peer->active;

	discard_backlog(peer);
	peer->sched.closing_due = peer->sched.backlog_count;
	if (active) {
		list_for_each(struct msg_send, send, &active->rndv_sends, done.entry) {
			if (!send->done.must_drain)
				msg_rndv_send_end(send, MSG_STATUS_CLOSED);
		}
		peer->sched.closing_due |= !list_empty(&active->rndv_sends) ||
					   active->rndv_receive_count;
	}
	/* A fence that waits for matches must ask again, now for delivery alone. */
	if (peer->sched.level == MSG_LEVEL_ASKED)
		peer->sched.level = MSG_LEVEL_SENT;
	msg_unacked_end(peer, MSG_STATUS_OK);
	msg_assembly_fail(peer, MSG_STATUS_CLOSED);
	msg_rndv_receives_fail(peer, MSG_STATUS_CLOSED);
	msg_peer_schedule(peer);
}

static void keep_names(struct msg_endpoint *endpoint)
{
	size_t count = 0;

	list_for_each(struct msg_peer, peer, &endpoint->peers, entry) {
		const struct braid_process *process =
			peer->usage.wqes || peer->sched.unfinished || peer->active ?
				msg_find_process(endpoint, &peer->address) :
				NULL;

		if (process && count < ARRAY_SIZE(endpoint->awaited))
			endpoint->awaited[count++] = (struct braid_name){ peer->address, *process };
	}
}

void msg_endpoint_shut_down(struct msg_endpoint *endpoint)
{
	if (endpoint->state != MSG_OPEN)
		return;
	endpoint->state = MSG_DRAINING;
	endpoint->refusing = true;
	keep_names(endpoint);
	msg_endpoint_bind(endpoint, &(const struct msg_bindings){});
	msg_posted_fail(endpoint, MSG_STATUS_CLOSED);
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry)
		cancel_unless_draining(peer);
	braid_log(BRAID_LOG_INFO, "shutting down QP %u, with %u sends and replies to drain",
		  endpoint->client.ring.rings.number, endpoint->drain_count);
}

void msg_worker_shut_down(struct msg_worker *worker)
{
	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry)
		msg_endpoint_shut_down(endpoint);
}

enum msg_state msg_endpoint_state(const struct msg_endpoint *endpoint)
{
	return endpoint->stopped ? MSG_CLOSED : endpoint->state;
}

enum msg_state msg_worker_state(const struct msg_worker *worker)
{
	enum msg_state earliest = MSG_CLOSED;

	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		if (endpoint->state != MSG_OPEN)
			earliest = min_u64(earliest, msg_endpoint_state(endpoint));
	}
	return earliest;
}

static void post_shutdown(struct msg_endpoint *endpoint)
{
	struct qp_ring *qp = &endpoint->client.ring;

	msg_shm_shut_down(endpoint);
	qp_ring_post(qp, qp_ring_prepare(qp, BRAID_OP_SHUTDOWN, &qp->address, MSG_WR_ID_SHUTDOWN),
		     0);
	endpoint->state = MSG_SHUTTING_DOWN;
}

static void list_goodbyes(struct msg_endpoint *endpoint)
{
	list_for_each(struct msg_peer, peer, &endpoint->peers, entry) {
		list_remove(&peer->keepalive_entry);
		if (msg_has_contact(peer) && !peer->gone)
			list_append(&endpoint->keepalives.peers, &peer->keepalive_entry);
	}
	endpoint->state = MSG_SAYING_GOODBYE;
	endpoint->goodbyes.deadline = braid_now() +
				      min_u64(GOODBYE_TIMEOUT, endpoint->timeout_ms * MSEC);
}

static bool may_miss_goodbye(const struct msg_endpoint *endpoint, const struct braid_address *peer)
{
	const struct braid_address *own = &endpoint->client.ring.address;

	return own->features & BRAID_ADDRESS_ENCRYPTED ||
	       memcmp(peer->ip, own->ip, sizeof(peer->ip)) != 0;
}

uint64_t msg_close_deadline(const struct msg_endpoint *endpoint)
{
	if (endpoint->state != MSG_SAYING_GOODBYE || endpoint->goodbyes.at_risk)
		return NEVER;
	return endpoint->goodbyes.deadline;
}

void msg_goodbye_completed(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	endpoint->goodbyes.outstanding--;
	endpoint->goodbyes.at_risk -= may_miss_goodbye(endpoint, &cqe->peer);
}

/* A goodbye is an empty write with immediate data, which needs no receive buffer at the peer. */
static void post_goodbyes(struct msg_endpoint *endpoint)
{
	list_for_each(struct msg_peer, peer, &endpoint->keepalives.peers, keepalive_entry) {
		bool wait_for_ack = !peer->tx.failures;
		struct braid_sqe *sqe;

		if (!qp_ring_has_space(&endpoint->client.ring))
			return;
		list_remove(&peer->keepalive_entry);
		endpoint->goodbyes.outstanding += wait_for_ack;
		endpoint->goodbyes.at_risk += wait_for_ack &&
					      may_miss_goodbye(endpoint, &peer->address);
		sqe = qp_ring_prepare(&endpoint->client.ring, BRAID_OP_WRITE_IMMEDIATE,
				      &peer->address,
				      wait_for_ack ? MSG_WR_ID_GOODBYE : MSG_WR_ID_IGNORED);
		sqe->argument[0] = htole64(peer->expected_seq);
		sqe->argument[1] = htole64(MSG_IMM_GOODBYE);
		qp_ring_post(&endpoint->client.ring, sqe, BRAID_SQE_UNCOUNTED);
	}
	/* A group's END is the goodbye to its switch, so a silent switch has the same deadline. */
	if (!endpoint->goodbyes.outstanding && !msg_endpoint_lingers(endpoint))
		endpoint->state = MSG_CLOSED;
}

/*
 * A goodbye is an ACK as well, so replies to packets that arrived after SHUTDOWN need no draining.
 */
void msg_shutdown_progress(struct msg_endpoint *endpoint)
{
	if (endpoint->state == MSG_DRAINING && !endpoint->drain_count &&
	    qp_ring_has_space(&endpoint->client.ring))
		post_shutdown(endpoint);
	if (endpoint->state == MSG_SHUT_DOWN)
		list_goodbyes(endpoint);
	if (endpoint->state == MSG_SAYING_GOODBYE)
		post_goodbyes(endpoint);
	if (endpoint->state == MSG_SAYING_GOODBYE && braid_now() >= msg_close_deadline(endpoint)) {
		braid_log(BRAID_LOG_INFO, "closing QP %u with %u goodbyes unacknowledged",
			  endpoint->client.ring.rings.number, endpoint->goodbyes.outstanding);
		endpoint->state = MSG_CLOSED;
	}
}

/* From now on the scheduler prefetches the peer's messages, and fails all that is queued for it. */
enum msg_rx_result msg_on_closing(struct msg_peer *peer, const struct msg_rx_packet *packet)
{
	braid_log(BRAID_LOG_INFO, "%s is closing: fetching its pending messages",
		  msg_peer_text(peer));
	peer->closing = true;
	msg_rndv_sends_fail(peer, UINT64_MAX, MSG_STATUS_REMOTE_CLOSED);
	msg_peer_schedule(peer);
	return MSG_RX_OK;
}

/*
 * Marks the packets that a goodbye acknowledges. The peer's NIC may exit before its own ACKs
 * arrive.
 */
static void note_delivered(struct msg_peer *peer, uint32_t expected_seq)
{
	uint32_t seq = peer->tx.next_seq - peer->tx.packets;

	list_for_each(struct msg_wqe, wqe, &peer->tx.in_flight, entry)
		wqe->delivered = serial_before(seq++, expected_seq);
}

void msg_goodbye_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	struct msg_peer *peer = msg_peer_find(endpoint, &cqe->peer);
	uint32_t expected_seq = le64toh(cqe->argument[0]);

	if (!peer)
		return;
	note_delivered(peer, expected_seq);
	msg_acked(peer, expected_seq, MSG_LEVEL_DELIVERED);
	msg_peer_closed(peer);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens, polls and closes the channels to peers on this host. */
#include "libbraid/msg/shm.h"

#include <unistd.h>

#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/worker.h"
#include "libbraid/shm/ring.h"
#include "util/log.h"

/* After this many polls without a sleep, peers are told that they can leave out their fences. */
#define POLLS_TO_DISARM 4096
/* A peer that has left a message unfetched for this long is probably computing. */
#define FETCH_DELAY (100 * USEC)
/* A closing endpoint looks this often whether a peer has finished writing to its buffer. */
#define COPY_POLL_INTERVAL MSEC
#define COPY_WARNING_TIME (10 * SEC)

const char *const msg_shm_counter_names[MSG_SHM_COUNTER_COUNT] = {
#define COUNTER_NAME(name) #name,
	MSG_SHM_COUNTERS(COUNTER_NAME)
#undef COUNTER_NAME
};

void msg_shm_init(struct msg_shm *shm)
{
	shm->poller.fd = -1;
	list_init(&shm->poller.sockets);
	list_init(&shm->peers);
	list_init(&shm->busy);
}

bool msg_worker_open_shm(struct msg_worker *worker)
{
	return shm_poller_open(&worker->shm.poller);
}

void msg_worker_close_shm(struct msg_worker *worker)
{
	shm_poller_close(&worker->shm.poller);
}

int msg_worker_shm_fd(const struct msg_worker *worker)
{
	return worker->shm.poller.fd;
}

const uint64_t *msg_worker_shm_counters(const struct msg_worker *worker)
{
	return worker->shm.counters;
}

void msg_worker_note_shm_events(struct msg_worker *worker)
{
	__atomic_store_n(&worker->shm.has_events, worker->shm.poller.fd >= 0, __ATOMIC_RELAXED);
}

bool msg_worker_has_shm_events(const struct msg_worker *worker)
{
	return __atomic_load_n(&worker->shm.has_events, __ATOMIC_RELAXED);
}

void msg_shm_handle_events(struct msg_worker *worker)
{
	__atomic_store_n(&worker->shm.has_events, false, __ATOMIC_RELAXED);
	shm_handle_events(&worker->shm.poller);
}

void msg_shm_detach_if_cloned(struct msg_worker *worker)
{
	if (worker->shm.poller.fd >= 0 && worker->shm.poller.owner != getpid())
		shm_poller_fork_child(&worker->shm.poller);
}

/* Returns NULL if memory is short. */
static struct msg_shm_peer *get_shm_peer(struct msg_peer *peer)
{
	if (peer->shm)
		return peer->shm;
	peer->shm = calloc(1, sizeof(*peer->shm));
	if (peer->shm) {
		peer->shm->peer = peer;
		list_init(&peer->shm->busy_entry);
		list_append(&peer->endpoint->worker->shm.peers, &peer->shm->entry);
	}
	return peer->shm;
}

static void free_if_unused(struct msg_shm_peer *shm)
{
	if (shm->rx || shm->tx)
		return;
	list_remove(&shm->entry);
	shm->peer->shm = NULL;
	msg_peer_put(shm->peer);
	free(shm);
}

static bool accept_channel(struct shm_listener *listener, const struct braid_address *from,
			   struct shm_rx *rx)
{
	struct msg_endpoint *endpoint = container_of(listener, struct msg_endpoint, listener);
	struct msg_peer *peer;

	if (msg_peer_get(endpoint, from, &peer) || !get_shm_peer(peer) || peer->shm->rx)
		return false;
	peer->shm->rx = rx;
	peer->knows_us = true;
	return true;
}

void msg_endpoint_use_shm(struct msg_endpoint *endpoint)
{
	struct msg_worker *worker = endpoint->worker;

	if (worker->shm.poller.fd < 0 || shm_is_listening(&endpoint->listener))
		return;
	endpoint->listener.features = worker->device->backend->local_rma ? SHM_FEATURE_RMA : 0;
	endpoint->listener.accept = accept_channel;
	if (!shm_listen(&worker->shm.poller, &endpoint->listener, msg_endpoint_address(endpoint),
			endpoint->job_key))
		braid_log(BRAID_LOG_INFO, "cannot listen for local peers: they will use the NIC");
}

static bool offer_channel(struct msg_peer *peer)
{
	struct msg_endpoint *endpoint = peer->endpoint;
	struct shm_tx *tx = shm_is_listening(&endpoint->listener) ?
				    shm_connect(&endpoint->worker->shm.poller,
						msg_endpoint_address(endpoint), &peer->address,
						endpoint->job_key) :
				    NULL;

	if (!tx)
		return false;
	if (!get_shm_peer(peer)) {
		shm_tx_close(tx);
		return false;
	}
	peer->shm->tx = tx;
	return true;
}

bool msg_shm_choose_path(struct msg_peer *peer)
{
	if (!(peer->shm && peer->shm->tx) && !offer_channel(peer)) {
		peer->path_chosen = true;
		return true;
	}
	if (shm_tx_state(peer->shm->tx) != SHM_OPEN)
		return true;
	/* Once the NIC's packets have retired, the peer has them all in its CQ. */
	if (peer->tx.packets || (peer->endpoint->order && peer->usage.wqes))
		return false;
	peer->shm->features = peer->shm->tx->map.header->features;
	peer->path_chosen = true;
	peer->uses_shm = true;
	peer->knows_us = true;
	msg_shm_count(peer, shm_peers)++;
	braid_log(BRAID_LOG_INFO, "reaching %s through shared memory, %s cross-memory attach",
		  msg_peer_text(peer), peer->shm->features & SHM_FEATURE_CMA ? "with" : "without");
	return true;
}

/* The peer is asked to hang up, which proves that it is no longer writing to our buffers. */
static void end_tx(struct msg_shm_peer *shm, enum msg_status status)
{
	shm->peer->uses_shm = false;
	shm->tx_status = status;
	shm->seen_consumed = UINT64_MAX;
	__atomic_store_n(&shm->tx->map.header->revoked_id, UINT64_MAX, __ATOMIC_SEQ_CST);
	shm_tx_shut_down(shm->tx);
	list_move_to_end(&shm->peer->endpoint->worker->shm.busy, &shm->busy_entry);
}

void msg_shm_peer_failed(struct msg_peer *peer, enum msg_status status)
{
	peer->path_chosen = address_is_resolved(&peer->address);
	if (!peer->shm)
		return;
	if (peer->shm->tx && !peer->shm->tx_status)
		end_tx(peer->shm, status);
	/* A child of the dead peer may hold its socket open, so the hang-up may never come. */
	peer->endpoint->worker->shm.poller.saw_hangup |= peer->gone;
}

void msg_shm_reject(struct msg_peer *peer)
{
	braid_warn("stopped sharing memory with %s: %s", msg_peer_text(peer),
		   msg_status_text(MSG_STATUS_BAD_PACKET));
	msg_peer_fail(peer, MSG_STATUS_BAD_PACKET);
}

/* Finds out whether the consumer has ended the channel, and why. */
static void check_tx(struct msg_shm_peer *shm, enum shm_state state, bool is_sane)
{
	const struct shm_socket *socket = &shm->tx->socket;
	struct msg_peer *peer = shm->peer;

	if (!peer->uses_shm) {
		if (socket->hung_up)
			msg_shm_peer_failed(peer, MSG_STATUS_REMOTE_CLOSED);
	} else if (socket->rejected) {
		msg_peer_fail(peer, MSG_STATUS_REMOTE_ABORTED);
	} else if (!is_sane || (state != SHM_OPEN && state != SHM_CLOSED)) {
		msg_shm_reject(peer);
	} else if (state == SHM_CLOSED) {
		/* The peer's goodbye is on its way through the NIC. */
		end_tx(shm, MSG_STATUS_REMOTE_CLOSED);
	} else if (socket->hung_up && msg_shm_drain(peer)) {
		msg_peer_fail(peer, msg_peer_note_status(peer, MSG_STATUS_REMOTE_GONE));
	}
}

/* Returns whether anything has changed. It may close tx. */
static bool progress_tx(struct msg_shm_peer *shm)
{
	/* The state is read first, because a consumer that has closed consumes no more. */
	enum shm_state state = shm_tx_state(shm->tx);
	uint64_t consumed;
	bool is_sane = shm_tx_consumed(shm->tx, &consumed);
	bool changed;

	if (!shm->tx_status)
		check_tx(shm, state, is_sane);
	shm->seen_consumed = is_sane ? consumed : shm->tx->tail;
	changed = msg_shm_reap(shm, shm->seen_consumed);
	if (shm->blocked && shm_tx_has_space(shm->tx)) {
		shm->blocked = false;
		changed = true;
	}
	if (shm->first_request != shm->next_request || (shm->blocked && !shm->tx_status))
		return changed;
	list_remove(&shm->busy_entry);
	if (shm->tx_status) {
		shm_tx_close(shm->tx);
		shm->tx = NULL;
	}
	return changed;
}

static never_inline void handle_hangups(struct msg_shm *state)
{
	state->poller.saw_hangup = false;
	list_for_each(struct msg_shm_peer, shm, &state->peers, entry) {
		if (shm->rx && (shm->rx->socket.hung_up || shm->peer->gone)) {
			if (!msg_shm_drain(shm->peer)) {
				state->poller.saw_hangup = true;
				continue;
			}
			msg_shm_close_rx(shm);
		}
		if (shm->tx && shm->tx->socket.hung_up)
			progress_tx(shm);
		free_if_unused(shm);
	}
}

static void disarm(struct msg_shm *state)
{
	list_for_each(struct msg_shm_peer, shm, &state->peers, entry) {
		if (shm->rx)
			shm_disarm(&shm->rx->map.header->consumer_sleep);
		if (shm->tx)
			shm_disarm(&shm->tx->map.header->producer_sleep);
	}
}

void msg_shm_expect_fetch(struct msg_peer *peer)
{
	peer->shm->exposed_at = braid_now();
	peer->shm->notify_at = peer->shm->exposed_at + FETCH_DELAY;
	peer->endpoint->worker->shm.expects_fetch = true;
}

/*
 * One round of the peer's thread may not be enough, so the peer is notified again, ever more
 * rarely. Returns when that is next due.
 */
static never_inline uint64_t notify_of_fetches(struct msg_shm *state)
{
	uint64_t now = braid_now(), due = NEVER;

	list_for_each(struct msg_shm_peer, shm, &state->peers, entry) {
		const struct msg_peer *peer = shm->peer;

		if (!peer->uses_shm || !peer->active || list_empty(&peer->active->rndv_sends))
			shm->notify_at = 0;
		if (!shm->notify_at)
			continue;
		if (now >= shm->notify_at) {
			shm_tx_notify(shm->tx);
			shm->notify_at = now + (now - shm->exposed_at);
		}
		due = min_u64(due, shm->notify_at);
	}
	state->expects_fetch = due != NEVER;
	return due;
}

bool msg_shm_progress(struct msg_worker *worker)
{
	struct msg_shm *state = &worker->shm;
	bool found = false;

	/* A forked child's endpoints are about to stop. */
	if (unlikely(state->poller.fd < 0))
		return false;
	list_for_each(struct msg_shm_peer, shm, &state->peers, entry) {
		if (shm->rx && shm_rx_peek(shm->rx))
			found |= msg_shm_receive(shm);
	}
	if (unlikely(state->polls_until_disarm) && !--state->polls_until_disarm)
		disarm(state);
	if (unlikely(state->expects_fetch))
		notify_of_fetches(state);
	list_for_each(struct msg_shm_peer, shm, &state->busy, busy_entry) {
		found |= progress_tx(shm);
		free_if_unused(shm);
	}
	if (unlikely(state->poller.saw_hangup))
		handle_hangups(state);
	return found;
}

/* Returns whether progress_tx() has something to do. */
static bool tx_is_ready(const struct msg_shm_peer *shm)
{
	uint64_t consumed;

	if (!shm_tx_consumed(shm->tx, &consumed) || shm->tx_status)
		return shm->seen_consumed == UINT64_MAX || !shm->tx_status;
	return consumed != shm->seen_consumed || shm_tx_state(shm->tx) != SHM_OPEN;
}

uint64_t msg_shm_prepare_wait(struct msg_worker *worker)
{
	struct msg_shm *state = &worker->shm;
	bool first_sleep = false;
	uint64_t due;
	bool ready = state->cma_bytes >= MSG_CMA_BUDGET || state->poller.saw_hangup;

	if (!msg_shm_has_peers(state) || state->poller.fd < 0)
		return NEVER;
	state->polls_until_disarm = POLLS_TO_DISARM;
	list_for_each(struct msg_shm_peer, shm, &state->peers, entry) {
		if (shm->rx) {
			first_sleep |= shm_arm(&shm->rx->map.header->consumer_sleep);
			ready |= !!shm_rx_peek(shm->rx);
		}
		if (msg_shm_is_awaited(shm->peer)) {
			first_sleep |= shm_arm(&shm->tx->map.header->producer_sleep);
			ready |= tx_is_ready(shm);
		}
	}
	due = state->expects_fetch ? notify_of_fetches(state) : NEVER;
	if (ready || first_sleep)
		return min_u64(due, braid_now() + (ready ? 0 : SHM_STORE_DELAY));
	return due;
}

void msg_shm_shut_down(struct msg_endpoint *endpoint)
{
	shm_listener_close(&endpoint->listener);
	list_for_each(struct msg_shm_peer, shm, &endpoint->worker->shm.peers, entry) {
		if (shm->peer->endpoint != endpoint)
			continue;
		msg_shm_drain(shm->peer);
		if (shm->rx)
			__atomic_store_n(&shm->rx->map.header->state, SHM_CLOSED, __ATOMIC_RELEASE);
		msg_shm_close_rx(shm);
	}
}

static void await_copies(struct msg_shm_peer *shm)
{
	for (uint64_t polls = 1; shm->tx && (progress_tx(shm), shm->tx); polls++) {
		if (polls == COPY_WARNING_TIME / COPY_POLL_INTERVAL)
			braid_warn(
				"closing waits for %s, which stopped while it was writing to a receive buffer: continue it or kill it",
				msg_peer_text(shm->peer));
		shm_tx_await_hangup(shm->tx, braid_now() + COPY_POLL_INTERVAL);
	}
}

/*
 * A peer that has claimed a chunk of a copy may be about to write it, so the buffer cannot go back
 * to the application before that. Only a peer that was stopped at that moment takes long. Incoming
 * channels are closed first, in case the peer is waiting for us in the same way.
 */
void msg_shm_stop(struct msg_endpoint *endpoint)
{
	struct list *peers = &endpoint->worker->shm.peers;

	shm_listener_close(&endpoint->listener);
	list_for_each(struct msg_shm_peer, shm, peers, entry) {
		if (shm->peer->endpoint == endpoint)
			msg_shm_close_rx(shm);
	}
	list_for_each(struct msg_shm_peer, shm, peers, entry) {
		if (shm->peer->endpoint != endpoint)
			continue;
		await_copies(shm);
		free_if_unused(shm);
	}
}

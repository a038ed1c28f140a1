// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens and closes a worker, and runs its progress loop, which hands each CQE to its endpoint. */
#include "libbraid/msg/worker.h"

#include <errno.h>

#include "libbraid/msg/endpoint.h"
#include "libbraid/msg/keepalive.h"
#include "libbraid/msg/member.h"
#include "libbraid/msg/memory_window.h"
#include "libbraid/msg/peer_active.h"
#include "libbraid/msg/receive.h"
#include "libbraid/msg/remote_event.h"
#include "libbraid/msg/rma.h"
#include "libbraid/msg/rx.h"
#include "libbraid/msg/scheduler.h"
#include "libbraid/msg/send.h"
#include "libbraid/msg/shutdown.h"
#include "libbraid/msg/tx.h"
#include "libbraid/msg/unexpected.h"
#include "util/log.h"
#include "util/system.h"

#define CQ_DEPTH 1024

/* Segments are small enough for several to fit within the locked-memory limit at once. */
#define SEGMENTS_IN_LIMIT 8
#define MIN_SEGMENT (32 * KIB)
#define MAX_SEGMENT (64 * MIB)

/* No interrupt says that memory has been freed, so a sleeper wakes this often to try again. */
#define MEMORY_RETRY_INTERVAL (100 * MSEC)

static void worker_init(struct msg_worker *worker)
{
	uint64_t share = worker->device->pin_limit / SEGMENTS_IN_LIMIT;

	worker->max_segment = min_u64(max_u64(share, MIN_SEGMENT), MAX_SEGMENT);
	worker->sends.size = sizeof(struct msg_send);
	worker->sends.available = MSG_MAX_OPERATIONS;
	worker->receives.size = sizeof(struct msg_receive);
	worker->receives.available = MSG_MAX_OPERATIONS;
	worker->rmas.size = sizeof(struct msg_rma);
	worker->rmas.available = MSG_MAX_OPERATIONS;
	worker->calls.available = MSG_MAX_OPERATIONS;
	worker->small_unexp.size = sizeof(struct msg_unexp) + MSG_SMALL_UNEXP;
	worker->small_unexp.available = SIZE_MAX; /* credit limits their number */
	worker->active_peers.size = sizeof(struct msg_peer_active);
	worker->active_peers.available = SIZE_MAX; /* one for each peer at most */
	worker->memory_windows.size = sizeof(struct msg_memory_window);
	worker->memory_windows.available = BRAID_MAX_MWS;
	list_init(&worker->endpoints);
	msg_shm_init(&worker->shm);
}

int msg_worker_open(const struct braid_device_info *info, const char *faults,
		    struct msg_worker **opened, struct braid_error *error)
{
	struct msg_worker *worker = calloc(1, sizeof(*worker));
	int err;

	if (!worker)
		return braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
	err = info->backend->open(info, faults, &worker->device, error);
	if (err)
		goto free_worker;
	err = cq_ring_create(&worker->cq, worker->device, CQ_DEPTH, NULL, error);
	if (err)
		goto close_device;
	if (!hash_init(&worker->mr_counters) || !mr_cache_init(&worker->mr_cache, worker->device)) {
		err = braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
		goto destroy_cq;
	}
	worker_init(worker);
	*opened = worker;
	return 0;

destroy_cq:
	hash_free(&worker->mr_counters);
	cq_ring_destroy(&worker->cq, worker->device);
close_device:
	info->backend->close(worker->device);
free_worker:
	free(worker);
	return err;
}

void msg_worker_close(struct msg_worker *worker)
{
	msg_worker_close_shm(worker);
	mr_cache_destroy(&worker->mr_cache);
	cq_ring_destroy(&worker->cq, worker->device);
	worker->device->backend->close(worker->device);
	hash_free(&worker->mr_counters);
	pool_destroy(&worker->sends);
	pool_destroy(&worker->receives);
	pool_destroy(&worker->rmas);
	pool_destroy(&worker->calls);
	pool_destroy(&worker->small_unexp);
	pool_destroy(&worker->active_peers);
	pool_destroy(&worker->memory_windows);
	free(worker);
}

void msg_worker_flush_acks(struct msg_worker *worker)
{
	if (worker->device->backend->linger)
		worker->device->backend->linger(worker->device);
}

void msg_worker_fork_lock(struct msg_worker *worker, bool held)
{
	if (worker->device->backend->fork_lock)
		worker->device->backend->fork_lock(worker->device, held);
}

void msg_worker_fork_child(struct msg_worker *worker)
{
	worker->device->backend->fork_child(worker->device);
	cq_ring_fork_child(&worker->cq);
	shm_poller_fork_child(&worker->shm.poller);
	worker->start_async = NULL;
	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		qp_ring_fork_child(&endpoint->client.ring);
		if (endpoint->member)
			msg_member_fork_child(endpoint->member);
		endpoint->refusing = true;
	}
}

void msg_worker_set_async(struct msg_worker *worker, void (*start)(void *context), void *context)
{
	worker->start_async = start;
	worker->async_context = context;
}

bool msg_worker_needs_progress(const struct msg_worker *worker)
{
	return __atomic_load_n(&worker->needs_progress, __ATOMIC_SEQ_CST);
}

uint32_t msg_worker_polls(const struct msg_worker *worker)
{
	return __atomic_load_n(&worker->polls, __ATOMIC_RELAXED);
}

void msg_need_progress(struct msg_worker *worker)
{
	if (worker->needs_progress)
		return;
	__atomic_store_n(&worker->needs_progress, true, __ATOMIC_SEQ_CST);
	if (worker->start_async)
		worker->start_async(worker->async_context);
}

struct mr_cache *msg_worker_mr_cache(struct msg_worker *worker)
{
	return &worker->mr_cache;
}

struct hmem_copy *msg_worker_hmem_copy(struct msg_worker *worker)
{
	return &worker->hmem_copy;
}

int msg_worker_counters(struct msg_worker *worker, uint64_t counters[BRAID_COUNTER_COUNT])
{
	return worker->device->backend->read_counters(worker->device, counters);
}

static bool handle_receive_cqe(struct msg_endpoint *endpoint, const struct braid_cqe *cqe,
			       uint32_t index)
{
	uint64_t size = le64toh(cqe->length);

	endpoint->worker->shm.schedule.saw_network = true;
	if (!cqe->status && size <= MSG_MAX_PACKET &&
	    !msg_packet_arrived(endpoint, &cqe->peer,
				qp_client_receive_buffer(&endpoint->client, index), size))
		return false;
	qp_client_post_receive(&endpoint->client, index);
	return true;
}

static void complete_wqe(struct msg_wqe *wqe, const struct braid_cqe *cqe)
{
	enum msg_status status = msg_status_from_nic(cqe->status);

	if (!status && wqe->peer && unlikely(!address_is_resolved(&wqe->peer->address)))
		status = msg_peer_resolve(wqe->peer, &cqe->peer);
	msg_wqe_complete(wqe, status);
}

static void handle_send_cqe(struct msg_endpoint *endpoint, const struct braid_cqe *cqe,
			    uint32_t wr_id)
{
	if (likely(wr_id < MSG_MAX_WQES))
		complete_wqe(&endpoint->wqes[wr_id], cqe);
	else if (wr_id & MSG_WR_ID_INVALIDATE)
		msg_invalidation_completed(endpoint, wr_id);
	else if (wr_id == MSG_WR_ID_KEEPALIVE || wr_id == MSG_WR_ID_HELLO)
		msg_keepalive_completed(endpoint, cqe);
	else if (wr_id == MSG_WR_ID_SHUTDOWN && endpoint->state == MSG_SHUTTING_DOWN)
		endpoint->state = MSG_SHUT_DOWN;
	else if (wr_id == MSG_WR_ID_GOODBYE)
		msg_goodbye_completed(endpoint, cqe);
}

/* Returns false if memory is short. The CQE then stays, which puts back pressure on senders. */
static bool handle_cqe(struct msg_worker *worker, const struct braid_cqe *cqe)
{
	struct msg_endpoint *endpoint = worker->by_qp[le16toh(cqe->qp) % BRAID_MAX_QPS];
	uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;
	uint32_t index = le32toh(cqe->wr_id);

	if (unlikely(!endpoint || endpoint->stopped))
		return true;
	/* The endpoint's only other QP is the one for collectives. */
	if (unlikely(le16toh(cqe->qp) != endpoint->client.ring.rings.number)) {
		if (endpoint->member)
			msg_member_handle_cqe(endpoint->member, cqe);
		return true;
	}
	/* What the peer wrote to shared memory comes before its later packets, and before its end. */
	if (msg_shm_has_peers(&worker->shm) && (kind != BRAID_CQE_SEND_QUEUE || cqe->status) &&
	    !msg_shm_drain(msg_peer_find(endpoint, &cqe->peer)))
		return false;
	if (kind == BRAID_CQE_RECEIVE && index < endpoint->client.config.receive_count)
		return handle_receive_cqe(endpoint, cqe, index);
	if (kind == BRAID_CQE_IMMEDIATE)
		return msg_on_immediate(endpoint, cqe);
	if (kind == BRAID_CQE_SEND_QUEUE)
		handle_send_cqe(endpoint, cqe, index);
	else if (kind == BRAID_CQE_SILENCE)
		msg_warn_of_silence(endpoint, cqe);
	return true;
}

static bool handle_cqes(struct msg_worker *worker)
{
	const struct braid_cqe *cqe;
	uint32_t found = 0;

	for (; found < CQ_DEPTH && (cqe = cq_ring_peek(&worker->cq)); found++) {
		if (unlikely(!handle_cqe(worker, cqe))) {
			braid_warn("out of memory: incoming messages wait until some is freed");
			break;
		}
		cq_ring_consume(&worker->cq);
	}
	return found;
}

/* idle means that the CQ is empty, so a NIC that has stopped has no more to report. */
static void progress_endpoint(struct msg_endpoint *endpoint, bool idle)
{
	if (unlikely(!list_empty(&endpoint->deferred_errors)))
		msg_deferred_errors_report(endpoint);
	if (unlikely(endpoint->stopped))
		return;
	if (idle && unlikely(qp_ring_stopped(&endpoint->client.ring) ||
			     endpoint->worker->hmem_copy.failed)) {
		if (endpoint->state == MSG_OPEN || endpoint->drain_count)
			braid_warn("%s: all operations fail until the domain is opened again",
				   msg_status_text(MSG_STATUS_DEVICE_GONE));
		msg_endpoint_stop(endpoint, MSG_STATUS_DEVICE_GONE);
		return;
	}
	if (!list_empty(&endpoint->scheduled))
		msg_endpoint_progress_tx(endpoint);
	if (!list_empty(&endpoint->mws.invalidations_due))
		msg_post_invalidations(endpoint);
	if (!list_empty(&endpoint->keepalives.peers) &&
	    likely(endpoint->state < MSG_SAYING_GOODBYE))
		msg_post_keepalives(endpoint);
	if (unlikely(endpoint->state != MSG_OPEN))
		msg_shutdown_progress(endpoint);
	qp_ring_flush(&endpoint->client.ring);
	if (unlikely(endpoint->member))
		msg_member_progress(endpoint->member);
}

bool msg_worker_poll_cq(struct msg_worker *worker)
{
	bool polled, found_local, draining = false;

	/* A hang-up is noted first, so that the dead peer's last CQEs are handled before it is. */
	if (unlikely(msg_worker_has_shm_events(worker)))
		msg_shm_handle_events(worker);
	worker->shm.cma_bytes = 0;
	polled = handle_cqes(worker);
	found_local = msg_shm_has_peers(&worker->shm) && msg_shm_progress(worker);
	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		progress_endpoint(endpoint, !polled);
		draining |= endpoint->drain_count != 0;
	}
	if (unlikely(worker->needs_progress) && !draining)
		__atomic_store_n(&worker->needs_progress, false, __ATOMIC_RELAXED);
	__atomic_store_n(&worker->polls, worker->polls + 1, __ATOMIC_RELAXED);
	mr_cache_tick(&worker->mr_cache);
	return polled || found_local;
}

static bool poll_cq(void *worker)
{
	return msg_worker_poll_cq(worker);
}

/* Follows a run of the NIC, when shared memory has just been polled. */
static bool poll_nic_cq(void *context)
{
	struct msg_worker *worker = context;

	return cq_ring_peek(&worker->cq) && msg_worker_poll_cq(worker);
}

never_inline bool msg_worker_progress(struct msg_worker *worker)
{
	struct poll_schedule *schedule = &worker->shm.schedule;
	uint32_t cqes = worker->cq.consumed;
	bool found;

	if (!msg_shm_has_peers(&worker->shm) || !worker->device->backend->poll)
		return device_progress(worker->device, poll_cq, worker);
	found = msg_worker_poll_cq(worker);
	if (!poll_schedule_nic_is_due(schedule, found && worker->cq.consumed == cqes))
		return found;
	return device_progress(worker->device, poll_nic_cq, worker) || found;
}

void msg_worker_arm(struct msg_worker *worker)
{
	cq_ring_arm(&worker->cq, worker->device);
	msg_worker_note_shm_events(worker);
	msg_worker_poll_cq(worker);
}

int msg_worker_interrupt_fd(const struct msg_worker *worker)
{
	return worker->device->interrupt_fd;
}

static uint64_t endpoint_deadline(const struct msg_endpoint *endpoint)
{
	uint64_t due = list_empty(&endpoint->deferred_errors) ? NEVER :
								endpoint->deferred_errors_due;
	bool scheduled = !list_empty(&endpoint->scheduled);

	if (msg_endpoint_state(endpoint) == MSG_CLOSED)
		return due;
	if (endpoint->member)
		due = min_u64(due, msg_member_deadline(endpoint->member));
	due = min_u64(due, msg_close_deadline(endpoint));
	if (qp_ring_cached_space(&endpoint->client.ring) < MSG_STEP_WQES &&
	    (scheduled || !list_empty(&endpoint->keepalives.peers) ||
	     !list_empty(&endpoint->mws.invalidations_due) || endpoint->state == MSG_DRAINING))
		return min_u64(due, braid_now() + RING_RETRY_INTERVAL);
	return scheduled ? min_u64(due, braid_now() + MEMORY_RETRY_INTERVAL) : due;
}

uint64_t msg_worker_prepare_wait(struct msg_worker *worker)
{
	bool idle = !cq_ring_peek(&worker->cq);
	uint64_t due = idle ? NEVER : braid_now() + MEMORY_RETRY_INTERVAL;

	list_for_each(struct msg_endpoint, endpoint, &worker->endpoints, entry) {
		progress_endpoint(endpoint, idle);
		due = min_u64(due, endpoint_deadline(endpoint));
	}
	return min_u64(due, msg_shm_prepare_wait(worker));
}

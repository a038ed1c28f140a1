// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* An open NIC, and the progress loop that hands its completions to the endpoints. */
#include <errno.h>

#include "lib/system.h"
#include "provider/protocol/internal.h"
#include "provider/warn.h"

#define CQ_DEPTH 1024

/* Windows are small enough for several to fit the locked-memory limit at once. */
#define WINDOWS_IN_LIMIT 8
#define MIN_WINDOW (32 * KIB)
#define MAX_WINDOW (64 * MIB)

/* No interrupt tells of memory. */
#define OTHER_RETRY (100 * MSEC)
/* Probes go by the coarse clock, which lags by up to this much. */
#define CLOCK_TICK (10 * MSEC)

static void engine_init(struct msg_engine *engine)
{
	uint64_t share = engine->device->pin_limit / WINDOWS_IN_LIMIT;

	engine->window_size = min_u64(max_u64(share, MIN_WINDOW), MAX_WINDOW);
	engine->sends.size = sizeof(struct msg_send);
	engine->sends.available = MSG_MAX_OPERATIONS;
	engine->receives.size = sizeof(struct msg_receive);
	engine->receives.available = MSG_MAX_OPERATIONS;
	engine->rmas.size = sizeof(struct msg_rma);
	engine->rmas.available = MSG_MAX_OPERATIONS;
	engine->calls.available = MSG_MAX_OPERATIONS;
	engine->small_arrivals.size = sizeof(struct msg_arrival) + MSG_SMALL_ARRIVAL;
	engine->small_arrivals.available = SIZE_MAX; /* credit bounds them */
	engine->rendezvous.size = sizeof(struct msg_rendezvous);
	engine->rendezvous.available = SIZE_MAX; /* one for each peer at most */
	list_init(&engine->endpoints);
}

int msg_engine_open(const struct braid_device_info *info, const char *faults,
		    struct msg_engine **opened, struct braid_error *error)
{
	struct msg_engine *engine = calloc(1, sizeof(*engine));
	int err;

	if (!engine)
		return braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
	err = info->backend->open(info, faults, &engine->device, error);
	if (err)
		goto free_engine;
	err = cq_ring_create(&engine->cq, engine->device, CQ_DEPTH, error);
	if (err)
		goto close_device;
	if (!hash_init(&engine->watches) || !pinner_init(&engine->pinner, engine->device)) {
		err = braid_fail(error, -ENOMEM, "cannot open %s: out of memory", info->name);
		goto destroy_cq;
	}
	engine_init(engine);
	*opened = engine;
	return 0;

destroy_cq:
	hash_free(&engine->watches);
	cq_ring_destroy(&engine->cq, engine->device);
close_device:
	info->backend->close(engine->device);
free_engine:
	free(engine);
	return err;
}

void msg_engine_close(struct msg_engine *engine)
{
	pinner_destroy(&engine->pinner);
	cq_ring_destroy(&engine->cq, engine->device);
	engine->device->backend->close(engine->device);
	hash_free(&engine->watches);
	pool_free(&engine->sends);
	pool_free(&engine->receives);
	pool_free(&engine->rmas);
	pool_free(&engine->calls);
	pool_free(&engine->small_arrivals);
	pool_free(&engine->rendezvous);
	free(engine);
}

void msg_engine_hold(struct msg_engine *engine, bool held)
{
	if (engine->device->backend->hold)
		engine->device->backend->hold(engine->device, held);
}

void msg_engine_forget(struct msg_engine *engine)
{
	engine->device->backend->forget(engine->device);
	cq_ring_forget(&engine->cq);
	list_for_each(struct msg_endpoint, endpoint, &engine->endpoints, link) {
		qp_ring_forget(&endpoint->qp);
		if (endpoint->member)
			msg_member_forget(endpoint->member);
		endpoint->refusing = true;
	}
}

struct pinner *msg_engine_pinner(struct msg_engine *engine)
{
	return &engine->pinner;
}

struct copier *msg_engine_copier(struct msg_engine *engine)
{
	return &engine->copier;
}

int msg_engine_counters(struct msg_engine *engine, uint64_t counters[BRAID_COUNTER_COUNT])
{
	return engine->device->backend->read_counters(engine->device, counters);
}

static bool take_receive(struct msg_endpoint *endpoint, const struct braid_cqe *cqe, uint32_t index)
{
	uint64_t size = le64toh(cqe->length);

	if (!cqe->status && size <= MSG_MAX_PACKET &&
	    !msg_packet_arrived(endpoint, &cqe->peer, msg_buffer(&endpoint->buffers, index), size))
		return false;
	msg_post_buffer(endpoint, index);
	return true;
}

/* Returns false to leave the entry where it is, which pushes back on the senders. */
static bool take_entry(struct msg_engine *engine, const struct braid_cqe *cqe)
{
	struct msg_endpoint *endpoint = engine->by_qp[le16toh(cqe->qp) % BRAID_MAX_QPS];
	uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;
	uint32_t index = le32toh(cqe->request);

	if (unlikely(!endpoint || endpoint->stopped))
		return true;
	if (unlikely(le16toh(cqe->qp) != endpoint->qp.rings.number)) {
		if (endpoint->member)
			msg_member_take(endpoint->member, cqe);
		return true;
	}
	if (kind == BRAID_CQE_RECEIVE && index < endpoint->buffers.receive_count)
		return take_receive(endpoint, cqe, index);
	if (kind == BRAID_CQE_IMMEDIATE)
		return msg_notice_arrived(endpoint, cqe);
	if (kind == BRAID_CQE_REQUEST && index < MSG_SLOTS)
		msg_slot_settle(&endpoint->slots[index], cqe->status);
	return true;
}

static bool take_entries(struct msg_engine *engine)
{
	const struct braid_cqe *cqe;
	uint32_t taken = 0;

	for (; taken < CQ_DEPTH && (cqe = cq_ring_peek(&engine->cq)); taken++) {
		if (unlikely(!take_entry(engine, cqe))) {
			braid_warn("out of memory: incoming messages wait until some is freed");
			break;
		}
		cq_ring_consume(&engine->cq);
	}
	return taken;
}

static void tend(struct msg_endpoint *endpoint, bool idle)
{
	if (unlikely(endpoint->stopped))
		return;
	if (idle && unlikely(qp_ring_stopped(&endpoint->qp) || endpoint->engine->copier.failed)) {
		braid_warn("%s: all operations fail until the domain is opened again",
			   msg_cause_text(MSG_CAUSE_DEVICE_GONE));
		msg_endpoint_stop(endpoint, MSG_CAUSE_DEVICE_GONE);
		return;
	}
	if (!list_empty(&endpoint->watched))
		msg_probe_watched(endpoint);
	if (!list_empty(&endpoint->scheduled))
		msg_endpoint_pump(endpoint);
	qp_ring_flush(&endpoint->qp);
	if (unlikely(endpoint->member))
		msg_member_tend(endpoint->member);
}

bool msg_engine_collect(struct msg_engine *engine)
{
	bool news = take_entries(engine);

	list_for_each(struct msg_endpoint, endpoint, &engine->endpoints, link)
		tend(endpoint, !news);
	pinner_tick(&engine->pinner);
	return news;
}

bool msg_engine_progress(struct msg_engine *engine)
{
	struct braid_device *device = engine->device;
	bool must_ring = device->backend->poll && device->backend->poll(device);
	bool news = msg_engine_collect(engine);

	if (must_ring)
		device->backend->ring(device, 0, false);
	return news;
}

void msg_engine_arm(struct msg_engine *engine)
{
	cq_ring_arm(&engine->cq, engine->device);
	msg_engine_collect(engine);
}

int msg_engine_interrupt_fd(const struct msg_engine *engine)
{
	return engine->device->interrupt_fd;
}

static uint64_t next_tending(const struct msg_endpoint *endpoint)
{
	uint64_t due = list_empty(&endpoint->watched) ? NEVER : endpoint->next_probe + CLOCK_TICK;

	if (endpoint->stopped)
		return NEVER;
	if (endpoint->member)
		due = min_u64(due, msg_member_deadline(endpoint->member));
	if (list_empty(&endpoint->scheduled))
		return due;
	return min_u64(due, braid_now() + (qp_ring_seemed_full(&endpoint->qp) ? RING_RETRY :
										OTHER_RETRY));
}

uint64_t msg_engine_rest(struct msg_engine *engine)
{
	bool idle = !cq_ring_peek(&engine->cq);
	uint64_t due = idle ? NEVER : braid_now() + OTHER_RETRY;

	list_for_each(struct msg_endpoint, endpoint, &engine->endpoints, link) {
		tend(endpoint, idle);
		due = min_u64(due, next_tending(endpoint));
	}
	return due;
}

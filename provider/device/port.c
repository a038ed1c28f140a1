// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/port.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/system.h"

#define SEND_DEPTH 256

/* A send keeps its slot for as long as its peer has no receive posted, so one peer gets few. */
#define LANE_SENDS 32

struct ring_port_lane {
	struct hash_link by_peer;
	struct braid_address peer;
	uint32_t sends; /* that are waiting, or under way */
	struct list held; /* those beyond LANE_SENDS */
};

static uint8_t *receive_buffer(const struct ring_port *port, uint32_t index)
{
	return port->memory + (size_t)index * port->config.receive_size;
}

static size_t memory_size(const struct ring_port_config *config)
{
	return (size_t)config->receive_count * config->receive_size +
	       config->copy_count * COLL_MAX_SHORT;
}

static void post_receive(struct ring_port *port, uint32_t index)
{
	qp_ring_post_receive(&port->qp, receive_buffer(port, index), port->config.receive_size,
			     port->pin.region.key, index);
}

static uint64_t hash_peer(const struct ring_port *port, const struct braid_address *peer)
{
	return address_hash(peer, port->qp.address.nonce);
}

static struct ring_port_lane *find_lane(struct ring_port *port, const struct braid_address *peer)
{
	uint64_t hash = hash_peer(port, peer);

	hash_for_each_match(link, &port->lanes, hash) {
		struct ring_port_lane *lane = container_of(link, struct ring_port_lane, by_peer);

		if (same_address(&lane->peer, peer))
			return lane;
	}
	return NULL;
}

/* Returns NULL if memory is short. */
static struct ring_port_lane *lane_to(struct ring_port *port, const struct braid_address *peer)
{
	struct ring_port_lane *lane = find_lane(port, peer);

	if (lane)
		return lane;
	lane = malloc(sizeof(*lane));
	if (lane) {
		*lane = (struct ring_port_lane){ .peer = *peer };
		list_init(&lane->held);
		hash_insert(&port->lanes, &lane->by_peer, hash_peer(port, peer));
	}
	return lane;
}

static void post(struct coll_port *coll_port, struct coll_transfer *transfer)
{
	struct ring_port *port = container_of(coll_port, struct ring_port, port);
	struct ring_port_lane *lane = transfer->opcode == BRAID_OP_SEND ?
					      lane_to(port, &transfer->peer) :
					      NULL;

	transfer->lane = lane;
	if (lane && lane->sends == LANE_SENDS) {
		list_append(&lane->held, &transfer->link);
		return;
	}
	if (lane)
		lane->sends++;
	list_append(&port->waiting, &transfer->link);
}

static void finish(struct ring_port *port, struct coll_transfer *transfer, enum braid_status status)
{
	struct ring_port_lane *lane = transfer->lane;

	if (lane && !list_empty(&lane->held)) {
		list_move_to_end(&port->waiting, lane->held.next);
	} else if (lane && !--lane->sends) {
		hash_remove(&port->lanes, &lane->by_peer);
		free(lane);
	}
	transfer->done(transfer, status);
}

static void finish_all(struct ring_port *port, struct list *transfers, enum braid_status status)
{
	while (!list_empty(transfers)) {
		struct coll_transfer *transfer = container_of(transfers->next, struct coll_transfer,
							      link);

		list_remove(&transfer->link);
		finish(port, transfer, status);
	}
}

/* A read's large packets are the peer's, which has then answered to say that they are lost. */
static bool met_silence(const struct coll_transfer *transfer, enum braid_status status)
{
	return status == BRAID_STATUS_NEVER_ANSWERED || status == BRAID_STATUS_STOPPED_ANSWERING ||
	       (status == BRAID_STATUS_LARGE_LOST && transfer->opcode != BRAID_OP_READ);
}

/*
 * The NIC fails all that it holds for a silent peer. What it has not been given
 * must go too, or each batch of that would wait out a timeout of its own.
 */
static void take_those_behind(struct ring_port *port, const struct coll_transfer *failed,
			      struct list *behind)
{
	struct ring_port_lane *lane = find_lane(port, &failed->peer);

	list_for_each(struct coll_transfer, transfer, &port->waiting, link) {
		if (same_address(&transfer->peer, &failed->peer))
			list_move_to_end(behind, &transfer->link);
	}
	if (!lane)
		return;
	list_for_each(struct coll_transfer, transfer, &lane->held, link) {
		transfer->lane = NULL;
		list_move_to_end(behind, &transfer->link);
	}
}

static void *take_copy(struct ring_port *port)
{
	void *copy = port->spare_copies;

	if (copy)
		memcpy(&port->spare_copies, copy, sizeof(copy));
	else if (port->copies_ever_used < port->config.copy_count)
		copy = receive_buffer(port, port->config.receive_count) +
		       port->copies_ever_used++ * COLL_MAX_SHORT;
	return copy;
}

static uint32_t take_slot(struct ring_port *port, struct coll_transfer *transfer, void *copy)
{
	uint32_t index = port->slots_in_use < port->slots_ever_used ? port->first_free :
								      port->slots_ever_used++;

	port->first_free = port->slots[index].next_free;
	port->slots[index] = (struct ring_port_slot){ .transfer = transfer, .copy = copy };
	port->slots_in_use++;
	return index;
}

static void settle_slot(struct ring_port *port, uint32_t index, enum braid_status status)
{
	struct ring_port_slot *slot = &port->slots[index];
	struct coll_transfer *transfer = slot->transfer;
	struct list behind;

	if (!transfer)
		return;
	if (slot->copy) {
		memcpy(slot->copy, &port->spare_copies, sizeof(void *));
		port->spare_copies = slot->copy;
	}
	*slot = (struct ring_port_slot){ .next_free = port->first_free };
	port->first_free = index;
	port->slots_in_use--;

	list_init(&behind);
	if (met_silence(transfer, status))
		take_those_behind(port, transfer, &behind);
	finish(port, transfer, status);
	finish_all(port, &behind, status);
}

static bool hand_over(struct ring_port *port, struct coll_transfer *transfer)
{
	bool sends = transfer->opcode == BRAID_OP_SEND;
	bool goes_inline = sends && transfer->length <= BRAID_MAX_INLINE;
	bool copied = sends && !goes_inline && transfer->length <= COLL_MAX_SHORT;
	struct braid_sqe *sqe;
	void *copy;

	if (port->slots_in_use == ARRAY_SIZE(port->slots) || !qp_ring_has_room(&port->qp))
		return false;
	copy = copied ? take_copy(port) : NULL;
	if (copied && !copy)
		return false;
	sqe = qp_ring_prepare(&port->qp, transfer->opcode, &transfer->peer,
			      take_slot(port, transfer, copy));
	sqe->length = htole64(transfer->length);
	sqe->local_address = htole64((uintptr_t)(copy ?: transfer->bytes));
	sqe->local_key = htole64(copy ? port->pin.region.key : port->config.long_key);
	sqe->remote_address = transfer->remote.address;
	sqe->remote_key = transfer->remote.key;
	if (goes_inline || copy)
		memcpy(copy ?: sqe->data, transfer->bytes, transfer->length);
	qp_ring_post(&port->qp, sqe, goes_inline ? BRAID_SQE_INLINE : 0);
	return true;
}

void ring_port_flush(struct ring_port *port)
{
	list_for_each(struct coll_transfer, transfer, &port->waiting, link) {
		if (!hand_over(port, transfer))
			break;
		list_remove(&transfer->link);
	}
	qp_ring_flush(&port->qp);
}

uint64_t ring_port_deadline(const struct ring_port *port)
{
	return list_empty(&port->waiting) ? NEVER : braid_now() + RING_RETRY;
}

void ring_port_take(struct ring_port *port, const struct braid_cqe *cqe)
{
	uint8_t kind = cqe->flags & BRAID_CQE_KIND_MASK;
	uint32_t index = le32toh(cqe->request);
	uint64_t length = le64toh(cqe->length);

	if (kind == BRAID_CQE_REQUEST && index < port->slots_ever_used)
		settle_slot(port, index, cqe->status);
	if (kind != BRAID_CQE_RECEIVE || index >= port->config.receive_count)
		return;
	if (!cqe->status && length <= port->config.receive_size)
		port->config.receive(port->config.owner, &cqe->peer, receive_buffer(port, index),
				     length);
	post_receive(port, index);
}

void ring_port_fail(struct ring_port *port)
{
	for (uint32_t i = 0; port->slots_in_use; i++)
		settle_slot(port, i, BRAID_STATUS_UNREACHABLE);
	finish_all(port, &port->waiting, BRAID_STATUS_UNREACHABLE);
}

static int create_queue_pair(struct ring_port *port, struct braid_error *error)
{
	const struct ring_port_config *config = &port->config;
	/* A switch serves every job, so the job key is zero. */
	const struct braid_qp_params params = {
		.cq = &config->cq->rings,
		.send_depth = SEND_DEPTH,
		.receive_depth = config->receive_count,
		.timeout_ms = config->timeout_ms,
	};
	int err = pin_acquire_private(config->pinner, port->memory, memory_size(config),
				      BRAID_ACCESS_LOCAL_WRITE, &port->pin);

	if (err)
		return braid_fail(error, err,
				  "cannot pin %llu KiB for collectives: %s (check ulimit -l)",
				  memory_size(config) / KIB, strerror(-err));
	err = qp_ring_create(&port->qp, config->pinner->device, &params, error);
	if (err)
		pin_release(config->pinner, &port->pin);
	return err;
}

int ring_port_open(struct ring_port *port, const struct ring_port_config *config,
		   struct braid_error *error)
{
	int err;

	port->config = *config;
	list_init(&port->waiting);
	port->memory = mmap(NULL, memory_size(config), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (port->memory == MAP_FAILED)
		return braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	err = hash_init(&port->lanes) ?
		      create_queue_pair(port, error) :
		      braid_fail(error, -ENOMEM, "cannot set up collectives: out of memory");
	if (err) {
		hash_free(&port->lanes);
		munmap(port->memory, memory_size(config));
		return err;
	}
	port->port = (struct coll_port){ port->qp.address.wire_version, post };
	for (uint32_t i = 0; i < config->receive_count; i++)
		post_receive(port, i);
	return 0;
}

void ring_port_close(struct ring_port *port)
{
	qp_ring_destroy(&port->qp);
	ring_port_fail(port);
	hash_free(&port->lanes);
	pin_release(port->config.pinner, &port->pin);
	munmap(port->memory, memory_size(&port->config));
}

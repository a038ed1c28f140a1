// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fake NICs of fake_device.h. They abort on any misuse of the device interface. */
#include "tests/device/fake_device.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#include "libbraid/device/mr_cache.h"

#define MAX_NICS 128
#define TRIES_PER_RUN 16
#define MAX_OUTSTANDING (2 * BRAID_MAX_OPERATIONS)
#define MAX_WINDOWS 1024
/* In an SQE's flags2, this marks a keep-alive that waits for fake_fabric_tick(). */
#define HELD 1

struct fake_mr {
	uint64_t key; /* zero while unused */
	uint64_t start;
	uint64_t length;
	uint32_t access;
	uint8_t mr_valid;
};

struct fake_window {
	__le64 key;
	__le64 mr_key;
	uint64_t start;
	uint64_t length;
};

struct fake_nic {
	struct braid_device device;
	struct braid_address address;
	void *cq;
	void *qp;
	struct braid_qp_params params;
	uint32_t cq_depth;
	uint32_t completed;
	uint32_t sends_read;
	uint32_t receives_read;
	uint32_t outstanding_count;
	struct braid_sqe outstanding[MAX_OUTSTANDING];
	bool shut_down;
	bool deferred; /* a doorbell waits for fake_fabric_run() */
	uint32_t window_count;
	struct fake_window windows[MAX_WINDOWS];
	struct fake_mr mrs[FAKE_MAX_MRS];
};

struct fake_fabric fake_fabric;
static struct fake_nic *nics[MAX_NICS];

static uint64_t random_below(uint64_t bound)
{
	return seeded_random(&fake_fabric.seed) % bound;
}

static struct fake_nic *nic_of(struct braid_device *device)
{
	return container_of(device, struct fake_nic, device);
}

static struct fake_nic *nic_at(const struct braid_address *address)
{
	struct fake_nic *nic = nics[(le16toh(address->port) - 1U) % MAX_NICS];

	return nic && nic->qp && nic->address.nonce == address->nonce ? nic : NULL;
}

static int fake_open(const struct braid_device_info *info, const char *faults,
		     struct braid_device **device, struct braid_error *error)
{
	size_t index = 0;
	struct fake_nic *nic;

	while (index < MAX_NICS && nics[index])
		index++;
	nic = index < MAX_NICS ? calloc(1, sizeof(*nic)) : NULL;
	if (!nic)
		return -ENOMEM;
	nics[index] = nic;
	nic->device.backend = info->backend;
	nic->device.gone = &fake_fabric.gone;
	nic->device.pin_limit = fake_fabric.pin_limit;
	nic->address.port = htole16(index + 1);
	nic->address.qp = htole16(1);
	nic->address.nonce = random_below(UINT64_MAX);
	*device = &nic->device;
	return 0;
}

static void fake_close(struct braid_device *device)
{
	nics[le16toh(nic_of(device)->address.port) - 1] = NULL;
	free(nic_of(device));
}

static int fake_create_cq(struct braid_device *device, uint32_t depth,
			  const struct braid_event_target *events, struct braid_rings *cq,
			  struct braid_error *error)
{
	nic_of(device)->cq_depth = depth;
	nic_of(device)->cq = cq->memory = calloc(1, braid_cq_memory_size(depth));
	return cq->memory ? 0 : -ENOMEM;
}

static void fake_destroy_cq(struct braid_device *device, struct braid_rings *cq)
{
	free(cq->memory);
}

static int fake_create_qp(struct braid_device *device, const struct braid_qp_params *params,
			  struct braid_rings *qp, struct braid_address *address,
			  struct braid_error *error)
{
	struct fake_nic *nic = nic_of(device);

	nic->params = *params;
	nic->qp = calloc(1, braid_qp_memory_size(params->send_depth, params->receive_depth));
	*qp = (struct braid_rings){ .memory = nic->qp, .number = le16toh(nic->address.qp) };
	*address = nic->address;
	return nic->qp ? 0 : -ENOMEM;
}

static void fake_destroy_qp(struct braid_device *device, struct braid_rings *qp)
{
	nic_of(device)->qp = NULL;
	nic_of(device)->deferred = false;
	nic_of(device)->outstanding_count = 0;
	fake_fabric.windows -= nic_of(device)->window_count;
	nic_of(device)->window_count = 0;
	free(qp->memory);
}

static int fake_reg_mr(struct braid_device *device, const void *start, size_t length,
		       uint32_t access, const struct braid_mr_options *options, struct braid_mr *mr)
{
	uint64_t size = mr_pinned_size(start, length);

	if (fake_fabric.shared_limit && fake_fabric.pinned + size > fake_fabric.shared_limit)
		return -ENOMEM;
	if (fake_fabric.cannot_pin ||
	    !memory_usable(start, length, access & BRAID_ACCESS_LOCAL_WRITE))
		return -EFAULT;
	for (size_t i = 0; i < FAKE_MAX_MRS; i++) {
		struct fake_mr *entry = &nic_of(device)->mrs[i];

		if (entry->key)
			continue;
		mr->key = (1 + random_below(UINT32_MAX)) * FAKE_MAX_MRS + i;
		*entry = (struct fake_mr){ mr->key, (uintptr_t)start, length, access, 1 };
		mr->mr_valid = &entry->mr_valid;
		fake_fabric.mrs++;
		fake_fabric.pinned += size;
		return 0;
	}
	return -ENOSPC;
}

static void fake_dereg_mr(struct braid_device *device, struct braid_mr *mr)
{
	struct fake_mr *entry = &nic_of(device)->mrs[mr->key % FAKE_MAX_MRS];

	if (entry->key != mr->key)
		abort();
	entry->key = 0;
	fake_fabric.mrs--;
	fake_fabric.pinned -= mr_pinned_size((void *)(uintptr_t)entry->start, entry->length);
}

void fake_fabric_invalidate(const void *address)
{
	for (size_t i = 0; i < MAX_NICS; i++) {
		for (size_t j = 0; nics[i] && j < FAKE_MAX_MRS; j++) {
			struct fake_mr *mr = &nics[i]->mrs[j];

			if ((uintptr_t)address - mr->start < mr->length)
				mr->mr_valid = 0;
		}
	}
}

static struct fake_window *find_window(struct fake_nic *nic, __le64 key)
{
	for (size_t i = 0; i < nic->window_count; i++) {
		if (nic->windows[i].key == key)
			return &nic->windows[i];
	}
	return NULL;
}

bool fake_fabric_knows_key(uint64_t key)
{
	for (size_t i = 0; i < MAX_NICS; i++) {
		if (nics[i] && (nics[i]->mrs[key % FAKE_MAX_MRS].key == key ||
				find_window(nics[i], htole64(key))))
			return true;
	}
	return false;
}

static bool is_local(const struct braid_sqe *sqe)
{
	return sqe->opcode >= BRAID_OP_SHUTDOWN;
}

/*
 * BIND_MW and SHUTDOWN take effect at once. LOCAL_INV is executed later, in random order, because
 * it guarantees nothing before its completion.
 */
static void accept_wqe(struct fake_nic *nic, struct braid_sqe *sqe)
{
	sqe->flags2 = 0;
	if (sqe->opcode == BRAID_OP_KEEPALIVE) {
		fake_fabric.keepalives++;
		sqe->flags2 = fake_fabric.holds_keepalives ? HELD : 0;
	} else if (sqe->opcode == BRAID_OP_SHUTDOWN) {
		nic->shut_down = true;
	} else if (sqe->opcode == BRAID_OP_BIND_MW) {
		if (nic->window_count == MAX_WINDOWS || find_window(nic, sqe->remote_key))
			abort();
		nic->windows[nic->window_count++] =
			(struct fake_window){ sqe->remote_key, sqe->local_key,
					      le64toh(sqe->local_address), le64toh(sqe->length) };
		fake_fabric.windows++;
	}
}

static void read_send_ring(struct fake_nic *nic)
{
	uint32_t depth = nic->params.send_depth;

	nic->deferred = false;
	for (const struct braid_sqe *ring = nic->qp + BRAID_RING_OFFSET;; nic->sends_read++) {
		const struct braid_sqe *sqe = &ring[nic->sends_read % depth];

		if ((sqe->flags & BRAID_SQE_PHASE) != braid_phase(nic->sends_read, depth))
			break;
		if (nic->outstanding_count == MAX_OUTSTANDING)
			abort();
		nic->outstanding[nic->outstanding_count] = *sqe;
		accept_wqe(nic, &nic->outstanding[nic->outstanding_count++]);
	}
	((struct braid_qp_control *)nic->qp)->send_consumed = htole32(nic->sends_read);
}

static void fake_doorbell(struct braid_device *device, uint32_t qp, bool more_may_follow)
{
	if (more_may_follow && fake_fabric.defers_doorbells)
		nic_of(device)->deferred = true;
	else
		read_send_ring(nic_of(device));
}

/* A fake NIC runs only when the test says so, and is therefore always paused. */
static void fake_pause(struct braid_device *device, bool paused)
{
}

static const struct braid_backend fake_backend = {
	.open = fake_open,
	.close = fake_close,
	.create_cq = fake_create_cq,
	.destroy_cq = fake_destroy_cq,
	.create_qp = fake_create_qp,
	.destroy_qp = fake_destroy_qp,
	.reg_mr = fake_reg_mr,
	.dereg_mr = fake_dereg_mr,
	.doorbell = fake_doorbell,
	.pause = fake_pause,
};

const struct braid_device_info fake_device_info = { .backend = &fake_backend, .name = "fake" };

/* Returns the bytes, or NULL if the key does not allow that access to them. */
static void *memory(const struct fake_nic *nic, __le64 key, __le64 address, uint64_t length,
		    uint32_t access)
{
	const struct fake_mr *mr = &nic->mrs[le64toh(key) % FAKE_MAX_MRS];

	if (!key || mr->key != le64toh(key) || (access & ~mr->access) ||
	    !range_fits(le64toh(address) - mr->start, length, mr->length))
		return NULL;
	return (void *)(uintptr_t)le64toh(address);
}

/* Keeps CQ space for both completions of a loopback send. */
static bool can_complete(const struct fake_nic *nic)
{
	const struct braid_cq_control *control = nic->cq;

	return nic->completed - le32toh(control->consumed) + 2 <= nic->cq_depth;
}

static void complete(struct fake_nic *nic, struct braid_cqe cqe)
{
	struct braid_cqe *ring = nic->cq + BRAID_RING_OFFSET;

	cqe.qp = nic->address.qp;
	cqe.flags |= braid_phase(nic->completed, nic->cq_depth) ? BRAID_CQE_PHASE : 0;
	ring[nic->completed++ % nic->cq_depth] = cqe;
}

static bool receive(struct fake_nic *nic, const struct braid_address *from, const void *bytes,
		    size_t length)
{
	uint32_t depth = nic->params.receive_depth;
	const struct braid_rqe *ring = nic->qp + braid_receive_ring_offset(nic->params.send_depth);
	const struct braid_rqe *rqe = &ring[nic->receives_read % depth];
	void *buffer = memory(nic, rqe->key, rqe->address, length, BRAID_ACCESS_LOCAL_WRITE);

	if ((rqe->flags & BRAID_RQE_PHASE) != braid_phase(nic->receives_read, depth) ||
	    !can_complete(nic))
		return false;
	if (!bytes || !buffer || length > le64toh(rqe->length))
		abort();
	nic->receives_read++;
	memcpy(buffer, bytes, length);
	complete(nic, (struct braid_cqe){ .peer = *from,
					  .length = htole64(length),
					  .wr_id = rqe->wr_id,
					  .flags = BRAID_CQE_RECEIVE });
	return true;
}

static const void *readable(struct fake_nic *nic, const struct braid_sqe *read)
{
	const struct fake_window *window = find_window(nic, read->remote_key);
	uint64_t length = le64toh(read->length);

	if (!window)
		return memory(nic, read->remote_key, read->remote_address, length,
			      BRAID_ACCESS_REMOTE_READ);
	if (!range_fits(le64toh(read->remote_address) - window->start, length, window->length))
		return NULL;
	return memory(nic, window->mr_key, read->remote_address, length, 0);
}

static int execute_local(struct fake_nic *nic, const struct braid_sqe *sqe)
{
	struct fake_window *window = find_window(nic, sqe->remote_key);

	if (sqe->opcode != BRAID_OP_LOCAL_INV)
		return BRAID_STATUS_OK;
	if (!window)
		abort();
	*window = nic->windows[--nic->window_count];
	fake_fabric.windows--;
	return BRAID_STATUS_OK;
}

/* Only an empty write is supported. */
static int write_immediate(struct fake_nic *peer, const struct fake_nic *nic,
			   const struct braid_sqe *sqe)
{
	if (!can_complete(peer))
		return -1;
	complete(peer, (struct braid_cqe){ .peer = nic->address,
					   .argument = { sqe->argument[0], sqe->argument[1] },
					   .flags = BRAID_CQE_IMMEDIATE });
	return BRAID_STATUS_OK;
}

/* Returns a status, or -1 if the receiver is not ready (RNR). */
static int execute(struct fake_nic *nic, const struct braid_sqe *sqe)
{
	struct fake_nic *peer = nic_at(&sqe->destination);
	uint64_t length = le64toh(sqe->length);
	void *local = memory(nic, sqe->local_key, sqe->local_address, length,
			     sqe->opcode == BRAID_OP_READ ? BRAID_ACCESS_LOCAL_WRITE : 0);
	const void *remote;

	if (!peer)
		return BRAID_STATUS_REMOTE_GONE;
	if (peer->shut_down)
		return BRAID_STATUS_REMOTE_CLOSED;
	if (sqe->opcode == BRAID_OP_WRITE_IMMEDIATE)
		return write_immediate(peer, nic, sqe);
	if (sqe->opcode == BRAID_OP_KEEPALIVE)
		return BRAID_STATUS_OK;
	if (sqe->opcode == BRAID_OP_SEND)
		return receive(peer, &nic->address,
			       sqe->flags & BRAID_SQE_INLINE ? sqe->data : local, length) ?
			       BRAID_STATUS_OK :
			       -1;
	remote = readable(peer, sqe);
	if (!local)
		abort();
	if (!remote)
		return BRAID_STATUS_REMOTE_ACCESS;
	memcpy(local, remote, length);
	fake_fabric.bytes_read += length;
	return BRAID_STATUS_OK;
}

static int attempt(struct fake_nic *nic, const struct braid_sqe *sqe)
{
	bool lost = fake_fabric.loses && fake_fabric.loses(sqe);
	bool fails = lost || (fake_fabric.fail_one_in && !random_below(fake_fabric.fail_one_in));
	int status = lost || (fails && random_below(2)) ? 0 : execute(nic, sqe);

	if (status < 0 || !fails)
		return status;
	return fake_fabric.timeout_status ?: BRAID_STATUS_STOPPED_ANSWERING;
}

static void try_one(struct fake_nic *nic)
{
	struct braid_sqe *sqe = &nic->outstanding[random_below(nic->outstanding_count)];
	int status;

	if (sqe->flags2 == HELD)
		return;
	status = is_local(sqe) ? execute_local(nic, sqe) : attempt(nic, sqe);
	if (status < 0)
		return;
	complete(nic, (struct braid_cqe){ .peer = sqe->destination,
					  .wr_id = sqe->wr_id,
					  .status = status,
					  .flags = BRAID_CQE_SEND_QUEUE });
	*sqe = nic->outstanding[--nic->outstanding_count];
}

static bool has_work(const struct fake_nic *nic)
{
	for (size_t i = 0; i < nic->outstanding_count; i++) {
		if (nic->outstanding[i].flags2 != HELD)
			return true;
	}
	return false;
}

bool fake_fabric_run(void)
{
	bool any = false;

	for (size_t i = 0; i < MAX_NICS; i++) {
		struct fake_nic *nic = nics[i];

		if (nic && nic->deferred)
			read_send_ring(nic);
		if (!nic || !has_work(nic))
			continue;
		any = true;
		for (int n = 0; nic->outstanding_count && can_complete(nic) && n < TRIES_PER_RUN;
		     n++)
			try_one(nic);
	}
	return any;
}

void fake_fabric_tick(void)
{
	for (size_t i = 0; i < MAX_NICS; i++) {
		for (size_t j = 0; nics[i] && j < nics[i]->outstanding_count; j++)
			nics[i]->outstanding[j].flags2 = 0;
	}
}

void fake_fabric_deliver(const struct braid_address *from, const struct braid_address *to,
			 const void *bytes, size_t length)
{
	receive(nic_at(to), from, bytes, length);
}

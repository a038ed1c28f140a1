// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/unit/fake_device.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#include "provider/device/pin.h"

#define MAX_NICS 128
#define TRIES_PER_RUN 16

struct fake_region {
	uint64_t key; /* zero while unused */
	uint64_t start;
	uint64_t length;
	uint32_t access;
	uint8_t fresh;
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
	struct braid_sqe outstanding[BRAID_MAX_OPERATIONS];
	struct fake_region regions[FAKE_MAX_REGIONS];
};

struct fake_fabric fake_fabric;
static struct fake_nic *nics[MAX_NICS];

static uint64_t draw(uint64_t bound)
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
	nic->address.nonce = draw(UINT64_MAX);
	*device = &nic->device;
	return 0;
}

static void fake_close(struct braid_device *device)
{
	nics[le16toh(nic_of(device)->address.port) - 1] = NULL;
	free(nic_of(device));
}

static int fake_create_cq(struct braid_device *device, uint32_t depth, struct braid_rings *cq,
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
	nic_of(device)->outstanding_count = 0;
	free(qp->memory);
}

static int fake_create_region(struct braid_device *device, const void *start, size_t length,
			      uint32_t access, struct braid_region *region)
{
	uint64_t size = pin_size(start, length);

	if (fake_fabric.shared_limit && fake_fabric.pinned + size > fake_fabric.shared_limit)
		return -ENOMEM;
	if (fake_fabric.cannot_pin ||
	    !memory_usable(start, length, access & BRAID_ACCESS_LOCAL_WRITE))
		return -EFAULT;
	for (size_t i = 0; i < FAKE_MAX_REGIONS; i++) {
		struct fake_region *entry = &nic_of(device)->regions[i];

		if (entry->key)
			continue;
		region->key = (1 + draw(UINT32_MAX)) * FAKE_MAX_REGIONS + i;
		*entry = (struct fake_region){ region->key, (uintptr_t)start, length, access, 1 };
		region->fresh = &entry->fresh;
		fake_fabric.regions++;
		fake_fabric.pinned += size;
		return 0;
	}
	return -ENOSPC;
}

static void fake_destroy_region(struct braid_device *device, struct braid_region *region)
{
	struct fake_region *entry = &nic_of(device)->regions[region->key % FAKE_MAX_REGIONS];

	if (entry->key != region->key)
		abort();
	entry->key = 0;
	fake_fabric.regions--;
	fake_fabric.pinned -= pin_size((void *)(uintptr_t)entry->start, entry->length);
}

void fake_fabric_invalidate(const void *address)
{
	for (size_t i = 0; i < MAX_NICS; i++) {
		for (size_t j = 0; nics[i] && j < FAKE_MAX_REGIONS; j++) {
			struct fake_region *region = &nics[i]->regions[j];

			if ((uintptr_t)address - region->start < region->length)
				region->fresh = 0;
		}
	}
}

bool fake_fabric_knows_key(uint64_t key)
{
	for (size_t i = 0; i < MAX_NICS; i++) {
		if (nics[i] && nics[i]->regions[key % FAKE_MAX_REGIONS].key == key)
			return true;
	}
	return false;
}

static void fake_ring(struct braid_device *device, uint32_t qp, bool more_may_follow)
{
	struct fake_nic *nic = nic_of(device);
	uint32_t depth = nic->params.send_depth;

	for (const struct braid_sqe *ring = nic->qp + BRAID_RING_OFFSET;; nic->sends_read++) {
		const struct braid_sqe *sqe = &ring[nic->sends_read % depth];

		if ((sqe->flags & BRAID_SQE_PHASE) != braid_phase(nic->sends_read, depth))
			break;
		nic->outstanding[nic->outstanding_count++] = *sqe;
	}
	((struct braid_qp_control *)nic->qp)->send_consumed = htole32(nic->sends_read);
}

static const struct braid_backend fake_backend = {
	.open = fake_open,
	.close = fake_close,
	.create_cq = fake_create_cq,
	.destroy_cq = fake_destroy_cq,
	.create_qp = fake_create_qp,
	.destroy_qp = fake_destroy_qp,
	.create_region = fake_create_region,
	.destroy_region = fake_destroy_region,
	.ring = fake_ring,
};

const struct braid_device_info fake_device_info = { .backend = &fake_backend, .name = "fake" };

/* NULL unless the key allows that access to those bytes. */
static void *memory(const struct fake_nic *nic, __le64 key, __le64 address, uint64_t length,
		    uint32_t access)
{
	const struct fake_region *region = &nic->regions[le64toh(key) % FAKE_MAX_REGIONS];

	if (!key || region->key != le64toh(key) || (access & ~region->access) ||
	    !range_fits(le64toh(address) - region->start, length, region->length))
		return NULL;
	return (void *)(uintptr_t)le64toh(address);
}

/* Leaves room for both completions of a send to itself. */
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
					  .request = rqe->request,
					  .flags = BRAID_CQE_RECEIVE });
	return true;
}

/* Returns a status, or -1 if the receiver is not ready. */
static int perform(struct fake_nic *nic, const struct braid_sqe *sqe)
{
	struct fake_nic *peer = nic_at(&sqe->destination);
	uint64_t length = le64toh(sqe->length);
	void *local = memory(nic, sqe->local_key, sqe->local_address, length,
			     sqe->opcode == BRAID_OP_READ ? BRAID_ACCESS_LOCAL_WRITE : 0);
	const void *remote;

	if (!peer)
		return BRAID_STATUS_REMOTE_GONE;
	if (sqe->opcode == BRAID_OP_PROBE)
		return BRAID_STATUS_OK;
	if (sqe->opcode == BRAID_OP_SEND)
		return receive(peer, &nic->address,
			       sqe->flags & BRAID_SQE_INLINE ? sqe->data : local, length) ?
			       BRAID_STATUS_OK :
			       -1;
	remote = memory(peer, sqe->remote_key, sqe->remote_address, length,
			BRAID_ACCESS_REMOTE_READ);
	if (!local)
		abort();
	if (!remote)
		return BRAID_STATUS_REMOTE_ACCESS;
	memcpy(local, remote, length);
	fake_fabric.bytes_read += length;
	return BRAID_STATUS_OK;
}

static void try_one(struct fake_nic *nic)
{
	struct braid_sqe *sqe = &nic->outstanding[draw(nic->outstanding_count)];
	bool lost = fake_fabric.loses && fake_fabric.loses(sqe);
	bool fails = lost || (fake_fabric.fail_one_in && !draw(fake_fabric.fail_one_in));
	int status = lost || (fails && draw(2)) ? 0 : perform(nic, sqe);

	if (status < 0)
		return;
	complete(nic, (struct braid_cqe){ .request = sqe->request,
					  .status = fails ? fake_fabric.timeout_status ?:
							    BRAID_STATUS_STOPPED_ANSWERING :
							    status,
					  .flags = BRAID_CQE_REQUEST });
	*sqe = nic->outstanding[--nic->outstanding_count];
}

bool fake_fabric_run(void)
{
	bool any = false;

	for (size_t i = 0; i < MAX_NICS; i++) {
		struct fake_nic *nic = nics[i];

		any |= nic && nic->outstanding_count;
		for (int n = 0;
		     nic && nic->outstanding_count && can_complete(nic) && n < TRIES_PER_RUN; n++)
			try_one(nic);
	}
	return any;
}

void fake_fabric_deliver(const struct braid_address *from, const struct braid_address *to,
			 const void *bytes, size_t length)
{
	receive(nic_at(to), from, bytes, length);
}

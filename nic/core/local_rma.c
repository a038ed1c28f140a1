// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/core/local_rma.h"

#include "nic/core/atomic.h"
#include "nic/core/internal.h"

static enum braid_status execute_atomic(const struct mr_table *mrs, struct sge *target,
					const struct braid_local_rma *request, void *data)
{
	uint8_t old[BRAID_MAX_ATOMIC];
	struct atomic atomic;

	if (!atomic_decode(request->argument[0], request->length, &atomic))
		return BRAID_STATUS_REMOTE_INVALID;
	target->access = atomic_access(&atomic);
	if (!sge_is_allowed(mrs, target, atomic.length) ||
	    !atomic_execute(mrs, target, &atomic, data, old))
		return BRAID_STATUS_REMOTE_ACCESS;
	if (atomic.fetches)
		memcpy(data, old, atomic.length);
	return BRAID_STATUS_OK;
}

enum braid_status braid_nic_local_rma(struct braid_nic *nic, uint32_t qp,
				      const struct braid_local_rma *request, void *data,
				      uint32_t *mr_index)
{
	struct sge target = qp_sge(nic->qps[qp], request->key, request->address, 0);
	const struct mr_table *mrs = &nic->mrs;
	uint32_t length = request->length;
	bool allowed;

	switch (request->opcode) {
	case BRAID_OP_ATOMIC:
		return execute_atomic(mrs, &target, request, data);
	case BRAID_OP_READ:
		target.access = BRAID_ACCESS_REMOTE_READ;
		allowed = sge_is_allowed(mrs, &target, length) &&
			  (!length || sge_read(mrs, &target, 0, data, length));
		break;
	case BRAID_OP_WRITE:
	case BRAID_OP_WRITE_IMMEDIATE:
		target.access = BRAID_ACCESS_REMOTE_WRITE;
		*mr_index = sge_mr_index(mrs, &target);
		allowed = sge_is_allowed(mrs, &target, length) &&
			  (!length || sge_place(mrs, &target, length, 0, data, length));
		break;
	default:
		return BRAID_STATUS_REMOTE_INVALID;
	}
	return allowed ? BRAID_STATUS_OK : BRAID_STATUS_REMOTE_ACCESS;
}

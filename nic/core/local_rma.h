/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * RMA and atomics that reach a process through shared memory. The soft NIC executes them for it, so
 * keys, rights and deregistration hold as they do for packets, and all atomics are coherent.
 */
#ifndef BRAID_NIC_CORE_LOCAL_RMA_H
#define BRAID_NIC_CORE_LOCAL_RMA_H

#include "uapi/braid_queue.h"
#include "util/base.h"

struct braid_nic;

/* The fields are those of a struct braid_sqe, in the host's byte order. */
struct braid_local_rma {
	uint64_t address;
	uint64_t key;
	uint64_t argument[2];
	uint32_t length; /* of the data */
	uint32_t opcode; /* WRITE, WRITE_IMMEDIATE, READ or ATOMIC */
};

/*
 * Executes the request as the responder of that QP. A read or a fetching atomic leaves its result
 * in data. A write sets *mr_index as in a BRAID_CQE_IMMEDIATE, but no CQE is written.
 */
enum braid_status braid_nic_local_rma(struct braid_nic *nic, uint32_t qp,
				      const struct braid_local_rma *request, void *data,
				      uint32_t *mr_index);

#endif

/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The process's one libfabric endpoint, which runs all offloaded collectives. A peer's fi_addr_t
 * equals its rank in MPI_COMM_WORLD.
 */
#ifndef BRAID_PROVIDER_MPI_ENDPOINT_H
#define BRAID_PROVIDER_MPI_ENDPOINT_H

#include <rdma/fi_collective.h>
#include <stdatomic.h>

#include "util/base.h"
#include "provider/mpi/interpose.h"

struct endpoint {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	MPI_Comm comm; /* a private duplicate of MPI_COMM_WORLD */
};

extern struct endpoint endpoint;

/* The context of an operation or a join, which any thread may complete. */
struct completion {
	atomic_bool done;
	int err;
};

/* Both are collective over MPI_COMM_WORLD. The first succeeds at all ranks or at none. */
bool endpoint_open(void);
void endpoint_close(void);

/* Polls the CQ for one completion, and the EQ for all completed joins. */
void endpoint_poll(void);
/* One iteration, counted from 1, of a busy-wait. It polls the CQ, and at times progresses MPI. */
void endpoint_progress(unsigned int iteration);
/* Returns the operation's error, as a positive number, or 0. */
int endpoint_wait(const struct completion *completion);
/*
 * Closes the multicast group, and drains the EQ so that no thread touches its join's context later.
 */
void endpoint_leave(struct fid_mc *mc);

#endif

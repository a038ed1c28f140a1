/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The switch's soft NICs, as one coll_transport. The first listens, and carries every message. Each
 * of the others has a worker thread, and shares the RDMA of the members that allow that.
 */
#ifndef BRAID_SWITCH_NICS_H
#define BRAID_SWITCH_NICS_H

#include "util/workers.h"
#include "libbraid/device/coll_qp.h"

#define SWITCH_MAX_NICS (1 + BRAID_MAX_WORKER_THREADS)

struct switch_nic {
	struct braid_device *device;
	struct mr_cache mr_cache;
	struct cq_ring cq;
	struct coll_qp qp;
	struct mr_ref memory;
};

struct switch_nics {
	struct coll_transport transport;
	struct switch_nic all[SWITCH_MAX_NICS];
	uint32_t count;
	uint64_t worker_bytes; /* of all the transfers that have been given to workers */
};

/*
 * Opens one more NIC, with an MR over the switch's memory. Of config, it sets the cache, the CQ and
 * the key. The program must exit if this fails.
 */
int switch_nics_add(struct switch_nics *nics, const struct braid_device_info *info,
		    const char *faults, void *memory, struct coll_qp_config config,
		    struct braid_error *error);
/* Fails the remaining transfers. */
void switch_nics_stop(struct switch_nics *nics);
void switch_nics_close(struct switch_nics *nics);

/* Handles CQEs, and posts the transfers that follow from them. Returns whether there were any. */
bool switch_nics_poll(struct switch_nics *nics);
/* Sleeps until a CQE, the deadline or input on fd. Threads run all the NICs meanwhile. */
void switch_nics_wait(struct switch_nics *nics, int fd, uint64_t deadline);
bool switch_nics_idle(const struct switch_nics *nics);

#endif

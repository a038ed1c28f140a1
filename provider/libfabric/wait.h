/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* libfabric's wait objects (enum fi_wait_obj), on top of libbraid/runtime/wait.h. */
#ifndef BRAID_PROVIDER_LIBFABRIC_WAIT_H
#define BRAID_PROVIDER_LIBFABRIC_WAIT_H

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include "provider/libfabric/worker.h"

/* The wait object of a completion queue or a counter, and the workers that feed it. */
struct braid_fi_wait {
	struct braid_fi_workers *workers;
	uint32_t mask; /* atomic; of the workers that it has been attached to */
	enum fi_wait_obj kind;
	/* These are only for FI_WAIT_FD. The first has the descriptor, and the others share it. */
	struct waiter *first;
	struct waiter *waiters[BRAID_MAX_WORKERS];
};

/* Returns whether this kind of wait object is supported, and warns if it is not. */
bool braid_fi_wait_supported(enum fi_wait_obj kind);
/* Answers the FI_GETWAIT and FI_GETWAITOBJ commands of fi_control(). */
int braid_fi_wait_query(enum fi_wait_obj kind, int fd, int command, void *argument);
int braid_fi_wait_control(const struct braid_fi_wait *wait, int command, void *argument);
/* Converts a timeout in milliseconds. Zero gives zero, and a negative timeout gives NEVER. */
uint64_t braid_fi_deadline(int timeout);

/* These two take the domain's lock. */
int braid_fi_wait_open(struct braid_fi_wait *wait, struct braid_fi_workers *workers,
		       enum fi_wait_obj kind);
void braid_fi_wait_close(struct braid_fi_wait *wait);
/* Notes that the worker feeds the object from now on. The caller holds the domain's lock. */
int braid_fi_wait_attach(struct braid_fi_wait *wait, struct braid_fi_worker *worker);

/* Returns the workers to poll and to wait on. Until one is attached, the first stands in. */
static inline uint32_t braid_fi_wait_mask(const struct braid_fi_wait *wait)
{
	return __atomic_load_n(&wait->mask, __ATOMIC_ACQUIRE) ?: 1;
}

/* A condition must count as met once this is true, so that the wait begins again. */
static inline bool braid_fi_wait_is_stale(const struct braid_fi_wait *wait,
					  const struct wait_condition *condition)
{
	return braid_fi_wait_mask(wait) != condition->domains;
}

/* The caller of these two holds no lock. They return as wait_until() and fi_trywait(). */
int braid_fi_wait_until(const struct braid_fi_wait *wait, struct wait_condition condition,
			uint64_t deadline);
int braid_fi_wait_try(const struct braid_fi_wait *wait, struct wait_condition condition);

#endif

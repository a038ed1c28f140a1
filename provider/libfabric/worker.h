/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The workers of a libfabric domain. Each is a struct braid_domain: an open NIC with its own CQ, pools
 * and lock. Endpoints that share no CQ, counter or context get different workers, so that their
 * threads share nothing on the data path. On the soft NIC each worker has its own UDP port, so a
 * well-known address needs a worker too.
 *
 * The domain's lock is the locks of all its workers, taken in order. So what only control calls
 * change, such as an address vector, may be read under any one worker's lock.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_WORKER_H
#define BRAID_PROVIDER_LIBFABRIC_WORKER_H

#include "libbraid/runtime/domain.h"

#define BRAID_MAX_WORKERS WAIT_MAX_DOMAINS

struct braid_fi_domain;

struct braid_fi_worker {
	struct braid_domain base;
	uint32_t index;
	uint32_t endpoint_count; /* of those that are enabled */
	uint32_t well_known_count; /* of its QPs; only a scalable endpoint has several */
	struct list trigger_cntrs; /* the counters that triggers wait for */
	uint32_t trigger_count;
	struct msg_counts cm_counts; /* leads the messages of cm.h to the list below */
	struct list cm_completions;
};

struct braid_fi_workers {
	struct braid_fi_worker *all[BRAID_MAX_WORKERS];
	uint32_t count;
	uint32_t limit; /* how many there may be for the sake of threads alone */
	bool thread_safe;
	bool is_automatic; /* the application wants progress without calling */
	/* This is held from choosing a worker until the endpoint is on it, and is taken first. */
	pthread_mutex_t placement_lock;
	const struct braid_device_info *device; /* in settings */
	struct settings settings;
};

/*
 * Opens the first worker, on that UDP port of a soft NIC unless it is zero. The caller has set the
 * device, the settings and the two flags.
 */
int braid_fi_workers_open(struct braid_fi_workers *workers, uint16_t port, bool may_split);
/* Returns 0, or -FI_EBUSY while the domain has users. */
int braid_fi_workers_close(struct braid_fi_workers *workers);
void braid_fi_workers_lock(struct braid_fi_workers *workers);
void braid_fi_workers_unlock(struct braid_fi_workers *workers);

/* The caller of these two holds placement_lock and no other. They may open a worker. */

/* Returns the worker for an endpoint that shares nothing with others. */
struct braid_fi_worker *braid_fi_worker_for_thread(struct braid_fi_domain *domain);
/* Finds the worker for a well-known endpoint on that UDP port, or on any if it is zero. */
int braid_fi_worker_for_port(struct braid_fi_domain *domain, uint16_t port,
			     struct braid_fi_worker **worker);

/*
 * Counts one more endpoint on the worker, under the domain's lock. Reading a CQ must advance the whole
 * domain, so progress is automatic unless only the first worker has endpoints.
 */
void braid_fi_worker_add_endpoint(struct braid_fi_workers *workers, struct braid_fi_worker *worker);

/* The caller of the next four holds the worker's lock. */

/* Has the worker run triggers and the connection manager from now on, without the application. */
int braid_fi_worker_enable_follow_up(struct braid_fi_worker *worker);
/* As msg_endpoint_open(), but warns of a failure. */
int braid_fi_worker_open_qp(struct braid_fi_worker *worker,
			    const struct msg_endpoint_config *config, struct msg_endpoint **opened);
/* As braid_domain_close_endpoint(). */
void braid_fi_worker_close_qp(struct braid_fi_worker *worker, struct msg_endpoint *endpoint);
/*
 * Opens an endpoint with a well-known address, whose port must be this one unless it is zero. Only the
 * lowest byte of the config's nonce is kept.
 */
int braid_fi_worker_open_well_known(struct braid_fi_worker *worker, uint16_t port,
				    struct msg_endpoint_config *config,
				    struct msg_endpoint **opened);

static inline void braid_fi_worker_lock(struct braid_fi_worker *worker)
{
	braid_domain_lock(&worker->base);
}

static inline void braid_fi_worker_unlock(struct braid_fi_worker *worker)
{
	braid_domain_unlock(&worker->base);
}

static inline uint32_t braid_fi_worker_index(const struct braid_domain *base)
{
	return container_of(base, struct braid_fi_worker, base)->index;
}

/* Visits the indices in a bitmask of workers. */
#define for_each_worker_in(index, mask)                                                     \
	for (uint32_t rest_ = (mask), index; rest_ && (index = __builtin_ctz(rest_), true); \
	     rest_ &= rest_ - 1)

#endif

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/worker.h"

#include <sched.h>

#include "libbraid/device/soft.h"
#include "provider/libfabric/cm.h"
#include "provider/libfabric/mr.h"
#include "provider/libfabric/trigger.h"
#include "util/system.h"

void braid_fi_workers_lock(struct braid_fi_workers *workers)
{
	/* The count is stable once the first lock is held. */
	braid_fi_worker_lock(workers->all[0]);
	for (uint32_t i = 1; i < workers->count; i++)
		braid_fi_worker_lock(workers->all[i]);
}

void braid_fi_workers_unlock(struct braid_fi_workers *workers)
{
	for (uint32_t i = workers->count; i--;)
		braid_fi_worker_unlock(workers->all[i]);
}

static int worker_close(struct braid_fi_worker *worker)
{
	int err = braid_domain_close(&worker->base);

	if (!err)
		free(worker);
	return err;
}

static int worker_open(struct braid_fi_workers *workers, uint16_t port,
		       struct braid_fi_worker **opened)
{
	struct braid_fi_worker *worker = calloc(1, sizeof(*worker));
	struct braid_device_info device = *workers->device;
	int err;

	if (!worker)
		return -FI_ENOMEM;
	worker->index = workers->count;
	worker->cm_counts.queue = &worker->cm_completions;
	list_init(&worker->cm_completions);
	list_init(&worker->trigger_cntrs);
	device.port = port;
	err = braid_domain_open(&worker->base, &workers->settings, &device, workers->thread_safe);
	if (err) {
		free(worker);
		return err;
	}
	if (workers->is_automatic && !async_progress_make_automatic(&worker->base, true)) {
		worker_close(worker);
		return -FI_EOPNOTSUPP;
	}
	*opened = worker;
	return 0;
}

/*
 * The locked-memory limit would count each MR once for each worker. And a range of ports may have been
 * sized for one port a process, so that a second would leave another process without.
 */
static uint32_t thread_limit(const struct braid_fi_workers *workers)
{
	cpu_set_t cpus;

	if (msg_worker_mr_cache(workers->all[0]->base.worker)->device->pin_limit != UINT64_MAX ||
	    workers->device->ports.first)
		return 1;
	/* Each thread may be bound to a core of its own, so one core here still allows two. */
	return sched_getaffinity(0, sizeof(cpus), &cpus) ?
		       BRAID_MAX_WORKERS :
		       min_u64(max_u64(CPU_COUNT(&cpus), 2), BRAID_MAX_WORKERS);
}

int braid_fi_workers_open(struct braid_fi_workers *workers, uint16_t port, bool may_split)
{
	int err = worker_open(workers, port, &workers->all[0]);

	if (err)
		return err;
	workers->count = 1;
	workers->limit = may_split ? thread_limit(workers) : 1;
	pthread_mutex_init(&workers->placement_lock, NULL);
	return 0;
}

int braid_fi_workers_close(struct braid_fi_workers *workers)
{
	/* The first worker counts the domain's users, and refuses to close while there are any. */
	if (workers->all[0]->base.users)
		return worker_close(workers->all[0]);
	for (; workers->count; workers->count--) {
		int err = worker_close(workers->all[workers->count - 1]);

		if (err)
			return err;
	}
	pthread_mutex_destroy(&workers->placement_lock);
	return 0;
}

static int add_worker(struct braid_fi_domain *domain, uint16_t port, struct braid_fi_worker **added)
{
	struct braid_fi_workers *workers = &domain->workers;
	struct braid_fi_worker *worker;
	int err = worker_open(workers, port, &worker);

	if (err)
		return err;
	braid_fi_workers_lock(workers);
	braid_fi_worker_lock(worker);
	err = braid_fi_mrs_replicate(domain, worker);
	if (err)
		braid_fi_worker_unlock(worker);
	else
		workers->all[workers->count++] = worker;
	braid_fi_workers_unlock(workers);
	if (err)
		worker_close(worker);
	else
		*added = worker;
	return err;
}

/* Returns the worker with the fewest endpoints among those that the arguments allow, or NULL. */
static struct braid_fi_worker *least_used(struct braid_fi_workers *workers, bool for_well_known)
{
	struct braid_fi_worker *best = NULL;

	for (uint32_t i = 0; i < workers->count; i++) {
		struct braid_fi_worker *worker = workers->all[i];

		if (!(for_well_known && worker->well_known_count) &&
		    (!best || worker->endpoint_count < best->endpoint_count))
			best = worker;
	}
	return best;
}

struct braid_fi_worker *braid_fi_worker_for_thread(struct braid_fi_domain *domain)
{
	struct braid_fi_workers *workers = &domain->workers;
	struct braid_fi_worker *worker;
	bool adds;

	braid_fi_workers_lock(workers);
	worker = least_used(workers, false);
	adds = worker->endpoint_count && workers->count < workers->limit && !domain->dmabufs.count;
	braid_fi_workers_unlock(workers);
	/* An endpoint can always share a worker, so a failure only ends the attempts. */
	if (adds && add_worker(domain, 0, &worker))
		workers->limit = workers->count;
	return worker;
}

int braid_fi_worker_for_port(struct braid_fi_domain *domain, uint16_t port,
			     struct braid_fi_worker **worker)
{
	struct braid_fi_workers *workers = &domain->workers;

	/* The workers of a PCI NIC all have its one port. */
	if (device_is_pci(workers->device)) {
		*worker = workers->all[0];
		return 0;
	}
	braid_fi_workers_lock(workers);
	*worker = port ? NULL : least_used(workers, true);
	for (uint32_t i = 0; port && i < workers->count; i++) {
		if (braid_soft_address(msg_worker_mr_cache(workers->all[i]->base.worker)->device)
			    .port == port)
			*worker = workers->all[i];
	}
	braid_fi_workers_unlock(workers);
	if (*worker)
		return 0;
	if (workers->count < BRAID_MAX_WORKERS)
		return add_worker(domain, port, worker);
	braid_warn("cannot open another well-known address: a domain has at most %d UDP ports "
		   "(open another domain)",
		   BRAID_MAX_WORKERS);
	return -FI_ENOSPC;
}

void braid_fi_worker_add_endpoint(struct braid_fi_workers *workers, struct braid_fi_worker *worker)
{
	if (worker->endpoint_count++)
		return;
	/* A CQ or counter with no endpoint polls the first worker. */
	if (worker->index)
		async_progress_make_automatic(&worker->base, false);
	for (uint32_t i = 0; i < workers->count; i++) {
		if (workers->all[i] != worker && workers->all[i]->endpoint_count) {
			async_progress_make_automatic(&workers->all[i]->base, false);
			async_progress_make_automatic(&worker->base, false);
		}
	}
}

static bool follow_up(struct braid_domain *base)
{
	struct braid_fi_worker *worker = container_of(base, struct braid_fi_worker, base);
	bool handled = braid_fi_cm_progress(worker);

	return (worker->trigger_count && braid_fi_triggers_fire(worker)) || handled;
}

int braid_fi_worker_enable_follow_up(struct braid_fi_worker *worker)
{
	braid_domain_assert_locked(&worker->base);
	if (!worker->base.follow_up && !async_progress_make_automatic(&worker->base, true))
		return -FI_EOPNOTSUPP;
	worker->base.follow_up = follow_up;
	return 0;
}

int braid_fi_worker_open_qp(struct braid_fi_worker *worker,
			    const struct msg_endpoint_config *config, struct msg_endpoint **opened)
{
	struct braid_error error;
	int err = msg_endpoint_open(worker->base.worker, config, opened, &error);

	if (err) {
		braid_warn("%s", error.text);
		return err;
	}
	worker->well_known_count += nonce_is_well_known(config->nonce);
	return 0;
}

void braid_fi_worker_close_qp(struct braid_fi_worker *worker, struct msg_endpoint *endpoint)
{
	bool is_well_known = address_is_well_known(msg_endpoint_address(endpoint));

	braid_domain_close_endpoint(&worker->base, endpoint);
	worker->well_known_count -= is_well_known;
}

int braid_fi_worker_open_well_known(struct braid_fi_worker *worker, uint16_t port,
				    struct msg_endpoint_config *config,
				    struct msg_endpoint **opened)
{
	uint16_t actual;
	int err;

	config->nonce = BRAID_WELL_KNOWN_NONCE | (braid_random(NULL) & BRAID_INCARNATION_MASK) |
			(uint8_t)config->nonce;
	err = braid_fi_worker_open_qp(worker, config, opened);
	if (err)
		return err;
	actual = le16toh(msg_endpoint_address(*opened)->port);
	if (!port || port == actual)
		return 0;
	braid_fi_worker_close_qp(worker, *opened);
	braid_warn(
		"cannot listen on port %u: %s has only UDP port %u (ask for that one, or for none)",
		port, worker->base.device.name, actual);
	return -FI_EADDRNOTAVAIL;
}

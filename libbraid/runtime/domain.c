// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opening and closing a domain. */
#include "libbraid/runtime/domain.h"

#include <errno.h>

#include "libbraid/device/lock.h"
#include "libbraid/runtime/process.h"
#include "util/log.h"

int braid_domain_open(struct braid_domain *domain, const struct settings *settings,
		      const struct braid_device_info *device, bool thread_safe)
{
	struct braid_error error;
	int err;

	domain->device = *device;
	err = msg_worker_open(&domain->device, *settings->faults ? settings->faults : NULL,
			      &domain->worker, &error);
	/* These two point into the settings, which do not outlive this call. */
	domain->device.capture = NULL;
	domain->device.allowed = NULL;
	if (err) {
		braid_warn("%s", error.text);
		return err;
	}
	err = waiters_init(domain);
	if (err) {
		msg_worker_close(domain->worker);
		return err;
	}
	domain->lock = (struct domain_lock){ .thread_safe = thread_safe, .mutex = OWNED_LOCK };
	domain->timeout_ms = settings->timeout_ms;
	domain->buffered_sends = settings->buffered_sends;
	domain->print_stats = settings->stats;
	mr_cache_set_limits(msg_worker_mr_cache(domain->worker), settings->cache);
	msg_worker_set_async(domain->worker, async_progress_start, domain);
	if (settings->shm)
		async_progress_serve_shm(domain);
	process_add_domain(domain);
	if (settings->buffered_sends)
		braid_log(BRAID_LOG_INFO, "sends on %s are buffered", device->name);
	braid_log(BRAID_LOG_INFO, "opened domain %s: %s, peer timeout %u ms, faults: %s",
		  device->name, thread_safe ? "thread-safe" : "serialised by the application",
		  settings->timeout_ms, *settings->faults ? settings->faults : "none");
	return 0;
}

uint64_t braid_domain_prepare_wait(struct braid_domain *domain)
{
	uint64_t due;

	do
		due = msg_worker_prepare_wait(domain->worker);
	while (domain->follow_up && domain->follow_up(domain));
	return due;
}

int braid_domain_close(struct braid_domain *domain)
{
	if (domain->users) {
		braid_log(BRAID_LOG_WARN, "cannot close domain %s: %u objects are still open on it",
			  domain->device.name, domain->users);
		return -EBUSY;
	}
	process_remove_domain(domain);
	async_progress_stop(domain);
	waiters_destroy(&domain->waiters);
	msg_worker_close(domain->worker);
	pthread_mutex_destroy(&domain->lock.mutex);
	braid_log(BRAID_LOG_INFO, "closed domain %s", domain->device.name);
	return 0;
}

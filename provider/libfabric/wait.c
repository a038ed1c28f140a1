// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/wait.h"

#include "provider/libfabric/objects.h"
#include "util/system.h"

bool braid_fi_wait_supported(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
	    kind == FI_WAIT_YIELD)
		return true;
	braid_warn("cannot open a queue or counter with that kind of wait object "
		   "(use FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD or FI_WAIT_NONE)");
	return false;
}

int braid_fi_wait_query(enum fi_wait_obj kind, int fd, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = kind;
	else if (kind == FI_WAIT_FD)
		*(int *)argument = fd;
	else
		return -FI_ENODATA;
	return 0;
}

int braid_fi_wait_control(const struct braid_fi_wait *wait, int command, void *argument)
{
	return braid_fi_wait_query(wait->kind, wait->first ? waiter_fd(wait->first) : -1, command,
				   argument);
}

uint64_t braid_fi_deadline(int timeout)
{
	if (timeout <= 0)
		return timeout ? NEVER : 0;
	return braid_now() + (uint64_t)timeout * MSEC;
}

int braid_fi_wait_open(struct braid_fi_wait *wait, struct braid_fi_workers *workers,
		       enum fi_wait_obj kind)
{
	int err;

	*wait = (struct braid_fi_wait){ .workers = workers, .kind = kind };
	if (kind != FI_WAIT_FD)
		return braid_fi_wait_supported(kind) ? 0 : -FI_ENOSYS;
	braid_fi_workers_lock(workers);
	err = waiter_open(&workers->all[0]->base, NULL, &wait->first);
	wait->waiters[0] = wait->first;
	braid_fi_workers_unlock(workers);
	return err;
}

void braid_fi_wait_close(struct braid_fi_wait *wait)
{
	struct braid_fi_workers *workers = wait->workers;

	if (!wait->first)
		return;
	braid_fi_workers_lock(workers);
	for_each_worker_in(i, wait->mask) {
		if (wait->waiters[i] != wait->first)
			waiter_close(&workers->all[i]->base, wait->waiters[i]);
	}
	waiter_close(&workers->all[0]->base, wait->first);
	braid_fi_workers_unlock(workers);
}

int braid_fi_wait_attach(struct braid_fi_wait *wait, struct braid_fi_worker *worker)
{
	if (wait->first && !wait->waiters[worker->index]) {
		int err = waiter_open(&worker->base, wait->first, &wait->waiters[worker->index]);

		if (err)
			return err;
		/* The first worker only stood in, and its events would now wake the wrong thread. */
		if (!wait->mask) {
			waiter_retire(&wait->workers->all[0]->base, wait->first);
			wait->waiters[0] = NULL;
		}
	}
	__atomic_fetch_or(&wait->mask, 1U << worker->index, __ATOMIC_RELEASE);
	return 0;
}

int braid_fi_wait_until(const struct braid_fi_wait *wait, struct wait_condition condition,
			uint64_t deadline)
{
	int err;

	do {
		struct braid_domain *domains[BRAID_MAX_WORKERS];
		size_t count = 0;

		condition.domains = braid_fi_wait_mask(wait);
		for_each_worker_in(i, condition.domains)
			domains[count++] = &wait->workers->all[i]->base;
		err = wait_until_any(domains, count, &condition,
				     wait->kind == FI_WAIT_YIELD ? WAIT_YIELD : WAIT_SLEEP,
				     deadline);
	} while (!err && braid_fi_wait_is_stale(wait, &condition));
	return err;
}

int braid_fi_wait_try(const struct braid_fi_wait *wait, struct wait_condition condition)
{
	int err = wait->first ? 0 : -FI_EINVAL;

	condition.domains = braid_fi_wait_mask(wait);
	for_each_worker_in(i, condition.domains) {
		struct braid_fi_worker *worker = wait->workers->all[i];

		if (err)
			break;
		braid_fi_worker_lock(worker);
		err = wait->waiters[i] ? waiter_arm(&worker->base, wait->waiters[i], &condition) :
					 -FI_EAGAIN;
		braid_fi_worker_unlock(worker);
	}
	return err;
}

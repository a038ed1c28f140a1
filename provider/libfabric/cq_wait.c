// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The blocking calls on a completion queue: fi_cq_sread(), fi_cq_signal() and fi_trywait(). */
#include "provider/libfabric/objects.h"

static struct braid_fi_cq *cq_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_cq, fid.fid);
}

static uint64_t signals_of(const struct braid_fi_cq *cq)
{
	return __atomic_load_n(&cq->signals, __ATOMIC_ACQUIRE);
}

/* A wait ends when one worker has enough entries or an error, or fi_cq_signal() was called. */
static bool is_readable(const struct braid_domain *base, const struct wait_condition *condition)
{
	const struct braid_fi_cq *cq = condition->object;
	uint64_t count = 0;

	list_for_each(struct msg_completion, completion,
		      &cq->completions[braid_fi_worker_index(base)], entry) {
		if (++count >= condition->threshold || braid_fi_is_error(completion))
			return true;
	}
	return signals_of(cq) != condition->last_seen ||
	       braid_fi_wait_is_stale(&cq->wait, condition);
}

static struct wait_condition readable_condition(const struct braid_fi_cq *cq, uint64_t count)
{
	return (struct wait_condition){
		.met = is_readable,
		.object = cq,
		.threshold = count,
		.last_seen = __atomic_load_n(&cq->signals_handled, __ATOMIC_RELAXED),
		.interruptible = true,
	};
}

/* Returns whether a signal has come since the condition was made, and marks it as handled. */
static bool take_signal(struct braid_fi_cq *cq, const struct wait_condition *condition)
{
	uint64_t signals = signals_of(cq);

	__atomic_store_n(&cq->signals_handled, signals, __ATOMIC_RELAXED);
	return signals != condition->last_seen;
}

/*
 * fi_cq_signal() ends every wait that is under way and finds no entry. If there is no such wait,
 * the signal stays pending and ends the next one.
 */
ssize_t braid_fi_cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			      const void *threshold, int timeout)
{
	struct braid_fi_cq *cq = cq_of(&fid->fid);
	uint64_t deadline = braid_fi_deadline(timeout);
	uint32_t mask = braid_fi_wait_mask(&cq->wait);
	/* No worker could count the entries of the others, so with several any entry ends the wait. */
	const struct wait_condition condition =
		readable_condition(cq, cq->has_threshold && !(mask & (mask - 1)) ?
					       min_u64((uintptr_t)threshold, count) :
					       1);
	ssize_t result;
	int err;

	/* Another thread may take the entries between the wait and the read. */
	do {
		err = braid_fi_wait_until(&cq->wait, condition, deadline);
		result = braid_fi_cq_take(cq, entries, count, sources, false);
	} while (result == -FI_EAGAIN && !err && !take_signal(cq, &condition));
	return result == -FI_EAGAIN && err && err != -FI_ETIMEDOUT ? err : result;
}

ssize_t braid_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
			  int timeout)
{
	return braid_fi_cq_sreadfrom(fid, entries, count, NULL, threshold, timeout);
}

/* This takes no lock, because even under FI_THREAD_DOMAIN another thread may call it. */
int braid_fi_cq_signal(struct fid_cq *fid)
{
	struct braid_fi_cq *cq = cq_of(&fid->fid);

	__atomic_fetch_add(&cq->signals, 1, __ATOMIC_RELEASE);
	for_each_worker_in(i, braid_fi_wait_mask(&cq->wait))
		wait_set_signal(&cq->domain->workers.all[i]->base.waiters.wait_set);
	return 0;
}

int braid_fi_cq_trywait(struct fid *fid)
{
	struct braid_fi_cq *cq = cq_of(fid);
	const struct wait_condition condition = readable_condition(cq, 1);
	int err = braid_fi_wait_try(&cq->wait, condition);

	if (err == -FI_EAGAIN)
		take_signal(cq, &condition);
	return err;
}

int braid_fi_cq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_control(&cq_of(fid)->wait, command, argument);
}

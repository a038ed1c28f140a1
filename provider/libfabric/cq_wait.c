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

/* A wait ends when the CQ holds enough entries or a failure, or fi_cq_signal() was called. */
static bool is_readable(const struct wait_condition *condition)
{
	const struct braid_fi_cq *cq = condition->object;
	uint64_t count = 0;

	braid_fi_assert_locked(cq->domain);
	list_for_each(struct msg_completion, completion, &cq->completions, entry) {
		if (++count >= condition->threshold || completion->status)
			return true;
	}
	return signals_of(cq) != condition->last_seen;
}

static struct wait_condition readable_condition(const struct braid_fi_cq *cq, uint64_t count)
{
	return (struct wait_condition){
		.met = is_readable,
		.object = cq,
		.threshold = count,
		.last_seen = cq->signals_handled,
		.interruptible = true,
	};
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
	struct wait_condition condition;
	ssize_t result;
	int err;

	braid_fi_lock(cq->domain);
	condition = readable_condition(
		cq, cq->has_threshold ? min_u64((uintptr_t)threshold, count) : 1);
	err = braid_fi_wait_until(&cq->wait, &condition, deadline);
	result = braid_fi_cq_take(cq, entries, count, sources);
	if (result == -FI_EAGAIN && !err)
		cq->signals_handled = signals_of(cq);
	braid_fi_unlock(cq->domain);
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
	wait_set_signal(&cq->domain->base.waiters.wait_set);
	return 0;
}

int braid_fi_cq_trywait(struct fid *fid)
{
	struct braid_fi_cq *cq = cq_of(fid);
	struct wait_condition condition;
	int err;

	braid_fi_lock(cq->domain);
	condition = readable_condition(cq, 1);
	err = braid_fi_wait_try(&cq->wait, &condition);
	if (err == -FI_EAGAIN)
		cq->signals_handled = signals_of(cq);
	braid_fi_unlock(cq->domain);
	return err;
}

int braid_fi_cq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_control(&cq_of(fid)->wait, command, argument);
}

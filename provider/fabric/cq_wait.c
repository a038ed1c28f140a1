// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The calls that wait on a completion queue. */
#include "provider/fabric/objects.h"

static struct braid_fi_cq *cq_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_cq, fid.fid);
}

static uint64_t signals_of(const struct braid_fi_cq *cq)
{
	return __atomic_load_n(&cq->signals, __ATOMIC_ACQUIRE);
}

/* There are enough entries, or a failure, or a signal. */
static bool worth_reading(const struct braid_fi_condition *condition)
{
	const struct braid_fi_cq *cq = condition->object;
	uint64_t count = 0;

	list_for_each(struct msg_completion, completion, &cq->completions, link) {
		if (++count >= condition->count || completion->cause)
			return true;
	}
	return signals_of(cq) != condition->seen;
}

static struct braid_fi_condition holding(const struct braid_fi_cq *cq, uint64_t count)
{
	return (struct braid_fi_condition){
		.met = worth_reading,
		.object = cq,
		.count = count,
		.seen = cq->signals_heeded,
		.interruptible = true,
	};
}

/* A signal ends every wait that has begun and finds nothing, or if there is none, the next. */
ssize_t braid_fi_cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			      const void *threshold, int timeout)
{
	struct braid_fi_cq *cq = cq_of(&fid->fid);
	uint64_t deadline = braid_fi_deadline(timeout);
	struct braid_fi_condition condition;
	ssize_t result;
	int err;

	braid_fi_lock(cq->domain);
	condition = holding(cq, cq->has_threshold ? min_u64((uintptr_t)threshold, count) : 1);
	err = braid_fi_await(cq->domain, cq->wait.kind, &condition, deadline);
	result = braid_fi_cq_take(cq, entries, count, sources);
	if (result == -FI_EAGAIN && !err)
		cq->signals_heeded = signals_of(cq);
	braid_fi_unlock(cq->domain);
	return result == -FI_EAGAIN && err && err != -FI_ETIMEDOUT ? err : result;
}

ssize_t braid_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
			  int timeout)
{
	return braid_fi_cq_sreadfrom(fid, entries, count, NULL, threshold, timeout);
}

/* Needs no lock, since even a caller that has promised to use one thread signals from another. */
int braid_fi_cq_signal(struct fid_cq *fid)
{
	struct braid_fi_cq *cq = cq_of(&fid->fid);

	__atomic_fetch_add(&cq->signals, 1, __ATOMIC_RELEASE);
	alarm_ring(&cq->domain->waits.alarm);
	return 0;
}

int braid_fi_cq_trywait(struct fid *fid)
{
	struct braid_fi_cq *cq = cq_of(fid);
	struct braid_fi_condition condition;
	int err;

	braid_fi_lock(cq->domain);
	condition = holding(cq, 1);
	err = braid_fi_wait_try(cq->domain, &cq->wait, &condition);
	if (err == -FI_EAGAIN)
		cq->signals_heeded = signals_of(cq);
	braid_fi_unlock(cq->domain);
	return err;
}

int braid_fi_cq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_control(&cq_of(fid)->wait, command, argument);
}

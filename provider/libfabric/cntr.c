// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counters (fi_cntr(3)). Reading one progresses the workers that count in it. */
#include "provider/libfabric/trigger.h"

static struct braid_fi_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct braid_fi_cntr, fid);
}

static void add_part(struct msg_counts *sum, const struct msg_counts *part)
{
	sum->successes += __atomic_load_n(&part->successes, __ATOMIC_ACQUIRE);
	sum->errors += __atomic_load_n(&part->errors, __ATOMIC_ACQUIRE);
}

/* Returns what operations have counted, without the application's adjustment. */
static struct msg_counts counted(const struct braid_fi_cntr *cntr)
{
	struct msg_counts sum = {};

	add_part(&sum, &cntr->work);
	for_each_worker_in(i, braid_fi_wait_mask(&cntr->wait))
		add_part(&sum, &cntr->parts[i]);
	return sum;
}

struct msg_counts braid_fi_cntr_value(const struct braid_fi_cntr *cntr)
{
	struct msg_counts sum = counted(cntr);

	add_part(&sum, &cntr->adjustment);
	return sum;
}

void braid_fi_cntr_change(struct braid_fi_cntr *cntr, bool errors, bool add, uint64_t value)
{
	uint64_t *adjustment = errors ? &cntr->adjustment.errors : &cntr->adjustment.successes;
	struct msg_counts sum = counted(cntr);

	if (add)
		__atomic_fetch_add(adjustment, value, __ATOMIC_RELEASE);
	else
		__atomic_store_n(adjustment, value - (errors ? sum.errors : sum.successes),
				 __ATOMIC_RELEASE);
	if (errors && !add)
		__atomic_store_n(&cntr->errors_reported, value, __ATOMIC_RELAXED);
}

int braid_fi_cntr_attach(struct braid_fi_cntr *cntr, struct braid_fi_worker *worker)
{
	if (cntr->wait.mask != 1U << worker->index && braid_fi_triggers_use(cntr))
		return REFUSE(-FI_EBUSY,
			      "the counter serves triggered operations on another worker");
	return braid_fi_wait_attach(&cntr->wait, worker);
}

/* Unlocking a worker wakes its waiters and fires its triggers, even without progress. */
static void visit_workers(struct braid_fi_cntr *cntr, bool progress)
{
	for_each_worker_in(i, braid_fi_wait_mask(&cntr->wait)) {
		struct braid_fi_worker *worker = cntr->domain->workers.all[i];

		braid_fi_worker_lock(worker);
		if (progress)
			msg_worker_progress(worker->base.worker);
		braid_fi_worker_unlock(worker);
	}
}

static int change(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	braid_fi_cntr_change(cntr_of(fid), errors, add, value);
	visit_workers(cntr_of(fid), false);
	return 0;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	visit_workers(cntr_of(fid), true);
	return braid_fi_cntr_value(cntr_of(fid)).successes;
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct braid_fi_cntr *cntr = cntr_of(fid);
	uint64_t errors;

	visit_workers(cntr, true);
	errors = braid_fi_cntr_value(cntr).errors;
	__atomic_store_n(&cntr->errors_reported, errors, __ATOMIC_RELAXED);
	return errors;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

static bool reached_or_failed(const struct braid_domain *base,
			      const struct wait_condition *condition)
{
	const struct braid_fi_cntr *cntr = condition->object;
	struct msg_counts value = braid_fi_cntr_value(cntr);

	return value.successes >= condition->threshold || value.errors != condition->last_seen ||
	       braid_fi_wait_is_stale(&cntr->wait, condition);
}

/*
 * The wait ends on any error that the application has not yet seen, and not only on a new one.
 * Another call's progress may have counted the error just before the wait began.
 */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct braid_fi_cntr *cntr = cntr_of(fid);
	const struct wait_condition condition = {
		.met = reached_or_failed,
		.object = cntr,
		.threshold = threshold,
		.last_seen = __atomic_load_n(&cntr->errors_reported, __ATOMIC_RELAXED),
	};
	int err = braid_fi_wait_until(&cntr->wait, condition, braid_fi_deadline(timeout));
	struct msg_counts value = braid_fi_cntr_value(cntr);

	if (err || value.successes >= threshold || value.errors == condition.last_seen)
		return err;
	__atomic_store_n(&cntr->errors_reported, value.errors, __ATOMIC_RELAXED);
	return -FI_EAVAIL;
}

static bool changed(const struct braid_domain *base, const struct wait_condition *condition)
{
	const struct braid_fi_cntr *cntr = condition->object;
	struct msg_counts value = braid_fi_cntr_value(cntr);

	return value.successes != condition->threshold || value.errors != condition->last_seen ||
	       braid_fi_wait_is_stale(&cntr->wait, condition);
}

/* Returns -FI_EAGAIN once after each change of the counter. */
int braid_fi_cntr_trywait(struct fid *fid)
{
	struct braid_fi_cntr *cntr = container_of(fid, struct braid_fi_cntr, fid.fid);
	struct msg_counts value = {};
	int err;

	add_part(&value, &cntr->at_trywait);
	err = braid_fi_wait_try(&cntr->wait, (struct wait_condition){ .met = changed,
								      .object = cntr,
								      .threshold = value.successes,
								      .last_seen = value.errors });
	if (err != -FI_EAGAIN)
		return err;
	value = braid_fi_cntr_value(cntr);
	__atomic_store_n(&cntr->at_trywait.successes, value.successes, __ATOMIC_RELAXED);
	__atomic_store_n(&cntr->at_trywait.errors, value.errors, __ATOMIC_RELAXED);
	return err;
}

static int cntr_control(struct fid *fid, int command, void *argument)
{
	struct braid_fi_cntr *cntr = container_of(fid, struct braid_fi_cntr, fid.fid);

	return braid_fi_wait_control(&cntr->wait, command, argument);
}

static int cntr_close(struct fid *fid)
{
	struct braid_fi_cntr *cntr = container_of(fid, struct braid_fi_cntr, fid.fid);
	bool is_busy;
	int err;

	braid_fi_lock(cntr->domain);
	is_busy = braid_fi_triggers_use(cntr);
	braid_fi_unlock(cntr->domain);
	if (is_busy)
		return REFUSE(-FI_EBUSY, "a triggered operation still uses the counter");
	err = braid_fi_domain_put(cntr->domain, &cntr->users);
	if (err)
		return err;
	braid_fi_wait_close(&cntr->wait);
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = CLOSE_AND_CONTROL(cntr_close, cntr_control);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int braid_fi_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		       void *context)
{
	struct braid_fi_cntr *cntr;
	int err;

	if (!attr || attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_EINVAL;
	if (attr->flags)
		return REFUSE_FLAGS(attr->flags);
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid.fid = (struct fid){ FI_CLASS_CNTR, context, &cntr_fid_ops };
	cntr->fid.ops = &cntr_ops;
	cntr->domain = container_of(fid, struct braid_fi_domain, fid);
	list_init(&cntr->triggers);
	list_init(&cntr->worker_entry);
	err = braid_fi_wait_open(&cntr->wait, &cntr->domain->workers, attr->wait_obj);
	if (err) {
		free(cntr);
		return err;
	}
	braid_fi_domain_get(cntr->domain);
	*opened = &cntr->fid;
	return 0;
}

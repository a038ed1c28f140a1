// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counters (fi_cntr(3)). Reading one progresses its whole domain, as reading a CQ does. */
#include "provider/libfabric/objects.h"

static struct braid_fi_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct braid_fi_cntr, fid);
}

static uint64_t load(struct braid_fi_cntr *cntr, const uint64_t *count)
{
	uint64_t value;

	braid_fi_lock(cntr->domain);
	msg_worker_progress(cntr->domain->worker);
	value = *count;
	if (count == &cntr->counts.errors)
		cntr->errors_reported = value;
	braid_fi_unlock(cntr->domain);
	return value;
}

static int store(struct braid_fi_cntr *cntr, uint64_t *count, uint64_t value, bool add)
{
	braid_fi_lock(cntr->domain);
	*count = value + (add ? *count : 0);
	if (count == &cntr->counts.errors && !add)
		cntr->errors_reported = value;
	braid_fi_unlock(cntr->domain);
	return 0;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return load(cntr_of(fid), &cntr_of(fid)->counts.successes);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return load(cntr_of(fid), &cntr_of(fid)->counts.errors);
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return store(cntr_of(fid), &cntr_of(fid)->counts.successes, value, true);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return store(cntr_of(fid), &cntr_of(fid)->counts.successes, value, false);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return store(cntr_of(fid), &cntr_of(fid)->counts.errors, value, true);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return store(cntr_of(fid), &cntr_of(fid)->counts.errors, value, false);
}

static bool reached_or_failed(const struct wait_condition *condition)
{
	const struct msg_counts *counts = condition->object;

	return counts->successes >= condition->threshold || counts->errors != condition->last_seen;
}

/*
 * The wait ends on any error that the application has not yet seen, and not only on a new one.
 * Another call's progress may have counted the error just before the wait began.
 */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct braid_fi_cntr *cntr = cntr_of(fid);
	struct wait_condition condition = {
		.met = reached_or_failed,
		.object = &cntr->counts,
		.threshold = threshold,
	};
	int err;

	braid_fi_lock(cntr->domain);
	condition.last_seen = cntr->errors_reported;
	err = braid_fi_wait_until(&cntr->wait, &condition, braid_fi_deadline(timeout));
	if (!err && cntr->counts.successes < threshold) {
		cntr->errors_reported = cntr->counts.errors;
		err = -FI_EAVAIL;
	}
	braid_fi_unlock(cntr->domain);
	return err;
}

static bool changed(const struct wait_condition *condition)
{
	const struct msg_counts *counts = condition->object;

	return counts->successes != condition->threshold || counts->errors != condition->last_seen;
}

/* Returns -FI_EAGAIN once after each change of the counter. */
int braid_fi_cntr_trywait(struct fid *fid)
{
	struct braid_fi_cntr *cntr = container_of(fid, struct braid_fi_cntr, fid.fid);
	struct wait_condition condition = { .met = changed, .object = &cntr->counts };
	int err;

	braid_fi_lock(cntr->domain);
	condition.threshold = cntr->at_trywait.successes;
	condition.last_seen = cntr->at_trywait.errors;
	err = braid_fi_wait_try(&cntr->wait, &condition);
	cntr->at_trywait = cntr->counts;
	braid_fi_unlock(cntr->domain);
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
	int err = braid_fi_domain_put(cntr->domain, &cntr->users);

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
	err = braid_fi_wait_open(&cntr->wait, &cntr->domain->base, attr->wait_obj);
	if (err) {
		free(cntr);
		return err;
	}
	braid_fi_domain_get(cntr->domain);
	*opened = &cntr->fid;
	return 0;
}

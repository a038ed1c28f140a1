// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counters. Reading one moves its whole domain along, as reading a completion queue does. */
#include "provider/fabric/objects.h"

static struct braid_fi_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct braid_fi_cntr, fid);
}

static uint64_t load(struct braid_fi_cntr *cntr, const uint64_t *count)
{
	uint64_t value;

	braid_fi_lock(cntr->domain);
	msg_engine_progress(cntr->domain->engine);
	value = *count;
	braid_fi_unlock(cntr->domain);
	return value;
}

static int store(struct braid_fi_cntr *cntr, uint64_t *count, uint64_t value, bool add)
{
	braid_fi_lock(cntr->domain);
	*count = value + (add ? *count : 0);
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

static int cntr_close(struct fid *fid)
{
	struct braid_fi_cntr *cntr = container_of(fid, struct braid_fi_cntr, fid.fid);
	int err = braid_fi_domain_release(cntr->domain, &cntr->users);

	if (!err)
		free(cntr);
	return err;
}

static struct fi_ops cntr_fid_ops = CLOSE_ONLY(cntr_close);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = UNSUPPORTED,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int braid_fi_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		       void *context)
{
	struct braid_fi_cntr *cntr;

	if (!attr || attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid.fid = (struct fid){ FI_CLASS_CNTR, context, &cntr_fid_ops };
	cntr->fid.ops = &cntr_ops;
	cntr->domain = container_of(fid, struct braid_fi_domain, fid);
	braid_fi_domain_hold(cntr->domain);
	*opened = &cntr->fid;
	return 0;
}

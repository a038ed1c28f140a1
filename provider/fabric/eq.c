// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Event queues. Programs open one by habit, but no control operation here is asynchronous. */
#include <poll.h>

#include "provider/fabric/objects.h"

struct braid_fi_eq {
	struct fid_eq fid;
	struct braid_fi_fabric *fabric;
};

static ssize_t eq_read(struct fid_eq *fid, uint32_t *event, void *entry, size_t size,
		       uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *event, void *entry, size_t size, int timeout,
			uint64_t flags)
{
	poll(NULL, 0, timeout);
	return -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int cause, const void *err_data, char *buffer,
			       size_t size)
{
	return braid_fi_give_text(msg_cause_text(cause), buffer, size);
}

static int eq_close(struct fid *fid)
{
	struct braid_fi_eq *eq = container_of(fid, struct braid_fi_eq, fid.fid);

	__atomic_fetch_sub(&eq->fabric->users, 1, __ATOMIC_RELEASE);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = CLOSE_ONLY(eq_close);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = UNSUPPORTED,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int braid_fi_eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened,
		     void *context)
{
	struct braid_fi_eq *eq;

	if (!attr)
		return -FI_EINVAL;
	if ((attr->flags & ~FI_AFFINITY) ||
	    (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC))
		return -FI_ENOSYS;
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->fid.fid = (struct fid){ FI_CLASS_EQ, context, &eq_fid_ops };
	eq->fid.ops = &eq_ops;
	eq->fabric = container_of(fid, struct braid_fi_fabric, fid);
	__atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &eq->fid;
	return 0;
}

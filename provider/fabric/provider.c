// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The library's entry point, and the fabric. */
#include "provider/fabric/objects.h"
#include "provider/fabric/settings.h"

/* The newest interface whose demands on a provider are known. */
#define NEWEST_API FI_VERSION(2, 6)

ssize_t braid_fi_unsupported(void)
{
	return -FI_ENOSYS;
}

static int fabric_close(struct fid *fid)
{
	struct braid_fi_fabric *fabric = container_of(fid, struct braid_fi_fabric, fid.fid);

	if (__atomic_load_n(&fabric->users, __ATOMIC_ACQUIRE))
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static int try_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return braid_fi_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return braid_fi_cntr_trywait(fid);
	case FI_CLASS_EQ:
		return braid_fi_eq_trywait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int fabric_trywait(struct fid_fabric *fid, struct fid **objects, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = try_one(objects[i]);
	return err;
}

static struct fi_ops fabric_fid_ops = CLOSE_ONLY(fabric_close);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = braid_fi_domain_open,
	.passive_ep = UNSUPPORTED,
	.eq_open = braid_fi_eq_open,
	.wait_open = UNSUPPORTED,
	.trywait = fabric_trywait,
};

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	struct braid_fi_fabric *fabric;

	if (attr->name && strcmp(attr->name, BRAID_NAME) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fabric_fid_ops };
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	*opened = &fabric->fid;
	return 0;
}

struct fi_provider braid_provider = {
	.name = BRAID_NAME,
	.getinfo = braid_fi_getinfo,
	.fabric = fabric_open,
	.cleanup = braid_fi_cleanup,
};

FI_EXT_INI;

FI_EXT_INI
{
	if (braid_fi_watch_forks()) {
		braid_warn("cannot start the provider: out of memory");
		return NULL;
	}
	braid_provider.version = FI_VERSION(BRAID_MAJOR, BRAID_MINOR);
	/* The running library's, not the headers': one binary serves them all. */
	braid_provider.fi_version = min_u64(fi_version(), NEWEST_API);
	settings_define();
	return &braid_provider;
}

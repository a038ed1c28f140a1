// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The provider's entry point, which libfabric calls after dlopen(), and the fabric object. */
#include "libbraid/runtime/process.h"
#include "provider/libfabric/cm.h"
#include "provider/libfabric/eq.h"

/* The newest libfabric API whose requirements on a provider have been checked. */
#define MAX_API_VERSION FI_VERSION(2, 6)

ssize_t braid_fi_unsupported(void)
{
	return -FI_ENOSYS;
}

static int fabric_close(struct fid *fid)
{
	struct braid_fi_fabric *fabric = container_of(fid, struct braid_fi_fabric, fid.fid);

	if (__atomic_load_n(&fabric->users, __ATOMIC_ACQUIRE))
		return REFUSE(-FI_EBUSY,
			      "the fabric still has domains, passive endpoints or event queues");
	free(fabric);
	return 0;
}

static int trywait_one(struct fid *fid)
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
		err = trywait_one(objects[i]);
	return err;
}

static struct fi_ops fabric_fid_ops = CLOSE_ONLY(fabric_close);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = braid_fi_domain_open,
	.passive_ep = braid_fi_pep_open,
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

/* libfabric calls this at exit, whether or not the application has closed its objects. */
static void cleanup(void)
{
	process_exit();
	braid_fi_log_stop();
}

struct fi_provider braid_provider = {
	.name = BRAID_NAME,
	.getinfo = braid_fi_getinfo,
	.fabric = fabric_open,
	.cleanup = cleanup,
};

/* Every setting is a string to libfabric, whose own parsing would hide a mistyped value. */
static void declare_setting(const char *name, const char *help)
{
	fi_param_define(&braid_provider, name, FI_PARAM_STRING, "%s", help);
}

static const char *lookup_setting(const char *name)
{
	char *value = NULL;

	return fi_param_get(&braid_provider, name, &value) ? NULL : value;
}

static const struct settings_source fi_params = { declare_setting, lookup_setting };

/*
 * An event queue's lock is taken after a domain's. fork() runs its prepare handlers in reverse
 * order of installation, so the event queues install theirs first.
 */
static bool install_fork_handlers(void)
{
	static bool eq_done, process_done;

	/* libfabric may initialise a provider twice, though never in two threads at once. */
	eq_done = eq_done || !braid_fi_eq_init();
	process_done = process_done || (eq_done && !process_init());
	return process_done;
}

FI_EXT_INI;

FI_EXT_INI
{
	if (!install_fork_handlers()) {
		braid_warn("cannot start the provider: out of memory");
		return NULL;
	}
	braid_provider.version = FI_VERSION(BRAID_MAJOR, BRAID_MINOR);
	/*
	 * Report the running libfabric's version, not the headers', so one binary serves them all.
	 */
	braid_provider.fi_version = min_u64(fi_version(), MAX_API_VERSION);
	braid_fi_log_start();
	settings_init(&fi_params);
	return &braid_provider;
}

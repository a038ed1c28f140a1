// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fi_domain(3). A domain is one open NIC, and wraps a struct braid_domain. */
#include "provider/libfabric/objects.h"

void braid_fi_domain_get(struct braid_fi_domain *domain)
{
	braid_fi_lock(domain);
	domain->base.users++;
	braid_fi_unlock(domain);
}

int braid_fi_domain_put(struct braid_fi_domain *domain, const uint32_t *users)
{
	bool busy;

	braid_fi_lock(domain);
	busy = *users;
	domain->base.users -= !busy;
	braid_fi_unlock(domain);
	return busy ? REFUSE(-FI_EBUSY, "the object is still bound to another") : 0;
}

static int domain_close(struct fid *fid)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);
	int err = braid_domain_close(&domain->base);

	if (err)
		return err;
	hash_free(&domain->dmabufs);
	__atomic_fetch_sub(&domain->fabric->users, 1, __ATOMIC_RELEASE);
	free(domain);
	return 0;
}

/* An event queue may be bound, but gets no events, because registration is always synchronous. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (!other || other->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	return flags ? -FI_EBADFLAGS : 0;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = UNSUPPORTED,
	.ops_open = UNSUPPORTED,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = braid_fi_av_open,
	.cq_open = braid_fi_cq_open,
	.endpoint = braid_fi_ep_open,
	.scalable_ep = UNSUPPORTED,
	.cntr_open = braid_fi_cntr_open,
	.poll_open = UNSUPPORTED,
	.stx_ctx = UNSUPPORTED,
	.srx_ctx = UNSUPPORTED,
	.query_atomic = braid_fi_query_atomic,
	.query_collective = braid_fi_query_collective,
};

static const struct braid_device_info *choose_device(const struct fi_info *info,
						     const struct settings *settings)
{
	for (int i = 0; i < settings->device_count; i++) {
		if (braid_fi_device_matches(info, settings, &settings->devices[i]))
			return &settings->devices[i];
	}
	braid_warn("cannot open domain %s: no such NIC (fi_info -p braid lists them)",
		   info->domain_attr->name ?: "");
	return NULL;
}

static int open_nic(struct braid_fi_domain *domain, const struct fi_info *info,
		    const struct settings *settings)
{
	const struct braid_device_info *device = choose_device(info, settings);
	bool collective = info->caps & FI_COLLECTIVE;

	if (!device)
		return -FI_ENODEV;
	if (collective &&
	    (!braid_fi_require_switch(settings) ||
	     !settings_resolve_switch(settings, &device->ip, &domain->switch_address)))
		return -FI_EINVAL;
	/*
	 * Collectives need the mutex even under FI_THREAD_DOMAIN: reading an event queue progresses
	 * joins, and an event queue belongs to the fabric, so any thread may read it.
	 */
	return braid_domain_open(&domain->base, settings, device,
				 info->domain_attr->threading != FI_THREAD_DOMAIN || collective);
}

int braid_fi_domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
			 void *context)
{
	struct braid_fi_domain *domain;
	struct settings settings;
	int err;

	if (!info || !info->domain_attr || !settings_read(&settings, true))
		return -FI_EINVAL;
	err = braid_fi_check_info(fid, info, "a domain");
	if (err)
		return err;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	err = job_key_digest(info->domain_attr->auth_key, info->domain_attr->auth_key_size,
			     &domain->job_key);
	if (!err)
		err = hash_init(&domain->dmabufs) ? open_nic(domain, info, &settings) : -FI_ENOMEM;
	if (err) {
		hash_free(&domain->dmabufs);
		free(domain);
		return err;
	}

	domain->fid.fid = (struct fid){ FI_CLASS_DOMAIN, context, &domain_fid_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &braid_fi_mr_ops;
	domain->fabric = container_of(fid, struct braid_fi_fabric, fid);
	domain->worker = domain->base.worker;
	domain->has_hmem = info->caps & FI_HMEM;
	domain->has_rma_event = info->caps & FI_RMA_EVENT;
	__atomic_fetch_add(&domain->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &domain->fid;
	return 0;
}

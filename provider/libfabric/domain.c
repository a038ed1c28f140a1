// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fi_domain(3). A domain is one NIC, which its workers open. */
#include "provider/libfabric/ep.h"
#include "provider/libfabric/eq.h"
#include "provider/libfabric/trigger.h"

void braid_fi_domain_get(struct braid_fi_domain *domain)
{
	braid_fi_lock(domain);
	braid_fi_first_worker(domain)->base.users++;
	braid_fi_unlock(domain);
}

int braid_fi_domain_put(struct braid_fi_domain *domain, const uint32_t *users)
{
	bool busy;

	braid_fi_lock(domain);
	busy = *users;
	braid_fi_first_worker(domain)->base.users -= !busy;
	braid_fi_unlock(domain);
	return busy ? REFUSE(-FI_EBUSY, "the object is still bound to another") : 0;
}

static int domain_close(struct fid *fid)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);
	int err = braid_fi_workers_close(&domain->workers);

	if (err)
		return err;
	braid_fi_eq_release(domain->eq, fid);
	hash_free(&domain->dmabufs);
	__atomic_fetch_sub(&domain->fabric->users, 1, __ATOMIC_RELEASE);
	free(domain);
	return 0;
}

/* Registration is always synchronous, so only a domain of connections has events. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);

	if (!other || other->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	return domain->has_connections ? braid_fi_eq_bind(braid_fi_eq_of(other), &domain->eq) : 0;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = braid_fi_work_control,
	.ops_open = UNSUPPORTED,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = braid_fi_av_open,
	.cq_open = braid_fi_cq_open,
	.endpoint = braid_fi_ep_open,
	.scalable_ep = braid_fi_sep_open,
	.cntr_open = braid_fi_cntr_open,
	.poll_open = UNSUPPORTED,
	.stx_ctx = braid_fi_stx_open,
	.srx_ctx = braid_fi_srx_open,
	.query_atomic = braid_fi_query_atomic,
	.query_collective = braid_fi_query_collective,
};

const struct braid_device_info *braid_fi_choose_device(uint32_t version, const struct fi_info *info,
						       const struct settings *settings)
{
	for (int i = 0; i < settings->device_count; i++) {
		if (braid_fi_device_matches(version, info, settings, &settings->devices[i]))
			return &settings->devices[i];
	}
	braid_warn("cannot open domain %s: no such NIC (fi_info -p braid lists them)",
		   info->domain_attr->name ?: "");
	return NULL;
}

static int open_nic(struct braid_fi_domain *domain, const struct fi_info *info)
{
	struct braid_fi_workers *workers = &domain->workers;
	const struct settings *settings = &workers->settings;
	bool collective = info->caps & FI_COLLECTIVE;

	workers->device = braid_fi_choose_device(domain->fabric->fid.api_version, info, settings);
	if (!workers->device)
		return -FI_ENODEV;
	if (collective &&
	    (!braid_fi_require_switch(settings) ||
	     !settings_resolve_switch(settings, &workers->device->ip, &domain->switch_address)))
		return -FI_EINVAL;
	/*
	 * Collectives need the mutex even under FI_THREAD_DOMAIN: reading an event queue progresses
	 * joins, and an event queue belongs to the fabric, so any thread may read it.
	 */
	workers->thread_safe = info->domain_attr->threading != FI_THREAD_DOMAIN || collective;
	workers->is_automatic = info->domain_attr->data_progress == FI_PROGRESS_AUTO;
	/* Groups, dma-bufs and triggers each tie together objects that must have one worker. */
	return braid_fi_workers_open(
		workers, 0,
		workers->thread_safe && !(info->caps & (FI_COLLECTIVE | FI_HMEM | FI_TRIGGER)));
}

static int domain_init(struct braid_fi_domain *domain, const struct fi_info *info)
{
	struct fid_fabric *fabric = &domain->fabric->fid;

	if (!settings_read(&domain->workers.settings, true))
		return -FI_EINVAL;
	list_init(&domain->mrs);
	domain->addr_format = info->addr_format;
	/* An info without remote access has no MR mode, and its endpoints' infos may have one. */
	domain->mr_mode = info->caps & (FI_RMA | FI_ATOMIC) ?
				  braid_fi_mr_mode(fabric->api_version, info) :
				  BRAID_BASIC_MR_MODE;
	domain->has_hmem = info->caps & FI_HMEM;
	domain->has_rma_event = info->caps & FI_RMA_EVENT;
	domain->has_trigger = info->caps & FI_TRIGGER;
	domain->has_connections = info->ep_attr && info->ep_attr->type == FI_EP_MSG;
	return braid_fi_check_info(fabric, info, "a domain") ?:
		       job_key_digest(info->domain_attr->auth_key, info->domain_attr->auth_key_size, &domain->job_key) ?:
		       hash_init(&domain->dmabufs) ? open_nic(domain, info) :
						     -FI_ENOMEM;
}

int braid_fi_domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
			 void *context)
{
	struct braid_fi_domain *domain;
	int err;

	if (!info || !info->domain_attr)
		return -FI_EINVAL;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fabric = container_of(fid, struct braid_fi_fabric, fid);
	err = domain_init(domain, info);
	if (err) {
		hash_free(&domain->dmabufs);
		free(domain);
		return err;
	}
	domain->fid.fid = (struct fid){ FI_CLASS_DOMAIN, context, &domain_fid_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &braid_fi_mr_ops;
	__atomic_fetch_add(&domain->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &domain->fid;
	return 0;
}

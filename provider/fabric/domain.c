// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A domain is one open NIC. */
#include "provider/device/lock.h"
#include "provider/fabric/objects.h"
#include "provider/fabric/settings.h"

void braid_fi_domain_hold(struct braid_fi_domain *domain)
{
	braid_fi_lock(domain);
	domain->users++;
	braid_fi_unlock(domain);
}

int braid_fi_domain_release(struct braid_fi_domain *domain, const uint32_t *users)
{
	bool busy;

	braid_fi_lock(domain);
	busy = users && *users;
	domain->users -= !busy;
	braid_fi_unlock(domain);
	return busy ? -FI_EBUSY : 0;
}

int braid_fi_job_key(const uint8_t *auth_key, size_t size, uint64_t *job_key)
{
	if (!auth_key || !size)
		return 0;
	if (size > BRAID_MAX_AUTH_KEY)
		return -FI_EINVAL;
	*job_key = size;
	for (size_t i = 0; i < size; i++)
		*job_key = mix64(*job_key << 8 ^ *job_key >> 56 ^ auth_key[i]);
	return 0;
}

static int domain_close(struct fid *fid)
{
	struct braid_fi_domain *domain = container_of(fid, struct braid_fi_domain, fid.fid);

	if (domain->users)
		return -FI_EBUSY;
	braid_fi_domain_withdraw(domain);
	braid_fi_waits_close(&domain->waits);
	msg_engine_close(domain->engine);
	hash_free(&domain->dmabufs);
	pthread_mutex_destroy(&domain->lock);
	__atomic_fetch_sub(&domain->fabric->users, 1, __ATOMIC_RELEASE);
	free(domain);
	return 0;
}

/* Registration is never asynchronous, so the queue gets no events. */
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

static int open_engine(const struct fi_info *info, const struct settings *settings,
		       struct braid_fi_domain *domain)
{
	const char *faults = *settings->faults ? settings->faults : NULL;
	struct braid_error error;

	for (int i = 0; i < settings->device_count; i++) {
		int err;

		if (!braid_fi_device_fits(info, settings, &settings->devices[i]))
			continue;
		domain->device = settings->devices[i];
		err = msg_engine_open(&domain->device, faults, &domain->engine, &error);
		domain->device.capture = NULL;
		if (err)
			braid_warn("%s", error.text);
		return err;
	}
	braid_warn("cannot open domain %s: no such NIC (fi_info -p braid lists them)",
		   info->domain_attr->name ?: "");
	return -FI_ENODEV;
}

static int open_parts(struct braid_fi_domain *domain, const struct fi_info *info,
		      const struct settings *settings)
{
	int err;

	if (!hash_init(&domain->dmabufs))
		return -FI_ENOMEM;
	err = open_engine(info, settings, domain);
	if (err)
		return err;
	if (info->caps & FI_COLLECTIVE &&
	    !settings_find_switch(settings, &domain->device.ip, &domain->its_switch))
		err = -FI_EINVAL;
	else
		err = braid_fi_waits_open(domain);
	if (err)
		msg_engine_close(domain->engine);
	return err;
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
	err = braid_fi_job_key(info->domain_attr->auth_key, info->domain_attr->auth_key_size,
			       &domain->job_key);
	if (!err)
		err = open_parts(domain, info, &settings);
	if (err) {
		hash_free(&domain->dmabufs);
		free(domain);
		return err;
	}

	domain->fid.fid = (struct fid){ FI_CLASS_DOMAIN, context, &domain_fid_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &braid_fi_mr_ops;
	domain->fabric = container_of(fid, struct braid_fi_fabric, fid);
	/* Reading an event queue moves joins along, and any thread may do that. */
	domain->shared = info->domain_attr->threading != FI_THREAD_DOMAIN ||
			 domain->its_switch.port;
	domain->has_hmem = info->caps & FI_HMEM;
	domain->counts_access = info->caps & FI_RMA_EVENT;
	domain->timeout_ms = settings.timeout_ms;
	domain->lock = (pthread_mutex_t)OWNED_LOCK;
	domain->stats_due = settings.stats;
	msg_engine_pinner(domain->engine)->cache.bounds = settings.cache;
	braid_fi_domain_enrol(domain);
	__atomic_fetch_add(&domain->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &domain->fid;
	return 0;
}

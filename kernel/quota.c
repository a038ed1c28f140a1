// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/slab.h>

#include "quota.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_admin.h"
#include "uapi/braid_regs.h"

/*
 * A user may take another object while it has fewer than this many for each one that remains free.
 * That limits it to three quarters of what the other users leave.
 */
#define MAX_USED_PER_FREE 3

struct braid_uid_usage {
	struct list_head entry;
	struct braid_quotas *quotas;
	kuid_t uid;
	enum braid_resource resource;
	u32 count;
};

static const u32 totals[BRAID_RES_COUNT] = {
	[BRAID_RES_UCONTEXT] = BRAID_DOORBELL_PAGES, [BRAID_RES_PD] = BRAID_MAX_PDS,
	[BRAID_RES_CQ] = BRAID_MAX_CQS - 1,	     [BRAID_RES_QP] = BRAID_MAX_QPS - 1,
	[BRAID_RES_SRQ] = BRAID_MAX_SRQS - 1,	     [BRAID_RES_MR] = BRAID_MAX_MRS - 1,
};

void braid_quotas_init(struct braid_quotas *quotas)
{
	mutex_init(&quotas->lock);
	INIT_LIST_HEAD(&quotas->usages);
}

/* Finds or creates the calling user's record. Returns NULL if it cannot be allocated. */
static struct braid_uid_usage *get_usage(struct braid_quotas *quotas, enum braid_resource resource)
{
	struct braid_uid_usage *usage;

	lockdep_assert_held(&quotas->lock);
	list_for_each_entry(usage, &quotas->usages, entry) {
		if (usage->resource == resource && uid_eq(usage->uid, current_euid()))
			return usage;
	}
	usage = kmalloc(sizeof(*usage), GFP_KERNEL);
	if (usage) {
		*usage = (struct braid_uid_usage){
			.quotas = quotas,
			.uid = current_euid(),
			.resource = resource,
		};
		list_add(&usage->entry, &quotas->usages);
	}
	return usage;
}

static void free_if_empty(struct braid_uid_usage *usage)
{
	lockdep_assert_held(&usage->quotas->lock);
	if (usage->count)
		return;
	list_del(&usage->entry);
	kfree(usage);
}

static bool is_below_quota(const struct braid_uid_usage *usage)
{
	u32 total = totals[usage->resource];
	u32 remaining = total - min(total, usage->quotas->used[usage->resource]);

	lockdep_assert_held(&usage->quotas->lock);
	return usage->count < MAX_USED_PER_FREE * remaining || capable(CAP_SYS_RESOURCE);
}

int braid_quota_charge(struct braid_quotas *quotas, enum braid_resource resource,
		       struct braid_uid_usage **charged)
{
	struct braid_uid_usage *usage;
	int err = 0;

	mutex_lock(&quotas->lock);
	usage = get_usage(quotas, resource);
	if (!usage) {
		err = -ENOMEM;
	} else if (!is_below_quota(usage)) {
		free_if_empty(usage);
		err = -ENOSPC;
	} else {
		usage->count++;
		quotas->used[resource]++;
		*charged = usage;
	}
	mutex_unlock(&quotas->lock);
	return err;
}

void braid_quota_uncharge(struct braid_uid_usage *usage)
{
	struct braid_quotas *quotas = usage->quotas;

	mutex_lock(&quotas->lock);
	quotas->used[usage->resource]--;
	usage->count--;
	free_if_empty(usage);
	mutex_unlock(&quotas->lock);
}

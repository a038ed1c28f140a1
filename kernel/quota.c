// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/slab.h>

#include "quota.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_admin.h"
#include "uapi/braid_regs.h"

/* A user may hold this many for each that is left, so three quarters of what others leave. */
#define HELD_PER_FREE 3

struct braid_holding {
	struct list_head link;
	struct braid_quotas *quotas;
	kuid_t user;
	enum braid_kind kind;
	u32 count;
};

static const u32 totals[BRAID_KINDS] = {
	[BRAID_KIND_CONTEXT] = BRAID_DOORBELL_PAGES, [BRAID_KIND_PD] = BRAID_MAX_PDS,
	[BRAID_KIND_CQ] = BRAID_MAX_CQS - 1,	     [BRAID_KIND_QP] = BRAID_MAX_QPS - 1,
	[BRAID_KIND_REGION] = BRAID_MAX_REGIONS - 1,
};

void braid_quotas_init(struct braid_quotas *quotas)
{
	mutex_init(&quotas->lock);
	INIT_LIST_HEAD(&quotas->holdings);
}

/* The caller's, which is made if need be. Returns NULL if memory is short. */
static struct braid_holding *get_holding(struct braid_quotas *quotas, enum braid_kind kind)
{
	struct braid_holding *holding;

	list_for_each_entry(holding, &quotas->holdings, link) {
		if (holding->kind == kind && uid_eq(holding->user, current_euid()))
			return holding;
	}
	holding = kmalloc(sizeof(*holding), GFP_KERNEL);
	if (holding) {
		*holding = (struct braid_holding){
			.quotas = quotas,
			.user = current_euid(),
			.kind = kind,
		};
		list_add(&holding->link, &quotas->holdings);
	}
	return holding;
}

static void free_if_empty(struct braid_holding *holding)
{
	if (holding->count)
		return;
	list_del(&holding->link);
	kfree(holding);
}

static bool may_grow(const struct braid_holding *holding)
{
	u32 total = totals[holding->kind];
	u32 left = total - min(total, holding->quotas->used[holding->kind]);

	return holding->count < HELD_PER_FREE * left || capable(CAP_SYS_RESOURCE);
}

int braid_quota_charge(struct braid_quotas *quotas, enum braid_kind kind,
		       struct braid_holding **charged)
{
	struct braid_holding *holding;
	int err = 0;

	mutex_lock(&quotas->lock);
	holding = get_holding(quotas, kind);
	if (!holding) {
		err = -ENOMEM;
	} else if (!may_grow(holding)) {
		free_if_empty(holding);
		err = -ENOSPC;
	} else {
		holding->count++;
		quotas->used[kind]++;
		*charged = holding;
	}
	mutex_unlock(&quotas->lock);
	return err;
}

void braid_quota_refund(struct braid_holding *holding)
{
	struct braid_quotas *quotas = holding->quotas;

	mutex_lock(&quotas->lock);
	quotas->used[holding->kind]--;
	holding->count--;
	free_if_empty(holding);
	mutex_unlock(&quotas->lock);
}

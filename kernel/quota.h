/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keeps any one user from taking all of a NIC's objects, where no rdma cgroup does. */
#ifndef BRAID_QUOTA_H
#define BRAID_QUOTA_H

#include <linux/list.h>
#include <linux/mutex.h>

enum braid_kind {
	BRAID_KIND_CONTEXT,
	BRAID_KIND_PD,
	BRAID_KIND_CQ,
	BRAID_KIND_QP,
	BRAID_KIND_REGION,
	BRAID_KINDS
};

struct braid_quotas {
	struct mutex lock;
	struct list_head holdings;
	u32 used[BRAID_KINDS];
};

/* What one user holds of one kind. */
struct braid_holding;

void braid_quotas_init(struct braid_quotas *quotas);

/* Charges the caller's user for one more. -ENOSPC: that is more than its share. */
int braid_quota_charge(struct braid_quotas *quotas, enum braid_kind kind,
		       struct braid_holding **charged);
/* From any task. May sleep. */
void braid_quota_refund(struct braid_holding *holding);

#endif

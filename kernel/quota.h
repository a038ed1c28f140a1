/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Per-user quotas, which keep one user from taking all of a NIC's objects even where no rdma cgroup
 * is set up.
 */
#ifndef BRAID_QUOTA_H
#define BRAID_QUOTA_H

#include <linux/list.h>
#include <linux/mutex.h>

enum braid_resource {
	BRAID_RES_UCONTEXT,
	BRAID_RES_PD,
	BRAID_RES_CQ,
	BRAID_RES_QP,
	BRAID_RES_SRQ,
	BRAID_RES_MR,
	BRAID_RES_COUNT
};

struct braid_quotas {
	struct mutex lock; /* protects the fields below, and every struct braid_uid_usage */
	struct list_head usages;
	u32 used[BRAID_RES_COUNT]; /* by all users together */
};

/* How many objects of one resource one user has. */
struct braid_uid_usage;

void braid_quotas_init(struct braid_quotas *quotas);

/*
 * Charges one object to the caller's effective user ID, and sets *charged for
 * braid_quota_uncharge(). Returns -ENOSPC if that would exceed the user's quota.
 */
int braid_quota_charge(struct braid_quotas *quotas, enum braid_resource resource,
		       struct braid_uid_usage **charged);
/* May be called from any task, and may sleep. */
void braid_quota_uncharge(struct braid_uid_usage *usage);

#endif
